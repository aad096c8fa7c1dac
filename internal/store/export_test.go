package store

import (
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"
)

// Break replaces a piece of the protocol's Lua until the test ends.
func Break(t *testing.T, piece, with string) {
	found := false
	for name, loaded := range map[string]**redis.Script{"apply": &applyScript, "lease": &leaseScript, "install": &installScript} {
		text, whole := scriptText("absent", name), *loaded
		found = found || strings.Contains(text, piece)
		*loaded = redis.NewScript(strings.Replace(text, piece, with, 1))
		t.Cleanup(func() { *loaded = whole })
	}
	require.True(t, found, "no script has %q", piece)
}

// Pipeline runs scripts in one round trip, and returns each one's error.
func (s *Store) Pipeline(key string, scripts ...string) ([]error, error) {
	var calls []scriptCall
	for _, text := range scripts {
		calls = append(calls, scriptCall{redis.NewScript(text), []string{key}, nil})
	}
	results, err := s.runScripts(calls)
	var failures []error
	for _, result := range results {
		failures = append(failures, result.Err())
	}
	return failures, err
}
