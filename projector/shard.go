package projector

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"time"

	"github.com/cenkalti/backoff/v4"

	"freshet/internal/frame"
	"freshet/internal/framelog"
	"freshet/internal/health"
	"freshet/internal/position"
	"freshet/internal/store"
)

const attempts = 5

// shard is the work on one shard, for as long as this process has it.
type shard struct {
	*Projector
	number  int
	open    framelog.Opener
	metrics *metrics
	turns   chan struct{}
	reloads *reloader

	// expected is the offset last sought or reached, even if the log then delivered another.
	expected int64
	parked   bool
	resets   *health.Recurrence
}

func (s *shard) name() string { return "shard " + strconv.Itoa(s.number) }

// run parks the shard after a failure: its frames wait in the log while it is retried in the background.
func (s *shard) run(ctx context.Context) {
	defer s.metrics.forget(s.number)
	defer s.park(false)
	_ = s.Board.Retry(ctx, s.name(), func() (err error) {
		for err = store.ErrMoved; moved(err); {
			err = s.follow(ctx)
			if errors.Is(err, store.ErrHeld) {
				_ = health.Pause(ctx, 100*time.Millisecond)
			}
		}
		s.park(true)
		return err
	})
}

func moved(err error) bool { return errors.Is(err, store.ErrMoved) || errors.Is(err, store.ErrHeld) }

func (s *shard) park(parked bool) {
	switch {
	case parked && !s.parked:
		s.metrics.parked.Inc()
	case !parked && s.parked:
		s.metrics.parked.Dec()
		s.Board.Report(s.name(), nil)
	}
	s.parked = parked
}

// follow reads on from where Redis says that the shard is.
func (s *shard) follow(ctx context.Context) error {
	state, err := s.Store.State(ctx, s.number)
	if err != nil {
		return err
	}
	s.expected = state.Offset
	s.metrics.fresh(s.number, state.FreshAt)
	return s.open.Each(ctx, state.Offset, func(reader framelog.Reader, records []framelog.Record) error {
		if err := s.project(ctx, records); err != nil {
			return err
		}
		reader.Done(s.expected)
		s.park(false)
		return nil
	})
}

// project applies each run of frames that continue one another in one call.
func (s *shard) project(ctx context.Context, records []framelog.Record) error {
	select {
	case s.turns <- struct{}{}:
		defer func() { <-s.turns }()
	case <-ctx.Done():
		return ctx.Err()
	}
	for len(records) > 0 {
		run, parts, unreadable := decodeRun(records)
		var err error
		if unreadable == nil {
			err = s.apply(ctx, run, parts)
		} else if err = s.retry(ctx, func() error { return s.Store.DropShard(ctx, s.number) }); err == nil { // it could touch any key
			err = s.deadLetter(ctx, records[0], unreadable)
		}
		if err != nil {
			return err
		}
		records = records[max(1, len(parts)):]
	}
	return nil
}

// part is one of the frames in a run.
type part struct {
	framelog.Record
	from, to    position.Position
	committedAt int64
}

// decodeRun joins the first frames into one.
func decodeRun(records []framelog.Record) (run *frame.Frame, parts []part, err error) {
	for _, record := range records {
		f, err := frame.Decode(record.Data)
		switch {
		case run == nil && err != nil:
			return nil, nil, err
		case run == nil:
			run = f
		case err != nil || !run.Extend(f):
			return run, parts, nil //nolint:nilerr // it begins the next run, which reports it
		}
		parts = append(parts, part{record, f.From, f.To, f.CommittedAt})
	}
	return run, parts, nil
}

func (s *shard) apply(ctx context.Context, run *frame.Frame, parts []part) error {
	step := store.Step{Expected: s.expected, Next: next(parts[len(parts)-1].Record), Rewindable: parts[0].Rewindable}
	var applied store.Applied
	err := s.retry(ctx, func() (err error) {
		applied, err = s.Store.Apply(ctx, s.number, run, step)
		return err
	})
	if err != nil {
		return err
	}
	s.expected = step.Next
	s.metrics.count(s.number, run, applied)
	if applied.Reset {
		s.noteReset()
	}
	s.reloads.add(applied.Lost)
	for _, p := range parts {
		s.metrics.visible(p.committedAt)
		if slices.ContainsFunc(applied.Failed, func(c *frame.Change) bool { return p.from < c.At && c.At <= p.to }) {
			err = errors.Join(err, s.deadLetter(ctx, p.Record, applied.Reason))
		}
	}
	return err
}

// noteReset leaves out the first, which is how a shard begins.
func (s *shard) noteReset() {
	if s.resets == nil {
		s.resets = &health.Recurrence{}
		return
	}
	if lasts, recurs := s.resets.Add(time.Now()); recurs {
		s.Board.NoteFor("shard resets", &health.Problem{
			Cause: "every view keeps being emptied, because shards keep starting afresh",
			Fix:   "find what restarts MySQL or empties Redis again and again; if Redis evicts keys, set maxmemory-policy to volatile-lru",
		}, lasts)
	}
}

func next(record framelog.Record) int64 {
	if record.Offset < 0 {
		return -1
	}
	return record.Offset + 1
}

func (s *shard) retry(ctx context.Context, call func() error) error {
	pauses := backoff.WithMaxRetries(backoff.NewExponentialBackOff(backoff.WithInitialInterval(10*time.Millisecond),
		backoff.WithMultiplier(2)), attempts-1)
	return backoff.RetryNotify(func() error {
		err := call()
		if moved(err) {
			return backoff.Permanent(err)
		}
		return err
	}, backoff.WithContext(pauses, ctx), func(error, time.Duration) { s.metrics.retries.Inc() })
}

// deadLetter keeps a frame whose keys have been invalidated in place of applying it.
func (s *shard) deadLetter(ctx context.Context, record framelog.Record, reason error) error {
	s.metrics.deadLetters.Inc()
	s.Log.Error("a frame could not be applied, so what it touched was invalidated", "shard", s.number, "offset", record.Offset,
		"reason", reason)
	return s.retry(ctx, func() error { return s.Frames.DeadLetter(ctx, record, reason) })
}
