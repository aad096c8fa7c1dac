package fill

import (
	"errors"
	"sync/atomic"
	"time"

	"github.com/sony/gobreaker/v2"

	"freshet/internal/health"
)

const (
	breakerRest   = 2 * time.Second
	breakerWindow = 10 * time.Second
	trialLoads    = 3
	// The breaker opens after so many failures in a row, or after so many if they are the majority.
	failuresInARow, failuresInMajority = 5, 20
)

// errOnTrial means that the breaker has rested, and that other loads are trying whether the server is well again.
var errOnTrial = errors.New("the breaker is being tried")

// breaker stops a view's loads for a moment while they fail, which gives a struggling server a rest.
type breaker struct {
	circuit *gobreaker.TwoStepCircuitBreaker[struct{}]
	// quiet is how long no load must have succeeded. A few slow keys that time out together are not the view failing.
	quiet       time.Duration
	succeededAt atomic.Pointer[time.Time]
	lastFailure atomic.Pointer[error]
}

func newBreaker(subject string, timeout time.Duration, board *health.Board, setOpen func(float64)) *breaker {
	b := &breaker{quiet: timeout / 2}
	b.succeededAt.Store(&time.Time{})
	b.circuit = gobreaker.NewTwoStepCircuitBreaker[struct{}](gobreaker.Settings{
		Interval: breakerWindow, Timeout: breakerRest, MaxRequests: trialLoads,
		ReadyToTrip: b.readyToOpen,
		IsExcluded:  func(err error) bool { return err != nil && !serverMayCause(err) },
		OnStateChange: func(_ string, _, to gobreaker.State) {
			if to != gobreaker.StateOpen {
				setOpen(0)
				return
			}
			setOpen(1)
			problem := Explain("the breaker of "+subject+" is open, so its misses get 503", *b.lastFailure.Load())
			board.NoteFor("breaker of "+subject, problem, breakerRest+timeout+time.Second) // until a trial has had time to fail
		},
	})
	return b
}

func (b *breaker) readyToOpen(counts gobreaker.Counts) bool {
	allFail := counts.ConsecutiveFailures >= failuresInARow && time.Since(*b.succeededAt.Load()) >= b.quiet
	mostFail := counts.TotalFailures >= failuresInMajority && counts.TotalFailures > counts.TotalSuccesses
	return allFail || mostFail
}

func (b *breaker) isOpen() bool { return b.circuit.State() == gobreaker.StateOpen }

// allow returns a function that takes the load's outcome.
func (b *breaker) allow() (count func(error), err error) {
	done, err := b.circuit.Allow()
	if errors.Is(err, gobreaker.ErrTooManyRequests) {
		return nil, errOnTrial
	}
	if err != nil {
		return nil, ErrBreakerOpen
	}
	return func(err error) {
		if err == nil {
			b.succeededAt.Store(new(time.Now()))
		} else {
			b.lastFailure.Store(&err)
		}
		done(err)
	}, nil
}
