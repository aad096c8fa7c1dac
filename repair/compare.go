package repair

import (
	"context"
	"slices"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"freshet/internal/column"
	"freshet/internal/health"
	"freshet/internal/store"
	"freshet/internal/view"
)

const (
	rounds = 3
	// catchUpLimit is how long a round waits for the projector.
	catchUpLimit = 5 * time.Second
	rowsShown    = 5
)

var errPipelineBehind = &health.Problem{
	Cause: "the pipeline is not catching up with MySQL, so drift cannot be told from lag", Fix: "check that ingest and the projectors are running", Passing: true,
}

// Drift is a key whose entry was wrong.
type Drift struct {
	View    string `json:"view"`
	Key     string `json:"key"`
	Problem string `json:"problem"`
	// Rows are the first few that differed.
	Rows []RowDrift `json:"rows,omitempty"`
}

// RowDrift is a row that differs. One that a side lacks is null there.
type RowDrift struct {
	Cached  jsontext.Value `json:"cached"`
	MySQL   jsontext.Value `json:"mysql"`
	Columns []string       `json:"columns,omitempty"`
}

// verdicts is the outcome of comparing some keys.
type verdicts struct {
	right int
	wrong []Drift
	// drop has the wrong keys, and those that never held still.
	drop   []view.Key
	loaded []*view.Loaded
}

// compare holds entries against MySQL. A load and an entry can be compared only if the entry has every
// change that the load may have, and none that it may lack: the shard has reached the load's hi, and the
// entry's last change is at or below its lo. A key that is being written gets further rounds.
func (w *Walker) compare(ctx context.Context, v *view.View, keys []view.Key) (result verdicts, err error) {
	for round := 1; round <= rounds && len(keys) > 0; round++ {
		loaded, err := w.Filler.LoadAll(ctx, v, keys)
		if err != nil {
			return result, err
		}
		result.loaded = append(result.loaded, loaded...)
		found, caughtUp, err := w.inspectAfter(ctx, v, keys, loaded)
		if err != nil {
			return result, err
		}
		if !caughtUp && round == rounds {
			return result, errPipelineBehind
		}
		var undecided []view.Key
		for i, key := range keys {
			switch entry, load := found[i], loaded[i]; {
			case entry.Content == store.Malformed:
				result.convict(v, key, "the entry is malformed", nil)
			case entry.Content != store.Valid:
			case entry.Timeline != load.Timeline || entry.Cursor < load.Hi || entry.Version > load.Lo || load.Doubtful || load.Misordered:
				undecided = append(undecided, key)
			default:
				if rows, same := difference(v, entry.Entry.Rows, load.Rows); same {
					result.right++
				} else {
					result.convict(v, key, "rows differ", rows)
				}
			}
		}
		keys = undecided
	}
	result.drop = append(result.drop, keys...)
	return result, nil
}

func (r *verdicts) convict(v *view.View, key view.Key, problem string, rows []RowDrift) {
	r.wrong, r.drop = append(r.wrong, Drift{v.Name, key.Text, problem, rows}), append(r.drop, key)
}

// inspectAfter reads the entries once their shards have reached the loads, or the wait is over.
func (w *Walker) inspectAfter(ctx context.Context, v *view.View, keys []view.Key, loaded []*view.Loaded) (found []store.Inspection, caughtUp bool, err error) {
	places := make([]store.Place, len(keys))
	for i, key := range keys {
		places[i] = store.PlaceOf(v, key)
	}
	for deadline := time.Now().Add(catchUpLimit); ; {
		if found, err = w.Store.Inspect(ctx, places, true); err != nil {
			return nil, false, err
		}
		behind := slices.IndexFunc(found, func(entry store.Inspection) bool {
			return entry.Content == store.Valid && (entry.Timeline != loaded[0].Timeline || entry.Cursor < loaded[0].Hi)
		})
		if behind < 0 || time.Now().After(deadline) {
			return found, behind < 0, nil
		}
		if err := health.Pause(ctx, 25*time.Millisecond); err != nil {
			return nil, false, err
		}
	}
}

// difference compares all rows of a complete entry, or else as many as it has. The entry's rows rise.
func difference(v *view.View, cached, actual view.Rows) (rows []RowDrift, same bool) {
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
	if slices.Equal(cached.Rows, want) {
		return nil, actual.Complete || !cached.Complete
	}

	rank := func(row view.Row) string { return column.Rank(row.SortKey()) }
	unmatched := map[string]view.Row{}
	for _, row := range want {
		unmatched[rank(row)] = row
	}
	for _, row := range cached.Rows {
		if other := unmatched[rank(row)]; other != row && len(rows) < rowsShown {
			rows = append(rows, describe(v, row, other))
		}
		delete(unmatched, rank(row))
	}
	for _, row := range want {
		if unmatched[rank(row)] != "" && len(rows) < rowsShown {
			rows = append(rows, describe(v, "", row))
		}
	}
	return rows, false
}

func describe(v *view.View, cached, actual view.Row) RowDrift {
	drift := RowDrift{Cached: shown(cached), MySQL: shown(actual)}
	for _, c := range v.Columns {
		if cached != "" && actual != "" && cached.Field(c.Name) != actual.Field(c.Name) {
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
		return column.AppendString(nil, string(row[:min(len(row), longest)]))
	}
}
