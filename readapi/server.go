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
	"golang.org/x/time/rate"

	"freshet/internal/config"
	"freshet/internal/fill"
	"freshet/internal/follow"
	"freshet/internal/framelog"
	"freshet/internal/health"
	"freshet/internal/listener"
	"freshet/internal/source"
	"freshet/internal/store"
	"freshet/internal/view"
)

// Part is the role's name on the health board.
const Part = "api"

const (
	maxHeaderBytes = 32 << 10
	maxBodyBytes   = 1 << 20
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
	failures     *rate.Sometimes
	wasCacheable bool
}

// Run serves until ctx ends, then finishes the requests in progress.
func (a API) Run(ctx context.Context, address net.Listener) error {
	a.guard, a.failures = listener.NewGuard(a.Config.API), &rate.Sometimes{Interval: 10 * time.Second}
	a.blooms, a.memory, a.sampler = newBlooms(&a), newMemory(&a), newSampler()
	a.metrics = newMetrics(a.Registry, a.Catalog, a.memory.bytes)
	server := &fasthttp.Server{
		Handler: a.serve, ErrorHandler: refuseMalformed, Logger: log.New(io.Discard, "", 0),
		ReadBufferSize: maxHeaderBytes, MaxRequestBodySize: maxBodyBytes, DisablePreParseMultipartForm: true,
		ReadTimeout: readTimeout, WriteTimeout: writeTimeout, IdleTimeout: idleTimeout,
		NoDefaultServerHeader: true, CloseOnShutdown: true, SecureErrorLogMessage: true,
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
	defer func() {
		if failure := recover(); failure != nil { // fasthttp would let one request end the process
			a.Log.Error("a request panicked", "cause", failure)
			(&problem{Status: fasthttp.StatusInternalServerError, Detail: "the request could not be answered"}).Write(request)
		}
	}()
	if err := a.route(request); err != nil {
		refusal := a.describe(err)
		a.metrics.refused(refusal.Status)
		refusal.Write(request)
	}
}

func (a *API) route(request *fasthttp.RequestCtx) error {
	if !a.guard.Allows(request.Request.Header.Peek(fasthttp.HeaderAuthorization)) {
		request.Response.Header.Set(fasthttp.HeaderWWWAuthenticate, "Bearer")
		return &problem{Status: fasthttp.StatusUnauthorized, Detail: "send a configured token as Authorization: Bearer TOKEN"}
	}
	// The path is split before it is unescaped, and never normalised, so that a key can hold anything.
	path, query, _ := strings.Cut(string(request.RequestURI()), "?")
	if !strings.HasPrefix(path, "/") {
		path = string(request.URI().PathOriginal())
	}
	if rest, isSale := strings.CutPrefix(path, "/v1/sales/"); isSale && a.Sales != nil {
		return a.Sales(request, rest)
	}
	rest, isView := strings.CutPrefix(path, "/v1/views/")
	name, key, hasKey := strings.Cut(rest, "/")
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

	answer := a.serveLookup
	if isBatch {
		answer = a.serveBatch
	} else if hasKey {
		text, err := url.PathUnescape(key)
		if err != nil {
			return listener.BadRequest("the key has a % that is not followed by two hex digits")
		}
		answer = func(request *fasthttp.RequestCtx, r *read) error { return a.serveKey(request, r, text) }
	}
	for attempt := 1; ; attempt++ {
		r, err := a.parseRead(request, name, query, !hasKey)
		if err == nil {
			err = answer(request, &r)
		}
		if !errors.Is(err, source.ErrSchemaChanged) || attempt == 3 {
			return err
		}
	}
}

func (a *API) serveKey(request *fasthttp.RequestCtx, r *read, text string) error {
	key, err := parseKey(r.view, "the key", text)
	if err != nil {
		return err
	}
	found, err := a.answer(r, key)
	if err != nil {
		return err
	}
	writeRows(request, found)
	return nil
}
