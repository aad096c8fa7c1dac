package test

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"freshet/internal/shop"
	"freshet/internal/testbed"
)

type moved struct{ Keys, Rows, Entries, Skipped int }

func move(b *testbed.Bed, args ...string) (result moved) {
	b.T.Helper()
	require.NoError(b.T, json.Unmarshal([]byte(succeed(b, append(args, "--json")...)), &result))
	return result
}

// killWhen runs a command, and kills it as soon as a condition holds.
func killWhen(b *testbed.Bed, what string, holds func() bool, args ...string) {
	command := b.Command(args...)
	require.NoError(b.T, command.Start())
	testbed.Until(b.T, what, holds)
	require.NoError(b.T, command.Process.Kill())
	require.ErrorContains(b.T, command.Wait(), "killed", "it was still at work")
}

func TestWarmWhileWritesGoOn(t *testing.T) {
	t.Parallel()
	const users = 6000
	testbed.BothLogsWhenFull(t, func(t *testing.T, log testbed.Option) {
		b := testbed.NewShop(t, shop.Size{Users: users, OrdersEach: 2, Merchants: 10}, log, testbed.OwnRedis)
		_, stderr, status := b.Run("warm")
		assert.Equal(t, 1, status)
		assert.Contains(t, stderr, "start `freshet run`")

		n := b.Spawn("run").Ready()
		stop := background(t, 1, func(int) error { return exec(b, newOrder(1+rand.IntN(100))) })
		saved := func() bool {
			return b.Redis.Client.HGet(t.Context(), b.Name+":v1:job:warm:orders", "progress").Val() != ""
		}
		killWhen(b, "a page is done", saved, "warm", "--view", "orders", "--rate", "8000")
		assert.Equal(t, users-5000, move(b, "warm", "--view", "orders").Keys, "it went on from there")
		stop()
		b.Sync()
		assert.Zero(t, users-len(entries(b)), "keys that were left out")
		for user := 1; user <= users; user += 1 + user/20 {
			require.True(t, n.Right(fmt.Sprint("orders/", user), ordersOf(user, 20)).Hit())
		}
		assert.Equal(t, moved{Keys: users}, move(b, "warm", "--view", "orders"), "what is cached is not loaded again")
		followsWrites(n, 7)
	})
}

func TestWarmUntilAPeakEnds(t *testing.T) {
	b := testbed.NewShop(t, smallShop)
	n := b.Start()
	n.Get("orders/1")
	began := time.Now()
	succeed(b, "warm", "--rate", "1000", "--until", time.Now().Add(48*time.Hour).Format(time.RFC3339))
	assert.Greater(t, time.Since(began), 250*time.Millisecond, "some 400 rows at 1,000 a second")
	require.Len(t, entries(b), 10+10+12+20+20)
	succeed(b, "warm", "--until", "2h")
	for _, name := range entries(b) {
		assert.InDelta(t, 48.1, b.Redis.Client.TTL(t.Context(), name).Val().Hours(), 0.15)
	}
	assert.True(t, n.Right("contracts?by=name&value=acme", contractsOf("M1")).Hit())
	for _, args := range [][]string{
		{"warm", "--until", "2001-01-01T00:00:00Z"}, {"warm", "--view", "order"}, {"snapshot"}, {"replay"}, {"dead-letters", "list"},
	} {
		_, _, status := b.Run(args...)
		assert.Equal(t, 2, status, args)
	}
}

func TestWarmExtendsAnEntryThatIsAheadOfItsLoad(t *testing.T) {
	b := testbed.NewShop(t, smallShop)
	n := b.Start()
	n.Converged("orders/1", ordersOf(1, 20))
	release, committed := b.HoldCommits(), make(chan error)
	go func() { committed <- exec(b, "UPDATE orders SET note = 'ahead' WHERE user_id = 1") }()
	testbed.Until(t, "the entry has the held commit", func() bool { return strings.Contains(n.Get("orders/1").Body, "ahead") })
	succeed(b, "warm", "--view", "orders", "--until", "48h")
	assert.Contains(t, n.Get("orders/1").Body, "ahead")
	assert.Greater(t, b.Redis.Client.TTL(t.Context(), entries(b)["orders:1"]).Val(), 47*time.Hour)
	release()
	require.NoError(t, <-committed)
}

func TestWalkingKeysOfEveryKind(t *testing.T) {
	b := testbed.New(t)
	b.Exec("CREATE TABLE x (id INT PRIMARY KEY, t VARCHAR(9), e ENUM('z','a'), b BINARY(4), d DATE, KEY (t), KEY (b), KEY (d));" +
		"INSERT INTO x SELECT n, CONCAT(IF(n % 2, 'é', 'E'), n DIV 2), NULLIF(n % 3, 0), CHAR(n DIV 2), " +
		"DATE '2000-01-01' + INTERVAL n DIV 2 DAY FROM " + shop.Numbers(10_100))
	b.Settings["views"] = "{t: {kind: group, table: x, key: t}, e: {kind: group, table: x, key: e}, b: {kind: group, table: x, key: b}, " +
		"d: {kind: group, table: x, key: d}}"
	b.Spawn("run").Ready()
	for _, name := range []string{"t", "e", "b", "d"} {
		warmed := move(b, "warm", "--view", name, "--rate", "1000000")
		assert.Equal(t, b.Value("SELECT CONCAT(COUNT(DISTINCT "+name+"), ' ', COUNT("+name+")) FROM x"),
			fmt.Sprint(warmed.Keys, warmed.Rows))
	}
}

func TestReplayRebuildsRedisWithoutMySQL(t *testing.T) {
	size := shop.Size{Users: testbed.Scale(200, 3000), OrdersEach: 25, Merchants: 100}
	b := testbed.NewShop(t, size, testbed.WithKafka, testbed.OwnRedis)
	b.Settings["views"] += "\n  eager: {kind: group, table: refunds, key: user_id, refresh: eager}"
	// One entry, several records.
	b.Exec("ALTER TABLE orders MODIFY note LONGTEXT; UPDATE orders SET note = REPEAT('x', 100000) WHERE user_id = 9")
	n := b.Spawn("run").Ready()
	_, stderr, status := b.Run("replay")
	assert.Equal(t, 1, status)
	assert.Contains(t, stderr, "no complete snapshot")

	write := func(int) error {
		return exec(b, newOrder(10+rand.IntN(40))+"; UPDATE orders SET amount = amount + 1 WHERE id = ?; "+
			"UPDATE refunds SET amount = amount + 1 WHERE user_id = 11", 10+rand.IntN(40))
	}
	stop := background(t, 2, write)
	taken := move(b, "snapshot")
	stop()
	for range 100 {
		require.NoError(t, write(0))
	}
	b.Exec("UPDATE contracts SET terms = NULL WHERE merchant_code = 'M1'; DELETE FROM orders WHERE id = 50")
	b.Sync()

	for _, databaseOff := range []bool{true, false} {
		require.NoError(t, b.Redis.Client.FlushAll(t.Context()).Err())
		succeed(b, "db", map[bool]string{true: "off", false: "on"}[databaseOff])
		testbed.Until(t, "the switch has arrived", func() bool {
			return (n.Ask(fmt.Sprint("orders/", 1e9+lastOrder.Add(1))).Status != http.StatusOK) == databaseOff
		})
		selects := b.Door.Selects()
		replayed := move(b, "replay")
		t.Logf("snapshot of %d keys; replay installed %d", taken.Keys, replayed.Entries)
		assert.Equal(t, moved{Entries: taken.Keys, Rows: taken.Rows}, replayed)

		hit := func(path, query string) { t.Helper(); require.True(t, n.Right(path, query).Hit(), path) }
		for user := 1; user <= size.Users; user++ {
			if hit(fmt.Sprint("orders/", user), ordersOf(user, 20)); user < 10 || user > 50 {
				hit(fmt.Sprint("spend/", user), spendOf(user))
			}
		}
		for merchant := 2; merchant <= size.Merchants; merchant++ {
			if merchant%5 != 0 && merchant%5 != 4 {
				hit(fmt.Sprint("contracts?by=account&value=A", merchant), contractsOf(fmt.Sprint("M", merchant)))
			}
		}
		assert.Equal(t, selects, b.Door.Selects(), "no rows were read, not even for the eager view")
		for _, changed := range []string{"contracts/M1", "spend/50", "eager/11"} {
			assert.False(t, n.Ask(changed).Hit(), changed)
		}
	}
	followsWrites(n, 1)
}

func span(b *testbed.Bed, client sarama.Client, topic string) (oldest, end int64) {
	oldest, err := client.GetOffset(b.Name+topic, 0, sarama.OffsetOldest)
	require.NoError(b.T, err)
	end, err = client.GetOffset(b.Name+topic, 0, sarama.OffsetNewest)
	require.NoError(b.T, err)
	return oldest, end
}

func TestKilledSnapshotsAndReplaysLoseNothing(t *testing.T) {
	t.Parallel()
	b := testbed.NewShop(t, shop.Size{Users: 1000, OrdersEach: 40, Merchants: 1}, testbed.WithKafka, testbed.OwnRedis)
	b.Settings["shards"], b.Settings["views"] = "1", "{orders: {kind: list, table: orders, key: user_id, order_by: created_at}}"
	n, client := b.Spawn("run").Ready(), b.KafkaClient()
	succeed(b, "snapshot", "--rate", "1000000")
	_, firstEnd := span(b, client, ".snapshots-1")
	b.Exec("SET sql_log_bin = 0; UPDATE orders SET note = 'half-written' WHERE user_id = 1")
	killWhen(b, "records are written", func() bool {
		_, end := span(b, client, ".snapshots-1")
		return end > firstEnd
	}, "snapshot", "--rate", "10000")
	b.Exec("SET sql_log_bin = 0; UPDATE orders SET note = NULL WHERE user_id = 1; SET sql_log_bin = 1;" + newOrder(1))

	door := testbed.NewProxy(t, b.Redis.Addr)
	direct := b.Settings["redis"]
	b.Settings["redis"] = fmt.Sprintf("{url: 'redis://%s'}", door.Addr)
	killWhen(b, "entries arrive", func() bool {
		arrived := b.Redis.Client.DBSize(t.Context()).Val() > 20
		if arrived {
			door.Freeze()
		}
		return arrived
	}, "replay")
	b.Settings["redis"] = direct
	b.Exec(newOrder(1))
	b.Sync() // once the hold has expired
	assert.True(t, n.Right("orders/1", ordersOf(1, 20)).Hit(), "from the complete snapshot")
	n.Right("orders/1000", ordersOf(1000, 20))
	assert.Equal(t, 1000, move(b, "replay").Entries)

	succeed(b, "snapshot", "--rate", "1000000")
	oldest, _ := span(b, client, ".snapshots-1")
	assert.Zero(t, oldest, "the one before is kept")
	succeed(b, "snapshot", "--rate", "1000000")
	oldest, _ = span(b, client, ".snapshots-1")
	assert.Greater(t, oldest, firstEnd, "older and half-written ones are not")
	assert.Equal(t, 1000, move(b, "replay").Entries)
	followsWrites(n, 1)
}

func TestReplayRefusesASnapshotThatTheLogDoesNotContinue(t *testing.T) {
	b := testbed.NewShop(t, smallShop, testbed.WithKafka)
	b.Settings["shards"], b.Settings["snapshot"] = "1", "{every: 300ms}"
	n, client := b.Start(), b.KafkaClient()
	testbed.Until(t, "a scheduled snapshot", func() bool { return n.Metric(`freshet_job_finished_timestamp_seconds{job="snapshot"}`) > 0 })
	n.Stop()
	delete(b.Settings, "snapshot")
	n = b.Start()
	refused := func(says string) {
		before := entries(b)
		_, stderr, status := b.Run("replay")
		assert.Equal(t, 1, status)
		assert.Contains(t, stderr, says)
		assert.Equal(t, before, entries(b))
		n.Right("orders/1", ordersOf(1, 20))
	}

	b.Exec("ALTER TABLE orders ADD extra INT DEFAULT 8")
	b.Sync()
	assert.Equal(t, 10, move(b, "replay").Skipped, "entries of the old shape")
	n.Right("orders/1", ordersOf(1, 20))

	b.Exec("UPDATE orders SET extra = 9")
	b.Sync()
	admin, err := sarama.NewClusterAdminFromClient(client)
	require.NoError(t, err)
	_, end := span(b, client, ".frames-1")
	require.NoError(t, admin.DeleteRecords(b.Name+".frames-1", map[int32]int64{0: end - 1}))
	refused("no longer has")

	succeed(b, "snapshot")
	n.Stop()
	b.Settings["generation"] = "1"
	n = b.Start()
	refused("restarted or failed over")
}

func TestReplayFromDropsWhatFramesTouched(t *testing.T) {
	b := testbed.NewShop(t, smallShop, testbed.WithKafka)
	b.Settings["shards"] = "1"
	n, client := b.Start(), b.KafkaClient()
	for _, by := range []string{"time", "offset", "gone"} {
		b.Exec(newOrder(2))
		b.Sync()
		n.Converged("orders/2", ordersOf(2, 20))
		n.Converged("orders/1", ordersOf(1, 20))
		_, end := span(b, client, ".frames-1")
		from := map[string]string{
			"time": time.Now().Add(time.Millisecond).Format(time.RFC3339Nano), "offset": fmt.Sprint(end), "gone": "24h",
		}[by]
		followsWrites(n, 1)
		b.Exec("SET sql_log_bin = 0; UPDATE orders SET note = ? WHERE user_id = 1", by) // as if a bad deploy had applied that write wrongly
		require.Error(t, testbed.Differs(b.Select(ordersOf(1, 20)), n.Get("orders/1").Rows))
		if by == "gone" {
			admin, err := sarama.NewClusterAdminFromClient(client)
			require.NoError(t, err)
			require.NoError(t, admin.DeleteRecords(b.Name+".frames-1", map[int32]int64{0: end}))
		}
		said := succeed(b, "replay", "--from", from)
		assert.Equal(t, by == "gone", strings.Contains(said, "Emptied 1 shards"), said)
		assert.False(t, n.Right("orders/1", ordersOf(1, 20)).Hit())
		assert.Equal(t, by != "gone", n.Get("orders/2").Hit(), by)
	}
}
