package test

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"freshet/internal/servers"
	"freshet/internal/testbed"
)

func ownerOf(b *testbed.Bed) string {
	return b.Redis.Client.HGet(b.T.Context(), b.Settings["name"]+":v1:owner", "claim").Val()
}

func sellingShop(t *testing.T, options ...testbed.Option) *testbed.Bed {
	b := testbed.NewShop(t, smallShop, options...)
	b.Exec("INSERT INTO sales VALUES (1, 5, TRUE, NULL, NULL)")
	b.Sell(b.Door.Addr, "1h")
	return b
}

func reserve(n *testbed.Node, key string) testbed.Reply {
	reply, err := n.Try(http.MethodPost, n.API+"/v1/sales/1/reservations", `{"user_id":"u","quantity":1}`, "Idempotency-Key", key)
	require.NoError(n.T, err)
	return reply
}

func TestAnotherDatabaseIsRefusedTheName(t *testing.T) {
	t.Parallel()
	prod := sellingShop(t, testbed.WithKafka)
	staging := sellingShop(t, testbed.WithKafka).With("name", prod.Name)
	staging.Exec("UPDATE orders SET note = 'staging'")
	n := prod.Start()
	followsWrites(n, 1)

	refused := func(b *testbed.Bed, place string, commands ...string) {
		for _, command := range commands {
			stdout, stderr, status := b.Run(strings.Fields(command)...)
			assert.Equal(t, 1, status, command)
			assert.Contains(t, stdout+stderr, fmt.Sprintf("%q in %s belongs to database %[1]s at", prod.Name, place), command)
		}
	}
	refused(staging, "Redis", "run", "run --roles projector", "check", "status", "db off", "invalidate orders", "explain orders 1",
		"warm", "repair", "snapshot", "replay", "tail", "dead-letters list")
	apart := staging.With("redis", fmt.Sprintf("{url: '%s/1'}", prod.Redis.URL()))
	refused(apart, "Kafka", "run", "run --roles projector", "check", "status", "snapshot")
	_, stderr, _ := staging.Run("claim")
	assert.Contains(t, stderr, "stop them first")
	assert.True(t, n.Right("orders/1", ordersOf(1, 20)).Hit())
	succeed(prod, "snapshot")

	n.Stop()
	refused(staging, "Redis", "run")
	assert.Contains(t, succeed(staging, "claim"), "now belongs")
	assert.Contains(t, succeed(staging, "claim"), "Nothing was changed")
	_, _, status := staging.Run("replay")
	assert.Equal(t, 1, status, "the other's snapshot is gone")
	n = staging.Start()
	assert.Equal(t, "fwd=miss", n.Right("orders/1", ordersOf(1, 20)).Cache())
	followsWrites(n, 1)
	_, stderr, _ = prod.Run("run")
	assert.Contains(t, stderr, "belongs to database "+staging.Name)
}

func TestTheOlderClaimWinsAnEmptiedRedis(t *testing.T) {
	t.Parallel()
	prod := sellingShop(t, testbed.OwnRedis)
	staging := sellingShop(t).With("name", prod.Name).With("redis", prod.Settings["redis"])
	staging.Exec("UPDATE orders SET note = 'staging'")
	n := prod.Spawn("run").Ready()
	claim := ownerOf(prod)
	require.NoError(t, prod.Redis.Client.FlushAll(t.Context()).Err())
	testbed.Until(t, "the claim is back", func() bool { return ownerOf(prod) == claim })

	resume := servers.Suspend(n.Process)
	require.NoError(t, prod.Redis.Client.FlushAll(t.Context()).Err())
	intruder := staging.Start()
	intruder.Converged("orders/1", ordersOf(1, 20))
	awaitStock(intruder, 1, 5, 0, true)
	resume()

	awaitLog(intruder, "belongs to database "+prod.Name)
	assert.Contains(t, reserve(intruder, "staging").Body, "belongs to another database")
	assert.Equal(t, "fwd=bypass", intruder.Right("orders/1", ordersOf(1, 20)).Cache())
	testbed.Until(t, "a sale", func() bool { return reserve(n, "prod").Status == http.StatusCreated })
	n.Right("orders/1", ordersOf(1, 20))
	followsWrites(n, 1)
	assert.Equal(t, "prod", prod.Value("SELECT GROUP_CONCAT(request_id) FROM sale_reservations"))
	assert.Equal(t, "0", staging.Value("SELECT COUNT(*) FROM sale_reservations"))
}

func TestTwoDatabasesThatStartTogetherOnOneTopic(t *testing.T) {
	t.Parallel()
	first := testbed.NewShop(t, smallShop, testbed.WithKafka)
	second := testbed.NewShop(t, smallShop, testbed.WithKafka).With("name", first.Name).With("redis",
		fmt.Sprintf("{url: '%s/2'}", first.Redis.URL()))
	nodes := []*testbed.Node{first.Spawn("run"), second.Spawn("run")}
	var winner *testbed.Node
	testbed.Until(t, "one is refused", func() bool {
		for i, n := range nodes {
			if strings.Contains(n.Log(), "in Kafka belongs to database") {
				winner = nodes[1-i]
			}
		}
		return winner != nil
	})
	testbed.Eventually(t, func() error { // once the other's frames are past
		// They may have emptied the cache often enough to be a problem for a minute.
		if stdout, stderr, status := winner.Run("status"); status != 0 && !strings.Contains(stdout, "keeps being emptied") {
			return errors.New(stdout + stderr)
		}
		return nil
	})
	winner.Exec(newOrder(1))
	winner.Converged("orders/1", ordersOf(1, 20))
	assert.NotContains(t, winner.Log(), "belongs to database")
}

// copyOf starts a server on a copy of another's files, as a restored disk snapshot is.
func copyOf(b *testbed.Bed) *testbed.Bed {
	server := testbed.StartMySQL(b.T)
	server.Stop(syscall.SIGKILL)
	b.MySQL.Stop(syscall.SIGTERM)
	data := filepath.Join(server.Dir, "data")
	require.NoError(b.T, os.RemoveAll(data))
	require.NoError(b.T, os.CopyFS(data, os.DirFS(filepath.Join(b.MySQL.Dir, "data"))))
	together(b.T.(*testing.T), 2, func(i int) error { // in one second, so that not even the time tells them apart
		return []*servers.MySQL{server, b.MySQL}[i].Start(b.T.Context())
	})
	return b.On(server)
}

func TestAFailoverIsToldFromACopy(t *testing.T) {
	t.Parallel()
	prod := hazardBed(t, testbed.OwnMySQL())
	staging := onServer(copyOf(prod), nil)
	promoted := onServer(prod.Replicate(), nil)
	n := prod.Start()
	cacheAll(n)
	refusedAtStart(staging, "looks like a copy", "freshet claim")

	promoted.Exec("STOP REPLICA; RESET REPLICA ALL")
	_, stderr, status := promoted.Run("run")
	assert.Equal(t, 1, status)
	assert.Contains(t, stderr, "while the first is still in use")
	assert.True(t, n.Right("t/1", hazardQueries["t/1"]).Hit())

	n.Stop()
	refusedAtStart(staging, "looks like a copy")
	promoted.Exec("UPDATE t SET v = 11")
	n = promoted.Start()
	assert.Equal(t, dropsAll, observe(n))
	stillFollows(n)
}
