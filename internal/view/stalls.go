package view

import (
	"context"
	"errors"
	"maps"
	"sync"
	"time"

	"freshet/internal/health"
	"freshet/internal/source"
)

const pauseBetweenRetries = 200 * time.Millisecond

// stalls holds the tables and queries that MySQL cannot describe now, as under a lock. They are retried one at a time
// in the background, and meanwhile nobody else waits for them.
type stalls struct {
	// ended is called after a stall has ended.
	ended func()

	mu       sync.Mutex
	current  map[any]stall // by table name, or by SQL
	retrying bool
}

type stall struct {
	problem *health.Problem
	retry   func(context.Context) error
}

// unlessStalled calls describe, or returns the problem with which it is known to fail.
func unlessStalled[T any](ctx context.Context, s *stalls, subject any, describe func(context.Context) (T, error)) (described T, err error) {
	if problem := s.problem(subject); problem != nil {
		return described, problem
	}
	described, err = describe(ctx)
	if errors.Is(err, source.ErrStalled) {
		s.add(subject, stall{health.AsProblem(err), func(ctx context.Context) error {
			_, err := describe(ctx)
			return err
		}})
	}
	return described, err
}

// problem is nil unless the subject is stalled.
func (s *stalls) problem(subject any) *health.Problem {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.current[subject].problem
}

func (s *stalls) add(subject any, added stall) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.current[subject] = added
	if !s.retrying {
		s.retrying = true
		go s.retryAll()
	}
}

// retryAll returns when no stall is left. A closed source ends them all, since its failure is not a table's own.
func (s *stalls) retryAll() {
	for {
		round := s.nextRound()
		if len(round) == 0 {
			return
		}
		for subject, stalled := range round {
			err := stalled.retry(source.Apart(context.Background()))
			if !errors.Is(err, source.ErrStalled) {
				s.remove(subject)
				s.ended()
			}
		}
		time.Sleep(pauseBetweenRetries)
	}
}

func (s *stalls) nextRound() map[any]stall {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.retrying = len(s.current) > 0
	return maps.Clone(s.current)
}

func (s *stalls) remove(subject any) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.current, subject)
}
