package health

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v4"
)

// Starting is the problem of a part that has not worked yet. It is not logged.
var Starting = &Problem{Cause: "starting", Fix: "wait a moment; if it lasts, mend the other problems first", Passing: true}

// Board tracks which parts of a process work. An outage that several parts run into is logged
// once when it begins and once when it ends.
type Board struct {
	log      *slog.Logger
	mu       sync.Mutex
	problems map[string]*Problem
	noted    map[string]bool
	// lapses holds when each problem from NoteFor is over.
	lapses   map[string]time.Time
	wasReady bool
}

// NewBoard returns a board with no parts.
func NewBoard(log *slog.Logger) *Board {
	return &Board{log: log, problems: map[string]*Problem{}, noted: map[string]bool{}, lapses: map[string]time.Time{}}
}

// Expect adds a part that is not ready until it first reports.
func (b *Board) Expect(part string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.problems[part], b.wasReady = Starting, false
}

// Report records that a part works (nil) or why it does not.
func (b *Board) Report(part string, err error) {
	if errors.Is(err, context.Canceled) {
		return
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if err != nil {
		problem := AsProblem(err)
		if problem != Starting && !b.known(problem) {
			b.log.Error(problem.Cause, "fix", problem.Fix, "part", part)
		}
		b.problems[part] = problem
		return
	}
	previous := b.problems[part]
	delete(b.problems, part)
	if previous != nil && previous != Starting && !b.known(previous) {
		b.log.Info("recovered", "part", part)
	}
	b.wasReady = b.wasReady || len(b.failing()) == 0
}

// Note is Report for a part, such as one view, without which the process is still ready.
func (b *Board) Note(part string, problem *Problem) {
	b.mu.Lock()
	b.noted[part] = true
	b.mu.Unlock()
	if problem == nil {
		b.Report(part, nil)
	} else {
		b.Report(part, problem)
	}
}

// NoteFor is Note for what is known only from its symptoms, such as failed reads. The problem is over
// once it has not been noted again for a time.
func (b *Board) NoteFor(part string, problem *Problem, lasts time.Duration) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.dropLapsed()
	if b.problems[part] == nil && len(b.failing()) == 0 { // otherwise its cause is already in the log
		b.log.Warn(problem.Cause, "fix", problem.Fix, "part", part)
	}
	b.problems[part], b.noted[part] = problem, true
	b.lapses[part] = time.Now().Add(lasts)
}

func (b *Board) dropLapsed() {
	for part, at := range b.lapses {
		if time.Now().After(at) {
			delete(b.lapses, part)
			delete(b.problems, part)
			delete(b.noted, part)
		}
	}
}

func (b *Board) known(problem *Problem) bool {
	for _, other := range b.problems {
		if other.SameAs(problem) {
			return true
		}
	}
	return false
}

// Failing lists the parts that keep the process from being ready.
func (b *Board) Failing() []string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.failing()
}

func (b *Board) failing() []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(b.problems)), func(part string) bool { return b.noted[part] })
}

// HasBeenReady reports whether every expected part has worked at one time.
func (b *Board) HasBeenReady() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.wasReady
}

// Problems holds that of each part that does not work.
func (b *Board) Problems() map[string]*Problem {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.dropLapsed()
	return maps.Clone(b.problems)
}

// Retry calls attempt until it succeeds or ctx ends, and reports each failure for the part.
func (b *Board) Retry(ctx context.Context, part string, attempt func() error) error {
	pauses := backoff.NewExponentialBackOff(backoff.WithInitialInterval(50*time.Millisecond),
		backoff.WithMaxInterval(time.Second), backoff.WithMaxElapsedTime(0))
	return backoff.RetryNotify(attempt, backoff.WithContext(pauses, ctx), func(err error, _ time.Duration) {
		b.Report(part, err)
	})
}

// Poll runs step now and at each interval until ctx ends, and reports its result for the part.
func (b *Board) Poll(ctx context.Context, part string, interval time.Duration, step func(context.Context) error) {
	for {
		err := step(ctx)
		if ctx.Err() != nil {
			return
		}
		b.Report(part, err)
		if Pause(ctx, interval) != nil {
			return
		}
	}
}

// Pause waits for d, or fails when ctx ends first.
func Pause(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
