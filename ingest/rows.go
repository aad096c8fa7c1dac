package ingest

import (
	"bytes"
	"math"
	"slices"

	"github.com/go-mysql-org/go-mysql/replication"

	"freshet/internal/column"
	"freshet/internal/config"
	"freshet/internal/frame"
)

// maxImageBytes leaves room in a frame for both images of an update.
const maxImageBytes = frame.MaxChangeBytes/2 - 1024

// image is a row before or after a change. Its zero value is a row that does not exist.
type image struct {
	values  []any
	skipped []int
}

func (i image) exists() bool { return i.values != nil }

func (i image) has(place int) bool {
	return 0 <= place && place < len(i.values) && !slices.Contains(i.skipped, place)
}

func (s *stream) rows(d *decoder, raw []byte) {
	plan := d.tables[tableID(d.body(raw))]
	if plan == nil {
		s.resetAll("unknown event")
		return
	}
	if len(plan.routes) == 0 {
		return
	}
	if plan.unconfirmed {
		for _, r := range plan.routes {
			s.txn.reset(r.view, "schema")
		}
		return
	}
	var rows *replication.RowsEvent
	if !plan.blind {
		event, _ := d.parse(raw)
		rows, _ = event.(*replication.RowsEvent)
	}
	if rows == nil {
		for _, r := range plan.routes {
			s.txn.reset(r.view, "unreadable rows")
			s.alarm("a table's rows cannot be read from the binlog, so each write empties its views", "table", r.trigger.Table,
				"fix", "run: freshet check")
		}
		return
	}
	for _, values := range rows.Rows {
		plan.restoreSigns(values)
	}
	changes := 0
	for i := 0; i < len(rows.Rows); i, changes = i+1, changes+1 {
		var before, after image
		switch first := (image{rows.Rows[i], rows.SkippedColumns[i]}); rows.Type() {
		case replication.EnumRowsEventTypeInsert:
			after = first
		case replication.EnumRowsEventTypeDelete:
			before = first
		default: // a partial JSON update has no type of its own
			i++
			before, after = first, image{rows.Rows[i], rows.SkippedColumns[i]}
		}
		for j := range plan.routes {
			s.route(plan, &plan.routes[j], before, after)
		}
	}
	s.metrics.rows.Add(float64(changes))
}

func (s *stream) route(plan *tablePlan, r *route, before, after image) {
	if !r.affected(before, after) {
		return
	}
	oldKey, hadKey, known := r.keyOf(plan, before)
	newKey, hasKey := oldKey, hadKey
	// A partial image leaves out a key that did not change.
	if known && (!before.exists() || !after.exists() || after.has(r.key) && !same(before.values[r.key], after.values[r.key])) {
		newKey, hasKey, known = r.keyOf(plan, after)
	}
	if !known {
		reason := "key not logged"
		if r.trigger.Cascade != nil {
			reason = "cascade"
		}
		s.txn.reset(r.view, reason)
		return
	}
	if hadKey && hasKey && oldKey.id == newKey.id {
		s.change(plan, r, oldKey, before, after)
		return
	}
	if hadKey {
		s.change(plan, r, oldKey, before, image{})
	}
	if hasKey {
		s.change(plan, r, newKey, image{}, after)
	}
}

// affected is false only if the view is sure to look the same afterwards.
func (r *route) affected(before, after image) bool {
	differs := func(place int) bool {
		return !before.has(place) || !after.has(place) || !same(before.values[place], after.values[place])
	}
	cascade := r.trigger.Cascade
	switch {
	case cascade == nil:
		return r.fields == nil || differs(r.key) || slices.ContainsFunc(r.fields, differs)
	case !before.exists():
		return false
	case r.fields == nil:
		return true
	case !after.exists():
		return cascade.OnDelete
	default:
		return cascade.OnUpdate && slices.ContainsFunc(r.fields, func(place int) bool {
			return place < 0 || after.has(place) && differs(place)
		})
	}
}

func same(a, b any) bool {
	switch a := a.(type) {
	case []byte:
		b, ok := b.([]byte)
		return ok && bytes.Equal(a, b)
	case float32:
		b, ok := b.(float32)
		return ok && math.Float32bits(a) == math.Float32bits(b) // 0 and -0 print differently
	case float64:
		b, ok := b.(float64)
		return ok && math.Float64bits(a) == math.Float64bits(b)
	}
	return a == b
}

// keyOf gives no key for a row that does not exist, or whose key is NULL.
func (r *route) keyOf(plan *tablePlan, row image) (key touch, present, known bool) {
	if !row.exists() || !row.has(r.key) {
		return touch{}, false, !row.exists()
	}
	value, err := r.trigger.Key.FromBinlog(row.values[r.key], plan.labels[r.key])
	if err != nil || value.Null {
		return touch{}, false, err == nil
	}
	parsed, err := r.view.KeyOf(value)
	return newTouch(r.view, parsed), true, err == nil
}

func (s *stream) change(plan *tablePlan, r *route, key touch, before, after image) {
	var change frame.Change
	if r.view.Spec.Kind == config.List && r.trigger.Cascade == nil && s.txn.wantsRows(key.shard) {
		e := &s.encoder
		if e.encode(&e.before, plan, r, before, image{}) && e.encode(&e.after, plan, r, after, before) {
			change.Before, change.After = e.before, e.after
		} else {
			s.metrics.invalidations.Inc()
		}
	}
	s.txn.add(key, change)
}

// rowEncoder keeps its buffers from row to row.
type rowEncoder struct {
	values        []column.Value
	before, after []byte
}

// encode reports whether the image could be encoded exactly, and fits a frame. It takes over
// what has not changed since last, which must be the before image.
func (e *rowEncoder) encode(dst *[]byte, plan *tablePlan, r *route, row, last image) bool {
	*dst = (*dst)[:0]
	if !row.exists() {
		return true
	}
	if r.fields == nil {
		return false
	}
	e.values = slices.Grow(e.values[:0], len(r.fields))[:len(r.fields)]
	moved := !last.exists()
	for i, place := range r.fields {
		if !row.has(place) || size(row.values[place]) > maxImageBytes {
			return false
		}
		if last.exists() && same(last.values[place], row.values[place]) {
			continue
		}
		var err error
		e.values[i], err = r.view.Fields[i].FromBinlog(row.values[place], plan.labels[place])
		if err != nil {
			return false
		}
		moved = moved || r.view.Orders(i)
	}
	var err error
	if moved {
		*dst, err = r.view.AppendRow(*dst, e.values)
	} else {
		*dst = r.view.AppendAfterKey(append(*dst, e.before[:bytes.IndexByte(e.before, ' ')]...), e.values)
	}
	return err == nil && len(*dst) <= maxImageBytes
}

func size(value any) int {
	switch value := value.(type) {
	case string:
		return len(value)
	case []byte:
		return len(value)
	}
	return 0
}
