package test

import (
	"fmt"
	"net/http"
	"strconv"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"freshet/internal/testbed"
)

func connectionsOf(b *testbed.Bed) int64 {
	var count int64
	_ = b.DB.QueryRow("SELECT COUNT(*) FROM information_schema.processlist WHERE user = ?", b.Name).Scan(&count) //nolint:noctx // a sample
	return count
}

// watchConnections returns the most that Freshet's account has had open at once.
func watchConnections(t *testing.T, b *testbed.Bed) (most func() int64) {
	var peak atomic.Int64
	stop := background(t, 1, func(int) error {
		peak.Store(max(peak.Load(), connectionsOf(b)))
		return nil
	})
	return func() int64 {
		stop()
		return peak.Load()
	}
}

func TestStockServerKeepsMostOfItsConnections(t *testing.T) {
	t.Parallel()
	b := testbed.NewShop(t, smallShop, testbed.OwnMySQL("--max-connections=151"), testbed.WithKafka)
	require.Equal(t, "151", b.Value("SELECT @@max_connections"))
	b.Settings["loads"] = "{timeout: 30s}"
	nodes := []*testbed.Node{
		b.Spawn("run", "--roles", "ingest,projector"), b.Spawn("run", "--roles", "api"), b.Spawn("run", "--roles", "api"),
	}
	for _, n := range nodes {
		n.Ready()
	}
	apis := nodes[1:]

	most, unlock := watchConnections(t, b), lockTables(b, "orders")
	var answered atomic.Int64
	done := make(chan struct{})
	go func() {
		defer close(done)
		together(t, 200, func(reader int) error {
			name := []string{"orders/", "spend/"}[reader/2%2]
			reply, err := apis[reader%2].Try(http.MethodGet, apis[reader%2].API+"/v1/views/"+name+strconv.Itoa(100+reader), "")
			if reply.Status == http.StatusOK {
				answered.Add(1)
			}
			return err
		})
	}()
	testbed.Until(t, "loads wait for the lock", func() bool { return waitingForLocks(b) >= 12 })
	apis[0].Right("contracts/M1", contractsOf("M1")) // another table's loads still find a connection
	unlock()
	<-done
	peak := most()
	t.Logf("200 cold reads of a locked table: at most %d connections, %d answered", peak, answered.Load())
	assert.LessOrEqual(t, peak, int64(151/4))
	assert.EqualValues(t, 200, answered.Load(), "loads queue")
	testbed.Until(t, "idle connections have gone", func() bool { return connectionsOf(b) <= 10 })
}

func TestSmallAccountLimitRefusesNoRead(t *testing.T) {
	t.Parallel()
	b := testbed.NewShop(t, smallShop)
	b.Exec("ALTER USER " + b.Name + " WITH MAX_USER_CONNECTIONS 20")
	b.Settings["views"] = `{spent: {kind: query, sql: "SELECT SUM(amount) total FROM orders WHERE user_id = :key", ` +
		`depends_on: {orders: user_id}}}`
	n := b.Spawn("run").Ready()
	most := watchConnections(t, b)
	together(t, 100, func(reader int) error {
		for round := range 3 {
			if _, err := n.Read(fmt.Sprint("spent/", 100*round+reader)); err != nil {
				return err
			}
		}
		return nil
	})
	assert.LessOrEqual(t, most(), int64(20/4))
}
