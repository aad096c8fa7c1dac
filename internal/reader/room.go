package reader

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"freshet/internal/fill"
	"freshet/internal/quota"
	"freshet/internal/store"
	"freshet/internal/view"
)

// A read's size is not known until its rows arrive, so a request takes memory as it goes. If there is none to spare, it
// gives back what it has, waits for enough, and starts again. No request waits with memory in hand, so none waits for ever.

const (
	// readMemoryBytes is for the rows of all reads in flight, until their replies have been sent.
	readMemoryBytes = 96 << 20
	// smallReadBytes is what a request may hold without asking.
	smallReadBytes = store.FirstPieceBytes
	// keyBytes is set aside for each key of a batch, for its rows and for the work on it.
	keyBytes = 8 << 10
	// Requests that wait for more than this queue apart, so that the view's other reads pass them.
	largeReadBytes = MaxKeys * keyBytes

	// These are enough for any one page, and for any reply. A single row that is larger still is let through.
	largestPageBytes   = view.MaxBytes + 2<<20
	largestResultBytes = maxResultBytes + largeReadBytes
	// A request that starts again asks for so many times what it had reached.
	growthFactor = 4
)

// errNoRoom never reaches a client: the request waits, and starts again.
var errNoRoom = errors.New("no memory to spare")

// room is the memory that one request holds. Its keys may be read side by side.
type room struct {
	pool     *quota.Pool
	viewName string
	// enough is the most that the request can need.
	enough int
	// giveUpAt is set when it first waits.
	giveUpAt time.Time

	mu   sync.Mutex
	used int
	// wanted is what was in use when the pool last had nothing to spare.
	wanted int
	// small is borrowed in the view's own class, and large in that of its large reads.
	small, large int
	// leavePage ends the request's use of a page that it shares with others.
	leavePage func()
}

func (r *room) largeClass() string { return r.viewName + " large" }

// take counts bytes that the request now holds.
func (r *room) take(bytes int) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.used += bytes
	if r.enough == largestResultBytes && r.used > maxResultBytes {
		return errResultTooLarge
	}
	return r.cover(r.used)
}

// expect borrows for bytes that are about to arrive.
func (r *room) expect(bytes int) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.cover(r.used + bytes)
}

// cover needs the mutex.
func (r *room) cover(bytes int) error {
	missing := min(bytes, r.enough) - r.small - r.large
	if missing <= 0 || bytes <= smallReadBytes {
		return nil
	}
	if !r.pool.TryGrow(r.largeClass(), missing) {
		r.wanted = bytes
		return errNoRoom
	}
	r.large += missing
	return nil
}

// giveBack counts bytes that the request no longer holds. They stay borrowed.
func (r *room) giveBack(bytes int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.used -= bytes
}

// reserveKeys makes batches take turns before they start, which is cheaper than starting again.
func (r *room) reserveKeys(ctx context.Context, count int) error {
	bytes := count * keyBytes
	if bytes <= smallReadBytes || r.small+r.large > 0 {
		return nil
	}
	return r.await(ctx, bytes)
}

// startAgain follows errNoRoom.
func (r *room) startAgain(ctx context.Context) error {
	wanted := min(growthFactor*r.wanted, r.enough)
	r.release()
	return r.await(ctx, wanted)
}

func (r *room) await(ctx context.Context, bytes int) error {
	class, borrowed := r.viewName, &r.small
	if bytes > largeReadBytes {
		class, borrowed = r.largeClass(), &r.large
	}
	if r.giveUpAt.IsZero() {
		r.giveUpAt = time.Now().Add(fill.MemoryWait)
	}
	waiting, cancel := context.WithDeadline(ctx, r.giveUpAt)
	defer cancel()
	err := waiting.Err()
	if err == nil {
		err = r.pool.Acquire(waiting, class, bytes)
	}
	if err != nil {
		return cmp.Or(ctx.Err(), fill.ErrNoMemory)
	}
	*borrowed += bytes
	return nil
}

// handOver moves what has been borrowed to a new room.
func (r *room) handOver() *room {
	other := &room{pool: r.pool, viewName: r.viewName, enough: r.enough, small: r.small, large: r.large}
	r.small, r.large = 0, 0
	return other
}

// shrink returns what was borrowed and is not in use.
func (r *room) shrink() {
	spare := max(0, r.small+r.large-r.used)
	fromSmall := min(spare, r.small)
	if fromSmall > 0 {
		r.pool.Release(r.viewName, fromSmall)
		r.small -= fromSmall
	}
	if fromLarge := spare - fromSmall; fromLarge > 0 {
		r.pool.Release(r.largeClass(), fromLarge)
		r.large -= fromLarge
	}
}

// release leaves the room empty, and ready for another attempt.
func (r *room) release() {
	r.used = 0
	r.shrink()
	if r.leavePage != nil {
		r.leavePage()
		r.leavePage = nil
	}
}
