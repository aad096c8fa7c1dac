package test

import (
	"fmt"
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"freshet/internal/testbed"
)

func TestFailingReadsAreAProblem(t *testing.T) {
	t.Parallel()
	b := testbed.NewShop(t, smallShop)
	b.Settings["loads"] = "{timeout: 500ms}"
	n := b.Start()
	n.Converged("orders/1", ordersOf(1, 20))
	unlock := lockTables(b, "orders")
	next := make([]int, 6)
	stop := background(t, len(next), func(reader int) error {
		next[reader]++
		name := []string{"orders/", "spend/"}[reader%2]
		_, _ = n.Read(fmt.Sprint(name, 100+len(next)*next[reader]+reader))
		_, err := n.Try(http.MethodGet, n.API+"/v1/views/orders/1", "")
		return err
	})
	awaitStatus(b, `breaker of the view orders is open.*look for a lock.*reads of the view orders fail.*reads of the view spend fail`)
	testbed.Until(t, "failed reads count in the rates", func() bool {
		report := awaitStatus(b, "")
		return report.Rates["failed_reads"] > 0 && report.HitRate != nil && *report.HitRate < 0.6
	})
	stdout, _, _ := b.Run("status")
	assert.Contains(t, stdout, "failed reads")
	assert.NotContains(t, stdout, "All is well")
	stop()
	unlock()
	awaitStatus(b, `^\[\]$`)

	status, _, _, err := digest(n, http.MethodPost, "spend/batch", keysBody(10_000, 20))
	require.NoError(t, err)
	assert.Equal(t, http.StatusOK, status, "a breaker that has rested refuses no load")
}

func TestReadsThatGoPastRedisAreAProblem(t *testing.T) {
	t.Parallel()
	b := testbed.NewShop(t, smallShop, testbed.WithKafka)
	first, n := b.Start("ingest", "projector", "repair"), b.Start("api")
	n.Converged("orders/1", ordersOf(1, 20))
	awaitStatus(b, `^\[\]$`)

	first.Stop()
	b.With("views", "{other: {kind: group, table: orders, key: id}}").Start("ingest", "projector", "repair")
	background(t, 1, func(int) error {
		_, err := n.Read("orders/1")
		return err
	})
	awaitStatus(b, `reads of the view orders go past Redis.* with the same views and shards`)
}

// It runs alone, since its statements empty every view on the server.
func TestViewThatKeepsEmptyingIsAProblem(t *testing.T) {
	b := testbed.NewShop(t, smallShop)
	b.Start()
	write := func(round int) {
		b.Exec(fmt.Sprintf("SET binlog_format = STATEMENT; UPDATE orders SET note = '%d' WHERE id = 1", round))
		b.Sync()
	}
	write(0)
	awaitStatus(b, `^\[\]$`)
	write(1)
	write(2)
	awaitStatus(b, `view contracts keeps being emptied.*view orders keeps being emptied.*"statement format" set binlog_format to ROW`)
}
