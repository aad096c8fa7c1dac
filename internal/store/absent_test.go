package store_test

import (
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"freshet/flashsale/salestore"
	"freshet/internal/config"
	"freshet/internal/coordination"
	"freshet/internal/frame"
	"freshet/internal/position"
	"freshet/internal/servers"
	"freshet/internal/store"
	"freshet/internal/testbed"
	"freshet/internal/view"
)

var totals = &view.View{Name: "totals", ID: "totals@1", Keep: 100, Spec: &config.View{Kind: config.Query, TTL: config.TTL(time.Hour)}}

const noTotals = `1 {"count":0}`

// firstShard does to shard 0 of a store what projectors and readers would.
type firstShard struct {
	t      *testing.T
	store  *store.Store
	cursor position.Position
	// freshAt is in milliseconds.
	freshAt int64
}

// tryFrame applies one transaction.
func (s *firstShard) tryFrame(changes ...frame.Change) error {
	next := frame.Frame{Timeline: "t", From: s.cursor, To: s.cursor + 1, Views: []string{list.ID, totals.ID}, Changes: changes}
	next.FreshAt = s.freshAt
	for i := range changes {
		changes[i].At = next.To
	}
	_, err := s.store.Apply(s.t.Context(), 0, &next, store.Step{Next: -1})
	if err == nil {
		s.cursor++
	}
	return err
}

func (s *firstShard) frame(changes ...frame.Change) {
	testbed.Eventually(s.t, func() error { return s.tryFrame(changes...) })
}

func (s *firstShard) load(v *view.View, key int, need store.Need, rows ...view.Row) {
	lease := store.NewLease(v, keyOf(key), "t")
	loaded := view.Loaded{
		Rows: view.Rows{Rows: rows, Complete: true}, Unfounded: len(rows) == 1 && rows[0] == noTotals,
		Timeline: "t", Lo: s.cursor, Hi: s.cursor, At: time.Now(),
	}
	testbed.Eventually(s.t, func() error {
		_, err := s.store.Acquire(s.t.Context(), lease, need, time.Hour)
		return err
	})
	installed, err := s.store.Install(s.t.Context(), lease, &loaded, time.Time{})
	require.NoError(s.t, err)
	require.True(s.t, installed)
}

// read returns nil for a miss. Like a reader, it asks for a lease on an entry that is due.
func (s *firstShard) read(v *view.View, key int) *store.Entry {
	var found []store.Inspection
	testbed.Eventually(s.t, func() (err error) {
		found, err = s.store.Inspect(s.t.Context(), []store.Place{store.PlaceOf(v, keyOf(key))}, true)
		return err
	})
	entry := found[0].Entry
	if entry != nil && !entry.RenewAt.IsZero() && time.Now().After(entry.RenewAt) {
		grant, err := s.store.Acquire(s.t.Context(), store.NewLease(v, keyOf(key), "t"), store.Need{Seen: entry}, time.Hour)
		require.NoError(s.t, err)
		require.Equal(s.t, store.Present, grant, "it needs no load")
	}
	return entry
}

// With 1,024 shards, each has the least room for absent keys.
const roomOfAShard = 32

func newSmallShard(t *testing.T) (*firstShard, *servers.Redis) {
	server := testbed.StartRedis(t)
	st, err := store.Open(&config.Config{Name: "s", Shards: 1024, Redis: config.Redis{URL: server.URL()}})
	require.NoError(t, err)
	t.Cleanup(st.Close)
	shard := &firstShard{t: t, store: st}
	shard.frame()
	return shard, server
}

func lifeLeft(t *testing.T, server *servers.Redis, v *view.View, key int) time.Duration {
	names := server.Client.Keys(t.Context(), fmt.Sprint("*:", v.ID, ":", key)).Val()
	require.Len(t, names, 1)
	return server.Client.PTTL(t.Context(), names[0]).Val()
}

func TestACrawlerDisplacesNothingThatIsRead(t *testing.T) {
	t.Parallel()
	const hot, present, warmed, grown, firstCrawled, crawled = 1, 2, 3, 4, 100, 5 * roomOfAShard
	shard, server := newSmallShard(t)
	for v, nothing := range map[*view.View][]view.Row{list: nil, totals: {noTotals}} {
		shard.load(v, hot, store.Need{}, nothing...)
		require.NotNil(t, shard.read(v, hot))
		shard.load(v, present, store.Need{}, `1 {"sum":"0.05","count":0}`)
		shard.load(v, warmed, store.Need{Exists: true}, nothing...)
		lasting := []int{hot, present, warmed}
		if v == list {
			shard.load(v, grown, store.Need{})
			shard.frame(frame.Change{View: v.ID, Key: keyOf(grown).ID, After: frame.Image("1 {}")})
			lasting = append(lasting, grown)
		}
		entries := func() int { return len(server.Client.Keys(t.Context(), "*:"+v.ID+":*").Val()) }

		for key := firstCrawled; key < firstCrawled+crawled; key++ {
			shard.load(v, key, store.Need{}, nothing...)
		}
		assert.Equal(t, len(lasting)+roomOfAShard, entries(), v.Name)
		assert.InDelta(t, 30, lifeLeft(t, server, v, firstCrawled+crawled-1).Seconds(), 30, "a minute at most")
		for _, key := range lasting {
			require.NotNil(t, shard.read(v, key), "%s/%d", v.Name, key)
			if v.Spec.TTL == config.Never {
				assert.Negative(t, lifeLeft(t, server, v, key))
			} else {
				assert.Greater(t, lifeLeft(t, server, v, key), 50*time.Minute)
			}
		}

		for key := 10 * firstCrawled; key < 10*firstCrawled+crawled; key++ {
			shard.load(v, key, store.Need{}, nothing...)
			require.NotNil(t, shard.read(v, key))
		}
		assert.LessOrEqual(t, entries(), len(lasting)+2*roomOfAShard, "a crawler that reads each key twice is bounded too")
		assert.NotNil(t, shard.read(v, present))
	}
}

func TestAnEmptiedListDoesNotStayForGood(t *testing.T) {
	t.Parallel()
	shard, server := newSmallShard(t)
	shard.load(list, 1, store.Need{}, "2 {}", "1 {}")
	shard.frame(frame.Change{View: list.ID, Key: "1", Before: frame.Image("1 {}")})
	assert.Negative(t, lifeLeft(t, server, list, 1))
	shard.frame(frame.Change{View: list.ID, Key: "1", Before: frame.Image("2 {}")})
	assert.Positive(t, lifeLeft(t, server, list, 1))
	require.NotNil(t, shard.read(list, 1))
	assert.Negative(t, lifeLeft(t, server, list, 1), "unless it is read")
}

func TestLeftoversAreClearedOnceNothingUsesThem(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	shard, server := newSmallShard(t)
	shard.load(list, 1, store.Need{})
	earlier := &firstShard{t: t, store: openStore(t, config.Redis{URL: server.URL()})} // with one shard
	earlier.frame()
	earlier.load(list, 1, store.Need{}, "1 {}")
	ownTag := strings.TrimSuffix(server.Client.Keys(ctx, "*/1024.*:state").Val()[0], "state")
	left := []string{"s:v1:filters:gone", "s:v1:job:warm:gone", ownTag + "absent-kept/gone", "s:v1:sale:7"}
	for _, name := range append([]string{"s:v1:filters:list", "s:v1:job:warm:", "s:v1:unknown", "other:v1:{0/2.0}:state"}, left...) {
		require.NoError(t, server.Client.HSet(ctx, name, "used_at", 1).Err())
	}
	require.NoError(t, server.Client.HSet(ctx, "s:v1:sale:8", "used_at", time.Now().UnixMilli()).Err())
	cleared := func(by *firstShard) (names []string) {
		before := server.Client.Keys(ctx, "*").Val()
		found, next, err := by.store.Scan(ctx, "")
		require.NoError(t, err)
		require.Empty(t, next)
		require.NoError(t, by.store.Leftovers(salestore.New(by.store.Redis).RemoveIfAbandoned).Clear(ctx, found.Others))
		for _, name := range before {
			if server.Client.Exists(ctx, name).Val() == 0 {
				names = append(names, name)
			}
		}
		return names
	}
	_, err := coordination.New(earlier.store.Redis).NewCandidate(1, "plan").Lead(ctx, 0)
	require.NoError(t, err)

	neverRun, err := store.Open(&config.Config{Name: "s", Shards: 3, Redis: config.Redis{URL: server.URL()}})
	require.NoError(t, err)
	defer neverRun.Close()
	assert.Empty(t, cleared(&firstShard{store: neverRun}), "by a configuration that has never run")

	var frames sync.WaitGroup
	var stopped atomic.Bool
	frames.Go(func() {
		for !stopped.Load() {
			earlier.freshAt++
			assert.NoError(t, earlier.tryFrame())
		}
	})
	assert.ElementsMatch(t, left, cleared(shard), "while both configurations run")
	stopped.Store(true)
	frames.Wait()

	shard.freshAt = earlier.freshAt + time.Minute.Milliseconds()
	shard.frame()
	assert.ElementsMatch(t, []string{"s:v1:ingest:1", "s:v1:{0/1.0}:state", "s:v1:{0/1.0}:list@1:1"}, cleared(shard))
}
