package store_test

import (
	"context"
	"fmt"
	"log/slog"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"freshet/internal/config"
	"freshet/internal/framelog"
	"freshet/internal/health"
	"freshet/internal/position"
	"freshet/internal/protocol"
	"freshet/internal/servers"
	"freshet/internal/store"
	"freshet/internal/testbed"
	"freshet/internal/view"
	"freshet/projector"
)

const simulatedSteps, quickSeeds = 300, 60

// simulation runs real projectors and the real store, one step at a time, so that a seed decides everything.
type simulation struct {
	t      *testing.T
	random *rand.Rand
	redis  *servers.Redis
	door   *testbed.Proxy
	// projecting goes through the door, where replies get lost.
	direct, projecting *store.Store

	timelines  []*timeline
	ingests    [2]ingestAt
	log        [][]byte
	oldest     int
	projectors [2]*steppedProjector
	loads      []*simulatedLoad
	saved      map[string]string
	clock      time.Time

	// process is nil in a simulation of Redis alone.
	process *apiProcess

	trace  []string
	served int
}

type ingestAt struct {
	timeline *timeline
	at       int
}

type simulatedLoad struct {
	view     *view.View
	key      int
	timeline *timeline
	lease    *store.Lease
	lo       int
	loaded   *view.Loaded
}

// steppedProjector is the log of one projector, which gets records only when the simulation says so.
type steppedProjector struct {
	framelog.Log
	s       *simulation
	offset  int
	waiting chan struct{}
	batches chan []framelog.Record
	stop    func()
}

func (p *steppedProjector) Share(ctx context.Context, _ func(error), work framelog.ShardFunc) error {
	work(ctx, 0, func(offset int64) (framelog.Reader, error) {
		if p.offset = int(offset); p.offset < p.s.oldest || p.offset > len(p.s.log) {
			p.offset = max(p.s.oldest, len(p.s.log)-1)
		}
		return p, nil
	})
	return ctx.Err()
}

func (p *steppedProjector) Next(ctx context.Context) ([]framelog.Record, error) {
	p.waiting <- struct{}{}
	select {
	case records := <-p.batches:
		return records, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (*steppedProjector) Done(int64) {}

func (*steppedProjector) Close() {}

func (s *simulation) startProjector(number int) {
	if old := s.projectors[number]; old != nil {
		old.stop()
	}
	ctx, cancel := context.WithCancel(s.t.Context())
	ended, quiet := make(chan struct{}), slog.New(slog.DiscardHandler)
	p := &steppedProjector{s: s, waiting: make(chan struct{}), batches: make(chan []framelog.Record), stop: func() { cancel(); <-ended }}
	go func() {
		defer close(ended)
		projector.Projector{
			Frames: p, Store: s.projecting, Board: health.NewBoard(quiet), Log: quiet, Registry: prometheus.NewRegistry(),
		}.Run(ctx)
	}()
	<-p.waiting
	s.projectors[number] = p
}

func (s *simulation) project(p *steppedProjector, loseReply bool) {
	var records []framelog.Record
	for most := 1 + s.random.IntN(4); len(records) < most && p.offset < len(s.log); p.offset++ {
		records = append(records, framelog.Record{Data: s.log[p.offset], Offset: int64(p.offset)})
	}
	if len(records) == 0 {
		return
	}
	if loseReply {
		s.door.LoseReply("evalsha")
	}
	p.batches <- records
	<-p.waiting
}

func (s *simulation) source() *timeline { return s.timelines[len(s.timelines)-1] }

func (s *simulation) between(low, high int) int { return low + s.random.IntN(high-low+1) }

func (s *simulation) publish(in *ingestAt, covered ...string) {
	to := s.between(in.at, in.timeline.logged())
	if s.random.IntN(2) == 0 {
		to = in.timeline.logged()
	}
	s.log, in.at = append(s.log, in.timeline.frame(in.at, to, covered)), to
}

func (s *simulation) beginLoad() {
	l := &simulatedLoad{view: views[s.random.IntN(3)/2], key: s.random.IntN(modelKeys), timeline: s.source(), lo: -1}
	l.lease = store.NewLease(l.view, keyOf(l.key), l.timeline.id)
	snapshot, err := s.direct.Read(s.t.Context(), l.view, keyOf(l.key), l.view.Window())
	require.NoError(s.t, err)
	lifetime := time.Hour
	if snapshot.Entry != nil && s.random.IntN(4) == 0 { // it runs out at once
		lifetime = 0
	}
	grant, err := s.direct.Acquire(s.t.Context(), l.lease, store.Need{Seen: snapshot.Entry, Short: s.random.IntN(2) == 0}, lifetime)
	require.NoError(s.t, err)
	if grant == store.Granted {
		s.loads = append(s.loads, l)
	}
}

// advanceLoad reads lo, then the rows, then installs. A load that stays in the list is installed again later.
func (s *simulation) advanceLoad() {
	if len(s.loads) == 0 {
		return
	}
	i := s.random.IntN(len(s.loads))
	switch l := s.loads[i]; {
	case l.lo < 0:
		l.lo = l.timeline.visible
	case l.loaded == nil:
		at := s.between(l.lo, l.timeline.visible)
		s.clock = s.clock.Add(time.Millisecond)
		l.loaded = l.timeline.load(l.view, l.key, l.lo, at, s.between(at, l.timeline.logged()), s.clock)
	default:
		_, err := s.direct.Install(s.t.Context(), l.lease, l.loaded, time.Time{})
		require.NoError(s.t, err)
		if s.random.IntN(4) > 0 {
			s.loads = slices.Delete(s.loads, i, i+1)
		}
	}
}

func (s *simulation) keys(pattern string) []string {
	return slices.Sorted(slices.Values(s.redis.Client.Keys(s.t.Context(), pattern).Val()))
}

func (s *simulation) evict(pattern string) {
	if keys := s.keys(pattern); len(keys) > 0 {
		require.NoError(s.t, s.redis.Client.Del(s.t.Context(), keys[s.random.IntN(len(keys))]).Err())
	}
}

func (s *simulation) save() {
	s.saved = map[string]string{}
	for _, key := range s.keys("*") {
		s.saved[key] = s.redis.Client.Dump(s.t.Context(), key).Val()
	}
}

func (s *simulation) rollBack() {
	require.NoError(s.t, s.redis.Client.FlushDB(s.t.Context()).Err())
	for key, value := range s.saved {
		require.NoError(s.t, s.redis.Client.Restore(s.t.Context(), key, 0, value).Err())
	}
}

// failOver loses the last commits, so that the same positions then mean other rows.
func (s *simulation) failOver() {
	kept := s.between(max(0, s.source().logged()-3), s.source().logged())
	s.timelines = append(s.timelines, &timeline{
		position.Timeline(fmt.Sprint("t", len(s.timelines))), slices.Clone(s.source().commits[:kept+1]), kept,
	})
	s.ingests[0] = ingestAt{s.source(), kept}
}

type event struct {
	name   string
	weight int
	happen func()
}

func (s *simulation) events() []event {
	restart := func(in *ingestAt, earliest int) {
		*in = ingestAt{s.source(), s.between(max(0, earliest), s.source().logged())}
	}
	return []event{
		{"commit", 60, func() { s.source().write(s.random) }},
		{"commits show", 50, func() {
			s.source().visible = s.between((s.source().visible+s.source().logged()+1)/2, s.source().logged())
		}},
		{"frame", 45, func() { s.publish(&s.ingests[0], group.ID, list.ID) }},
		{"project", 50, func() { s.project(s.projectors[0], false) }},
		{"lease", 30, s.beginLoad},
		{"load", 90, s.advanceLoad},
		{"project, and lose the reply", 2, func() { s.project(s.projectors[0], true) }},
		{"zombie projects", 8, func() { s.project(s.projectors[1], false) }},
		{"projector restarts", 3, func() { s.startProjector(s.random.IntN(2)) }},
		{"zombie's frame", 4, func() { s.publish(&s.ingests[1], group.ID, list.ID) }},
		{"frame without a view", 1, func() { s.publish(&s.ingests[0], views[s.random.IntN(2)].ID) }},
		{"ingest restarts", 4, func() { restart(&s.ingests[s.random.IntN(2)], s.source().logged()-4) }},
		{"Kafka loses frames", 2, func() { s.oldest = len(s.log); s.startProjector(0) }},
		{"entry evicted", 6, func() { s.evict("*@*") }},
		{"state evicted", 1, func() { s.evict("*:state") }},
		{"view dropped", 1, func() { require.NoError(s.t, s.direct.DropView(s.t.Context(), 0, views[s.random.IntN(2)].ID)) }},
		{"Redis saves", 4, s.save},
		{"Redis rolls back", 3, s.rollBack},
		{"truncate", 1, func() { s.source().truncate() }},
		{"MySQL fails over", 1, s.failOver},
	}
}

// check requires of every entry that would be served that it is the key at a moment within its bounds.
func (s *simulation) check() error {
	for _, v := range views {
		for key := range modelKeys {
			snapshot, err := s.direct.Read(s.t.Context(), v, keyOf(key), v.Window())
			require.NoError(s.t, err)
			evidence := snapshot.Evidence()
			if !mayAnswer(evidence) {
				continue
			}
			s.served++
			if err := s.judge("the entry", v, key, snapshot.Entry.Rows, evidence); err != nil {
				return err
			}
			if s.process != nil {
				s.process.offer(v, key, snapshot)
			}
		}
	}
	if s.process != nil {
		return s.process.step()
	}
	return nil
}

// mayAnswer is for the least demanding read.
func mayAnswer(evidence protocol.Evidence) bool {
	return protocol.Decide(&evidence, &protocol.Demand{Timeline: evidence.Timeline, MaxAge: math.MaxInt64}).Reason == protocol.Accepted
}

// judge holds rows against what MySQL had in the span that their evidence claims.
func (s *simulation) judge(what string, v *view.View, key int, got view.Rows, evidence protocol.Evidence) error {
	earliest, latest := evidence.Span()
	history := s.timelines[slices.IndexFunc(s.timelines, func(t *timeline) bool { return t.id == evidence.Timeline })]
	for at := earliest; at <= latest; at++ {
		want := history.rows(v, key, int(at))
		if !got.Complete {
			want = want[:min(len(want), len(got.Rows))]
		}
		if slices.Equal(want, got.Rows) {
			return nil
		}
	}
	return fmt.Errorf("%s of %s/%d is %v between %d and %d, where MySQL had %v",
		what, v.Name, key, got, earliest, latest, history.rows(v, key, int(earliest)))
}

func openStore(t *testing.T, settings config.Redis) *store.Store {
	st, err := store.Open(&config.Config{Name: "s", Shards: 1, Redis: settings})
	require.NoError(t, err)
	t.Cleanup(st.Close)
	return st
}

// newSimulator returns a function that runs one seed. With no rules for an API process, it simulates none.
func newSimulator(t *testing.T, rules *processRules) func(seed uint64) (*simulation, error) {
	redis := testbed.StartRedis(t)
	door := testbed.NewProxy(t, redis.Addr)
	direct, projecting := openStore(t, config.Redis{URL: redis.URL()}), openStore(t, config.Redis{URL: "redis://" + door.Addr})
	mirror := openStore(t, config.Redis{URL: redis.URL() + "/1"})
	return func(seed uint64) (*simulation, error) {
		require.NoError(t, redis.Client.FlushAll(t.Context()).Err())
		first := &timeline{id: "t0", commits: []commit{{rows: map[int]modelRow{}}}}
		s := &simulation{
			t: t, random: rand.New(rand.NewPCG(seed, 0)), redis: redis, door: door, direct: direct, projecting: projecting,
			timelines: []*timeline{first}, ingests: [2]ingestAt{{first, 0}, {first, 0}}, clock: time.Unix(1, 0),
		}
		if rules != nil {
			s.process = newAPIProcess(s, seed, mirror, *rules)
		}
		for number := range s.projectors {
			s.startProjector(number)
			defer func() { s.projectors[number].stop() }()
		}
		var choices []event
		for _, e := range s.events() {
			choices = append(choices, slices.Repeat([]event{e}, e.weight)...)
		}
		for step := range simulatedSteps {
			e := choices[s.random.IntN(len(choices))]
			s.trace = append(s.trace, e.name)
			e.happen()
			if err := s.check(); err != nil {
				return s, fmt.Errorf("FRESHET_SEED=%d fails at step %d: %w; the last steps were: %s", seed, step, err,
					strings.Join(s.trace[max(0, step-30):], ", "))
			}
		}
		return s, nil
	}
}

func TestSimulation(t *testing.T) {
	first := testbed.Seed(t)
	simulate, seeds := newSimulator(t, &processRules{}), testbed.Scale[uint64](quickSeeds, 3000)
	served, pages, absences := 0, 0, 0
	for seed := first; seed < first+seeds; seed++ {
		s, err := simulate(seed)
		require.NoError(t, err)
		served += s.served
		pages += s.process.pagesServed
		absences += s.process.absencesServed
	}
	t.Log(served, "entries,", pages, "pages and", absences, "absent keys were judged in", seeds*simulatedSteps, "steps")
	assert.Greater(t, served, int(seeds)*simulatedSteps/4, "an empty cache would prove nothing")
	assert.Greater(t, pages, int(seeds)*simulatedSteps/10)
	assert.Greater(t, absences, int(seeds))
}

func TestSimulationCatchesABrokenRule(t *testing.T) {
	for name, change := range map[string][2]string{
		"fence":       {"if tonumber(lo) < lease.ver then", "if false then"},
		"epoch check": {"if not found or found ~= epoch then", "if not found or not epoch then"},
		"window rule": {"return h.complete == '1' or call('ZLEXCOUNT', key, '-', bound) > 0", "return true"},
		"gap reset":   {" or tonumber(from) > cursor then", " then"},
		"hiding":      {"if at <= h.hi and h.hidden == '0' then", "if false then"},
		"old frames":  {"if tonumber(to) < cursor then", "if false then"},
	} {
		t.Run(name, func(t *testing.T) {
			store.Break(t, change[0], change[1])
			requireAFailingSeed(t, nil, "the entry")
		})
	}
	t.Run("the Lua differs from the follower", func(t *testing.T) {
		store.Break(t, "elseif tonumber(state[4]) > tonumber(freshAt) then", "elseif false then")
		requireAFailingSeed(t, &processRules{}, "the follower")
	})
	for name, c := range map[string]struct {
		rules processRules
		fails string
	}{
		"adopting a page":   {processRules{adoptAnyPage: true}, "the page"},
		"a page's epoch":    {processRules{ignorePageEpoch: true}, "the page"},
		"adopting a filter": {processRules{adoptAnyFilter: true}, "the filter"},
		"a filter's epoch":  {processRules{ignoreFilterEpoch: true}, "the filter"},
	} {
		t.Run(name, func(t *testing.T) { requireAFailingSeed(t, &c.rules, c.fails) })
	}
}

// requireAFailingSeed tries the seeds that pass when nothing is broken.
func requireAFailingSeed(t *testing.T, rules *processRules, blamed string) {
	simulate := newSimulator(t, rules)
	for seed := uint64(1); seed <= quickSeeds; seed++ {
		if _, err := simulate(seed); err != nil {
			_, again := simulate(seed)
			require.EqualError(t, again, err.Error(), "a failing seed reproduces")
			require.ErrorContains(t, err, blamed)
			t.Logf("%.150s", err)
			return
		}
	}
	t.Fatal("no seed failed")
}
