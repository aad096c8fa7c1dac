// Package view binds declared views to the tables as they are now, and gives their keys, rows and SQL.
package view

import (
	"context"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/cespare/xxhash/v2"

	"freshet/internal/column"
	"freshet/internal/config"
	"freshet/internal/source"
)

// Limits on what one entry or page holds. Longer lists and groups go on in further pages.
const (
	MaxRows     = 20_000
	MaxBytes    = 16 << 20
	MaxKeyBytes = 4096
)

// View is a declaration bound to one version of its tables. It never changes; a new one replaces it.
type View struct {
	Name string
	// ID is the name and a hash of all that shapes its entries, so entries of another shape are never met.
	ID   string
	Spec *config.View
	// Keep is the most rows in an entry.
	Keep      int
	KeyColumn *column.Column
	// Columns are what clients see. Fields are those, then any that only the order needs.
	Columns, Fields []*column.Column
	Order           column.Order
	// Tables are what a load reads.
	Tables   []*source.Table
	Triggers []Trigger

	shards      int
	orderFields []int
	labels      []string // each column's JSON name, with the punctuation around it
	indexHint   string   // empty for a query, and where no index fits
	query       []string // a query view's SQL, split at :key
	// consulted holds the tables from which the binding was made; nil for one that did not exist.
	consulted map[source.TableName]*source.Table
	// crowded counts down the loads that should not try a range.
	crowded atomic.Int64
}

// Trigger is a table whose changes can alter a view.
type Trigger struct {
	Table source.TableName
	// Key is the column of that table which gives the affected key, or nil if none does.
	Key *column.Column
	// Cascade is set if the table acts only through a foreign key, which the binlog does not show.
	Cascade *source.ForeignKey
	// Opaque tables log other rows than a SELECT shows, and Undecodable ones rows that cannot be read.
	Opaque, Undecodable bool
}

// Descending reports whether rows come in falling order of their sort keys.
func (v *View) Descending() bool { return v.Spec.Kind == config.List }

// NameOf returns the name in a view's ID.
func NameOf(id string) string {
	name, _, _ := strings.Cut(id, "@")
	return name
}

// Key is one key of a view.
type Key struct {
	// ID is the same for all spellings that MySQL holds equal.
	ID    string
	Shard int
	// Text is one spelling, which ParseKey takes.
	Text    string
	operand column.Operand
}

// ParseKey reads a key that Freshet wrote down itself, such as an entry's.
func (v *View) ParseKey(text string) (Key, error) { return v.parseKey(context.Background(), text) }

// RequestedKey reads a key from a request or a command, and refuses one that no row could have. Its errors complete "the key ...".
func (v *View) RequestedKey(ctx context.Context, text string) (Key, error) {
	key, err := v.parseKey(ctx, text)
	if err != nil {
		return Key{}, err
	}
	var misfit error
	for _, table := range v.Tables { // a query's tables can differ in the key's size
		err := v.KeyIn(table).Fit(ctx, key.operand)
		if err == nil {
			return key, nil
		}
		if _, isMisfit := errors.AsType[column.Misfit](err); !isMisfit {
			return Key{}, judged(err)
		}
		misfit = err
	}
	return Key{}, &BadValue{misfit}
}

func (v *View) parseKey(ctx context.Context, text string) (Key, error) {
	operand, err := v.KeyColumn.Parse(text)
	if err != nil {
		return Key{}, &BadValue{err}
	}
	return v.key(ctx, text, operand)
}

// KeyOf returns the key of a stored value that is not NULL.
func (v *View) KeyOf(value column.Value) (Key, error) {
	operand, err := v.KeyColumn.Operand(value)
	if err != nil {
		return Key{}, err
	}
	return v.key(context.Background(), value.Text, operand)
}

func (v *View) key(ctx context.Context, text string, operand column.Operand) (Key, error) {
	id := string(operand)
	if !v.KeyColumn.OrdersAsNumber() {
		var scratch [256]byte
		rank, err := v.KeyColumn.AppendOrder(ctx, scratch[:0], operand)
		if err != nil {
			return Key{}, judged(err)
		}
		sum := sha256.Sum256(rank)
		id = base64.RawURLEncoding.EncodeToString(sum[:16])
	}
	return Key{ID: id, Shard: int(xxhash.Sum64String(id) % uint64(v.shards)), Text: text, operand: operand}, nil
}

// Row is a sort key, a space and finished JSON. Rows compare as strings in the order of their view's columns.
type Row string

// SortKey is the part before the JSON.
func (r Row) SortKey() string {
	key, _, _ := strings.Cut(string(r), " ")
	return key
}

// JSON is the row as clients see it.
func (r Row) JSON() string {
	_, json, _ := strings.Cut(string(r), " ")
	return json
}

// AppendRow is the one encoder of rows. It takes the values of Fields.
func (v *View) AppendRow(dst []byte, values []column.Value) ([]byte, error) {
	var scratch [4]column.Value
	ordered := scratch[:0]
	for _, field := range v.orderFields {
		ordered = append(ordered, values[field])
	}
	dst, err := v.Order.AppendKey(dst, ordered)
	if err != nil {
		return nil, err
	}
	return v.AppendAfterKey(dst, values), nil
}

// AppendAfterKey finishes a row whose sort key is already there.
func (v *View) AppendAfterKey(dst []byte, values []column.Value) []byte {
	for i, c := range v.Columns {
		dst = c.AppendJSON(append(dst, v.labels[i]...), values[i])
	}
	return append(dst, '}')
}

// Orders reports whether one of the Fields is part of the sort key.
func (v *View) Orders(field int) bool { return slices.Contains(v.orderFields, field) }
