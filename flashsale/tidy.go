package flashsale

import (
	"maps"
	"slices"
	"sync"
	"time"
)

const (
	// closeAfter is how long a sale stays in Redis without a request.
	closeAfter = time.Hour
	// A desk looks at two of its sales every quarter of a second, however many it has in Redis.
	tidyEvery    = 250 * time.Millisecond
	tidiedAtOnce = 2
	scanAtOnce   = 100
	// passEvery spaces the passes over a short list.
	passEvery = 10 * time.Second
)

// tidier keeps the list of the sales that one desk has in Redis, and walks it slowly. It removes the sales that
// nobody asks for, and finds queued requests whose call was lost. No buyer waits for it.
type tidier struct {
	settler *settler
	desk    int

	mu sync.Mutex
	// opened are the sales that may not be in the list yet.
	opened map[uint64]bool

	scanned    []uint64
	cursor     uint64
	nextPassAt time.Time
}

func (t *tidier) add(ids ...uint64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, id := range ids {
		t.opened[id] = true
	}
}

func (t *tidier) takeOpened() []uint64 {
	t.mu.Lock()
	defer t.mu.Unlock()
	ids := slices.Collect(maps.Keys(t.opened))
	clear(t.opened)
	return ids
}

func (t *tidier) tidy() error {
	s := t.settler
	if opened := t.takeOpened(); len(opened) > 0 {
		err := s.Store.OpenSales(s.ctx, t.desk, opened)
		if err != nil { // a full Redis refuses, and needs the walk all the more
			t.add(opened...)
		}
	}
	err := t.scan()
	if err != nil {
		return err
	}
	for range min(tidiedAtOnce, len(t.scanned)) {
		id := t.scanned[0]
		t.scanned = t.scanned[1:]
		if s.isAttended(id) {
			continue
		}
		waiting, err := s.Store.CloseIdleSale(s.ctx, t.desk, id, closeAfter)
		if err != nil {
			return err
		}
		if waiting {
			s.notice(id, called)
		}
	}
	return nil
}

func (t *tidier) scan() error {
	if len(t.scanned) > 0 || time.Now().Before(t.nextPassAt) {
		return nil
	}
	ids, next, err := t.settler.Store.ScanOpenSales(t.settler.ctx, t.desk, t.cursor, scanAtOnce)
	if err != nil {
		return err
	}
	t.scanned, t.cursor = ids, next
	if next == 0 {
		t.nextPassAt = time.Now().Add(passEvery)
		t.settler.dropIdleSales()
	}
	return nil
}
