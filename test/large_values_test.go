package test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"freshet/internal/shop"
	"freshet/internal/testbed"
	"freshet/internal/view"
)

// stockSortBuffer is MySQL's default. MariaDB's is larger, but can be set so.
const stockSortBuffer = "?sort_buffer_size=262144"

func TestLargeValuesLoadUnderAStockSortBuffer(t *testing.T) {
	t.Parallel()
	b := testbed.New(t)
	b.Settings["mysql"] = fmt.Sprintf("{dsn: %q}", b.DSN(b.Door.Addr)+stockSortBuffer)
	b.Settings["loads"] = "{timeout: 30s}"
	values := []struct{ name, declared, large string }{
		{"json", "JSON", "JSON_OBJECT('text', REPEAT('j', 300000))"},
		{"geometry", "GEOMETRY", "ST_GeomFromText(CONCAT('LINESTRING(', REPEAT('1 2,3 4,', 10000), '5 6)'))"},
		{"blob", "LONGBLOB", "REPEAT('b', 300000)"},
		{"varchar", "VARCHAR(60000) CHARACTER SET latin1", "REPEAT('v', 60000)"},
	}
	indexes := []string{"", ", KEY (k)", ", KEY (k, at)", ", KEY (k, at DESC)", ", KEY (k, at, tag)"}
	for _, value := range values {
		for _, index := range indexes {
			if value.name != "json" && index != ", KEY (k, at)" && !testbed.Scale(false, true) {
				continue
			}
			// Key 1 has a few large rows, and key 2 has none.
			b.Exec(fmt.Sprintf(`DROP TABLE IF EXISTS docs; CREATE TABLE docs (id INT PRIMARY KEY, k INT, at INT, tag INT, body %s%s);
				INSERT INTO docs SELECT n, 1 + n %% 2, NULLIF(n %% 5, 0), n %% 3, IF(n %% 4 = 0, %s, NULL) FROM %s`,
				value.declared, index, value.large, shop.Numbers(16)))
			b.Settings["views"] = `{list: {kind: list, table: docs, key: k, order_by: at}, group: {kind: group, table: docs, key: k},
				query: {kind: query, sql: "SELECT * FROM docs WHERE k = :key ORDER BY tag, id", depends_on: {docs: k}}}`
			t.Log(value.name, index)
			loadsRightly(t, b, "list", "at DESC, id DESC", "tag.ne.1", "body.null.false")
			loadsRightly(t, b, "group", "id", "tag.ne.1", "body.null.false")
			loadsRightly(t, b, "query", "tag, id")
		}
	}
}

// loadsRightly compares a view of docs with SQL: for keys alone and together, and page by page under each filter.
func loadsRightly(t *testing.T, b *testbed.Bed, name, order string, filters ...string) {
	clients := b.Open()
	defer clients.Close()
	bindings, err := clients.Catalog.Refresh(t.Context())
	require.NoError(t, err)
	v := bindings.Views[name]
	want := func(where string) []testbed.Row {
		return b.Select("SELECT /*+ SET_VAR(sort_buffer_size = 64000000) */ * FROM docs WHERE " + where + " ORDER BY " + order)
	}
	load := func(requests ...view.Request) []*view.Loaded {
		loaded, err := v.Load(t.Context(), clients.Source, requests, func(int) bool { return true })
		require.NoError(t, err, name)
		return loaded
	}
	large, err := v.ParseKey("1")
	require.NoError(t, err)
	small, err := v.ParseKey("2")
	require.NoError(t, err)

	alone := load(view.Request{Key: large, Page: v.Window()})
	both := load(view.Request{Key: small, Page: v.Window()}, view.Request{Key: large, Page: v.Window()})
	require.NoError(t, testbed.Differs(want("k = 1"), jsonRows(alone[0].Rows.Rows)), name)
	require.NoError(t, testbed.Differs(want("k = 2"), jsonRows(both[0].Rows.Rows)), name)
	require.True(t, alone[0].Size() == both[1].Size() && !both[1].Misordered, name)

	asSQL := strings.NewReplacer(".ne.", " <> ", ".null.false", " IS NOT NULL")
	for _, text := range filters {
		filter, err := v.ParseFilter(t.Context(), text)
		require.NoError(t, err)
		request := view.Request{Key: large, Page: view.Page{Limit: 3, Filters: []view.Filter{filter}}}
		var rows []view.Row
		for {
			page := load(request)[0]
			rows = append(rows, page.Rows.Rows...)
			if page.Complete {
				break
			}
			require.NoError(t, v.Continue(t.Context(), &request.Page, string(rows[len(rows)-1].AppendCursor(nil))))
		}
		require.NoError(t, testbed.Differs(want("k = 1 AND "+asSQL.Replace(text)), jsonRows(rows)), "%s where %s", name, text)
	}
}

func jsonRows(rows []view.Row) (documents []json.RawMessage) {
	for _, row := range rows {
		documents = append(documents, json.RawMessage(row.JSON()))
	}
	return documents
}

func TestCommandsLoadLargeValuesAndLongSortKeys(t *testing.T) {
	t.Parallel()
	b := testbed.New(t)
	b.Settings["mysql"] = fmt.Sprintf("{dsn: %q}", b.DSN(b.Door.Addr)+stockSortBuffer)
	b.Settings["loads"] = "{timeout: 30s}"
	b.Exec(`CREATE TABLE docs (id INT PRIMARY KEY, k INT, owner TEXT, title MEDIUMTEXT, body JSON, KEY (k, title(10)));
		INSERT INTO docs SELECT n, n % 2, CONCAT('o', n % 2), CONCAT(n % 7, REPEAT('t', 9000)),
			JSON_ARRAY(REPEAT('j', IF(n = 1, 5000000, 10))) FROM ` + shop.Numbers(60))
	b.Settings["views"] = `{titles: {kind: list, table: docs, key: owner, order_by: title, columns: [id]},
		docs: {kind: group, table: docs, key: k},
		first: {kind: query, sql: "SELECT id, body FROM docs WHERE k = :key ORDER BY title, owner, id LIMIT 9", depends_on: {docs: k}}}`
	n := b.Start()
	for _, command := range []string{"warm", "explain docs 1", "explain first 1", "repair"} {
		_, stderr, status := b.Run(strings.Fields(command)...)
		require.Zero(t, status, "%s: %s", command, stderr)
	}
	n.Right("titles/o1", "SELECT id FROM docs WHERE k = 1 ORDER BY id % 7 DESC, id DESC LIMIT 20")
	n.Right("first/1", "SELECT id, body FROM docs WHERE id IN (7, 21, 35, 49)"+
		" UNION ALL SELECT id, body FROM docs WHERE id IN (1, 15, 29, 43, 57)")
	n.Right("docs/1?limit=100", "SELECT * FROM docs FORCE INDEX (PRIMARY) WHERE k = 1 ORDER BY id")
}
