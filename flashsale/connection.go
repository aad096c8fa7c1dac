package flashsale

import (
	"context"
	"crypto/sha256"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/go-sql-driver/mysql"

	"freshet/internal/column"
	"freshet/internal/config"
	"freshet/internal/health"
	"freshet/internal/source"
)

const (
	// silenceLimit is the wait_timeout below. It frees the locks of a settler that is frozen or cut off.
	silenceLimit = 3 * time.Second
	ledgerSetup  = `SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED;
SET sql_mode = 'STRICT_ALL_TABLES', wait_timeout = 3, innodb_lock_wait_timeout = 1, lock_wait_timeout = 1,
/*!80000 max_execution_time */ /*M! max_statement_time */ = 0; SELECT CONNECTION_ID()`
	// answerLimit ends the wait on a link that has gone dead.
	answerLimit = 8 * time.Second

	codeLockWait, codeDeadlock, codeNoWait = 1205, 1213, 3572
)

// ledger is one connection to the sales' tables.
type ledger struct {
	conn         *sql.Conn
	connectionID uint64
	idleSince    time.Time

	sales, reserved string
	hold            time.Duration
}

func openLedger(ctx context.Context, db *sql.DB, settings *config.Sales) (*ledger, error) {
	ctx, cancel := context.WithTimeout(ctx, answerLimit)
	defer cancel()
	conn, err := db.Conn(ctx)
	if err != nil {
		return nil, err
	}
	sales, reserved := settings.Tables()
	l := &ledger{conn: conn, sales: quoteTable(sales), reserved: quoteTable(reserved), hold: settings.Hold}
	err = l.query(ctx, ledgerSetup, nil, nil, &l.connectionID)
	if err != nil {
		l.close()
		return nil, err
	}
	return l, nil
}

func quoteTable(name string) string {
	database, table, _ := strings.Cut(name, ".")
	return column.Quote(database) + "." + column.Quote(table)
}

// lockName is the table's and not the deployment's, so that no two deployments settle one sale.
func lockName(settings *config.Sales, desk int) string {
	_, reserved := settings.Tables()
	hash := sha256.Sum256([]byte(strings.ToLower(reserved)))
	return fmt.Sprintf("freshet sales %x %d", hash[:16], desk)
}

// close ends the connection, and with it the lock and any transaction.
func (l *ledger) close() {
	_ = l.conn.Raw(func(any) error { return driver.ErrBadConn })
	_ = l.conn.Close()
}

// checkColumns makes sure that MySQL tells keys and users apart as Redis does.
func (l *ledger) checkColumns(ctx context.Context, settings *config.Sales) error {
	_, reserved := settings.Tables()
	database, table, _ := strings.Cut(reserved, ".")
	var fit int
	err := l.query(ctx, `SELECT COUNT(*) FROM information_schema.columns WHERE table_schema = ? AND table_name = ?
		AND column_name IN ('request_id', 'user_id') AND collation_name LIKE 'utf8mb4%bin' AND character_maximum_length >= ?`,
		[]any{database, table, maxNameLength}, nil, &fit)
	if err == nil && fit != 2 {
		err = &health.Problem{
			Cause: "sales.dsn sees no table " + reserved + " whose request_id and user_id are VARCHAR(64) COLLATE utf8mb4_bin",
			Fix:   "create the sales' tables and grant them as the manual shows",
		}
	}
	return err
}

// query scans each row into the targets, and then calls row if there is one.
func (l *ledger) query(ctx context.Context, query string, args []any, row func(), targets ...any) error {
	ctx, cancel := context.WithTimeout(ctx, answerLimit)
	defer cancel()
	rows, err := l.conn.QueryContext(ctx, query, args...)
	if err != nil {
		return err
	}
	defer rows.Close()
	for rows.Next() {
		if err := rows.Scan(targets...); err != nil {
			return err
		}
		if row != nil {
			row()
		}
	}
	return errors.Join(rows.Err(), rows.Close())
}

func (l *ledger) exec(ctx context.Context, statements string, args ...any) error {
	ctx, cancel := context.WithTimeout(ctx, answerLimit)
	defer cancel()
	_, err := l.conn.ExecContext(ctx, statements, args...)
	return err
}

// requireWritable lets go of a source that a switchover has left behind.
func (l *ledger) requireWritable(ctx context.Context) error {
	var readOnly string
	err := l.query(ctx, "SELECT @@read_only", nil, nil, &readOnly)
	if err == nil && source.IsOn(readOnly) {
		err = &health.Problem{Cause: "sales.dsn leads to a read-only server", Fix: "point sales.dsn at the primary", Passing: true}
	}
	return err
}

// placeholders is a list for IN.
func placeholders(count int) string { return "(?" + strings.Repeat(",?", count-1) + ")" }

func asArguments(ids []uint64) []any {
	args := make([]any, len(ids))
	for i, id := range ids {
		args[i] = id
	}
	return args
}

// isConflict reports whether another transaction was in the way, so that nothing was written and a later try may work.
func isConflict(err error) bool {
	refused, ok := errors.AsType[*mysql.MySQLError](err)
	if !ok {
		return errors.Is(err, errGaveWay)
	}
	return refused.Number == codeLockWait || refused.Number == codeDeadlock || refused.Number == codeNoWait
}

func explain(err error) error {
	if _, explained := errors.AsType[*health.Problem](err); err == nil || explained || errors.Is(err, context.Canceled) {
		return err
	}
	return &health.Problem{
		Cause: "sales cannot be settled: " + err.Error(), Passing: true, Err: err,
		Fix: "check that sales.dsn reaches the primary, and has the tables and grants that the manual shows; Freshet keeps trying",
	}
}
