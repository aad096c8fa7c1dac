package readapi

import (
	"errors"
	"net"

	"github.com/valyala/fasthttp"

	"freshet/internal/fill"
	"freshet/internal/listener"
	"freshet/internal/source"
	"freshet/internal/view"
)

type problem = listener.Problem

// Only these errors' own words reach a client. Any other could hold SQL, an address or an account.
var publicErrors = map[error]int{
	view.ErrUnknown: fasthttp.StatusNotFound, view.ErrTooLarge: fasthttp.StatusRequestEntityTooLarge,
	view.ErrNotBound: fasthttp.StatusServiceUnavailable, source.ErrBehind: fasthttp.StatusServiceUnavailable,
	source.ErrSchemaChanged: fasthttp.StatusServiceUnavailable, fill.ErrDatabaseOff: fasthttp.StatusServiceUnavailable,
	fill.ErrOverloaded: fasthttp.StatusServiceUnavailable, fill.ErrBreakerOpen: fasthttp.StatusServiceUnavailable,
	source.ErrRefused: fasthttp.StatusServiceUnavailable,
}

func (a *API) describe(err error) *problem {
	if known, ok := errors.AsType[*problem](err); ok {
		return known
	}
	if broken, ok := errors.AsType[*view.Broken](err); ok {
		return &problem{Status: fasthttp.StatusServiceUnavailable, Detail: broken.Error()}
	}
	for public, status := range publicErrors {
		if errors.Is(err, public) {
			return &problem{Status: status, Detail: public.Error()}
		}
	}
	if len(a.Board.Failing()) == 0 { // otherwise the cause is already in the log
		a.failures.Do(func() { a.Log.Warn("a read failed", "cause", err) })
	}
	return &problem{Status: fasthttp.StatusServiceUnavailable, Detail: "the database did not answer"}
}

// refuseMalformed answers what never became a request.
func refuseMalformed(request *fasthttp.RequestCtx, err error) {
	refusal := &problem{Status: fasthttp.StatusBadRequest, Detail: "the request is not valid HTTP"}
	if _, tooLong := errors.AsType[*fasthttp.ErrSmallBuffer](err); tooLong {
		refusal.Detail = "the URL and headers are longer than 32 KiB"
	} else if errors.Is(err, fasthttp.ErrBodyTooLarge) {
		refusal = &problem{Status: fasthttp.StatusRequestEntityTooLarge, Detail: "the body is larger than 1 MiB"}
	} else if slow, ok := errors.AsType[net.Error](err); ok && slow.Timeout() {
		refusal = &problem{Status: fasthttp.StatusRequestTimeout, Detail: "the request did not arrive within 5 seconds"}
	}
	refusal.Write(request)
}
