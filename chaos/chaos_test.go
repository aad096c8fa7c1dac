// Package chaos breaks real processes and servers under load, and holds every read against the
// history of commits. `make chaos` runs it at full size; docs/consistency.md has the method.
package chaos

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/klauspost/compress/zstd"
	"github.com/stretchr/testify/require"
	"golang.org/x/time/rate"

	"freshet/internal/servers"
	"freshet/internal/shop"
	"freshet/internal/testbed"
)

func TestMain(m *testing.M) {
	if role := os.Getenv(usualRole); role != "" {
		serveUsual(role)
	}
	testbed.Main(m)
}

const (
	shards         = 8
	readers        = 48
	readsPerSecond = 21_000
)

// run is one deployment with its workload.
type run struct {
	t      *testing.T
	random *rand.Rand
	began  time.Time
	bed    *testbed.Bed
	doors  []*testbed.Proxy
	// veteran has every role and is never killed, so it shows any leak. The others have one role each.
	veteran, ingest, projector, api *testbed.Node
	deleter, usualReader            *servers.Process

	// writing is locked to pause the writers.
	writing         sync.RWMutex
	histories       [keys]history
	commits, probed atomic.Int64
	freshet, usual  tally

	sale atomic.Pointer[sale]
	sold int

	fault atomic.Pointer[string]
	tidy  func()

	recordMu sync.Mutex
	records  *zstd.Encoder
}

func (r *run) now() time.Duration { return time.Since(r.began) }

func (r *run) record(format string, args ...any) {
	r.recordMu.Lock()
	defer r.recordMu.Unlock()
	fmt.Fprintf(r.records, format, args...)
}

// keepRecords leaves the record of every commit and read, and the logs, behind if the run fails.
func (r *run) keepRecords() {
	dir, err := os.MkdirTemp("", "freshet-chaos-")
	require.NoError(r.t, err)
	file, err := os.Create(filepath.Join(dir, "history.tsv.zst"))
	require.NoError(r.t, err)
	r.records, err = zstd.NewWriter(file, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(1))
	require.NoError(r.t, err)
	r.t.Cleanup(func() {
		_, _ = r.records.Close(), file.Close()
		if !r.t.Failed() {
			_ = os.RemoveAll(dir)
			return
		}
		for name, n := range map[string]*testbed.Node{"veteran": r.veteran, "ingest": r.ingest, "projector": r.projector, "api": r.api} {
			_ = os.WriteFile(filepath.Join(dir, name+".log"), []byte(n.Log()), 0o600)
		}
		r.t.Log("the history and the logs are in", dir)
	})
}

func (r *run) newDoor() *testbed.Proxy {
	r.doors = append(r.doors, testbed.NewProxy(r.t, r.bed.MySQL.Addr))
	return r.doors[len(r.doors)-1]
}

func deploy(t *testing.T) *run {
	topology := []testbed.Topology{testbed.Sentinel, testbed.Cluster}[testbed.Seed(t)%2]
	b := testbed.New(t, testbed.OwnMySQL(testbed.Durable...), testbed.OwnBrokers(servers.KafkaSetup{Brokers: 3}),
		testbed.OwnRedisGroup(testbed.RedisGroup{Topology: topology}))
	b.Settings["views"], b.Settings["shards"], b.Settings["max_staleness"], b.Settings["repair"] = views, fmt.Sprint(shards),
		maxStaleness.String(), "{every: 1m}"
	b.Exec(shop.Schema + schema + fmt.Sprintf("; INSERT INTO items SELECT n DIV 20 * 100 + n %% 20, n DIV 20 * 2 + n %% 2, n %% 7, "+
		"0 FROM %s WHERE n DIV 20 DIV %d %% 4 < 3", shop.Numbers(10*keys-1), writers))
	r := &run{t: t, random: testbed.Random(t, 0), began: time.Now(), bed: b}
	spawn := func(roles string) *testbed.Node {
		door := r.newDoor()
		b.Sell(door.Addr, "1h")
		return b.With("mysql", fmt.Sprintf("{dsn: %q}", b.DSN(door.Addr))).Spawn("run", "--roles", roles, "--log-level", "debug")
	}
	delete(b.Settings, "memory_mb")
	r.veteran = spawn("ingest,projector,api,repair").Ready()
	b.Settings["memory_mb"] = "0" // so that its readers always meet Redis
	r.ingest, r.projector, r.api = spawn("ingest"), spawn("projector"), spawn("api")
	r.deleter, r.usualReader = r.startUsual("deleter"), r.startUsual("reader")
	r.fault.Store(new("no fault"))
	r.keepRecords()
	r.replaceAll(b.DB, "items", func() {})
	testbed.Eventually(t, r.hitsAreBack)
	return r
}

func (r *run) startLoad() (stop func()) {
	ctx, cancel := context.WithCancel(r.t.Context())
	var wg sync.WaitGroup
	for writer := range writers {
		wg.Go(func() { r.write(ctx, writer) })
	}
	for buyer := range buyers {
		wg.Go(func() { r.buy(ctx, buyer) })
	}
	pace := func(perSecond rate.Limit) *rate.Limiter { return rate.NewLimiter(perSecond, 25*readsAtOnce) }
	paces, usualPace := [2]*rate.Limiter{pace(readsPerSecond * 5 / 6), pace(readsPerSecond / 6)}, pace(readsPerSecond/60)
	for reader := range readers {
		links, own, random := r.links(), reader%2, testbed.Random(r.t, uint64(200+reader))
		switch {
		case reader < 2:
			usual := &link{name: "usual", addr: r.usualReader.Addr, tally: &r.usual}
			wg.Go(func() { r.readByDefault(ctx, usual, random, usualPace, func(*rand.Rand) page { return newest }) })
		case reader < 10:
			wg.Go(func() { r.readStrongly(ctx, links[own], links[1-own], random) })
		default:
			wg.Go(func() { r.readByDefault(ctx, links[own], random, paces[own], anyPage) })
		}
	}
	return func() { cancel(); wg.Wait() }
}

func TestChaos(t *testing.T) {
	r := deploy(t)
	stop := r.startLoad()
	defer stop()
	kinds := slices.DeleteFunc(r.faults(), func(f fault) bool { return !strings.Contains(f.name, os.Getenv("FRESHET_FAULT")) })
	require.NotEmpty(t, kinds, "FRESHET_FAULT names no fault")
	target := testbed.Scale(target{faults: len(kinds), reads: 100_000}, target{
		faults: 200, reads: 10_000_000, soak: 20 * time.Minute, recovery: 10 * time.Second,
	})
	var outcomes []outcome
	for began := time.Now(); len(outcomes) < target.faults || sum(&r.freshet.answered) < target.reads || time.Since(began) < target.soak; {
		if len(outcomes)%len(kinds) == 0 {
			r.random.Shuffle(len(kinds), func(i, j int) { kinds[i], kinds[j] = kinds[j], kinds[i] })
		}
		outcomes = append(outcomes, r.suffer(kinds[len(outcomes)%len(kinds)]))
	}
	stop()
	r.judge(target, outcomes)
}

func (r *run) suffer(f fault) outcome {
	r.fault.Store(&f.name)
	r.record("fault\t%d\t%s\n", r.now(), f.name)
	began, reads := time.Now(), sum(&r.freshet.answered)
	r.tidy = func() {}
	r.openSale()
	f.inject()
	ended := time.Now()
	slow := rate.Sometimes{Interval: time.Second}
	testbed.Eventually(r.t, func() error {
		err := r.hitsAreBack()
		if err != nil && time.Since(ended) > 7*time.Second {
			slow.Do(func() { r.t.Log("still no hits:", err) })
		}
		return err
	})
	result := outcome{fault: f.name, recovery: time.Since(ended)}
	r.tidy()
	r.closeSale()
	testbed.Until(r.t, "reads have met the aftermath", func() bool { return sum(&r.freshet.answered) > reads+readsPerSecond/3 })
	result.megabytes, result.goroutines = r.veteran.Metric("process_resident_memory_bytes")/1e6, r.veteran.Metric("go_goroutines")
	r.t.Logf("%s %-36s lasted %4.1fs, hits back after %4.1fs; %d reads, %.0f MB, %.0f goroutines", began.Format(time.TimeOnly), f.name,
		ended.Sub(began).Seconds(), result.recovery.Seconds(), sum(&r.freshet.answered), result.megabytes, result.goroutines)
	return result
}
