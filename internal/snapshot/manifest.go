// Package snapshot is the format in which every entry is kept in Kafka.
//
// Each shard's entries form one stream of lines, cut into records wherever one is full. A record's
// key is the snapshot's ID and its number, so that resent records and other snapshots can be told apart.
// A manifest, written last, makes the snapshot exist.
package snapshot

import (
	"context"
	"fmt"
	"time"

	"encoding/json/v2"

	"freshet/internal/framelog"
	"freshet/internal/position"
	"freshet/internal/store"
)

// Version is the format that this release writes.
const Version = 1

// Manifest describes a complete snapshot.
type Manifest struct {
	Version int       `json:"v"`
	ID      string    `json:"id"`
	TakenAt time.Time `json:"taken_at"`
	Entries int64     `json:"entries"`
	Shards  []Shard   `json:"shards"`

	offset int64
}

// Shard is a shard's state before any of its entries was loaded, and where those are.
type Shard struct {
	Timeline position.Timeline `json:"timeline"`
	Cursor   position.Position `json:"cursor"`
	GTIDs    string            `json:"gtids"`
	FreshAt  time.Time         `json:"fresh_at"`
	Views    []string          `json:"views"`
	// NextFrame is an offset in the frames' topic, and From and To are offsets in the snapshots'.
	NextFrame int64 `json:"next_frame"`
	From      int64 `json:"from"`
	To        int64 `json:"to"`
	Records   int   `json:"records"`
}

// State is what the shard goes back to.
func (s Shard) State() store.State {
	return store.State{Timeline: s.Timeline, Cursor: s.Cursor, FreshAt: s.FreshAt, GTIDs: s.GTIDs, Offset: s.NextFrame, Views: s.Views}
}

// Latest returns the last complete snapshot, or nil.
func Latest(ctx context.Context, archive *framelog.Archive, shards int) (latest *Manifest, err error) {
	oldest, end, err := archive.Span(framelog.Snapshots, shards)
	if err != nil {
		return nil, err
	}
	err = archive.Read(ctx, framelog.Snapshots, shards, max(oldest, end-1), end, func(message framelog.Message) error {
		latest = &Manifest{offset: message.Offset}
		if err := json.Unmarshal(message.Value, latest); err != nil || latest.Version != Version || len(latest.Shards) != shards {
			return fmt.Errorf("the last snapshot is damaged, or its format (%d) is not known to this release", latest.Version)
		}
		return nil
	})
	return latest, err
}
