package flashsale

import (
	"context"
	"time"

	"freshet/flashsale/salestore"
)

const (
	rowsAtOnce         = 1000
	reservationColumns = "sale_id, request_id, user_id, quantity, status, expires_at"
)

// tally is a sale's reservations in MySQL: how many there are, and their units.
type tally struct{ rows, held, confirmed int64 }

func (t *tally) remove(r salestore.Reservation) {
	t.rows--
	if r.Status == salestore.Held {
		t.held -= r.Quantity
	}
	if r.Status == salestore.Confirmed {
		t.confirmed -= r.Quantity
	}
}

// book is what MySQL last said of a sale, and what the settler has written since.
type book struct {
	terms salestore.Terms
	tally tally
}

func (b *book) left() int64 { return b.terms.Total - b.tally.held - b.tally.confirmed }

// row is a reservation with its sale.
type row struct {
	saleID uint64
	salestore.Reservation
}

// claim names a desk's lock and the connection that should have it.
type claim struct {
	lockName string
	holder   uint64
}

// millis is SQL for a UTC time in Unix milliseconds.
func millis(time string) string {
	return "TIMESTAMPDIFF(MICROSECOND, '1970-01-01', " + time + ") DIV 1000"
}

// unpadded is SQL for a name without the spaces at its end, if its collation ignores them. A row that was
// written by hand as 'ann ' is then ann's in Redis, as it is in MySQL.
func unpadded(column string) string {
	return "IF(" + column + " = RTRIM(" + column + "), RTRIM(" + column + "), " + column + ")"
}

// terms also reads MySQL's clock, and fails unless the desk is still this settler's. With a locking clause it begins a transaction.
func (l *ledger) terms(ctx context.Context, id uint64, desk claim, locking string) (terms salestore.Terms, now time.Time, err error) {
	query := "SELECT total, COALESCE(per_user_limit, -1), IF(started, 0, COALESCE(GREATEST(0, " + millis("starts_at") + "), -1)), " +
		millis("UTC_TIMESTAMP(3)") + ", IS_USED_LOCK(?) <=> ? FROM " + l.sales + " WHERE id = ?"
	if locking != "" {
		query = "BEGIN;" + query + " " + locking
	}
	terms.Total = -1
	var clock int64
	holdsDesk := true
	err = l.query(ctx, query, []any{desk.lockName, desk.holder, id}, nil, &terms.Total, &terms.Limit, &terms.OpensAt, &clock, &holdsDesk)
	if err == nil && !holdsDesk {
		err = errDeskLost
	}
	return terms, time.UnixMilli(clock).UTC(), err
}

// sum counts a status that Freshet does not know as confirmed: only a release gives stock back.
func (l *ledger) sum(ctx context.Context, id uint64) (t tally, err error) {
	err = l.query(ctx, "SELECT COUNT(*), COALESCE(SUM(IF(status = 'held', quantity, 0)), 0),"+
		" COALESCE(SUM(IF(status IN ('held', 'released'), 0, quantity)), 0) FROM "+l.reserved+" WHERE sale_id = ?",
		[]any{id}, nil, &t.rows, &t.held, &t.confirmed)
	return t, err
}

// sumTaken is the one number that a purchase depends on. It reads the same rows as sum, in less time.
func (l *ledger) sumTaken(ctx context.Context, id uint64) (units int64, err error) {
	err = l.query(ctx, "SELECT COALESCE(SUM(quantity), 0) FROM "+l.reserved+" WHERE sale_id = ? AND status <> 'released'",
		[]any{id}, nil, &units)
	return units, err
}

// sumByUser returns the units that each of the users has.
func (l *ledger) sumByUser(ctx context.Context, id uint64, users []any) (map[string]int64, error) {
	bought := map[string]int64{}
	var user string
	var units int64
	err := l.query(ctx, "SELECT "+unpadded("user_id")+", SUM(quantity) FROM "+l.reserved+
		" WHERE user_id IN "+placeholders(len(users))+" AND sale_id = ? AND status <> 'released' GROUP BY user_id",
		append(users, id), func() { bought[user] = units }, &user, &units)
	return bought, err
}

func (l *ledger) read(ctx context.Context, id uint64, desk claim) (b book, err error) {
	b.terms, _, err = l.terms(ctx, id, desk, "")
	if err == nil && b.terms.Total >= 0 {
		b.tally, err = l.sum(ctx, id)
	}
	return b, err
}

func (l *ledger) selectRows(ctx context.Context, before, where string, args ...any) (found []row, err error) {
	var r row
	var expiresAt int64
	query := before + "SELECT sale_id, " + unpadded("request_id") + ", " + unpadded("user_id") + ", quantity," +
		" CASE status WHEN 'held' THEN 'held' WHEN 'released' THEN 'released' ELSE 'confirmed' END," +
		" COALESCE(" + millis("expires_at") + ", 0) FROM " + l.reserved + " WHERE " + where
	err = l.query(ctx, query, args, func() {
		r.ExpiresAt = time.UnixMilli(expiresAt).UTC()
		found = append(found, r)
	}, &r.saleID, &r.Key, &r.User, &r.Quantity, &r.Status, &expiresAt)
	return found, err
}

// reservations returns the next page of a sale's reservations, in the order of their keys.
func (l *ledger) reservations(ctx context.Context, id uint64, after string) (page []salestore.Reservation, err error) {
	rows, err := l.selectRows(ctx, "", "sale_id = ? AND request_id > ? ORDER BY request_id LIMIT ?", id, after, rowsAtOnce)
	for _, r := range rows {
		page = append(page, r.Reservation)
	}
	return page, err
}
