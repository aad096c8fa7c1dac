package store

import (
	"cmp"
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/semaphore"

	"freshet/internal/batch"
	"freshet/internal/health"
	"freshet/internal/redisconn"
)

const (
	batchSize  = 256
	probeEvery = 50 * time.Millisecond
	// piecesAtOnce keeps Redis busy, yet bounds what it buffers and how long other calls wait.
	piecesAtOnce = 2
)

var errSilent = errors.New("it has stopped answering")

// lane carries the calls that can share a round trip: all of them or, on Cluster, those of one shard.
// There a transaction cannot span slots, and a node that hangs must not hold up the others.
type lane struct {
	store *Store
	shard int
	// Reads of views with large entries gather apart, so that the others do not wait for them.
	smallReads, largeReads batch.Batcher[readRequest, piece]
	pieces                 *semaphore.Weighted
	scripts                batch.Batcher[scriptCall, *redis.Cmd]
	silent                 atomic.Bool
}

func (s *Store) newLane(shard int) *lane {
	l := &lane{store: s, shard: shard, pieces: semaphore.NewWeighted(piecesAtOnce)}
	l.smallReads.Run, l.smallReads.Admit, l.smallReads.Size = s.readAll, l.admit, batchSize
	l.largeReads.Run, l.largeReads.Admit, l.largeReads.Size = s.readAll, l.admit, batchSize
	l.scripts.Run, l.scripts.Admit, l.scripts.Size = s.runScripts, l.admit, batchSize
	return l
}

func (s *Store) lane(shard int) *lane { return s.lanes[shard%len(s.lanes)] }

// admit saves readers from each waiting for a timeout.
func (l *lane) admit() (func(error), error) {
	if l.silent.Load() {
		return nil, cmp.Or(l.store.Redis.Refusal(), errSilent)
	}
	return l.note, nil
}

func (l *lane) note(err error) {
	if unreachable(err) && l.silent.CompareAndSwap(false, true) {
		go l.probe()
	}
}

func (l *lane) probe() {
	defer l.silent.Store(false)
	for open := l.store.open; ; {
		ctx, cancel := context.WithTimeout(open, redisconn.CallTimeout)
		err := l.store.client.Exists(ctx, l.store.keys.state(l.shard)).Err()
		cancel()
		if !unreachable(err) || health.Pause(open, probeEvery) != nil {
			return
		}
	}
}

type scriptCall struct {
	script *redis.Script
	keys   []string
	args   []any
}

func (s *Store) runScripts(calls []scriptCall) ([]*redis.Cmd, error) {
	ctx, cancel := context.WithTimeout(s.open, redisconn.CallTimeout)
	defer cancel()
	pipeline, results := s.client.Pipeline(), make([]*redis.Cmd, len(calls))
	for i, call := range calls {
		results[i] = call.script.EvalSha(ctx, pipeline, call.keys, call.args...)
	}
	if _, err := pipeline.Exec(ctx); unreachable(err) {
		return nil, err
	}
	for i, call := range calls {
		if redis.HasErrorPrefix(results[i].Err(), "NOSCRIPT") {
			results[i] = call.script.Run(ctx, s.client, call.keys, call.args...)
		}
	}
	return results, nil
}

func (s *Store) runShared(ctx context.Context, shard int, call scriptCall) (any, error) {
	result, err := s.lane(shard).scripts.Do(ctx, call)
	if err != nil {
		return nil, s.Redis.Explain(err)
	}
	return result.Val(), s.Redis.Explain(result.Err())
}

// unreachable reports whether Redis gave no answer at all.
func unreachable(err error) bool {
	_, answered := errors.AsType[redis.Error](err)
	return err != nil && !answered
}
