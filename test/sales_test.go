package test

import (
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"freshet/internal/shop"
	"freshet/internal/testbed"
)

func saleBed(t *testing.T, hold string, options ...testbed.Option) *testbed.Bed {
	b := testbed.NewShop(t, shop.Size{}, options...)
	b.Sell(b.Door.Addr, hold)
	return b
}

// outcome is a reply's status with its problem's type, or with its reservation's status.
func outcome(reply testbed.Reply) string {
	kind := strings.TrimPrefix(gjson.Get(reply.Body, "type").Str, "urn:freshet:")
	return strings.TrimSpace(fmt.Sprint(reply.Status, " ", strings.TrimPrefix(kind, "about:blank"), gjson.Get(reply.Body, "status").Str))
}

func buy(n *testbed.Node, sale int, key, user string, quantity int) string {
	reply, err := n.Buy(sale, key, user, quantity)
	require.NoError(n.T, err)
	return outcome(reply)
}

func onSale(n *testbed.Node, method, path string) testbed.Reply {
	reply, err := n.Try(method, n.API+"/v1/sales/"+path, "")
	require.NoError(n.T, err)
	return reply
}

func awaitStock(n *testbed.Node, sale, total, allocated int, started bool) {
	n.T.Helper()
	want := fmt.Sprintf(`{"total":%d,"allocated":%d,"started":%v}`+"\n", total, allocated, started)
	testbed.Eventually(n.T, func() error {
		if got := onSale(n, "GET", fmt.Sprint(sale)).Body; got != want {
			return fmt.Errorf("got %s, want %s", got, want)
		}
		return nil
	})
}

func reservations(b *testbed.Bed, sale int) string {
	return b.Value("SELECT COALESCE(GROUP_CONCAT(request_id, ' ', user_id, ' ', quantity, ' ', status ORDER BY request_id SEPARATOR ', "+
		"'), '') FROM sale_reservations WHERE sale_id = ?", sale)
}

func TestSaleFromStartToRestock(t *testing.T) {
	t.Parallel()
	testbed.BothLogs(t, func(t *testing.T, log testbed.Option) {
		b := saleBed(t, "1h", log)
		n, other := b.Start(), b.Start()
		assert.Equal(t, "404", buy(n, 1, "a", "ann", 1))
		b.Exec("INSERT INTO sales VALUES (1, 5, FALSE, 3, NULL)")
		awaitStock(n, 1, 5, 0, false)
		assert.Equal(t, "409 not-started", buy(n, 1, "a", "ann", 2))
		b.Exec("UPDATE sales SET started = TRUE")
		awaitStock(other, 1, 5, 0, true)
		awaitStock(n, 1, 5, 0, true) // it may refuse from memory for a moment longer

		assert.Equal(t, "201 held", buy(n, 1, "a", "ann", 2), "a refused key may try again")
		assert.Equal(t, "a ann 2 held", reservations(b, 1))
		assert.Equal(t, "201 held", buy(other, 1, "a", "ann", 2))
		assert.Equal(t, "422 key-reused", buy(n, 1, "a", "ann", 1))
		assert.Equal(t, "422 key-reused", buy(n, 1, "a", "bob", 2))
		assert.Equal(t, "409 over-limit", buy(n, 1, "b", "ann", 2))
		assert.Equal(t, "201 held", buy(n, 1, "A", "Ann", 2), "case tells names apart")
		assert.Equal(t, "409 sold-out", buy(n, 1, "c", "cy", 2))
		accepted, err := n.Buy(1, "c", "cy", 1, "Prefer", "wait=5, respond-async")
		require.NoError(t, err)
		assert.Equal(t, "202 pending", outcome(accepted))
		testbed.Until(t, "it is held", func() bool {
			return outcome(onSale(other, "GET", strings.TrimPrefix(accepted.Header.Get("Location"), "/v1/sales/"))) == "200 held"
		})

		for round := range 5 { // each process refuses from memory, yet neither misses released stock or a winner
			key := fmt.Sprint("d", round)
			assert.Equal(t, "409 sold-out", buy(n, 1, key, "di", 1))
			assert.Equal(t, "409 sold-out", buy(other, 1, key, "di", 1))
			assert.Equal(t, "200 released", outcome(onSale(n, "DELETE", "1/reservations/"+[]string{"c", "d0", "d1", "d2", "d3"}[round])))
			assert.Equal(t, "201 held", buy(other, 1, key, "di", 1))
			assert.Equal(t, "201 held", buy(n, 1, key, "di", 1))
		}
		assert.Equal(t, "409 released", buy(n, 1, "c", "cy", 1))
		for range 2 {
			assert.Equal(t, "200 released", outcome(onSale(n, "DELETE", "1/reservations/c")))
			assert.Equal(t, "409 released", outcome(onSale(n, "POST", "1/reservations/c/confirm")))
			assert.Equal(t, "200 confirmed", outcome(onSale(n, "POST", "1/reservations/a/confirm")))
			assert.Equal(t, "409 confirmed", outcome(onSale(n, "DELETE", "1/reservations/a")))
			assert.Equal(t, "404", outcome(onSale(n, "DELETE", "1/reservations/never")))
		}
		awaitStock(n, 1, 5, 5, true)

		b.Exec("UPDATE sales SET total = 6")
		awaitStock(n, 1, 6, 5, true)
		assert.Equal(t, "201 held", buy(n, 1, "e", "eve", 1))
		b.Exec("UPDATE sale_reservations SET status = 'released' WHERE request_id = 'a'") // a refund, by hand
		awaitStock(n, 1, 6, 4, true)
		b.Exec("UPDATE sales SET started = FALSE")
		awaitStock(n, 1, 6, 4, false)
		assert.Equal(t, "409 not-started", buy(n, 1, "f", "fay", 1))
		assert.Equal(t, "200 confirmed", outcome(onSale(n, "POST", "1/reservations/e/confirm")))
		b.Exec("DELETE FROM sales")
		testbed.Until(t, "the sale is gone", func() bool { return onSale(n, "GET", "1").Status == http.StatusNotFound })
		assert.InDelta(t, 11, n.Metric("freshet_sale_allocated_total")+other.Metric("freshet_sale_allocated_total"), 0)
		assert.InDelta(t, 1, n.Metric(`freshet_sale_refusals_total{reason="over_limit"}`), 0)
		assert.Positive(t, n.Metric("freshet_sale_settlement_seconds_count"))
		assert.NotContains(t, n.Log(), "level=ERROR")
	})
}

func TestSaleOpensOnTimeAndPollsSendNoSelect(t *testing.T) {
	t.Parallel()
	b := saleBed(t, "1h", testbed.WithKafka)
	n := b.Start()
	b.Exec("INSERT INTO sales VALUES (1, 5, FALSE, NULL, UTC_TIMESTAMP(3) + INTERVAL 1 HOUR)")
	testbed.Until(t, "the stream has prepared the hash", func() bool {
		return b.Redis.Client.HGet(t.Context(), b.Name+":v1:sale:1", "total").Val() == "5"
	})
	opens := time.Now().Add(4 * time.Second).UTC().Truncate(time.Millisecond)
	b.Exec("UPDATE sales SET total = 7, starts_at = ?", opens.Format("2006-01-02 15:04:05.000"))
	awaitStock(n, 1, 7, 0, false)
	selects, polls := b.Door.Count("FROM `"+b.Name+"`.`sale"), 0
	for started := false; !started; polls++ {
		sent := time.Now()
		started = gjson.Get(onSale(n, "GET", "1").Body, "started").Bool()
		require.True(t, started && !time.Now().Before(opens) || !started && sent.Before(opens.Add(time.Millisecond)),
			"started is %v, %v from the start", started, sent.Sub(opens))
	}
	t.Log(polls, "polls")
	assert.LessOrEqual(t, selects(), 4, "at most the audits that the first frames cause")
	assert.Equal(t, "201 held", buy(n, 1, "a", "ann", 1))
}

func TestHoldsExpireOnce(t *testing.T) {
	t.Parallel()
	b := saleBed(t, "1s", testbed.WithKafka)
	const stock = 40
	b.Exec("INSERT INTO sales VALUES (1, ?, TRUE, 1, NULL), (2, 1, TRUE, NULL, NULL); INSERT INTO sale_reservations VALUES (2, 'old', "+
		"'u', 1, 'held', UTC_TIMESTAMP())", stock)
	nodes := []*testbed.Node{b.Start(), b.Start("api")}
	testbed.Until(t, "a sale that no one asks for expires too", func() bool { return reservations(b, 2) == "old u 1 released" })
	awaitStock(nodes[0], 1, stock, 0, true)
	confirmed := make([]bool, stock)
	together(t, stock, func(i int) error {
		key := fmt.Sprint("k", i)
		reply, err := nodes[i%2].Buy(1, key, key, 1)
		if !assert.Equal(t, "201 held", outcome(reply)) || i%4 == 0 {
			return err
		}
		// To race the expiry.
		<-time.After(time.Until(gjson.Get(reply.Body, "expires_at").Time()) + time.Duration(i-stock/2)*time.Millisecond)
		together(t, 1+i%3, func(rival int) error {
			method, action := []string{"POST", "DELETE"}[rival%2], []string{"/confirm", ""}[rival%2]
			if got := outcome(onSale(nodes[rival%2], method, "1/reservations/"+key+action)); rival == 0 {
				confirmed[i] = got == "200 confirmed"
			}
			return nil
		})
		return nil
	})
	testbed.Until(t, "nothing is held", func() bool { return !strings.Contains(reservations(b, 1), "held") })
	kept := 0
	for i, isConfirmed := range confirmed {
		assert.Equal(t, isConfirmed, strings.Contains(reservations(b, 1), fmt.Sprint("k", i, " 1 confirmed")), i)
		if isConfirmed {
			kept++
		}
	}
	awaitStock(nodes[0], 1, stock, kept, true)
	assert.InDelta(t, 1+stock-kept, nodes[0].Metric(`freshet_sale_settled_total{status="released"}`)+
		nodes[1].Metric(`freshet_sale_settled_total{status="released"}`), 0)
	assert.Equal(t, "201 held", buy(nodes[1], 1, "again", "k0", 1), "the user's limit is free again")
}

func TestSaleRequestsThatAreRefused(t *testing.T) {
	b := saleBed(t, "1h")
	b.Exec("INSERT INTO sales VALUES (1, 100, TRUE, 1, NULL)")
	n := b.Start()
	awaitStock(n, 1, 100, 0, true)
	for _, body := range []string{
		``, `[]`, `{"user_id":"u"}`, `{"quantity":1}`, `{"user_id":7,"quantity":1}`, `{"user_id":"u","quantity":0}`,
		`{"user_id":"u","quantity":-1}`,
		`{"user_id":"u","quantity":1.5}`, `{"user_id":"u","quantity":"1"}`, `{"user_id":"u","quantity":4294967296}`,
		`{"user_id":"u","quantity":1,"price":0}`,
		`{"user_id":"u ","quantity":1}`, `{"user_id":"u\u0000","quantity":1}`, `{"user_id":"` + strings.Repeat("é", 65) + `","quantity":1}`,
	} {
		reply, err := n.Try("POST", n.API+"/v1/sales/1/reservations", body, "Idempotency-Key", "k")
		require.NoError(t, err)
		assert.Equal(t, "400", outcome(reply), body)
	}
	for _, key := range []string{"", "..", "\xff", strings.Repeat("k", 65)} {
		assert.Equal(t, "400", buy(n, 1, key, "u", 1), key)
	}
	for route, want := range map[string]string{
		"GET x": "400", "GET -1": "400", "GET 18446744073709551615": "404", "POST 1": "405", "GET 1/reservations": "405",
		"PUT 1/reservations/k":         "405",
		"GET 1/reservations/k/confirm": "405", "GET 1/reservations/a%20": "400", "GET 1/other": "404",
		"POST 1/reservations/k/cancel": "404",
	} {
		method, path, _ := strings.Cut(route, " ")
		assert.Equal(t, want, outcome(onSale(n, method, path)), route)
	}
	assert.Empty(t, reservations(b, 1))

	names := []string{`'); DROP TABLE sales; --`, `a\`, "a b/c?d#%2F", "{tag}", "total", "?", strings.Repeat("😀", 64)}
	for _, name := range names {
		assert.Equal(t, "201 held", buy(n, 1, name, name, 1))
		assert.Equal(t, "409 over-limit", buy(n, 1, "again", name, 1))
		assert.Equal(t, name, b.Value("SELECT user_id FROM sale_reservations WHERE request_id = ?", name))
	}
	require.NoError(t, b.Redis.Client.Del(t.Context(), b.Name+":v1:sale:1").Err())
	awaitStock(n, 1, 100, len(names), true)
	for _, name := range names {
		assert.Equal(t, name, gjson.Get(onSale(n, "POST", "1/reservations/"+url.PathEscape(name)+"/confirm").Body, "user_id").Str)
	}

	delete(b.Settings, "sales")
	assert.Equal(t, "404", outcome(onSale(b.Start(), "GET", "1")))
}

func TestSaleTablesThatWouldMixUpKeys(t *testing.T) {
	b := saleBed(t, "1h")
	b.Exec("INSERT INTO sales VALUES (1, 100, TRUE, 1, NULL); " +
		"ALTER TABLE sale_reservations MODIFY request_id VARCHAR(64) COLLATE utf8mb4_general_ci NOT NULL")
	stdout, _, status := b.Run("check")
	assert.Equal(t, 1, status)
	assert.Contains(t, stdout, "COLLATE utf8mb4_bin")
	n := b.Start() // views are served all the same
	assert.Equal(t, "503", buy(n, 1, "a", "u", 1))
	b.Exec("ALTER TABLE sale_reservations MODIFY request_id VARCHAR(64) COLLATE utf8mb4_bin NOT NULL")
	succeed(b, "check")
	awaitStock(n, 1, 100, 0, true)
}
