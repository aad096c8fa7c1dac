package store

import (
	"context"
	"strings"
	"time"

	"freshet/internal/config"
	"freshet/internal/redisconn"
	"freshet/internal/view"
)

// holdFor is how long a projector stays away from a shard whose replay has fallen silent.
const holdFor = 5 * time.Second

// Rewind puts a shard back to an earlier state, with no entries, and holds its projector off.
// The frames before quietUntil will start no eager reload.
func (s *Store) Rewind(ctx context.Context, shard int, state State, quietUntil int64) error {
	err := rewindScript.Run(ctx, s.client, []string{s.keys.state(shard)}, redisconn.RandomID(), holdFor.Milliseconds(),
		string(state.Timeline), int64(state.Cursor), state.GTIDs, state.Offset, state.FreshAt.UnixMilli(),
		strings.Join(state.Views, " "), quietUntil).Err()
	return s.noteDrops(ctx, err, Dropped{Shard: shard})
}

// Saved is an entry as a snapshot holds it.
type Saved struct {
	ViewID, KeyID, KeyText string
	Keep                   int
	TTL                    config.TTL
	view.Loaded
}

// Restore installs entries into a shard that is held. It refuses those that the shard has moved past.
func (s *Store) Restore(ctx context.Context, shard int, entries []Saved) (refused int, err error) {
	keys, args := []string{s.keys.state(shard)}, []any{holdFor.Milliseconds()}
	for i := range entries {
		entry := &entries[i]
		noteRows(s, view.NameOf(entry.ViewID), entry.Rows.Rows)
		keys = append(keys, s.keys.entry(Place{shard, entry.ViewID, entry.KeyID}))
		args = entry.appendArgs(append(args, entry.ViewID, string(entry.Timeline), entryFields+len(entry.Rows.Rows)), time.Time{})
	}
	refused, err = restoreScript.Run(ctx, s.client, keys, args...).Int()
	return refused, s.Redis.Explain(err)
}

// Resume lets the projector catch up.
func (s *Store) Resume(ctx context.Context, shard int) error {
	return s.Redis.Explain(s.client.HDel(ctx, s.keys.state(shard), "held_until").Err())
}
