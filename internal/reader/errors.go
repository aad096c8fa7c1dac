package reader

import (
	"context"
	"errors"
	"strconv"

	"freshet/internal/fill"
	"freshet/internal/source"
	"freshet/internal/view"
)

// Invalid is a request that can never be answered. Its text is fit to show to the client.
type Invalid string

func (e Invalid) Error() string { return string(e) }

// TooLarge is a request or a result that is past a limit. Its text is fit to show to the client.
type TooLarge string

func (e TooLarge) Error() string { return string(e) }

// ErrTooManyKeys is for a batch of more than MaxKeys.
var ErrTooManyKeys = TooLarge("a batch takes at most " + strconv.Itoa(MaxKeys) + " keys")

const errResultTooLarge = TooLarge("the rows are larger than 64 MiB; ask for fewer keys, or set a lower limit")

// invalidIfBad blames the request for a bad value, and leaves other errors as they are.
func invalidIfBad(subject string, err error) error {
	if view.IsBadValue(err) {
		return Invalid(subject + " " + err.Error())
	}
	return err
}

// isCallersFault tells the errors that say nothing of Freshet's health.
func isCallersFault(ctx context.Context, err error) bool {
	_, invalid := errors.AsType[Invalid](err)
	_, tooLarge := errors.AsType[TooLarge](err)
	return invalid || tooLarge || errors.Is(err, view.ErrUnknown) || errors.Is(err, view.ErrTooLarge) || ctx.Err() != nil
}

// isOnTheBoard reports whether status shows a failure's cause with no help from the reads that meet it.
func isOnTheBoard(err error) bool {
	_, broken := errors.AsType[*view.Broken](err)
	return broken || errors.Is(err, source.ErrRefused) || errors.Is(err, view.ErrNotBound) || errors.Is(err, fill.ErrDatabaseOff)
}
