package fill

import (
	"context"
	"errors"
	"sync"
	"time"

	"freshet/internal/quota"
	"freshet/internal/view"
)

const (
	// loadMemoryBytes is for the rows of all loads, from their arrival until they are in Redis.
	loadMemoryBytes = 40 << 20
	// smallLoadBytes is what a SELECT may bring without asking.
	smallLoadBytes = 64 << 10
	growthBytes    = 64 << 10
	// modestLoadBytes is enough for most keys that have had to wait for memory.
	modestLoadBytes = 1 << 20
	// largestLoadBytes is enough for any one key. A single row that is larger still is let through.
	largestLoadBytes = view.MaxBytes
	// largestSharedBytes keeps keys from waiting long for the large ones beside them.
	largestSharedBytes = 8 << 20

	// MemoryWait is how long a large read or load waits for memory.
	MemoryWait = 20 * time.Second
)

// ErrNoMemory means that others held the memory for large reads or loads throughout MemoryWait.
var ErrNoMemory = errors.New("too many large reads are in progress")

// held is a load's rows, which count against the memory for loads until they are released.
type held struct {
	*view.Loaded
	giveBack func()
}

// release may be called by each of the requests that share the rows.
func (h held) release() {
	if h.giveBack != nil {
		h.giveBack()
	}
}

// meter borrows memory for one SELECT.
type meter struct {
	pool  *quota.Pool
	class string
	// shared means that the SELECT is for several keys.
	shared         bool
	borrowed, used int
}

func (m *meter) mayHold(bytes int) bool {
	m.used = bytes
	switch {
	case m.shared && bytes > largestSharedBytes:
		return false
	case bytes <= max(smallLoadBytes, m.borrowed), m.borrowed >= largestLoadBytes:
		return true
	}
	more := min(bytes+growthBytes, largestLoadBytes) - m.borrowed
	if !m.pool.TryGrow(m.class, more) {
		return false
	}
	m.borrowed += more
	return true
}

// awaitMore follows an overflow. It holds nothing while it waits, so that loads cannot wait for each other.
func (m *meter) awaitMore() error {
	wanted := largestLoadBytes
	if m.used < modestLoadBytes/2 {
		wanted = modestLoadBytes
	}
	m.returnRest()
	ctx, cancel := context.WithTimeout(context.Background(), MemoryWait)
	defer cancel()
	if m.pool.Acquire(ctx, m.class, wanted) != nil {
		return ErrNoMemory
	}
	m.borrowed = wanted
	return nil
}

// shareOut passes what was borrowed on to the results, by their sizes.
func (m *meter) shareOut(loaded []*view.Loaded) []held {
	results := make([]held, len(loaded))
	for i, one := range loaded {
		results[i].Loaded = one
		if one == nil || m.borrowed == 0 {
			continue
		}
		part := min(m.borrowed, one.Size())
		m.borrowed -= part
		results[i].giveBack = sync.OnceFunc(func() { m.pool.Release(m.class, part) })
	}
	m.returnRest()
	return results
}

func (m *meter) returnRest() {
	if m.borrowed > 0 {
		m.pool.Release(m.class, m.borrowed)
		m.borrowed = 0
	}
}
