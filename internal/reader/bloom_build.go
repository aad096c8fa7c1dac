package reader

import (
	"context"
	"crypto/rand"
	"errors"
	"time"

	"freshet/internal/coordination"
	"freshet/internal/health"
	"freshet/internal/position"
	"freshet/internal/protocol"
	"freshet/internal/view"
)

const (
	// scanLimit ends a scan whose connection has gone dead.
	scanLimit = 30 * time.Minute
	// mostSuspects bounds what an audit keeps and reports. A new filter mends the rest all the same.
	mostSuspects  = 10_000
	exchangeEvery = 500 * time.Millisecond
)

var errNotFollowing = errors.New("the log does not cover the view yet")

// exchange takes repair's requests, and gives it the answers.
func (b *blooms) exchange(ctx context.Context, name string) {
	for process, filters := rand.Text(), b.views[name]; ; {
		if audit, err := b.Peers.ReportFilter(ctx, name, process, *filters.report.Load()); err == nil {
			filters.audit.Store(&audit)
		}
		if health.Pause(ctx, exchangeEvery) != nil {
			return
		}
	}
}

func (b *blooms) maintain(ctx context.Context, name string) {
	filters := b.views[name]
	for restUntil := time.Now(); health.Pause(ctx, bloomCheckEvery) == nil; {
		audit := *filters.audit.Load()
		audited := audit.ID != "" && audit.ID != filters.report.Load().AuditID
		v, err := b.Catalog.View(name)
		if !audited && (err != nil || time.Now().Before(restUntil) || !b.outdated(v)) {
			continue
		}
		began, report := time.Now(), coordination.FilterReport{AuditID: audit.ID}
		if err == nil {
			report.Missing, err = b.build(ctx, v, !audited || audit.Repair)
		}
		if err != nil && !errors.Is(err, errNotFollowing) { // without the log, the filter calls nothing absent
			report.Failure = err.Error()
			b.Log.Debug("a Bloom filter was not built", "view", name, "cause", err)
		}
		if audited {
			filters.report.Store(&report)
		}
		restUntil = time.Now().Add(4 * time.Since(began)) // however often the view is reset, MySQL mostly rests
	}
}

func (b *blooms) outdated(v *view.View) bool {
	f := b.views[v.Name].current.Load()
	if f == nil || f.viewID != v.ID || f.count() > f.capacity || time.Since(f.scan.At) > b.Config.Repair.Every {
		return true
	}
	for shard, epoch := range f.epochs {
		if b.Follower.Shards[shard].Progress(v.ID).Epoch != epoch {
			return true
		}
	}
	return false
}

// mark returns each follower's epoch, and the position that a scan must have to meet them all.
func (b *blooms) mark(v *view.View) (epochs []protocol.Epoch, furthest position.Token, err error) {
	furthest.Timeline = b.Source.Identity().Timeline
	for shard := range b.Follower.Shards {
		at := b.Follower.Shards[shard].Progress(v.ID)
		if at.Epoch == 0 || at.Timeline != furthest.Timeline {
			return nil, furthest, errNotFollowing
		}
		epochs, furthest.Position = append(epochs, at.Epoch), max(furthest.Position, at.Cursor)
	}
	return epochs, furthest, nil
}

// build scans the keys into a new filter, and returns those that the old one would call absent.
func (b *blooms) build(ctx context.Context, v *view.View, replace bool) (missing []string, err error) {
	if _, _, err := b.mark(v); err != nil {
		return nil, err
	}
	leave, err := b.Gate.EnterScan(ctx)
	if err != nil {
		return nil, err
	}
	defer leave()
	ctx, cancel := context.WithTimeout(ctx, scanLimit)
	defer cancel()

	filters, keys := b.views[v.Name], 0
	old := filters.current.Load()
	if old != nil && old.count() <= old.capacity {
		keys = old.count()
	} else {
		keys, err = v.CountKeys(ctx, b.Source)
		if err != nil {
			return nil, err
		}
	}
	f := newFilter(v.ID, keys)
	filters.next.Store(f)
	defer filters.next.Store(nil)
	var furthest position.Token
	f.epochs, furthest, err = b.mark(v)
	if err != nil {
		return nil, err
	}
	if err := b.Source.Await(ctx, furthest); err != nil {
		return nil, err
	}
	var suspects []view.Key
	f.scan, err = v.ScanKeys(ctx, b.Source, func(key view.Key) {
		f.add(key.ID)
		if old != nil && len(suspects) < mostSuspects && !old.mayHold(key.ID) {
			suspects = append(suspects, key)
		}
	})
	if err != nil {
		return nil, err
	}
	if f.scan.Timeline != furthest.Timeline {
		return nil, errNotFollowing
	}
	missing = b.confirmMissing(ctx, v, old, f.scan.Hi, suspects)
	if len(missing) > 0 {
		b.metrics.bloomMissing.WithLabelValues(v.Name).Add(float64(len(missing)))
		b.Log.Warn("a Bloom filter lacked keys that were never in the binlog", "view", v.Name, "keys", len(missing))
	}
	if replace {
		filters.current.Store(f)
		b.metrics.bloomBuilds.WithLabelValues(v.Name).Inc()
		b.metrics.bloomKeys.WithLabelValues(v.Name).Set(float64(f.count()))
		b.metrics.bloomBytes.WithLabelValues(v.Name).Set(float64(f.bits.Cap() / 8))
	}
	return missing, nil
}

// confirmMissing leaves out the suspects whose frames were only on their way, and those of a filter that had stopped answering.
func (b *blooms) confirmMissing(
	ctx context.Context, v *view.View, old *filter, scanned position.Position, suspects []view.Key,
) (missing []string) {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	for _, key := range suspects {
		shard := b.Follower.Shards[key.Shard].Progress(v.ID)
		for shard.Cursor < scanned && health.Pause(ctx, 5*time.Millisecond) == nil {
			shard = b.Follower.Shards[key.Shard].Progress(v.ID)
		}
		if old.viewID == v.ID && old.epochs[key.Shard] == shard.Epoch && shard.Cursor >= scanned && !old.mayHold(key.ID) {
			missing = append(missing, key.Text)
		}
	}
	return missing
}
