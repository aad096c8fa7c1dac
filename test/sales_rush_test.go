package test

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"freshet/internal/shop"
	"freshet/internal/testbed"
)

const rushBuyers, rushStock = 1000, 100

// rush has each buyer send its key, to either process, until it is told yes or no. Midway comes after 30 have won.
func rush(t *testing.T, nodes []*testbed.Node, sale, atOnce int, midway func()) {
	nodes[0].Exec("INSERT INTO sales VALUES (?, ?, TRUE, 1, NULL)", sale, rushStock)
	awaitStock(nodes[0], sale, rushStock, 0, true)
	var mu sync.Mutex
	var winners []string
	var next atomic.Int64
	wave := func(last int64) {
		together(t, atOnce, func(int) error {
			for buyer := next.Add(1); buyer <= last; buyer = next.Add(1) {
				key, attempt := fmt.Sprint("k", buyer), int(buyer)
				var reply testbed.Reply
				testbed.Until(t, "an answer", func() bool {
					attempt++
					reply, _ = nodes[attempt%2].Buy(sale, key, fmt.Sprint("u", buyer/2), 1)
					return reply.Status == http.StatusCreated || reply.Status == http.StatusConflict
				})
				if reply.Status == http.StatusCreated {
					mu.Lock()
					winners = append(winners, key)
					count := len(winners)
					if mu.Unlock(); count == 30 {
						midway()
					}
				}
			}
			return nil
		})
	}
	wave(rushBuyers)
	testbed.Until(t, "with buyers left, it sells out", func() bool {
		if len(winners) < rushStock {
			wave(next.Load() + rushStock)
		}
		return len(winners) >= rushStock
	})
	slices.Sort(winners)
	assert.Len(t, winners, rushStock)
	assert.Equal(t, strings.Join(winners, ","), nodes[0].Value("SELECT GROUP_CONCAT(request_id ORDER BY request_id) FROM "+
		"sale_reservations WHERE sale_id = ? AND status = 'held'", sale))
	assert.Equal(t, fmt.Sprint(rushStock), nodes[0].Value("SELECT COUNT(DISTINCT user_id) FROM sale_reservations WHERE sale_id = ?", sale))
	awaitStock(nodes[1], sale, rushStock, rushStock, true)
}

func TestRushOnASale(t *testing.T) {
	t.Parallel()
	b := saleBed(t, "1h", testbed.WithKafka, testbed.OwnRedis)
	door, cache := testbed.NewProxy(t, b.Redis.Addr), b.Redis.Client
	b.Settings["redis"] = "{url: 'redis://" + door.Addr + "'}"
	b.Launch("ingest", "projector")
	nodes := []*testbed.Node{b.Spawn("run", "--roles", "api").Ready(), b.Spawn("run", "--roles", "api").Ready()}
	rush(t, nodes, 1, rushBuyers, func() {})
	assert.Zero(t, nodes[0].Metric("freshet_sale_overruled_total")+nodes[1].Metric("freshet_sale_overruled_total"))
	assert.Equal(t, "409 sold-out", buy(nodes[0], 1, "late", "late", 1))
	testbed.Until(t, "a refusal from memory", func() bool {
		return buy(nodes[0], 1, "late", "late", 1) == "409 sold-out" && nodes[0].Metric("freshet_sale_memory_refusals_total") > 0
	})

	sale := 1
	stop := func(signal syscall.Signal) func() {
		return func() {
			settler := nodes[slices.IndexFunc(nodes, func(n *testbed.Node) bool { return n.Metric("freshet_sale_desks") >= 2 })]
			if settler.Process.Signal(signal); signal == syscall.SIGKILL {
				settler.Process.Stop(signal)
				require.NoError(t, settler.Process.Start(t.Context()))
				return
			}
			other := nodes[1-slices.Index(nodes, settler)]
			testbed.Until(t, "the other process settles", func() bool { return other.Metric("freshet_sale_desks") == 4 })
			settler.Process.Signal(syscall.SIGCONT)
		}
	}
	for name, fault := range map[string]func(){
		"kill -9": stop(syscall.SIGKILL), "SIGSTOP": stop(syscall.SIGSTOP),
		"FLUSHALL":                     func() { require.NoError(t, cache.FlushAll(t.Context()).Err()) },
		"lost reply to a buyer's call": func() { door.LoseReply("\r\nbuy\r\n") },
		"lost reply to the settler":    func() { door.LoseReply("\r\nheld 1 ") },
		"lost reply to a commit":       func() { b.Door.LoseReply("\x03COMMIT") },
		"rollback": func() {
			key := fmt.Sprint(b.Name, ":v1:sale:", sale)
			saved := cache.Dump(t.Context(), key).Val()
			testbed.Until(t, "it is sold out", func() bool {
				return cache.HGet(t.Context(), key, "allocated").Val() == fmt.Sprint(rushStock)
			})
			require.NoError(t, cache.RestoreReplace(t.Context(), key, 0, saved).Err())
		},
	} {
		t.Log(name)
		sale++
		rush(t, nodes, sale, 10, fault)
	}
}

func TestMySQLJudgesWhatRedisAllocates(t *testing.T) {
	t.Parallel()
	b := saleBed(t, "1h", testbed.WithKafka)
	b.Exec("INSERT INTO sales VALUES (1, 3, TRUE, 1, NULL)")
	n, cache, key := b.Start(), b.Redis.Client, b.Name+":v1:sale:1"
	awaitStock(n, 1, 3, 0, true)
	assert.Equal(t, "201 held", buy(n, 1, "a", "ann", 1))
	require.NoError(t, cache.HDel(t.Context(), key, "u:ann").Err())
	assert.Equal(t, "409 over-limit", buy(n, 1, "b", "ann", 1))

	b.Exec("SET sql_log_bin = 0; INSERT INTO sale_reservations VALUES (1, 'unseen', 'bob', 2, 'confirmed', NOW())")
	assert.Equal(t, "409 sold-out", buy(n, 1, "c", "cy", 1))
	assert.Equal(t, "a ann 1 held, unseen bob 2 confirmed", reservations(b, 1))

	saved := cache.Dump(t.Context(), key).Val()
	assert.Equal(t, "200 released", outcome(onSale(n, "DELETE", "1/reservations/a")))
	require.NoError(t, cache.RestoreReplace(t.Context(), key, 0, saved).Err())
	awaitStock(n, 1, 3, 2, true) // the lost release strands nothing
}

func TestManySalesSpreadOverACluster(t *testing.T) {
	t.Parallel()
	b := saleBed(t, "1h", testbed.WithKafka, testbed.OwnRedisGroup(testbed.RedisGroup{Topology: testbed.Cluster, Secured: true}))
	const sales, large = 30, 2500
	b.Exec("INSERT INTO sales SELECT n, IF(n = 1, ? + 2, 2), TRUE, NULL, NULL FROM "+shop.Numbers(sales)+
		"; INSERT INTO sale_reservations SELECT 1, n, n, 1, 'confirmed', NOW() FROM "+shop.Numbers(large), large)
	n := b.Start()
	succeed(b, "db", "off")
	together(t, sales, func(i int) error {
		testbed.Until(t, "the sale is ready", func() bool { return onSale(n, "GET", fmt.Sprint(i+1)).Status == http.StatusOK })
		for key, want := range []string{"201 held", "201 held", "409 sold-out"} {
			assert.Equal(t, want, buy(n, i+1, fmt.Sprint("k", key), "u", 1))
		}
		return nil
	})
	for key := range 20 {
		assert.Equal(t, "201 confirmed", buy(n, 1, fmt.Sprint(large-key), fmt.Sprint(large-key), 1))
	}
	for _, primary := range b.Group.Primaries() {
		assert.NotEmpty(t, primary.Client.Keys(t.Context(), "*:sale:*").Val())
	}
}
