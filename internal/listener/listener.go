// Package listener opens and guards the HTTP addresses.
package listener

import (
	"bytes"
	"context"
	"crypto/sha256"
	"crypto/subtle"
	"crypto/tls"
	"net"

	"freshet/internal/config"
	"freshet/internal/health"
)

// Open listens on a section's address, with TLS if it asks for that.
func Open(ctx context.Context, section string, settings config.Listener) (net.Listener, error) {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", settings.Listen)
	if err != nil {
		return nil, &health.Problem{Cause: err.Error(), Fix: "stop what uses the address, or change " + section + ".listen"}
	}
	if settings.TLS != nil {
		listener = tls.NewListener(listener, settings.TLS.Loaded)
	}
	return listener, nil
}

// Guard holds the hashes of a listener's tokens, which compare in constant time whatever their length.
type Guard [][sha256.Size]byte

// NewGuard returns a guard that lets everyone in if there are no tokens.
func NewGuard(settings config.Listener) (guard Guard) {
	for _, token := range settings.Tokens {
		guard = append(guard, sha256.Sum256([]byte(token)))
	}
	return guard
}

// Allows judges an Authorization header.
func (g Guard) Allows(authorization []byte) bool {
	if len(g) == 0 {
		return true
	}
	scheme, token, _ := bytes.Cut(authorization, []byte(" "))
	offered, matches := sha256.Sum256(bytes.TrimSpace(token)), 0
	for _, known := range g {
		matches |= subtle.ConstantTimeCompare(offered[:], known[:])
	}
	return matches == 1 && bytes.EqualFold(scheme, []byte("Bearer"))
}
