package service

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/http/pprof"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus/promhttp"

	"freshet/internal/listener"
)

// serveAdmin leaves the probes open, since they tell nothing and orchestrators send no token.
func (s *Service) serveAdmin(ctx context.Context, address net.Listener) error {
	guard, routes := listener.NewGuard(s.Config.Admin), http.NewServeMux()
	guarded := func(pattern string, handler http.Handler) {
		routes.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			if guard.Allows([]byte(r.Header.Get("Authorization"))) {
				handler.ServeHTTP(w, r)
				return
			}
			w.Header().Set("WWW-Authenticate", "Bearer")
			http.Error(w, "send a configured token as Authorization: Bearer TOKEN", http.StatusUnauthorized)
		})
	}
	routes.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "alive") })
	routes.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		if failing := s.board.Failing(); len(failing) > 0 {
			http.Error(w, "waiting for: "+strings.Join(failing, ", "), http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintln(w, "ready")
	})
	guarded("GET /metrics", promhttp.HandlerFor(s.registry, promhttp.HandlerOpts{}))
	guarded("GET /debug/pprof/", http.HandlerFunc(pprof.Index))
	guarded("GET /debug/pprof/profile", http.HandlerFunc(pprof.Profile))

	server := &http.Server{
		Handler: routes, ReadTimeout: 5 * time.Second, WriteTimeout: time.Minute, IdleTimeout: 2 * time.Minute, MaxHeaderBytes: 32 << 10,
		ErrorLog: slog.NewLogLogger(s.log.Handler(), slog.LevelDebug),
	}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	if err := server.Serve(address); ctx.Err() == nil {
		return err
	}
	return nil
}
