package flashsale

import (
	"context"
	"sync/atomic"
	"time"

	"freshet/internal/batch"
)

const (
	// lookUpEvery spaces the look-ups, however many requests name unknown sales.
	lookUpEvery = 10 * time.Millisecond
	// lookUpWait is how long a request waits for MySQL before it asks Redis all the same.
	lookUpWait = time.Second
)

// directory asks MySQL which sales exist, so that requests for made-up ids reach neither Redis nor a settler.
type directory struct {
	settler *atomic.Pointer[settler]
	lookUps batch.Batcher[uint64, bool]
	// nextAt is used by one batch at a time.
	nextAt time.Time
}

func newDirectory(settler *atomic.Pointer[settler]) *directory {
	d := &directory{settler: settler}
	d.lookUps.Admit = d.awaitTurn
	d.lookUps.Run = d.lookUp
	return d
}

// lacks reports whether MySQL says that there is no such sale.
func (d *directory) lacks(id uint64) bool {
	ctx, cancel := context.WithTimeout(context.Background(), lookUpWait)
	defer cancel()
	exists, err := d.lookUps.Do(ctx, id)
	return err == nil && !exists
}

func (d *directory) awaitTurn() (done func(error), err error) {
	time.Sleep(time.Until(d.nextAt))
	return func(error) { d.nextAt = time.Now().Add(lookUpEvery) }, nil
}

func (d *directory) lookUp(ids []uint64) ([]bool, error) {
	settler := d.settler.Load()
	if settler == nil {
		return nil, errDeskLost
	}
	found := map[uint64]bool{}
	err := settler.useDeskConnection(func(l *ledger) error {
		var id uint64
		query := "SELECT id FROM " + l.sales + " WHERE id IN " + placeholders(len(ids))
		return l.query(settler.ctx, query, asArguments(ids), func() { found[id] = true }, &id)
	})
	exists := make([]bool, len(ids))
	for i, id := range ids {
		exists[i] = found[id]
	}
	return exists, err
}
