package snapshot

import (
	"cmp"
	"context"
	"crypto/rand"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"encoding/json/jsontext"
	"encoding/json/v2"

	"freshet/internal/framelog"
	"freshet/internal/position"
	"freshet/internal/store"
	"freshet/internal/view"
)

const (
	largestRecord = 512 << 10
	// bufferedBytes is shared among the shards.
	bufferedBytes = 8 << 20
)

// header is an entry's first line. Its rows follow, one a line, as Redis holds them.
type header struct {
	View     string            `json:"view"`
	Key      string            `json:"key"`
	Text     string            `json:"text"`
	Timeline position.Timeline `json:"timeline"`
	Lo       position.Position `json:"lo"`
	Hi       position.Position `json:"hi"`
	LoadedAt int64             `json:"loaded_at"`
	Keep     int               `json:"keep"`
	Complete bool              `json:"complete"`
	Doubtful bool              `json:"doubtful,omitzero"`
	Rows     int               `json:"rows"`
}

// Writer writes one snapshot. It is safe for concurrent use.
type Writer struct {
	archive  *framelog.Archive
	manifest Manifest
	streams  []stream
	entries  atomic.Int64
}

type stream struct {
	mu      sync.Mutex
	pending []byte
}

// Begin starts a snapshot from each shard's state. Every load that is added must have the state's cursor.
func Begin(archive *framelog.Archive, states []store.State) (*Writer, error) {
	w := &Writer{
		archive: archive, manifest: Manifest{Version: Version, ID: rand.Text()[:12], TakenAt: time.Now()},
		streams: make([]stream, len(states)),
	}
	for number, state := range states {
		_, end, err := archive.Span(framelog.Snapshots, number)
		if err != nil {
			return nil, err
		}
		w.manifest.Shards = append(w.manifest.Shards, Shard{
			Timeline: state.Timeline, Cursor: state.Cursor, GTIDs: state.GTIDs, FreshAt: state.FreshAt, Views: state.Views,
			NextFrame: state.Offset, From: end,
		})
	}
	return w, nil
}

// Add appends an entry to its shard.
func (w *Writer) Add(ctx context.Context, v *view.View, key view.Key, loaded *view.Loaded) error {
	line, err := json.Marshal(header{
		v.ID, key.ID, key.Text, loaded.Timeline, loaded.Lo, loaded.Hi, loaded.At.UnixMicro(), v.Keep, loaded.Complete, loaded.Doubtful,
		len(loaded.Rows.Rows),
	}, jsontext.AllowInvalidUTF8(true))
	if err != nil {
		return err
	}
	w.entries.Add(1)
	s := &w.streams[key.Shard]
	s.mu.Lock()
	defer s.mu.Unlock()
	s.pending = append(append(s.pending, line...), '\n')
	for _, row := range loaded.Rows.Rows {
		s.pending = append(append(s.pending, row...), '\n')
	}
	if len(s.pending) < min(largestRecord, bufferedBytes/len(w.streams)) {
		return nil
	}
	return w.flush(ctx, key.Shard)
}

func recordKey(id string, number int) string { return id + "/" + strconv.Itoa(number) }

func (w *Writer) flush(ctx context.Context, number int) error {
	shard, pending := &w.manifest.Shards[number], w.streams[number].pending
	w.streams[number].pending = make([]byte, 0, min(cap(pending), 2*largestRecord)) // a send that is given up may still read the old one
	for len(pending) > 0 {
		record := pending[:min(len(pending), largestRecord*3/2)]
		if err := w.archive.Write(ctx, framelog.Snapshots, number, recordKey(w.manifest.ID, shard.Records), record); err != nil {
			return err
		}
		shard.Records, pending = shard.Records+1, pending[len(record):]
	}
	return nil
}

// Finish makes the snapshot the latest. It keeps the one before, which a replay may be reading, and deletes all older records.
func (w *Writer) Finish(ctx context.Context) (*Manifest, error) {
	shards := len(w.streams)
	for number := range shards {
		err := w.flush(ctx, number)
		_, end, spanErr := w.archive.Span(framelog.Snapshots, number)
		w.manifest.Shards[number].To = end
		if cmp.Or(err, spanErr) != nil {
			return nil, cmp.Or(err, spanErr)
		}
	}
	w.manifest.Entries = w.entries.Load()
	previous, unreadable := Latest(ctx, w.archive, shards)
	text, err := json.Marshal(&w.manifest)
	if err == nil {
		err = w.archive.Write(ctx, framelog.Snapshots, shards, w.manifest.ID, text)
	}
	if err != nil {
		return nil, err
	}
	if previous == nil || unreadable != nil {
		previous = &w.manifest
	}
	var keepFrom []int64
	for _, shard := range previous.Shards {
		keepFrom = append(keepFrom, shard.From)
	}
	return &w.manifest, w.archive.Trim(framelog.Snapshots, append(keepFrom, previous.offset))
}
