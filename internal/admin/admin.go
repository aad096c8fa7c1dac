// Package admin serves probes, metrics, the dashboard and what the dashboard shows.
package admin

import (
	"context"
	"embed"
	"fmt"
	"io/fs"
	"log/slog"
	"net"
	"net/http"
	"net/http/pprof"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"freshet/internal/config"
	"freshet/internal/health"
	"freshet/internal/tail"
)

//go:embed dashboard
var dashboard embed.FS

const writeTimeout = time.Minute

// Admin is the admin listener of one process.
type Admin struct {
	Config  *config.Config
	Board   *health.Board
	Metrics prometheus.Gatherer
	Log     *slog.Logger

	Status, DeadLetters func(context.Context) (any, error)
	Explain             func(ctx context.Context, view, key string) (any, error)
	Tail                func(ctx context.Context, view string, key *string, show func(tail.Event) error) error
}

// Serve returns when ctx ends. Probes and the dashboard's files are open: they tell nothing, and neither
// an orchestrator nor a browser's first request has a token.
func (a Admin) Serve(ctx context.Context, address net.Listener) error {
	routes := http.NewServeMux()
	routes.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "alive") })
	routes.HandleFunc("GET /readyz", a.ready)
	routes.HandleFunc("GET /startedz", func(w http.ResponseWriter, r *http.Request) {
		if a.Board.HasBeenReady() {
			fmt.Fprintln(w, "started")
		} else {
			a.ready(w, r)
		}
	})
	files, _ := fs.Sub(dashboard, "dashboard")
	routes.Handle("GET /", http.FileServerFS(files))

	routes.Handle("GET /metrics", withToken(a.Config.Admin, promhttp.HandlerFor(a.Metrics, promhttp.HandlerOpts{})))
	routes.Handle("GET /debug/pprof/", withToken(a.Config.Admin, http.HandlerFunc(pprof.Index)))
	routes.Handle("GET /debug/pprof/profile", withToken(a.Config.Admin, http.HandlerFunc(pprof.Profile)))

	routes.Handle("GET /status", a.private(asJSON(func(r *http.Request) (any, error) { return a.Status(r.Context()) })))
	routes.Handle("GET /dead-letters", a.private(asJSON(func(r *http.Request) (any, error) { return a.DeadLetters(r.Context()) })))
	routes.Handle("GET /explain", a.private(asJSON(func(r *http.Request) (any, error) {
		return a.Explain(r.Context(), r.FormValue("view"), r.FormValue("key"))
	})))
	routes.Handle("GET /tail", a.private(a.tail))

	server := &http.Server{
		Handler: confined(routes), ReadTimeout: 5 * time.Second, WriteTimeout: writeTimeout, IdleTimeout: 2 * time.Minute,
		MaxHeaderBytes: 32 << 10,
		ErrorLog:       slog.NewLogLogger(a.Log.Handler(), slog.LevelDebug),
	}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	if err := server.Serve(address); ctx.Err() == nil {
		return err
	}
	return nil
}

func (a Admin) ready(w http.ResponseWriter, _ *http.Request) {
	if failing := a.Board.Failing(); len(failing) > 0 {
		http.Error(w, "waiting for: "+strings.Join(failing, ", "), http.StatusServiceUnavailable)
		return
	}
	fmt.Fprintln(w, "ready")
}
