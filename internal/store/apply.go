package store

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"freshet/internal/frame"
	"freshet/internal/position"
	"freshet/internal/redisconn"
	"freshet/internal/view"
)

// State is a shard's progress. It lives beside the entries, so it goes back with them after a failover.
type State struct {
	// Timeline is empty if there is no state.
	Timeline position.Timeline
	Cursor   position.Position
	FreshAt  time.Time
	GTIDs    string
	// Offset is that of the next frame, or negative in a log without offsets.
	Offset int64
	// Views are the IDs of those that the shard follows.
	Views []string
}

// Covers reports whether the shard follows all of the views.
func (s State) Covers(ids []string) bool {
	return !slices.ContainsFunc(ids, func(id string) bool { return !slices.Contains(s.Views, id) })
}

var stateFields = []string{"timeline", "cursor", "fresh_at", "offset", "gtids", "views"}

func parseState(fields []any) State {
	text := func(i int) (value string) {
		if i < len(fields) {
			value, _ = fields[i].(string)
		}
		return value
	}
	cursor, cursorErr := strconv.ParseInt(text(1), 10, 64)
	freshAt, freshErr := strconv.ParseInt(text(2), 10, 64)
	if text(0) == "" || cursorErr != nil || freshErr != nil {
		return State{Offset: -1}
	}
	state := State{position.Timeline(text(0)), position.Position(cursor), time.UnixMilli(freshAt), text(4), -1, strings.Fields(text(5))}
	if offset := text(3); offset != "" {
		state.Offset, _ = strconv.ParseInt(offset, 10, 64)
	}
	return state
}

// State reads one shard's state.
func (s *Store) State(ctx context.Context, shard int) (State, error) {
	return s.stateAt(ctx, s.keys.state(shard))
}

func (s *Store) stateAt(ctx context.Context, key string) (State, error) {
	fields, err := s.client.HMGet(ctx, key, stateFields...).Result()
	if redis.HasErrorPrefix(err, "WRONGTYPE") {
		err = nil
	}
	return parseState(fields), s.Redis.Explain(err)
}

// States reads every shard's.
func (s *Store) States(ctx context.Context) (states []State, err error) {
	states = make([]State, len(s.keys.shards))
	for shard := range states {
		states[shard], err = s.State(ctx, shard)
		if err != nil {
			return nil, err
		}
	}
	return states, nil
}

// Step is a frame's place in its log.
type Step struct {
	// Expected is the offset that the state must have, and Next the one that it gets. Next is
	// negative in a log without offsets.
	Expected, Next int64
	// Rewindable makes a gap an ErrMoved, instead of voiding the shard.
	Rewindable bool
}

// Why Apply did nothing. After either, read on from the shard's state.
var (
	ErrMoved = errors.New("the shard's state is not where the reader of the log is")
	ErrHeld  = errors.New("the shard is being restored from a snapshot")
)

// Applied is what a frame did.
type Applied struct {
	// Reset means that the frame did not continue the shard's state, which voided its entries.
	Reset bool
	// Drifted counts lists dropped because they lacked a row that a change said they had.
	Drifted int
	// Lost has a change for each key whose entry was dropped, or whose load was overtaken.
	Lost []*frame.Change
	// Failed has the changes of each key that was dropped because Redis refused them, and Reason says why.
	Failed []*frame.Change
	Reason error
}

// Apply applies a frame in one atomic call. Sending it twice does no harm.
func (s *Store) Apply(ctx context.Context, shard int, f *frame.Frame, step Step) (Applied, error) {
	expected := ""
	if step.Next >= 0 {
		expected = strconv.FormatInt(step.Expected, 10)
	}
	groups := groupByKey(f.Changes)
	keys := append(make([]string, 0, 2+len(groups)), s.keys.state(shard))
	args := append(make([]any, 0, 11+2*len(groups)+3*len(f.Changes)),
		expected, step.Next, redisconn.Flag(step.Rewindable), redisconn.RandomID(), string(f.Timeline), int64(f.From), int64(f.To),
		f.GTIDs, f.FreshAt, strings.Join(f.Views, " "), strings.Join(f.Resets, " "))
	for _, group := range groups {
		keys, args = append(keys, s.keys.entry(Place{shard, group[0].View, group[0].Key})), append(args, &group[0].View, len(group))
		for _, change := range group {
			if len(change.After) > usualRowBytes {
				s.noteSize(sizeOf{view: view.NameOf(change.View)}, len(change.After))
			}
			before := []byte(change.Before)
			if change.Force {
				before = []byte("!")
			}
			args = append(args, (*int64)(&change.At), before, []byte(change.After))
		}
	}
	reply, err := s.runApply(ctx, shard, keys, args)
	if err != nil {
		return Applied{}, s.Redis.Explain(err)
	}
	if reply[0] == "held" {
		return Applied{}, ErrHeld
	}
	if reply[0] == "moved" && (step.Next < 0 || reply[1] != step.Next) { // at Next, a first sending got through
		return Applied{}, ErrMoved
	}
	applied := Applied{Reset: reply[0] == "reset"}
	for pair := range slices.Chunk(reply[2:], 2) {
		group, fate := groups[pair[0].(int64)], pair[1].(string)
		applied.Lost = append(applied.Lost, group[0])
		if reason, failed := strings.CutPrefix(fate, "failed: "); failed {
			applied.Failed, applied.Reason = append(applied.Failed, group...), errors.New(reason)
		} else if fate == "drifted" {
			applied.Drifted++
		}
	}
	return applied, nil
}

// groupByKey lets the script read and write each entry's header once.
func groupByKey(changes []frame.Change) (groups [][]*frame.Change) {
	places := make(map[[2]string]int, len(changes))
	for i := range changes {
		key := [2]string{changes[i].View, changes[i].Key}
		place, seen := places[key]
		if !seen {
			place, groups = len(groups), append(groups, nil)
			places[key] = place
		}
		groups[place] = append(groups[place], &changes[i])
	}
	return groups
}
