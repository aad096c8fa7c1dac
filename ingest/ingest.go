// Package ingest turns the binlog into frames. What it cannot apply exactly it invalidates, at the
// narrowest scope that it knows: the key, or else the view.
package ingest

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/sync/errgroup"

	"freshet/internal/config"
	"freshet/internal/coordination"
	"freshet/internal/frame"
	"freshet/internal/framelog"
	"freshet/internal/health"
	"freshet/internal/owner"
	"freshet/internal/position"
	"freshet/internal/source"
	"freshet/internal/store"
	"freshet/internal/view"
)

// Part is the role's name on the health board.
const Part = "ingest"

// rewoundSuffix marks a timeline whose GTID history was reset, so that its positions mean two things.
const rewoundSuffix = "-rewound"

var (
	errSourceChanged = errors.New("the source has restarted or failed over")
	errRewound       = errors.New("the source lacks transactions that it has sent")
)

// Ingest follows one source. Safety depends neither on where it starts, nor on there being only one.
type Ingest struct {
	Config   *config.Config
	Source   *source.Source
	Catalog  *view.Catalog
	Frames   framelog.Log
	Store    *store.Store
	Peers    *coordination.Peers
	Owner    *owner.Guard
	Board    *health.Board
	Log      *slog.Logger
	Registry prometheus.Registerer

	metrics *metrics
	xa      *xaLedger
	// published is set whenever frames have reached the log.
	published *atomic.Bool
}

// Run returns when ctx ends.
func (in Ingest) Run(ctx context.Context) {
	in.metrics, in.published = newMetrics(in.Registry, in.Board), new(atomic.Bool)
	if in.Config.Kafka == nil { // only this process reads its log
		in.follow(ctx)
	} else {
		in.takeTurns(ctx)
	}
}

func (in *Ingest) follow(ctx context.Context) {
	in.xa = newXALedger() // what it knew may have ended, unseen, while another process had the lead
	in.metrics.active.Set(1)
	defer in.metrics.active.Set(0)
	_ = in.Board.Retry(ctx, Part, func() error {
		err := in.session(ctx, true)
		for errors.Is(err, framelog.ErrRewind) || errors.Is(err, errSourceChanged) {
			err = in.session(ctx, true)
		}
		if errors.Is(err, source.ErrBinlogGone) {
			in.Log.Warn("going on from the current position, which empties the cache", "reason", err)
			err = in.session(ctx, false)
		}
		return err
	})
}

// session streams over one connection until something fails.
func (in *Ingest) session(ctx context.Context, resume bool) error {
	identity, err := in.Source.Identify(ctx)
	if err != nil {
		return err
	}
	findings, err := in.Source.Inspect(ctx, true)
	if err != nil {
		return err
	}
	if i := slices.IndexFunc(findings, func(f source.Finding) bool { return f.Severity == source.StopsStream }); i >= 0 {
		return findings[i].Problem
	}
	if in.Source.Identity().Timeline != identity.Timeline { // the findings may be another server's
		return errSourceChanged
	}
	bindings, err := in.Catalog.Refresh(ctx)
	if err != nil {
		return err
	}
	start, err := in.startingPoint(ctx, identity, resume)
	if err != nil {
		return err
	}
	in.metrics.sessions.Inc()
	in.Log.Debug("following the binlog", "timeline", identity.Timeline, "position", position.Of(start))

	group, running := errgroup.WithContext(ctx)
	out := newOutbox(in, identity.Timeline, start.Clone(), bindings)
	events := newStream(running, in, identity, bindings, out)
	defer events.close()
	if err := events.inheritXA(); err != nil {
		return err
	}
	group.Go(func() error { return in.Source.Binlog(running, identity, start, events.handle) })
	group.Go(func() error { return out.publish(running) })
	err = group.Wait()
	if errors.Is(err, errRewound) {
		return in.haltRewound(ctx, identity)
	}
	return err
}

// startingPoint is the lowest tip of this timeline, or else the current position. A shard that is
// behind it sees a gap, and voids its entries.
func (in *Ingest) startingPoint(ctx context.Context, identity *source.Identity, resume bool) (position.Set, error) {
	tips, err := in.Frames.Tips(ctx)
	if err != nil {
		return nil, err
	}
	now, err := in.Source.Now(ctx)
	if err != nil {
		return nil, err
	}
	if now.Timeline != identity.Timeline {
		return nil, errSourceChanged
	}
	start, followed := now.Executed, false
	for _, tip := range tips {
		if tip.Timeline == identity.Timeline+rewoundSuffix {
			return nil, in.haltRewound(ctx, identity)
		}
		set, err := position.ParseSet(identity.Flavor, tip.GTIDs)
		if tip.Timeline != identity.Timeline || err != nil {
			continue
		}
		if !now.Logged.Contain(set) {
			return nil, in.haltRewound(ctx, identity)
		}
		followed = resume
		if resume && position.Of(set) < position.Of(start) {
			start = set
		}
	}
	in.xa.unwatched = in.xa.unwatched || !followed
	return start, nil
}

// append waits until the name belongs to the source, which by then may be another server than the frames came from.
func (in *Ingest) append(ctx context.Context, timeline position.Timeline, records []framelog.Record) error {
	if err := in.Owner.AwaitLog(ctx); err != nil {
		return err
	}
	if in.Source.Identity().Timeline != timeline {
		return errSourceChanged
	}
	return in.Frames.Append(ctx, records)
}

// haltRewound voids every shard and leaves a mark in the log, which still stops ingest after the
// server has counted past its old position again.
func (in *Ingest) haltRewound(ctx context.Context, identity *source.Identity) error {
	mark := frame.Frame{Timeline: identity.Timeline + rewoundSuffix, Owner: in.Owner.Claim()}.Encode(nil)
	records := make([]framelog.Record, in.Config.Shards)
	for shard := range records {
		records[shard] = framelog.Record{Shard: shard, Data: mark}
	}
	if err := in.append(ctx, identity.Timeline, records); err != nil {
		return err
	}
	return &health.Problem{
		Cause: "MySQL's GTID history was reset, so nothing is cached",
		Fix:   fmt.Sprintf("set `generation: %d` in the configuration and restart Freshet, or restart MySQL", in.Config.Generation+1),
	}
}
