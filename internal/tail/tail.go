// Package tail shows the log's changes as people read them.
package tail

import (
	"cmp"
	"context"
	"time"

	"encoding/json/jsontext"

	"freshet/internal/frame"
	"freshet/internal/framelog"
	"freshet/internal/position"
	"freshet/internal/view"
)

// The kinds of event, beside a list's insert, update and delete.
const (
	// Began comes first: every later commit is shown.
	Began = "began"
	// Invalidate drops a key, and Reset a view.
	Invalidate = "invalidate"
	Reset      = "reset"
	// Skipped stands for frames that were unreadable, or came faster than they were taken.
	Skipped = "skipped"
)

// Event is one change to a view.
type Event struct {
	Kind     string            `json:"kind"`
	Time     time.Time         `json:"time"`
	Position position.Position `json:"position,omitzero"`
	View     string            `json:"view,omitzero"`
	// Key is as a request would spell it or, from a very large transaction, its hash.
	Key    *string        `json:"key,omitzero"`
	Before jsontext.Value `json:"before,omitzero"`
	After  jsontext.Value `json:"after,omitzero"`
}

// Filter chooses events. Its zero value chooses all.
type Filter struct {
	View string
	Key  *view.Key
}

// Run passes each chosen event to show, until that fails or ctx ends. Events are in order for each key.
func Run(ctx context.Context, log framelog.Log, filter Filter, show func(Event) error) error {
	lastReset := map[string]position.Position{} // which every shard repeats
	return log.Tail(ctx, func() error { return show(Event{Kind: Began, Time: time.Now()}) }, func(record framelog.Record) error {
		f, err := frame.Decode(record.Data)
		if err != nil {
			return show(Event{Kind: Skipped, Time: time.Now()})
		}
		at := time.Now()
		if f.CommittedAt != 0 {
			at = time.UnixMicro(f.CommittedAt)
		}
		for _, id := range f.Resets {
			name := view.NameOf(id)
			if last, seen := lastReset[name]; err == nil && filter.takes(name) && (!seen || last < f.From || last > f.To) {
				lastReset[name], err = f.To, show(Event{Kind: Reset, Time: at, Position: f.To, View: name})
			}
		}
		for i := 0; i < len(f.Changes) && err == nil; i++ {
			if change := &f.Changes[i]; filter.takes(view.NameOf(change.View)) && (filter.Key == nil || filter.Key.ID == change.Key) {
				err = show(eventOf(change, at))
			}
		}
		return err
	})
}

func (f Filter) takes(name string) bool { return f.View == "" || f.View == name }

func eventOf(change *frame.Change, at time.Time) Event {
	event := Event{
		Kind: Invalidate, Time: at, Position: change.At, View: view.NameOf(change.View),
		Key: cmp.Or(change.Text, change.Spelling, &change.Key),
	}
	if change.Before != nil {
		event.Kind, event.Before = "delete", jsontext.Value(view.Row(change.Before).JSON())
	}
	if change.After != nil {
		event.Kind, event.After = "insert", jsontext.Value(view.Row(change.After).JSON())
	}
	if change.Before != nil && change.After != nil {
		event.Kind = "update"
	}
	return event
}
