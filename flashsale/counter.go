package flashsale

import (
	"context"
	"errors"
	"hash/maphash"
	"sync"
	"time"

	"freshet/flashsale/salestore"
	"freshet/internal/batch"
)

// The settler vouches for a sale only when it is called, so buyers watch the age of its word.
const (
	// renewAfter is the age at which they call for a new word.
	renewAfter = 500 * time.Millisecond
	// attendedFor is how long after its word the settler still tells Redis of changes unasked.
	// Buyers who find an older word wait for a new one.
	attendedFor = 2 * time.Second
	// renewalWait is how long they wait, before they make do with any word that has not run out.
	renewalWait = 500 * time.Millisecond
)

const buyersAtOnce = 500

// counter is where one process's buyers of one sale meet. They share calls to Redis, which promises
// for a moment at a time to allocate nothing; for that moment they are refused from memory.
type counter struct {
	*Sales
	id    uint64
	calls batch.Batcher[salestore.Request, verdict]

	mu          sync.RWMutex
	stock       salestore.Stock
	refuseUntil time.Time
	// winners are the hashes of the first so many keys that a build has allocated. Those keys must still ask Redis.
	build   string
	known   int
	winners map[uint64]struct{}
	seed    maphash.Seed
	// unattendedSince and unattendedAt are the first and the last of a run of calls that found no recent word.
	unattendedSince, unattendedAt time.Time

	// waiting has a channel for each key whose buyer waits, in case this process settles it.
	waiting sync.Map
}

type verdict struct {
	salestore.Stock
	salestore.Reservation
}

func (s *Sales) counter(id uint64) (c *counter, exists bool) {
	c, found := s.counters.GetIfPresent(id)
	if found {
		return c, true
	}
	if s.directory.lacks(id) {
		return nil, false
	}
	c = &counter{Sales: s, id: id, seed: maphash.MakeSeed()}
	c.calls.Size = buyersAtOnce
	c.calls.Run = func(requests []salestore.Request) (verdicts []verdict, err error) {
		err = recovering(func() error {
			verdicts, err = c.call(requests)
			return err
		})
		return verdicts, err
	}
	c, _ = s.counters.SetIfAbsent(id, c) // which gives another request's, if that was first
	return c, true
}

func (c *counter) recall(request salestore.Request) (verdict, bool) {
	c.mu.RLock()
	defer c.mu.RUnlock()
	if _, won := c.winners[maphash.String(c.seed, request.Key)]; won || !time.Now().Before(c.refuseUntil) {
		return verdict{}, false
	}
	v := verdict{Stock: c.stock, Status: salestore.Unknown}
	if request.Action == salestore.Buy {
		v.Status = salestore.SoldOut
		if !c.stock.Started {
			v.Status = salestore.NotStarted
		}
		c.metrics.fromMemory.Inc()
	}
	return v, true
}

// needsSettler reports whether Redis answered, but has no counters to answer with.
func needsSettler(err error) bool {
	return errors.Is(err, salestore.ErrSaleUnready) || errors.Is(err, salestore.ErrSaleDamaged)
}

func (c *counter) call(requests []salestore.Request) ([]verdict, error) {
	caller, sent := c.describeCaller(), time.Now()
	served, err := c.Store.ServeSale(context.Background(), c.id, caller, requests)
	if needsSettler(err) {
		c.noteAttendance(false)
		c.callSettler(c.id, false)
	}
	if err != nil {
		return nil, err
	}
	age := c.trustFor() - served.TrustLeft
	c.noteAttendance(age <= attendedFor)
	if served.Queued || age > renewAfter {
		c.callSettler(c.id, served.Queued)
	}
	if served.Total < 0 {
		c.counters.Invalidate(c.id)
	}
	c.remember(served, caller, sent)
	verdicts := make([]verdict, len(requests))
	for i, answer := range served.Answers {
		verdicts[i] = verdict{served.Stock, answer}
		if answer.Status == salestore.Allocated {
			c.metrics.allocated.Add(float64(requests[i].Quantity))
		}
	}
	return verdicts, nil
}

func (c *counter) describeCaller() salestore.Caller {
	c.mu.RLock()
	defer c.mu.RUnlock()
	caller := salestore.Caller{Build: c.build, Winners: c.known}
	waitedEnough := time.Since(c.unattendedAt) < attendedFor && time.Since(c.unattendedSince) > renewalWait
	if !waitedEnough {
		caller.LeastTrustLeft = c.trustFor() - attendedFor
	}
	return caller
}

func (c *counter) noteAttendance(attended bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if attended {
		c.unattendedAt = time.Time{}
		return
	}
	if time.Since(c.unattendedAt) >= attendedFor {
		c.unattendedSince = time.Now()
	}
	c.unattendedAt = time.Now()
}

func (c *counter) remember(served salestore.Served, caller salestore.Caller, sent time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.build != caller.Build || c.known != caller.Winners { // another call has got further
		return
	}
	if served.Build != caller.Build {
		c.build, c.known, c.winners = served.Build, 0, map[uint64]struct{}{}
	}
	for _, stored := range served.Winners {
		c.winners[maphash.String(c.seed, stored)] = struct{}{}
		if key, quoted := unquote(stored); quoted { // a retry asks for it without its quotes
			c.winners[maphash.String(c.seed, key)] = struct{}{}
		}
	}
	c.known += len(served.Winners)
	c.stock, c.refuseUntil = served.Stock, sent.Add(served.RefuseFor)
}
