package test

import (
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"freshet/flashsale"
	"freshet/internal/servers"
	"freshet/internal/shop"
	"freshet/internal/testbed"
)

// sellsToAll requires that each of several buyers gets a reservation at the first try.
func sellsToAll(n *testbed.Node, sale int, keyPrefix string) {
	n.T.Helper()
	for i := range 20 {
		require.Equal(n.T, "201 held", buy(n, sale, fmt.Sprint(keyPrefix, i), "ann", 1), "sale %d", sale)
	}
}

// redisCommandRate is the commands of each second, with those inside scripts.
func redisCommandRate(b *testbed.Bed) float64 {
	processed := func() float64 {
		count, err := strconv.ParseFloat(b.Redis.Client.InfoMap(b.T.Context(), "stats").Item("Stats", "total_commands_processed"), 64)
		require.NoError(b.T, err)
		return count
	}
	before, began := processed(), time.Now()
	<-time.After(time.Second)
	return (processed() - before) / time.Since(began).Seconds()
}

func saleStatus(n *testbed.Node) string {
	reply, err := n.Try(http.MethodGet, n.Admin+"/status", "")
	require.NoError(n.T, err)
	require.Equal(n.T, http.StatusOK, reply.Status)
	return reply.Body
}

func saleConnections(b *testbed.Bed) int {
	count, err := strconv.Atoi(b.Value("SELECT COUNT(*) FROM information_schema.processlist WHERE user = ?", b.Name+"_sales"))
	require.NoError(b.T, err)
	return count
}

func TestSalesThatNobodyBuysCostNothing(t *testing.T) {
	t.Parallel()
	const mostIdleCommands = 1000
	others := testbed.Scale(2000, 10_000)
	b := saleBed(t, "1h", testbed.OwnRedis)
	door, cache := testbed.NewProxy(t, b.Redis.Addr), b.Redis.Client
	door.SetLatency(2 * time.Millisecond)
	b.Settings["redis"] = "{url: 'redis://" + door.Addr + "'}"
	b.Exec("INSERT INTO sales VALUES (0, 1000, TRUE, NULL, NULL)")
	n := b.Start()
	awaitStock(n, 0, 1000, 0, true)
	awaitQuietRedis := func() {
		testbed.Until(t, "Redis is quiet", func() bool { return redisCommandRate(b) < mostIdleCommands })
	}

	b.Exec("INSERT INTO sales SELECT n, 5, FALSE, NULL, UTC_TIMESTAMP() + INTERVAL 5 MONTH FROM " + shop.Numbers(others))
	b.Exec("INSERT INTO sale_reservations SELECT n, 'k', 'u', 1, 'held', UTC_TIMESTAMP() + INTERVAL 1 HOUR FROM " + shop.Numbers(others))
	b.Sync()
	sellsToAll(n, 0, "before")
	awaitQuietRedis()

	n.Stop()
	open := cache.Pipeline()
	for id := 1; id <= others; id++ {
		open.SAdd(t.Context(), fmt.Sprint(b.Name, ":v1:desk:", id%4, ":sales"), id)
		open.HSet(t.Context(), fmt.Sprint(b.Name, ":v1:sale:", id), "build", "b", "turn", "t", "ledger", "true {0 0 0}", "total", 5,
			"limit", -1,
			"opens_at", -1, "allocated", 0, "winners", 0, "queued", 0, "done", 0, "quiet_until", 0, "used_at", 0, "trusted_until", 0)
	}
	_, err := open.Exec(t.Context())
	require.NoError(t, err)
	n = b.Start()
	awaitStock(n, 0, 1000, 20, true)
	sellsToAll(n, 0, "restarted")
	testbed.Until(t, "status lists the live sale", func() bool {
		return gjson.Get(saleStatus(n), `sales.#(id=="0").allocated`).Int() == 40
	})
	awaitQuietRedis()
	testbed.Until(t, "unused sales leave Redis", func() bool { return len(cache.Keys(t.Context(), "*:sale:*").Val()) < others })

	awaitStock(n, 7, 5, 1, false)
	b.Exec("UPDATE sale_reservations SET expires_at = UTC_TIMESTAMP() WHERE sale_id > 0")
	sellsToAll(n, 0, "expiring")
	testbed.Until(t, "every hold has expired", func() bool {
		return b.Value("SELECT COUNT(*) FROM sale_reservations WHERE sale_id > 0 AND status = 'held'") == "0"
	})
	awaitStock(n, 7, 5, 0, false)

	var madeUp atomic.Int64
	stop := background(t, 8, func(int) error {
		id := fmt.Sprint(1_000_000 + madeUp.Add(1))
		assert.Equal(t, "404", outcome(onSale(n, "GET", id)))
		return nil
	})
	sellsToAll(n, 0, "flooded")
	stop()
	assert.Empty(t, cache.Keys(t.Context(), "*:sale:1??????").Val(), "made-up sales take no room")
}

func TestAnOpenTransactionHoldsUpOnlyItsOwnSales(t *testing.T) {
	t.Parallel()
	const live, locked = 100, 16
	b := saleBed(t, "1h")
	b.Exec("INSERT INTO sales SELECT 4 * n, 1000, TRUE, NULL, NULL FROM " + shop.Numbers(live/4))
	b.Exec("INSERT INTO sale_reservations SELECT id, 'a', 'u', 1, 'held', UTC_TIMESTAMP() + INTERVAL 1 HOUR FROM sales")
	n := b.Start()
	for sale := 4; sale <= live; sale += 4 {
		awaitStock(n, sale, 1000, 1, true)
	}

	operator, err := b.DB.BeginTx(t.Context(), nil)
	require.NoError(t, err)
	defer func() { _ = operator.Rollback() }()
	for i := 1; i <= locked; i++ {
		lock := "SELECT * FROM sales WHERE id = ? FOR UPDATE"
		if i%2 == 0 { // this also locks the gaps where new reservations would go
			lock = "SELECT * FROM sale_reservations FORCE INDEX (PRIMARY) WHERE sale_id = ? FOR UPDATE"
		}
		_, err = operator.ExecContext(t.Context(), lock, 4*i)
		require.NoError(t, err)
	}
	_, err = operator.ExecContext(t.Context(), "SELECT * FROM sale_reservations WHERE sale_id = ? AND request_id = 'a' FOR UPDATE", live)
	require.NoError(t, err)

	var blocked sync.WaitGroup
	var answered atomic.Int64
	for i := 1; i <= locked; i++ {
		blocked.Go(func() {
			defer answered.Add(1)
			reply, _ := n.Buy(4*i, "k", "ann", 1)
			assert.Equal(t, "503", outcome(reply))
			assert.Contains(t, reply.Body, "open transaction")
		})
	}
	blocked.Go(func() {
		reply := onSale(n, "POST", fmt.Sprint(live, "/reservations/a/confirm"))
		assert.Equal(t, "503", outcome(reply))
		assert.Contains(t, reply.Body, "open transaction")
	})
	for i := 0; answered.Load() < locked; i++ {
		key := fmt.Sprint("k", i)
		assert.Equal(t, "201 held", buy(n, live, key, "ann", 1))
		assert.Equal(t, "200 released", outcome(onSale(n, "DELETE", fmt.Sprint(live, "/reservations/", key))))
	}
	blocked.Wait()
	testbed.Until(t, "the connections are within their bound", func() bool { return saleConnections(b) <= flashsale.MostConnections })
	b.Exec("INSERT INTO sales VALUES (?, 1000, TRUE, NULL, NULL)", live+4)
	sellsToAll(n, live+4, "new")
	namesTheSales := regexp.MustCompile(`buyers of (sale \d+, ){10}and more get 503: an open transaction`)
	testbed.Until(t, "status names the sales", func() bool { return namesTheSales.MatchString(saleStatus(n)) })
	assert.Contains(t, saleStatus(n), "commit or end that transaction")

	require.NoError(t, operator.Rollback())
	for i := 1; i <= locked; i++ {
		assert.Equal(t, "201 held", buyUntilAnswered(n, 4*i, "k", "ann"))
	}
	assert.Equal(t, "200 confirmed", outcome(onSale(n, "POST", fmt.Sprint(live, "/reservations/a/confirm"))))
}

func TestARebuildOrDamageHoldsUpOnlyItsOwnSale(t *testing.T) {
	t.Parallel()
	const live, rebuilt, damaged = 4, 8, 12
	sold := testbed.Scale(2500, 500_000)
	b := saleBed(t, "1h")
	b.Exec("INSERT INTO sales SELECT 4 * n, 1000000, TRUE, NULL, NULL FROM " + shop.Numbers(3))
	b.Exec("INSERT INTO sale_reservations SELECT ?, n, n, 1, 'confirmed', NOW() FROM "+shop.Numbers(sold), rebuilt)
	n := b.Start()
	awaitStock(n, live, 1_000_000, 0, true)
	standby := b.Start("api")

	held, release := b.Door.HoldRequest(fmt.Sprint("sale_id = ", rebuilt, " AND request_id > '1"))
	defer release()
	var asking sync.WaitGroup
	asking.Go(func() { onSale(n, "GET", fmt.Sprint(rebuilt)) })
	<-held
	require.NoError(t, b.Redis.Client.Set(t.Context(), fmt.Sprint(b.Name, ":v1:sale:", damaged), "not a hash", 0).Err())
	sellsToAll(n, damaged, "k")
	sellsToAll(standby, live, "k")
	release()
	asking.Wait()
	awaitStock(n, rebuilt, 1_000_000, sold, true)

	testbed.Until(t, "each process keeps one connection", func() bool { return saleConnections(b) == 2 })
}

func TestARowThatMySQLRefusesHoldsUpOnlyItsOwnBuyer(t *testing.T) {
	t.Parallel()
	const crowd = 8
	b := saleBed(t, "1h")
	b.Exec("ALTER TABLE sale_reservations ADD CONSTRAINT not_banned CHECK (user_id <> 'banned')")
	b.Exec("INSERT INTO sales VALUES (1, 1000000, TRUE, NULL, NULL)")
	n := b.Start()
	awaitStock(n, 1, 1_000_000, 0, true)

	var sold atomic.Int64
	stop := background(t, crowd, func(int) error {
		assert.Equal(t, "201 held", buy(n, 1, fmt.Sprint("k", sold.Add(1)), "ann", 1))
		<-time.After(10 * time.Millisecond)
		return nil
	})
	reply, _ := n.Buy(1, "refused", "banned", 1)
	stop()
	assert.Equal(t, "503", outcome(reply))
	assert.Contains(t, reply.Body, "constraint")
	testbed.Until(t, "status names the sale and the constraint", func() bool {
		problems := saleStatus(n)
		return strings.Contains(problems, "buyers of sale 1 get 503") && strings.Contains(problems, "not_banned")
	})
	awaitStock(n, 1, 1_000_000, int(sold.Load()), true)
	assert.Equal(t, fmt.Sprint(sold.Load()), b.Value("SELECT COUNT(*) FROM sale_reservations"))
	assert.InDelta(t, 1, n.Metric("freshet_sale_rebuilds_total"), 0)
	assert.Less(t, n.Metric("freshet_sale_allocated_total")-float64(sold.Load()), 15.0, "tries of the refused purchase")
}

func TestAHoldThatMySQLWillNotEndHoldsUpNoOther(t *testing.T) {
	t.Parallel()
	const bought, quiet, neighbour = 1, 2, 3
	b := saleBed(t, "1h")
	b.Exec("ALTER TABLE sale_reservations ADD CONSTRAINT disputed CHECK (user_id <> 'disputed' OR status = 'held')")
	b.Exec("INSERT INTO sales SELECT n, 22, TRUE, NULL, NULL FROM " + shop.Numbers(3))
	b.Exec("INSERT INTO sale_reservations SELECT id, u, u, 1, 'held', UTC_TIMESTAMP() + INTERVAL 1 HOUR" +
		" FROM sales, (SELECT 'disputed' AS u UNION SELECT 'plain') users")
	b.Exec("DELETE FROM sale_reservations WHERE sale_id = ? AND user_id = 'disputed'", neighbour)
	n := b.Start()
	awaitStock(n, bought, 22, 2, true)

	var asking sync.WaitGroup
	asking.Go(func() {
		reply := onSale(n, "POST", fmt.Sprint(bought, "/reservations/disputed/confirm"))
		assert.Equal(t, "503", outcome(reply))
		assert.Contains(t, reply.Body, "constraint")
	})
	sellsToAll(n, bought, "k")
	asking.Wait()

	b.Exec("UPDATE sale_reservations SET expires_at = UTC_TIMESTAMP() WHERE user_id <> 'ann'")
	stillHeld := func() string {
		return b.Value("SELECT COALESCE(GROUP_CONCAT(sale_id, user_id ORDER BY sale_id), '') FROM sale_reservations" +
			" WHERE status = 'held' AND user_id <> 'ann'")
	}
	testbed.Until(t, "the other holds end", func() bool { return stillHeld() == "1disputed,2disputed" })
	awaitStock(n, bought, 22, 21, true)
	awaitStock(n, quiet, 22, 1, true)
	assert.Equal(t, "409 sold-out", buy(n, bought, "two", "ann", 2))

	b.Exec("ALTER TABLE sale_reservations DROP CONSTRAINT disputed")
	testbed.Until(t, "the last holds end", func() bool { return stillHeld() == "" })
}

func TestASettlerCutOffFromRedisHandsOver(t *testing.T) {
	t.Parallel()
	b := saleBed(t, "1h")
	b.Exec("INSERT INTO sales VALUES (1, 1000, TRUE, NULL, NULL)")
	door := testbed.NewProxy(t, b.Redis.Addr)
	settler := b.With("redis", "{url: 'redis://"+door.Addr+"'}").Start()
	testbed.Until(t, "one process has the desks", func() bool { return settler.Metric("freshet_sale_desks") == 4 })
	n := b.Start()
	sellsToAll(n, 1, "before")

	defer door.Freeze()()
	testbed.Until(t, "the other has the desks", func() bool { return n.Metric("freshet_sale_desks") == 4 })
	sellsToAll(n, 1, "after")
}

func TestAHungClusterNodeHoldsUpOnlyItsOwnSales(t *testing.T) {
	t.Parallel()
	b := saleBed(t, "1h", testbed.OwnRedisGroup(testbed.RedisGroup{Topology: testbed.Cluster}))
	b.Exec("INSERT INTO sales SELECT 4 * n, 1000, TRUE, NULL, NULL FROM " + shop.Numbers(30))
	settler := b.Start()
	testbed.Until(t, "one process has the desks", func() bool { return settler.Metric("freshet_sale_desks") == 4 })
	n, nodes := b.Start("api"), b.Group.Primaries()
	for _, node := range nodes { // or the Cluster would replace the node
		require.NoError(t, node.Client.ConfigSet(t.Context(), "cluster-node-timeout", "600000").Err())
	}
	has := func(node *servers.Redis, key string) bool {
		return node.Client.Exists(t.Context(), b.Name+":v1:"+key).Err() == nil
	}
	hung := nodes[slices.IndexFunc(nodes, func(node *servers.Redis) bool { return has(node, "desk:0:calls") })]
	var stuck, healthy []int
	for sale := 4; sale <= 120; sale += 4 {
		if has(hung, fmt.Sprint("sale:", sale)) {
			stuck = append(stuck, sale)
		} else {
			healthy = append(healthy, sale)
		}
	}
	awaitStock(n, stuck[0], 1000, 0, true)
	awaitStock(n, healthy[0], 1000, 0, true)

	resume := servers.Suspend(hung.Process)
	defer resume()
	b.Exec("UPDATE sales SET total = 2000")
	var asking sync.WaitGroup
	asking.Go(func() {
		reply, _ := n.Buy(stuck[0], "k", "ann", 1)
		assert.Equal(t, "503", outcome(reply))
		assert.Contains(t, reply.Body, "Redis")
	})
	sellsToAll(n, healthy[0], "k")
	sellsToAll(n, healthy[len(healthy)-1], "k")
	asking.Wait()
	resume()
	assert.Equal(t, "201 held", buyUntilAnswered(n, stuck[0], "k", "ann"))
}
