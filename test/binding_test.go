package test

import (
	"context"
	"fmt"
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"freshet/internal/health"
	"freshet/internal/testbed"
)

func twoTables(t *testing.T) *testbed.Bed {
	b := testbed.New(t)
	b.Exec(`CREATE TABLE a (id INT PRIMARY KEY, k INT, KEY (k)); CREATE TABLE other LIKE a; CREATE TABLE z LIKE a;
		INSERT INTO a VALUES (1, 1); INSERT INTO other VALUES (1, 1)`)
	b.Settings["views"] = `{a: {kind: list, table: a, key: k, order_by: id}, other: {kind: list, table: other, key: k, order_by: id},
  count: {kind: query, sql: "SELECT COUNT(*) n FROM a WHERE k = :key", depends_on: {a: k}}}`
	return b
}

// holdSession runs statements on a connection that stays open until release is called.
func holdSession(b *testbed.Bed, statements string) (release func()) {
	db, err := b.MySQL.Open(b.Name)
	require.NoError(b.T, err)
	release = func() { _ = db.Close() }
	b.T.Cleanup(release)
	_, err = db.ExecContext(context.Background(), statements)
	require.NoError(b.T, err)
	return release
}

// lockDefinition hangs SHOW CREATE TABLE a: a RENAME takes that table, and then waits for one that a transaction has read.
func lockDefinition(b *testbed.Bed) (release func()) {
	endTransaction := holdSession(b, "BEGIN; DO (SELECT COUNT(*) FROM z)")
	renamed := make(chan error, 1)
	go func() { renamed <- exec(b, "RENAME TABLE a TO away, away TO a, z TO zz, zz TO z") }()
	testbed.Until(b.T, "the RENAME waits", func() bool {
		const waiting = "SELECT COUNT(*) FROM information_schema.processlist WHERE db = ? AND info LIKE 'RENAME%' AND state LIKE 'Waiting%'"
		return b.Value(waiting, b.Name) == "1"
	})
	return func() {
		endTransaction()
		require.NoError(b.T, <-renamed)
	}
}

const allOfA, allOfOther = "SELECT * FROM a ORDER BY id DESC", "SELECT * FROM other ORDER BY id DESC"

// otherCarriesOn requires that the other table's view follows both DDL and writes.
func otherCarriesOn(n *testbed.Node) {
	n.Exec("ALTER TABLE other ADD added INT DEFAULT 5")
	n.Sync()
	n.Converged("other/1", allOfOther)
	n.Exec("INSERT INTO other (id, k) VALUES (2, 1)")
	n.Sync()
	assert.True(n.T, n.Right("other/1", allOfOther).Hit())
}

func TestALockedDefinitionHoldsUpNoOtherTable(t *testing.T) {
	t.Parallel()
	b := twoTables(t)
	n := b.Start()
	n.Converged("a/1", allOfA)
	release := lockDefinition(b)
	otherCarriesOn(n)
	assert.True(t, n.Get("a/1").Hit(), "its own cached keys are still true")

	late := b.Start("api")
	late.Right("other/1", allOfOther)
	refused := late.Ask("a/1")
	assert.Equal(t, http.StatusServiceUnavailable, refused.Status)
	assert.Contains(t, refused.Body, "table "+b.Name+".a is locked")

	release()
	b.Exec("INSERT INTO a VALUES (2, 1)")
	n.Converged("a/1", allOfA)
	late.Converged("a/1", allOfA)
}

func TestIngestPassesWritesToATableThatIsLockedSince(t *testing.T) {
	t.Parallel()
	b := twoTables(t)
	b.Settings["views"] = "{a: {kind: list, table: a, key: k, order_by: id}, other: {kind: list, table: other, key: k, order_by: id}}"
	first := b.Start()
	first.Converged("a/1", allOfA)
	first.Stop()
	b.Exec("INSERT INTO a VALUES (2, 1)")
	release := lockDefinition(b)
	n := b.Start()
	otherCarriesOn(n)
	release()
	n.Converged("a/1", allOfA)
}

func TestALockOnAQuerysTableHoldsUpNoOtherTable(t *testing.T) {
	t.Parallel()
	b := twoTables(t)
	release := holdSession(b, "LOCK TABLES a WRITE")
	n := b.Start()
	otherCarriesOn(n)
	assert.Contains(t, n.Ask("count/1").Body, "table "+b.Name+".a is locked")
	release()
	n.Converged("count/1", "SELECT COUNT(*) n FROM a")
}

// TestAPassingErrorBreaksNoView has the account run out of queries at each step of binding in turn.
func TestAPassingErrorBreaksNoView(t *testing.T) {
	t.Parallel()
	b := twoTables(t)
	b.Settings["views"] = `{count: {kind: query, sql: "SELECT COUNT(*) n FROM a WHERE k = :key", depends_on: {a: k}}}`
	failures := 0
	for allowed := 1; ; allowed++ {
		require.Less(t, allowed, 200)
		b.Exec(fmt.Sprintf("ALTER USER %s WITH MAX_QUERIES_PER_HOUR %d; FLUSH USER_RESOURCES", b.Name, allowed))
		clients := b.Open()
		bindings, err := clients.Catalog.Refresh(t.Context())
		if err == nil {
			require.Empty(t, bindings.Broken, "after %d queries", allowed)
			break
		}
		failures++
		assert.True(t, health.AsProblem(err).Passing, err)
		clients.Close()
	}
	assert.Greater(t, failures, 5)
}

func TestOddColumnsMatterOnlyToViewsThatUseThem(t *testing.T) {
	t.Parallel()
	b := testbed.New(t)
	b.Exec(`CREATE TABLE t (id INT PRIMARY KEY, e ENUM('a','A') CHARSET binary, raw ENUM(X'FF',X'FE') CHARSET binary, starts TIME,
		today DATETIME AS (CAST(starts AS DATETIME)) VIRTUAL, fixed DATETIME AS (TIMESTAMP(DATE '2030-01-02', starts)) VIRTUAL, KEY (e));
		INSERT INTO t (id, e, raw, starts) VALUES (1, 'a', 1, '10:00:00'), (2, 'A', 2, '11:00:00')`)
	b.Settings["views"] = `{by_text: {kind: group, table: t, key: e, columns: [id, e, fixed]},
  by_bytes: {kind: list, table: t, key: raw, order_by: raw, columns: [id, raw]}, all: {kind: group, table: t, key: id}}`
	bindings, err := b.Open().Catalog.Refresh(t.Context())
	require.NoError(t, err)
	require.Len(t, bindings.Broken, 1)
	assert.Contains(t, bindings.Broken["all"].Cause, b.Name+".t.today is computed anew")

	b.Settings["views"] = b.Settings["views"][:len(b.Settings["views"])-len(", all: {kind: group, table: t, key: id}}")] + "}"
	n := b.Start()
	const ofBytes = "SELECT id, CAST(raw AS BINARY) raw FROM t WHERE t.raw = 2 ORDER BY id DESC"
	n.Converged("by_text/A", "SELECT id, e, fixed FROM t WHERE e = 'A'")
	n.Converged("by_bytes/_g", ofBytes)
	b.Exec("INSERT INTO t (id, e, raw) VALUES (3, 'A', 2)")
	b.Sync()
	n.Right("by_text/A", "SELECT id, e, fixed FROM t WHERE e = 'A' ORDER BY id")
	assert.True(t, n.Right("by_bytes/_g", ofBytes).Hit())
}
