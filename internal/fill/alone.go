package fill

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/maypok86/otter/v2"

	"freshet/internal/source"
	"freshet/internal/view"
)

const (
	suspectedFor = time.Minute
	mostSuspects = 4096
)

// suspects are the keys whose last load failed, with the time of that.
type suspects struct {
	failedAt *otter.Cache[string, time.Time]
}

func newSuspects() suspects {
	return suspects{otter.Must(&otter.Options[string, time.Time]{MaximumSize: mostSuspects})}
}

func (s suspects) add(key view.Key)    { s.failedAt.Set(key.ID, time.Now()) }
func (s suspects) remove(key view.Key) { s.failedAt.Invalidate(key.ID) }

func (s suspects) has(key view.Key) bool {
	at, found := s.failedAt.GetIfPresent(key.ID)
	return found && time.Since(at) < suspectedFor
}

// flight is a load that runs alone.
type flight struct {
	done   chan struct{}
	result held
	err    error
}

// turn is what only one flight has at a time. A slow filter does not hold up its key's plain loads.
type turn struct {
	keyID    string
	filtered bool
}

// flights holds each key to one connection, however many ask for it.
type flights struct {
	mu sync.Mutex
	// waiting have sent nothing yet, so they will be recent enough for a request that joins them.
	waiting map[string]*flight
	running map[turn]*flight
}

// join returns the waiting flight that has the description, or else a new one that the caller must run.
func (all *flights) join(description string) (f *flight, isNew bool) {
	all.mu.Lock()
	defer all.mu.Unlock()
	f = all.waiting[description]
	if f != nil {
		return f, false
	}
	if all.waiting == nil {
		all.waiting, all.running = map[string]*flight{}, map[turn]*flight{}
	}
	f = &flight{done: make(chan struct{})}
	all.waiting[description] = f
	return f, true
}

// closeToOthers may be called more than once.
func (all *flights) closeToOthers(description string, f *flight) {
	all.mu.Lock()
	defer all.mu.Unlock()
	if all.waiting[description] == f {
		delete(all.waiting, description)
	}
}

func (all *flights) awaitTurn(ctx context.Context, t turn, f *flight) error {
	for {
		all.mu.Lock()
		ahead := all.running[t]
		if ahead == nil {
			all.running[t] = f
		}
		all.mu.Unlock()
		if ahead == nil {
			return nil
		}
		select {
		case <-ahead.done:
		case <-ctx.Done():
			return ErrOverloaded
		}
	}
}

func (all *flights) endTurn(t turn) {
	all.mu.Lock()
	defer all.mu.Unlock()
	delete(all.running, t)
}

// loadAlone gives a request a SELECT that it shares only with identical requests.
func (q *queue) loadAlone(r request) (held, error) {
	description := r.view.Describe(r.Request)
	f, isNew := q.flights.join(description)
	if !isNew {
		<-f.done
		return f.result, f.err
	}
	defer close(f.done)
	closeToOthers := func() { q.flights.closeToOthers(description, f) }
	defer closeToOthers()

	ctx, cancel := context.WithTimeout(context.Background(), q.gate.queueLimit())
	defer cancel()
	own := turn{r.Key.ID, r.filtered()}
	f.err = q.flights.awaitTurn(ctx, own, f)
	if f.err != nil {
		return held{}, f.err
	}
	defer q.flights.endTurn(own)
	f.result, f.err = q.fly(r, closeToOthers)
	return f.result, f.err
}

// fly takes memory as rows arrive. If there is none to spare, it waits for enough with no connection in hand, and loads again.
func (q *queue) fly(r request, beforeSelect func()) (held, error) {
	meter := meter{pool: q.memory, class: q.name}
	loaded, err := q.runAlone(r, &meter, beforeSelect)
	for errors.Is(err, source.ErrOverflow) {
		if err := meter.awaitMore(); err != nil {
			return held{}, err
		}
		loaded, err = q.runAlone(r, &meter, beforeSelect)
	}
	results := meter.shareOut(loaded)
	if err != nil {
		if !r.filtered() && keyMayCause(err) {
			q.suspects.add(r.Key)
		}
		return held{}, err
	}
	if !r.filtered() {
		q.suspects.remove(r.Key)
	}
	return results[0], nil
}

func (q *queue) runAlone(r request, meter *meter, beforeSelect func()) (loaded []*view.Loaded, err error) {
	var done func(error)
	if r.filtered() || q.suspects.has(r.Key) {
		done, err = q.admitUncounted(q.class + " apart")
	} else {
		done, err = q.admit()
	}
	if err != nil {
		return nil, err
	}
	beforeSelect()
	loaded, err = q.run([]request{r}, meter.mayHold)
	done(err)
	return loaded, err
}
