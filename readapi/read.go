package readapi

import (
	"context"
	"errors"
	"time"

	"freshet/internal/config"
	"freshet/internal/fill"
	"freshet/internal/position"
	"freshet/internal/source"
	"freshet/internal/store"
	"freshet/internal/view"
)

const (
	// catchUpWait is how long a read waits for a working pipeline before it asks MySQL.
	catchUpWait = 100 * time.Millisecond
	// positionWait is how long it waits for MySQL to reach a token.
	positionWait = time.Second
)

// outcome is how a read was answered, or why an entry did not answer it.
type outcome int

// From best to worst: a reply for several keys reports the worst.
const (
	filtered outcome = iota
	remembered
	hit
	missed
	stale
	short
	behind
	bypassed
	graced
	failed
)

// answer is a page of one key.
type answer struct {
	view.Rows
	token   position.Token
	outcome outcome
	age     time.Duration
	// cut means that the entry may answer, but that its rows are still to be collected.
	cut bool
	// counted means that the rows are in a room already.
	counted bool
}

func (a *API) answer(r *read, key view.Key) (found answer, err error) {
	if token, absent := a.blooms.absent(r, key); absent {
		found = answer{Complete: true, token: token, outcome: filtered}
	} else if found, err = a.readThrough(context.Background(), r, key); err != nil {
		return answer{}, err
	}
	if !found.counted {
		if err := r.room.take(found.Size()); err != nil {
			return answer{}, err
		}
	}
	if found.outcome == hit || found.outcome == remembered {
		a.sampler.offer(r.view, key)
	}
	return found, nil
}

func (a *API) readThrough(ctx context.Context, r *read, key view.Key) (answer, error) {
	for pause, fills := time.Millisecond, 0; ; {
		wait := func() {
			time.Sleep(pause)
			pause = min(2*pause, 4*time.Millisecond)
		}
		if found, lagging := a.memory.recall(r, key); found.outcome == remembered {
			return found, nil
		} else if lagging && time.Since(r.arrived) < catchUpWait/2 { // then Redis gets its chance
			wait()
			continue
		}
		stamp := a.memory.stamp()
		snapshot, cached, err := a.fromRedis(ctx, r, key)
		if err != nil {
			return answer{}, err
		}
		need := store.Need{Seen: snapshot.Entry, Short: cached.outcome == short}
		switch {
		case cached.outcome == hit:
			if at := snapshot.Entry.RenewAt; !at.IsZero() && r.arrived.After(at) {
				a.Filler.Start(r.view, key, need)
			}
			a.memory.keep(r, key, stamp, snapshot, cached)
			return cached, nil
		case cached.outcome == behind && time.Since(r.arrived) < catchUpWait && time.Since(snapshot.FreshAt) < 2*a.Config.Heartbeat():
			wait()
			continue
		case fills < 3 && (cached.outcome == missed || cached.outcome == stale || need.Short && r.view.Spec.Kind == config.List):
			fills++
			var filled fill.Filled
			if filled, err = a.Filler.Fill(ctx, r.view, key, need); err == nil && filled.Loaded == nil {
				continue
			}
			if err == nil && a.recentEnough(r, filled.Loaded.Moment) && (!filled.Loaded.Misordered || r.page.After == "") {
				if rows, enough, err := r.view.Take(r.page, filled.Loaded.Rows); enough || err != nil {
					return answer{Rows: rows, token: tokenOf(filled.Loaded.Moment), outcome: cached.outcome}, err
				}
			}
		}
		if err == nil || errors.Is(err, fill.ErrNoLease) {
			var loaded answer
			if loaded, err = a.load(ctx, r, key); err == nil {
				loaded.outcome = cached.outcome
				return loaded, nil
			}
		}
		return a.inPlaceOf(ctx, err, r, key, snapshot)
	}
}

// fromRedis gives an empty snapshot if Redis cannot help with this read.
func (a *API) fromRedis(ctx context.Context, r *read, key view.Key) (store.Snapshot, answer, error) {
	if r.page.NeedsSource() {
		return store.Snapshot{}, answer{outcome: bypassed}, nil
	}
	snapshot, err := a.Store.Read(ctx, r.view, key, r.page)
	for attempt := 0; ; attempt++ {
		if !snapshot.Covered || snapshot.Timeline != a.Source.Identity().Timeline {
			a.troubles.bypassed(r.view.Name, err)
		}
		found, entryErr := a.fromEntry(ctx, r, key, snapshot, a.Config.MaxStaleness)
		if !errors.Is(entryErr, errEntryChanged) {
			return snapshot, found, entryErr
		}
		if attempt == len(retryBytes) {
			a.troubles.outrun(r.view.Name)
			return store.Snapshot{}, answer{outcome: bypassed}, nil
		}
		if err := r.room.expect(retryBytes[attempt]); err != nil {
			return store.Snapshot{}, answer{}, err
		}
		snapshot, err = a.Store.ReadPiece(ctx, r.view, key, r.page, retryBytes[attempt])
	}
}

// fromEntry is judge, with the whole page for a hit.
func (a *API) fromEntry(ctx context.Context, r *read, key view.Key, snapshot store.Snapshot, maxAge time.Duration) (answer, error) {
	found, err := a.judge(r, snapshot, maxAge)
	if !found.cut {
		return found, err
	}
	var page collected
	if r.manyKeys {
		page, err = a.collect(ctx, r, key, snapshot.Entry, r.room)
	} else {
		page, err = a.collectShared(ctx, r, key, snapshot.Entry)
	}
	if !page.enough {
		return answer{outcome: short}, err
	}
	found.Rows, found.cut, found.counted = page.rows, false, true
	return found, nil
}

// judge decides whether an entry may answer. Only a hit has rows, unless it is cut.
func (a *API) judge(r *read, snapshot store.Snapshot, maxAge time.Duration) (answer, error) {
	entry := snapshot.Entry
	switch {
	case !snapshot.Covered || !a.inTimeline(r, snapshot.Timeline):
		return answer{outcome: bypassed}, nil
	case entry == nil:
		return answer{outcome: missed}, nil
	}
	age := min(time.Since(entry.LoadedAt), time.Since(snapshot.FreshAt))
	asOf, upTo, shows := snapshot.Span()
	switch {
	case age > maxAge:
		return answer{outcome: stale, age: age}, nil
	case !shows, asOf < r.minimum.Position:
		return answer{outcome: behind}, nil
	}
	found := answer{token: position.Token{Timeline: snapshot.Timeline, Position: upTo}, outcome: hit, age: age, cut: entry.Cut}
	if found.cut {
		return found, nil
	}
	rows, enough, err := r.view.Take(r.page, entry.Rows)
	if !enough {
		return answer{outcome: short}, err
	}
	found.Rows = rows
	return found, nil
}

// inTimeline reports whether positions of a timeline mean anything to the source and to the read.
func (a *API) inTimeline(r *read, timeline position.Timeline) bool {
	return timeline == a.Source.Identity().Timeline && (r.minimum.Timeline == "" || r.minimum.Timeline == timeline)
}

// recentEnough judges a load that may have begun before the read did.
func (a *API) recentEnough(r *read, moment source.Moment) bool {
	if moment.Doubtful && r.minimum.Timeline != "" && moment.At.Before(r.arrived) {
		return false // an XA commit that it lacks may have been acknowledged since
	}
	return r.arrived.Sub(moment.At) <= a.Config.MaxStaleness &&
		(r.minimum.Timeline == "" || r.minimum.Timeline == moment.Timeline && moment.Lo >= r.minimum.Position)
}

// load answers from MySQL alone, and caches nothing.
func (a *API) load(ctx context.Context, r *read, key view.Key) (answer, error) {
	if r.minimum.Timeline != "" {
		waiting, cancel := context.WithTimeout(ctx, positionWait)
		defer cancel()
		if err := a.Source.Await(waiting, r.minimum); err != nil {
			return answer{}, err
		}
	}
	page := r.page
	if r.view.Spec.Kind == config.Query {
		page = r.view.Window()
	}
	loaded, err := a.Filler.Load(r.view, key, page)
	if err != nil {
		return answer{}, err
	}
	found := answer{Rows: loaded.Rows, token: tokenOf(loaded.Moment)}
	if r.view.Spec.Kind == config.Query {
		found.Rows, _, err = r.view.Take(r.page, loaded.Rows)
	}
	return found, err
}

// inPlaceOf gives an old entry instead of an error, to a caller that has asked for that.
func (a *API) inPlaceOf(ctx context.Context, failure error, r *read, key view.Key, snapshot store.Snapshot) (answer, error) {
	if r.grace == 0 || errors.Is(failure, source.ErrSchemaChanged) || errors.Is(failure, view.ErrTooLarge) {
		return answer{}, failure
	}
	old, err := a.fromEntry(ctx, r, key, snapshot, a.Config.MaxStaleness+r.grace)
	if errors.Is(err, errNoRoom) {
		return answer{}, err
	}
	if err != nil || old.outcome != hit {
		return answer{}, failure
	}
	old.outcome = graced
	return old, nil
}

func tokenOf(moment source.Moment) position.Token {
	return position.Token{Timeline: moment.Timeline, Position: moment.Hi}
}
