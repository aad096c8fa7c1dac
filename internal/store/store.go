// Package store keeps entries and each shard's progress in Redis. It alone knows key names and Lua.
package store

import (
	"context"
	"crypto/rand"
	"embed"
	"errors"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/maintnotifications"

	"freshet/internal/batch"
	"freshet/internal/config"
	"freshet/internal/health"
)

// Part is the store's name on the health board.
const Part = "redis"

const (
	callTimeout = 2 * time.Second
	batchSize   = 256
)

//go:embed lua
var lua embed.FS

var (
	applyScript    = script("apply")
	leaseScript    = script("lease")
	installScript  = script("install")
	dropViewScript = script("drop_view")
	rewindScript   = script("rewind")
	restoreScript  = script("restore")
	controlScript  = script("control")
	switchScript   = script("switch")
	jobScript      = script("job")
)

func script(name string) *redis.Script {
	shared, _ := lua.ReadFile("lua/entry.lua")
	own, _ := lua.ReadFile("lua/" + name + ".lua")
	return redis.NewScript(string(shared) + string(own))
}

// Store is safe for concurrent use. Calls that arrive together share a round trip.
type Store struct {
	client  *redis.Client
	keys    keyspace
	reads   batch.Batcher[readRequest, readResult]
	scripts batch.Batcher[scriptCall, *redis.Cmd]
}

// Open connects to nothing yet.
func Open(cfg *config.Config) (*Store, error) {
	options, err := redis.ParseURL(cfg.Redis.URL)
	if err != nil {
		return nil, err
	}
	// Callers decide what to retry; the client's own retries would hold a read for many seconds.
	options.MaxRetries, options.DialerRetries, options.DialerRetryTimeout = -1, 1, time.Millisecond
	options.DialTimeout, options.ReadTimeout, options.WriteTimeout, options.PoolTimeout = callTimeout, callTimeout, callTimeout, callTimeout
	options.ContextTimeoutEnabled, options.Protocol, options.DisableIdentity = true, 2, true
	options.MaintNotificationsConfig = &maintnotifications.Config{Mode: maintnotifications.ModeDisabled}
	s := &Store{client: redis.NewClient(options), keys: newKeyspace(cfg.Name, cfg.Shards)}
	s.reads.Run, s.reads.Size = s.readAll, batchSize
	s.scripts.Run, s.scripts.Size = s.runScripts, batchSize
	return s, nil
}

// Close closes every connection.
func (s *Store) Close() { _ = s.client.Close() }

// Ping succeeds if Redis answers and lets this account run scripts on Freshet's keys.
func (s *Store) Ping(ctx context.Context) error {
	return s.explain(s.client.Eval(ctx, "return redis.call('EXISTS', KEYS[1])", []string{s.keys.control()}).Err())
}

type scriptCall struct {
	script *redis.Script
	keys   []string
	args   []any
}

func (s *Store) runScripts(calls []scriptCall) ([]*redis.Cmd, error) {
	ctx, pipeline := context.Background(), s.client.Pipeline()
	results := make([]*redis.Cmd, len(calls))
	for i, call := range calls {
		results[i] = call.script.EvalSha(ctx, pipeline, call.keys, call.args...)
	}
	if _, err := pipeline.Exec(ctx); err != nil && !fromServer(err) {
		return nil, err
	}
	for i, call := range calls {
		if redis.HasErrorPrefix(results[i].Err(), "NOSCRIPT") {
			results[i] = call.script.Run(ctx, s.client, call.keys, call.args...)
		}
	}
	return results, nil
}

func (s *Store) runShared(ctx context.Context, call scriptCall) (any, error) {
	result, err := s.scripts.Do(ctx, call)
	if err != nil {
		return nil, s.explain(err)
	}
	return result.Val(), s.explain(result.Err())
}

func fromServer(err error) bool {
	_, ok := errors.AsType[redis.Error](err)
	return ok
}

// IsUnreachable reports whether Redis gave no answer at all.
func IsUnreachable(err error) bool { return err != nil && !fromServer(err) }

func (s *Store) explain(err error) error {
	if err == nil || errors.Is(err, context.Canceled) {
		return err
	}
	problem := &health.Problem{Cause: fmt.Sprintf("Redis at %s: %v", s.client.Options().Addr, err), Passing: true, Err: err}
	switch {
	case redis.IsAuthError(err), redis.HasErrorPrefix(err, "AUTH"):
		problem.Fix, problem.Passing = "correct the user and password in redis.url", false
	case redis.IsPermissionError(err):
		problem.Fix, problem.Passing = "allow the account ~"+s.keys.prefix+"* +@read +@write +@scripting +@transaction +time", false
	case redis.IsOOMError(err):
		problem.Fix = "raise maxmemory, or set maxmemory-policy to volatile-lru"
	case redis.IsReadOnlyError(err):
		problem.Fix = "point redis.url at the primary"
	default:
		problem.Fix = "check that Redis is running at the address in redis.url; Freshet keeps trying"
	}
	return problem
}

func randomID() string { return rand.Text()[:12] }

func flag(set bool) string {
	if set {
		return "1"
	}
	return "0"
}
