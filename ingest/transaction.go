package ingest

import (
	"slices"
	"strings"

	"github.com/go-mysql-org/go-mysql/mysql"
	"github.com/google/uuid"

	"freshet/internal/config"
	"freshet/internal/frame"
	"freshet/internal/position"
	"freshet/internal/view"
)

// Past these limits, or a frame's, a transaction's rows give way to their keys, and its keys to view resets.
const (
	transactionBytes = 12 << 20
	transactionKeys  = 50_000
)

// longestSpelling bounds what a frame spends on showing a key to people.
const longestSpelling = 100

// gtid is a transaction's identifier on either flavour. Its zero value adds nothing.
type gtid struct {
	server  uuid.UUID
	tag     mysql.Tag
	number  int64
	mariaDB *mysql.MariadbGTID
}

func (g gtid) addTo(set position.Set) {
	switch {
	case g.mariaDB != nil:
		set.(*mysql.MariadbGTIDSet).Sets[g.mariaDB.DomainID] = g.mariaDB
	case g.number != 0:
		set.(*mysql.MysqlGTIDSet).AddGTIDWithTag(g.server, g.tag, g.number)
	}
}

// transaction holds the changes of the transaction being read, in bounded memory.
type transaction struct {
	gtid        gtid
	at          position.Position
	committedAt int64
	// inexact means that the logged rows may not be the committed ones, so only their keys count.
	inexact bool
	// forced invalidations drop even entries that were loaded past the transaction.
	forced bool

	shards      []shardChanges
	touched     []int
	bytes, keys int
	metrics     *metrics
}

type shardChanges struct {
	touched bool
	list    []byte
	keys    []touch
	// distinct is set once the list holds only invalidations.
	distinct map[touch]bool
	resets   []string
}

// touch is a key that a transaction changes.
type touch struct {
	view     *view.View
	shard    int
	id, text string
}

func newTouch(v *view.View, key view.Key) touch {
	t := touch{view: v, shard: key.Shard, id: key.ID}
	if v.Spec.Eager() && len(key.Text) <= view.MaxKeyBytes || key.Text != key.ID && len(key.Text) <= longestSpelling {
		t.text = strings.Clone(key.Text) // the original is part of a packet
	}
	return t
}

func (t *transaction) shard(number int) *shardChanges {
	changes := &t.shards[number]
	if !changes.touched {
		changes.touched, t.touched = true, append(t.touched, number)
	}
	return changes
}

// wantsRows saves encoding images that would be thrown away.
func (t *transaction) wantsRows(shard int) bool { return !t.inexact && t.shards[shard].distinct == nil }

func (t *transaction) invalidate(key touch) { t.add(key, frame.Change{}) }

// add takes a change's images; the rest comes from the key.
func (t *transaction) add(key touch, change frame.Change) {
	changes := t.shard(key.shard)
	if changes.distinct != nil {
		if changes.distinct[key] {
			return
		}
		change.Before, change.After = nil, nil
	}
	repeated := key.view.Spec.Kind != config.List && len(changes.keys) > 0 && changes.keys[len(changes.keys)-1] == key
	if repeated || slices.Contains(changes.resets, key.view.ID) {
		return
	}
	change.At, change.View, change.Key, change.Force = t.at, key.view.ID, key.id, t.forced
	if key.view.Spec.Eager() {
		change.Text = &key.text
	} else if key.text != "" && changes.distinct == nil {
		change.Spelling = &key.text
	}
	t.bytes -= len(changes.list)
	changes.list, changes.keys = change.Append(changes.list), append(changes.keys, key)
	t.bytes += len(changes.list)

	switch full := len(changes.list) > frame.MaxChangeBytes; {
	case changes.distinct != nil:
		changes.distinct[key], t.keys = true, t.keys+1
		if full || t.keys > transactionKeys {
			t.resetShard(key.shard, key.view, "large transaction")
		}
	case full || t.bytes > transactionBytes:
		t.metrics.invalidations.Inc()
		t.keepKeys(key.shard)
	}
}

// keepKeys rewrites a shard's list as invalidations of its distinct keys.
func (t *transaction) keepKeys(shard int) {
	changes := &t.shards[shard]
	keys := changes.keys
	t.bytes, t.keys = t.bytes-len(changes.list), t.keys-len(changes.distinct)
	changes.list, changes.keys, changes.distinct = nil, nil, map[touch]bool{}
	for _, key := range keys {
		t.invalidate(key)
	}
}

// finish is the last step before the outbox.
func (t *transaction) finish() {
	if t.inexact && len(t.touched) > 0 {
		t.metrics.invalidations.Inc()
		for _, shard := range t.touched {
			t.keepKeys(shard)
		}
	}
}

func (t *transaction) resetShard(shard int, v *view.View, reason string) {
	t.countReset(v, reason)
	t.shards[shard].resets = append(t.shards[shard].resets, v.ID)
	t.keepKeys(shard)
}

// reset voids a view on every shard.
func (t *transaction) reset(v *view.View, reason string) {
	news := false
	for shard := range t.shards {
		if changes := t.shard(shard); !slices.Contains(changes.resets, v.ID) {
			changes.resets, news = append(changes.resets, v.ID), true
		}
	}
	if news {
		t.countReset(v, reason)
	}
}

func (t *transaction) countReset(v *view.View, reason string) {
	t.metrics.resets.WithLabelValues(v.Name, reason).Inc()
	t.metrics.emptying.note(v.Name, reason, t.at)
}

// clear forgets the changes, but not which transaction this is.
func (t *transaction) clear() {
	for _, shard := range t.touched {
		changes := &t.shards[shard]
		clear(changes.keys)
		*changes = shardChanges{
			list: reuse(changes.list, outboxBytes/len(t.shards)), keys: reuse(changes.keys, transactionKeys/len(t.shards)),
		}
	}
	t.touched, t.bytes, t.keys, t.inexact, t.forced = t.touched[:0], 0, 0, false, false
}
