package store

import (
	"cmp"
	"context"
	"slices"
	"strconv"
	"strings"
	"time"

	"freshet/internal/redisconn"
)

// Repair, replay and `invalidate` drop entries with no frame to say so. They note each drop in a short
// stream in Redis, from which API processes learn which pages to forget.

const (
	// DropsTrustedFor is how long a process may answer from its memory after it began to read the drops.
	DropsTrustedFor = 700 * time.Millisecond
	// dropsKept bounds the stream. A process that is further behind than this forgets every page.
	dropsKept   = 20_000
	dropsAtOnce = 1000
)

// Dropped is a key, a view on one shard (with no KeyID), or a whole shard (with no ViewID either).
type Dropped Place

func (k keyspace) drops() string { return k.prefix + "drops" }

// Drop removes entries, and any lease on them, so that no load which is under way installs.
func (s *Store) Drop(ctx context.Context, places ...Place) error {
	dropped := make([]Dropped, len(places))
	for i, place := range places {
		dropped[i] = Dropped(place)
	}
	return s.noteDrops(ctx, s.Sweep(ctx, places...), dropped...)
}

// DropView voids a view's entries on one shard.
func (s *Store) DropView(ctx context.Context, shard int, viewID string) error {
	err := dropViewScript.Run(ctx, s.client, []string{s.keys.state(shard)}, viewID, redisconn.RandomID()).Err()
	return s.noteDrops(ctx, err, Dropped{Shard: shard, ViewID: viewID})
}

// DropShard voids every entry of a shard.
func (s *Store) DropShard(ctx context.Context, shard int) error {
	err := s.client.Del(ctx, s.keys.state(shard)).Err()
	return s.noteDrops(ctx, err, Dropped{Shard: shard})
}

// noteDrops follows a drop, even one that may have failed halfway.
func (s *Store) noteDrops(ctx context.Context, dropErr error, dropped ...Dropped) error {
	for some := range slices.Chunk(dropped, dropsAtOnce) {
		args := []any{dropsKept}
		for _, one := range some {
			args = append(args, strconv.Itoa(one.Shard)+" "+one.ViewID+" "+one.KeyID)
		}
		err := dropsScript.Run(ctx, s.client, []string{s.keys.drops()}, args...).Err()
		s.droppedAt.Store(new(time.Now()))
		if err != nil {
			return s.Redis.Explain(cmp.Or(dropErr, err))
		}
	}
	return s.Redis.Explain(dropErr)
}

// AwaitDrops returns once no process can answer from its memory what this one has dropped.
func (s *Store) AwaitDrops() {
	if at := s.droppedAt.Load(); at != nil {
		time.Sleep(time.Until(at.Add(DropsTrustedFor)))
	}
}

// Drops is what has been dropped since a mark.
type Drops struct {
	Dropped []Dropped
	// Unknown means that anything may have been, because Redis does not have the mark.
	Unknown bool
	// Mark is for the next call.
	Mark string
}

// DropsSince takes the Mark of the last call, or "".
func (s *Store) DropsSince(ctx context.Context, mark string) (Drops, error) {
	if mark == "" {
		return s.startDrops(ctx)
	}
	records, err := s.client.XRange(ctx, s.keys.drops(), mark, "+").Result()
	if err != nil {
		return Drops{}, s.Redis.Explain(err)
	}
	if len(records) == 0 || records[0].ID != mark {
		return s.startDrops(ctx)
	}
	drops := Drops{Mark: records[len(records)-1].ID}
	for _, record := range records[1:] {
		text, _ := record.Values["place"].(string)
		number, rest, _ := strings.Cut(text, " ")
		viewID, keyID, _ := strings.Cut(rest, " ")
		shard, err := strconv.Atoi(number)
		drops.Unknown = drops.Unknown || err != nil
		drops.Dropped = append(drops.Dropped, Dropped{shard, viewID, keyID})
	}
	return drops, nil
}

func (s *Store) startDrops(ctx context.Context) (Drops, error) {
	mark, err := dropsScript.Run(ctx, s.client, []string{s.keys.drops()}, dropsKept).Text()
	return Drops{Unknown: true, Mark: mark}, s.Redis.Explain(err)
}
