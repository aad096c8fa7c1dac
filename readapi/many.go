package readapi

import (
	"bytes"
	"errors"
	"io"
	"maps"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"encoding/json/jsontext"

	"golang.org/x/sync/errgroup"

	"freshet/internal/config"
	"freshet/internal/health"
	"freshet/internal/listener"
	"freshet/internal/view"
)

const (
	maxKeys       = 1000
	maxReplyBytes = 64 << 20
	keysAtOnce    = 128
)

var (
	errBatchShape    = listener.BadRequest(`the body must be {"keys":["1","2"]}`)
	errTooManyKeys   = tooLarge("a batch takes at most " + strconv.Itoa(maxKeys) + " keys")
	errReplyTooLarge = tooLarge("the rows are larger than 64 MiB; ask for fewer keys, or set a lower limit")
)

// answerAll reads the keys side by side, so that they share round trips. One failure fails them all.
func (a *API) answerAll(r *read, keys []view.Key) ([]answer, error) {
	r.keys = len(keys)
	answers := make([]answer, len(keys))
	var group errgroup.Group
	var hasFailed atomic.Bool
	group.SetLimit(keysAtOnce)
	for i := 0; i < len(keys) && !hasFailed.Load(); i++ {
		group.Go(func() (err error) {
			defer func() { hasFailed.CompareAndSwap(false, err != nil) }()
			defer health.CatchPanic(&err)
			answers[i], err = a.answer(r, keys[i])
			return err
		})
	}
	return answers, group.Wait()
}

// summary is the token, outcome and age of a reply that has all the answers.
func (a *API) summary(answers []answer) (all answer) {
	all.token.Timeline = a.Source.Identity().Timeline
	for _, one := range answers {
		if one.token.Timeline == all.token.Timeline {
			all.token.Position = max(all.token.Position, one.token.Position)
		}
		all.outcome, all.age = max(all.outcome, one.outcome), max(all.age, one.age)
	}
	if len(answers) == 0 {
		all.outcome = hit
	}
	return all
}

// reserveKeys may wait, and the read then counts as arriving when the wait ends.
func (r *read) reserveKeys(count int) error {
	r.keys = count
	err := r.room.reserveKeys(count)
	r.arrived = time.Now()
	return err
}

// batchKeys stops at the first key too many, however long the body is.
func batchKeys(body []byte) (texts []string, err error) {
	decoder := jsontext.NewDecoder(bytes.NewBuffer(body))
	follows := func(wanted ...string) bool {
		for _, text := range wanted {
			token, err := decoder.ReadToken()
			if err != nil || token.String() != text || (token.Kind() == '"') != (text == "keys") {
				return false
			}
		}
		return true
	}
	if !follows("{", "keys", "[") {
		return nil, errBatchShape
	}
	for decoder.PeekKind() == '"' || decoder.PeekKind() == '0' {
		if len(texts) == maxKeys {
			return nil, errTooManyKeys
		}
		token, err := decoder.ReadToken()
		if err != nil {
			return nil, errBatchShape
		}
		texts = append(texts, token.String())
	}
	if !follows("]", "}") {
		return nil, errBatchShape
	}
	if _, err := decoder.ReadToken(); !errors.Is(err, io.EOF) {
		return nil, errBatchShape
	}
	return texts, nil
}

func (a *API) serveBatch(r *read, body []byte) (reply, error) {
	texts, err := batchKeys(body)
	if err != nil {
		return reply{}, err
	}
	if err := r.reserveKeys(len(texts)); err != nil {
		return reply{}, err
	}
	keys := make([]view.Key, 0, len(texts))
	seen := make(map[string]bool, len(texts))
	for i, text := range texts {
		key, err := a.parseKey(r.view, "key number "+strconv.Itoa(i+1), text)
		if err != nil {
			return reply{}, err
		}
		if !seen[key.Text] {
			seen[key.Text], keys = true, append(keys, key)
		}
	}
	answers, err := a.answerAll(r, keys)
	if err != nil {
		return reply{}, err
	}
	a.metrics.answered(r.view.Name, answers...)
	return reply{answer: a.summary(answers), keys: keys, pages: answers}, nil
}

// serveLookup gives the rows of all keys that a lookup finds, as one list in the view's order.
func (a *API) serveLookup(r *read) (reply, error) {
	lookups := r.view.Spec.Lookups
	switch {
	case len(lookups) == 0:
		return reply{}, listener.BadRequest("this view has no lookups")
	case lookups[r.lookup] == nil:
		return reply{}, listener.BadRequest("by names no lookup of this view; " + config.Suggest(r.lookup, slices.Sorted(maps.Keys(lookups))))
	}
	keys, found, err := a.lookUp(*r)
	if err != nil {
		return reply{}, err
	}
	if err := r.reserveKeys(len(keys)); err != nil {
		return reply{}, err
	}
	answers, err := a.answerAll(r, keys)
	if err != nil {
		return reply{}, err
	}
	a.metrics.answered(view.LookupName(r.view.Name, r.lookup), found)
	a.metrics.answered(r.view.Name, answers...)
	all := a.summary(append(answers, found))
	all.Rows, _, err = r.view.Take(view.Page{Limit: r.page.Limit}, merge(r.view, answers))
	return reply{answer: all}, err
}

func (a *API) lookUp(r read) (keys []view.Key, found answer, err error) {
	target := r.view
	if r.view, err = a.Catalog.View(view.LookupName(target.Name, r.lookup)); err != nil {
		return nil, answer{}, err
	}
	value, err := a.parseKey(r.view, "value", r.lookupValue)
	if err != nil {
		return nil, answer{}, err
	}
	r.page, r.query = r.view.Window(), ""
	if found, err = a.answer(&r, value); err != nil {
		return nil, answer{}, err
	}
	seen := map[string]bool{}
	for _, row := range found.Rows.Rows {
		given := row.Field(r.view.Columns[0].Name)
		key, err := target.RequestedKey(a.Filler.Limited(target), given.Text)
		if given.Null || view.IsBadValue(err) { // no row can have it
			continue
		} else if err != nil {
			return nil, answer{}, err
		}
		if !seen[key.ID] {
			seen[key.ID], keys = true, append(keys, key)
		}
	}
	if len(keys) > maxKeys || !found.Complete {
		return nil, answer{}, tooLarge("the lookup gives more than " + strconv.Itoa(maxKeys) + " keys")
	}
	return keys, found, nil
}

// merge stops where the first page that has more to come ends, since rows may be missing after that.
func merge(v *view.View, answers []answer) view.Rows {
	if len(answers) == 1 {
		return answers[0].Rows
	}
	compare := func(a, b view.Row) int { return v.Compare(string(a), string(b)) }
	var rows, ends []view.Row
	for _, one := range answers {
		if rows = append(rows, one.Rows.Rows...); !one.Complete {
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
