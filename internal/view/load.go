package view

import (
	"context"
	"database/sql"
	"errors"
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
	// Unfounded rows are what a query gives for a key that none of its tables has, such as a count of 0.
	Unfounded bool

	limit, bytes int
}

func newLoaded(limit int) *Loaded { return &Loaded{Complete: true, limit: limit} }

// MayHold is asked after each row whether a load may hold so many bytes in all. If not, the load fails with source.ErrOverflow.
type MayHold func(bytes int) bool

// Load answers requests from one moment: for a list or group, with one SELECT.
func (v *View) Load(ctx context.Context, src *source.Source, requests []Request, mayHold MayHold) (results []*Loaded, err error) {
	err = withRoomToSort(func(buffer sortBuffer) error {
		results, err = v.load(ctx, src, requests, buffer, mayHold)
		return err
	})
	return results, err
}

// Describe returns text that is the same for requests that one load would answer.
func (v *View) Describe(request Request) string { return v.ID + v.from(request, serverDefault) }

func (v *View) load(ctx context.Context, src *source.Source, requests []Request, buffer sortBuffer, mayHold MayHold) ([]*Loaded, error) {
	if v.fitsRange(requests) && v.crowded.Add(-1) < 0 {
		if results, err := v.loadRange(ctx, src, requests, buffer, mayHold); results != nil || err != nil {
			return results, err
		}
	}
	return v.loadEach(ctx, src, requests, buffer, mayHold)
}

// loadEach gives each request a SELECT of its own, and sends them together.
func (v *View) loadEach(
	ctx context.Context, src *source.Source, requests []Request, buffer sortBuffer, mayHold MayHold,
) ([]*Loaded, error) {
	var selects []string
	var distinct []*Loaded
	results := make([]*Loaded, len(requests))
	shared := make(map[string]*Loaded, len(requests))
	fields := v.selectList()
	for i, request := range requests {
		from := v.from(request, buffer)
		if shared[from] == nil {
			selects = append(selects, "(SELECT "+strconv.Itoa(len(selects))+" `request #`"+v.selectUnfounded(request.Key)+fields+from+")")
			shared[from] = newLoaded(request.Page.Limit)
			distinct = append(distinct, shared[from])
		}
		results[i] = shared[from]
	}
	if v.Spec.Kind != config.Query {
		selects = []string{strings.Join(selects, " UNION ALL ")}
	}
	for i := range selects {
		selects[i] = buffer.apply(src, selects[i])
	}

	rows := v.newRowReader(mayHold)
	moment, err := src.Load(ctx, v.Tables, selects, func(_ int, printed []sql.RawBytes) error {
		index, err := strconv.Atoi(string(printed[0]))
		if err != nil {
			return err
		}
		if v.Spec.Kind != config.Query {
			return rows.add(distinct[index], printed[1:])
		}
		distinct[index].Unfounded = string(printed[1]) == "1"
		return rows.add(distinct[index], printed[2:])
	})
	for _, loaded := range distinct {
		loaded.Moment = moment
	}
	return results, err
}

// selectUnfounded is a further column for a query view, which says that none of its tables has the key.
func (v *View) selectUnfounded(key Key) string {
	if v.Spec.Kind != config.Query {
		return ""
	}
	var lacking []string
	for _, trigger := range v.Triggers {
		if trigger.Cascade == nil {
			test := column.Quote(trigger.Key.Name) + " = " + v.KeyColumn.Literal(key.operand)
			lacking = append(lacking, "(NOT EXISTS (SELECT 1 FROM "+trigger.Table.SQL()+" WHERE "+test+"))")
		}
	}
	return ", " + strings.Join(lacking, " AND ") + " `unfounded #`"
}

// rowReader keeps its buffers from row to row.
type rowReader struct {
	*View
	values []column.Value
	row    []byte
	// bytes is the size of all rows so far.
	bytes   int
	mayHold MayHold
}

func (v *View) newRowReader(mayHold MayHold) *rowReader {
	return &rowReader{View: v, values: make([]column.Value, len(v.Fields)), mayHold: mayHold}
}

func (r *rowReader) add(to *Loaded, printed []sql.RawBytes) (err error) {
	count := len(to.Rows.Rows)
	if count == to.limit || to.bytes >= MaxBytes {
		to.Complete = false
		return nil
	}
	r.values[len(r.values)-1] = column.Value{Text: strconv.Itoa(count)} // a query's order is its row number
	for i := range printed {
		r.values[i], err = r.Fields[i].FromSelect(printed[i])
		if err != nil {
			return err
		}
	}
	r.row, err = r.AppendRow(r.row[:0], r.values)
	if err != nil {
		return err
	}
	r.bytes += len(r.row)
	if !r.mayHold(r.bytes) {
		return source.ErrOverflow
	}
	row := Row(r.row)
	to.Misordered = to.Misordered || count > 0 && r.Compare(string(to.Rows.Rows[count-1]), string(row)) >= 0
	to.Rows.Rows, to.bytes = append(to.Rows.Rows, row), to.bytes+len(row)
	return nil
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
func (v *View) from(request Request, buffer sortBuffer) string {
	if v.Spec.Kind == config.Query {
		return " FROM (" + strings.Join(v.query, v.KeyColumn.Literal(request.Key.operand)) + ") result"
	}
	hint, tests := v.indexHint, []string{v.KeyColumn.Compare("=", request.Key.operand)}
	for _, filter := range request.Page.Filters { // which another index may serve better
		hint, tests = "", append(tests, filter.sql())
	}
	if request.Page.after != nil {
		tests = append(tests, v.follows(request.Page.after, 0))
	}
	return v.fromTable(selection{
		indexHint: hint, where: strings.Join(tests, " AND "), order: v.Order, limit: request.Page.Limit + 1,
		narrow: v.sortsNarrowly(buffer, len(request.Page.Filters) > 0),
	})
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
