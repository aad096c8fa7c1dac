package fill

import (
	"context"
	"errors"
	"time"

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

func (f *Filler) fill(ctx context.Context, v *view.View, key view.Key, need store.Need) (Filled, error) {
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

	loaded, err := f.Load(ctx, v, key, v.Window())
	if err == nil && loaded.Lo < lease.Fence {
		waiting, cancel := context.WithTimeout(ctx, fenceWait)
		defer cancel()
		if f.source.Await(waiting, position.Token{Timeline: timeline, Position: lease.Fence}) == nil {
			loaded, err = f.Load(ctx, v, key, v.Window())
		}
	}
	if err != nil {
		_ = f.store.Release(ctx, lease) // otherwise it expires
		return Filled{}, err
	}
	cached, _ := f.store.Install(ctx, lease, loaded, time.Time{}) // the rows are an answer either way
	return Filled{loaded, cached}, nil
}

func (f *Filler) acquire(ctx context.Context, lease *store.Lease, need store.Need) (store.Grant, error) {
	deadline := time.Now().Add(leaseWait)
	for pause := time.Millisecond; ; pause = min(2*pause, 20*time.Millisecond) {
		grant, err := f.store.Acquire(ctx, lease, need, f.gate.limits.Timeout+queueLimit+time.Second)
		if grant != store.Busy || time.Now().After(deadline) || health.Pause(ctx, pause) != nil {
			return grant, err
		}
	}
}
