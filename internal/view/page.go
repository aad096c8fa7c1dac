package view

import (
	"context"
	"encoding/base64"
	"errors"
	"strings"

	"freshet/internal/collation"
	"freshet/internal/column"
)

// BadValue is a fault in what a client sent. Its text is safe to send back.
type BadValue struct{ error }

// AsBadValue marks an error as the client's fault.
func AsBadValue(err error) error { return &BadValue{err} }

// IsBadValue reports whether err is a *BadValue.
func IsBadValue(err error) bool {
	_, bad := errors.AsType[*BadValue](err)
	return bad
}

// judged tells text that the column cannot hold from a server that could not be asked.
func judged(err error) error {
	if errors.Is(err, collation.ErrForeign) {
		return &BadValue{err}
	}
	return err
}

// Page selects rows of one key.
type Page struct {
	Limit   int
	Filters []Filter
	// After is the rank of the last row of the previous page, or "".
	After string
	after []*column.Operand
}

// Window is the page that an entry holds.
func (v *View) Window() Page { return Page{Limit: v.Keep} }

// AppendCursor appends what a client sends to get the rows after this one.
func (r Row) AppendCursor(dst []byte) []byte {
	return base64.RawURLEncoding.AppendEncode(dst, []byte(r.SortKey()))
}

// Continue starts a page after a cursor.
func (v *View) Continue(ctx context.Context, page *Page, cursor string) error {
	key, err := base64.RawURLEncoding.DecodeString(cursor)
	if err == nil {
		page.After = column.Rank(string(key))
		page.after, err = v.Order.ReadKey(ctx, string(key))
		if err == nil || !errors.Is(err, column.ErrBadKey) && !errors.Is(err, collation.ErrForeign) {
			return err
		}
	}
	return &BadValue{errors.New("is not a cursor that this view gave")}
}

// Rows is a run of a key's rows, in the view's order.
type Rows struct {
	Rows []Row
	// Complete means that no row follows.
	Complete bool
}

// Size is the rows' length in bytes.
func (r Rows) Size() (bytes int) {
	for _, row := range r.Rows {
		bytes += len(row)
	}
	return bytes
}

// Take cuts a page from rows that start at or before it. It is not enough if rows ran out first.
func (v *View) Take(page Page, from Rows) (taken Rows, enough bool, err error) {
	bytes := 0
	if len(page.Filters) == 0 {
		taken.Rows = make([]Row, 0, min(page.Limit, len(from.Rows)))
	}
	full := func() bool { return len(taken.Rows) == page.Limit || bytes >= MaxBytes }
	for _, row := range from.Rows {
		if page.After != "" && v.Compare(column.Rank(row.SortKey()), page.After) <= 0 {
			continue
		}
		if matches, err := matchesAll(page.Filters, row); err != nil {
			return Rows{}, false, err
		} else if !matches {
			continue
		}
		if full() {
			return taken, true, nil
		}
		taken.Rows, bytes = append(taken.Rows, row), bytes+len(row)
	}
	taken.Complete = from.Complete
	return taken, from.Complete || full(), nil
}

// Compare orders two rows, or two ranks, as the view does.
func (v *View) Compare(a, b string) int {
	if v.Descending() {
		a, b = b, a
	}
	return strings.Compare(a, b)
}
