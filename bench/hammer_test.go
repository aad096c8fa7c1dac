package bench

import (
	"bufio"
	"bytes"
	"fmt"
	"math/rand/v2"
	"net"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/valyala/fasthttp"
)

const connections = 64

// job is a request, and a text that its reply must have so many times.
type job struct {
	request, want []byte
	times         int
}

func get(path, want string, times int) job {
	return job{[]byte("GET /v1/" + path + " HTTP/1.1\r\nHost: bench\r\n\r\n"), []byte(want), times}
}

func post(path, header, body, want string, times int) job {
	return job{
		fmt.Appendf(nil, "POST /v1/%s HTTP/1.1\r\nHost: bench\r\n%sContent-Length: %d\r\n\r\n%s", path, header, len(body), body),
		[]byte(want), times,
	}
}

func jobs(count int, each func(number int) job) (all []job) {
	for number := range count {
		all = append(all, each(number+1))
	}
	return all
}

// supply gives jobs until it gives nil.
type supply func() *job

func timed(d time.Duration, next supply) supply {
	var over atomic.Bool
	time.AfterFunc(d, func() { over.Store(true) })
	return func() *job {
		if over.Load() {
			return nil
		}
		return next()
	}
}

func uniform(from []job) supply { return func() *job { return &from[rand.IntN(len(from))] } }

func zipf(from []job) supply {
	ranks, drawn := rand.NewZipf(rand.New(rand.NewPCG(1, 1)), 1.1, 1, uint64(len(from)-1)), make([]*job, 1<<17)
	for i := range drawn {
		drawn[i] = &from[ranks.Uint64()]
	}
	return func() *job { return drawn[rand.IntN(len(drawn))] }
}

func eachOnce(from []job) supply {
	var taken atomic.Int64
	return func() *job {
		if i := int(taken.Add(1)); i <= len(from) {
			return &from[i-1]
		}
		return nil
	}
}

// hammer sends the jobs over many connections, and checks each reply.
func hammer(b *testing.B, url string, next supply) (perSecond, p99 float64) {
	took := make([][]float64, connections)
	began := time.Now()
	var wg sync.WaitGroup
	for i := range connections {
		wg.Go(func() {
			conn, err := new(net.Dialer).DialContext(b.Context(), "tcp", strings.TrimPrefix(url, "http://"))
			if !assert.NoError(b, err) {
				return
			}
			defer conn.Close()
			var reply fasthttp.Response
			for replies, j := bufio.NewReaderSize(conn, 16<<10), next(); j != nil; j = next() {
				sent := time.Now()
				if _, err = conn.Write(j.request); err == nil {
					err = reply.Read(replies)
				}
				if err != nil || reply.StatusCode() >= fasthttp.StatusInternalServerError || bytes.Count(reply.Body(), j.want) != j.times {
					b.Errorf("%.60q: %v %.200s", j.request, err, reply.Body())
					return
				}
				took[i] = append(took[i], time.Since(sent).Seconds()*1000)
			}
		})
	}
	wg.Wait()
	require.False(b, b.Failed())
	elapsed, all := time.Since(began), slices.Concat(took...)
	return float64(len(all)) / elapsed.Seconds(), percentile(all, 0.99)
}
