package fill

import (
	"context"
	"errors"

	"freshet/internal/collation"
	"freshet/internal/health"
	"freshet/internal/quota"
	"freshet/internal/view"
)

// weighingsAtOnce bounds the queries that wait for the source's helper connections.
const weighingsAtOnce = 16

// scales limits the queries that weigh a request's text under a collation. They read no table, and hits need them too,
// so they wait for no load and obey no view's breaker.
type scales struct {
	gate     *Gate
	places   *quota.Pool
	breaker  *breaker
	contexts map[string]context.Context
}

func newScales(catalog *view.Catalog, gate *Gate, board *health.Board) *scales {
	s := &scales{
		gate: gate, places: quota.New(weighingsAtOnce), contexts: map[string]context.Context{},
		breaker: newBreaker("collations", gate.limits.Timeout, board, func(float64) {}),
	}
	for name := range catalog.Specs() {
		s.contexts[name] = collation.WithGate(context.Background(), func(context.Context) (func(error), error) { return s.admit(name) })
	}
	return s
}

// Limited returns the context for reading a request's text.
func (s *scales) Limited(v *view.View) context.Context { return s.contexts[v.Name] }

func (s *scales) admit(viewName string) (done func(error), err error) {
	leave, err := s.gate.enterPool(s.places, viewName)
	if err != nil {
		return nil, err
	}
	count, err := s.breaker.allow()
	if errors.Is(err, errOnTrial) { // few can be here at once, so they may all try
		return func(error) { leave() }, nil
	}
	if err != nil {
		leave()
		return nil, err
	}
	return func(err error) {
		count(err)
		leave()
	}, nil
}
