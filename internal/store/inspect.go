package store

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"maps"
	"strings"

	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/errgroup"

	"freshet/internal/position"
	"freshet/internal/view"
)

// Place is where an entry is kept.
type Place struct {
	Shard         int
	ViewID, KeyID string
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
	byLane := map[*lane][]int{}
	for i, place := range places {
		byLane[s.lane(place.Shard)] = append(byLane[s.lane(place.Shard)], i)
	}
	var group errgroup.Group
	found := make([]Inspection, len(places))
	for _, chosen := range byLane {
		group.Go(func() error { return s.inspect(ctx, places, chosen, withRows, found) })
	}
	return found, s.explain(group.Wait())
}

// inspect fills in found for the chosen places.
func (s *Store) inspect(ctx context.Context, places []Place, chosen []int, withRows bool, found []Inspection) error {
	type commands struct {
		state        *redis.SliceCmd
		header       *redis.ZSliceCmd
		rows         *redis.StringSliceCmd
		scoredAsRows *redis.IntCmd
	}
	transaction, sent := s.client.TxPipeline(), make([]commands, len(chosen))
	for n, i := range chosen {
		key := s.keys.entry(places[i])
		sent[n] = commands{state: s.readState(ctx, transaction, places[i]), header: transaction.ZRangeWithScores(ctx, key, -1, -1)}
		if withRows {
			sent[n].rows, sent[n].scoredAsRows = transaction.ZRange(ctx, key, 0, -2), transaction.ZCount(ctx, key, "0", "0")
		}
	}
	if err := s.commit(ctx, transaction); err != nil {
		return err
	}
	for n, c := range sent {
		i, header := chosen[n], ""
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
	return nil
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

// Sweep is Drop for entries that no read would have used, so that processes need forget nothing.
func (s *Store) Sweep(ctx context.Context, places ...Place) error {
	pipeline := s.client.Pipeline()
	for _, place := range places {
		pipeline.Unlink(ctx, s.keys.entry(place))
	}
	_, err := pipeline.Exec(ctx)
	return s.explain(err)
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
