package test

import (
	"fmt"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"freshet/internal/shop"
	"freshet/internal/testbed"
)

func compressions() []string {
	if testbed.MariaDB {
		return []string{"", "SET GLOBAL log_bin_compress = ON;"}
	}
	return []string{"", "SET binlog_transaction_compression = ON;"}
}

func TestHugeTransactionInBoundedMemory(t *testing.T) {
	rows := testbed.Scale(100_000, 1_000_000)
	testbed.BothLogsWhenFull(t, func(t *testing.T, log testbed.Option) {
		b := testbed.NewShop(t, shop.Size{Users: rows / 5, OrdersEach: 5, Merchants: 10}, log, testbed.OwnMySQL())
		delete(b.Settings, "shards")
		n := b.Spawn("run").Ready()
		for _, compression := range compressions() {
			for _, users := range []int{rows, 5000} { // too many keys for a frame, and too many rows
				followsWrites(n, 1)
				n.Converged("spend/1", spendOf(1))
				b.Exec(compression+"UPDATE orders SET amount = amount + 1, user_id = 1 + id % ?", users)
				b.Sync()
				n.Right("orders/1", ordersOf(1, 20))
				n.Right("spend/1", spendOf(1))
			}
		}
		followsWrites(n, 1)
		t.Logf("%d rows a transaction: peak %.0f MB", rows, n.PeakMegabytes())
		assert.Less(t, n.PeakMegabytes(), 150.0)
	})
}

func TestLargeEventsWithKafkaPaused(t *testing.T) {
	t.Parallel()
	rows := testbed.Scale(150, 2000)
	b := hazardBed(t, testbed.OwnKafka, testbed.OwnMySQL("--net-write-timeout=1"))
	b.Exec("ALTER TABLE t MODIFY body LONGTEXT; INSERT INTO t (id, k, v, body) SELECT 10 + n, 10 + n, 0, REPEAT('x', IF(n % 2, 1048576, " +
		"400000)) FROM " + shop.Numbers(rows))
	n := b.Spawn("run").Ready()
	for _, compression := range compressions() {
		cacheAll(n)
		n.Converged("t/12", "SELECT * FROM t WHERE k = 12")
		b.Kafka.Signal(syscall.SIGSTOP)
		var each strings.Builder
		for row := range rows {
			fmt.Fprintf(&each, "UPDATE t SET v = v + 1 WHERE id = %d;", 11+row)
		}
		b.Exec(compression + each.String() + "UPDATE t SET v = v + 1")
		testbed.Until(t, "ingest reports the broker", func() bool {
			reply, err := n.Try("GET", n.Admin+"/readyz", "")
			return err == nil && strings.Contains(reply.Body, "ingest")
		})
		b.Kafka.Signal(syscall.SIGCONT)
		assert.NotEqual(t, dropsAll, observe(n))
		n.Right("t/12", "SELECT * FROM t WHERE k = 12")
	}
	stillFollows(n)
	t.Logf("%d large rows: peak %.0f MB", rows, n.PeakMegabytes())
	assert.Less(t, n.PeakMegabytes(), 256.0)
}

// At full size the file passes 4 GiB, where the offsets in event headers wrap around.
func TestBinlogFileBeyondItsOffsets(t *testing.T) {
	t.Parallel()
	b := hazardBed(t, testbed.OwnMySQL("--max-binlog-size=4096"))
	b.Exec("CREATE TABLE ballast (id INT PRIMARY KEY, v INT, body LONGBLOB); INSERT INTO ballast SELECT n, 0, REPEAT('x', 1048576) FROM " +
		shop.Numbers(10))
	n := b.Start()
	cacheAll(n)
	b.Exec("BEGIN;" + strings.Repeat("UPDATE ballast SET v = v + 1;", testbed.Scale(2, 225)) + "UPDATE t SET v = 11; COMMIT")
	require.Equal(t, exact, observe(n))
	n.Stop()
	b.Exec("UPDATE t SET v = 12")
	require.Equal(t, exact, observe(b.Start()))
}
