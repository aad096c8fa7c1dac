// Package readapi is the HTTP transport of the reader.
package readapi

import (
	"context"
	_ "embed"
	"errors"
	"io"
	"log"
	"net"
	"net/url"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/valyala/fasthttp"

	"freshet/internal/health"
	"freshet/internal/listener"
	"freshet/internal/quota"
	"freshet/internal/reader"
	"freshet/internal/view"
)

// Part is the role's name on the health board.
const Part = "api"

const (
	maxHeaderBytes = 32 << 10
	// maxConnections bounds the memory of requests that are small, or that wait.
	maxConnections = 16_384
	readTimeout    = 5 * time.Second
	writeTimeout   = 30 * time.Second
	idleTimeout    = 2 * time.Minute
	drainTimeout   = 5 * time.Second
)

//go:embed openapi.json
var openAPI []byte

// API is the read API of one process.
type API struct {
	reader.Parts
	// Sales, if set, answers the paths below /v1/sales/.
	Sales func(request *fasthttp.RequestCtx, path string) error

	guard        listener.Guard
	reader       *reader.Reader
	refusals     *prometheus.CounterVec
	bodyMemory   *quota.Pool
	wasCacheable bool
}

// Run serves until ctx ends, then finishes the requests in progress.
func (a API) Run(ctx context.Context, address net.Listener) error {
	a.guard = listener.NewGuard(a.Config.API)
	a.reader = reader.New(a.Parts)
	a.bodyMemory = quota.New(bodyMemoryBytes)
	a.refusals = promauto.With(a.Registry).NewCounterVec(
		prometheus.CounterOpts{Name: "freshet_request_errors_total", Help: "Requests answered with a problem."}, []string{"status"})
	a.refusals.WithLabelValues("503") // an alert would miss the rise from nothing
	server := &fasthttp.Server{
		Handler: a.serve, ErrorHandler: refuseMalformed, Logger: log.New(io.Discard, "", 0),
		ReadBufferSize: maxHeaderBytes, MaxRequestBodySize: maxBodyBytes, StreamRequestBody: true, DisablePreParseMultipartForm: true,
		ReadTimeout: readTimeout, WriteTimeout: writeTimeout, IdleTimeout: idleTimeout,
		Concurrency: maxConnections, NoDefaultServerHeader: true, CloseOnShutdown: true, SecureErrorLogMessage: true,
	}
	var wg sync.WaitGroup
	defer wg.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	wg.Go(func() { a.reader.Run(ctx) })
	wg.Go(func() { a.Board.Poll(ctx, Part, readinessEvery, a.cacheable) })
	wg.Go(func() {
		<-ctx.Done()
		draining, cancel := context.WithTimeout(context.Background(), drainTimeout)
		defer cancel()
		_ = server.ShutdownWithContext(draining)
		_ = address.Close() // in case Serve had not yet begun
	})
	if err := server.Serve(address); ctx.Err() == nil {
		return err
	}
	return nil
}

func (a *API) serve(request *fasthttp.RequestCtx) {
	// A proxy that kept a reply would serve it with no promise of freshness.
	request.Response.Header.Set(fasthttp.HeaderCacheControl, "private, no-cache")
	err := a.route(request)
	if err == nil {
		return
	}
	if bug, panicked := errors.AsType[*health.Panic](err); panicked {
		a.Log.Error("a request panicked", "cause", bug.Value, "stack", bug.Stack)
	}
	refusal := describe(err)
	a.refusals.WithLabelValues(strconv.Itoa(refusal.Status)).Inc()
	refusal.Write(request)
}

func (a *API) route(request *fasthttp.RequestCtx) (err error) {
	defer health.CatchPanic(&err) // fasthttp would let one request end the process
	if !a.guard.Allows(request.Request.Header.Peek(fasthttp.HeaderAuthorization)) {
		request.Response.Header.Set(fasthttp.HeaderWWWAuthenticate, "Bearer")
		return &problem{Status: fasthttp.StatusUnauthorized, Detail: "send a configured token as Authorization: Bearer TOKEN"}
	}
	// The path is split before it is unescaped, and never normalised, so that a key can hold anything.
	path, query, _ := strings.Cut(string(request.RequestURI()), "?")
	if !strings.HasPrefix(path, "/") {
		path = string(request.URI().PathOriginal())
	}
	rest, isView := strings.CutPrefix(path, "/v1/views/")
	name, key, hasKey := strings.Cut(rest, "/")
	loan := bodyLoan{pool: a.bodyMemory}
	if a.Config.Views[name] != nil {
		loan.class = name
	}
	defer loan.keep(0)
	if err := readBody(request, &loan); err != nil {
		request.SetConnectionClose() // the rest of the body is not worth reading
		return err
	}
	if rest, isSale := strings.CutPrefix(path, "/v1/sales/"); isSale && a.Sales != nil {
		return a.Sales(request, rest)
	}
	isBatch := key == "batch" && request.IsPost()
	switch {
	case path != "/openapi.json" && (!isView || strings.Contains(key, "/")):
		return &problem{Status: fasthttp.StatusNotFound, Detail: "there is no such route; write a slash in a key as %2F"}
	case !isBatch && !request.IsGet() && !request.IsHead():
		request.Response.Header.Set(fasthttp.HeaderAllow, "GET, HEAD")
		return &problem{Status: fasthttp.StatusMethodNotAllowed, Detail: "use GET, or POST to /v1/views/{view}/batch"}
	case !isView:
		request.Success("application/json", openAPI)
		return nil
	case a.Config.Views[name] == nil:
		return view.ErrUnknown
	}

	asked := reader.Request{View: name, StaleIfError: parseStaleIfError(&request.Request.Header)}
	switch {
	case isBatch:
		asked.Batch, err = batchKeys(request.PostBody())
	case hasKey:
		asked.Key, err = url.PathUnescape(key)
		if err != nil {
			err = listener.BadRequest("the key has a % that is not followed by two hex digits")
		}
	default:
		asked.Lookup = &reader.Lookup{}
	}
	if err != nil {
		return err
	}
	return a.serveRead(request, &asked, query)
}

func (a *API) serveRead(request *fasthttp.RequestCtx, asked *reader.Request, query string) error {
	err := parseQuery(asked, query)
	if err != nil {
		return err
	}
	// The request's own context ends when the server begins to stop, and what is in progress then must finish.
	result, err := a.reader.Get(context.Background(), asked)
	if err != nil {
		return err
	}
	send(request, &result)
	return nil
}
