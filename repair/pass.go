package repair

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"freshet/flashsale/salestore"
	"freshet/internal/coordination"
	"freshet/internal/source"
	"freshet/internal/store"
	"freshet/internal/view"
)

// keysListed bounds a report's memory. The counts go on past it.
const keysListed = 10_000

// Report is what a pass found.
type Report struct {
	Checked  int64   `json:"checked"`
	Drifted  int64   `json:"drifted"`
	Repaired int64   `json:"repaired"`
	Keys     []Drift `json:"keys"`
}

// pass is one look at the cached entries.
type pass struct {
	*Walker
	names  []string
	dryRun bool
	pace   *pacer

	mu     sync.Mutex
	report Report
}

func (w *Walker) newPass(only string, dryRun bool) *pass {
	return &pass{Walker: w, names: w.chosen(only), dryRun: dryRun, pace: w.newPacer()}
}

// Repair makes one full pass over a view, or over all. It waits for a pass that is under way.
func (w *Walker) Repair(ctx context.Context, only string, dryRun bool) (Report, error) {
	p := w.newPass(only, dryRun)
	err := w.exclusively(ctx, coordination.RepairJob, func(ctx context.Context, job *coordination.Job) error {
		if err := p.run(ctx, "", func(string) error { return nil }); err != nil {
			return err
		}
		var found coordination.Pass
		p.report.addTo(&found)
		return job.NotePass(ctx, found)
	})
	return p.report, err
}

// run scans from a cursor, and passes each later one to reached.
func (p *pass) run(ctx context.Context, cursor string, reached func(string) error) error {
	leftovers := p.Store.Leftovers(salestore.New(p.Store.Redis).RemoveIfAbandoned)
	for more := true; more; more = cursor != "" {
		found, next, err := p.Store.Scan(ctx, cursor)
		if err == nil && !p.dryRun {
			err = leftovers.Clear(ctx, found.Others)
		}
		if err == nil {
			err = p.checkPlaces(ctx, found.Entries)
		}
		if err == nil {
			err = reached(next)
		}
		if err != nil {
			return err
		}
		p.Progress(len(found.Entries) + len(found.Others))
		cursor = next
	}
	for _, name := range p.names {
		if !p.Catalog.Specs()[name].Bloom {
			continue
		}
		missing, err := p.auditFilters(ctx, name, !p.dryRun)
		if err != nil {
			return err
		}
		for _, key := range missing {
			p.note(verdicts{wrong: []Drift{{View: name, Key: key, Problem: "a Bloom filter lacks the key"}}})
		}
	}
	return nil
}

// checkPlaces also clears away void entries, which with `ttl: never` nothing else would.
func (p *pass) checkPlaces(ctx context.Context, places []store.Place) error {
	places = slices.DeleteFunc(slices.Clone(places), func(place store.Place) bool {
		name := view.NameOf(place.ViewID)
		return p.Catalog.Specs()[name] != nil && !slices.Contains(p.names, name)
	})
	found, err := p.Store.Inspect(ctx, places, false)
	if err != nil {
		return err
	}
	var drop []store.Place
	keys := map[*view.View][]view.Key{}
	for i, place := range places {
		v, _ := p.Catalog.View(view.NameOf(place.ViewID))
		if found[i].Content == store.Void {
			drop = append(drop, place)
			continue
		}
		if found[i].Content == store.Nothing || v == nil || v.ID != place.ViewID { // of another process's configuration
			continue
		}
		key, err := keyAt(v, place, found[i])
		switch {
		case err == nil:
			keys[v] = append(keys[v], key)
		case errors.Is(err, errNameless):
			drop = append(drop, place)
			p.note(verdicts{wrong: []Drift{{View: v.Name, Key: place.KeyID, Problem: "the entry is malformed"}}})
		default:
			return err
		}
	}
	if !p.dryRun {
		err = p.Store.Sweep(ctx, drop...)
	}
	for v := range keys {
		if err == nil {
			err = p.checkKeys(ctx, v, keys[v])
		}
	}
	return err
}

var errNameless = errors.New("the entry does not say which key it is of")

func keyAt(v *view.View, place store.Place, found store.Inspection) (view.Key, error) {
	if found.Content != store.Valid {
		return view.Key{}, errNameless
	}
	key, err := v.ParseKey(found.Entry.KeyText)
	if view.IsBadValue(err) || err == nil && store.PlaceOf(v, key) != place {
		err = errNameless
	}
	return key, err
}

func (p *pass) checkKeys(ctx context.Context, v *view.View, keys []view.Key) error {
	err := p.pace.inBatches(ctx, v, keys, func(ctx context.Context, batch []view.Key) ([]*view.Loaded, error) {
		result, err := p.compare(ctx, v, batch)
		if err == nil && !p.dryRun && len(result.drop) > 0 {
			err = p.reload(ctx, v, result.drop)
		}
		if err == nil {
			p.note(result)
		}
		return result.loaded, err
	})
	if errors.Is(err, source.ErrSchemaChanged) { // which voids the entries anyway
		return nil
	}
	return err
}

func (p *pass) reload(ctx context.Context, v *view.View, keys []view.Key) error {
	places := make([]store.Place, len(keys))
	for i, key := range keys {
		places[i] = store.PlaceOf(v, key)
	}
	if err := p.Store.Drop(ctx, places...); err != nil {
		return err
	}
	_, _ = p.Filler.FillAll(ctx, v, keys, time.Time{}) // dropping has mended them; a read can load them too
	return nil
}

func (p *pass) note(result verdicts) {
	p.mu.Lock()
	defer p.mu.Unlock()
	r := &p.report
	r.Checked, r.Drifted = r.Checked+int64(result.right+len(result.wrong)), r.Drifted+int64(len(result.wrong))
	if !p.dryRun {
		r.Repaired = r.Drifted
	}
	r.Keys = append(r.Keys, result.wrong[:min(len(result.wrong), keysListed-len(r.Keys))]...)
}

func (r Report) addTo(pass *coordination.Pass) {
	pass.Checked, pass.Drifted, pass.Repaired = pass.Checked+r.Checked, pass.Drifted+r.Drifted, pass.Repaired+r.Repaired
}
