package flashsale

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/valyala/fasthttp"

	"freshet/flashsale/salestore"
	"freshet/internal/health"
	"freshet/internal/listener"
)

const (
	// troubleLasts is how long a sale stays a problem after its last 503.
	troubleLasts = 10 * time.Second
	// salesNamed bounds the sales that one problem names.
	salesNamed = 10
)

// trouble is a reason for which buyers get 503. Each is one part on the health board, however many sales have it.
type trouble struct{ part, cause, fix string }

var (
	lockTrouble = &trouble{
		"sale locks", "an open transaction in MySQL has locked the sale's row or its reservations",
		"commit or end that transaction; information_schema.innodb_trx lists the open ones",
	}
	mysqlTrouble = &trouble{
		"sale writes", "MySQL has failed the sale's transaction",
		"mend what MySQL's error names, on the server of sales.dsn; buyers can then send the same request again",
	}
	redisTrouble = &trouble{
		"sale counters", "Redis has failed a call for the sale",
		"check the Redis node that has the sale's key; buyers can then send the same request again",
	}
	rebuildTrouble = &trouble{
		"sale rebuilds", "the sale's counters are being rebuilt from MySQL",
		"wait for the rebuild; if it recurs, stop Redis from evicting the sale, and edit its reservations less often",
	}
	settlerTrouble = &trouble{
		"sale settlers", "the sale's settler has not answered in time",
		"mend any other problem of sales first; with none, look for a transaction that locks the sale, or an overloaded MySQL",
	}
	refusalTrouble = &trouble{
		"sale refusals", "a constraint or trigger in MySQL refuses the reservation",
		"send only users and quantities that the reservations table accepts, or loosen what MySQL's error names",
	}
	panicTrouble = &trouble{"sale faults", "Freshet has a fault of its own", "report this text as a bug; Freshet keeps trying the sale"}
)

// mysqlError marks an error as MySQL's, and not Redis's.
type mysqlError struct{ error }

func (e mysqlError) Unwrap() error { return e.error }

var (
	errRebuilding = errors.New("a rebuild is under way")
	errRowLocked  = errors.New("the reservation's row is locked")
)

// troubleOf returns the kind of an error and, where they add something, the error's own words.
func troubleOf(err error) (kind *trouble, detail string) {
	fault, panicked := errors.AsType[*health.Panic](err)
	_, fromMySQL := errors.AsType[mysqlError](err)
	switch {
	case panicked:
		return panicTrouble, fmt.Sprint(fault.Value, "\n", fault.Stack)
	case isConflict(err), errors.Is(err, errRowLocked):
		return lockTrouble, ""
	case errors.Is(err, errRebuilding):
		return rebuildTrouble, ""
	case errors.Is(err, errUnsettled), errors.Is(err, errDeskLost), errors.Is(err, salestore.ErrSaleUnready),
		errors.Is(err, salestore.ErrTurnLost):
		return settlerTrouble, ""
	case isRefusal(err):
		return refusalTrouble, err.Error()
	case fromMySQL:
		return mysqlTrouble, err.Error()
	}
	return redisTrouble, health.AsProblem(err).Cause
}

// unavailable notes that a buyer gets 503, and returns that reply.
func (c *counter) unavailable(request salestore.Request, err error) error {
	kind, _ := troubleOf(err)
	if settler := c.settlerOf(c.id); settler != nil && kind == settlerTrouble {
		err = settler.obstacleOr(c.id, request.Key, err)
	}
	kind = c.troubles.note(c.id, err)
	return &listener.Problem{Status: fasthttp.StatusServiceUnavailable, Detail: kind.cause + "; send the same request again"}
}

// troubles tells the health board which sales are failing their buyers.
type troubles struct {
	board *health.Board

	mu sync.Mutex
	// failedAt has one sale more than a problem names, to show that there are more.
	failedAt map[*trouble]map[uint64]time.Time
}

func newTroubles(board *health.Board) *troubles {
	return &troubles{board: board, failedAt: map[*trouble]map[uint64]time.Time{}}
}

func (t *troubles) note(id uint64, err error) *trouble {
	kind, detail := troubleOf(err)
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.failedAt[kind] == nil {
		t.failedAt[kind] = map[uint64]time.Time{}
	}
	sales := t.failedAt[kind]
	maps.DeleteFunc(sales, func(_ uint64, at time.Time) bool { return time.Since(at) > troubleLasts })
	_, known := sales[id]
	if known || len(sales) <= salesNamed {
		sales[id] = time.Now()
	}
	t.board.NoteFor(kind.part, kind.problem(slices.Sorted(maps.Keys(sales)), detail), troubleLasts)
	return kind
}

func (kind *trouble) problem(ids []uint64, detail string) *health.Problem {
	var names []string
	for _, id := range ids[:min(len(ids), salesNamed)] {
		names = append(names, fmt.Sprint("sale ", id))
	}
	if len(ids) > salesNamed {
		names = append(names, "and more")
	}
	cause := "buyers of " + strings.Join(names, ", ") + " get 503: " + kind.cause
	if detail != "" {
		cause += " (" + detail + ")"
	}
	return &health.Problem{Cause: cause, Fix: kind.fix, Passing: true}
}
