// Package quota lends out something scarce, such as connections or bytes, so that no one class of borrowers can take it all.
package quota

import (
	"container/list"
	"context"
	"sync"
)

// Pool admits a borrower only while its class holds less than is still free. A class that is stuck
// therefore stops at half of the pool, a second one at a quarter, and the others still find room.
// Within a class, borrowers are admitted in the order in which they came.
type Pool struct {
	mu          sync.Mutex
	limit, lent int
	held        map[string]int
	waiting     map[string]*list.List // of *waiter, and never empty
}

type waiter struct {
	amount   int
	admitted chan struct{}
}

// New returns a pool with nothing lent.
func New(limit int) *Pool {
	return &Pool{limit: limit, held: map[string]int{}, waiting: map[string]*list.List{}}
}

// SetLimit takes nothing back: a pool that has lent more admits no one until enough is returned.
func (p *Pool) SetLimit(limit int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.limit = limit
	p.admitWaiters()
}

// Lent is how much is out.
func (p *Pool) Lent() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.lent
}

// TryAcquire is Acquire that does not wait.
func (p *Pool) TryAcquire(class string, amount int) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.admitNewcomer(class, amount)
}

// Acquire waits until the amount is lent, or ctx ends.
func (p *Pool) Acquire(ctx context.Context, class string, amount int) error {
	p.mu.Lock()
	if p.admitNewcomer(class, amount) {
		p.mu.Unlock()
		return nil
	}
	if p.waiting[class] == nil {
		p.waiting[class] = list.New()
	}
	admitted := make(chan struct{})
	place := p.waiting[class].PushBack(&waiter{amount, admitted})
	p.mu.Unlock()

	select {
	case <-admitted:
		return nil
	case <-ctx.Done():
	}

	p.mu.Lock()
	defer p.mu.Unlock()
	select {
	case <-admitted: // just in time
		return nil
	default:
		p.leaveQueue(class, place)
		p.admitWaiters() // a smaller amount behind it may fit
		return ctx.Err()
	}
}

// TryGrow lends more to a borrower that is already at work, ahead of those that wait, because its
// finishing is what makes room. It leaves a quarter of the pool for newcomers, and half of it for other classes.
func (p *Pool) TryGrow(class string, amount int) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.lent+amount > p.limit-p.limit/4 || p.held[class]+amount > p.limit/2 {
		return false
	}
	p.lend(class, amount)
	return true
}

// Release returns some or all of what was lent.
func (p *Pool) Release(class string, amount int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.lend(class, -amount)
	p.admitWaiters()
}

func (p *Pool) admitNewcomer(class string, amount int) bool {
	if p.waiting[class] != nil || !p.fits(class, amount) {
		return false
	}
	p.lend(class, amount)
	return true
}

func (p *Pool) fits(class string, amount int) bool {
	free := p.limit - p.lent
	return amount <= free && p.held[class] < free
}

func (p *Pool) lend(class string, amount int) {
	p.lent += amount
	p.held[class] += amount
	if p.held[class] == 0 {
		delete(p.held, class)
	}
}

// admitWaiters relies on a map's random order to favour no class.
func (p *Pool) admitWaiters() {
	for class, queue := range p.waiting {
		for queue.Len() > 0 {
			first := queue.Front().Value.(*waiter)
			if !p.fits(class, first.amount) {
				break
			}
			p.lend(class, first.amount)
			p.leaveQueue(class, queue.Front())
			close(first.admitted)
		}
	}
}

func (p *Pool) leaveQueue(class string, place *list.Element) {
	p.waiting[class].Remove(place)
	if p.waiting[class].Len() == 0 {
		delete(p.waiting, class)
	}
}
