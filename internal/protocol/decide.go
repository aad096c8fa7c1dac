package protocol

import (
	"time"

	"freshet/internal/position"
)

// Demand is what a read asks of its answer.
type Demand struct {
	// Timeline is the source's.
	Timeline position.Timeline
	// Minimum is the oldest position that may answer. Its timeline is empty if any may.
	Minimum position.Token
	// The answer must have been right at most MaxAge before Now.
	Now    time.Time
	MaxAge time.Duration
}

// Copy says when some rows were taken from the source.
type Copy struct {
	// It has every change up to Lo, and none after Hi.
	Lo, Hi position.Position
	// TakenAt is a time when the source had nothing that the copy lacks.
	TakenAt time.Time
	// Mixed means that changes were applied which it may have had already. It shows no one moment until the cursor reaches Hi.
	Mixed bool
	// Doubtful means that it may lack an XA commit at or below Lo.
	Doubtful bool
}

// Evidence is a copy, and what the log has done for it since. A load that nothing follows has no Cursor and no FreshAt.
type Evidence struct {
	Copy
	Timeline position.Timeline
	Cursor   position.Position
	// FreshAt is a time before which the source committed nothing past the cursor.
	FreshAt time.Time
	// Unfollowed means that the log does not carry the view's changes, and Absent that there is no copy of the current epoch.
	Unfollowed, Absent bool
}

// Span bounds the moment that the copy shows.
func (e *Evidence) Span() (earliest, latest position.Position) {
	return max(e.Lo, e.Cursor), max(e.Hi, e.Cursor)
}

// Reason is why evidence may not answer a read, or else Accepted.
type Reason int

// The reasons, in the order in which Decide looks for them.
const (
	Accepted Reason = iota
	Unfollowed
	OtherTimeline
	Absent
	TooOld
	Mixed
	Behind
	Doubtful
)

var explanations = [...]string{
	Accepted:      "it was proved fresh recently enough",
	Unfollowed:    "no pipeline is following this version of the view",
	OtherTimeline: "MySQL has restarted or failed over, and the pipeline has not followed yet",
	Absent:        "the key is not cached",
	TooOld:        "it was last proved fresh too long ago",
	Mixed:         "the entry is being brought up to date with writes that raced its load",
	Behind:        "it has not reached the position that the read needs",
	Doubtful:      "it may lack an XA commit that was acknowledged before the read",
}

// String is the reason in an operator's words.
func (r Reason) String() string { return explanations[r] }

// Decision is what Decide has found.
type Decision struct {
	Reason Reason
	// Age is how long ago the copy was last proved right. It is zero if there is no copy.
	Age time.Duration
	// Token is a position that the copy is not past. It is set only if the copy is accepted.
	Token position.Token
}

// Decide says whether evidence meets a demand and, if not, why not.
func Decide(e *Evidence, d *Demand) Decision {
	needsPosition := d.Minimum.Timeline != ""
	switch {
	case e.Unfollowed:
		return Decision{Reason: Unfollowed}
	case e.Timeline != d.Timeline, needsPosition && e.Timeline != d.Minimum.Timeline:
		return Decision{Reason: OtherTimeline}
	case e.Absent:
		return Decision{Reason: Absent}
	}

	provedAt := e.TakenAt
	if e.FreshAt.After(provedAt) {
		provedAt = e.FreshAt
	}
	decision := Decision{Age: d.Now.Sub(provedAt)}
	earliest, latest := e.Span()
	switch {
	case decision.Age > d.MaxAge:
		decision.Reason = TooOld
	case e.Mixed && e.Cursor < e.Hi:
		decision.Reason = Mixed
	case earliest < d.Minimum.Position:
		decision.Reason = Behind
	case e.Doubtful && needsPosition && e.TakenAt.Before(d.Now):
		decision.Reason = Doubtful
	default:
		decision.Token = position.Token{Timeline: e.Timeline, Position: latest}
	}
	return decision
}
