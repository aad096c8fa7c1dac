package store

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"maps"
	"strconv"
	"strings"

	"golang.org/x/sync/errgroup"

	"freshet/internal/position"
	"freshet/internal/redisconn"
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
	return found, s.Redis.Explain(group.Wait())
}

// inspect fills in found for the chosen places.
func (s *Store) inspect(ctx context.Context, places []Place, chosen []int, withRows bool, found []Inspection) error {
	keys, args := make([]string, 0, 2*len(chosen)), []any{redisconn.Flag(withRows)}
	for _, i := range chosen {
		keys = append(keys, s.keys.state(places[i].Shard), s.keys.entry(places[i]))
		args = append(args, places[i].ViewID)
	}
	replies, err := inspectScript.Run(ctx, s.client, keys, args...).Slice()
	for n, reply := range replies {
		found[chosen[n]] = parseInspection(reply.([]any))
	}
	return err
}

// parseInspection reads what lua/inspect.lua returns for one place.
func parseInspection(reply []any) Inspection {
	state, header, rows, misshapen := reply[0].([]any), reply[1].(string), reply[3].([]any), reply[4] == int64(1)
	score, _ := strconv.ParseFloat(reply[2].(string), 64)
	found := Inspection{Snapshot: newSnapshot(state, header), Version: position.Position(score)}
	switch {
	case header == "" && !misshapen, strings.HasPrefix(header, "~L "):
		found.Content = Nothing
	case found.Entry == nil && (!found.Covered || wellFormed(header)):
		found.Content = Void
	case found.Entry == nil || misshapen:
		found.Content = Malformed
	default:
		found.Content = Valid
		for _, row := range rows {
			found.Entry.Rows.Rows = append(found.Entry.Rows.Rows, view.Row(row.(string)))
		}
	}
	return found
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
	return s.Redis.Explain(err)
}

// Epochs changes whenever any entries are voided.
func (s *Store) Epochs(ctx context.Context) (string, error) {
	digest := sha256.New()
	for shard := range s.keys.shards {
		state, err := s.client.HGetAll(ctx, s.keys.state(shard)).Result()
		if err != nil {
			return "", s.Redis.Explain(err)
		}
		maps.DeleteFunc(state, func(field, _ string) bool { return !strings.HasPrefix(field, "e:") })
		fmt.Fprintln(digest, state) // in the order of its keys
	}
	return hex.EncodeToString(digest.Sum(nil)), nil
}
