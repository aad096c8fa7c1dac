// Package readapi answers reads from Redis, and from MySQL within limits when Redis cannot.
package readapi

import (
	"context"
	_ "embed"
	"errors"
	"io"
	"log"
	"log/slog"
	"net"
	"net/url"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/valyala/fasthttp"

	"freshet/internal/config"
	"freshet/internal/fill"
	"freshet/internal/follow"
	"freshet/internal/framelog"
	"freshet/internal/health"
	"freshet/internal/listener"
	"freshet/internal/quota"
	"freshet/internal/source"
	"freshet/internal/store"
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
	Config   *config.Config
	Source   *source.Source
	Catalog  *view.Catalog
	Store    *store.Store
	Gate     *fill.Gate
	Filler   *fill.Filler
	Follower *follow.Follower
	Frames   framelog.Log
	Board    *health.Board
	Log      *slog.Logger
	Registry prometheus.Registerer
	// Sales, if set, answers the paths below /v1/sales/.
	Sales func(request *fasthttp.RequestCtx, path string) error

	guard        listener.Guard
	metrics      *metrics
	blooms       *blooms
	memory       *memory
	sampler      *sampler
	troubles     *troubles
	readMemory   *quota.Pool
	bodyMemory   *quota.Pool
	shared       *sharedPages
	wasCacheable bool
}

// Run serves until ctx ends, then finishes the requests in progress.
func (a API) Run(ctx context.Context, address net.Listener) error {
	a.guard, a.troubles = listener.NewGuard(a.Config.API), newTroubles(a.Board, a.Catalog)
	a.readMemory, a.bodyMemory = quota.New(readMemoryBytes), quota.New(bodyMemoryBytes)
	a.shared = &sharedPages{pages: map[pageID]*sharedPage{}}
	a.blooms, a.memory, a.sampler = newBlooms(&a), newMemory(&a), newSampler()
	a.metrics = newMetrics(a.Registry, a.Catalog, a.memory.bytes)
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
	wg.Go(func() { a.sampler.run(ctx, a.Store) })
	wg.Go(func() { a.Follower.Run(ctx, a.Frames, a.Board) })
	wg.Go(func() { a.blooms.run(ctx) })
	wg.Go(func() { a.memory.followDrops(ctx) })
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
	a.metrics.refused(refusal.Status)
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

	asked := viewRequest{RequestCtx: request, viewName: name, query: query, isBatch: isBatch, isLookup: !hasKey}
	if asked.key, err = url.PathUnescape(key); err != nil {
		return listener.BadRequest("the key has a % that is not followed by two hex digits")
	}
	return a.serveView(&asked)
}
