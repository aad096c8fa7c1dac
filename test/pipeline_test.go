package test

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"freshet/internal/testbed"
)

func TestNewOrderShowsWithNoSelect(t *testing.T) {
	testbed.BothLogs(t, func(t *testing.T, log testbed.Option) {
		n := testbed.NewShop(t, smallShop, log).Start()
		require.Equal(t, "fwd=miss", n.Right("orders/1", ordersOf(1, 20)).Cache())
		require.Equal(t, 1, n.Door.Selects())
		require.Equal(t, "hit", n.Right("orders/1?limit=5", ordersOf(1, 5)).Cache())
		followsWrites(n, 1)

		require.Equal(t, "fwd=miss", n.Right("orders/999", ordersOf(999, 20)).Cache())
		require.Equal(t, "hit", n.Right("orders/999", ordersOf(999, 20)).Cache(), "an empty result is cached")
		followsWrites(n, 999)
		assert.InDelta(t, 2, n.Metric(`freshet_reads_total{result="miss",view="orders"}`), 0)
		assert.InDelta(t, 2, n.Metric(`freshet_loads_total{view="orders"}`), 0)
		assert.InDelta(t, 2, n.Metric("freshet_commit_to_visible_seconds_count"), 1)
	})
}

func TestRandomWritesConverge(t *testing.T) {
	const keys, ids = 6, 120
	testbed.BothLogs(t, func(t *testing.T, log testbed.Option) {
		b := testbed.New(t, log)
		b.Exec("CREATE TABLE r (id INT PRIMARY KEY, k INT, at INT, v INT NOT NULL, KEY (k, at))")
		b.Settings["views"] = `{
			top: {kind: list, table: r, key: k, order_by: at, keep: 5}, roomy: {kind: list, table: r, key: k, order_by: at, keep: 200},
			lazy: {kind: group, table: r, key: k}, eager: {kind: group, table: r, key: k, refresh: eager}}`
		b.Settings["views"] = strings.ReplaceAll(b.Settings["views"], "\t", " ")
		n := b.Start()
		queries := map[string]string{
			"top/%d?limit=3": "at DESC, id DESC LIMIT 3", "top/%d?limit=5": "at DESC, id DESC LIMIT 5",
			"roomy/%d?limit=200": "at DESC, id DESC", "lazy/%d": "id", "eager/%d": "id",
		}
		write := func(random *rand.Rand) string {
			id, key, at := random.IntN(ids), random.IntN(keys), fmt.Sprint(random.IntN(8)-2) // few values, so ties abound
			if random.IntN(10) == 0 {
				at = "NULL"
			}
			return []string{
				fmt.Sprintf("REPLACE INTO r VALUES (%d, %d, %s, 0)", id, key, at),
				fmt.Sprintf("INSERT IGNORE INTO r VALUES (%d, %d, %s, 0)", id, key, at),
				fmt.Sprintf("UPDATE r SET v = v + 1 WHERE id BETWEEN %d AND %[1]d + 3", id),
				fmt.Sprintf("UPDATE r SET at = %s WHERE id = %d", at, id),
				fmt.Sprintf("UPDATE r SET k = NULLIF(%d, 0) WHERE id = %d", key, id),
				fmt.Sprintf("UPDATE IGNORE r SET id = %d WHERE id = %d", random.IntN(ids), id),
				fmt.Sprintf("DELETE FROM r WHERE id = %d", id),
			}[random.IntN(7)]
		}
		for round := range uint64(testbed.Scale(6, 60)) {
			stop := background(t, 3, func(int) error {
				for path := range queries {
					if _, err := n.Read(fmt.Sprintf(path, rand.IntN(keys))); err != nil {
						return err
					}
				}
				return nil
			})
			together(t, 4, func(writer int) error {
				random := testbed.Random(t, 4*round+uint64(writer))
				for range 100 {
					statements := write(random)
					if random.IntN(4) == 0 {
						statements = "BEGIN;" + statements + ";" + write(random) + ";" +
							[]string{"COMMIT", "COMMIT", "ROLLBACK"}[random.IntN(3)]
					}
					if err := exec(b, statements); err != nil && !strings.Contains(err.Error(), "Deadlock") {
						return err
					}
				}
				return nil
			})
			stop()
			b.Sync()
			for path, order := range queries {
				for key := range keys {
					query := fmt.Sprintf("SELECT * FROM r WHERE k = %d ORDER BY %s", key, order)
					n.Right(fmt.Sprintf(path, key), query)
					n.Converged(fmt.Sprintf(path, key), query)
				}
			}
		}
		before := b.Door.Selects()
		b.Exec("DELETE FROM r WHERE id = -1; INSERT INTO r VALUES (-1, 1, 100, 0)")
		n.Converged("top/1?limit=5", "SELECT * FROM r WHERE k = 1 ORDER BY at DESC, id DESC LIMIT 5")
		testbed.Until(t, "only the eager group is loaded again", func() bool { return b.Door.Selects() == before+1 })
		assert.Zero(t, n.Metric("freshet_drifted_lists_total"))
		assert.Zero(t, n.Metric("freshet_view_resets_total"))
	})
}

func TestHeldCommitNeverLeavesTheOldRow(t *testing.T) {
	testbed.BothLogs(t, func(t *testing.T, log testbed.Option) {
		n := testbed.NewShop(t, smallShop, log).Start()
		n.Converged("orders/2", ordersOf(2, 20))
		n.Converged("contracts/M2", contractsOf("M2"))
		release := n.HoldCommits()
		var writer sync.WaitGroup
		writer.Go(func() {
			assert.NoError(t, exec(n.Bed, `BEGIN; UPDATE orders SET note = 'new' WHERE user_id IN (1, 2);
				UPDATE contracts SET business_line = 'new' WHERE merchant_code IN ('M1', 'M2'); COMMIT`))
		})
		// User 2's 30 orders and their spend, the same for user 1, and six contracts.
		testbed.Until(t, "the projector has applied the commit", func() bool { return n.Metric("freshet_projected_changes_total") >= 64 })
		testbed.Until(t, "every shard has it", func() bool { return strings.Contains(n.Get("orders/2").Body, "new") })
		require.Equal(t, "0", n.Value("SELECT COUNT(*) FROM orders WHERE note = 'new'"), "the commit is held")

		paths := map[string]string{
			"orders/1": ordersOf(1, 20), "orders/2": ordersOf(2, 20), "contracts/M1": contractsOf("M1"), "contracts/M2": contractsOf("M2"),
		}
		var readers sync.WaitGroup
		for path := range paths {
			readers.Go(func() { _, _ = n.Read(path) }) // MariaDB's loads wait for the commit, and give up
		}
		readers.Wait()
		release()
		writer.Wait()
		n.Sync()
		for path, query := range paths {
			n.Right(path, query)
			n.Converged(path, query)
		}
		followsWrites(n, 1)
	})
}

func TestKeyThatIsAlwaysWrittenGetsCached(t *testing.T) {
	testbed.BothLogs(t, func(t *testing.T, log testbed.Option) {
		n := testbed.NewShop(t, smallShop, log).Start()
		var writes atomic.Int64
		stop := background(t, 4, func(int) error { writes.Add(1); return exec(n.Bed, newOrder(1)) })
		testbed.Until(t, "writes flow", func() bool { return writes.Load() > 200 })
		testbed.Until(t, "a hit", func() bool { return n.Get("orders/1").Hit() })
		assert.LessOrEqual(t, n.Door.Selects(), 10)

		selects, from := n.Door.Selects(), writes.Load()
		testbed.Until(t, "500 more writes", func() bool { n.Get("orders/1"); return writes.Load() > from+500 })
		assert.LessOrEqual(t, n.Door.Selects(), selects+1, "it stays cached")
		stop()
		n.Converged("orders/1?limit=100", ordersOf(1, 100))
		followsWrites(n, 1)
	})
}

func TestKillOfEachRole(t *testing.T) {
	t.Parallel()
	b := testbed.NewShop(t, smallShop, testbed.WithKafka)
	nodes := map[string]*testbed.Node{}
	for _, role := range []string{"ingest", "projector", "api"} {
		nodes[role] = b.Spawn("run", "--roles", role)
	}
	api := nodes["api"].Ready()
	for role, node := range nodes {
		t.Log("killing", role)
		killUnderWrites(t, api, node)
	}
	assert.InDelta(t, 0, nodes["projector"].Metric("freshet_shard_resets_total"), 0, "nothing was thrown away")
	for _, node := range nodes {
		assert.Zero(t, node.Process.Stop(syscall.SIGTERM))
		assert.NotContains(t, node.Log(), "ERROR")
	}
}

func TestKillOfTheEmbeddedProcess(t *testing.T) {
	t.Parallel()
	n := testbed.NewShop(t, smallShop).Spawn("run").Ready()
	killUnderWrites(t, n, n)
	assert.Zero(t, n.Metric("freshet_shard_resets_total"), "it resumed from the binlog")
	assert.Zero(t, n.Process.Stop(syscall.SIGTERM))
}

func killUnderWrites(t *testing.T, api, victim *testbed.Node) {
	for user := 1; user <= 4; user++ {
		api.Converged(fmt.Sprint("orders/", user), ordersOf(user, 20))
	}
	selects := api.Door.Selects()
	var writes atomic.Int64
	stop := background(t, 2, func(int) error { return exec(api.Bed, newOrder(1+writes.Add(1)%4)) })
	testbed.Until(t, "writes flow", func() bool { return writes.Load() > 100 })
	victim.Process.Stop(syscall.SIGKILL)
	killedAt := writes.Load()
	testbed.Until(t, "writes go on", func() bool { return writes.Load() > killedAt+100 })
	stop()
	require.NoError(t, victim.Process.Start(t.Context()))
	victim.Ready().Sync()
	for user := 1; user <= 4; user++ {
		require.True(t, api.Right(fmt.Sprint("orders/", user), ordersOf(user, 20)).Hit())
	}
	require.Equal(t, selects, api.Door.Selects(), "the entries lived on")
	followsWrites(api, 1)
}

func TestFlushAll(t *testing.T) {
	testbed.BothLogs(t, func(t *testing.T, log testbed.Option) {
		n := testbed.NewShop(t, smallShop, log).Start()
		for range 2 {
			followsWrites(n, 1)
			n.Converged("contracts/M1", contractsOf("M1"))
			require.NoError(t, n.Redis.Client.FlushAll(t.Context()).Err())
			require.NoError(t, n.Redis.Client.ScriptFlush(t.Context()).Err())
			n.Right("orders/1", ordersOf(1, 20))
		}
		followsWrites(n, 1)
	})
}

func TestDeadPipelineIsRightAfterMaxStaleness(t *testing.T) {
	b := testbed.NewShop(t, smallShop, testbed.WithKafka)
	b.Settings["max_staleness"] = "1s"
	pipeline, api := b.Launch("ingest", "projector"), b.Start("api")
	api.Converged("orders/1", ordersOf(1, 20))
	testbed.Until(t, "the filter answers", func() bool { return api.Get("contracts/M4").Cache() == "hit; detail=bloom" })
	idle := time.Now()
	testbed.Until(t, "an idle source outlasts max_staleness", func() bool {
		require.True(t, api.Get("orders/1").Hit())
		return time.Since(idle) > 2*time.Second
	})
	assert.Less(t, pipeline.Metric(`freshet_lag_seconds{shard="0"}`), 1.0)
	pipeline.Stop()

	for round := range 2 {
		b.Exec(newOrder(1)+"; INSERT INTO contracts VALUES (?, 'M4', 'x', 'draft', '2027-01-01', '2027-01-02', NULL)", 1000+round)
		committed, orders, contracts := time.Now(), b.Select(ordersOf(1, 20)), b.Select(contractsOf("M4"))
		testbed.Until(t, "max_staleness has passed", func() bool {
			asked := time.Now()
			wrong := testbed.Differs(orders, api.Get("orders/1").Rows) != nil ||
				testbed.Differs(contracts, api.Get("contracts/M4").Rows) != nil
			require.False(t, wrong && asked.Sub(committed) > time.Second, "an answer was older than max_staleness")
			return !wrong
		})
	}
	api.Converged("orders/1", ordersOf(1, 20)) // it still caches, for max_staleness at a time
}

func TestGroupsAreLoadedLazilyOrEagerly(t *testing.T) {
	testbed.BothLogs(t, func(t *testing.T, log testbed.Option) {
		b := testbed.NewShop(t, smallShop, log)
		b.Settings["views"] = "{lazy: {kind: group, table: contracts, key: merchant_code}, eager: {kind: group, table: contracts, key: " +
			"merchant_code, refresh: eager}}"
		n := b.Start()
		n.Converged("lazy/M1", contractsOf("M1"))
		n.Converged("eager/m1", contractsOf("M1"))
		b.Exec("UPDATE contracts SET business_line = 'new' WHERE merchant_code IN ('M1', 'M2')")
		b.Sync()
		testbed.Until(t, "the cached eager key is loaded", func() bool { return n.Metric(`freshet_loads_total{view="eager"}`) == 2 })
		n.Converged("eager/M1", contractsOf("M1"))
		assert.Equal(t, 3, b.Door.Selects())
		assert.Equal(t, "fwd=miss", n.Right("lazy/M1", contractsOf("M1")).Cache())
		assert.Equal(t, "fwd=miss", n.Right("eager/M2", contractsOf("M2")).Cache(), "it was never cached")
	})
}

func TestTTLs(t *testing.T) {
	b := testbed.NewShop(t, smallShop)
	b.Settings["views"] = `{timed: {kind: group, table: orders, key: id, ttl: 1000s}, lasting: {kind: group, table: orders, ` +
		`key: id, ttl: never},
 brief: {kind: list, table: orders, key: user_id, order_by: created_at, ttl: 2s}}`
	n := b.Start()
	for id := 1; id <= 50; id++ {
		n.Get(fmt.Sprint("timed/", id))
	}
	n.Get("lasting/1")
	ttls := func(view string) (all []time.Duration) {
		for _, key := range b.Redis.Client.Keys(t.Context(), b.Name+":*:"+view+"@*").Val() {
			all = append(all, b.Redis.Client.TTL(t.Context(), key).Val())
		}
		return all
	}
	assert.Equal(t, []time.Duration{-1}, ttls("lasting"))
	distinct := map[time.Duration]bool{}
	for _, ttl := range ttls("timed") {
		distinct[ttl] = true
		assert.InDelta(t, 1100, ttl.Seconds(), 130)
	}
	assert.Greater(t, len(distinct), 30, "expiry is spread out")

	n.Get("brief/1")
	n.Get("brief/2")
	testbed.Until(t, "the entry that is read has outlived two TTLs", func() bool {
		require.True(t, n.Right("brief/1", ordersOf(1, 20)).Hit(), "a hot entry is renewed before it expires")
		return n.Metric(`freshet_loads_total{view="brief"}`) >= 5
	})
	assert.Len(t, ttls("brief"), 1, "the other has expired")
}
