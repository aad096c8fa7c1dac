package projector

import (
	"context"
	"errors"
	"strconv"
	"time"

	"github.com/cenkalti/backoff/v4"

	"freshet/internal/frame"
	"freshet/internal/framelog"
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
}

func (s *shard) part() string { return "shard " + strconv.Itoa(s.number) }

// run parks the shard after a failure: its frames wait in the log while it is retried in the background.
func (s *shard) run(ctx context.Context) {
	defer s.metrics.forget(s.number)
	defer s.park(false)
	_ = s.Board.Retry(ctx, s.part(), func() (err error) {
		for err = store.ErrMoved; errors.Is(err, store.ErrMoved); {
			err = s.follow(ctx)
		}
		s.park(true)
		return err
	})
}

func (s *shard) park(parked bool) {
	switch {
	case parked && !s.parked:
		s.metrics.parked.Inc()
	case !parked && s.parked:
		s.metrics.parked.Dec()
		s.Board.Report(s.part(), nil)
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
	reader, err := s.open(state.Offset)
	if err != nil {
		return err
	}
	defer reader.Close()
	for {
		records, err := reader.Next(ctx)
		if err != nil {
			return err
		}
		if err := s.project(ctx, records); err != nil {
			return err
		}
		reader.Done(s.expected)
		s.park(false)
	}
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
		run, committed, err := decodeRun(records)
		count := max(1, len(committed))
		if err != nil {
			err = s.setAside(ctx, records[0], nil, err)
		} else if err = s.apply(ctx, run, records[:count]); store.IsScriptFailure(err) {
			err = s.isolate(ctx, run, records[:count], err)
		}
		if err != nil {
			return err
		}
		s.metrics.visible(committed)
		records = records[count:]
	}
	return nil
}

// decodeRun joins the first frames into one, and returns the commit time of each that it joined.
func decodeRun(records []framelog.Record) (run *frame.Frame, committed []int64, err error) {
	if run, err = frame.Decode(records[0].Data); err != nil {
		return nil, nil, err
	}
	committed = append(committed, run.CommittedAt)
	for _, record := range records[1:] {
		next, err := frame.Decode(record.Data)
		if err != nil || !run.Extend(next) {
			break
		}
		committed = append(committed, next.CommittedAt)
	}
	return run, committed, nil
}

func (s *shard) apply(ctx context.Context, f *frame.Frame, records []framelog.Record) error {
	step := store.Step{Expected: s.expected, Next: next(records[len(records)-1]), Rewindable: records[0].Rewindable}
	var applied store.Applied
	err := s.retry(ctx, func() (err error) {
		applied, err = s.Store.Apply(ctx, s.number, f, step)
		return err
	})
	if err != nil {
		return err
	}
	s.expected = step.Next
	s.metrics.count(s.number, f, applied)
	s.reloads.add(applied.Lost)
	return nil
}

func next(record framelog.Record) int64 {
	if record.Offset < 0 {
		return -1
	}
	return record.Offset + 1
}

func (s *shard) retry(ctx context.Context, call func() error) error {
	pauses := backoff.WithMaxRetries(backoff.NewExponentialBackOff(backoff.WithInitialInterval(10*time.Millisecond), backoff.WithMultiplier(2)), attempts-1)
	return backoff.RetryNotify(func() error {
		err := call()
		if errors.Is(err, store.ErrMoved) {
			return backoff.Permanent(err)
		}
		return err
	}, backoff.WithContext(pauses, ctx), func(error, time.Duration) { s.metrics.retries.Inc() })
}

// isolate finds the frames at fault in a run that Redis could not apply.
func (s *shard) isolate(ctx context.Context, run *frame.Frame, records []framelog.Record, reason error) error {
	if len(records) == 1 {
		return s.setAside(ctx, records[0], run, reason)
	}
	for i := range records {
		single, _, err := decodeRun(records[i : i+1])
		if err == nil {
			err = s.apply(ctx, single, records[i:i+1])
		}
		if store.IsScriptFailure(err) {
			err = s.setAside(ctx, records[i], single, err)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// setAside invalidates what a frame touches (the shard, if it cannot be read) and sends it to the dead
// letters. If even invalidating fails, Redis was at fault after all.
func (s *shard) setAside(ctx context.Context, record framelog.Record, f *frame.Frame, reason error) (err error) {
	if f == nil {
		err = s.retry(ctx, func() error { return s.Store.DropShard(ctx, s.number) })
	} else {
		for i := range f.Changes {
			f.Changes[i].Before, f.Changes[i].After, f.Changes[i].Force = nil, nil, true
		}
		err = s.apply(ctx, f, []framelog.Record{record})
	}
	if err != nil {
		return err
	}
	s.metrics.deadLetters.Inc()
	s.Log.Error("a frame could not be applied, so what it touched was invalidated", "shard", s.number, "offset", record.Offset, "reason", reason)
	return s.retry(ctx, func() error { return s.Frames.DeadLetter(ctx, record, reason) })
}
