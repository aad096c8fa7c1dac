package readapi

import (
	"errors"
	"net"

	"github.com/valyala/fasthttp"

	"freshet/internal/fill"
	"freshet/internal/health"
	"freshet/internal/listener"
	"freshet/internal/reader"
	"freshet/internal/source"
	"freshet/internal/view"
)

type problem = listener.Problem

func tooLarge(detail string) *problem {
	return &problem{Status: fasthttp.StatusRequestEntityTooLarge, Detail: detail}
}

// describe chooses its words, because an error's own could hold SQL, an address or an account.
func describe(err error) *problem {
	if known, ok := errors.AsType[*problem](err); ok {
		return known
	}
	if invalid, ok := errors.AsType[reader.Invalid](err); ok {
		return &problem{Status: fasthttp.StatusBadRequest, Detail: invalid.Error()}
	}
	if large, ok := errors.AsType[reader.TooLarge](err); ok {
		return tooLarge(large.Error())
	}
	if broken, ok := errors.AsType[*view.Broken](err); ok {
		return &problem{Status: fasthttp.StatusServiceUnavailable, Detail: broken.Error()}
	}
	_, panicked := errors.AsType[*health.Panic](err)
	switch {
	case panicked:
		return &problem{Status: fasthttp.StatusInternalServerError, Detail: "the request could not be answered"}
	case errors.Is(err, view.ErrUnknown):
		return &problem{Status: fasthttp.StatusNotFound, Detail: view.ErrUnknown.Error()}
	case errors.Is(err, view.ErrTooLarge):
		return tooLarge(view.ErrTooLarge.Error())
	case errors.Is(err, view.ErrNotBound):
		return &problem{Status: fasthttp.StatusServiceUnavailable, Detail: view.ErrNotBound.Error()}
	case errors.Is(err, source.ErrRefused):
		return &problem{Status: fasthttp.StatusServiceUnavailable, Detail: source.ErrRefused.Error()}
	default:
		return &problem{Status: fasthttp.StatusServiceUnavailable, Detail: fill.Cause(err)}
	}
}

// refuseMalformed answers what never became a request.
func refuseMalformed(request *fasthttp.RequestCtx, err error) { malformed(err).Write(request) }

func malformed(err error) *problem {
	refusal := &problem{Status: fasthttp.StatusBadRequest, Detail: "the request is not valid HTTP"}
	if _, tooLong := errors.AsType[*fasthttp.ErrSmallBuffer](err); tooLong {
		refusal.Detail = "the URL and headers are longer than 32 KiB"
	} else if errors.Is(err, fasthttp.ErrBodyTooLarge) {
		refusal = tooLarge("the body is larger than 1 MiB")
	} else if slow, ok := errors.AsType[net.Error](err); ok && slow.Timeout() {
		refusal = &problem{Status: fasthttp.StatusRequestTimeout, Detail: "the request did not arrive within 5 seconds"}
	}
	return refusal
}
