package reader

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/singleflight"

	"freshet/internal/config"
	"freshet/internal/fill"
	"freshet/internal/follow"
	"freshet/internal/frame"
	"freshet/internal/health"
	"freshet/internal/position"
	"freshet/internal/source"
	"freshet/internal/store"
	"freshet/internal/view"
)

const maxStaleness = 5 * time.Second

var errDown = errors.New("down")

// world stands in for MySQL and Redis. As it starts, both are at position 10, and every key is cached and fresh.
// Each place gives a row that names it.
type world struct {
	*Reader
	view *view.View

	snapshot store.Snapshot
	redisErr error
	// onRead runs before each read of Redis.
	onRead func()

	filled           fill.Filled
	fillErr, loadErr error
	fills, loads     atomic.Int64
}

func rowsOf(place string) view.Rows {
	return view.Rows{Rows: []view.Row{view.Row("1 " + place)}, Complete: true}
}

func at(number position.Position) position.Token {
	return position.Token{Timeline: "t", Position: number}
}

func newWorld() *world {
	spec := &config.View{Kind: config.List}
	cfg := &config.Config{Shards: 1, MemoryMB: 1, MaxStaleness: maxStaleness, Views: map[string]*config.View{"v": spec}}
	cfg.Repair.Every = time.Hour
	w := &world{view: &view.View{Name: "v", ID: "v@1", Keep: 100, Spec: spec}, onRead: func() {}}
	w.Reader = New(Parts{
		Config: cfg, Catalog: view.NewCatalog(cfg, nil, nil), Follower: follow.New(1),
		Board: health.NewBoard(slog.New(slog.DiscardHandler)), Registry: prometheus.NewRegistry(),
	})
	w.views, w.positions, w.entries, w.Reader.loads = w, w, w, w
	w.keyOf = func(_ *view.View, _ context.Context, text string) (view.Key, error) {
		return view.Key{ID: text, Text: text}, nil
	}
	w.snapshot = store.Snapshot{Timeline: "t", Cursor: 10, FreshAt: time.Now(), Covered: true}
	w.snapshot.Entry = &store.Entry{Rows: rowsOf("redis"), Lo: 5, Hi: 5}
	w.filled.Loaded = &view.Loaded{Rows: rowsOf("fill"), Timeline: "t", Lo: 10, Hi: 10, At: time.Now()}
	return w
}

func (w *world) View(string) (*view.View, error)                                 { return w.view, nil }
func (*world) Identity() *source.Identity                                        { return &source.Identity{Timeline: "t"} }
func (*world) Barrier(context.Context) (position.Token, error)                   { return at(10), nil }
func (*world) Await(context.Context, position.Token) error                       { return nil }
func (*world) Limited(*view.View) context.Context                                { return context.Background() }
func (*world) Start(*view.View, view.Key, store.Need) <-chan singleflight.Result { return nil }

func (w *world) Read(context.Context, *view.View, view.Key, view.Page) (store.Snapshot, error) {
	w.onRead()
	return w.snapshot, w.redisErr
}

func (w *world) ReadPiece(_ context.Context, _ *view.View, _ view.Key, _ view.Page, _ int) (store.Snapshot, error) {
	w.onRead()
	return w.snapshot, w.redisErr
}

func (w *world) Fill(context.Context, *view.View, view.Key, store.Need) (fill.Filled, error) {
	w.fills.Add(1)
	return w.filled, w.fillErr
}

func (w *world) Load(*view.View, view.Key, view.Page) (*view.Loaded, error) {
	w.loads.Add(1)
	return &view.Loaded{Rows: rowsOf("load"), Timeline: "t", Lo: 10, Hi: 10, At: time.Now()}, w.loadErr
}

// get returns the outcome, the place that gave the row, and the token's position; or else the error.
func (w *world) get(request Request) string {
	request.View = "v"
	result, err := w.Get(context.Background(), &request)
	if err != nil {
		return err.Error()
	}
	defer result.Release()
	names := map[Outcome]string{MemoryHit: "memory"}
	name, special := names[result.Outcome]
	if !special {
		name = outcomes[result.Outcome].metricLabel
	}
	return fmt.Sprint(name, " ", result.Page.Rows[0].JSON(), " ", result.Token.Position)
}

func (w *world) follow(from, to position.Position, changes ...frame.Change) {
	next := frame.Frame{Timeline: "t", From: from, To: to, FreshAt: time.Now().UnixMilli(), Views: []string{"v@1"}, Changes: changes}
	w.parts.Follower.Advance(0, &next)
	w.memory.drops.trustedUntil.Store(new(time.Now().Add(time.Hour)))
}

func TestWhereAReadIsAnswered(t *testing.T) {
	uncached := func(w *world) { w.snapshot.Entry = nil }
	old := func(w *world) { w.snapshot.FreshAt = time.Now().Add(-2 * maxStaleness) }
	failing := func(w *world) { w.fillErr, w.loadErr = errDown, errDown }
	behind := func(w *world) { w.snapshot.Cursor = 9 }
	earlyLoad := func(w *world) { w.filled.Loaded.Lo = 9 }
	doubtfulLoad := func(w *world) { w.filled.Loaded.Doubtful, w.filled.Loaded.At = true, time.Now().Add(-time.Second) }
	type steps = []func(*world)
	for name, c := range map[string]struct {
		steps   steps
		request Request
		want    string
	}{
		"a hit":             {nil, Request{Strong: true}, "hit redis 10"},
		"a miss":            {steps{uncached}, Request{}, "miss fill 10"},
		"a silent pipeline": {steps{old}, Request{}, "stale fill 10"},
		"Redis is down": {steps{func(w *world) {
			w.snapshot, w.redisErr = store.Snapshot{}, errDown
		}}, Request{}, "bypass load 10"},
		"MySQL has restarted":     {steps{func(w *world) { w.snapshot.Timeline = "old" }}, Request{}, "bypass load 10"},
		"too few rows":            {steps{func(w *world) { w.snapshot.Entry.Complete = false }}, Request{}, "partial fill 10"},
		"behind, for a default":   {steps{behind}, Request{}, "hit redis 9"},
		"behind, for a token":     {steps{behind}, Request{Token: at(10)}, "behind load 10"},
		"a token past MySQL":      {nil, Request{Strong: true, Token: at(11)}, "behind load 10"},
		"no lease":                {steps{uncached, func(w *world) { w.fillErr = fill.ErrNoLease }}, Request{}, "miss load 10"},
		"others keep caching it":  {steps{uncached, func(w *world) { w.filled.Loaded = nil }}, Request{}, "miss load 10"},
		"a shared load is early":  {steps{uncached, earlyLoad}, Request{Strong: true}, "miss load 10"},
		"XA doubt, for a strong":  {steps{uncached, doubtfulLoad}, Request{Strong: true}, "miss load 10"},
		"XA doubt, for a default": {steps{uncached, doubtfulLoad}, Request{}, "miss fill 10"},
		"MySQL is down":           {steps{old, failing}, Request{}, "down"},
		"old rows are allowed":    {steps{old, failing}, Request{StaleIfError: time.Minute}, "stale_if_error redis 10"},
		"but not that old":        {steps{old, failing}, Request{StaleIfError: time.Second}, "down"},
		"nor with a token":        {steps{old, failing}, Request{StaleIfError: time.Minute, Token: at(1)}, "down"},
		"a limit out of range":    {nil, Request{Limit: 1001}, "limit must be from 1 to 1000"},
		"too many keys":           {nil, Request{Batch: make([]string, MaxKeys+1)}, ErrTooManyKeys.Error()},
		"a lookup that is not":    {nil, Request{Lookup: &Lookup{By: "x"}}, "this view has no lookups"},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld()
			for _, step := range c.steps {
				step(w)
			}
			assert.Equal(t, c.want, w.get(c.request))
			assert.LessOrEqual(t, w.fills.Load(), int64(mostFills))
			assert.Zero(t, w.readMemory.Lent())
		})
	}
}

func TestAReadWaitsForACacheThatIsAboutToCatchUp(t *testing.T) {
	w := newWorld()
	w.snapshot.Cursor = 7
	w.onRead = func() { w.snapshot.Cursor++ }
	assert.Equal(t, "hit redis 10", w.get(Request{Strong: true}))
	assert.Zero(t, w.loads.Load()+w.fills.Load())
}

func TestACancelledReadStopsWaitingAndIsNoFailure(t *testing.T) {
	w := newWorld()
	ctx, cancel := context.WithCancel(t.Context())
	w.snapshot.Cursor = 9
	w.onRead = cancel
	_, err := w.Get(ctx, &Request{View: "v", Strong: true})
	require.ErrorIs(t, err, context.Canceled)
	assert.Zero(t, w.loads.Load())

	require.True(t, w.readMemory.TryAcquire("others", readMemoryBytes))
	_, err = w.Get(ctx, &Request{View: "v", Batch: make([]string, MaxKeys)})
	require.ErrorIs(t, err, context.Canceled, "it would otherwise wait for memory")
}

func TestAPageInMemoryAnswersUntilItsKeyChanges(t *testing.T) {
	w := newWorld()
	w.follow(0, 10)
	key := Request{Key: "1"}
	assert.Equal(t, "hit redis 10", w.get(key))
	assert.Equal(t, "memory redis 10", w.get(key))
	assert.Equal(t, "hit redis 10", w.get(Request{Key: "1", Limit: 5}), "another page")

	w.follow(10, 11, frame.Change{At: 11, View: "v@1", Key: "2"})
	assert.Equal(t, "memory redis 11", w.get(Request{Key: "1", Token: at(11)}))

	w.follow(11, 12, frame.Change{At: 12, View: "v@1", Key: "1"})
	assert.Equal(t, "hit redis 10", w.get(key))
	assert.Equal(t, "hit redis 10", w.get(key), "an entry that is behind the follower is not kept")

	w.snapshot.Cursor = 12
	w.get(key)
	assert.Equal(t, "memory redis 12", w.get(key))
	w.follow(13, 14)
	assert.Equal(t, "hit redis 12", w.get(key), "after a gap in the log")
}

func TestALargeEntryThatKeepsChangingIsReadFromMySQL(t *testing.T) {
	w := newWorld()
	reads := 0
	w.onRead = func() {
		reads++
		w.snapshot.Entry = &store.Entry{Rows: view.Rows{Rows: []view.Row{"1 piece"}}, Cut: true, Version: fmt.Sprint(reads)}
	}
	assert.Equal(t, "bypass load 10", w.get(Request{}))
	assert.Equal(t, 2*(1+len(retryBytes)), reads, "two pieces for each attempt")
	assert.Zero(t, w.readMemory.Lent())
}

func TestABatchHasEachKeyOnceAndCountsUntilItIsReleased(t *testing.T) {
	w := newWorld()
	w.snapshot.Entry.Rows = rowsOf(strings.Repeat("x", 100_000))
	result, err := w.Get(t.Context(), &Request{View: "v", Batch: []string{"a", "b", "a"}})
	require.NoError(t, err)
	assert.Equal(t, []view.Key{{ID: "a", Text: "a"}, {ID: "b", Text: "b"}}, result.Keys)
	assert.Equal(t, Hit, result.Outcome)
	assert.Greater(t, w.readMemory.Lent(), 200_000)
	result.Release()
	assert.Zero(t, w.readMemory.Lent())
}

func TestOnlyEqualPagesHaveOneName(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	parts := []string{"", "1", "2", ":", "where", "where1:", "after", "limit", "&"}
	text := func() string { return parts[random.IntN(len(parts))] + parts[random.IntN(len(parts))] }
	pages := map[string]string{}
	for range 20_000 {
		request, after := Request{Limit: random.IntN(3) * 6}, "none"
		if random.IntN(2) == 0 {
			request.After = new(text())
			after = *request.After
		}
		for range random.IntN(3) {
			request.Where = append(request.Where, text())
		}
		page := fmt.Sprintf("%d %q %q", request.Limit, after, request.Where)
		if other, seen := pages[request.pageName()]; seen {
			require.Equal(t, other, page)
		}
		pages[request.pageName()] = page
	}
}

func TestMergedPagesLackNoRowBeforeTheirLast(t *testing.T) {
	random, v := rand.New(rand.NewPCG(2, 2)), newWorld().view
	for range 2000 {
		keys := make([][]view.Row, 2+random.IntN(3))
		var all []view.Row
		for rank := 99; rank > 80; rank-- {
			row, key := view.Row(fmt.Sprint(rank, " {}")), random.IntN(len(keys))
			all, keys[key] = append(all, row), append(keys[key], row)
		}
		var answers []Answer
		for _, rows := range keys {
			count := min(len(rows), 1+random.IntN(8))
			answers = append(answers, Answer{Page: view.Rows{Rows: slices.Clone(rows[:count]), Complete: count == len(rows)}})
		}
		merged := merge(v, answers)
		require.Equal(t, all[:len(merged.Rows)], merged.Rows)
		require.Equal(t, merged.Complete, len(merged.Rows) == len(all))
	}
}
