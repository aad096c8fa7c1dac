package admin

import (
	"net"
	"net/http"
	"net/netip"
	"net/url"

	"freshet/internal/config"
	"freshet/internal/listener"
)

// confined keeps a browser from loading or running anything but the dashboard's own files.
func confined(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Security-Policy", "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'")
		w.Header().Set("X-Content-Type-Options", "nosniff")
		w.Header().Set("Cache-Control", "no-store")
		next.ServeHTTP(w, r)
	})
}

func withToken(settings config.Listener, next http.Handler) http.Handler {
	guard := listener.NewGuard(settings)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if guard.Allows([]byte(r.Header.Get("Authorization"))) {
			next.ServeHTTP(w, r)
			return
		}
		w.Header().Set("WWW-Authenticate", "Bearer")
		http.Error(w, "send a configured token as Authorization: Bearer TOKEN", http.StatusUnauthorized)
	})
}

// rowsGuard is the section whose tokens guard rows. An admin listener that was left open for its
// metrics must give away no more than the API does.
func rowsGuard(cfg *config.Config) config.Listener {
	if len(cfg.Admin.Tokens) > 0 {
		return cfg.Admin
	}
	return cfg.API
}

// private guards what can hold keys and rows.
func (a Admin) private(next http.HandlerFunc) http.Handler {
	guard := rowsGuard(a.Config)
	return withToken(guard, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if len(guard.Tokens) > 0 || guard.Auth == "none" || isLocal(r) {
			next(w, r)
		} else {
			http.Error(w, "rows are shown only on this machine, at localhost; set admin.tokens to see them from elsewhere",
				http.StatusForbidden)
		}
	}))
}

// isLocal also looks at the Host, since any web page can point a name of its own at loopback.
func isLocal(r *http.Request) bool {
	client, _ := netip.ParseAddrPort(r.RemoteAddr)
	host := (&url.URL{Host: r.Host}).Hostname()
	return client.Addr().IsLoopback() && (host == "localhost" || net.ParseIP(host).IsLoopback())
}
