package owner

import (
	"cmp"
	"context"
	"sync"
	"sync/atomic"
	"time"

	"freshet/internal/config"
	"freshet/internal/framelog"
	"freshet/internal/health"
	"freshet/internal/source"
	"freshet/internal/store"
)

// Part is the guard's name on the health board.
const Part = "name"

const (
	renewEvery = 200 * time.Millisecond
	// settleFor is how long a new claim waits. If Redis has just been emptied, an older one is back by then.
	settleFor = 500 * time.Millisecond
	// An owner is silent after so long. A process that has seen its own address change servers needs less proof.
	silentAfter, silentAfterSwitch = 3 * time.Second, time.Second
	// patience is how long an owner can stay alive in a failover, until each of its processes has noticed.
	patience = 2 * silentAfter
	// recheckEvery is how often a caller that waits for a verdict looks for it.
	recheckEvery = 10 * time.Millisecond
)

var errSwitching = &health.Problem{
	Cause: "MySQL has restarted or failed over", Fix: "none: the cache is used again within a few seconds", Passing: true,
}

// standing is what a process may do.
type standing struct {
	// refusal bars both Redis and Kafka. The next two bar one each, whose record has not been read yet.
	refusal, redisUnread, kafkaUnread *health.Problem
	// run is the server's that was judged, and from is when a new claim has settled.
	run  string
	from time.Time
	// claim is what frames carry.
	claim string
}

// Guard keeps a process from Redis and Kafka unless the name belongs to its database.
type Guard struct {
	name   string
	source *source.Source
	store  *store.Store
	// topic is nil without Kafka.
	topic *topic
	self  claimant
	// connects is false in a process that goes by its configuration alone, and runs is false in a command.
	connects, runs bool
	standing       atomic.Pointer[standing]

	// stored is the last record that Redis had, and held the last under which this process was accepted.
	stored, held *record
	rivalSince   time.Time
	// tainted means that Redis may hold something of another database.
	tainted bool
}

// NewGuard restricts nothing until Enforce.
func NewGuard(cfg *config.Config, src *source.Source, cache *store.Store, kafka *framelog.Kafka) *Guard {
	g := &Guard{name: cfg.Name, source: src, store: cache, self: claimantOf(cfg)}
	if kafka != nil {
		g.topic = &topic{kafka: kafka}
	}
	g.standing.Store(&standing{})
	return g
}

// Enforce bars Redis and Kafka until Run or Verify has accepted the process. It must come before the store is shared.
func (g *Guard) Enforce(connects bool) {
	g.connects = connects
	g.standing.Store(&standing{refusal: health.Starting})
	g.store.Redis.Restrict(func() (time.Time, *health.Problem) {
		now := g.standing.Load()
		return now.from, cmp.Or(g.refusalOf(now), now.redisUnread)
	})
}

func (g *Guard) refusalOf(now *standing) *health.Problem {
	if now.refusal == nil && now.run != "" && now.run != g.source.OriginRun() {
		return errSwitching
	}
	return now.refusal
}

// Refusal is nil unless the name belongs to another database.
func (g *Guard) Refusal() error {
	if refusal := g.standing.Load().refusal; refusal != nil && !refusal.Passing {
		return refusal
	}
	return nil
}

// Await returns once a process that is starting has been judged, or a server that could tell is down. It fails with a refusal.
func (g *Guard) Await(ctx context.Context) error {
	for {
		refusal := g.standing.Load().refusal
		switch {
		case refusal != nil && !refusal.Passing:
			return refusal
		case refusal == nil, refusal != health.Starting && !g.connects: // only another process can end that wait
			return nil
		}
		pause := recheckEvery
		if g.connects && !g.source.Origin().Answering { // nothing watches the source yet
			_ = g.source.FindOrigin(ctx)
			pause = renewEvery
		}
		if err := health.Pause(ctx, pause); err != nil {
			return err
		}
	}
}

// Run claims the name, and judges the process again and again, until ctx ends.
func (g *Guard) Run(ctx context.Context, board *health.Board) {
	var wg sync.WaitGroup
	defer wg.Wait()
	g.runs = true
	if g.topic != nil {
		g.topic.read(ctx)
		wg.Go(func() { g.topic.watch(ctx, func() bool { return g.kafkaRefusal() == nil }) })
	}
	for g.connects && g.source.OriginRun() == "" {
		if health.Pause(ctx, recheckEvery) != nil {
			return
		}
	}
	board.Poll(ctx, Part, renewEvery, func(ctx context.Context) error {
		g.renew(ctx)
		if refusal := g.standing.Load().refusal; refusal != nil && (!refusal.Passing || !g.connects) {
			return refusal
		}
		return nil
	})
}

func (g *Guard) claimant() claimant {
	c := g.self
	c.acceptedBefore = g.held != nil
	if g.connects {
		c.Origin = g.source.Origin()
	}
	return c
}
