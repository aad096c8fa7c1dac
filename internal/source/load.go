package source

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"freshet/internal/health"
	"freshet/internal/position"
	"freshet/internal/protocol"
)

// ErrSchemaChanged means that a load met other tables than those it was written for.
var ErrSchemaChanged = errors.New("the table's definition has changed")

// ErrOverflow is what a RowFunc returns to end a load at once, because there is no memory for its rows.
var ErrOverflow = errors.New("the rows do not fit in memory together")

// Moment bounds when a load saw its rows: Lo <= its snapshot <= Hi.
type Moment struct {
	Timeline position.Timeline
	Lo, Hi   position.Position
	// At is a time when the source had nothing that the rows lack.
	At time.Time
	// Doubtful loads may lack an XA commit at or below Lo, which MariaDB logs well before it shows.
	Doubtful bool
}

// Evidence describes a load for protocol.Decide.
func (m Moment) Evidence() protocol.Evidence {
	return protocol.Evidence{Timeline: m.Timeline, Lo: m.Lo, Hi: m.Hi, TakenAt: m.At, Doubtful: m.Doubtful}
}

// RowFunc takes a row of one of a load's statements. The values last until it returns.
type RowFunc func(statement int, values []sql.RawBytes) error

// timeoutGrace lets the server give up on a load first. A connection that is only closed goes on counting against its limit.
const timeoutGrace = 200 * time.Millisecond

// mostUnwantedBytes is how much of a load that has overflowed is read and thrown away, to keep its connection.
const mostUnwantedBytes = 16 << 20

// Load runs SELECTs on the tables, between two readings of the position.
func (s *Source) Load(ctx context.Context, tables []*Table, selects []string, row RowFunc) (moment Moment, err error) {
	ctx, cancel := context.WithTimeout(ctx, s.timeout+timeoutGrace)
	defer cancel()
	err = s.withConnection(ctx, s.connections.loads, func(conn *sql.Conn, identity *Identity) error {
		moment, err = s.load(ctx, conn, identity, tables, selects, row)
		return err
	})
	return moment, err
}

// refusedLoad tells a load that must not be used from a server that has failed.
func refusedLoad(err error) bool {
	return errors.Is(err, ErrSchemaChanged) || errors.Is(err, ErrBehind) || errors.Is(err, ErrBadRow)
}

// IsOutOfSortMemory reports whether a SELECT failed because sort_buffer_size is too small for its rows.
func IsOutOfSortMemory(err error) bool {
	const outOfSortMemory = 1038
	return hasCode(err, outOfSortMemory)
}

// Scan is Load with no time limit, for a SELECT of a whole table.
func (s *Source) Scan(ctx context.Context, tables []*Table, query string, row RowFunc) (Moment, error) {
	conn, err := s.connections.fresh.Conn(ctx)
	if err != nil {
		return Moment{}, s.explain(err)
	}
	defer conn.Close()
	if _, err := conn.ExecContext(ctx, "SET /*!80000 max_execution_time */ /*M! max_statement_time */ = 0"); err != nil {
		return Moment{}, s.explain(err)
	}
	moment, err := s.load(ctx, conn, s.Identity(), tables, []string{query}, row)
	return moment, s.explain(err)
}

func (s *Source) load(
	ctx context.Context, conn *sql.Conn, identity *Identity, tables []*Table, selects []string, row RowFunc,
) (Moment, error) {
	if err := s.requireSound(identity); err != nil {
		return Moment{}, err
	}
	moment := Moment{Timeline: identity.Timeline, At: time.Now()}
	var opening record
	var statements []string
	if identity.MariaDB() {
		var err error
		opening, moment.Doubtful, err = awaitVisible(ctx, conn, identity.readExecuted())
		if err != nil {
			return Moment{}, err
		}
		statements = slices.Concat([]string{"START TRANSACTION WITH CONSISTENT SNAPSHOT"}, selects, []string{"COMMIT"})
	} else {
		statements = slices.Concat([]string{identity.readExecuted()}, selects)
	}
	statements = append(statements, readOwned, identity.readExecuted())
	for _, table := range tables {
		statements = append(statements, table.Name.showCreate())
	}

	ctx, abandon := context.WithCancel(ctx)
	defer abandon()
	results := send(ctx, conn, statements...)
	defer results.close()
	if !identity.MariaDB() {
		opening = results.first()
	}
	s.verify(results, identity, opening.at(0))
	var rowErr error
	unwanted := 0
	for i := range selects {
		results.each(func(values []sql.RawBytes) error {
			if rowErr == nil { // judged after the definitions, whose change would explain it
				rowErr = row(i, values)
			}
			if errors.Is(rowErr, ErrOverflow) {
				for _, value := range values {
					unwanted += len(value)
				}
			}
			if unwanted > mostUnwantedBytes {
				abandon() // closing the results would otherwise read all the rest
				return rowErr
			}
			return nil
		})
	}
	lo, hi := results.set(identity, opening.at(1)), results.set(identity, logged(results.first(), results.first()))
	changed := false
	for _, table := range tables {
		changed = definition(results.first()) != table.definition || changed
	}
	if err := results.close(); err != nil {
		return Moment{}, err
	}
	if changed {
		return Moment{}, ErrSchemaChanged
	}
	moment.Lo, moment.Hi = position.Of(lo), position.Of(hi)
	if s.primary != nil {
		moment.At = s.FreshAt(identity.Timeline, lo)
		if time.Since(moment.At) > s.maxStaleness {
			return Moment{}, ErrBehind
		}
	}
	return moment, rowFailure(rowErr)
}

// Shows reports whether readers surely see all that is logged up to a position. It may be wrong in saying no.
func (s *Source) Shows(ctx context.Context, at position.Position) bool {
	if identity := s.Identity(); identity == nil || !identity.MariaDB() {
		return position.Of(s.LastSample().Executed) >= at
	}
	const patience = 100 * time.Millisecond
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	err := s.withConnection(ctx, s.connections.helper, func(conn *sql.Conn, identity *Identity) error {
		_, _, err := awaitVisible(ctx, conn, identity.readExecuted()) // all that is logged by now
		return err
	})
	return err == nil
}

// awaitVisible reads MariaDB's position, then waits until a snapshot would hold all of it. The snapshot's
// own coordinates count only when they lie between two readings of the binlog's end.
func awaitVisible(ctx context.Context, conn *sql.Conn, readLo string) (opening record, doubtful bool, err error) {
	const readEnd, readSnapshot = "SHOW MASTER STATUS", "SHOW STATUS LIKE 'binlog_snapshot_%'"
	results := send(ctx, conn, readLo, readEnd, "XA RECOVER", readSnapshot, readEnd)
	opening, end := results.first(), results.first()
	doubtful = len(results.all()) > 0
	for pause := time.Duration(0); ; pause = min(2*pause+50*time.Microsecond, 20*time.Millisecond) {
		status, later := results.variables(), results.first()
		if err := results.close(); err != nil {
			return record{}, false, err
		}
		snapshot := coordinates(status["binlog_snapshot_file"], status["binlog_snapshot_position"])
		if coordinates(end.at(0), end.at(1)) <= snapshot && snapshot <= coordinates(later.at(0), later.at(1)) {
			return opening, doubtful, nil
		}
		if health.Pause(ctx, pause) != nil {
			return record{}, false, ErrBehind
		}
		results = send(ctx, conn, readSnapshot, readEnd)
	}
}

// coordinates is text that sorts as places in the binlog do.
func coordinates(file, offset string) string {
	number, _ := strconv.ParseUint(offset, 10, 64)
	return fmt.Sprintf("%04d%s%020d", len(file), file, number)
}
