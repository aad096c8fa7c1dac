package snapshot

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"encoding/json/v2"

	"freshet/internal/framelog"
	"freshet/internal/store"
	"freshet/internal/view"
)

// Read passes a shard's entries to each, about a record's worth at a time.
func (m *Manifest) Read(ctx context.Context, archive *framelog.Archive, number int, each func([]store.Saved) error) error {
	shard, records := m.Shards[number], 0
	var entries parser
	err := archive.Read(ctx, framelog.Snapshots, number, shard.From, shard.To, func(message framelog.Message) error {
		if message.Key != recordKey(m.ID, records) {
			return nil
		}
		records++
		finished, err := entries.feed(message.Value)
		if err != nil {
			return fmt.Errorf("the snapshot is damaged: %w", err)
		}
		return each(finished)
	})
	if err == nil && (records != shard.Records || entries.unfinished()) {
		err = errors.New("the snapshot lacks records")
	}
	return err
}

// parser finds entries in a stream that is cut anywhere.
type parser struct {
	partial  strings.Builder
	entry    store.Saved
	rowsLeft int
}

func (p *parser) unfinished() bool { return p.partial.Len() > 0 || p.rowsLeft > 0 }

func (p *parser) feed(record []byte) (finished []store.Saved, err error) {
	for line := range strings.Lines(string(record)) {
		line, whole := strings.CutSuffix(line, "\n")
		if !whole || p.partial.Len() > 0 {
			p.partial.WriteString(line)
			if !whole {
				break
			}
			line = p.partial.String()
			p.partial.Reset()
		}
		if p.rowsLeft > 0 {
			p.entry.Rows.Rows, p.rowsLeft = append(p.entry.Rows.Rows, view.Row(line)), p.rowsLeft-1
		} else if err := p.begin(line); err != nil {
			return nil, err
		}
		if p.rowsLeft == 0 {
			finished = append(finished, p.entry)
		}
	}
	return finished, nil
}

func (p *parser) begin(line string) error {
	var h header
	if err := json.Unmarshal([]byte(line), &h); err != nil || h.Rows < 0 || h.Rows > view.MaxRows {
		return errors.New("an entry has no header")
	}
	p.rowsLeft, p.entry = h.Rows, store.Saved{ViewID: h.View, KeyID: h.Key, KeyText: h.Text, Keep: h.Keep,
		Rows:     view.Rows{Rows: make([]view.Row, 0, h.Rows), Complete: h.Complete},
		Timeline: h.Timeline, Lo: h.Lo, Hi: h.Hi, At: time.UnixMicro(h.LoadedAt), Doubtful: h.Doubtful}
	return nil
}
