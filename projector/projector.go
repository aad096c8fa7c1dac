// Package projector applies the log's frames to Redis.
package projector

import (
	"context"
	"log/slog"
	"sync"

	"github.com/prometheus/client_golang/prometheus"

	"freshet/internal/fill"
	"freshet/internal/framelog"
	"freshet/internal/health"
	"freshet/internal/store"
	"freshet/internal/view"
)

// Part is the role's name on the health board.
const Part = "projector"

// Decoded frames are several times their size, so only a few shards work at once. Redis has one thread anyway.
const shardsAtOnce = 4

// Projector keeps the shards that it is given up to date.
type Projector struct {
	Frames framelog.Log
	Store  *store.Store
	// Filler and Catalog are needed only if a view is eager.
	Filler   *fill.Filler
	Catalog  *view.Catalog
	Board    *health.Board
	Log      *slog.Logger
	Registry prometheus.Registerer
}

// Run returns when ctx ends.
func (p Projector) Run(ctx context.Context) {
	metrics, turns := newMetrics(p.Registry), make(chan struct{}, shardsAtOnce)
	reloads := newReloader(p.Filler, p.Catalog)
	var wg sync.WaitGroup
	defer wg.Wait()
	wg.Go(func() { reloads.run(ctx) })
	_ = p.Board.Retry(ctx, Part, func() error {
		return p.Frames.Share(ctx, func(err error) { p.Board.Report(Part, err) },
			func(ctx context.Context, number int, open framelog.Opener) {
				s := &shard{Projector: &p, number: number, open: open, metrics: metrics, turns: turns, reloads: reloads}
				s.run(ctx)
			})
	})
}
