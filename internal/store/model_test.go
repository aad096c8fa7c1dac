package store_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	"freshet/internal/config"
	"freshet/internal/frame"
	"freshet/internal/position"
	"freshet/internal/view"
)

// The model of MySQL is small, so that the same few rows meet every race.
const modelKeys, modelRows, modelRanks = 2, 7, 9

var (
	list  = &view.View{Name: "list", ID: "list@1", Keep: 3, Spec: &config.View{Kind: config.List, TTL: config.Never}}
	group = &view.View{Name: "group", ID: "group@1", Keep: 100, Spec: &config.View{Kind: config.Group, TTL: config.Never}}
	views = []*view.View{list, group}
)

func keyOf(number int) view.Key { return view.Key{ID: fmt.Sprint(number), Text: fmt.Sprint(number)} }

type modelRow struct {
	key  int
	text view.Row
}

type commit struct {
	rows    map[int]modelRow
	changes []frame.Change
	reset   bool
}

// timeline is one run of the source. A position is an index into commits.
type timeline struct {
	id      position.Timeline
	commits []commit
	// visible trails the binlog.
	visible int
}

func (t *timeline) logged() int { return len(t.commits) - 1 }

func (t *timeline) write(random *rand.Rand) {
	next, at := commit{rows: maps.Clone(t.commits[t.logged()].rows)}, position.Position(len(t.commits))
	change := func(key int, before, after view.Row) {
		next.changes = append(next.changes, frame.Change{At: at, View: group.ID, Key: keyOf(key).ID},
			frame.Change{At: at, View: list.ID, Key: keyOf(key).ID, Before: frame.Image(before), After: frame.Image(after)})
	}
	for range 1 + random.IntN(2) {
		id := random.IntN(modelRows)
		before, existed := next.rows[id]
		after := modelRow{random.IntN(modelKeys), view.Row(fmt.Sprintf(`%d.%d {"v":%d}`, random.IntN(modelRanks), id, random.IntN(3)))}
		if existed && random.IntN(3) == 0 {
			after = modelRow{before.key, view.Row(fmt.Sprintf(`%s {"v":%d}`, before.text.SortKey(), at))}
		}
		switch next.rows[id] = after; {
		case !existed:
			change(after.key, "", after.text)
		case random.IntN(4) == 0:
			delete(next.rows, id)
			change(before.key, before.text, "")
		case before.key == after.key && random.IntN(20) == 0: // a row that cannot be applied exactly
			change(before.key, "", "")
		case before.key == after.key:
			change(before.key, before.text, after.text)
		default:
			change(before.key, before.text, "")
			change(after.key, "", after.text)
		}
	}
	t.commits = append(t.commits, next)
}

func (t *timeline) truncate() {
	t.commits = append(t.commits, commit{rows: map[int]modelRow{}, reset: true})
}

// rows is what the view's SELECT gives at a position.
func (t *timeline) rows(v *view.View, key, at int) (rows []view.Row) {
	for _, row := range t.commits[at].rows {
		if row.key == key {
			rows = append(rows, row.text)
		}
	}
	slices.SortFunc(rows, func(a, b view.Row) int { return v.Compare(string(a), string(b)) })
	return rows
}

func (t *timeline) load(v *view.View, key, lo, at, hi int, when time.Time) *view.Loaded {
	rows := t.rows(v, key, at)
	return &view.Loaded{
		Rows:     view.Rows{Rows: rows[:min(len(rows), v.Keep)], Complete: len(rows) <= v.Keep},
		Timeline: t.id, Lo: position.Position(lo), Hi: position.Position(hi), At: when,
	}
}

func (t *timeline) frame(from, to int, covered []string) []byte {
	f := frame.Frame{Timeline: t.id, From: position.Position(from), To: position.Position(to), Views: covered}
	f.FreshAt = int64(2*to - from) // two ingests can send times out of order
	var changes []byte
	for _, c := range t.commits[from+1 : to+1] {
		if c.reset {
			f.Resets = covered
		}
		for _, change := range c.changes {
			if slices.Contains(covered, change.View) {
				changes = change.Append(changes)
			}
		}
	}
	return f.Encode(changes)
}
