package reader

import (
	"context"
	"maps"
	"slices"
	"strconv"

	"freshet/internal/config"
	"freshet/internal/view"
)

// getLookup gives the rows of all keys that a lookup finds, as one list in the view's order.
func (r *Reader) getLookup(ctx context.Context, t *task, lookup *Lookup) (Answer, error) {
	declared := t.view.Spec.Lookups
	switch {
	case len(declared) == 0:
		return Answer{}, Invalid("this view has no lookups")
	case declared[lookup.By] == nil:
		return Answer{}, Invalid("by names no lookup of this view; " + config.Suggest(lookup.By, slices.Sorted(maps.Keys(declared))))
	}
	lookupName := view.LookupName(t.view.Name, lookup.By)
	keys, found, err := r.findKeys(ctx, t, lookupName, lookup.Value)
	if err != nil {
		return Answer{}, err
	}
	err = t.reserveKeys(ctx, len(keys))
	if err != nil {
		return Answer{}, err
	}
	answers, err := r.readKeys(ctx, t, keys)
	if err != nil {
		return Answer{}, err
	}
	r.metrics.answered(lookupName, found)
	r.metrics.answered(t.view.Name, answers...)
	all := r.summary(append(answers, found))
	all.Page, _, err = t.view.Take(view.Page{Limit: t.page.Limit}, merge(t.view, answers))
	return all, err
}

// findKeys reads the lookup, which is a view whose rows are keys of the task's view.
func (r *Reader) findKeys(ctx context.Context, t *task, lookupName, text string) (keys []view.Key, found Answer, err error) {
	lookup, err := r.views.View(lookupName)
	if err != nil {
		return nil, Answer{}, err
	}
	value, err := r.parseKey(lookup, "value", text)
	if err != nil {
		return nil, Answer{}, err
	}
	lookingUp := *t
	lookingUp.view = lookup
	lookingUp.page = lookup.Window()
	lookingUp.pageName = ""
	found, err = r.readKey(ctx, &lookingUp, value)
	if err != nil {
		return nil, Answer{}, err
	}

	seen := map[string]bool{}
	for _, row := range found.Page.Rows {
		given := row.Field(lookup.Columns[0].Name)
		key, err := r.keyOf(t.view, r.loads.Limited(t.view), given.Text)
		if given.Null || view.IsBadValue(err) { // no row can have it
			continue
		}
		if err != nil {
			return nil, Answer{}, err
		}
		if !seen[key.ID] {
			seen[key.ID] = true
			keys = append(keys, key)
		}
	}
	if len(keys) > MaxKeys || !found.Page.Complete {
		return nil, Answer{}, TooLarge("the lookup gives more than " + strconv.Itoa(MaxKeys) + " keys")
	}
	return keys, found, nil
}

// merge stops where the first page that has more to come ends, since rows may be missing after that.
func merge(v *view.View, answers []Answer) view.Rows {
	if len(answers) == 1 {
		return answers[0].Page
	}
	compare := func(a, b view.Row) int { return v.Compare(string(a), string(b)) }
	var rows, ends []view.Row
	for _, one := range answers {
		rows = append(rows, one.Page.Rows...)
		if !one.Page.Complete {
			ends = append(ends, rows[len(rows)-1])
		}
	}
	slices.SortFunc(rows, compare)
	if len(ends) > 0 {
		last, _ := slices.BinarySearchFunc(rows, slices.MinFunc(ends, compare), compare)
		rows = rows[:last+1]
	}
	// A row that is moving from one key to another can be in both.
	rows = slices.CompactFunc(rows, func(a, b view.Row) bool { return a.SortKey() == b.SortKey() })
	return view.Rows{Rows: rows, Complete: len(ends) == 0}
}
