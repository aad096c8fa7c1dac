// Package test runs Freshet as users do, on real MySQL, Kafka and Redis.
package test

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"freshet/internal/shop"
	"freshet/internal/testbed"
)

func TestMain(m *testing.M) { testbed.Main(m) }

var smallShop = shop.Size{Users: 10, OrdersEach: 30, Merchants: 20}

func ordersOf(user any, limit int) string {
	return fmt.Sprintf("SELECT * FROM orders WHERE user_id = %v ORDER BY created_at DESC, id DESC LIMIT %d", user, limit)
}

func contractsOf(merchant string) string {
	return "SELECT * FROM contracts WHERE merchant_code = '" + merchant + "' ORDER BY id"
}

func spendOf(user any) string {
	return fmt.Sprintf(`SELECT (SELECT COALESCE(SUM(amount), 0) FROM orders WHERE user_id = %v)
		- (SELECT COALESCE(SUM(amount), 0) FROM refunds WHERE user_id = %[1]v) AS spent`, user)
}

var lastOrder atomic.Int64

// newOrder is SQL for an order that is newer than all others.
func newOrder(user any) string {
	n := lastOrder.Add(1)
	return fmt.Sprintf("INSERT INTO orders VALUES (%d, %v, 'M1', 'created', 9.5, TIMESTAMP '2030-01-01 00:00:00' + INTERVAL %d SECOND, "+
		"'x', NULL)", 1e9+n, user, n)
}

// followsWrites is the test of a live pipeline: a write shows in a cached list with no SELECT.
func followsWrites(n *testbed.Node, user int) {
	n.T.Helper()
	path := fmt.Sprint("orders/", user)
	n.Sync()
	n.Converged(path, ordersOf(user, 20))
	before := n.Door.Selects()
	n.Exec(newOrder(user))
	n.Converged(path, ordersOf(user, 20))
	require.Equal(n.T, before, n.Door.Selects(), "SELECTs")
}

// allFollowWrites is followsWrites for every user, and so for every shard.
func allFollowWrites(n *testbed.Node) {
	for user := 1; user <= smallShop.Users; user++ {
		followsWrites(n, user)
	}
}

// strongReads writes and reads beside a test, and requires each write in the read after it.
func strongReads(t *testing.T, n *testbed.Node, first, users int) (stop func()) {
	counts := make([]int, users)
	return background(t, users, func(i int) error {
		counts[i]++
		note := fmt.Sprint("write ", counts[i], ".")
		if err := exec(n.Bed, "UPDATE orders SET note = ? WHERE user_id = ?", note, first+i); err != nil {
			return err
		}
		reply, err := n.Read(fmt.Sprint("orders/", first+i, "?consistency=strong"))
		if err == nil && strings.Count(reply.Body, note) != 20 {
			err = fmt.Errorf("user %d lacks %s (%s): %.300s", first+i, note, reply.Cache(), reply.Body)
		}
		return err
	})
}

// background repeats step in each of several goroutines until stop is called.
func background(t *testing.T, goroutines int, step func(goroutine int) error) (stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	var wg sync.WaitGroup
	for i := range goroutines {
		wg.Go(func() {
			for ctx.Err() == nil && assert.NoError(t, step(i)) { //nolint:revive // the condition does the work
			}
		})
	}
	stop = func() { cancel(); wg.Wait() }
	t.Cleanup(stop)
	return stop
}

// together runs step in each of several goroutines, released at once.
func together(t *testing.T, goroutines int, step func(goroutine int) error) {
	var wg sync.WaitGroup
	start := make(chan struct{})
	for i := range goroutines {
		wg.Go(func() { <-start; assert.NoError(t, step(i)) })
	}
	close(start)
	wg.Wait()
}

func exec(b *testbed.Bed, statements string, args ...any) error {
	_, err := b.DB.ExecContext(context.Background(), statements, args...)
	return err
}
