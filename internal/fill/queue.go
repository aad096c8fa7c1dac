package fill

import (
	"context"
	"errors"
	"fmt"
	"time"

	"freshet/internal/batch"
	"freshet/internal/config"
	"freshet/internal/health"
	"freshet/internal/quota"
	"freshet/internal/source"
	"freshet/internal/view"
)

const (
	keysPerSelect = 64
	gatherFor     = 5 * time.Millisecond
	// usualSharedBytes is what the number of keys in a SELECT is adjusted to bring.
	usualSharedBytes = 1 << 20
	// trialPause is how often a load asks whether the breaker's trials have ended.
	trialPause = 10 * time.Millisecond
)

// errTryAlone means that a shared SELECT failed in a way that any one of its keys could have caused.
var errTryAlone = errors.New("the keys cannot be loaded together")

// queue serves one view. Each has its own breaker, so that a slow table does not shut out the others.
type queue struct {
	name string
	// class is the part of the gate that its loads share.
	class   string
	source  *source.Source
	catalog *view.Catalog
	gate    *Gate
	memory  *quota.Pool
	breaker *breaker
	metrics viewMetrics

	batches  batch.Batcher[request, held]
	flights  flights
	suspects suspects
}

type request struct {
	view *view.View
	view.Request
}

func (r request) filtered() bool { return len(r.Page.Filters) > 0 }

func (q *queue) start() {
	q.batches.Run, q.batches.Admit = q.runShared, q.admit
	q.batches.Size, q.batches.Linger = keysPerSelect, gatherFor
	q.suspects = newSuspects()
}

// load gives no rows to a request that was made for an earlier version of the view. It bounds its own time.
func (q *queue) load(r request) (held, error) {
	mayShare := r.view.Spec.Kind != config.Query && !r.filtered() && !q.suspects.has(r.Key)
	if mayShare {
		result, err := q.batches.Do(context.Background(), r)
		if !errors.Is(err, errTryAlone) {
			return result, err
		}
	}
	return q.loadAlone(r)
}

// admit is for a load whose outcome says something about the whole view.
func (q *queue) admit() (done func(error), err error) {
	giveUpAt := time.Now().Add(q.gate.queueLimit())
	for {
		done, err = q.tryAdmit()
		if !errors.Is(err, errOnTrial) {
			return done, err
		}
		if time.Now().After(giveUpAt) {
			return nil, ErrBreakerOpen
		}
		time.Sleep(trialPause)
	}
}

func (q *queue) tryAdmit() (done func(error), err error) {
	leave, err := q.gate.enter(q.class)
	if err != nil {
		return nil, err
	}
	count, err := q.breaker.allow()
	if err != nil {
		leave()
		return nil, err
	}
	return func(err error) {
		count(err)
		leave()
	}, nil
}

// admitUncounted is for a load that obeys the breaker, but cannot open it.
func (q *queue) admitUncounted(class string) (done func(error), err error) {
	leave, err := q.gate.enter(class)
	if err != nil {
		return nil, err
	}
	if q.breaker.isOpen() {
		leave()
		return nil, ErrBreakerOpen
	}
	return func(error) { leave() }, nil
}

func (q *queue) runShared(requests []request) ([]held, error) {
	meter := meter{pool: q.memory, class: q.name, shared: len(requests) > 1}
	loaded, err := q.run(requests, meter.mayHold)
	results := meter.shareOut(loaded)
	q.batches.Resize(func(size int) int {
		fitting := len(requests) * usualSharedBytes / max(1, meter.used)
		return max(1, min(fitting, 2*size, keysPerSelect))
	})
	switch {
	case errors.Is(err, source.ErrOverflow), meter.shared && keyMayCause(err):
		return nil, fmt.Errorf("%w: %w", errTryAlone, err)
	case keyMayCause(err):
		q.suspects.add(requests[0].Key)
	}
	return results, err
}

// run leaves nil for requests that were made for an earlier version of the view.
func (q *queue) run(requests []request, mayHold view.MayHold) (results []*view.Loaded, err error) {
	defer health.CatchPanic(&err)
	results = make([]*view.Loaded, len(requests))
	v, err := q.catalog.View(q.name)
	if err != nil {
		return nil, source.ErrSchemaChanged
	}
	var current []view.Request
	for _, r := range requests {
		if r.view.ID == v.ID {
			current = append(current, r.Request)
		}
	}
	if len(current) == 0 {
		return results, nil
	}
	start := time.Now()
	loaded, err := v.Load(context.Background(), q.source, current, mayHold)
	q.metrics.seconds.Observe(time.Since(start).Seconds())
	if err != nil {
		return nil, q.diagnose(v, err)
	}
	q.metrics.keys.Add(float64(len(current)))
	for i, r := range requests {
		if r.view.ID == v.ID {
			results[i], loaded = loaded[0], loaded[1:]
		}
	}
	return results, nil
}

// diagnose finds out whether a SELECT failed because its tables have changed.
func (q *queue) diagnose(v *view.View, err error) error {
	if errors.Is(err, source.ErrOverflow) {
		return err
	}
	if errors.Is(err, source.ErrSchemaChanged) || source.MayBeSchema(err) {
		now, refreshErr := q.catalog.Refresh(context.Background())
		if refreshErr == nil && now.Views[q.name] != v {
			return source.ErrSchemaChanged
		}
	}
	q.metrics.failures.Inc()
	return err
}
