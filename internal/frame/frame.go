// Package frame is the format of the log: one shard's changes between two positions, as JSON.
package frame

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"encoding/json/jsontext"
	"encoding/json/v2"

	"freshet/internal/position"
)

const (
	// Version is the format that this release writes.
	Version = 1
	// MaxChangeBytes keeps a frame, with its header, under Kafka's default limit on a record.
	MaxChangeBytes = 900 << 10
)

// Frame holds all of a shard's changes in (From, To], and ends at a transaction's end.
type Frame struct {
	Version  int               `json:"v"`
	Timeline position.Timeline `json:"timeline"`
	From     position.Position `json:"from"`
	To       position.Position `json:"to"`
	// GTIDs is where ingest resumes: the set at To, or from before an XA commit that does not show yet.
	GTIDs string `json:"gtids"`
	// FreshAt is a time, in Unix milliseconds, before which the source committed nothing past To.
	FreshAt int64 `json:"fresh_at"`
	// CommittedAt is when the oldest change was committed, in Unix microseconds.
	CommittedAt int64 `json:"committed_at,omitzero"`
	// Owner says which database the frames come from. Only one shard has it.
	Owner jsontext.Value `json:"owner,omitzero"`
	// Views are the IDs of the views whose changes the frame holds, and Resets those that lose all entries.
	Views   []string `json:"views"`
	Resets  []string `json:"resets,omitempty"`
	Changes []Change `json:"changes,omitempty"`
}

// Change is a list's row change or, with neither image, an invalidation.
type Change struct {
	At   position.Position `json:"at"`
	View string            `json:"view"`
	Key  string            `json:"key"`
	// Text spells the key, for a view that is loaded again at once.
	Text *string `json:"text"`
	// Spelling is for people, where the Key is a hash and there is no Text.
	Spelling *string `json:"spelling"`
	Before   Image   `json:"before"`
	After    Image   `json:"after"`
	// Force drops even an entry that was loaded past At.
	Force bool `json:"force"`
}

// Image is a row as Redis holds it: its sort key, a space and its JSON. In a frame it is the
// pair [sort key, row].
type Image []byte

// UnmarshalJSONFrom keeps the row's bytes as they are.
func (image *Image) UnmarshalJSONFrom(decoder *jsontext.Decoder) error {
	pair, err := decoder.ReadValue()
	if err != nil {
		return err
	}
	inner, opened := bytes.CutPrefix(pair, []byte(`["`))
	key, row, split := bytes.Cut(inner, []byte(`",`))
	if !opened || !split || !plain(string(key)) || !bytes.HasPrefix(row, []byte("{")) || !bytes.HasSuffix(row, []byte("}]")) {
		return errors.New("a row image is not [sort key, row]")
	}
	*image = slices.Concat(key, []byte(" "), row[:len(row)-1])
	return nil
}

// Append adds the change to a list that Encode takes. View, Key and sort keys never need escapes.
func (c *Change) Append(list []byte) []byte {
	list = strconv.AppendInt(append(list, `,{"at":`...), int64(c.At), 10)
	list = append(append(list, `,"view":"`...), c.View...)
	list = append(append(append(list, `","key":"`...), c.Key...), '"')
	if c.Text != nil {
		list, _ = jsontext.AppendQuote(append(list, `,"text":`...), *c.Text)
	}
	if c.Spelling != nil {
		list, _ = jsontext.AppendQuote(append(list, `,"spelling":`...), *c.Spelling)
	}
	if c.Force {
		list = append(list, `,"force":true`...)
	}
	return append(c.After.append(c.Before.append(list, `,"before":["`), `,"after":["`), '}')
}

func (image Image) append(dst []byte, label string) []byte {
	key, row, present := bytes.Cut(image, []byte(" "))
	if !present {
		return dst
	}
	return append(append(append(append(append(dst, label...), key...), `",`...), row...), ']')
}

// Encode returns the frame with a list from Append in place of its Changes.
func (f Frame) Encode(list []byte) []byte {
	f.Version, f.Changes = Version, nil
	header, _ := json.Marshal(&f, jsontext.AllowInvalidUTF8(true)) // plain fields cannot fail
	if len(list) == 0 {
		return header
	}
	return slices.Concat(header[:len(header)-1], []byte(`,"changes":[`), list[1:], []byte("]}"))
}

// Decode reads and checks a frame.
func Decode(data []byte) (*Frame, error) {
	var f Frame
	return checked(&f, json.Unmarshal(data, &f, rowsAsTheyAre))
}

// DecodeKeys is Decode for a reader that needs only to know which keys have changed.
func DecodeKeys(data []byte) (*Frame, error) {
	var f struct {
		Frame
		Keys []struct {
			At   position.Position `json:"at"`
			View string            `json:"view"`
			Key  string            `json:"key"`
		} `json:"changes"`
	}
	err := json.Unmarshal(data, &f, rowsAsTheyAre)
	f.Changes = make([]Change, len(f.Keys))
	for i, key := range f.Keys {
		f.Changes[i] = Change{At: key.At, View: key.View, Key: key.Key}
	}
	return checked(&f.Frame, err)
}

var rowsAsTheyAre = jsontext.AllowDuplicateNames(true)

func checked(f *Frame, err error) (*Frame, error) {
	switch {
	case f.Version != Version && (err == nil || f.Version != 0):
		return nil, fmt.Errorf("frame format %d is not known to this release", f.Version)
	case err != nil:
		return nil, fmt.Errorf("read frame: %w", err)
	case f.Timeline == "" || f.From < 0 || f.To < f.From || f.To > position.Max:
		return nil, errors.New("the frame has no timeline, or impossible positions")
	case slices.ContainsFunc(slices.Concat(f.Views, f.Resets), func(id string) bool { return !plain(id) }):
		return nil, errors.New("the frame names an impossible view")
	}
	previous := f.From + 1
	for i := range f.Changes {
		if at := f.Changes[i].At; at < previous || at > f.To {
			return nil, errors.New("a change lies outside its frame, or out of order")
		}
		if !plain(f.Changes[i].View) || !plain(f.Changes[i].Key) {
			return nil, errors.New("a change names an impossible view or key")
		}
		previous = f.Changes[i].At
	}
	return f, nil
}

// plain text needs no escape in JSON, holds no separator, and sorts below an entry's header.
func plain(text string) bool {
	for i := range len(text) {
		if b := text[i]; b <= ' ' || b >= '~' || b == '"' || b == '\\' {
			return false
		}
	}
	return text != ""
}

// Extend adds the next frame to this one, if together they mean the same as one after the other.
func (f *Frame) Extend(next *Frame) bool {
	if next.Timeline != f.Timeline || next.From != f.To || !slices.Equal(next.Views, f.Views) {
		return false
	}
	f.To, f.GTIDs, f.FreshAt = next.To, next.GTIDs, max(f.FreshAt, next.FreshAt)
	f.Resets, f.Changes = append(f.Resets, next.Resets...), append(f.Changes, next.Changes...)
	return true
}
