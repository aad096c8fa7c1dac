package test

import (
	"fmt"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"freshet/internal/shop"
	"freshet/internal/testbed"
)

func withMemory(b *testbed.Bed) *testbed.Bed {
	delete(b.Settings, "memory_mb")
	return b
}

// remembered waits until the right rows come from the process's own memory.
func remembered(n *testbed.Node, path, query string) {
	n.T.Helper()
	testbed.Until(n.T, path+" comes from memory", func() bool {
		before := n.Metric("freshet_memory_hits_total")
		n.Converged(path, query)
		n.Right(path, query)
		return n.Metric("freshet_memory_hits_total") >= before+2
	})
}

func TestPagesInMemoryFollowTheLog(t *testing.T) {
	t.Parallel()
	testbed.BothLogs(t, func(t *testing.T, log testbed.Option) {
		b := withMemory(testbed.NewShop(t, smallShop, log))
		n := b.Start()
		pages := map[string]string{
			"orders/1": ordersOf(1, 20), "orders/01?limit=3": ordersOf(1, 3), "spend/1": spendOf(1), "contracts/m1": contractsOf("M1"),
			"contracts?by=name&value=Acme":          contractsOf("M1"),
			"orders/1?limit=3&where=status.eq.paid": strings.Replace(ordersOf(1, 3), "ORDER", "AND status = 'paid' ORDER", 1),
		}
		for _, write := range []string{
			"DO 0", newOrder(1), "UPDATE orders SET status = 'paid'; UPDATE contracts SET status = 'draft'",
			"ALTER TABLE orders ADD extra INT DEFAULT 8",
			"XA START 'x'; DELETE FROM contracts LIMIT 1; XA END 'x'; XA PREPARE 'x'; XA COMMIT 'x'", "TRUNCATE orders",
		} {
			b.Exec(write)
			for path, query := range pages {
				n.Right(path+map[bool]string{true: "&", false: "?"}[strings.Contains(path, "?")]+"consistency=strong", query)
				remembered(n, path, query)
			}
		}
	})
}

func TestPagesInMemoryKeepThePromises(t *testing.T) {
	t.Parallel()
	b := withMemory(testbed.NewShop(t, smallShop, testbed.WithKafka))
	b.Settings["max_staleness"] = "2s"
	ingest := b.Spawn("run", "--roles", "ingest")
	b.Launch("projector")
	n, other := b.Start("api"), b.Start("api")
	stop := strongReads(t, n, 2, 4)
	for range testbed.Scale(200, 20_000) { // a default read puts each version in memory, for the next token to meet
		other.Get("orders/1")
		b.Exec(newOrder(1))
		other.Right("orders/1?token="+n.Right("orders/1?consistency=strong", ordersOf(1, 20)).Token, ordersOf(1, 20))
	}
	stop()

	remembered(n, "orders/1", ordersOf(1, 20))
	b.Exec("SET sql_log_bin = 0; UPDATE orders SET note = 'unlogged' WHERE user_id = 1")
	assert.NotContains(t, n.Get("orders/1").Body, "unlogged")
	succeed(b, "repair")
	n.Right("orders/1", ordersOf(1, 20))

	remembered(n, "orders/1", ordersOf(1, 20))
	ingest.Process.Stop(syscall.SIGKILL)
	b.Exec(newOrder(1))
	n.Right("orders/1?consistency=strong", ordersOf(1, 20))
	testbed.Eventually(t, func() error { return testbed.Differs(b.Select(ordersOf(1, 20)), n.Get("orders/1").Rows) })
}

func TestPagesInMemoryAreBounded(t *testing.T) {
	t.Parallel()
	const users = 1000
	b := testbed.NewShop(t, shop.Size{Users: users, OrdersEach: 20, Merchants: 1})
	b.Settings["memory_mb"] = "1"
	n := b.Start()
	succeed(b, "warm", "--view", "orders")
	for user := range users {
		require.True(t, n.Get(fmt.Sprint("orders/", user+1)).Hit())
	}
	testbed.Until(t, "it is full, and no more", func() bool {
		bytes := n.Metric("freshet_memory_bytes")
		return bytes > 1<<19 && bytes <= 1<<20
	})
}
