package source

import (
	"context"
	"errors"
	"fmt"

	"github.com/go-sql-driver/mysql"

	"freshet/internal/health"
)

// ErrBadRow wraps the error of a RowFunc.
var ErrBadRow = errors.New("a row holds a value that Freshet cannot read")

// rowFailure leaves alone the failure of a server that a RowFunc had to ask.
func rowFailure(err error) error {
	if _, explained := errors.AsType[*health.Problem](err); err == nil || explained {
		return err
	}
	return fmt.Errorf("%w: %w", ErrBadRow, err)
}

// Failure is why a load failed.
type Failure int

// The kinds of failure.
const (
	// Unreachable is the server's, the network's or the account's fault, whatever the statement.
	Unreachable Failure = iota
	// NoConnection means that the server or the account is at one of its limits.
	NoConnection
	// TooSlow means that the statement ran out of time, by its own work or in waiting for a lock.
	TooSlow
	// Refused means that the server answered the statement with an error.
	Refused
	// BadRow means that a row arrived, but could not be read.
	BadRow
)

// FailureOf also returns the server's number for the error, or zero.
func FailureOf(err error) (failure Failure, number uint16) {
	if refusal, ok := errors.AsType[*mysql.MySQLError](err); ok {
		number = refusal.Number
	}
	switch {
	case errors.Is(err, ErrBadRow):
		return BadRow, number
	case atConnectionLimit(err):
		return NoConnection, number
	case hasCode(err, codeTimedOut, codeTimedOutMariaDB, codeLockWait), errors.Is(err, context.DeadlineExceeded):
		return TooSlow, number
	case MayBeSchema(err):
		return Refused, number
	default:
		return Unreachable, number
	}
}

func atConnectionLimit(err error) bool {
	const serverIsFull, userIsFull, accountIsAtItsLimit = 1040, 1203, 1226
	return hasCode(err, serverIsFull, userIsFull, accountIsAtItsLimit)
}
