package ingest

import (
	"cmp"
	"fmt"
	"time"

	"freshet/internal/health"
	"freshet/internal/position"
)

// resetFixes holds what stops the resets of each reason.
var resetFixes = map[string]string{
	"statement format":  "set binlog_format to ROW in every session that writes",
	"key not logged":    "set binlog_row_image to FULL in every session that writes",
	"large transaction": "split the job's transaction into smaller ones",
	"cascade":           "delete or update the child rows before their parent, so that the foreign key has nothing to cascade to",
	"schema":            "find the job that alters, truncates or swaps the view's tables, and have it change rows instead",
	"xa":                "commit XA transactions soon after they are prepared, and keep them small",
}

// emptying tells the board of views that are reset again and again, and so cache next to nothing.
type emptying struct {
	board *health.Board
	views map[string]*viewResets
}

type viewResets struct {
	health.Recurrence
	// latest keeps a transaction that resets shard after shard from counting more than once.
	latest position.Position
}

func (e *emptying) note(viewName, reason string, at position.Position) {
	resets := e.views[viewName]
	if resets == nil {
		resets = &viewResets{latest: -1}
		e.views[viewName] = resets
	}
	if resets.latest == at {
		return
	}
	resets.latest = at
	if lasts, recurs := resets.Add(time.Now()); recurs {
		e.board.NoteFor("resets of "+viewName, &health.Problem{
			Cause: fmt.Sprintf("the view %s keeps being emptied, last for the reason %q", viewName, reason),
			Fix:   cmp.Or(resetFixes[reason], "run: freshet check"),
		}, lasts)
	}
}
