package flashsale

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"freshet/flashsale/salestore"
	"freshet/internal/health"
	"freshet/internal/protocol"
)

const (
	sweepEvery = 200 * time.Millisecond
	// longestSweepPause finds the holds that were written with the binlog off.
	longestSweepPause = 10 * time.Second
	expiryPart        = "sale expiry"
	// expiryFailsFor is how long sweeps must keep failing to be a problem.
	expiryFailsFor = 2 * time.Second
	// isDue is SQL for a hold that has run out.
	isDue = "status = 'held' AND expires_at <= UTC_TIMESTAMP(3)"
)

// sweeper ends holds on time. It asks MySQL when the next one ends, so a sale needs no attention for merely having holds.
type sweeper struct {
	settler      *settler
	dueAt        time.Time
	epochSum     protocol.Epoch
	failingSince time.Time
	// refusing are the sales with a hold that MySQL would not release. They end their own, so that no other waits.
	refusing map[uint64]bool
}

func (w *sweeper) sweep() error {
	err := recovering(w.releaseIfDue)
	switch {
	case err == nil:
		w.failingSince = time.Time{}
	case w.failingSince.IsZero():
		w.failingSince = time.Now()
	case time.Since(w.failingSince) > expiryFailsFor && w.settler.isAlive():
		kind, _ := troubleOf(mysqlError{err})
		problem := &health.Problem{Cause: "holds cannot be released: " + err.Error(), Fix: kind.fix, Passing: true}
		w.settler.Board.NoteFor(expiryPart, problem, troubleLasts)
	}
	return err
}

func (w *sweeper) releaseIfDue() error {
	s := w.settler
	ours := s.salesOfHeldDesks()
	if ours == "" {
		return nil
	}
	epochSum, fresh := s.watchReservations()
	changed := s.holdsChanged.Swap(false)
	if !changed && fresh && epochSum == w.epochSum && time.Now().Before(w.dueAt) {
		return nil
	}
	w.epochSum, w.dueAt = epochSum, time.Time{}

	var wait time.Duration
	err := s.useDeskConnection(func(l *ledger) (err error) {
		wait, err = l.untilNextExpiry(s.ctx, ours)
		return err
	})
	if err != nil {
		return err
	}
	if wait > 0 {
		w.dueAt = time.Now().Add(wait)
		return nil
	}
	return w.release(ours)
}

// salesOfHeldDesks is a condition in SQL, or empty if the settler has no desk.
func (s *settler) salesOfHeldDesks() string {
	var held []string
	for desk := range desks {
		if s.held[desk].Load() {
			held = append(held, fmt.Sprint(desk))
		}
	}
	if len(held) == 0 {
		return ""
	}
	return fmt.Sprintf("sale_id MOD %d IN (%s)", desks, strings.Join(held, ", "))
}

// release ends the holds of many sales in one transaction, which leaves their counters to be rebuilt at their next request.
// A sale that has buyers, or is too large to rebuild lightly, ends its own and keeps its counters.
func (w *sweeper) release(ours string) error {
	s := w.settler
	var isLarge map[uint64]bool
	err := s.pool.use(s.ctx, slowLane, func(l *ledger) (err error) {
		isLarge, err = l.salesWithDueHolds(s.ctx, ours)
		return err
	})
	if err != nil {
		return err
	}
	maps.DeleteFunc(w.refusing, func(id uint64, _ bool) bool {
		_, due := isLarge[id]
		return !due
	})
	var quiet []uint64
	for id, large := range isLarge {
		if large || w.refusing[id] || s.isAttended(id) {
			s.notice(id, holdsDue)
		} else {
			quiet = append(quiet, id)
		}
	}
	slices.Sort(quiet)
	for ids := range slices.Chunk(quiet, rowsAtOnce) {
		err = errors.Join(err, w.releaseTogether(ids))
	}
	return err
}

func (w *sweeper) releaseTogether(ids []uint64) error {
	s := w.settler
	for {
		var rows []row
		err := s.pool.use(s.ctx, slowLane, func(l *ledger) (err error) {
			rows, err = l.lockDueHolds(s.ctx, ids)
			if err != nil {
				return err
			}
			for i := range rows {
				rows[i].Status = salestore.Released
			}
			rows, err = writeAccepted(s.ctx, rows, l.setStatuses, func(r row, _ error) { w.refusing[r.saleID] = true })
			if err != nil {
				return err
			}
			return l.exec(s.ctx, "COMMIT")
		})
		for _, released := range rows { // also after an error, since only the commit's reply may have been lost
			s.notice(released.saleID, holdsReleased)
		}
		if err != nil {
			return err
		}
		s.metrics.settled.WithLabelValues(string(salestore.Released)).Add(float64(len(rows)))
		if len(rows) < rowsAtOnce {
			return nil
		}
	}
}

func (l *ledger) untilNextExpiry(ctx context.Context, ours string) (time.Duration, error) {
	microseconds := longestSweepPause.Microseconds()
	err := l.query(ctx, "SELECT COALESCE(TIMESTAMPDIFF(MICROSECOND, UTC_TIMESTAMP(3), expires_at), 0) FROM "+l.reserved+
		" WHERE status = 'held' AND "+ours+" ORDER BY expires_at LIMIT 1", nil, nil, &microseconds)
	return time.Duration(min(max(microseconds, 0), longestSweepPause.Microseconds())) * time.Microsecond, err
}

// salesWithDueHolds counts a sale whose row has been deleted as small, since it has no counters to keep.
func (l *ledger) salesWithDueHolds(ctx context.Context, ours string) (isLarge map[uint64]bool, err error) {
	isLarge = map[uint64]bool{}
	var id uint64
	var large bool
	err = l.query(ctx, "SELECT sale_id, (SELECT 1 FROM "+l.reserved+" r WHERE r.sale_id = due.sale_id LIMIT ?, 1) IS NOT NULL"+
		" AND EXISTS (SELECT 1 FROM "+l.sales+" s WHERE s.id = due.sale_id)"+
		" FROM (SELECT DISTINCT sale_id FROM "+l.reserved+" WHERE "+isDue+" AND "+ours+") due",
		[]any{rowsAtOnce}, func() { isLarge[id] = large }, &id, &large)
	return isLarge, err
}

// lockDueHolds begins a transaction. It needs no lock on the sales' rows, since a release cannot oversell.
func (l *ledger) lockDueHolds(ctx context.Context, ids []uint64) ([]row, error) {
	return l.selectRows(ctx, "BEGIN;", "sale_id IN "+placeholders(len(ids))+" AND "+isDue+" LIMIT ? FOR UPDATE SKIP LOCKED",
		append(asArguments(ids), rowsAtOnce)...)
}

// dueHolds returns a request for each, and settling any request ends a hold that has run out.
func (l *ledger) dueHolds(ctx context.Context, id uint64) (requests []salestore.Request, err error) {
	rows, err := l.selectRows(ctx, "", "sale_id = ? AND "+isDue+" ORDER BY expires_at LIMIT ?", id, rowsAtOnce)
	for _, due := range rows {
		requests = append(requests, salestore.Request{Action: salestore.Look, Key: due.Key})
	}
	return requests, err
}
