package test

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"freshet/internal/shop"
	"freshet/internal/testbed"
)

// newEvents has a key 0 whose every row must be read for a filter.
func newEvents(t *testing.T) *testbed.Bed {
	b := testbed.New(t)
	b.Exec("CREATE TABLE events (id INT PRIMARY KEY, k INT, at INT, note VARCHAR(40), KEY (k, at))")
	for from := 0; from < testbed.Scale(100_000, 1_000_000); from += 100_000 {
		b.Exec("SET sql_log_bin = 0; INSERT INTO events SELECT ? + n, 0, n, 'z' FROM "+shop.Numbers(100_000), from)
	}
	b.Exec("SET sql_log_bin = 0; INSERT INTO events SELECT -n, n, n, 'x' FROM " + shop.Numbers(1000))
	return b
}

func TestSlowFilterFailsOnlyItself(t *testing.T) {
	b := newEvents(t)
	b.Settings["views"] = "{events: {kind: list, table: events, key: k, order_by: at}}"
	b.Settings["loads"] = "{timeout: 500ms}"
	n := b.Start()

	// Many comparisons on each row make the filter too slow on any machine.
	others := numberList(1, 90)
	slow := strings.Repeat("&where=note.in.("+others+",z)", 30) + "&where=note.in.(" + others + ",none%d)"
	var timedOut atomic.Int64
	background(t, 8, func(reader int) error {
		reply, err := n.Try(http.MethodGet, n.API+"/v1/views/events/0?"+fmt.Sprintf(slow, reader), "")
		if strings.Contains(reply.Body, "loads.timeout") {
			timedOut.Add(1)
		}
		return err
	})
	key := 0
	testbed.Until(t, "the filter has timed out often enough to open a breaker", func() bool {
		key++
		require.Len(t, n.Get(fmt.Sprint("events/", key)).Rows, min(1, 1000/key))
		require.Empty(t, n.Get(fmt.Sprint("events/", key, "?where=note.eq.y")).Rows)
		return timedOut.Load() >= 6
	})
	assert.Len(t, n.Get("events/0").Rows, 20, "nor does it fail its own key's plain read")
	assert.Zero(t, n.Metric("freshet_breaker_open"))
}

func TestKeyThatMySQLRefusesFailsOnlyItself(t *testing.T) {
	t.Parallel()
	b := testbed.New(t)
	b.Exec("CREATE TABLE t (id INT PRIMARY KEY, k INT, KEY (k)); INSERT INTO t SELECT n, n DIV 2 FROM " + shop.Numbers(41))
	b.Settings["views"] = `{only: {kind: query, sql: "SELECT (SELECT id FROM t WHERE k = :key) id", depends_on: {t: k}}}`
	n := b.Start()
	for key := 1; key <= 20; key++ {
		reply := n.Ask(fmt.Sprint("only/", key))
		require.Equal(t, http.StatusServiceUnavailable, reply.Status)
		require.Contains(t, reply.Body, "refused the SELECT (error 1242)")
	}
	assert.JSONEq(t, `{"id":1}`, string(n.Get("only/0").Rows[0]))
	awaitStatus(b, `reads of the view only fail: .*more than 1 row.* correct the view or the rows`)
}

func TestLargeKeysDoNotFailTheirBatch(t *testing.T) {
	t.Parallel()
	b := newArchive(t, 4, 3000, 60)
	n := b.Start()
	reply := batch(n, "files/batch", `{"keys":[1,2,3,4,`+numberList(1001, 60)+`]}`)
	require.Len(t, reply.Results, 64, "%.200s", reply.Body)
	for _, key := range []string{"2", "1030"} {
		require.NoError(t, testbed.Differs(b.Select("SELECT * FROM files WHERE box = "+key+" ORDER BY id"), reply.Results[key].Rows))
	}
	for _, command := range []string{"warm", "repair"} {
		_, stderr, exit := b.Run(command, "--view", "files")
		require.Zero(t, exit, stderr)
	}
}

func TestALockedTableWithManyViewsLeavesRoomForAnother(t *testing.T) {
	t.Parallel()
	b := testbed.NewShop(t, smallShop)
	b.Settings["views"] = `{a: {kind: group, table: orders, key: id}, b: {kind: group, table: orders, key: user_id},
  c: {kind: list, table: orders, key: user_id, order_by: created_at}, contracts: {kind: group, table: contracts, key: id}}`
	b.Settings["loads"] = "{concurrent: 2, timeout: 1m}"
	n := b.Start()
	unlock, selects := lockTables(b, "orders"), b.Door.Selects()
	var waiting sync.WaitGroup
	for _, view := range []string{"a", "b", "c"} {
		for range 8 { // their bodies are of unknown length, and each could be the largest
			waiting.Go(func() { _, _ = postInChunks(n, view, keysBody(1, 1)+strings.Repeat(" ", 20_000)) })
		}
	}
	testbed.Until(t, "a load waits for the lock", func() bool { return b.Door.Selects() > selects })
	for key := range 20 {
		status, err := postInChunks(n, "contracts", keysBody(key, 1)+strings.Repeat(" ", 20_000))
		require.NoError(t, err)
		require.Equal(t, http.StatusOK, status)
	}
	unlock()
	waiting.Wait()
}

func postInChunks(n *testbed.Node, view, body string) (status int, err error) {
	request, err := http.NewRequestWithContext(n.T.Context(), http.MethodPost, n.API+"/v1/views/"+view+"/batch",
		io.MultiReader(strings.NewReader(body)))
	if err != nil {
		return 0, err
	}
	response, err := n.Client.Do(request)
	if err != nil {
		return 0, err
	}
	return response.StatusCode, response.Body.Close()
}

func TestAnOpenBreakerFailsNoHitWhoseKeyMustBeWeighed(t *testing.T) {
	t.Parallel()
	b := testbed.New(t)
	b.Exec("CREATE TABLE threads (id INT PRIMARY KEY, slug VARCHAR(20) COLLATE utf8mb4_swedish_ci, KEY (slug))")
	b.Exec("INSERT INTO threads SELECT n, CONCAT('tråd-', n) FROM " + shop.Numbers(20))
	b.Settings["views"] = "{threads: {kind: group, table: threads, key: slug}}"
	b.Settings["loads"] = "{timeout: 1s}"
	n := b.Start()
	succeed(b.With("loads", "{}"), "warm")
	defer lockTables(b, "threads")()
	var cold atomic.Int64
	defer background(t, 4, func(int) error {
		_, _ = n.Read(fmt.Sprint("threads/cold-", cold.Add(1)))
		return nil
	})()
	testbed.Until(t, "the breaker is open", func() bool { return n.Metric("freshet_breaker_open") == 1 })
	for id := 1; id <= 20; id++ {
		assert.True(t, n.Get(fmt.Sprint("threads/tr%C3%A5d-", id)).Hit())
	}
}
