package store

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/redis/go-redis/v9"

	"freshet/internal/position"
	"freshet/internal/view"
)

// Place is where an entry is kept.
type Place struct {
	Shard         int
	ViewID, KeyID string
}

// Size is the number of keys in Redis, which is roughly how many a scan will meet.
func (s *Store) Size(ctx context.Context) (int64, error) {
	size, err := s.client.DBSize(ctx).Result()
	return size, s.explain(err)
}

// Scan lists some of the entries. It starts, and has ended, at cursor 0.
func (s *Store) Scan(ctx context.Context, cursor uint64) (places []Place, next uint64, err error) {
	names, next, err := s.client.Scan(ctx, cursor, s.keys.prefix+"{*", 1000).Result()
	for _, name := range names {
		tag, rest, _ := strings.Cut(name, "}:")
		viewID, keyID, isEntry := strings.Cut(rest, ":")
		if shard := slices.Index(s.keys.shards, tag+"}:"); shard >= 0 && isEntry {
			places = append(places, Place{shard, viewID, keyID})
		}
	}
	return places, next, s.explain(err)
}

// Content is what kind of thing a place holds.
type Content int

// The contents.
const (
	Nothing Content = iota // or a lease
	Void
	Malformed
	Valid
)

// Inspection is all of an entry with its shard's state, read in one atomic step.
type Inspection struct {
	Snapshot
	Content Content
	// Version is the position of the last change that the entry has, or of its load.
	Version position.Position
}

// Inspect reads places, and their rows if asked.
func (s *Store) Inspect(ctx context.Context, places []Place, withRows bool) ([]Inspection, error) {
	type commands struct {
		state        *redis.SliceCmd
		header       *redis.ZSliceCmd
		rows         *redis.StringSliceCmd
		scoredAsRows *redis.IntCmd
	}
	transaction, sent := s.client.TxPipeline(), make([]commands, len(places))
	for i, place := range places {
		key := s.keys.entry(place)
		sent[i] = commands{state: s.readState(ctx, transaction, place), header: transaction.ZRangeWithScores(ctx, key, -1, -1)}
		if withRows {
			sent[i].rows, sent[i].scoredAsRows = transaction.ZRange(ctx, key, 0, -2), transaction.ZCount(ctx, key, "0", "0")
		}
	}
	if err := s.commit(ctx, transaction); err != nil {
		return nil, s.explain(err)
	}
	found := make([]Inspection, len(places))
	for i, c := range sent {
		var header string
		for _, top := range c.header.Val() {
			header, found[i].Version = top.Member.(string), position.Position(top.Score)
		}
		found[i].Snapshot = newSnapshot(c.state.Val(), header)
		switch entry := found[i].Entry; {
		case c.header.Err() == nil && (header == "" || strings.HasPrefix(header, "~L ")):
		case entry == nil && (!found[i].Covered || wellFormed(header)):
			found[i].Content = Void
		case entry == nil || withRows && c.scoredAsRows.Val() < int64(len(c.rows.Val())):
			found[i].Content = Malformed
		default:
			if found[i].Content = Valid; withRows {
				entry.Rows.Rows = asRows(c.rows.Val())
			}
		}
	}
	return found, nil
}

func wellFormed(header string) bool {
	fields := strings.SplitN(header, " ", 3)
	return len(fields) == 3 && parseHeader(header, fields[1]) != nil
}

func asRows(members []string) []view.Row {
	rows := make([]view.Row, len(members))
	for i, member := range members {
		rows[i] = view.Row(member)
	}
	return rows
}

// Drop removes entries, and any lease on them, so that no load which is under way installs.
func (s *Store) Drop(ctx context.Context, places ...Place) error {
	pipeline := s.client.Pipeline()
	for _, place := range places {
		pipeline.Unlink(ctx, s.keys.entry(place))
	}
	_, err := pipeline.Exec(ctx)
	return s.explain(err)
}

// DropView voids a view's entries on one shard.
func (s *Store) DropView(ctx context.Context, shard int, viewID string) error {
	return s.explain(dropViewScript.Run(ctx, s.client, []string{s.keys.state(shard)}, viewID, randomID()).Err())
}

// Epochs changes whenever any entries are voided.
func (s *Store) Epochs(ctx context.Context) (string, error) {
	digest := sha256.New()
	for shard := range s.keys.shards {
		state, err := s.client.HGetAll(ctx, s.keys.state(shard)).Result()
		if err != nil {
			return "", s.explain(err)
		}
		maps.DeleteFunc(state, func(field, _ string) bool { return !strings.HasPrefix(field, "e:") })
		fmt.Fprintln(digest, state) // in the order of its keys
	}
	return hex.EncodeToString(digest.Sum(nil)), nil
}
