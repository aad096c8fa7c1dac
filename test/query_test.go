package test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"freshet/internal/shop"
	"freshet/internal/testbed"
)

func allPages(n *testbed.Node, path string) (rows []json.RawMessage, pages int) {
	n.T.Helper()
	for after := ""; ; {
		reply := n.Get(path + after)
		if rows, pages, after = append(rows, reply.Rows...), pages+1, "&after="+reply.Next; reply.Next == "" {
			return rows, pages
		}
	}
}

func TestLookups(t *testing.T) {
	b := testbed.NewShop(t, smallShop)
	n := b.Start()
	byName := func(name string) string {
		return "SELECT * FROM contracts WHERE merchant_code IN (SELECT code FROM merchants WHERE name = '" + name + "') ORDER BY id"
	}
	require.Len(t, n.Right("contracts?by=name&value=Acme", byName("Acme")).Rows, 3)
	assert.True(t, n.Right("contracts?by=name&value=ACME", byName("Acme")).Hit())
	n.Converged("contracts?by=account&value=A2", contractsOf("M2"))
	n.Converged("contracts?by=name&value=Nobody", byName("Nobody"))

	for _, change := range []string{
		"UPDATE merchants SET name = 'Acme' WHERE code IN ('M3', 'M4', 'M7')", "UPDATE contracts SET id = 1000 - id WHERE id % 2 = 0",
		"UPDATE merchants SET name = 'Nobody' WHERE code = 'M1'", "UPDATE merchant_accounts SET merchant_code = 'm3' WHERE account = 'A2'",
	} {
		b.Exec(change)
		b.Sync()
		n.Right("contracts?by=name&value=Nobody", byName("Nobody"))
		n.Converged("contracts?by=name&value=Acme", byName("Acme"))
		rows, _ := allPages(n, "contracts?by=name&value=Acme&limit=2&where=status.ne.draft")
		require.NoError(t, testbed.Differs(b.Select(strings.Replace(byName("Acme"), "WHERE", "WHERE status <> 'draft' AND", 1)), rows))
	}
	n.Right("contracts?by=account&value=A2", contractsOf("M3"))
}

func batch(n *testbed.Node, path, body string) testbed.Reply {
	n.T.Helper()
	reply, err := n.Try(http.MethodPost, n.API+"/v1/views/"+path, body)
	require.NoError(n.T, err)
	return reply
}

func TestBatch(t *testing.T) {
	n := testbed.NewShop(t, smallShop).Start()
	n.Get("orders/1")
	for _, cache := range []string{"fwd=miss", "hit"} {
		reply := batch(n, "orders/batch?limit=3&where=status.eq.paid", `{"keys":["1","02",3,"999","1"]}`)
		assert.Equal(t, cache, reply.Cache())
		require.Len(t, reply.Results, 4, reply.Body)
		for key, page := range reply.Results {
			require.NoError(t, testbed.Differs(n.Select(strings.Replace(ordersOf(key, 3), "WHERE", "WHERE status = 'paid' AND", 1)),
				page.Rows))
			assert.Equal(t, page.Next, n.Get("orders/"+key+"?limit=3&where=status.eq.paid").Next)
		}
	}
	assert.Empty(t, batch(n, "orders/batch", `{"keys":[]}`).Results)
	assert.Equal(t, http.StatusBadRequest, batch(n, "orders/batch", `{"keys":["1","x"]}`).Status, "one failed key fails the request")
}

func TestOnlyDeclaredColumnsLeaveMySQL(t *testing.T) {
	b := testbed.NewShop(t, smallShop, testbed.WithKafka)
	b.Settings["shards"], b.Settings["views"] = "1",
		"{v: {kind: list, table: orders, key: user_id, order_by: created_at, keep: 5, columns: [status, AMOUNT]}}"
	n := b.Start()
	query := strings.Replace(ordersOf(1, 30), "*", "status, amount", 1)
	rows, pages := allPages(n, "v/1?limit=4")
	require.NoError(t, testbed.Differs(b.Select(query), rows))
	assert.Equal(t, 8, pages)
	b.Exec("UPDATE orders SET address = 'confidential', amount = 777.77")
	b.Sync()
	assert.True(t, n.Right("v/1?limit=5", strings.Replace(query, "30", "5", 1)).Hit())
	assert.Equal(t, http.StatusBadRequest, n.Ask("v/1?where=address.eq.confidential").Status)

	entry := strings.Join(b.Redis.Client.ZRange(t.Context(), b.Redis.Client.Keys(t.Context(), b.Name+":*v@*").Val()[0], 0, -1).Val(), "")
	for _, stored := range []string{entry, framesUntil(b, "777.77")} {
		assert.Contains(t, stored, "777.77")
		assert.NotContains(t, stored, "confidential")
	}
}

func TestLargeGroupsAndRowsGoOnInPages(t *testing.T) {
	b := hazardBed(t)
	b.Exec("ALTER TABLE t MODIFY body LONGTEXT; INSERT INTO t (id, k) SELECT 100 + n, 7 FROM " + shop.Numbers(20_005) +
		"; INSERT INTO t (id, k, body) SELECT -n, 8, REPEAT('x', 6000000) FROM " + shop.Numbers(4))
	b.Settings["loads"] = "{timeout: 30s}"
	b.Settings["views"] = `{g: {kind: group, table: t, key: k}, q: {kind: query, ` +
		`sql: "SELECT id FROM t WHERE k = :key ORDER BY id", depends_on: {t: k}}}`
	n := b.Start()
	for _, key := range []string{"7", "8"} {
		rows, pages := allPages(n, "g/"+key+"?")
		require.NoError(t, testbed.Differs(b.Select("SELECT * FROM t WHERE k = "+key+" ORDER BY id"), rows))
		assert.Equal(t, 2, pages)
		assert.True(t, n.Get("g/"+key).Hit())
	}
	assert.Equal(t, http.StatusRequestEntityTooLarge, n.Ask("q/7").Status)
}

func TestQueryViews(t *testing.T) {
	b := testbed.NewShop(t, smallShop)
	b.Exec("ALTER TABLE refunds ADD rate FLOAT DEFAULT 1.2345678, ADD flags BIT(9) DEFAULT 257, ADD detail JSON DEFAULT ('{\"a\": " +
		"1.0}'), ADD at TIMESTAMP(2) DEFAULT '2027-01-01 00:00:00.5'")
	queries := []string{
		"SELECT status, COUNT(*), MAX(created_at) last FROM orders WHERE user_id = :key GROUP BY status ORDER BY status DESC",
		"SELECT o.id, o.amount - COALESCE(r.amount, 0) AS net FROM orders o LEFT JOIN refunds r ON r.id = o.id AND r.user_id = :key " +
			"WHERE :key = o.user_id ORDER BY net DESC, o.id, r.id",
		"SELECT id, note FROM orders WHERE (user_id = :key AND address <> ':key -- #') /* :key */ ORDER BY amount, 1 LIMIT 3; " +
			"-- the cheapest",
		"SELECT * FROM refunds WHERE user_id = :key ORDER BY id",
		"SELECT id, 'order' kind FROM orders WHERE user_id = :key UNION ALL SELECT id, " +
			"'refund' FROM refunds WHERE user_id = :key ORDER BY id, kind",
		"SELECT COUNT(*) n FROM orders JOIN refunds USING (user_id) WHERE user_id = :key AND created_at > DATE '2020-01-01' + " +
			"INTERVAL 1 DAY",
	}
	for i, query := range queries {
		b.Settings["views"] += fmt.Sprintf("\n  q%d: {kind: query, sql: %q, depends_on: {orders: user_id, refunds: user_id}}", i, query)
	}
	n := b.Start()
	for _, change := range []string{
		"DO 0", newOrder(1), "INSERT INTO refunds (id, user_id, amount) VALUES (1, 1, 2.25)", "UPDATE orders SET user_id = 2 WHERE id < 50",
	} {
		b.Exec(change)
		b.Sync()
		n.Right("spend/1", spendOf(1))
		assert.True(t, n.Right("spend/01", spendOf(1)).Hit())
		for i, query := range queries {
			query, _, _ = strings.Cut(strings.ReplaceAll(query, ":key", "1"), ";")
			n.Right(fmt.Sprintf("q%d/1", i), query)
			assert.True(t, n.Right(fmt.Sprintf("q%d/1", i), query).Hit())
			rows, _ := allPages(n, fmt.Sprintf("q%d/1?limit=2", i))
			require.NoError(t, testbed.Differs(b.Select(query), rows))
		}
	}
	n.Right("q0/1?where=status.eq.CREATED", "SELECT status, COUNT(*), "+
		"MAX(created_at) last FROM orders WHERE user_id = 1 AND status = 'created' GROUP BY status")
}

func TestQueriesThatCannotBeKeptTrueAreRefused(t *testing.T) {
	b := testbed.NewShop(t, smallShop)
	b.Exec("CREATE VIEW seen AS SELECT * FROM orders; CREATE FUNCTION fee(n INT) RETURNS INT DETERMINISTIC RETURN n")
	const own = " FROM orders WHERE user_id = :key"
	refusals := map[string]string{
		"SELECT COUNT(*) FROM orders":                                                                                  "for other keys",
		"SELECT COUNT(*)" + own + " OR id = 1":                                                                         "for other keys",
		"SELECT COUNT(*) FROM orders WHERE user_id >= :key":                                                            "for other keys",
		"SELECT COUNT(*) FROM orders WHERE NOT (user_id = :key)":                                                       "for other keys",
		"SELECT COUNT(*) FROM orders WHERE id = :key":                                                                  "for other keys",
		"SELECT COUNT(*) FROM orders /* WHERE user_id = :key */":                                                       "for other keys",
		"SELECT COUNT(*) FROM orders a, orders b WHERE a.user_id = :key":                                               "for other keys",
		"SELECT COUNT(*) FROM orders o LEFT JOIN refunds r ON o.user_id = :key AND r.user_id = :key":                   "for other keys",
		"SELECT COUNT(*) FROM orders o WHERE user_id = :key AND EXISTS (SELECT 1 FROM refunds WHERE o.user_id = :key)": "for other keys",
		"SELECT COUNT(*) FROM (SELECT * FROM orders) d WHERE user_id = :key":                                           "for other keys",
		"SELECT COUNT(*)" + own + " AND merchant_code IN (SELECT code FROM merchants)":                                 "not in depends_on",
		"SELECT COUNT(*) FROM seen WHERE user_id = :key":                                                               "not in depends_on",
		"SELECT id" + own:                                             "no fixed order",
		"SELECT id" + own + " ORDER BY amount":                        "no fixed order",
		"SELECT amount id" + own + " ORDER BY id":                     "no fixed order",
		"SELECT (SELECT id" + own + " ORDER BY amount LIMIT 1) first": "no fixed order",
		"SELECT status, COUNT(*)" + own + " GROUP BY status":          "no fixed order",
		"SELECT fee(COUNT(*)) f" + own:                                "fee()",
		"SELECT COUNT(*)" + own + " AND created_at > NOW()":           "NOW()",
		"SELECT COUNT(*)" + own + " AND created_at > CURRENT_DATE":    "CURRENT_DATE()",
		"SELECT GROUP_CONCAT(id) ids" + own:                           "GROUP_CONCAT()",
		"SELECT COUNT(*) + @n total" + own:                            "a variable",
		"SELECT :key AS k, COUNT(*)" + own:                            "as a value",
		"SELECT COUNT(*)" + own + " FOR UPDATE":                       "locks or writes",
		"SELECT COUNT(*)" + own + "; DROP TABLE orders":               "cannot be parsed",
		"DELETE" + own:                "not a SELECT",
		"SELECT SUM(nothing) s" + own: "MySQL refuses",
	}
	var views []string
	says := map[string]string{"view mixed": "in type or collation"}
	for query, cause := range refusals {
		name := fmt.Sprint("q", len(views))
		says["view "+name], views = cause, append(views,
			fmt.Sprintf("%s: {kind: query, sql: %q, depends_on: {orders: user_id, refunds: user_id}}", name, query))
	}
	b.Settings["views"] = "{mixed: {kind: query, sql: SELECT 1, depends_on: {orders: user_id, merchants: code}}, " +
		strings.Join(views, ", ") + "}"
	found := findings(b)
	require.Len(t, found, len(says))
	for _, finding := range found {
		assert.Contains(t, finding.Cause, says[finding.Subject])
		assert.True(t, finding.Fatal)
	}
}
