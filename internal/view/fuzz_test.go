package view

import (
	"encoding/base64"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"freshet/internal/column"
	"freshet/internal/config"
	"freshet/internal/source"
)

// Text is missing because its collation needs a server; TestSpellingsOfAKey and the random filters cover it.
var fuzzTypes = []string{
	"bigint", "decimal(9,2)", "float", "bit(9)", "year", "date", "time(3)", "datetime(3)", "timestamp(3)", "varbinary(9)", "uuid", "inet6",
}

// fuzzView has one column, named c.d, that is also its key and its order.
func fuzzView(kind uint8) *View {
	c := column.New("c.d", fuzzTypes[int(kind)%len(fuzzTypes)], nil)
	v := &View{Spec: &config.View{Kind: config.List}, KeyColumn: c, Columns: []*column.Column{c}, Tables: []*source.Table{{}}, shards: 1}
	v.orderBy(c)
	return v
}

// inertSQL is all that may come of a client's text: numbers, hex, dates and addresses, between fixed words.
var inertSQL = regexp.MustCompile("^(`[^`]*`|[A-Z_a-z0-9 (),.<>=*+-]|'[0-9a-f:. -]*')*$")

func requireInert(t *testing.T, sql string) {
	require.Regexp(t, inertSQL, sql)
	require.NotContains(t, regexp.MustCompile("'[^']*'").ReplaceAllString(sql, ""), "--")
}

func FuzzCursor(f *testing.F) {
	for kind := range fuzzTypes {
		for _, key := range []string{
			"-", "p0212.", "n9787:", "p1420270102100000120.", "p99.", "p", ".", "x00./AA", "p0020.", "n98:", "p15100000000000000.",
		} {
			f.Add(uint8(kind), key)
		}
	}
	f.Fuzz(func(t *testing.T, kind uint8, key string) {
		v, page := fuzzView(kind), Page{Limit: 1}
		if err := v.Continue(t.Context(), &page, base64.RawURLEncoding.EncodeToString([]byte(key))); err != nil {
			require.True(t, IsBadValue(err), err)
			return
		}
		require.NotContains(t, page.After, " ")
		requireInert(t, v.follows(page.after, 0))
	})
}

func FuzzFilter(f *testing.F) {
	for kind := range fuzzTypes {
		for _, text := range []string{
			"eq.1", "in.(1,\"2\")", "null.true", "lt.2027-01-02T10:00:00.5", "gte.-1:00:00", "ne.'; --", "eq.-0", "eq.1e999", "gt.::1",
			"in.()", "eq.--1",
		} {
			f.Add(uint8(kind), "c.d."+text)
		}
	}
	f.Fuzz(func(t *testing.T, kind uint8, text string) {
		v := fuzzView(kind)
		filter, err := v.ParseFilter(t.Context(), text)
		if err != nil {
			require.True(t, IsBadValue(err), err)
			return
		}
		requireInert(t, filter.sql())
		require.Equal(t, strings.HasPrefix(text[3:], ".null."), filter.operands == nil)
	})
}
