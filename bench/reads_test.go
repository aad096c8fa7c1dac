package bench

import (
	"bufio"
	"bytes"
	"fmt"
	"math/rand/v2"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/valyala/fasthttp"

	"freshet/internal/shop"
	"freshet/internal/testbed"
)

const (
	connections = 64
	// rowsEach makes replies of about 2 KB.
	rowsEach = 12
)

// hammer reads the users that next gives until it gives 0, and checks each reply.
func hammer(b *testing.B, addr, query string, next func() int) (perSecond, p99 float64) {
	took := make([][]float64, connections)
	began := time.Now()
	var wg sync.WaitGroup
	for i := range connections {
		wg.Go(func() {
			conn, err := new(net.Dialer).DialContext(b.Context(), "tcp", addr)
			if !assert.NoError(b, err) {
				return
			}
			defer conn.Close()
			var reply fasthttp.Response
			var request []byte
			for replies, user := bufio.NewReaderSize(conn, 16<<10), next(); user != 0; user = next() {
				sent, id := time.Now(), strconv.Itoa(user)
				request = append(append(append(append(request[:0], "GET /v1/views/orders/"...), id...), query...), " HTTP/1.1\r\nHost: bench\r\n\r\n"...)
				if _, err = conn.Write(request); err == nil {
					err = reply.Read(replies)
				}
				if err != nil || bytes.Count(reply.Body(), []byte(`"user_id":`+id+",")) != rowsEach {
					b.Errorf("user %d: %v %s", user, err, reply.Body())
					return
				}
				took[i] = append(took[i], time.Since(sent).Seconds()*1000)
			}
		})
	}
	wg.Wait()
	require.False(b, b.Failed())
	all := slices.Concat(took...)
	return float64(len(all)) / time.Since(began).Seconds(), percentile(all, 0.99)
}

func uniformFor(d time.Duration) func() int {
	end := time.Now().Add(d)
	return func() int {
		if time.Now().After(end) {
			return 0
		}
		return 1 + rand.IntN(users)
	}
}

func eachOnce() func() int {
	var left atomic.Int64
	left.Store(users + 1)
	return func() int { return int(max(0, left.Add(-1))) }
}

// BenchmarkReads runs Freshet and cache-aside by turns, on the same servers and rows.
func BenchmarkReads(b *testing.B) {
	bed := newShop(b, shop.Size{Users: users, OrdersEach: rowsEach, Merchants: 100}, testbed.WithKafka)
	bed.Settings["views"] = ordersOnly
	n, peer := bed.Spawn("run").Ready(), startPeer(bed)
	freshet := strings.TrimPrefix(n.API, "http://")
	compare := func(name, query string, before func(), keys func() func() int) {
		b.Run(name, func(b *testing.B) {
			results := map[string][]float64{}
			for range runs {
				before()
				ours, ourTail := hammer(b, freshet, query, keys())
				theirs, theirTail := hammer(b, peer, "", keys())
				for unit, value := range map[string]float64{"reads/s": ours, "p99-ms": ourTail, "peer-reads/s": theirs, "peer-p99-ms": theirTail, "x-peer": ours / theirs} {
					results[unit] = append(results[unit], value)
				}
			}
			for unit, values := range results {
				report(b, unit, values)
			}
		})
	}
	warm := sync.OnceFunc(func() {
		hammer(b, freshet, "", eachOnce())
		hammer(b, peer, "", eachOnce())
	})
	timed := func() func() int { return uniformFor(4 * time.Second) }
	compare("hits", "", warm, timed)
	compare("strong hits", "?consistency=strong", warm, timed)
	compare("cold misses", "", func() {
		require.NoError(b, bed.Redis.Client.FlushAll(b.Context()).Err())
		bed.Exec("ALTER TABLE orders COMMENT ?", fmt.Sprint(time.Now())) // empties the view in every layer
		bed.Sync()
	}, eachOnce)
}
