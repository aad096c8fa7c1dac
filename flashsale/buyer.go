package flashsale

import (
	"cmp"
	"context"
	"errors"
	"time"

	"freshet/flashsale/salestore"
)

const (
	// settleWait is how long a buyer waits for its commit, readyWait for the settler's word, and redisWait for a Redis that fails.
	settleWait = 5 * time.Second
	readyWait  = 3 * time.Second
	redisWait  = time.Second
	firstPause = 2 * time.Millisecond
	lastPause  = 25 * time.Millisecond
	// A purchase that has to be allocated again was lost by Redis or refused by MySQL. Each try holds stock for a moment,
	// so the buyer waits ever longer between them.
	firstReallocationPause   = 25 * time.Millisecond
	longestReallocationPause = time.Second
)

var errUnsettled = errors.New("the request has not been settled")

// ask waits until the request has had its effect or, if async, until it is queued.
func (c *counter) ask(request salestore.Request, async bool) (v verdict, err error) {
	if v, recalled := c.recall(request); recalled {
		return v, nil
	}
	b := &buyer{
		counter: c, request: request, async: async, began: time.Now(), committed: make(chan salestore.Reservation, 1), pause: firstPause,
	}
	c.waiting.Store(request.Key, b.committed)
	defer c.waiting.CompareAndDelete(request.Key, b.committed)
	for done := false; !done; {
		v, done, err = b.poll()
		if !done {
			v, done = b.await(v, err)
		}
		if !done && time.Since(b.began) > longestWait(err) {
			return v, cmp.Or(err, errUnsettled)
		}
	}
	if !b.won.IsZero() && v.Status == salestore.Held {
		c.metrics.lag.Observe(time.Since(b.won).Seconds())
	}
	return v, nil
}

func longestWait(pollErr error) time.Duration {
	switch {
	case pollErr == nil:
		return settleWait
	case needsSettler(pollErr):
		return readyWait
	}
	return redisWait
}

// buyer is one request that memory could not answer at once.
type buyer struct {
	*counter
	request     salestore.Request
	async       bool
	began, won  time.Time
	committed   chan salestore.Reservation
	pause       time.Duration
	allocations int
}

func (b *buyer) poll() (v verdict, done bool, err error) {
	if v, recalled := b.recall(b.request); recalled {
		return v, true, nil
	}
	v, err = b.calls.Do(context.Background(), b.request)
	if err == nil && v.Status == salestore.Allocated {
		v.Reservation, b.won = b.request.Reservation, time.Now()
		v.Status = salestore.Pending
		b.allocations++
	}
	return v, err == nil && answered(b.request, v.Reservation, b.async), err
}

// await pauses between polls, unless this process announces the commit meanwhile.
func (b *buyer) await(v verdict, pollErr error) (_ verdict, done bool) {
	if pollErr == nil && v.Status == salestore.Pending && b.settlerOf(b.id) != nil {
		b.pause = lastPause
	}
	pause := b.pause
	if b.allocations > 1 {
		pause = min(firstReallocationPause<<(b.allocations-1), longestReallocationPause)
	}
	select {
	case v.Reservation = <-b.committed: // all but a new hold is left to Redis, which may have more to say
		done = pollErr == nil && b.request.Action == salestore.Buy && v.Status == salestore.Held
	case <-time.After(pause):
	}
	b.pause = min(b.pause+b.pause/2, lastPause)
	return v, done
}

func (c *counter) announce(reservations []salestore.Reservation) {
	for _, r := range reservations {
		if r.Status == salestore.Unknown { // asking again at once would only be refused again
			continue
		}
		if committed, found := c.waiting.LoadAndDelete(r.Key); found {
			committed.(chan salestore.Reservation) <- r
		}
	}
}

func answered(request salestore.Request, now salestore.Reservation, async bool) bool {
	switch now.Status {
	case salestore.Wait:
		return false
	case salestore.Pending:
		return request.Action == salestore.Look || request.Action == salestore.Buy && (async || differs(request, now))
	case salestore.Held:
		return request.Action == salestore.Look || request.Action == salestore.Buy
	}
	return true
}

func differs(request salestore.Request, made salestore.Reservation) bool {
	return request.User != made.User || request.Quantity != made.Quantity
}
