package reader

import (
	"time"

	"golang.org/x/time/rate"

	"freshet/internal/config"
	"freshet/internal/fill"
	"freshet/internal/health"
	"freshet/internal/redisconn"
)

const (
	// A trouble shows in status for so long after the last read that met it.
	failuresShownFor = 10 * time.Second
	bypassesShownFor = 5 * time.Second
	noteEvery        = 500 * time.Millisecond
)

// troubles tells the board which views' readers are not being served as they should be.
type troubles struct {
	board *health.Board
	views map[string]*viewTroubles
}

type viewTroubles struct {
	failures, bypasses rate.Sometimes
}

func newTroubles(board *health.Board, views map[string]*config.View) *troubles {
	t := &troubles{board: board, views: map[string]*viewTroubles{}}
	for name := range views {
		t.views[name] = &viewTroubles{failures: rate.Sometimes{Interval: noteEvery}, bypasses: rate.Sometimes{Interval: noteEvery}}
	}
	return t
}

// failed notes a read that got no answer. A view that is not bound, and the switch, are problems already.
func (t *troubles) failed(viewName string, err error) {
	if isOnTheBoard(err) {
		return
	}
	t.views[viewName].failures.Do(func() {
		t.board.NoteFor("reads of "+viewName, fill.Explain("reads of the view "+viewName+" fail", err), failuresShownFor)
	})
}

// outrun notes a read that went to MySQL because its entry kept changing.
func (t *troubles) outrun(viewName string) {
	t.views[viewName].bypasses.Do(func() {
		t.board.NoteFor("large keys of "+viewName, &health.Problem{
			Cause: "reads of the view " + viewName + " go past Redis to MySQL: a key of over 16 MB changes faster than it can be read",
			Fix:   "make its keys smaller with `keep` or `columns`, or read them in smaller pages and without a filter",
		}, bypassesShownFor)
	})
}

// bypassed notes a read that Redis should have helped with. The error is Redis's, or nil if it does not follow the view.
func (t *troubles) bypassed(viewName string, err error) {
	if err == nil && !t.board.HasBeenReady() { // the start is a problem already
		return
	}
	t.views[viewName].bypasses.Do(func() {
		reason := fill.ErrNotFollowed
		if err != nil {
			reason = health.AsProblem(err)
		}
		problem := &health.Problem{Cause: "reads of the view " + viewName + " go past Redis to MySQL: " + reason.Cause, Fix: reason.Fix}
		if err == nil {
			problem.Fix = "after a schema change or a restart of MySQL or Redis this passes by itself; " +
				"otherwise run ingest and the projectors with the same views and shards as this process"
		}
		t.board.NoteFor(redisconn.Part+" for "+viewName, problem, bypassesShownFor)
	})
}
