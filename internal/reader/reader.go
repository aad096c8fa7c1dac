// Package reader answers reads from the nearest place that can prove its rows: a Bloom filter, a page in memory,
// an entry in Redis, or a load from MySQL. It knows no transport.
//
// Get (get.go) turns a Request into a task and its keys. Each key goes through readKey (read.go), which tries those
// places in turn. Every place describes what it has as protocol.Evidence, and protocol.Decide says whether it may answer.
package reader

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/sync/singleflight"

	"freshet/internal/config"
	"freshet/internal/coordination"
	"freshet/internal/fill"
	"freshet/internal/follow"
	"freshet/internal/framelog"
	"freshet/internal/health"
	"freshet/internal/position"
	"freshet/internal/protocol"
	"freshet/internal/quota"
	"freshet/internal/source"
	"freshet/internal/store"
	"freshet/internal/view"
)

// Views finds a view as it is bound now.
type Views interface {
	View(name string) (*view.View, error)
}

// Positions says how far MySQL has got.
type Positions interface {
	Identity() *source.Identity
	Barrier(ctx context.Context) (position.Token, error)
	Await(ctx context.Context, token position.Token) error
}

// Entries reads Redis.
type Entries interface {
	Read(ctx context.Context, v *view.View, key view.Key, page view.Page) (store.Snapshot, error)
	ReadPiece(ctx context.Context, v *view.View, key view.Key, page view.Page, bytes int) (store.Snapshot, error)
}

// Loads reads MySQL. Fill and Start also cache what they load.
type Loads interface {
	Load(v *view.View, key view.Key, page view.Page) (*view.Loaded, error)
	Fill(ctx context.Context, v *view.View, key view.Key, need store.Need) (fill.Filled, error)
	Start(v *view.View, key view.Key, need store.Need) <-chan singleflight.Result
	Limited(v *view.View) context.Context
}

// Parts are what a process gives its reader.
type Parts struct {
	Config   *config.Config
	Source   *source.Source
	Catalog  *view.Catalog
	Store    *store.Store
	Peers    *coordination.Peers
	Gate     *fill.Gate
	Filler   *fill.Filler
	Follower *follow.Follower
	Frames   framelog.Log
	Board    *health.Board
	Log      *slog.Logger
	Registry prometheus.Registerer
}

// Reader is the one reader of a process.
type Reader struct {
	// parts are for the work in the background. Reads use only the interfaces below, which tests replace.
	parts Parts

	views     Views
	positions Positions
	entries   Entries
	loads     Loads
	keyOf     func(v *view.View, ctx context.Context, text string) (view.Key, error)

	blooms     *blooms
	memory     *memory
	sampler    *sampler
	troubles   *troubles
	metrics    *metrics
	readMemory *quota.Pool
	shared     *sharedPages
}

// New must come before the follower runs.
func New(parts Parts) *Reader {
	r := &Reader{
		parts: parts, views: parts.Catalog, positions: parts.Source, entries: parts.Store, loads: parts.Filler,
		keyOf:      (*view.View).RequestedKey,
		memory:     newMemory(parts.Config, parts.Follower),
		sampler:    newSampler(),
		troubles:   newTroubles(parts.Board, parts.Catalog.Specs()),
		readMemory: quota.New(readMemoryBytes),
		shared:     &sharedPages{pages: map[pageID]*sharedPage{}},
	}
	r.metrics = newMetrics(parts.Registry, parts.Catalog.Specs(), r.memory.bytes)
	r.blooms = newBlooms(parts, r.metrics)
	return r
}

// Run keeps the pages in memory and the Bloom filters current, until ctx ends. Without it, reads use only Redis and MySQL.
func (r *Reader) Run(ctx context.Context) {
	var wg sync.WaitGroup
	defer wg.Wait()
	wg.Go(func() { r.parts.Follower.Run(ctx, r.parts.Frames, r.parts.Board) })
	wg.Go(func() { r.memory.followDrops(ctx, r.parts.Store) })
	wg.Go(func() { r.blooms.run(ctx) })
	wg.Go(func() { r.sampler.run(ctx, r.parts.Peers) })
}

// demand is what a task asks of any evidence just now.
func (r *Reader) demand(t *task) protocol.Demand {
	return protocol.Demand{
		Timeline: r.positions.Identity().Timeline, Minimum: t.minimum,
		Now: time.Now(), MaxAge: r.parts.Config.MaxStaleness,
	}
}
