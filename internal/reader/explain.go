package reader

import (
	"context"
	"fmt"
	"time"

	"freshet/internal/position"
	"freshet/internal/protocol"
	"freshet/internal/view"
)

// Explanation is what Redis would do for a plain read of a key just now.
type Explanation struct {
	Served      bool   `json:"served"`
	CacheStatus string `json:"cache_status"`
	Reason      string `json:"reason"`
}

// Explain judges a key's entry as a read would, and loads nothing. The timeline is the source's.
func Explain(
	ctx context.Context, entries Entries, v *view.View, key view.Key, timeline position.Timeline, maxAge time.Duration,
) (Explanation, error) {
	limit, _ := rowLimits(v)
	page := view.Page{Limit: limit}
	snapshot, err := entries.Read(ctx, v, key, page)
	if err != nil {
		return Explanation{}, err
	}
	evidence := snapshot.Evidence()
	decision := protocol.Decide(&evidence, &protocol.Demand{Timeline: timeline, Now: time.Now(), MaxAge: maxAge})
	if decision.Reason == protocol.Accepted && !snapshot.Entry.Cut {
		_, enough, err := v.Take(page, snapshot.Entry.Rows)
		if !enough {
			const reason = "deletes have left the entry with too few rows for a page, so the next read loads it again"
			return Explanation{CacheStatus: Partial.CacheStatus(), Reason: reason}, err
		}
	}
	outcome := outcomeOfEntry[decision.Reason]
	return Explanation{Served: outcome == Hit, CacheStatus: outcome.CacheStatus(), Reason: advise(v, decision, maxAge)}, nil
}

// advise is a decision's reason, with its figures and with what happens next.
func advise(v *view.View, decision protocol.Decision, maxAge time.Duration) string {
	age := decision.Age.Round(time.Millisecond)
	reason := decision.Reason.String()
	switch decision.Reason {
	case protocol.Accepted:
		return fmt.Sprintf("the entry was proved fresh %v ago, within max_staleness (%v)", age, maxAge)
	case protocol.TooOld:
		return fmt.Sprintf("the entry was last proved fresh %v ago, past max_staleness (%v); `freshet status` says why", age, maxAge)
	case protocol.Unfollowed:
		return reason + "; start `freshet run` with this configuration"
	case protocol.Absent:
		if v.Spec.Bloom {
			return reason + "; the next read loads it, unless the Bloom filter knows that it has no rows"
		}
		return reason + "; the next read loads it"
	default:
		return reason
	}
}
