package chaos

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/cespare/xxhash/v2"
	"github.com/stretchr/testify/require"

	"freshet/internal/health"
	"freshet/internal/testbed"
)

const (
	keys             = 1000
	writers          = 4
	commitsPerSecond = 128
	// Commits come in bursts, so that the pipeline is by turns crowded and idle.
	burst    = 8
	pageRows = 5
	schema   = "CREATE TABLE items (id INT PRIMARY KEY, owner INT NOT NULL, place INT NOT NULL, version INT NOT NULL, KEY (owner, " +
		"place))"
	itemColumns = "id, owner, place, version"
	views       = `
  list: {kind: list, table: items, key: owner, order_by: place, keep: 8, columns: [` + itemColumns + `]}
  group: {kind: group, table: items, key: owner, bloom: true, columns: [` + itemColumns + `]}
  sum: {kind: query, refresh: eager, depends_on: {items: owner}, sql: "SELECT COUNT(*) AS n, COALESCE(MAX(version), 0) ` +
		`AS last FROM items WHERE owner = :key"}`
)

// paths are the pages' URLs, around the key.
var paths = [pages][2]string{
	newest: {"list/", fmt.Sprint("?limit=", pageRows)}, pastWindow: {"list/", "?limit=50"}, grouped: {"group/", "?limit=50"},
	summed: {"sum/", "?limit=1"},
}

type item struct{ id, owner, place, version int }

func rowsJSON(items []item) string {
	rows := make([]string, len(items))
	for i, it := range items {
		rows[i] = fmt.Sprintf(`{"id":%d,"owner":%d,"place":%d,"version":%d}`, it.id, it.owner, it.place, it.version)
	}
	return `{"rows":[` + strings.Join(rows, ",") + "]"
}

// stateOf takes a key's rows in the list's order. It shares no code with the product.
func stateOf(items []item) state {
	last := 0
	for _, it := range items {
		last = max(last, it.version)
	}
	byID := slices.SortedFunc(slices.Values(items), func(a, b item) int { return a.id - b.id })
	return state{
		newest: xxhash.Sum64String(rowsJSON(items[:min(len(items), pageRows)])), pastWindow: xxhash.Sum64String(rowsJSON(items)),
		grouped: xxhash.Sum64String(rowsJSON(byID)),
		summed:  xxhash.Sum64String(fmt.Sprintf(`{"rows":[{"n":%d,"last":%d}]`, len(items), last)),
	}
}

type querier interface {
	QueryContext(context.Context, string, ...any) (*sql.Rows, error)
}

// selectItems runs statements that end in a SELECT's FROM clause, and gives the rows by key.
func selectItems(from querier, before, source string) (map[int][]item, error) {
	rows, err := from.QueryContext(context.Background(), before+"SELECT "+itemColumns+" FROM "+source+" ORDER BY place DESC, id DESC")
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	items := map[int][]item{}
	for rows.Next() {
		var it item
		if err := rows.Scan(&it.id, &it.owner, &it.place, &it.version); err != nil {
			return nil, err
		}
		items[it.owner] = append(items[it.owner], it)
	}
	return items, rows.Err()
}

// skewed makes a few keys hot, so that reads, loads and writes meet on them.
func skewed(random *rand.Rand, count int) int {
	return int(float64(count) * random.Float64() * random.Float64() * random.Float64())
}

// write changes pairs of keys that no other writer has, until ctx ends.
func (r *run) write(ctx context.Context, writer int) {
	random, pace := testbed.Random(r.t, uint64(100+writer)), time.Second*burst*writers/commitsPerSecond
	for version := 1; ctx.Err() == nil; version++ {
		if version%burst == 0 {
			_ = health.Pause(ctx, pace-r.now()%pace)
		}
		pair := skewed(random, keys/2/writers)*writers + writer
		rows := []int{30, 30, 12, 1}[pair/writers%4] // the last sort of key is often absent
		id, owner := 100*pair+random.IntN(rows), 2*pair+random.IntN(2)
		var change string
		switch random.IntN(6) {
		case 0, 1:
			change = fmt.Sprintf("DELETE FROM items WHERE id = %d;", id)
		case 2:
			change = fmt.Sprintf("UPDATE items SET version = %d WHERE owner = %d;", version, owner)
		default: // a new row, or one that moves within its key or to the other
			change = fmt.Sprintf("REPLACE INTO items (%s) VALUES (%d, %d, %d, %d);", itemColumns, id, owner, random.IntN(20), version)
		}
		r.writing.RLock()
		_ = r.commit(change, 2*pair) // MySQL is down at times
		r.writing.RUnlock()
	}
}

// commit asks MySQL itself, inside the transaction, what the two keys become.
func (r *run) commit(change string, first int) error {
	transaction, err := r.bed.DB.BeginTx(context.Background(), nil)
	if err != nil {
		return err
	}
	items, err := selectItems(transaction, change, fmt.Sprintf("items WHERE owner IN (%d, %d)", first, first+1))
	if err != nil {
		return errors.Join(err, transaction.Rollback())
	}
	return r.change(items, first, first+2, transaction.Commit)
}

// change notes what a range of keys becomes, around the step that makes it so.
func (r *run) change(items map[int][]item, first, end int, step func() error) error {
	for key := first; key < end; key++ {
		next := stateOf(items[key])
		r.histories[key].propose(next, r.now())
		r.record("commit\t%d\t%d\t%x\n", r.now(), key, next)
	}
	err := step()
	for key := first; key < end && err == nil; key++ {
		r.histories[key].acknowledge(r.now())
		r.record("acknowledged\t%d\t%d\n", r.now(), key)
	}
	r.commits.Add(1)
	return err
}

// replaceAll gives every key the rows of a table, by a step of its own. The writers must be paused.
func (r *run) replaceAll(from *sql.DB, table string, step func()) {
	items, err := selectItems(from, "", table)
	require.NoError(r.t, err)
	require.NoError(r.t, r.change(items, 0, keys, func() error { step(); return nil }))
}
