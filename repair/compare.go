package repair

import (
	"context"
	"slices"
	"time"

	"freshet/internal/health"
	"freshet/internal/store"
	"freshet/internal/view"
)

const (
	rounds = 3
	// catchUpLimit is how long a round waits for the projector.
	catchUpLimit = 5 * time.Second
)

var errPipelineBehind = &health.Problem{
	Cause: "the pipeline is not catching up with MySQL, so drift cannot be told from lag",
	Fix:   "check that ingest and the projectors are running", Passing: true,
}

// Drift is a key whose entry was wrong.
type Drift struct {
	View    string `json:"view"`
	Key     string `json:"key"`
	Problem string `json:"problem"`
	// Rows are the first few that differed.
	Rows []RowDrift `json:"rows,omitempty"`
}

// verdicts is the outcome of comparing some keys.
type verdicts struct {
	right int
	wrong []Drift
	// drop has the wrong keys, and those that never held still.
	drop   []view.Key
	loaded []*view.Loaded
}

// ofOneMoment reports whether an entry has every change that a load may have, and none that it may lack.
func ofOneMoment(entry store.Inspection, load *view.Loaded) bool {
	return entry.Timeline == load.Timeline && entry.Cursor >= load.Hi && entry.Version <= load.Lo && !load.Doubtful && !load.Misordered
}

// compare holds entries against MySQL. A key that is being written gets further rounds.
func (w *Walker) compare(ctx context.Context, v *view.View, keys []view.Key) (result verdicts, err error) {
	for round := 1; round <= rounds && len(keys) > 0; round++ {
		loaded, err := w.Filler.LoadAll(ctx, v, keys)
		if err != nil {
			return result, err
		}
		result.loaded = append(result.loaded, loaded...)
		found, caughtUp, err := w.inspectAfter(ctx, v, keys, loaded, catchUpLimit)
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
			case !ofOneMoment(entry, load):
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
func (w *Walker) inspectAfter(
	ctx context.Context, v *view.View, keys []view.Key, loaded []*view.Loaded, patience time.Duration,
) (found []store.Inspection, caughtUp bool, err error) {
	places := make([]store.Place, len(keys))
	for i, key := range keys {
		places[i] = store.PlaceOf(v, key)
	}
	for deadline := time.Now().Add(patience); ; {
		found, err = w.Store.Inspect(ctx, places, true)
		if err != nil {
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
