package view

import (
	"bytes"
	"context"
	"encoding/csv"
	"errors"
	"fmt"
	"slices"
	"sort"
	"strings"

	"github.com/tidwall/gjson"

	"freshet/internal/column"
	"freshet/internal/config"
)

// MaxFilterValues bounds the list of an `in` filter.
const MaxFilterValues = 1000

type operator struct {
	sql                  string
	less, equal, greater bool
}

var operators = map[string]operator{
	"eq": {"=", false, true, false}, "in": {"=", false, true, false}, "ne": {"<>", true, false, true},
	"lt": {"<", true, false, false}, "lte": {"<=", true, true, false},
	"gt": {">", false, false, true}, "gte": {">=", false, true, true},
	"null": {},
}

// Filter is one `where` parameter. It holds if its operator holds for any of its operands.
type Filter struct {
	// ctx is that of the request which the filter belongs to. Weighing a row's text can take a query.
	ctx      context.Context
	column   *column.Column
	path     string
	operator operator
	operands []column.Span
	ranks    []rankSpan // in the order of their low ends
	wantNull bool       // with no operands
}

// rankSpan is an operand as parts of sort keys. Its high end is the highest of this span and those before it.
type rankSpan struct{ low, high []byte }

// ParseFilter reads column.operator.value.
func (v *View) ParseFilter(ctx context.Context, text string) (Filter, error) {
	filter := Filter{ctx: ctx}
	var name, value string
	for _, c := range v.Columns { // a column's name can itself hold a dot
		if len(text) > len(c.Name) && text[len(c.Name)] == '.' && strings.EqualFold(text[:len(c.Name)], c.Name) {
			word, rest, hasValue := strings.Cut(text[len(c.Name)+1:], ".")
			if filter.column == nil || name == "" {
				filter.column = c
			}
			if op, known := operators[word]; known && hasValue {
				filter.column, filter.operator, name, value = c, op, word, rest
			}
		}
	}
	bad := func(format string, args ...any) (Filter, error) {
		return Filter{}, &BadValue{fmt.Errorf(format, args...)}
	}
	switch {
	case filter.column == nil:
		typed, _, _ := strings.Cut(text, ".")
		return bad("must be column.operator.value, with a column of this view; %s", config.Suggest(typed, names(v.Columns)))
	case name == "":
		return bad("must be column.operator.value, with one of eq, ne, lt, lte, gt, gte, in and null")
	case name == "null" && value != "true" && value != "false":
		return bad("takes null.true or null.false")
	case filter.needsSource(name != "null") && v.Spec.Kind == config.Query:
		return bad("cannot test a %s column of a query view", filter.column.Declared())
	}
	filter.path, filter.wantNull = gjson.Escape(filter.column.Name), name == "null" && value == "true"
	if name == "null" {
		return filter, nil
	}
	values := []string{value}
	if name == "in" {
		var err error
		values, err = splitList(value)
		if err != nil {
			return bad(`takes in.(a,b,"c,d") with 1 to %d values`, MaxFilterValues)
		}
	}
	for _, value := range values {
		operand, err := filter.column.ParseSpan(value)
		if err != nil {
			return bad("has a value for %s that %w", filter.column.Name, err)
		}
		filter.operands = append(filter.operands, operand)
	}
	if err := filter.rankOperands(); err != nil {
		return Filter{}, judged(err)
	}
	return filter, nil
}

func (f *Filter) rankOperands() error {
	for _, operand := range f.operands {
		low, err := f.column.AppendOrder(f.ctx, nil, operand.Low)
		high := low
		if err == nil && operand.High != operand.Low {
			high, err = f.column.AppendOrder(f.ctx, nil, operand.High)
		}
		if err != nil {
			return err
		}
		f.ranks = append(f.ranks, rankSpan{low, high})
	}
	slices.SortFunc(f.ranks, func(a, b rankSpan) int { return bytes.Compare(a.low, b.low) })
	for i := 1; i < len(f.ranks); i++ {
		if bytes.Compare(f.ranks[i].high, f.ranks[i-1].high) < 0 {
			f.ranks[i].high = f.ranks[i-1].high
		}
	}
	return nil
}

func splitList(text string) ([]string, error) {
	inner, opened := strings.CutPrefix(text, "(")
	inner, closed := strings.CutSuffix(inner, ")")
	records, err := csv.NewReader(strings.NewReader(inner)).ReadAll()
	if err != nil || !opened || !closed || len(records) != 1 || len(records[0]) > MaxFilterValues {
		return nil, errors.New("not a list")
	}
	return records[0], nil
}

// In a cached row, SQL's NULL and JSON's null look alike.
func (f *Filter) needsSource(compares bool) bool {
	return f.column.Kind == column.JSON || compares && !f.column.Comparable()
}

// NeedsSource reports whether cached rows cannot decide the page.
func (p Page) NeedsSource() bool {
	return slices.ContainsFunc(p.Filters, func(f Filter) bool { return f.needsSource(f.operands != nil) })
}

// Field returns a column's value in a row.
func (r Row) Field(name string) column.Value { return r.field(gjson.Escape(name)) }

func (r Row) field(path string) column.Value {
	found := gjson.Get(r.JSON(), path)
	if found.Type == gjson.String {
		return column.Value{Text: found.Str}
	}
	return column.Value{Text: found.Raw, Null: found.Type == gjson.Null}
}

func matchesAll(filters []Filter, row Row) (bool, error) {
	for i := range filters {
		if matches, err := filters[i].matches(row); err != nil || !matches {
			return false, err
		}
	}
	return true, nil
}

func (f *Filter) matches(row Row) (bool, error) {
	value := row.field(f.path)
	if value.Null || f.operands == nil {
		return value.Null == f.wantNull, nil
	}
	operand, err := f.column.Operand(value)
	if err != nil {
		return false, err
	}
	var scratch [128]byte
	rank, err := f.column.AppendOrder(f.ctx, scratch[:0], operand)
	begun := sort.Search(len(f.ranks), func(i int) bool { return bytes.Compare(f.ranks[i].low, rank) > 0 })
	switch {
	case begun == 0:
		return f.operator.less, err
	case bytes.Compare(rank, f.ranks[begun-1].high) <= 0:
		return f.operator.equal, err
	default:
		return f.operator.greater, err
	}
}

func (f *Filter) sql() string {
	switch {
	case f.wantNull:
		return f.column.IsNull()
	case f.operands == nil:
		return column.Quote(f.column.Name) + " IS NOT NULL"
	}
	tests := make([]string, len(f.operands))
	for i, operand := range f.operands {
		tests[i] = f.column.CompareSpan(f.operator.sql, operand)
	}
	return "(" + strings.Join(tests, " OR ") + ")"
}
