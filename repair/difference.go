package repair

import (
	"slices"

	"encoding/json/jsontext"

	"freshet/internal/column"
	"freshet/internal/view"
)

const rowsShown = 5

// RowDrift is a row that differs. One that a side lacks is null there.
type RowDrift struct {
	Cached  jsontext.Value `json:"cached"`
	MySQL   jsontext.Value `json:"mysql"`
	Columns []string       `json:"columns,omitempty"`
}

// pair is a row on both sides. It is empty on a side that lacks it.
type pair struct{ cached, actual view.Row }

// difference gives the first few rows that differ.
func difference(v *view.View, cached, actual view.Rows) (rows []RowDrift, same bool) {
	pairs, same := pairUp(v, cached, actual)
	for _, p := range pairs {
		if p.cached != p.actual && len(rows) < rowsShown {
			rows = append(rows, p.describe(v))
		}
	}
	return rows, same
}

// pairUp takes all rows of a complete entry, or else as many as it has. The entry's rows rise.
func pairUp(v *view.View, cached, actual view.Rows) (pairs []pair, same bool) {
	if v.Descending() {
		slices.Reverse(cached.Rows)
	}
	want := actual.Rows
	if !cached.Complete {
		want = want[:min(len(want), len(cached.Rows))]
	}
	// A load that was cut short by its size says nothing of the rows after it.
	if cutShort := !actual.Complete && len(actual.Rows) < v.Keep; cutShort {
		cached = view.Rows{Rows: cached.Rows[:min(len(want), len(cached.Rows))], Complete: cached.Complete && len(cached.Rows) <= len(want)}
	}
	same = slices.Equal(cached.Rows, want) && (actual.Complete || !cached.Complete)

	pairs = make([]pair, 0, len(want))
	for have := cached.Rows; len(have) > 0 || len(want) > 0; {
		var p pair
		order := len(want) - len(have) // which is right if either has run out
		if len(have) > 0 && len(want) > 0 {
			order = v.Compare(column.Rank(have[0].SortKey()), column.Rank(want[0].SortKey()))
		}
		if order <= 0 {
			p.cached, have = have[0], have[1:]
		}
		if order >= 0 {
			p.actual, want = want[0], want[1:]
		}
		pairs = append(pairs, p)
	}
	return pairs, same
}

func (p pair) describe(v *view.View) RowDrift {
	drift := RowDrift{Cached: shown(p.cached), MySQL: shown(p.actual)}
	for _, c := range v.Columns {
		if p.cached != "" && p.actual != "" && p.cached.Field(c.Name) != p.actual.Field(c.Name) {
			drift.Columns = append(drift.Columns, c.Name)
		}
	}
	return drift
}

// shown is a row's JSON, or the start of it as a string if it is long or is no JSON.
func shown(row view.Row) jsontext.Value {
	const longest = 1000
	switch text := jsontext.Value(row.JSON()); {
	case row == "":
		return jsontext.Value("null")
	case len(text) <= longest && text.IsValid():
		return text
	default:
		return column.AppendString(nil, string(text[:min(len(text), longest)])+"…")
	}
}
