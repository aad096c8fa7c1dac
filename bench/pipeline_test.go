package bench

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"freshet/internal/shop"
	"freshet/internal/testbed"
)

const ordersOnly = "{orders: {kind: list, table: orders, key: user_id, order_by: created_at}}"

// BenchmarkDrain times a backlog of updates from the start of ingest's process until cached lists have them all.
func BenchmarkDrain(b *testing.B) {
	const rows = 20 * users
	for _, each := range []int{1, 1000} {
		b.Run(fmt.Sprint(each, "-row transactions"), func(b *testing.B) {
			bothLogs(b, func(b *testing.B, log testbed.Option) {
				bed := newShop(b, shop.Size{Users: users, OrdersEach: rows / users, Merchants: 100}, log)
				bed.Settings["views"] = ordersOnly
				bed.Exec(fmt.Sprintf(`CREATE PROCEDURE backlog() BEGIN DECLARE n INT DEFAULT 0; WHILE n < %d DO
					UPDATE orders SET amount = amount + 1 WHERE id BETWEEN n + 1 AND n + %d; SET n = n + %[2]d; END WHILE; END`, rows, each))
				var ingest, api *testbed.Node
				if bed.Kafka != nil {
					ingest, api = bed.Spawn("run", "--roles", "ingest"), bed.Spawn("run", "--roles", "projector,api")
				} else {
					ingest = bed.Spawn("run")
					api = ingest
				}
				cacheAll(api.Ready())
				var rates []float64
				for range runs {
					ingest.Process.Stop(syscall.SIGTERM)
					bed.Exec("CALL backlog()")
					began := time.Now()
					require.NoError(b, ingest.Process.Start(b.Context()))
					bed.Sync()
					rates = append(rates, rows/time.Since(began).Seconds())
					require.True(b, readAll(api.Ready()), "every list is still a hit")
					api.Right("orders/7", "SELECT * FROM orders WHERE user_id = 7 ORDER BY created_at DESC, id DESC")
				}
				report(b, "changes/s", rates)
				b.ReportMetric(ingest.PeakMegabytes(), "peak-MB")
			})
		})
	}
}

// BenchmarkCommitToVisible times from sending an UPDATE until a hit shows it, beside 1,000 other commits a second.
func BenchmarkCommitToVisible(b *testing.B) {
	bothLogs(b, func(b *testing.B, log testbed.Option) {
		bed := newShop(b, shop.Size{Users: users, OrdersEach: 5, Merchants: 100}, log)
		bed.Settings["views"] = ordersOnly
		n := bed.Spawn("run").Ready()
		cacheAll(n)
		defer writeSteadily(bed, 1000)()
		var medians, tails []float64
		for run := range runs + 1 {
			var took []float64
			for probe := range 1000 {
				mark, began := fmt.Sprintf("probe %d.%d.", run, probe), time.Now()
				_, err := bed.DB.ExecContext(b.Context(), "UPDATE orders SET note = ? WHERE id = 1", mark)
				require.NoError(b, err)
				for shown := false; !shown; {
					reply := n.Get("orders/1")
					require.True(b, reply.Hit() && time.Since(began) < time.Minute)
					shown = strings.Contains(reply.Body, mark)
				}
				took = append(took, time.Since(began).Seconds()*1000)
			}
			if run > 0 { // the first warms the broker up
				medians, tails = append(medians, percentile(took, 0.5)), append(tails, percentile(took, 0.99))
			}
		}
		report(b, "p50-ms", medians)
		report(b, "p99-ms", tails)
	})
}

func writeSteadily(bed *testbed.Bed, perSecond int) (stop func()) {
	const writers = 4
	ctx, cancel := context.WithCancel(context.Background())
	var wg sync.WaitGroup
	for writer := range writers {
		wg.Go(func() {
			began, random := time.Now(), testbed.Random(bed.T, uint64(writer))
			for count := 0; ctx.Err() == nil; count++ {
				time.Sleep(time.Until(began.Add(time.Duration(count*writers) * time.Second / time.Duration(perSecond))))
				_, err := bed.DB.ExecContext(context.Background(), "UPDATE orders SET amount = amount + 1 WHERE id = ?", 2+random.IntN(users))
				assert.NoError(bed.T, err)
			}
		})
	}
	return func() { cancel(); wg.Wait() }
}
