// Package batch lets callers that arrive together share one round trip.
package batch

import (
	"context"
	"slices"
	"sync"
	"time"

	"freshet/internal/health"
)

// Batcher groups requests. A request that finds it idle leaves at once; the others gather until
// the previous batch ends. Run always starts after every request in its batch has arrived.
type Batcher[Request, Result any] struct {
	// Run returns one result for each request, in order. It must bound its own time.
	Run func([]Request) ([]Result, error)
	// Admit, if set, may delay or refuse a batch, which goes on gathering meanwhile.
	// Its done function is given Run's error.
	Admit func() (done func(error), err error)
	// Size, if set, is the most requests in a batch. A full batch does not wait for the previous one.
	Size int
	// Linger, if set, is the longest that a batch waits for the previous one.
	Linger time.Duration

	mu       sync.Mutex
	open     *group[Request, Result]
	previous chan struct{}
}

type group[Request, Result any] struct {
	requests   []Request
	results    []Result
	err        error
	full, done chan struct{}
}

// Do returns the result of one request.
func (b *Batcher[Request, Result]) Do(ctx context.Context, request Request) (result Result, err error) {
	b.mu.Lock()
	g := b.open
	if g == nil {
		g = &group[Request, Result]{full: make(chan struct{}), done: make(chan struct{})}
		go b.launch(g, b.previous)
		b.open, b.previous = g, g.done
	}
	index := len(g.requests)
	g.requests = append(g.requests, request)
	if b.Size > 0 && len(g.requests) >= b.Size {
		b.open = nil
		close(g.full)
	}
	b.mu.Unlock()

	select {
	case <-g.done:
		if g.err != nil {
			return result, g.err
		}
		return g.results[index], nil
	case <-ctx.Done():
		return result, ctx.Err()
	}
}

func (b *Batcher[Request, Result]) launch(g *group[Request, Result], previous chan struct{}) {
	defer close(g.done)
	if previous != nil {
		var lingered <-chan time.Time
		if b.Linger > 0 {
			lingered = time.After(b.Linger)
		}
		select {
		case <-previous:
		case <-g.full:
		case <-lingered:
		}
	}
	done := func(error) {}
	if b.Admit != nil {
		done, g.err = b.admit()
	}
	b.mu.Lock()
	if b.open == g {
		b.open = nil
	}
	b.mu.Unlock()
	if g.err == nil {
		g.results, g.err = b.run(g.requests)
		done(g.err)
	}
}

func (b *Batcher[Request, Result]) admit() (done func(error), err error) {
	defer health.CatchPanic(&err)
	return b.Admit()
}

func (b *Batcher[Request, Result]) run(requests []Request) (results []Result, err error) {
	defer health.CatchPanic(&err)
	return b.Run(requests)
}

// Resize sets Size, while the batcher is in use, to what a function makes of it.
func (b *Batcher[Request, Result]) Resize(change func(size int) int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.Size = change(b.Size)
}

// Shared makes a Run that gives every request the result of one call.
func Shared[Result any](call func() (Result, error)) func([]struct{}) ([]Result, error) {
	return func(requests []struct{}) ([]Result, error) {
		result, err := call()
		return slices.Repeat([]Result{result}, len(requests)), err
	}
}
