package reader

import (
	"context"
	"strconv"
	"time"

	"freshet/internal/config"
	"freshet/internal/position"
	"freshet/internal/view"
)

const (
	defaultListRows = 20
	maxListRows     = 1000
	maxFilters      = 32
)

// Request asks a view for one key, for a batch of keys, or for the keys that a lookup finds.
type Request struct {
	View string
	// Key counts only if Batch and Lookup are nil.
	Key    string
	Batch  []string
	Lookup *Lookup

	// Limit is the most rows of a page, or zero for the view's default.
	Limit int
	// After is the cursor that the previous page gave.
	After *string
	// Where has filters such as "status.eq.paid".
	Where []string

	// Token, unless it is zero, is the oldest position that may answer. Strong asks for all that is committed by now.
	Token  position.Token
	Strong bool
	// StaleIfError is how much older than max_staleness an entry may be, in place of an error. A token or Strong overrules it.
	StaleIfError time.Duration
}

// Lookup names one of a view's lookups, and the value to look for.
type Lookup struct{ By, Value string }

func (request *Request) hasManyKeys() bool { return request.Batch != nil || request.Lookup != nil }

// pageName is the same for two requests only if they want the same page. Each text follows its length, so none can pose as two.
func (request *Request) pageName() string {
	name := ""
	if request.Limit != 0 {
		name = "limit" + strconv.Itoa(request.Limit)
	}
	if request.After != nil {
		name += "after" + strconv.Itoa(len(*request.After)) + ":" + *request.After
	}
	for _, filter := range request.Where {
		name += "where" + strconv.Itoa(len(filter)) + ":" + filter
	}
	return name
}

// task is what a request asks of each of its keys.
type task struct {
	view     *view.View
	page     view.Page
	pageName string
	// minimum is the oldest position that may answer. Its timeline is empty if any may.
	minimum      position.Token
	staleIfError time.Duration
	arrived      time.Time

	room *room
	// manyKeys is set for a batch or a lookup, and keyCount is how many it is known to read.
	manyKeys bool
	keyCount int
}

// rowLimits returns how many rows a page has by default, and at most.
func rowLimits(v *view.View) (byDefault, most int) {
	if v.Spec.Kind == config.List {
		return defaultListRows, maxListRows
	}
	return view.MaxRows, view.MaxRows
}

func (r *Reader) newTask(ctx context.Context, request *Request, held *room) (task, error) {
	v, err := r.views.View(request.View)
	if err != nil {
		return task{}, err
	}
	t := task{view: v, minimum: request.Token, arrived: time.Now(), room: held, manyKeys: request.hasManyKeys()}
	t.page, err = r.pageOf(v, request)
	if err != nil {
		return task{}, err
	}
	t.pageName = request.pageName()
	switch {
	case request.Strong:
		t.minimum, err = r.positions.Barrier(ctx)
		if request.Token.Timeline == t.minimum.Timeline { // the cache can be ahead of what MySQL shows
			t.minimum.Position = max(t.minimum.Position, request.Token.Position)
		}
	case request.Token.Timeline == "":
		t.staleIfError = request.StaleIfError
	}
	return t, err
}

func (r *Reader) pageOf(v *view.View, request *Request) (view.Page, error) {
	limit, most := rowLimits(v)
	if request.Limit != 0 {
		limit = request.Limit
	}
	if limit < 1 || limit > most {
		return view.Page{}, Invalid("limit must be from 1 to " + strconv.Itoa(most))
	}
	if len(request.Where) > maxFilters {
		return view.Page{}, Invalid("there are more than " + strconv.Itoa(maxFilters) + " filters")
	}
	page := view.Page{Limit: limit}
	if request.After != nil {
		err := v.Continue(r.loads.Limited(v), &page, *request.After)
		if err != nil {
			return view.Page{}, invalidIfBad("after", err)
		}
	}
	for _, text := range request.Where {
		filter, err := v.ParseFilter(r.loads.Limited(v), text)
		if err != nil {
			return view.Page{}, invalidIfBad("where", err)
		}
		page.Filters = append(page.Filters, filter)
	}
	return page, nil
}

// parseKey names the subject in its errors.
func (r *Reader) parseKey(v *view.View, subject, text string) (view.Key, error) {
	if len(text) > view.MaxKeyBytes {
		return view.Key{}, Invalid(subject + " is longer than " + strconv.Itoa(view.MaxKeyBytes) + " bytes")
	}
	key, err := r.keyOf(v, r.loads.Limited(v), text)
	return key, invalidIfBad(subject, err)
}
