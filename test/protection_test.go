package test

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"freshet/internal/shop"
	"freshet/internal/testbed"
)

const bloomHit = "hit; detail=bloom"

func TestBloomFilterShieldsAbsentKeys(t *testing.T) {
	keys := testbed.Scale(100_000, 10_000_000)
	b := testbed.New(t, testbed.OwnMySQL())
	b.Exec("SET sql_log_bin = 0; CREATE TABLE m (id INT PRIMARY KEY, code VARCHAR(16), KEY (code))")
	for from := 0; from < keys; from += 100_000 {
		b.Exec("SET sql_log_bin = 0; INSERT INTO m SELECT ? + n, CONCAT('M', LPAD(? + n, 8, '0')) FROM "+shop.Numbers(100_000), from, from)
	}
	b.Settings["views"] = "{m: {kind: group, table: m, key: code, bloom: true}, other: {kind: group, table: m, key: id}}"
	b.Settings["loads"] = "{timeout: 30s}"

	// A lock on the table holds the build up, but not a cached key.
	first := b.Start()
	first.Converged("m/M00000001", "SELECT * FROM m WHERE id = 1")
	first.Stop()
	unlock := lockTables(b, "m")
	n := b.Spawn("run").Ready()
	testbed.Until(t, "the build waits", func() bool { return waitingForLocks(b) > 0 })
	assert.Equal(t, "hit", n.Get("m/m00000001").Cache())
	unlock()
	began := time.Now()
	testbed.Until(t, "the filter is built", func() bool { return n.Metric("freshet_bloom_builds_total") == 1 })
	built, selects := time.Since(began), b.Door.Selects()

	const probes = 20_000
	var passed atomic.Int64
	together(t, 4, func(reader int) error {
		for i := reader; i < probes; i += 4 {
			reply, err := n.Read(fmt.Sprint("m/absent", i))
			if err != nil {
				return err
			}
			if reply.Cache() != bloomHit {
				passed.Add(1)
			}
		}
		return nil
	})
	perKey := n.Metric("freshet_bloom_bytes") / float64(keys)
	t.Logf("%d keys, built in %v: %.2f bytes a key, process peak %.0f MB; %d reads of absent keys, %d false positives, %d SELECTs",
		keys, built, perKey, n.PeakMegabytes(), probes, passed.Load(), b.Door.Selects()-selects)
	assert.Less(t, perKey, 3.0)
	assert.Less(t, passed.Load(), int64(probes/100))
	assert.LessOrEqual(t, int64(b.Door.Selects()-selects), passed.Load())
	for id := 1; id <= keys; id += keys / 200 {
		require.Len(t, n.Get(fmt.Sprintf("m/m%08d", id)).Rows, 1)
	}
}

func TestBloomFilterFollowsTheLog(t *testing.T) {
	testbed.BothLogs(t, func(t *testing.T, log testbed.Option) {
		b := testbed.NewShop(t, smallShop, log)
		n := b.Start()
		filtered := func() {
			testbed.Until(t, "the filter answers", func() bool { return n.Get("contracts/nobody").Cache() == bloomHit })
		}
		filtered()
		insert := "INSERT INTO contracts SELECT %d + n, CONCAT('%s', n), 'x', 'draft', '2027-01-01', '2027-01-02', NULL FROM %s"
		for i := range 50 {
			key := fmt.Sprint("new", i, "-")
			n.Get("contracts/" + key + "1")
			b.Exec(fmt.Sprintf(insert, 1000+i, key, shop.Numbers(1)))
			require.Len(t, n.Get("contracts/"+key+"1?consistency=strong").Rows, 1)
		}
		assert.Equal(t, bloomHit, n.Get("contracts/nobody?token="+n.Get("contracts/nobody").Token).Cache())
		assert.InDelta(t, 1, n.Metric("freshet_bloom_builds_total"), 0)

		b.Exec("SET binlog_format = STATEMENT; UPDATE contracts SET merchant_code = 'unseen' WHERE id = 1")
		require.Len(t, n.Get("contracts/unseen?consistency=strong").Rows, 1)
		// Until then a default read may lag.
		testbed.Until(t, "the filter is rebuilt", func() bool { return n.Metric("freshet_bloom_builds_total") > 1 })
		filtered()
		require.Len(t, n.Get("contracts/unseen").Rows, 1)

		size := n.Metric("freshet_bloom_bytes")
		for part := range 3 {
			b.Exec(fmt.Sprintf(insert, 10_000*(part+1), fmt.Sprint("grown", part, "-"), shop.Numbers(5000)))
		}
		testbed.Until(t, "a filter that is outgrown is rebuilt", func() bool { return n.Metric("freshet_bloom_bytes") > size })
		require.Len(t, n.Get("contracts/grown2-5000?consistency=strong").Rows, 1)
	})
}

// lockTables makes every SELECT on the tables wait.
func lockTables(b *testbed.Bed, tables ...string) (unlock func()) {
	conn, err := b.DB.Conn(context.Background())
	require.NoError(b.T, err)
	_, err = conn.ExecContext(context.Background(), "LOCK TABLES "+strings.Join(tables, " WRITE, ")+" WRITE")
	require.NoError(b.T, err)
	unlock = func() {
		_, _ = conn.ExecContext(context.Background(), "UNLOCK TABLES")
		_ = conn.Close()
	}
	b.T.Cleanup(unlock)
	return unlock
}

func waitingForLocks(b *testbed.Bed) (count int) {
	_, err := fmt.Sscan(b.Value("SELECT COUNT(*) FROM information_schema.processlist WHERE user = ? AND state LIKE 'Waiting for table%'",
		b.Name), &count)
	require.NoError(b.T, err)
	return count
}

// twoAPIs starts a whole Freshet and a second API, and waits until they have divided the loads.
func twoAPIs(b *testbed.Bed) []*testbed.Node {
	nodes := []*testbed.Node{b.Spawn("run"), b.Spawn("run", "--roles", "api")}
	for _, n := range nodes {
		n.Ready()
		testbed.Until(b.T, "the filter is built", func() bool { return n.Metric("freshet_bloom_builds_total") > 0 })
	}
	return nodes
}

func TestReadersOfOneColdKeyCauseOneLoad(t *testing.T) {
	b := testbed.NewShop(t, smallShop, testbed.WithKafka)
	nodes := twoAPIs(b)
	for user := 1; user <= 3; user++ {
		want, selects := b.Select(ordersOf(user, 20)), b.Door.Selects()
		together(t, 1000, func(reader int) error {
			reply, err := nodes[reader%2].Read(fmt.Sprint("orders/", user))
			if err != nil {
				return err
			}
			return testbed.Differs(want, reply.Rows)
		})
		t.Logf("1000 readers on two processes: %d SELECT", b.Door.Selects()-selects)
		assert.Equal(t, 1, b.Door.Selects()-selects)
	}
}

func TestMissesThatArriveTogetherShareASelect(t *testing.T) {
	n := testbed.NewShop(t, shop.Size{Users: 1000, OrdersEach: 3, Merchants: 1}).Spawn("run").Ready()
	keys := make([]string, 1000)
	for i := range keys {
		keys[i] = fmt.Sprint(i + 1)
	}
	reply := batch(n, "orders/batch", `{"keys":[`+strings.Join(keys, ",")+`]}`)
	require.Len(t, reply.Results, 1000, reply.Body)
	for _, key := range []string{"1", "500", "1000"} {
		require.NoError(t, testbed.Differs(n.Select(ordersOf(key, 20)), reply.Results[key].Rows))
	}
	t.Logf("1000 cold keys: %d SELECTs", n.Door.Selects())
	assert.Less(t, n.Door.Selects(), 200)
}

func TestLoadsAreBoundedAcrossProcesses(t *testing.T) {
	b := testbed.NewShop(t, smallShop, testbed.WithKafka, testbed.OwnRedis)
	b.Settings["loads"] = "{timeout: 30s, concurrent: 128}"
	const oneView = 128 / 2
	nodes := twoAPIs(b)
	nodes[0].Converged("contracts/M1", contractsOf("M1"))
	for round, redisDown := range []bool{false, true} {
		if redisDown {
			b.Redis.Stop(syscall.SIGKILL)
		}
		unlock, selects := lockTables(b, "refunds"), b.Door.Selects()
		var refused, served atomic.Int64
		done := make(chan struct{})
		go func() {
			defer close(done)
			together(t, 400, func(reader int) error {
				began := time.Now()
				reply, err := nodes[reader%2].Try(http.MethodGet, fmt.Sprint(nodes[reader%2].API, "/v1/views/spend/", 1000*round+reader),
					"")
				if reply.Status == http.StatusOK {
					served.Add(1)
				} else if refused.Add(1); reply.Header.Get("Retry-After") == "" || time.Since(began) > 15*time.Second {
					return fmt.Errorf("a slow or bare refusal: %d %s", reply.Status, reply.Body)
				}
				return err
			})
		}()
		testbed.Until(t, "the rest are turned away", func() bool { return refused.Load() >= 400-oneView })
		assert.Equal(t, oneView, waitingForLocks(b))
		assert.True(t, redisDown || nodes[1].Get("contracts/M1").Hit(), "hits go on")
		unlock()
		<-done
		t.Logf("400 slow cold keys, Redis down %t: %d SELECTs, %d served, %d refused", redisDown, b.Door.Selects()-selects, served.Load(),
			refused.Load())
		assert.Equal(t, oneView, b.Door.Selects()-selects)
		assert.EqualValues(t, oneView, served.Load())
	}
	assert.Equal(t, "fwd=bypass", nodes[1].Right("orders/1", ordersOf(1, 20)).Cache())
}

func TestLoadsAreRateLimited(t *testing.T) {
	b := testbed.NewShop(t, smallShop)
	b.Settings["loads"] = "{per_second: 20}"
	n := b.Start()
	began := time.Now()
	var refused atomic.Int64
	together(t, 100, func(reader int) error {
		reply, err := n.Try(http.MethodGet, fmt.Sprint(n.API, "/v1/views/spend/", reader), "")
		if reply.Status == http.StatusServiceUnavailable {
			refused.Add(1)
		}
		return err
	})
	t.Logf("100 cold keys at 20 a second: %d SELECTs", b.Door.Selects())
	assert.LessOrEqual(t, float64(b.Door.Selects()), 3+20*time.Since(began).Seconds())
	assert.EqualValues(t, 100-b.Door.Selects(), refused.Load())
}

func TestBreakerOpensOnASlowDatabase(t *testing.T) {
	b := testbed.NewShop(t, smallShop)
	b.Settings["loads"] = "{timeout: 300ms}"
	n := b.Start()
	n.Converged("orders/1", ordersOf(1, 20))
	unlock, selects := lockTables(b, "orders"), b.Door.Selects()
	for user := range 100 {
		reply := n.Ask(fmt.Sprint("orders/", 100+user))
		require.Equal(t, http.StatusServiceUnavailable, reply.Status)
		require.Equal(t, user >= 5, strings.Contains(reply.Body, "failing or too slow"), reply.Body)
	}
	t.Logf("100 misses on a table that does not answer: %d SELECTs", b.Door.Selects()-selects)
	assert.Equal(t, 5, b.Door.Selects()-selects)
	assert.InDelta(t, 1, n.Metric(`freshet_breaker_open{view="orders"}`), 0)
	assert.True(t, n.Get("orders/1").Hit())
	n.Right("contracts/M1", contractsOf("M1"))
	testbed.Until(t, "the server has given up on them too", func() bool { return waitingForLocks(b) == 0 })
	unlock()
	n.Converged("orders/2", ordersOf(2, 20))
}

func TestReadsWhileMySQLIsDown(t *testing.T) {
	b := testbed.NewShop(t, smallShop, testbed.OwnMySQL())
	b.Settings["max_staleness"] = "2s"
	n := b.Start()
	cached := n.Converged("orders/1", ordersOf(1, 20))
	b.MySQL.Stop(syscall.SIGKILL)
	down := time.Now()
	assert.True(t, n.Get("orders/1").Hit())
	assert.Equal(t, http.StatusServiceUnavailable, n.Ask("orders/2").Status)
	testbed.Until(t, "max_staleness has passed", func() bool {
		asked, reply := time.Now(), n.Ask("orders/1")
		require.False(t, reply.Status == http.StatusOK && asked.Sub(down) > 2*time.Second)
		return reply.Status == http.StatusServiceUnavailable
	})

	old := n.Get("orders/1", "Cache-Control", "max-age=0, stale-if-error=600")
	assert.Equal(t, cached.Rows, old.Rows)
	assert.Equal(t, "hit; detail=stale", old.Cache())
	assert.Regexp(t, `^([2-9]|\d\d)$`, old.Header.Get("Age"))
	for _, path := range []string{"orders/1?token=" + cached.Token, "orders/1?consistency=strong", "orders/2"} {
		reply := n.Ask(path, "Cache-Control", "stale-if-error=600")
		assert.Equal(t, http.StatusServiceUnavailable, reply.Status, path)
		assert.NotContains(t, reply.Body, "127.0.0.1")
	}
	testbed.Until(t, "the caller's own limit has passed", func() bool {
		return n.Ask("orders/1", "Cache-Control", "stale-if-error=1").Status == http.StatusServiceUnavailable
	})
	require.NoError(t, b.Redis.Client.Del(t.Context(), b.Redis.Client.Keys(t.Context(), b.Name+":*:state").Val()...).Err())
	assert.Equal(t, http.StatusServiceUnavailable, n.Ask("orders/1", "Cache-Control", "stale-if-error=600").Status,
		"a void entry is never served")
}

func TestDatabaseSwitch(t *testing.T) {
	b := testbed.NewShop(t, smallShop, testbed.WithKafka)
	nodes := twoAPIs(b)
	nodes[0].Converged("orders/1", ordersOf(1, 20))
	user := 100
	turn := func(position string, status int) {
		_, stderr, exit := b.Run("db", position)
		require.Zero(t, exit, stderr)
		switched := time.Now()
		for _, n := range nodes {
			testbed.Until(t, "the switch has arrived", func() bool { user++; return n.Ask(fmt.Sprint("orders/", user)).Status == status })
		}
		t.Logf("db %s reached both processes in %v", position, time.Since(switched))
	}
	turn("off", http.StatusServiceUnavailable)
	selects := b.Door.Selects()
	assert.Contains(t, nodes[1].Ask("orders/2").Body, "switched off")
	weighings := b.Door.Count("WEIGHT_STRING")
	for _, path := range []string{"contracts/商户", "orders/1?where=address.eq.東京"} {
		assert.Contains(t, nodes[1].Ask(path).Body, "switched off")
	}
	assert.Zero(t, weighings(), "text that only MySQL can weigh")
	followsWrites(nodes[1], 1)
	b.Exec(newOrder(1))
	testbed.Until(t, "a strong read is served", func() bool { return nodes[1].Ask("orders/1?consistency=strong").Hit() })

	require.NoError(t, b.Redis.Client.FlushAll(t.Context()).Err())
	late := b.Start("api")
	assert.Contains(t, late.Ask("orders/2").Body, "switched off", "the switch outlives the loss of Redis")
	assert.Equal(t, selects, b.Door.Selects())
	turn("on", http.StatusOK)
}
