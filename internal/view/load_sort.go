package view

import (
	"fmt"
	"slices"
	"strings"

	"freshet/internal/column"
	"freshet/internal/source"
)

// MySQL sorts whole rows, and fails if its sort buffer cannot hold about 15 of the largest. A stock buffer has 256 KB.
// So a load keeps large values out of its sorts where it can, and otherwise asks for more room for that one statement.

// sortBuffer is the most bytes that one statement may use for a sort.
type sortBuffer int

const serverDefault sortBuffer = 0

// sortBuffers are tried in turn. The last has room for the largest values that a stock max_allowed_packet lets in.
var sortBuffers = []sortBuffer{serverDefault, 4 << 20, 32 << 20, 256 << 20, 2 << 30}

// withRoomToSort repeats a load with a larger buffer for as long as the server finds it too small.
func withRoomToSort(load func(sortBuffer) error) (err error) {
	for _, buffer := range sortBuffers {
		err = load(buffer)
		if !source.IsOutOfSortMemory(err) {
			break
		}
	}
	return err
}

// apply makes a SELECT or UNION run with this buffer. The connection keeps its own setting.
func (b sortBuffer) apply(src *source.Source, query string) string {
	switch {
	case b == serverDefault:
		return query
	case src.Identity().MariaDB():
		return fmt.Sprintf("SET STATEMENT sort_buffer_size = %d FOR %s", b, query)
	default:
		return strings.Replace(query, "SELECT ", fmt.Sprintf("SELECT /*+ SET_VAR(sort_buffer_size = %d) */ ", b), 1)
	}
}

// selection is some of the rows of a list's or group's table, in order.
type selection struct {
	indexHint, where string
	order            []*column.Column
	limit            int
	// narrow keeps all but the order's columns out of the sort.
	narrow bool
}

// fromTable is a selection's SQL from FROM on.
func (v *View) fromTable(s selection) string {
	table := v.Tables[0].Name.SQL()
	var sorted []string
	for _, c := range s.order {
		sorted = append(sorted, column.Quote(c.Name))
	}
	plain := fmt.Sprintf(" FROM %s WHERE %s ORDER BY %s LIMIT %d", table+s.indexHint, s.where, v.orderList(sorted), s.limit)
	if !s.narrow {
		return plain
	}

	// The order includes the primary key, by which each row is fetched once its place is known.
	var aliases, aliased, matches []string
	for i, c := range s.order {
		alias := fmt.Sprintf("`order #%d`", i)
		aliases = append(aliases, alias)
		aliased = append(aliased, sorted[i]+" "+alias)
		if slices.Contains(v.Tables[0].PrimaryKey, c.Name) {
			matches = append(matches, sorted[i]+" = "+alias)
		}
	}
	return fmt.Sprintf(" FROM (SELECT %s%s) `page #` STRAIGHT_JOIN %s FORCE INDEX (PRIMARY) ON %s ORDER BY %s LIMIT %d",
		strings.Join(aliased, ", "), plain, table, strings.Join(matches, " AND "), v.orderList(aliases), s.limit)
}

func (v *View) orderList(names []string) string {
	if v.Descending() {
		return strings.Join(names, " DESC, ") + " DESC"
	}
	return strings.Join(names, ", ")
}

// sortsNarrowly reports whether a load may have to sort large values.
func (v *View) sortsNarrowly(buffer sortBuffer, filtered bool) bool {
	if buffer != serverDefault {
		return true
	}
	return slices.ContainsFunc(v.Fields, mayBeLarge) && (filtered || !v.indexGivesOrder())
}

func mayBeLarge(c *column.Column) bool {
	name, _, _ := strings.Cut(c.Type, " ")
	return c.Kind == column.JSON || c.Kind == column.Shape || strings.HasSuffix(name, "text") || strings.HasSuffix(name, "blob")
}
