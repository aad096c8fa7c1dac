package fill

import (
	"errors"
	"fmt"

	"freshet/internal/health"
	"freshet/internal/source"
)

// fixes are for the errors that Freshet itself gives. Their words are safe to send to a client.
var fixes = map[error]string{
	ErrDatabaseOff: "run: freshet db on",
	ErrBreakerOpen: "mend what makes the view's loads fail; they are tried again every 2 seconds",
	ErrOverloaded: "look for a lock or a slow SELECT in MySQL's process list; with none, run `freshet warm`, " +
		"or raise MySQL's max_connections, loads.concurrent or loads.per_second",
	ErrNoMemory:             "ask for smaller pages or batches, or run more API processes",
	source.ErrBehind:        "check the replica's lag, and that clients send only tokens from this database",
	source.ErrSchemaChanged: "wait until the table has stopped being altered",
}

// ownError returns the one of those that err is, or nil.
func ownError(err error) error {
	for own := range fixes {
		if errors.Is(err, own) {
			return own
		}
	}
	return nil
}

func isPanic(err error) bool {
	_, panicked := errors.AsType[*health.Panic](err)
	return panicked
}

// keyMayCause reports whether a load may have failed because of one key's rows.
func keyMayCause(err error) bool {
	if err == nil || ownError(err) != nil {
		return false
	}
	failure, _ := source.FailureOf(err)
	return isPanic(err) || failure == source.TooSlow || failure == source.Refused || failure == source.BadRow
}

// serverMayCause reports whether a load may have failed because the server is in trouble.
func serverMayCause(err error) bool {
	if ownError(err) != nil || isPanic(err) || errors.Is(err, source.ErrOverflow) {
		return false
	}
	failure, _ := source.FailureOf(err)
	return failure != source.Refused && failure != source.BadRow
}

// Cause says why a load failed, in words for a client. The error's own could hold SQL, an address or an account.
func Cause(err error) string {
	if own := ownError(err); own != nil {
		return own.Error()
	}
	switch failure, number := source.FailureOf(err); failure {
	case source.TooSlow:
		return "the database did not answer within loads.timeout"
	case source.NoConnection:
		return fmt.Sprintf("the database has no connection to spare (error %d)", number)
	case source.Refused:
		return fmt.Sprintf("the database refused the SELECT (error %d)", number)
	case source.BadRow:
		return source.ErrBadRow.Error()
	default:
		return "the database did not answer"
	}
}

// Explain describes what a failed load has led to, for an operator.
func Explain(effect string, err error) *health.Problem {
	if own := ownError(err); own != nil {
		return &health.Problem{Cause: effect + ": " + own.Error(), Fix: fixes[own]}
	}
	underlying := health.AsProblem(err)
	problem := &health.Problem{Cause: effect + ": " + underlying.Cause, Fix: underlying.Fix}
	switch failure, _ := source.FailureOf(err); {
	case isPanic(err):
		problem.Fix = "report it, with the stack trace from the log"
	case failure == source.TooSlow:
		problem.Cause = effect + ": " + Cause(err)
		problem.Fix = "look for a lock on the view's tables in MySQL's process list, and run `freshet check` for a missing index; " +
			"if the SELECT needs the time, raise loads.timeout"
	case failure == source.Refused, failure == source.BadRow:
		problem.Fix = "correct the view or the rows that the error names; `freshet explain VIEW KEY` repeats a key's load"
	}
	return problem
}
