package test

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"strings"
	"syscall"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"freshet/internal/shop"
	"freshet/internal/testbed"
)

func succeed(b *testbed.Bed, args ...string) string {
	b.T.Helper()
	stdout, stderr, status := b.Run(args...)
	require.Zero(b.T, status, stdout+stderr)
	return stdout
}

type repairReport struct {
	Checked, Drifted, Repaired int
	Keys                       []struct{ View, Key, Problem string }
}

func repair(b *testbed.Bed, args ...string) (report repairReport, status int) {
	b.T.Helper()
	stdout, stderr, status := b.Run(append([]string{"repair", "--json"}, args...)...)
	require.NoError(b.T, json.Unmarshal([]byte(stdout), &report), stderr)
	return report, status
}

// entries maps "view:key" to the name in Redis.
func entries(b *testbed.Bed) map[string]string {
	names := map[string]string{}
	for _, name := range b.Redis.Client.Keys(b.T.Context(), b.Name+":*@*").Val() {
		view, rest, _ := strings.Cut(name[strings.Index(name, "}:")+2:], "@")
		names[view+rest[strings.IndexByte(rest, ':'):]] = name
	}
	return names
}

func TestOnePassRepairsAThousandFaults(t *testing.T) {
	const each = 1000 / 20
	testbed.BothLogsWhenFull(t, func(t *testing.T, log testbed.Option) {
		b := testbed.NewShop(t, shop.Size{Users: 1000, OrdersEach: 6, Merchants: 1000}, log)
		b.Settings["views"] += "\n  short: {kind: list, table: orders, key: user_id, order_by: created_at, keep: 3, columns: [id, address]}"
		n := b.Start()
		succeed(b, "warm")
		testbed.Until(t, "the filter answers", func() bool { return n.Get("contracts/nobody").Cache() == bloomHit })
		for i := range each {
			n.Get(fmt.Sprint("orders/", 5000+i))
			n.Get(fmt.Sprint("contracts?by=account&value=Z", i))
		}
		names, cache, ctx := entries(b), b.Redis.Client, t.Context()
		rows := func(entry string) []string { return cache.ZRange(ctx, names[entry], 0, -1).Val() }
		var unlogged strings.Builder
		truth, users := map[string]string{}, 0
		orders := func(plant func(entry string, user int)) {
			users++
			plant(fmt.Sprint("orders:", users), users)
			truth[fmt.Sprint("orders/", users)] = ordersOf(users, 20)
		}
		write := func(path, query, format string, args ...any) {
			fmt.Fprintf(&unlogged, format+";", args...)
			truth[path] = query
		}
		replace := func(entry string, index int, old, with string) {
			member := rows(entry)[index]
			cache.ZAdd(ctx, names[entry], redis.Z{
				Score: cache.ZScore(ctx, names[entry], member).Val(), Member: strings.Replace(member, old, with, 1),
			})
			require.EqualValues(t, 1, cache.ZRem(ctx, names[entry], member).Val())
		}
		for i := range each {
			orders(func(_ string, user int) { fmt.Fprintf(&unlogged, "UPDATE orders SET note = 'x' WHERE id = %d;", user) })
			orders(func(entry string, _ int) { replace(entry, 2, `"amount":"`, `"amount":"9`) })
			orders(func(entry string, _ int) { replace(entry, 2, `{`, "\xff") })
			orders(func(entry string, _ int) { cache.ZRem(ctx, names[entry], rows(entry)[0]) })
			orders(func(entry string, _ int) { cache.ZAdd(ctx, names[entry], redis.Z{Member: `p011. {"id":0}`}) })
			orders(func(entry string, _ int) { cache.ZAdd(ctx, names[entry], redis.Z{Score: -1, Member: rows(entry)[0]}) })
			orders(func(entry string, _ int) { cache.ZRemRangeByRank(ctx, names[entry], 0, -2) }) // a false "empty"
			orders(func(entry string, _ int) { cache.ZRemRangeByRank(ctx, names[entry], -1, -1) })
			orders(func(entry string, _ int) { cache.Set(ctx, names[entry], "a string", 0) })
			orders(func(entry string, _ int) { cache.Del(ctx, names[entry]); cache.HSet(ctx, names[entry], "a", "hash") })
			user, merchant := 600+i, fmt.Sprint("M", 5*i+1)
			short := func(user, limit int) string { return strings.Replace(ordersOf(user, limit), "*", "id, address", 1) }
			cache.ZRem(ctx, names[fmt.Sprint("short:", user)], rows(fmt.Sprint("short:", user))[1])
			truth[fmt.Sprint("short/", user, "?limit=2")] = short(user, 2)
			replace(fmt.Sprint("short:", 100+user), 3, " 3 0 0 ", " 3 1 0 ") // a false "complete"
			truth[fmt.Sprint("short/", 100+user)] = short(100+user, 20)
			replace(fmt.Sprint("spend:", user), 0, `":"`, `":"1`)
			truth[fmt.Sprint("spend/", user)] = spendOf(user)

			write(fmt.Sprint("spend/", 200+user), spendOf(200+user), "INSERT INTO refunds VALUES (%d, %d, 1)", 1e6+i, 200+user)
			write(fmt.Sprint("orders/", 5000+i), ordersOf(5000+i, 20), "%s", newOrder(5000+i))
			write("contracts/"+merchant, contractsOf(merchant), "UPDATE contracts SET terms = NULL WHERE merchant_code = '%s' LIMIT 1",
				merchant)
			write(fmt.Sprint("contracts/M", 5*i+2), contractsOf(fmt.Sprint("M", 5*i+2)),
				"DELETE FROM contracts WHERE merchant_code = 'M%d'", 5*i+2)
			write(fmt.Sprint("contracts/new", i), contractsOf(fmt.Sprint("new", i)),
				"INSERT INTO contracts VALUES (%d, 'new%d', 'x', 1, NOW(), NOW(), NULL)", 1e6+i, i)
			write(fmt.Sprint("contracts?by=account&value=A", 900+i), contractsOf("M3"),
				"UPDATE merchant_accounts SET merchant_code = 'M3' WHERE account = 'A%d'", 900+i)
			write(fmt.Sprint("contracts?by=account&value=Z", i), contractsOf("M3"), "INSERT INTO merchant_accounts VALUES ('Z%d', 'M3')", i)
		}
		b.Exec("SET sql_log_bin = 0;" + unlogged.String())
		require.Len(t, truth, 1000)

		for range 2 {
			report, status := repair(b, "--dry-run")
			assert.Equal(t, []int{1, 1000, 0}, []int{status, report.Drifted, report.Repaired})
		}
		report, status := repair(b, "--view", "spend", "--dry-run")
		assert.Equal(t, []int{1, 1000, 2 * each}, []int{status, report.Checked, report.Drifted})
		stdout, _, _ := b.Run("repair", "--dry-run", "--view", "orders")
		assert.Regexp(t, `orders "1": rows differ\n  columns: note\n    cached: \{"id":1,.*"note":null\}\n    MySQL:  `+
			`\{"id":1,.*"note":"x"\}`, stdout)

		report, status = repair(b)
		t.Logf("checked %d, drifted %d, repaired %d", report.Checked, report.Drifted, report.Repaired)
		assert.Equal(t, []int{0, 1000, 1000, 1000}, []int{status, report.Drifted, report.Repaired, len(report.Keys)})
		for path, query := range truth {
			n.Right(path, query)
		}
		report, status = repair(b, "--dry-run")
		assert.Equal(t, []int{0, 0}, []int{status, report.Drifted})
	})
}

func TestHeavyWritesAreNotDrift(t *testing.T) {
	users := testbed.Scale(500, 10_000)
	b := testbed.NewShop(t, shop.Size{Users: users, OrdersEach: 12, Merchants: 200}, testbed.WithKafka)
	b.Settings["views"] = strings.Replace(b.Settings["views"], "keep: 100", "keep: 10", 1)
	n := b.Spawn("run").Ready()
	stop := background(t, 3, func(writer int) error {
		user := 1 + rand.IntN([]int{2, users, users}[writer]) // two keys never hold still
		return exec(b, newOrder(user)+`; DELETE FROM orders WHERE user_id = ? AND id > 1e9 ORDER BY created_at LIMIT ?;
		 UPDATE orders SET amount = amount + 1 WHERE id = ?; DELETE FROM orders WHERE id = ?;
			REPLACE INTO contracts VALUES (1e6 + ? % 2000, ?, 'x', 1, NOW(), NOW(), NULL)`, user, rand.IntN(3), 1+rand.IntN(12*users),
			1+rand.IntN(100*users), lastOrder.Add(1), fmt.Sprint("N", rand.IntN(500)))
	})
	checked, written := 0, lastOrder.Load()
	for checked < testbed.Scale(3000, 100_000) {
		succeed(b, "warm")
		report, status := repair(b, "--dry-run")
		require.Empty(t, report.Keys)
		require.Zero(t, status)
		checked += report.Checked
	}
	stop()
	t.Logf("%d comparisons beside %d statements: no drift", checked, 5*(lastOrder.Load()-written)/2)
	assert.Zero(t, n.Metric("freshet_drifted_lists_total")+n.Metric("freshet_bloom_missing_keys_total"))
}

func TestScheduledPassesAndSamples(t *testing.T) {
	b := testbed.NewShop(t, smallShop, testbed.WithKafka)
	n := b.Start("ingest", "projector", "api")
	n.Converged("orders/1", ordersOf(1, 20))
	b.Settings["repair"] = "{every: 20s}"
	sampler := b.Start("repair")
	b.Exec("SET sql_log_bin = 0; UPDATE orders SET note = 'sampled' WHERE user_id = 1")
	n.Converged("orders/1", ordersOf(1, 20)) // by being read
	testbed.Until(t, "the wrong sample is counted", func() bool {
		return sampler.Metric(`freshet_sampled_keys_total{result="wrong"}`) == 1
	})
	testbed.Until(t, "the next is right", func() bool { n.Get("orders/1"); return sampler.Metric("freshet_sample_correct_ratio") == 1 })
	sampler.Stop()

	require.NoError(t, b.Redis.Client.Set(t.Context(), strings.Replace(entries(b)["orders:1"], "orders@", "removed@", 1), "void", 0).Err())
	b.Exec("SET sql_log_bin = 0; UPDATE orders SET note = 'scanned' WHERE user_id = 1")
	require.NoError(t, b.Redis.Client.Del(t.Context(), b.Name+":v1:recent").Err())
	b.Settings["repair"] = "{every: 1s}"
	scanners := []*testbed.Node{b.Start("repair"), b.Start("repair")}
	testbed.Until(t, "one of the scanners has repaired it", func() bool {
		return scanners[0].Metric("freshet_repair_drifted_total")+scanners[1].Metric("freshet_repair_drifted_total") == 1
	})
	assert.True(t, n.Right("orders/1", ordersOf(1, 20)).Hit())
	testbed.Until(t, "void entries are cleared away", func() bool { return len(entries(b)) == 1 })
}

func TestScannerResumesWhereAKilledOneStopped(t *testing.T) {
	const users = 5000
	b := testbed.NewShop(t, shop.Size{Users: users, OrdersEach: 1, Merchants: 1}, testbed.WithKafka, testbed.OwnRedis)
	b.Start("ingest", "projector")
	succeed(b, "warm", "--view", "orders")
	b.Settings["repair"] = "{every: 1s, rows_per_second: 1000}"
	first := b.Spawn("run", "--roles", "repair").Ready()
	testbed.Until(t, "the pass is under way", func() bool { return first.Metric("freshet_repair_checked_total") > 1500 })
	b.Settings["repair"] = "{every: 1h}"
	second := b.Start("repair")
	assert.Zero(t, second.Metric("freshet_repair_checked_total"), "one scanner at a time")
	first.Process.Stop(syscall.SIGKILL)
	testbed.Until(t, "the other has finished it", func() bool { return second.Metric("freshet_job_finished") > 0 })
	assert.Positive(t, second.Metric("freshet_repair_checked_total"))
	assert.Less(t, second.Metric("freshet_repair_checked_total"), users-900.0, "it did not start again")
}

func TestRepairDoesNotTakeLagForDrift(t *testing.T) {
	t.Parallel()
	b := testbed.NewShop(t, smallShop, testbed.WithKafka)
	pipeline := b.Start("ingest", "projector")
	succeed(b, "warm", "--view", "orders")
	pipeline.Stop()
	b.Exec(newOrder(1))
	_, stderr, status := b.Run("repair")
	assert.Equal(t, 1, status)
	assert.Contains(t, stderr, "cannot be told from lag")
	assert.Len(t, entries(b), smallShop.Users)
}
