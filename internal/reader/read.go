package reader

import (
	"context"
	"errors"
	"time"

	"freshet/internal/config"
	"freshet/internal/fill"
	"freshet/internal/health"
	"freshet/internal/position"
	"freshet/internal/protocol"
	"freshet/internal/source"
	"freshet/internal/store"
	"freshet/internal/view"
)

const (
	// catchUpWait is how long a read waits for a working pipeline before it asks MySQL. Memory gets half, and then Redis its chance.
	catchUpWait           = 100 * time.Millisecond
	firstPause, lastPause = time.Millisecond, 4 * time.Millisecond
	// positionWait is how long it waits for MySQL to reach a token.
	positionWait = time.Second
	// mostFills is how often a read finds that someone else has just cached its key, and yet cannot use that entry.
	mostFills = 3
)

// These never leave the package.
var (
	// errCatchingUp means that a cache should soon be able to answer.
	errCatchingUp = errors.New("the cache is about to catch up")
	// errCachedMeanwhile means that there was nothing to load, since someone else has cached the key.
	errCachedMeanwhile = errors.New("the key has been cached meanwhile")
	// errLoadAlone means that the load which fills the cache is no answer to this task.
	errLoadAlone = errors.New("the task needs a load of its own")
)

// readKey answers one key, and counts its rows against the task's memory.
func (r *Reader) readKey(ctx context.Context, t *task, key view.Key) (Answer, error) {
	found, err := r.findAnswer(ctx, t, key)
	if err != nil {
		return Answer{}, err
	}
	if !found.counted {
		err = t.room.take(found.Page.Size())
		if err != nil {
			return Answer{}, err
		}
	}
	if found.Outcome == Hit || found.Outcome == MemoryHit {
		r.sampler.offer(t.view, key)
	}
	return found, nil
}

// findAnswer tries the Bloom filter, memory, Redis and MySQL, in that order. It starts again in two cases.
// A cache that is only a moment behind is worth waiting for, since that spares MySQL. And if another reader has cached the key
// meanwhile, its entry has to be read and judged like any other.
func (r *Reader) findAnswer(ctx context.Context, t *task, key view.Key) (Answer, error) {
	pause, fills := firstPause, 0
	for {
		found, err := r.tryEachPlace(ctx, t, key, fills < mostFills)
		switch {
		case errors.Is(err, errCachedMeanwhile):
			fills++
		case errors.Is(err, errCatchingUp):
			err = health.Pause(ctx, pause)
			if err != nil {
				return Answer{}, err
			}
			pause = min(2*pause, lastPause)
		default:
			return found, err
		}
	}
}

func (r *Reader) tryEachPlace(ctx context.Context, t *task, key view.Key, mayFill bool) (Answer, error) {
	demand := r.demand(t)
	token, absent := r.blooms.provesAbsent(t.view, key, &demand)
	if absent {
		return Answer{Page: view.Rows{Complete: true}, Token: token, Outcome: BloomHit}, nil
	}

	remembered, freshAt := r.memory.recall(t, key, &demand)
	if remembered.Outcome == MemoryHit {
		return remembered, nil
	}
	if r.isAboutToCatchUp(t, remembered, freshAt, catchUpWait/2) {
		return Answer{}, errCatchingUp
	}

	snapshot, cached, err := r.fromCache(ctx, t, key)
	if err != nil || cached.Outcome == Hit {
		return cached, err
	}
	if r.isAboutToCatchUp(t, cached, snapshot.FreshAt, catchUpWait) {
		return Answer{}, errCatchingUp
	}

	return r.fromSource(ctx, t, key, snapshot, cached.Outcome, mayFill)
}

// isAboutToCatchUp reports whether a cache is behind, its pipeline is alive, and the task can still afford to wait.
func (r *Reader) isAboutToCatchUp(t *task, found Answer, freshAt time.Time, patience time.Duration) bool {
	return found.Outcome == Behind && time.Since(t.arrived) < patience && time.Since(freshAt) < 2*r.parts.Config.Heartbeat()
}

// fromCache reads Redis. It keeps a hit in memory, and renews an entry that is about to expire.
func (r *Reader) fromCache(ctx context.Context, t *task, key view.Key) (store.Snapshot, Answer, error) {
	stamp := r.memory.stamp()
	snapshot, found, err := r.fromRedis(ctx, t, key)
	if err != nil || found.Outcome != Hit {
		return snapshot, found, err
	}
	renewAt := snapshot.Entry.RenewAt
	if !renewAt.IsZero() && t.arrived.After(renewAt) {
		r.loads.Start(t.view, key, store.Need{Seen: snapshot.Entry})
	}
	r.memory.keep(t, key, stamp, snapshot, found)
	return snapshot, found, nil
}

// fromSource asks MySQL. The outcome is why Redis did not answer.
func (r *Reader) fromSource(ctx context.Context, t *task, key view.Key, seen store.Snapshot, why Outcome, mayFill bool) (Answer, error) {
	newEntryWouldHelp := why == Miss || why == Stale || why == Partial && t.view.Spec.Kind == config.List
	found, err := Answer{}, errLoadAlone
	if mayFill && newEntryWouldHelp {
		found, err = r.fill(ctx, t, key, store.Need{Seen: seen.Entry, Short: why == Partial})
	}
	if errors.Is(err, errLoadAlone) {
		found, err = r.load(ctx, t, key)
	}
	switch {
	case err == nil:
		found.Outcome = why
		return found, nil
	case errors.Is(err, errCachedMeanwhile):
		return Answer{}, err
	}
	return r.staleInPlaceOf(ctx, err, t, key, seen)
}

// fill caches the key. Its load is shared, and may have begun before the task did, so it is judged too.
func (r *Reader) fill(ctx context.Context, t *task, key view.Key, need store.Need) (Answer, error) {
	filled, err := r.loads.Fill(ctx, t.view, key, need)
	switch {
	case errors.Is(err, fill.ErrNoLease):
		return Answer{}, errLoadAlone
	case err != nil:
		return Answer{}, err
	case filled.Loaded == nil:
		return Answer{}, errCachedMeanwhile
	}
	evidence := filled.Loaded.Evidence()
	demand := r.demand(t)
	demand.Now = t.arrived
	decision := protocol.Decide(&evidence, &demand)
	cursorMisleads := filled.Loaded.Misordered && t.page.After != ""
	if decision.Reason != protocol.Accepted || cursorMisleads {
		return Answer{}, errLoadAlone
	}
	page, enough, err := t.view.Take(t.page, filled.Loaded.Rows)
	if err == nil && !enough {
		return Answer{}, errLoadAlone
	}
	return Answer{Page: page, Token: decision.Token}, err
}

// load answers from MySQL alone, and caches nothing. It begins after the task did, so it needs no judging.
func (r *Reader) load(ctx context.Context, t *task, key view.Key) (Answer, error) {
	if t.minimum.Timeline != "" {
		waiting, cancel := context.WithTimeout(ctx, positionWait)
		defer cancel()
		err := r.positions.Await(waiting, t.minimum)
		if err != nil {
			return Answer{}, err
		}
	}
	if ctx.Err() != nil {
		return Answer{}, ctx.Err()
	}
	isQuery := t.view.Spec.Kind == config.Query // whose SQL takes no page
	page := t.page
	if isQuery {
		page = t.view.Window()
	}
	loaded, err := r.loads.Load(t.view, key, page)
	if err != nil {
		return Answer{}, err
	}
	found := Answer{Page: loaded.Rows, Token: position.Token{Timeline: loaded.Timeline, Position: loaded.Hi}}
	if isQuery {
		found.Page, _, err = t.view.Take(t.page, loaded.Rows)
	}
	return found, err
}

// staleInPlaceOf gives an old entry instead of an error, to a caller that has asked for that.
func (r *Reader) staleInPlaceOf(ctx context.Context, failure error, t *task, key view.Key, seen store.Snapshot) (Answer, error) {
	if t.staleIfError == 0 || errors.Is(failure, source.ErrSchemaChanged) || errors.Is(failure, view.ErrTooLarge) {
		return Answer{}, failure
	}
	demand := r.demand(t)
	demand.MaxAge += t.staleIfError
	old, err := r.fromEntry(ctx, t, key, seen, &demand)
	if errors.Is(err, errNoRoom) {
		return Answer{}, err
	}
	if err != nil || old.Outcome != Hit {
		return Answer{}, failure
	}
	old.Outcome = StaleIfError
	return old, nil
}
