package reader

import (
	"context"
	"errors"

	"freshet/internal/protocol"
	"freshet/internal/store"
	"freshet/internal/view"
)

// outcomeOfEntry is what each decision on an entry in Redis means for the read.
var outcomeOfEntry = [...]Outcome{
	protocol.Accepted:      Hit,
	protocol.Unfollowed:    Bypass,
	protocol.OtherTimeline: Bypass,
	protocol.Absent:        Miss,
	protocol.TooOld:        Stale,
	protocol.Mixed:         Behind,
	protocol.Behind:        Behind,
	protocol.Doubtful:      Behind,
}

// fromRedis gives an empty snapshot, and no error, if Redis cannot help with this read.
func (r *Reader) fromRedis(ctx context.Context, t *task, key view.Key) (store.Snapshot, Answer, error) {
	if t.page.NeedsSource() {
		return store.Snapshot{}, Answer{Outcome: Bypass}, nil
	}
	snapshot, redisErr := r.entries.Read(ctx, t.view, key, t.page)
	for retries := 0; ctx.Err() == nil; retries++ {
		demand := r.demand(t)
		if !snapshot.Covered || snapshot.Timeline != demand.Timeline {
			r.troubles.bypassed(t.view.Name, redisErr)
		}
		found, err := r.fromEntry(ctx, t, key, snapshot, &demand)
		if !errors.Is(err, errEntryChanged) {
			return snapshot, found, err
		}
		if retries == len(retryBytes) {
			r.troubles.outrun(t.view.Name)
			return store.Snapshot{}, Answer{Outcome: Bypass}, nil
		}
		err = t.room.expect(retryBytes[retries])
		if err != nil {
			return store.Snapshot{}, Answer{}, err
		}
		snapshot, redisErr = r.entries.ReadPiece(ctx, t.view, key, t.page, retryBytes[retries])
	}
	return store.Snapshot{}, Answer{}, ctx.Err()
}

// fromEntry judges an entry. Only a hit has rows.
func (r *Reader) fromEntry(ctx context.Context, t *task, key view.Key, snapshot store.Snapshot, demand *protocol.Demand) (Answer, error) {
	evidence := snapshot.Evidence()
	decision := protocol.Decide(&evidence, demand)
	found := Answer{Outcome: outcomeOfEntry[decision.Reason], Token: decision.Token, Age: decision.Age}
	if found.Outcome != Hit {
		return found, nil
	}

	var page collected
	var err error
	switch {
	case !snapshot.Entry.Cut:
		page.rows, page.enough, err = t.view.Take(t.page, snapshot.Entry.Rows)
	case t.manyKeys:
		page, err = r.collect(ctx, t, key, snapshot.Entry, t.room)
	default:
		page, err = r.collectShared(ctx, t, key, snapshot.Entry)
	}
	if !page.enough {
		return Answer{Outcome: Partial}, err
	}
	found.Page = page.rows
	found.counted = snapshot.Entry.Cut
	return found, nil
}
