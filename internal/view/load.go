package view

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"freshet/internal/column"
	"freshet/internal/config"
	"freshet/internal/source"
)

// ErrTooLarge means that a query view's result is past MaxRows or MaxBytes.
var ErrTooLarge = errors.New("the query's result is larger than 20,000 rows or 16 MiB")

// TooLarge reports whether a load of a view's Window is a query's result that was cut short.
func (v *View) TooLarge(loaded *Loaded) bool { return v.Spec.Kind == config.Query && !loaded.Complete }

// Request asks for a page of a key. A query view always gives its Window.
type Request struct {
	Key  Key
	Page Page
}

// Loaded is the answer to a Request.
type Loaded struct {
	Rows
	source.Moment
	// Misordered rows are in the server's order but not in that of their sort keys, as when text
	// differs only past the length that the server sorts by. They cannot be cached.
	Misordered bool

	bytes int
}

// Load answers requests in one round trip: for a list or group, with one SELECT.
func (v *View) Load(ctx context.Context, src *source.Source, requests []Request) ([]*Loaded, error) {
	var selects []string
	var limits []int
	var distinct []*Loaded
	results := make([]*Loaded, len(requests))
	shared := make(map[string]*Loaded, len(requests))
	fields := v.selectList()
	for i, request := range requests {
		from := v.from(request)
		if shared[from] == nil {
			selects = append(selects, "(SELECT "+strconv.Itoa(len(selects))+" `request #`"+fields+from+")")
			shared[from] = &Loaded{Rows: Rows{Complete: true}}
			limits, distinct = append(limits, request.Page.Limit), append(distinct, shared[from])
		}
		results[i] = shared[from]
	}
	if v.Spec.Kind != config.Query {
		selects = []string{strings.Join(selects, " UNION ALL ")}
	}

	values := make([]column.Value, len(v.Fields))
	var row []byte
	moment, err := src.Load(ctx, v.Tables, selects, func(_ int, printed []sql.RawBytes) error {
		index, err := strconv.Atoi(string(printed[0]))
		if err != nil {
			return err
		}
		loaded := distinct[index]
		if len(loaded.Rows.Rows) == limits[index] || loaded.bytes >= MaxBytes {
			loaded.Complete = false
			return nil
		}
		values[len(values)-1] = column.Value{Text: strconv.Itoa(len(loaded.Rows.Rows))} // a query's order is its row number
		if row, err = v.appendSelected(row[:0], values, printed[1:]); err == nil {
			loaded.add(v, Row(row))
		}
		return err
	})
	for _, loaded := range distinct {
		loaded.Moment = moment
	}
	return results, err
}

func (v *View) appendSelected(dst []byte, values []column.Value, printed []sql.RawBytes) (_ []byte, err error) {
	for i := range printed {
		if values[i], err = v.Fields[i].FromSelect(printed[i]); err != nil {
			return nil, err
		}
	}
	return v.AppendRow(dst, values)
}

func (l *Loaded) add(v *View, row Row) {
	if count := len(l.Rows.Rows); count > 0 && v.Compare(string(l.Rows.Rows[count-1]), string(row)) >= 0 {
		l.Misordered = true
	}
	l.Rows.Rows, l.bytes = append(l.Rows.Rows, row), l.bytes+len(row)
}

func (v *View) selectList() string {
	fields := v.Fields
	if v.Spec.Kind == config.Query {
		fields = v.Columns
	}
	var list strings.Builder
	for _, field := range fields {
		list.WriteString(", " + field.Select())
	}
	return list.String()
}

// from reads one row more than the page, to learn whether it is the last.
func (v *View) from(request Request) string {
	if v.Spec.Kind == config.Query {
		return " FROM (" + strings.Join(v.query, v.KeyColumn.Literal(request.Key.operand)) + ") result"
	}
	tests := []string{v.KeyColumn.Compare("=", request.Key.operand)}
	for _, filter := range request.Page.Filters {
		tests = append(tests, filter.sql())
	}
	if request.Page.after != nil {
		tests = append(tests, v.follows(request.Page.after, 0))
	}
	return fmt.Sprintf(" FROM %s WHERE %s ORDER BY %s LIMIT %d", v.Tables[0].Name.SQL(), strings.Join(tests, " AND "), v.orderList(), request.Page.Limit+1)
}

func (v *View) orderList() string {
	order := make([]string, len(v.Order))
	for i, c := range v.Order {
		if order[i] = column.Quote(c.Name); v.Descending() {
			order[i] += " DESC"
		}
	}
	return strings.Join(order, ", ")
}

// follows is SQL for the rows after a cursor, by the order's columns from the i-th on. NULL sorts lowest.
func (v *View) follows(after []*column.Operand, i int) string {
	if i == len(after) {
		return "FALSE"
	}
	c, isNull := v.Order[i], v.Order[i].IsNull()
	switch {
	case after[i] == nil && v.Descending():
		return "(" + isNull + " AND " + v.follows(after, i+1) + ")"
	case after[i] == nil:
		return "(NOT " + isNull + " OR " + v.follows(after, i+1) + ")"
	}
	beyond := c.Compare(">", *after[i])
	if v.Descending() {
		beyond = c.Compare("<", *after[i]) + " OR " + isNull
	}
	return "(" + beyond + " OR " + c.Compare("=", *after[i]) + " AND " + v.follows(after, i+1) + ")"
}
