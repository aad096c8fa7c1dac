package bench

import (
	"fmt"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"freshet/internal/servers"
	"freshet/internal/shop"
	"freshet/internal/testbed"
)

const (
	// rowsEach makes replies of about 2 KB.
	rowsEach = 12
	readFor  = 3 * time.Second
	twoViews = "{orders: {kind: list, table: orders, key: user_id, order_by: created_at}, contracts: {kind: group, table: contracts, " +
		"key: merchant_code, bloom: true}}"
)

func orderJobs(query string) []job {
	return jobs(users, func(user int) job {
		return get(fmt.Sprint("views/orders/", user, query), fmt.Sprintf(`"user_id":%d,`, user), rowsEach)
	})
}

func contractJobs() []job {
	return jobs(users, func(n int) job {
		return get(fmt.Sprint("views/contracts/M", n), fmt.Sprintf(`"merchant_code":"M%d"`, n), []int{0, 3, 3, 3, 0}[n%5])
	})
}

// BenchmarkReads runs Freshet and cache-aside by turns, on the same servers and rows.
func BenchmarkReads(b *testing.B) {
	bed := newShop(b, shop.Size{Users: users, OrdersEach: rowsEach, Merchants: users}, testbed.WithKafka)
	bed.Settings["views"] = twoViews
	n, peer, constant := bed.Spawn("run").Ready(), startPeer(bed, "cache-aside"), startPeer(bed, "constant")
	orders, contracts := orderJobs(""), contractJobs()
	type path struct {
		name         string
		target       float64
		ours, theirs func() supply
		// write is a statement to run beside the reads, and stale the key that the peer's writer then deletes.
		write, stale string
		before       func()
	}
	reading := func(pick func([]job) supply, from []job) func() supply {
		next := pick(from)
		return func() supply { return timed(readFor, next) }
	}
	race := func(p path) {
		b.Run(p.name, func(b *testing.B) {
			rate, tail := compare(p.name, "cache-aside", "/s", p.target), compare(p.name+", p99", "cache-aside", "ms", 0)
			turn := func(process *servers.Process, url string, next func() supply, stale string) (whole, p99 measure) {
				if p.write != "" {
					defer writeSteadily(bed, p.write, stale)()
				}
				whole = measured(b, process, func() (perSecond float64) {
					perSecond, p99.figure = hammer(b, url, next())
					return perSecond
				})
				return whole, p99
			}
			for range runs {
				settle(n)
				p.before()
				ours, ourTail := turn(n.Process, n.API, p.ours, "")
				resume := servers.Suspend(n.Process)
				theirs, theirTail := turn(peer, peer.Addr, p.theirs, p.stale)
				resume()
				rate.add(ours, theirs)
				tail.add(ourTail, theirTail)
			}
		})
	}
	warm := func(all []job) func() {
		return func() {
			for _, url := range []string{peer.Addr, n.API, n.API} {
				hammer(b, url, eachOnce(all))
			}
		}
	}
	plain, skewed, mixed := reading(uniform, orders), reading(zipf, orders), reading(uniform, contracts)
	race(path{name: "Hits", target: 2, ours: plain, theirs: plain, before: warm(orders)})
	race(path{"Zipf hits beside writes", 2.5, skewed, skewed, updateOrder, "orders:%d", warm(orders)})
	race(path{
		"Contract mix beside writes", 2.5, mixed, mixed, "UPDATE contracts SET ends_on = ends_on + INTERVAL 1 DAY WHERE merchant_code = " +
			"CONCAT('M', ?)", "contracts:M%d", warm(contracts),
	})
	race(path{
		name: "Strong reads", target: 1, ours: reading(uniform, orderJobs("?consistency=strong")), theirs: plain, before: warm(orders),
	})
	once := func() supply { return eachOnce(orders) }
	race(path{name: "Cold misses", target: 2, ours: once, theirs: once, before: func() {
		require.NoError(b, bed.Redis.Client.FlushAll(b.Context()).Err())
		settle(n)
	}})
	b.Run("Ceiling", func(b *testing.B) {
		ceiling, same := compare("Hits", "constant bytes", "/s", 0), reading(uniform, orders[:1])
		for range runs {
			warm(orders)()
			ours, _ := hammer(b, n.API, plain())
			theirs, _ := hammer(b, constant.Addr, same())
			ceiling.add(measure{figure: ours}, measure{figure: theirs})
		}
	})
	n.Process.Stop(syscall.SIGTERM)
	n = bed.With("memory_mb", "3").Spawn("run").Ready()
	race(path{name: "Hits on ten times what memory holds", ours: plain, theirs: plain, before: warm(orders)})
}

// settle waits until a process is past whatever a pause or a flush has left it to do.
func settle(n *testbed.Node) {
	n.Ready().Sync()
	testbed.Until(n.T, "an absent key is filtered", func() bool {
		return n.Ask("contracts/M4?consistency=strong").Cache() == "hit; detail=bloom"
	})
}

// BenchmarkIdle measures a process with every role and the whole shop, once it has started.
func BenchmarkIdle(b *testing.B) {
	bothLogs(b, func(b *testing.B, log testbed.Option) {
		bed := newShop(b, shop.Size{Users: 1000, OrdersEach: 30, Merchants: 500}, log)
		bed.Sell(bed.MySQL.Addr, "15m")
		n := bed.Spawn("run")
		settle(n)
		var shares []float64
		var last measure
		for range runs {
			last = measured(b, n.Process, func() float64 { time.Sleep(4 * time.Second); return 0 })
			shares = append(shares, 100*last.cores)
		}
		report(b, "%-of-a-core", shares)
		b.ReportMetric(last.megabytes, "peak-MB")
	})
}
