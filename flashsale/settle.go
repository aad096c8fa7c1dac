package flashsale

import (
	"context"
	"slices"
	"time"

	"freshet/flashsale/salestore"
)

// transaction judges one batch of a sale's requests, under the lock on the sale's row.
type transaction struct {
	book
	now  time.Time
	hold time.Duration
	// rows has the reservation of each key that has one, and bought the units of each buyer.
	rows   map[string]salestore.Reservation
	bought map[string]int64
	// busy are the keys whose rows another transaction has locked. They stay as they are, and their buyers ask again.
	busy map[string]bool

	// reservations has each key's row afterwards, or Unknown if it has none.
	reservations   []salestore.Reservation
	added, changed []row
	overruled      int
	// refused has MySQL's error for each key whose row it would not add or change.
	refused map[string]error
	// surprised means that Redis's counters are wrong, or that someone else has changed the reservations.
	surprised bool
	// summing is how long the sum of the sale's reservations took.
	summing time.Duration
}

// settle commits a batch. Unless it is patient, it fails sooner than wait for another transaction's lock.
func (s *sale) settle(l *ledger, requests []salestore.Request, patient bool) (*transaction, error) {
	t, err := s.begin(l, requests, patient)
	if err != nil {
		return nil, err
	}
	write := func() error { return t.write(s.ctx, l, s.id, requests) }
	if patient {
		err = write()
	} else {
		err = s.writeOrGiveWay(l, write)
	}
	if err != nil {
		return nil, err
	}
	return t, l.exec(s.ctx, "COMMIT")
}

// begin locks the sale, and reads all that the requests depend on.
func (s *sale) begin(l *ledger, requests []salestore.Request, patient bool) (t *transaction, err error) {
	t = &transaction{book: s.book, hold: l.hold, bought: map[string]int64{}, refused: map[string]error{}}
	locking := "FOR UPDATE NOWAIT"
	if patient {
		locking = "FOR UPDATE"
	}
	t.terms, t.now, err = l.terms(s.ctx, s.id, s.claims[s.id%desks], locking)
	if err != nil {
		return nil, err
	}
	err = s.lookUp(l, t, requests)
	if err != nil {
		return nil, err
	}
	var buyers []any
	for _, request := range requests {
		if t.isPurchase(request) {
			buyers = append(buyers, request.User)
		}
	}
	if len(buyers) == 0 {
		return t, nil
	}

	// Anyone may have written a reservation since the last batch, even with the binlog off, and nothing but the rows would show it.
	began := time.Now()
	taken, err := l.sumTaken(s.ctx, s.id)
	t.summing = time.Since(began)
	if err == nil && taken != t.tally.held+t.tally.confirmed {
		t.surprised = true
		t.tally, err = l.sum(s.ctx, s.id)
	}
	if err == nil && t.terms.Limit >= 0 {
		t.bought, err = l.sumByUser(s.ctx, s.id, buyers)
	}
	return t, err
}

// lookUp reads the keys' rows, and locks the holds among them. Only a hold can change.
func (s *sale) lookUp(l *ledger, t *transaction, requests []salestore.Request) error {
	selectKeys := func(keys []any, locking string) ([]row, error) {
		return l.selectRows(s.ctx, "", "request_id IN "+placeholders(len(keys))+" AND sale_id = ?"+locking, append(keys, s.id)...)
	}
	var keys, holds []any
	for _, request := range requests {
		keys = append(keys, request.Key)
	}
	found, err := selectKeys(keys, "")
	if err != nil {
		return err
	}
	t.rows, t.busy = make(map[string]salestore.Reservation, len(requests)), map[string]bool{}
	for _, r := range found {
		t.rows[r.Key] = r.Reservation
		if r.Status == salestore.Held {
			t.busy[r.Key] = true
			holds = append(holds, r.Key)
		}
	}
	if len(holds) == 0 {
		return nil
	}
	locked, err := selectKeys(holds, " FOR UPDATE SKIP LOCKED")
	for _, r := range locked {
		t.rows[r.Key] = r.Reservation
		delete(t.busy, r.Key)
	}
	return err
}

func (t *transaction) isPurchase(request salestore.Request) bool {
	_, exists := t.rows[request.Key]
	return !exists && request.Action == salestore.Buy && request.Status == salestore.Pending
}

// write ends holds before it judges purchases, since a hold that MySQL will not release frees no stock.
func (t *transaction) write(ctx context.Context, l *ledger, id uint64, requests []salestore.Request) (err error) {
	var stored, others []salestore.Request
	for _, request := range requests {
		if _, exists := t.rows[request.Key]; exists {
			stored = append(stored, request)
		} else {
			others = append(others, request)
		}
	}
	t.changed, err = writeAccepted(ctx, t.judge(id, stored), l.setStatuses, t.keepHold)
	if err != nil {
		return err
	}
	t.added, err = writeAccepted(ctx, t.judge(id, others), l.add, t.withdraw)
	if err != nil {
		return err
	}
	t.listReservations(requests)
	return nil
}

// judge decides each request in turn, and returns the rows to write.
func (t *transaction) judge(id uint64, requests []salestore.Request) (written []row) {
	before := make(map[string]salestore.Status, len(requests))
	for _, request := range requests {
		before[request.Key] = t.rows[request.Key].Status
	}
	for _, request := range requests {
		if t.isPurchase(request) {
			t.buy(request.Reservation)
		} else if t.rows[request.Key].Status == salestore.Held && !t.busy[request.Key] {
			t.endHold(request)
		}
	}
	for key, status := range before {
		if r := t.rows[key]; r.Status != status {
			written = append(written, row{id, r})
		}
	}
	return written
}

func (t *transaction) buy(r salestore.Reservation) {
	overLimit := t.terms.Limit >= 0 && t.bought[r.User]+r.Quantity > t.terms.Limit
	if overLimit || r.Quantity > t.left() {
		t.overruled++
		t.surprised = true
		return
	}
	if t.terms.OpensAt < 0 || t.terms.OpensAt > t.now.UnixMilli() {
		t.overruled++
		return
	}
	r.Status, r.ExpiresAt = salestore.Held, t.now.Add(t.hold)
	t.rows[r.Key] = r
	t.tally.rows++
	t.tally.held += r.Quantity
	t.bought[r.User] += r.Quantity
}

func (t *transaction) endHold(request salestore.Request) {
	r := t.rows[request.Key]
	switch {
	case request.Action == salestore.Release || !t.now.Before(r.ExpiresAt):
		r.Status = salestore.Released
		t.bought[r.User] -= r.Quantity
	case request.Action == salestore.Confirm:
		r.Status = salestore.Confirmed
		t.tally.confirmed += r.Quantity
	default:
		return
	}
	t.tally.held -= r.Quantity
	t.rows[r.Key] = r
}

// keepHold undoes an endHold that MySQL has refused.
func (t *transaction) keepHold(r row, why error) {
	t.refused[r.Key] = why
	if r.Status == salestore.Confirmed {
		t.tally.confirmed -= r.Quantity
	} else {
		t.bought[r.User] += r.Quantity
	}
	t.tally.held += r.Quantity
	r.Status = salestore.Held
	t.rows[r.Key] = r.Reservation
}

// withdraw undoes a purchase that MySQL has refused.
func (t *transaction) withdraw(r row, why error) {
	t.refused[r.Key] = why
	t.tally.remove(r.Reservation)
	delete(t.rows, r.Key)
}

func (t *transaction) listReservations(requests []salestore.Request) {
	listed := make(map[string]bool, len(requests))
	for _, request := range requests {
		if listed[request.Key] {
			continue
		}
		listed[request.Key] = true
		r, exists := t.rows[request.Key]
		if !exists {
			r = salestore.Reservation{Key: request.Key, Status: salestore.Unknown}
		}
		t.reservations = append(t.reservations, r)
	}
}

// decided leaves out the busy and the refused keys, whose buyers would only ask again at once.
func (t *transaction) decided() []salestore.Reservation {
	if len(t.busy)+len(t.refused) == 0 {
		return t.reservations
	}
	return slices.DeleteFunc(slices.Clone(t.reservations), func(r salestore.Reservation) bool {
		return t.busy[r.Key] || t.refused[r.Key] != nil
	})
}
