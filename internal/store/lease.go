package store

import (
	"context"
	"math/rand/v2"
	"strconv"
	"time"

	"freshet/internal/config"
	"freshet/internal/position"
	"freshet/internal/redisconn"
	"freshet/internal/view"
)

// Lease is the right to install one load of one key.
type Lease struct {
	// Fence is the position that the load must have, as of when the lease was granted.
	Fence position.Position

	view     *view.View
	key      view.Key
	timeline position.Timeline
	holder   string
	exists   bool
}

// NewLease returns a lease that is not yet held.
func NewLease(v *view.View, key view.Key, timeline position.Timeline) *Lease {
	return &Lease{view: v, key: key, timeline: timeline, holder: redisconn.RandomID()}
}

// Need says why a key should be loaded.
type Need struct {
	// Seen is the entry that did not do, or nil if there was none.
	Seen *Entry
	// Short means that it had too few rows; otherwise it was too old.
	Short bool
	// Any means that no entry will do.
	Any bool
	// Exists means that the key was found in MySQL or in Redis, not made up by a caller, so it is kept even with no rows.
	Exists bool
}

// Grant is the answer to Acquire.
type Grant string

// The answers.
const (
	Granted Grant = "granted"
	// Busy: someone else is loading the key.
	Busy Grant = "busy"
	// Present: there is another entry than the one seen.
	Present Grant = "present"
	// Refused: the shard does not follow the view, or the entry already has all the rows that it may.
	Refused Grant = "refused"
)

func (s *Store) leaseKeys(lease *Lease) []string {
	return []string{s.keys.state(lease.key.Shard), s.keys.entry(PlaceOf(lease.view, lease.key))}
}

// Acquire tries to take the lease. Trying again with one that is held succeeds.
func (s *Store) Acquire(ctx context.Context, lease *Lease, need Need, lifetime time.Duration) (Grant, error) {
	if need.Seen != nil && need.Seen.RenewAt.Equal(onTrial) && !need.Any {
		return Present, s.endTrial(ctx, lease)
	}
	lease.exists = need.Exists
	seen := ""
	if need.Any {
		seen = "*"
	} else if need.Seen != nil {
		seen = strconv.FormatInt(need.Seen.LoadedAt.UnixMicro(), 10)
	}
	reply, err := s.runShared(ctx, lease.key.Shard, scriptCall{leaseScript, s.leaseKeys(lease),
		[]any{string(lease.timeline), lease.view.ID, lease.holder, lifetime.Milliseconds(), seen, redisconn.Flag(need.Short)}})
	if err != nil {
		return "", err
	}
	lease.Fence = position.Position(reply.([]any)[1].(int64))
	return Grant(reply.([]any)[0].(string)), nil
}

// Install ends the lease, and stores a load of the view's Window unless a change has overtaken it.
// The entry does not expire before notBefore, which may be zero.
func (s *Store) Install(ctx context.Context, lease *Lease, loaded *view.Loaded, notBefore time.Time) (installed bool, err error) {
	entry := Saved{KeyText: lease.key.Text, Keep: lease.view.Keep, TTL: lease.view.Spec.TTL, Loaded: *loaded}
	if loaded.Timeline != lease.timeline || loaded.Misordered {
		entry.Lo = -1
	}
	noteRows(s, lease.view.Name, loaded.Rows.Rows)
	keys := s.leaseKeys(lease)
	if !lease.exists && (len(loaded.Rows.Rows) == 0 || loaded.Unfounded) {
		keys = s.absentKeys(lease)
	}
	args := append(make([]any, 0, installFields+entryFields+len(loaded.Rows.Rows)),
		string(lease.timeline), lease.view.ID, lease.holder, s.shareOfAShard(mostOnTrial), s.shareOfAShard(mostKeptAbsent))
	reply, err := s.runShared(ctx, lease.key.Shard, scriptCall{installScript, keys, entry.appendArgs(args, notBefore)})
	return reply == int64(1), err
}

// entryFields is how many values appendArgs puts before the rows, and installFields how many Install puts before those.
const entryFields, installFields = 9, 5

// expiry is how long an entry lasts and when a read should renew it, in milliseconds. Both are zero for never.
func expiry(of config.TTL, notBefore time.Time) (ttl, renewAt int64) {
	if of == config.Never {
		return 0, 0
	}
	declared := time.Duration(of)
	// Entries that were loaded together must not expire together.
	lifetime := max(declared, time.Until(notBefore)) + rand.N(declared/5)
	return lifetime.Milliseconds(), time.Now().Add(lifetime - declared/5).UnixMilli()
}

// appendArgs gives what writeEntry, in lua/entry.lua, takes.
func (e *Saved) appendArgs(args []any, notBefore time.Time) []any {
	ttl, renewAt := expiry(e.TTL, notBefore)
	args = append(args, int64(e.Lo), int64(e.Hi), e.Keep, redisconn.Flag(e.Complete), redisconn.Flag(e.Doubtful), e.At.UnixMicro(), renewAt,
		ttl, e.KeyText)
	for i := range e.Rows.Rows {
		args = append(args, (*string)(&e.Rows.Rows[i])) // a pointer needs no allocation to become an argument
	}
	return args
}

// Release ends the lease without a load.
func (s *Store) Release(ctx context.Context, lease *Lease) error {
	_, err := s.Install(ctx, lease, &view.Loaded{At: time.Now()}, time.Time{})
	return err
}
