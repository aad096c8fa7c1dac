package fill

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/singleflight"

	"freshet/internal/health"
	"freshet/internal/position"
	"freshet/internal/source"
	"freshet/internal/store"
	"freshet/internal/view"
)

const (
	// leaseWait is how long to wait for another process's load, in case that process has died.
	leaseWait = time.Second
	// fenceWait is for a commit that is in the binlog but not yet visible.
	fenceWait = 100 * time.Millisecond
)

// ErrNoLease means that the key cannot be cached just now. A plain load can still answer.
var ErrNoLease = errors.New("no lease")

// Filler loads keys into Redis, each by one caller of one process at a time.
type Filler struct {
	*Loader
	source  *source.Source
	store   *store.Store
	flights singleflight.Group
}

// NewFiller returns a filler.
func NewFiller(loader *Loader, src *source.Source, st *store.Store) *Filler {
	return &Filler{Loader: loader, source: src, store: st}
}

// Filled is the outcome of Fill.
type Filled struct {
	// Loaded is the view's Window, or nil if someone else has cached the key meanwhile.
	Loaded *view.Loaded
	Cached bool
}

// Fill loads a key under a lease. A caller may be given a load that began before its call.
func (f *Filler) Fill(ctx context.Context, v *view.View, key view.Key, need store.Need) (Filled, error) {
	select {
	case result := <-f.Start(v, key, need):
		return result.Val.(Filled), result.Err
	case <-ctx.Done():
		return Filled{}, ctx.Err()
	}
}

// Start is Fill in the background.
func (f *Filler) Start(v *view.View, key view.Key, need store.Need) <-chan singleflight.Result {
	return f.flights.DoChan(v.ID+":"+key.ID, func() (any, error) { return f.fill(context.Background(), v, key, need) })
}

func (f *Filler) fill(ctx context.Context, v *view.View, key view.Key, need store.Need) (filled Filled, err error) {
	defer health.CatchPanic(&err)
	if err := f.refusal(v); err != nil { // before a lease replaces an entry
		return Filled{}, err
	}
	timeline := f.source.Identity().Timeline
	lease := store.NewLease(v, key, timeline)
	switch grant, err := f.acquire(ctx, lease, need); {
	case err == nil && grant == store.Present:
		return Filled{Cached: true}, nil
	case err != nil || grant != store.Granted:
		return Filled{}, ErrNoLease
	}

	loaded, err := f.hold(v, key, v.Window())
	defer func() { loaded.release() }()
	if err == nil && f.shouldLoadAgain(ctx, loaded.Moment, lease.Fence) {
		loaded.release()
		loaded, err = f.hold(v, key, v.Window())
	}
	if err != nil {
		_ = f.store.Release(ctx, lease) // otherwise it expires
		return Filled{}, err
	}
	cached, _ := f.store.Install(ctx, lease, loaded.Loaded, time.Time{}) // the rows are an answer either way
	return Filled{loaded.Loaded, cached}, nil
}

// shouldLoadAgain reports whether a load came too early for its lease, and one that starts now would not.
// MySQL logs a commit before it shows, so the pipeline can be ahead of a SELECT.
func (f *Filler) shouldLoadAgain(ctx context.Context, loaded source.Moment, fence position.Position) bool {
	if loaded.Lo >= fence {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, fenceWait)
	defer cancel()
	return f.source.Await(ctx, position.Token{Timeline: loaded.Timeline, Position: fence}) == nil
}

func (f *Filler) leaseLifetime() time.Duration {
	return f.gate.limits.Timeout + f.gate.queueLimit() + time.Second
}

// ErrNotFollowed means that Redis has no state for a view, so that nothing could keep an entry true.
var ErrNotFollowed = &health.Problem{
	Cause: "no pipeline is following the view", Fix: "start `freshet run` with this configuration, and wait for /readyz",
}

// FillAll caches the keys that are not cached, with one SELECT, and returns what it loaded.
// With a time, it caches all of them until then at least.
func (f *Filler) FillAll(ctx context.Context, v *view.View, keys []view.Key, until time.Time) ([]*view.Loaded, error) {
	loaded, busy, err := f.fillFree(ctx, v, keys, until)
	// A process that was killed leaves its leases to run out.
	giveUpAt := time.Now().Add(f.leaseLifetime())
	for err == nil && len(busy) > 0 && time.Now().Before(giveUpAt) {
		var more []*view.Loaded
		more, busy, err = f.fillFree(ctx, v, busy, until)
		loaded = append(loaded, more...)
	}
	return loaded, err
}

// fillFree leaves out the busy keys, whose leases others hold.
func (f *Filler) fillFree(
	ctx context.Context, v *view.View, keys []view.Key, until time.Time,
) (loaded []*view.Loaded, busy []view.Key, err error) {
	leases, grants := make([]*store.Lease, len(keys)), make([]store.Grant, len(keys))
	for i, key := range keys {
		leases[i] = store.NewLease(v, key, f.source.Identity().Timeline)
	}
	err = sideBySide(len(keys), func(i int) (err error) {
		grants[i], err = f.acquire(ctx, leases[i], store.Need{Any: !until.IsZero(), Exists: true})
		return err
	})
	if err == nil && slices.Contains(grants, store.Refused) {
		err = ErrNotFollowed
	}
	var held []*store.Lease
	var wanted []view.Key
	var fence position.Position
	for i, grant := range grants {
		if grant == store.Granted {
			held, wanted = append(held, leases[i]), append(wanted, keys[i])
			fence = max(fence, leases[i].Fence)
		}
		if grant == store.Busy {
			busy = append(busy, keys[i])
		}
	}
	if err == nil && len(wanted) > 0 {
		loaded, err = f.LoadAll(ctx, v, wanted)
		if err == nil && f.shouldLoadAgain(ctx, loaded[0].Moment, fence) {
			loaded, err = f.LoadAll(ctx, v, wanted)
		}
	}
	return loaded, busy, cmp.Or(err, sideBySide(len(held), func(i int) error {
		if err != nil || v.TooLarge(loaded[i]) {
			return f.store.Release(context.WithoutCancel(ctx), held[i])
		}
		_, err := f.store.Install(ctx, held[i], loaded[i], until)
		return err
	}))
}

// sideBySide lets the calls share the store's round trips.
func sideBySide(count int, call func(int) error) error {
	var group errgroup.Group
	for i := range count {
		group.Go(func() (err error) {
			defer health.CatchPanic(&err)
			return call(i)
		})
	}
	return group.Wait()
}

func (f *Filler) acquire(ctx context.Context, lease *store.Lease, need store.Need) (store.Grant, error) {
	deadline := time.Now().Add(leaseWait)
	for pause := time.Millisecond; ; pause = min(2*pause, 20*time.Millisecond) {
		grant, err := f.store.Acquire(ctx, lease, need, f.leaseLifetime())
		if grant != store.Busy || time.Now().After(deadline) || health.Pause(ctx, pause) != nil {
			return grant, err
		}
	}
}
