package ingest

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v4"

	"freshet/internal/batch"
	"freshet/internal/frame"
	"freshet/internal/framelog"
	"freshet/internal/position"
	"freshet/internal/view"
)

const (
	// outboxBytes is how much may wait for the log before the binlog is left unread.
	outboxBytes = 4 << 20
	// sweepEvery is how soon a shard without changes hears of a new position, which strong reads wait for.
	sweepEvery = 20 * time.Millisecond
)

// outbox gathers committed transactions into frames while the previous frames are being sent.
type outbox struct {
	in       *Ingest
	timeline position.Timeline
	// connected is closed by the first event; filled and drained wake the sender and the stream.
	connected, filled, drained chan struct{}

	mu     sync.Mutex
	set    position.Set
	at     position.Position
	views  []string
	shards []outgoing
	bytes  int
	// resumeFrom, if set, is an earlier GTID set for frames to name.
	resumeFrom string
}

// outgoing is one shard's frames that are finished, then the one that is still growing.
type outgoing struct {
	sealed [][]byte
	from   position.Position
	// sweepAt is when the shard is owed a frame for positions that brought it no change.
	sweepAt     time.Time
	list        []byte
	resets      []string
	committedAt int64
}

func newOutbox(in *Ingest, timeline position.Timeline, start position.Set, bindings *view.Bindings) *outbox {
	o := &outbox{
		in: in, timeline: timeline, set: start, at: position.Of(start), views: bindings.IDs, shards: make([]outgoing, in.Config.Shards),
		connected: make(chan struct{}), filled: make(chan struct{}, 1), drained: make(chan struct{}, 1),
	}
	for shard := range o.shards {
		o.shards[shard].from = o.at
	}
	return o
}

// add takes a whole transaction, once there is room.
func (o *outbox) add(ctx context.Context, t *transaction, views []string) error {
	o.mu.Lock()
	for o.bytes > outboxBytes {
		o.mu.Unlock()
		select {
		case <-o.drained:
		case <-ctx.Done():
			return ctx.Err()
		}
		o.mu.Lock()
	}
	defer o.mu.Unlock()
	for _, shard := range t.touched {
		if out := &o.shards[shard]; len(out.list)+len(t.shards[shard].list) > frame.MaxChangeBytes {
			o.seal(out, o.header())
		}
	}
	t.gtid.addTo(o.set)
	o.at, o.views = position.Of(o.set), views
	if o.at != t.at {
		return errRewound // the GTID is repeated
	}
	for _, shard := range t.touched {
		out, changes := &o.shards[shard], &t.shards[shard]
		out.list, o.bytes = append(out.list, changes.list...), o.bytes+len(changes.list)
		for _, id := range changes.resets {
			if !slices.Contains(out.resets, id) {
				out.resets = append(out.resets, id)
			}
		}
		if out.committedAt == 0 {
			out.committedAt = t.committedAt
		}
	}
	batch.Wake(o.filled)
	return nil
}

// holdResumePoint makes whoever resumes from the log read the coming transactions again.
func (o *outbox) holdResumePoint() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.resumeFrom = o.set.String()
}

func (o *outbox) releaseResumePoint() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.resumeFrom = ""
}

// header is what all frames that end now have in common.
func (o *outbox) header() *frame.Frame {
	return &frame.Frame{
		Timeline: o.timeline, To: o.at, GTIDs: cmp.Or(o.resumeFrom, o.set.String()), Views: o.views,
		FreshAt: max(0, o.in.Source.FreshAt(o.timeline, o.set).UnixMilli()),
	}
}

func (o *outbox) seal(out *outgoing, header *frame.Frame) {
	header.From, header.Resets, header.CommittedAt = out.from, out.resets, out.committedAt
	header.Owner = nil
	if out == &o.shards[framelog.OwnerShard] {
		header.Owner = o.in.Owner.Claim()
	}
	data := header.Encode(out.list)
	o.bytes += len(data) - len(out.list)
	*out = outgoing{sealed: append(out.sealed, data), from: o.at, list: reuse(out.list, 2*outboxBytes/len(o.shards))}
}

// reuse empties a buffer, but lets go of one that a large transaction has grown.
func reuse[T any](buffer []T, most int) []T {
	if cap(buffer) > most {
		return nil
	}
	return buffer[:0]
}

// collect takes at most one frame for each shard, and for a heartbeat one for every shard. It also
// returns when a shard will next be owed one.
func (o *outbox) collect(heartbeat bool) (records []framelog.Record, sweepAt time.Time) {
	o.mu.Lock()
	defer o.mu.Unlock()
	header, now := sync.OnceValue(o.header), time.Now()
	for shard := range o.shards {
		out := &o.shards[shard]
		if out.from < o.at && out.sweepAt.IsZero() {
			out.sweepAt = now.Add(sweepEvery)
		}
		if len(out.sealed) == 0 && (out.changed() || heartbeat || out.from < o.at && !now.Before(out.sweepAt)) {
			o.seal(out, header())
		}
		if len(out.sealed) > 0 {
			records = append(records, framelog.Record{Shard: shard, Data: out.sealed[0]})
			o.bytes -= len(out.sealed[0])
			out.sealed = slices.Delete(out.sealed, 0, 1)
		}
		if len(out.sealed) > 0 || out.changed() {
			batch.Wake(o.filled)
		}
		if !out.sweepAt.IsZero() && (sweepAt.IsZero() || out.sweepAt.Before(sweepAt)) {
			sweepAt = out.sweepAt
		}
	}
	batch.Wake(o.drained)
	return records, sweepAt
}

func (out *outgoing) changed() bool { return len(out.list) > 0 || len(out.resets) > 0 }

// publish sends frames until ctx ends or the session must start again.
func (o *outbox) publish(ctx context.Context) error {
	select {
	case <-o.connected:
	case <-ctx.Done():
		return ctx.Err()
	}
	sweep := time.NewTimer(0)
	watch := o.newWatch(nil)
	for heartbeat := true; ; {
		records, sweepAt := o.collect(heartbeat)
		if err := o.send(ctx, records); err != nil {
			return err
		}
		o.in.metrics.frames.Add(float64(len(records)))
		if heartbeat { // which also proves that MySQL answers
			o.in.published.Store(true)
			o.in.Board.Report(Part, nil)
		}
		heartbeat = false
		if !sweepAt.IsZero() {
			sweep.Reset(time.Until(sweepAt))
		}
		select {
		case <-o.filled:
		case <-sweep.C:
		case <-o.in.Source.Sampled():
			heartbeat = true
			if sample := o.in.Source.LastSample(); sample.At.After(watch.since) {
				later := o.newWatch(sample.Purged)
				if err := watch.judge(sample, later); err != nil {
					return err
				}
				watch = later
			}
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// send resends until the log has every record. Later frames wait, so none overtakes another.
func (o *outbox) send(ctx context.Context, records []framelog.Record) error {
	if len(records) == 0 {
		return nil
	}
	return o.in.Board.Retry(ctx, Part, func() error {
		err := o.in.append(ctx, o.timeline, records)
		if errors.Is(err, framelog.ErrRewind) || errors.Is(err, errSourceChanged) {
			return backoff.Permanent(err)
		}
		return err
	})
}
