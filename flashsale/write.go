package flashsale

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/go-sql-driver/mysql"
)

const (
	// giveWayAfter is how long a write may take while other work waits for its connection.
	giveWayAfter = 100 * time.Millisecond
	// codeCheckFailed is MySQL's error for a CHECK constraint, which has no SQLSTATE of its own.
	codeCheckFailed = 3819
)

// errGaveWay means that a write which seemed to wait for a lock was ended, so that other sales could have its connection.
var errGaveWay = errors.New("a write was waiting for a lock")

// refusalClasses begin the SQLSTATE of a bad value, a broken constraint and a trigger's SIGNAL.
var refusalClasses = []string{"22", "23", "45"}

// isRefusal reports whether MySQL has undone one statement for what a row holds. The transaction goes on.
func isRefusal(err error) bool {
	failure, ok := errors.AsType[*mysql.MySQLError](err)
	return ok && (failure.Number == codeCheckFailed || slices.Contains(refusalClasses, string(failure.SQLState[:2])))
}

func (l *ledger) insert(ctx context.Context, rows []row, ending string) error {
	if len(rows) == 0 {
		return nil
	}
	var args []any
	for _, r := range rows {
		args = append(args, r.saleID, r.Key, r.User, r.Quantity, string(r.Status), r.ExpiresAt.Format("2006-01-02 15:04:05.000"))
	}
	values := "(?,?,?,?,?,?)" + strings.Repeat(",(?,?,?,?,?,?)", len(rows)-1)
	return l.exec(ctx, "INSERT INTO "+l.reserved+" ("+reservationColumns+") VALUES "+values+ending, args...)
}

// setStatuses is for rows that the transaction has locked.
func (l *ledger) setStatuses(ctx context.Context, rows []row) error {
	return l.insert(ctx, rows, " ON DUPLICATE KEY UPDATE status = VALUES(status)")
}

func (l *ledger) add(ctx context.Context, rows []row) error { return l.insert(ctx, rows, "") }

// writeAccepted writes the rows that MySQL accepts, and returns them. It passes on the others, which it finds by halving:
// a foreign key may not know one user, a trigger may guard one row, or someone may just have added one key.
func writeAccepted(ctx context.Context, rows []row, write func(context.Context, []row) error, refused func(row, error)) ([]row, error) {
	err := write(ctx, rows)
	if !isRefusal(err) {
		return rows, err
	}
	if len(rows) == 1 {
		refused(rows[0], mysqlError{err})
		return nil, nil
	}
	half := len(rows) / 2
	first, err := writeAccepted(ctx, rows[:half], write, refused)
	if err != nil {
		return nil, err
	}
	second, err := writeAccepted(ctx, rows[half:], write, refused)
	return slices.Concat(first, second), err
}

// writeOrGiveWay runs a write that may run into another transaction's gap lock. MySQL has no NOWAIT for that, and its
// shortest timeout is a second, so the statement is killed if it is slow while other work waits for the connection.
// It must not commit: a kill would end the commit's wait for a replica.
func (s *sale) writeOrGiveWay(l *ledger, write func() error) error {
	written, killed := make(chan struct{}), make(chan bool, 1)
	go func() { killed <- s.killIfInTheWay(l.connectionID, written) }()
	err := recovering(write)
	close(written)
	if <-killed {
		return errGaveWay
	}
	return err
}

func (s *sale) killIfInTheWay(connectionID uint64, written <-chan struct{}) bool {
	for {
		select {
		case <-written:
			return false
		case <-time.After(giveWayAfter):
		}
		if s.pool.isWanted(s.lane) {
			_ = s.useDeskConnection(func(l *ledger) error { return l.exec(s.ctx, fmt.Sprint("KILL QUERY ", connectionID)) })
			return true
		}
	}
}
