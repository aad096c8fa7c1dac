package test

import (
	"fmt"
	"maps"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"freshet/internal/shop"
	"freshet/internal/testbed"
)

func TestEveryTopologyWithTLSAndACLs(t *testing.T) {
	t.Parallel()
	for _, topology := range []testbed.Topology{testbed.Standalone, testbed.Sentinel, testbed.Cluster} {
		flavors := map[string]bool{"redis": false, "valkey": true}
		if testbed.Scale(true, false) {
			delete(flavors, map[bool]string{true: "redis", false: "valkey"}[topology == testbed.Standalone])
		}
		for name, valkey := range flavors {
			t.Run(name+" "+string(topology), func(t *testing.T) {
				b := testbed.NewShop(t, smallShop, testbed.WithKafka,
					testbed.OwnRedisGroup(testbed.RedisGroup{Topology: topology, Valkey: valkey, Secured: true}))
				n := b.Start()
				allFollowWrites(n)
				succeed(b, "check")
				succeed(b, "warm")
				succeed(b, "snapshot")
				for _, primary := range b.Group.Primaries() {
					require.NotEmpty(t, b.Group.States(primary), "the shards spread over every node")
					require.NoError(t, primary.Client.FlushAll(t.Context()).Err())
				}
				succeed(b, "replay")
				assert.True(t, n.Right("spend/3", spendOf(3)).Hit())
				b.Exec("SET sql_log_bin = 0; UPDATE orders SET note = 'planted'")
				assert.Contains(t, succeed(b, "repair", "--json", "--view", "orders"), `"checked":10,"drifted":10,"repaired":10`)
				succeed(b, "db", "on")
				followsWrites(n, 1)
				assert.NotContains(t, n.Log(), "level=ERROR")
				refusedSections(b)
			})
		}
	}
}

func refusedSections(b *testbed.Bed) {
	good, stranger := b.Settings["redis"], testbed.NewCertificate(b.T)
	cases := [][3]string{
		{testbed.Password, "wrong", "correct the user and password in redis.url"},
		{"ca: " + b.Group.Certificate.Cert, "ca: " + stranger.Cert, "set redis.tls.ca"},
	}
	switch b.Group.Topology {
	case testbed.Standalone:
		cases = append(cases, [3]string{"tls:", "cluster: true, tls:", "remove redis.cluster"})
	case testbed.Cluster:
		_, addresses, _ := strings.Cut(good, ", cluster")
		cases = append(cases, [3]string{", cluster" + addresses, "}", "set redis.cluster: true"})
	case testbed.Sentinel:
		cases = append(cases, [3]string{"password: admin", "password: wrong", "correct redis.sentinel.user"},
			[3]string{"master: cache", "master: other", "redis.sentinel.master"})
	}
	for _, c := range cases {
		b.Settings["redis"] = strings.Replace(good, c[0], c[1], 1)
		stdout, _, status := b.Run("check")
		assert.Equal(b.T, 1, status)
		assert.Contains(b.T, stdout, c[2])
		assert.NotContains(b.T, stdout, testbed.Password)
	}
}

func TestRedisFailoverThatLosesWrites(t *testing.T) {
	t.Parallel()
	for _, topology := range []testbed.Topology{testbed.Sentinel, testbed.Cluster} {
		faults := map[string]syscall.Signal{"dead": syscall.SIGKILL, "frozen": syscall.SIGSTOP}
		if testbed.Scale(true, false) {
			delete(faults, map[bool]string{true: "dead", false: "frozen"}[topology == testbed.Sentinel])
		}
		for name, signal := range faults {
			t.Run(string(topology)+" "+name, func(t *testing.T) {
				b := testbed.NewShop(t, smallShop, testbed.WithKafka, testbed.OwnRedisGroup(testbed.RedisGroup{Topology: topology}))
				n, primary := b.Start(), b.Group.Nodes[0]
				replica := b.Group.ReplicaOf(primary)
				allFollowWrites(n)
				require.NoError(t, primary.Client.Do(t.Context(), "SET", b.Group.States(primary)[0]+":mark", 1).Err())
				testbed.Until(t, "the replica has every list", func() bool {
					return len(replica.Client.Keys(t.Context(), "*:mark").Val()) == 1
				})
				state := b.Group.States(primary)[0]
				require.NoError(t, primary.Client.Do(t.Context(), "ACL", "SETUSER", "default", "-psync", "-sync").Err())
				require.NoError(t, primary.Client.ClientKillByFilter(t.Context(), "TYPE", "replica").Err())
				b.Exec("UPDATE orders SET note = 'lost by Redis'")
				b.Sync()
				require.NotEqual(t, primary.Client.HGet(t.Context(), state, "cursor").Val(),
					replica.Client.HGet(t.Context(), state, "cursor").Val())

				resets := n.Metric("freshet_shard_resets_total")
				primary.Signal(signal)
				stop := strongReads(t, n, 1, 2)
				testbed.Until(t, "the replica is promoted", func() bool { return b.Group.Promoted(replica) })
				promoted := time.Now()
				stop()
				b.Sync()
				for user := 1; user <= smallShop.Users; user++ {
					n.Converged(fmt.Sprint("orders/", user), ordersOf(user, 20))
				}
				t.Log("right again", time.Since(promoted), "after the promotion")
				allFollowWrites(n)
				assert.InDelta(t, resets, n.Metric("freshet_shard_resets_total"), 0, "the lost writes were replayed")
			})
		}
	}
}

func TestSlotsMigrateUnderLoad(t *testing.T) {
	t.Parallel()
	b := testbed.NewShop(t, smallShop, testbed.WithKafka,
		testbed.OwnRedisGroup(testbed.RedisGroup{Topology: testbed.Cluster, Secured: true}))
	n := b.Start()
	succeed(b, "warm")
	stop, resets := strongReads(t, n, 1, 4), n.Metric("freshet_shard_resets_total")
	primaries := append(b.Group.Primaries(), b.Group.AddPrimary()) // which has never seen a script
	for round := range testbed.Scale(8, 80) {
		from, to := primaries[round%4], primaries[(round+1)%4]
		for _, state := range b.Group.States(from) {
			b.Group.MoveSlot(state, from, to)
		}
		b.Sync()
	}
	stop()
	for user := 1; user <= smallShop.Users; user++ {
		n.Converged(fmt.Sprint("orders/", user), ordersOf(user, 20))
	}
	allFollowWrites(n)
	assert.InDelta(t, resets, n.Metric("freshet_shard_resets_total"), 0, "the cache moved whole")
	assert.Contains(t, succeed(b, "repair", "--json", "--dry-run"), `"drifted":0`)
}

func TestRedisAtMaxMemory(t *testing.T) {
	t.Parallel()
	const users, room = 300, 300 << 10
	b := testbed.NewShop(t, shop.Size{Users: users, OrdersEach: 20, Merchants: 10}, testbed.WithKafka, testbed.OwnRedis)
	n, cache := b.Start(), b.Redis.Client
	used := func() (bytes int) {
		_, err := fmt.Sscan(cache.InfoMap(t.Context(), "memory").Item("Memory", "used_memory"), &bytes)
		require.NoError(t, err)
		return bytes
	}
	readAll := func(note string) {
		together(t, 4, func(first int) error {
			for user := 3 + first; user <= users; user += 4 {
				if reply, err := n.Read(fmt.Sprint("orders/", user, "?consistency=strong")); err != nil ||
					strings.Count(reply.Body, note) != 20 {
					//nolint:errorlint // it may be nil
					return fmt.Errorf("user %d lacks %s (%s): %.200s %v", user, note, reply.Cache(), reply.Body, err)
				}
			}
			return nil
		})
	}
	followsWrites(n, 1)
	policies := []string{
		"noeviction", "allkeys-random", "volatile-lru",
		"allkeys-lru", "allkeys-lfu", "allkeys-lrm", "volatile-lfu", "volatile-lrm", "volatile-random", "volatile-ttl",
	}
	for _, policy := range policies[:testbed.Scale(3, len(policies))] {
		require.NoError(t, cache.Do(t.Context(), "FLUSHALL", "SYNC").Err())
		b.Sync()
		limit := used() + room
		require.NoError(t, cache.Do(t.Context(), "CONFIG", "SET", "maxmemory-policy", policy, "maxmemory", limit).Err())
		require.NoError(t, cache.ConfigResetStat(t.Context()).Err())
		stop := strongReads(t, n, 1, 2)
		for round := range 2 {
			note := fmt.Sprint(policy, round)
			b.Exec("UPDATE orders SET note = ? WHERE user_id > 2", note)
			readAll(note)
		}
		stop()
		assert.Less(t, cache.DBSize(t.Context()).Val(), int64(users*2/3), "%s: Freshet keeps to the limit", policy)
		if policy == "noeviction" {
			require.NoError(t, cache.ConfigSet(t.Context(), "maxmemory", "1").Err())
			assert.Equal(t, "fwd=miss", n.Right("orders/9999", ordersOf(9999, 20)).Cache())
			followsWrites(n, 1)
			succeed(b, "db", "on")
			testbed.Until(t, "the operator is told", func() bool { return strings.Contains(n.Log(), "raise maxmemory") })
		} else {
			assert.NotEqual(t, "0", cache.InfoMap(t.Context(), "stats").Item("Stats", "evicted_keys"), policy)
		}
		require.NoError(t, cache.ConfigSet(t.Context(), "maxmemory", "0").Err())
		followsWrites(n, users)
	}
}

func TestLoadsThatAChangeOvertakes(t *testing.T) {
	evict := func(pattern string) func(*testbed.Bed) {
		return func(b *testbed.Bed) {
			keys := b.Redis.Client.Keys(b.T.Context(), b.Name+pattern).Val()
			require.NoError(b.T, b.Redis.Client.Del(b.T.Context(), keys...).Err())
			b.Sync()
		}
	}
	cases := map[string]func(*testbed.Bed){
		"nothing evicted": func(*testbed.Bed) {}, "lease evicted": evict(":*@*"), "state evicted": evict(":*:state"),
	}
	b := testbed.NewShop(t, smallShop, testbed.WithKafka)
	b.Settings["views"], b.Settings["loads"] = "{list: {kind: list, table: orders, key: user_id, order_by: created_at}, group: {kind: "+
		"group, table: orders, key: user_id}}", "{timeout: 1m}"
	n, user := b.Start(), 100
	for then := range maps.Values(cases) {
		for _, view := range []string{"list", "group"} {
			for _, absent := range []bool{true, false} {
				user++
				path, change := fmt.Sprint(view, "/", user), newOrder(user)
				if !absent {
					b.Exec(change)
					b.Sync()
					change = fmt.Sprint("DELETE FROM orders WHERE user_id = ", user)
				}
				held, release := b.Door.HoldLoad()
				together(t, 2, func(i int) (err error) {
					if i == 0 {
						_, err = n.Read(path)
						return err
					}
					defer release()
					<-held
					b.Exec(change)
					b.Sync()
					then(b)
					return nil
				})
				n.Right(path, ordersOf(user, 20))
				n.Converged(path, ordersOf(user, 20))
			}
		}
	}
}

func TestNumbersThatLuaWouldRound(t *testing.T) {
	b := testbed.New(t)
	b.Exec("CREATE TABLE x (id BIGINT PRIMARY KEY, k BIGINT, at BIGINT, KEY (k, at))")
	b.Settings["views"] = "{x: {kind: list, table: x, key: k, order_by: at}}"
	n := b.Start()
	const query = "SELECT * FROM x WHERE k = 9007199254740993 ORDER BY at DESC, id DESC"
	n.Converged("x/9007199254740993", query)
	for _, write := range []string{
		"INSERT INTO x VALUES (9007199254740992, 9007199254740993, 9007199254740993), (9007199254740993, 9007199254740993, " +
			"9007199254740992), (1, 9007199254740992, 1)",
		"UPDATE x SET at = 9007199254740993", "DELETE FROM x WHERE id = 9007199254740992",
	} {
		b.Exec(write)
		b.Sync()
		assert.True(t, n.Right("x/9007199254740993", query).Hit())
	}
}
