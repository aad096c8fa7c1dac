package readapi

import (
	"context"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/valyala/fasthttp"

	"freshet/internal/config"
	"freshet/internal/listener"
	"freshet/internal/position"
	"freshet/internal/view"
)

const (
	defaultListRows = 20
	maxListRows     = 1000
	maxFilters      = 32
)

// read is what a request asks of each of its keys.
type read struct {
	view *view.View
	page view.Page
	// query is the parameters that chose the page, as they were sent.
	query string
	// minimum is the oldest position that may answer; its timeline is empty if any may.
	minimum position.Token
	// grace is how much older than max_staleness an entry may be, in place of an error.
	grace   time.Duration
	arrived time.Time

	lookup, lookupValue string

	room *room
	// manyKeys is set for a batch or a lookup, and keys is how many it is known to read.
	manyKeys bool
	keys     int
}

// newRead is a read with no parameters.
func newRead(v *view.View) read {
	r := read{view: v, arrived: time.Now(), page: view.Page{Limit: view.MaxRows}}
	if v.Spec.Kind == config.List {
		r.page.Limit = defaultListRows
	}
	return r
}

var staleIfError = regexp.MustCompile(`(?i)(?:^|[\s,])stale-if-error="?(\d+)`)

func (a *API) parseRead(request *fasthttp.RequestCtx, name, query string, isLookup bool) (r read, err error) {
	v, err := a.Catalog.View(name)
	if err != nil {
		return read{}, err
	}
	r = newRead(v)
	seen := make([]string, 0, 8)
	has := func(name string) bool { return slices.Contains(seen, name) }
	for pair := range strings.SplitSeq(query, "&") {
		if pair == "" {
			continue
		}
		parameter, escaped, _ := strings.Cut(pair, "=")
		value, err := url.QueryUnescape(escaped)
		switch {
		case err != nil:
			return read{}, listener.BadRequest("a parameter has a % that is not followed by two hex digits")
		case has(parameter) && parameter != "where":
			return read{}, listener.BadRequest(parameter + " is given twice")
		}
		if err := r.set(a.Filler.Limited(v), parameter, value); err != nil {
			return read{}, err
		}
		if seen = append(seen, parameter); parameter == "limit" || parameter == "after" || parameter == "where" {
			r.query += pair + "&"
		}
	}
	if has("by") != isLookup || has("value") != isLookup {
		return read{}, listener.BadRequest("ask for /v1/views/{view}/{key}, or for /v1/views/{view}?by=LOOKUP&value=VALUE")
	}

	if has("consistency") {
		token := r.minimum
		if r.minimum, err = a.Source.Barrier(context.Background()); token.Timeline == r.minimum.Timeline {
			r.minimum.Position = max(r.minimum.Position, token.Position) // the cache can be ahead of what MySQL shows
		}
	} else if directives := request.Request.Header.Peek(fasthttp.HeaderCacheControl); len(directives) > 0 && !has("token") {
		if found := staleIfError.FindSubmatch(directives); found != nil {
			seconds, _ := strconv.ParseUint(string(found[1]), 10, 31) // a larger number gives the largest
			r.grace = time.Duration(seconds) * time.Second
		}
	}
	return r, err
}

func (r *read) set(ctx context.Context, parameter, value string) (err error) {
	switch parameter {
	case "limit":
		most := view.MaxRows
		if r.view.Spec.Kind == config.List {
			most = maxListRows
		}
		if r.page.Limit, err = strconv.Atoi(value); err != nil || r.page.Limit < 1 || r.page.Limit > most {
			return listener.BadRequest("limit must be from 1 to " + strconv.Itoa(most))
		}
	case "after":
		return about("after", r.view.Continue(ctx, &r.page, value))
	case "where":
		if len(r.page.Filters) == maxFilters {
			return listener.BadRequest("there are more than " + strconv.Itoa(maxFilters) + " filters")
		}
		filter, err := r.view.ParseFilter(ctx, value)
		r.page.Filters = append(r.page.Filters, filter)
		return about("where", err)
	case "token":
		if r.minimum, err = position.ParseToken(value); err != nil {
			return listener.BadRequest(err.Error())
		}
	case "consistency":
		if value != "strong" {
			return listener.BadRequest("consistency can only be strong")
		}
	case "by":
		r.lookup = value
	case "value":
		r.lookupValue = value
	default:
		return listener.BadRequest("unknown parameter; " + config.Suggest(parameter, []string{"limit", "after", "where", "token", "consistency", "by", "value"}))
	}
	return nil
}

func (a *API) parseKey(v *view.View, subject, text string) (view.Key, error) {
	if len(text) > view.MaxKeyBytes {
		return view.Key{}, listener.BadRequest(subject + " is longer than " + strconv.Itoa(view.MaxKeyBytes) + " bytes")
	}
	key, err := v.RequestedKey(a.Filler.Limited(v), text)
	return key, about(subject, err)
}

// about makes a bad value the client's problem, and leaves other errors as they are.
func about(subject string, err error) error {
	if view.IsBadValue(err) {
		return listener.BadRequest(subject + " " + err.Error())
	}
	return err
}
