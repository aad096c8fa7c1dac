// Package fill loads rows from MySQL within the limits that shield it, and puts them into Redis.
//
// Loads that arrive together share a SELECT. What one key or request can cause must not reach the others, so a load
// with a filter, and that of a key whose last load failed, runs alone. Neither counts towards the view's breaker.
package fill

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/prometheus/client_golang/prometheus"

	"freshet/internal/health"
	"freshet/internal/quota"
	"freshet/internal/source"
	"freshet/internal/view"
)

// backgroundClass holds repair, warming and snapshots to half of the gate between them.
const backgroundClass = " background"

// Loader runs loads.
type Loader struct {
	gate   *Gate
	queues map[string]*queue
	*scales
}

// NewLoader returns a loader for every view of the catalog.
func NewLoader(src *source.Source, catalog *view.Catalog, gate *Gate, board *health.Board, registry prometheus.Registerer) *Loader {
	l := &Loader{gate: gate, queues: map[string]*queue{}, scales: newScales(catalog, gate, board)}
	metrics, memory := newMetrics(registry), quota.New(loadMemoryBytes)
	for name, spec := range catalog.Specs() {
		q := &queue{name: name, class: name, source: src, catalog: catalog, gate: gate, memory: memory, metrics: metrics.of(name)}
		if spec.Table != "" { // a lock stops all the lists and groups of a table, while a query can be slow by itself
			q.class = "table " + spec.Table
		}
		q.breaker = newBreaker("the view "+name, gate.limits.Timeout, board, q.metrics.breakerOpen.Set)
		q.start()
		l.queues[name] = q
	}
	return l
}

// Load returns source.ErrSchemaChanged once the catalog has replaced the view.
func (l *Loader) Load(v *view.View, key view.Key, page view.Page) (*view.Loaded, error) {
	result, err := l.hold(v, key, page)
	result.release()
	return result.Loaded, err
}

// hold is Load for a caller that keeps the rows for a while. It must release them.
func (l *Loader) hold(v *view.View, key view.Key, page view.Page) (held, error) {
	if err := l.refusal(v); err != nil {
		return held{}, err
	}
	result, err := l.queues[v.Name].load(request{v, view.Request{Key: key, Page: page}})
	switch {
	case err != nil:
		return held{}, err
	case result.Loaded == nil:
		return held{}, source.ErrSchemaChanged
	case v.TooLarge(result.Loaded):
		result.release()
		return held{}, view.ErrTooLarge
	}
	return result, nil
}

// LoadAll loads the Window of each key, for work in the background: it waits its turn.
// It returns source.ErrOverflow if the keys are too large to be loaded together.
func (l *Loader) LoadAll(ctx context.Context, v *view.View, keys []view.Key) (loaded []*view.Loaded, err error) {
	requests := make([]request, len(keys))
	for i, key := range keys {
		requests[i] = request{v, view.Request{Key: key, Page: v.Window()}}
	}
	mayHold := func(bytes int) bool { return len(keys) == 1 || bytes <= largestSharedBytes }
	err = l.RunWhenAllowed(ctx, v, func() (err error) {
		loaded, err = l.queues[v.Name].run(requests, mayHold)
		if err == nil && slices.Contains(loaded, nil) {
			return source.ErrSchemaChanged
		}
		return err
	})
	return loaded, err
}

// RunWhenAllowed runs a SELECT on a view's tables once the limits allow it.
func (l *Loader) RunWhenAllowed(ctx context.Context, v *view.View, load func() error) error {
	for {
		done, err := l.queues[v.Name].admitUncounted(backgroundClass)
		if err == nil {
			err = load()
			done(err)
			return err
		}
		if !errors.Is(err, ErrOverloaded) || health.Pause(ctx, reportEvery) != nil {
			return cmp.Or(ctx.Err(), err)
		}
	}
}

// refusal says at no cost whether a load would be refused.
func (l *Loader) refusal(v *view.View) error {
	switch {
	case l.gate.Control().DatabaseOff:
		return ErrDatabaseOff
	case l.queues[v.Name].breaker.isOpen():
		return ErrBreakerOpen
	}
	return nil
}
