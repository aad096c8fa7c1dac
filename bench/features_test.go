package bench

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"freshet/internal/shop"
	"freshet/internal/testbed"
)

// BenchmarkFeatures times every other kind of read, and a start, on each kind of deployment.
func BenchmarkFeatures(b *testing.B) {
	const keys = 1000
	for _, deployment := range []struct {
		name, shards string
		extraViews   int
		options      []testbed.Option
	}{
		{"kafka", "16", 0, []testbed.Option{testbed.WithKafka}},
		{"embedded", "16", 0, nil},
		{"cluster", "16", 0, []testbed.Option{testbed.WithKafka, testbed.OwnRedisGroup(testbed.RedisGroup{Topology: testbed.Cluster})}},
		{"50 views on 256 shards", "256", 45, []testbed.Option{testbed.WithKafka}},
	} {
		b.Run(deployment.name, func(b *testing.B) {
			bed := newShop(b, shop.Size{Users: keys, OrdersEach: 150, Merchants: keys}, deployment.options...)
			bed.Exec("CREATE TABLE wide (id INT PRIMARY KEY, name VARCHAR(80), body TEXT, KEY (name)); INSERT INTO wide SELECT n, " +
				"CONCAT('Größe ', n DIV 4), REPEAT('w', 8000) FROM " + shop.Numbers(4*keys+3) +
				"; CREATE TABLE crowd (id INT PRIMARY KEY, k INT, KEY (k)); INSERT INTO crowd SELECT n, 1 FROM " + shop.Numbers(10_000))
			bed.Settings["shards"] = deployment.shards
			bed.Settings["views"] += "\n  wide: {kind: group, table: wide, key: name}\n  crowd: {kind: group, table: crowd, key: k}"
			for i := range deployment.extraViews {
				bed.Settings["views"] += fmt.Sprintf("\n  extra%d: {kind: group, table: refunds, key: user_id}", i)
			}
			bed.Binary()
			began := time.Now()
			n := bed.Spawn("run").Ready()
			b.Logf("%-32s %6.2f s", "start", time.Since(began).Seconds())
			settle(n)
			deep, names := n.Get("orders/1?limit=120").Next, make([]string, 50)
			for name, each := range map[string]func(int) job{
				"plain": func(k int) job { return get(fmt.Sprint("views/orders/", k), `"user_id"`, 20) },
				"filter": func(k int) job {
					return get(fmt.Sprint("views/orders/", k, "?where=amount.gte.1&where=address.ne.x"), `"user_id"`, 20)
				},
				"lookup": func(k int) job {
					return get(fmt.Sprint("views/contracts?by=account&value=A", k), `"terms"`, []int{0, 3, 3, 3, 0}[k%5])
				},
				"query view":      func(k int) job { return get(fmt.Sprint("views/spend/", k), `"spent"`, 1) },
				"deep page":       func(k int) job { return get(fmt.Sprint("views/orders/", k, "?after=", deep), `"user_id"`, 20) },
				"32 KB, text key": func(k int) job { return get(fmt.Sprint("views/wide/GR%C3%96SSE%20", k), `"body"`, 4) },
				"group of 10,000": func(int) job { return get("views/crowd/1", `"id"`, 10_000) },
				"batch of 50": func(k int) job {
					for i := range names {
						names[i] = fmt.Sprint(1 + (k+17*i)%keys)
					}
					return post("views/orders/batch?limit=1", "", `{"keys":[`+strings.Join(names, ",")+"]}", `"user_id"`, len(names))
				},
			} {
				all := jobs(keys, each)
				bed.Exec("ALTER TABLE orders COMMENT ?", name) // which empties the view that several of them read
				bed.Sync()
				cold, _ := hammer(b, n.API, timed(time.Second, eachOnce(all)))
				warm, p99 := hammer(b, n.API, timed(time.Second, uniform(all)))
				fmt.Printf("%-24s %-16s %7.0f/s at first, then %7.0f/s, p99 %6.1f ms\n", deployment.name, name, cold, warm, p99)
			}
			idle := measured(b, n.Process, func() float64 { time.Sleep(3 * time.Second); return 0 })
			b.ReportMetric(100*idle.cores, "idle-%")
			b.ReportMetric(idle.megabytes, "peak-MB")
			b.ReportMetric(0, "ns/op")
		})
	}
}

// BenchmarkBloomBuild times a start until absent keys are filtered, at two sizes.
func BenchmarkBloomBuild(b *testing.B) {
	for _, keys := range []int{100_000, 1_000_000} {
		b.Run(fmt.Sprint(keys), func(b *testing.B) {
			bed := newShop(b, shop.Size{})
			bed.Exec("CREATE TABLE names (name VARCHAR(20) PRIMARY KEY); INSERT INTO names SELECT CONCAT('name ', n) FROM " +
				shop.Numbers(keys))
			bed.Settings["views"] = "{contracts: {kind: group, table: names, key: name, bloom: true}}"
			bed.Binary()
			began := time.Now()
			n := bed.Spawn("run")
			settle(n)
			report(b, "seconds", []float64{time.Since(began).Seconds()})
			require.InEpsilon(b, keys, n.Metric("freshet_bloom_keys"), 0.01)
			b.ReportMetric(n.PeakMegabytes(), "peak-MB")
		})
	}
}
