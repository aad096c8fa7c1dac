package view

import (
	"slices"
	"strings"

	"freshet/internal/column"
	"freshet/internal/config"
	"freshet/internal/source"
)

// WantedIndex is how an index of one of the view's Tables must begin for loads to be quick.
func (v *View) WantedIndex(table *source.Table) []*column.Column {
	key := v.KeyIn(table)
	if v.Spec.Kind == config.List && v.Order[0].Name != key.Name && !slices.Equal(table.PrimaryKey, []string{key.Name}) {
		return []*column.Column{key, v.Order[0]}
	}
	return []*column.Column{key}
}

// FittingIndexes names those that do, quoted. Every index ends with the primary key.
func (v *View) FittingIndexes(table *source.Table) (fitting []string) {
	wanted := names(v.WantedIndex(table))
	for _, index := range table.Indexes {
		if all := slices.Concat(index.Columns, table.PrimaryKey); slices.Equal(all[:min(len(all), len(wanted))], wanted) {
			fitting = append(fitting, column.Quote(index.Name))
		}
	}
	return fitting
}

// forceIndex follows a table's name in SQL. Left to itself, MySQL scans the whole table for each key
// while its statistics are old, as they are after a bulk load.
func (v *View) forceIndex(table *source.Table) string {
	if fitting := v.FittingIndexes(table); fitting != nil {
		return " FORCE INDEX (" + strings.Join(fitting, ", ") + ")"
	}
	return ""
}

// indexGivesOrder reports whether an index holds each key's rows in the view's order, so that a load need not sort.
func (v *View) indexGivesOrder() bool {
	table := v.Tables[0]
	wanted := appendMissing([]string{v.KeyColumn.Name}, names(v.Order))
	return slices.ContainsFunc(table.Indexes, func(index source.Index) bool {
		all := appendMissing(slices.Clone(index.Columns), table.PrimaryKey)
		return slices.Equal(all[:min(len(all), len(wanted))], wanted)
	})
}

func appendMissing(list, more []string) []string {
	for _, name := range more {
		if !slices.Contains(list, name) {
			list = append(list, name)
		}
	}
	return list
}
