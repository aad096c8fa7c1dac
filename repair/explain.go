package repair

import (
	"context"
	"errors"
	"time"

	"freshet/internal/fill"
	"freshet/internal/store"
	"freshet/internal/view"
)

// Of a large entry, so many equal rows are shown, and so many that differ.
const equalRowsShown, differingRowsShown = 20, 100

// The verdicts on one key.
const (
	Same      = "same"
	Drifted   = "drifted"
	Undecided = "undecided"
	NotCached = "not cached"
)

// Comparison is one key's entry beside MySQL's rows.
type Comparison struct {
	Verdict string `json:"verdict"`
	// Finding says the verdict in words.
	Finding  string    `json:"finding"`
	LoadedAt time.Time `json:"loaded_at,omitzero"`
	// CachedRows and MySQLRows count up to what an entry holds.
	CachedRows int       `json:"cached_rows"`
	MySQLRows  int       `json:"mysql_rows"`
	Rows       []RowPair `json:"rows"`
	// More counts the rows that are left out of Rows.
	More int `json:"more"`
}

// RowPair is a row on both sides.
type RowPair struct {
	RowDrift
	Differs bool `json:"differs"`
}

// Compare holds one key against MySQL, and changes nothing.
func (w *Walker) Compare(ctx context.Context, v *view.View, key view.Key) (Comparison, error) {
	for round := 1; ; round++ {
		loaded, err := w.Filler.LoadAll(ctx, v, []view.Key{key})
		asked := !errors.Is(err, fill.ErrDatabaseOff)
		if !asked {
			loaded = []*view.Loaded{{Complete: true, Timeline: w.Source.Identity().Timeline}}
		} else if err != nil {
			return Comparison{}, err
		}
		found, caughtUp, err := w.inspectAfter(ctx, v, []view.Key{key}, loaded, time.Second)
		if err != nil {
			return Comparison{}, err
		}
		if c := beside(v, found[0], loaded[0], asked); c.Verdict != Undecided || !caughtUp || !asked || round == rounds {
			return c, nil
		}
	}
}

func beside(v *view.View, found store.Inspection, load *view.Loaded, asked bool) Comparison {
	c, cached, judged := Comparison{MySQLRows: len(load.Rows.Rows)}, view.Rows{Complete: true}, found.Content == store.Valid && asked
	if found.Content == store.Valid {
		cached, c.LoadedAt, c.CachedRows = found.Entry.Rows, found.Entry.LoadedAt, len(found.Entry.Rows.Rows)
	}
	pairs, same := pairUp(v, cached, load.Rows)
	left := map[bool]int{false: equalRowsShown, true: differingRowsShown}
	for _, pair := range pairs {
		if differs := judged && pair.cached != pair.actual; left[differs] > 0 {
			c.Rows, left[differs] = append(c.Rows, RowPair{pair.describe(v), differs}), left[differs]-1
		}
	}
	c.More = len(pairs) - len(c.Rows)
	switch {
	case found.Content == store.Malformed:
		c.Verdict, c.Finding = Drifted, "the entry is malformed; `freshet repair` mends it"
	case !asked:
		c.Verdict, c.Finding = Undecided, "MySQL was not asked, because loads are switched off"
	case found.Content != store.Valid:
		c.Verdict, c.Finding = NotCached, "there is no entry to compare"
	case same:
		c.Verdict, c.Finding = Same, "the entry matches MySQL"
	case !ofOneMoment(found, load):
		c.Verdict, c.Finding = Undecided, "the rows differ, but that may be lag: the key is being written, or the pipeline is behind"
	default:
		c.Verdict, c.Finding = Drifted, "the entry differs from MySQL, and not through lag; "+
			"`freshet invalidate` or `freshet repair` mends it"
	}
	return c
}
