package test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"freshet/internal/servers"
	"freshet/internal/testbed"
)

func TestAbsentKeysStayOnlyIfTheyAreReadAgain(t *testing.T) {
	t.Parallel()
	b := testbed.NewShop(t, smallShop)
	b.Settings["views"] = `{orders: {kind: list, table: orders, key: user_id, order_by: created_at},
  left: {kind: query, sql: "SELECT 100 - COUNT(*) AS places FROM orders WHERE user_id = :key", depends_on: {orders: user_id}}}`
	n := b.Start()
	for _, view := range []string{"orders", "left"} {
		lifeLeft := func(key int) time.Duration {
			names := b.Redis.Client.Keys(t.Context(), fmt.Sprint(b.Name, ":*:", view, "@*:", key)).Val()
			require.Len(t, names, 1)
			return b.Redis.Client.PTTL(t.Context(), names[0]).Val()
		}
		n.Get(view + "/1")
		n.Get(view + "/404")
		assert.Greater(t, lifeLeft(1), 50*time.Minute)
		assert.LessOrEqual(t, lifeLeft(404), time.Minute)

		selects := b.Door.Selects()
		assert.True(t, n.Get(view+"/404").Hit())
		testbed.Until(t, "it has the view's TTL", func() bool { return lifeLeft(404) > 50*time.Minute })
		assert.True(t, n.Get(view+"/404").Hit())
		assert.Equal(t, selects, b.Door.Selects())
	}
}

func TestRepairClearsWhatAnEarlierConfigurationLeft(t *testing.T) {
	t.Parallel()
	b := testbed.NewShop(t, smallShop)
	keys := func(pattern string) []string { return b.Redis.Client.Keys(t.Context(), b.Name+":"+pattern).Val() }
	run := func(views ...string) *testbed.Node {
		var specs []string
		for _, view := range views {
			specs = append(specs, view+", kind: list, table: orders, key: user_id, order_by: created_at, ttl: never}")
		}
		b.Settings["views"] = "{" + strings.Join(specs, ", ") + "}"
		n := b.Start()
		for _, view := range views {
			name, _, _ := strings.Cut(view, ":")
			n.Converged(name+"/1", ordersOf(1, 20))
			n.Converged(name+"/404", ordersOf(404, 20))
		}
		return n
	}
	run("orders: {keep: 50").Stop()
	b.Settings["shards"] = "2"
	run("orders: {keep: 50", "gone: {keep: 50").Stop()
	require.NotEmpty(t, keys("*/4.*"))
	require.NotEmpty(t, keys("*gone*"))

	b.Settings["repair"] = "{every: 1s}"
	n := run("orders: {keep: 60")
	testbed.Until(t, "only the present entries are left", func() bool {
		return len(keys("*/4.*"))+len(keys("*gone*")) == 0 && len(keys("*:orders@*")) == 2
	})
	assert.True(t, n.Right("orders/1", ordersOf(1, 20)).Hit())
}

func TestOlderRedisWhenFull(t *testing.T) {
	t.Parallel()
	for _, version := range []string{servers.OldestRedisVersion, servers.Redis7Version} {
		t.Run(version, func(t *testing.T) {
			group := testbed.RedisGroup{Topology: testbed.Standalone, Version: version, Secured: version != servers.OldestRedisVersion}
			b := testbed.NewShop(t, smallShop, testbed.WithKafka, testbed.OwnRedisGroup(group))
			b.Sell(b.MySQL.Addr, "15m")
			b.Exec("INSERT INTO sales (id, total, starts_at) VALUES (77, 5, '2020-01-01')")
			n := b.Start()
			succeed(b, "check")
			succeed(b, "warm")
			succeed(b, "snapshot")
			succeed(b, "replay")
			followsWrites(n, 1)

			require.NoError(t, b.Redis.Client.ConfigSet(t.Context(), "maxmemory", "1").Err())
			testbed.Until(t, "status tells, though no read has asked for room", func() bool {
				stdout, _, _ := b.Run("status")
				return strings.Contains(stdout, "raise maxmemory")
			})
			assert.True(t, n.Right("orders/2", ordersOf(2, 20)).Hit())
			assert.Equal(t, "fwd=miss", n.Right("orders/9999", ordersOf(9999, 20)).Cache())
			followsWrites(n, 1)
			testbed.Until(t, "a buyer is served", func() bool { return strings.HasPrefix(buy(n, 77, "key", "user", 1), "20") })

			succeed(b, "explain", "orders", "2")
			b.Exec("SET sql_log_bin = 0; UPDATE orders SET note = 'planted' WHERE user_id = 3")
			assert.Contains(t, succeed(b, "repair", "--json"), `"drifted":1,"repaired":1`)
			n.Right("orders/3", ordersOf(3, 20))
			succeed(b, "invalidate", "contracts")
			succeed(b, "db", "off")
			assert.Contains(t, n.Ask("orders/9999").Body, "switched off")
			succeed(b, "db", "on")

			n.Stop()
			followsWrites(b.Launch().Ready(), 1)
			assert.NotContains(t, n.Log(), "check that Redis is running")
		})
	}
}

// No earlier release is to be had, so the oldest is made to lack what they do.
func TestARedisThatIsTooOldIsRefused(t *testing.T) {
	t.Parallel()
	b := testbed.NewShop(t, smallShop)
	old := testbed.StartRedisVersion(t, servers.OldestRedisVersion, "--rename-command", "HRANDFIELD", "")
	b.Settings["redis"] = fmt.Sprintf("{url: %q}", old.URL())
	for _, command := range []string{"check", "run", "warm"} {
		stdout, stderr, status := b.Run(command)
		assert.Equal(t, 1, status, command)
		assert.Contains(t, stdout+stderr, "use Redis 6.2 or later", command)
	}
}
