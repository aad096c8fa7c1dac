package flashsale

import (
	"context"
	"errors"
	"time"

	"freshet/flashsale/salestore"
	"freshet/internal/health"
)

const (
	desksPart = "sales desks"
	// claimEvery is how often a process shows that it is alive, and tries for the desks that it lacks.
	claimEvery = 200 * time.Millisecond
	// cutOffAfter is how long a process keeps its desks with no answer from Redis.
	cutOffAfter = 2 * time.Second
)

var errCutOff = &health.Problem{
	Cause:   "this process cannot use Redis, so it leaves the sales to the others",
	Fix:     "mend its way to Redis; it then takes its turn again",
	Passing: true,
}

var errDeskLost = errors.New("this process may have lost the sale's desk")

// settle holds whichever desks it can get, until the connection that has their locks fails, or Redis is out of reach.
func (s *Sales) settle(ctx context.Context) error {
	connection, err := openLedger(ctx, s.db, s.Config.Sales)
	if err != nil {
		return err
	}
	defer connection.close()
	err = errors.Join(connection.checkColumns(ctx, s.Config.Sales), connection.requireWritable(ctx))
	if err != nil {
		return err
	}

	ctx, stop := context.WithCancel(ctx)
	settler := newSettler(ctx, s, connection)
	s.settler.Store(settler)
	defer func() {
		s.settler.Store(nil)
		stop()
		settler.pool.close()
		s.metrics.desks.Set(0)
		if settler.hasDesks() {
			s.Reserve(standbyConnections - MostConnections)
		}
		settler.deskMu.Lock() // waits for whoever has the connection
		defer settler.deskMu.Unlock()
		settler.deskConnection = nil
	}()
	sweeper := &sweeper{settler: settler, refusing: map[uint64]bool{}}
	go settler.repeat(sweepEvery, sweeper.sweep)
	for {
		err = settler.useDeskConnection(settler.claimDesks)
		if err != nil {
			return err
		}
		s.Board.Report(desksPart, nil)
		settler.pool.closeUnused()
		err = health.Pause(ctx, claimEvery)
		if err != nil {
			return err
		}
	}
}

// useDeskConnection is for brief statements that wait for no row lock.
func (s *settler) useDeskConnection(use func(*ledger) error) error {
	s.deskMu.Lock()
	defer s.deskMu.Unlock()
	if s.deskConnection == nil {
		return errDeskLost
	}
	return recovering(func() error { return use(s.deskConnection) })
}

func (s *settler) claimDesks(l *ledger) error {
	asked := time.Now()
	err := l.requireWritable(s.ctx)
	if err != nil {
		return err
	}
	s.aliveAt.Store(&asked)
	if !s.reachesRedis() {
		if s.hasDesks() {
			return errCutOff
		}
		return nil
	}
	for desk := range desks {
		if s.held[desk].Load() {
			continue
		}
		var locked bool
		err = l.query(s.ctx, "SELECT GET_LOCK(?, 0) <=> 1", []any{s.claims[desk].lockName}, nil, &locked)
		if err != nil {
			return err
		}
		if locked {
			s.openDesk(desk)
		}
	}
	return nil
}

func (s *settler) hasDesks() bool { return s.salesOfHeldDesks() != "" }

func (s *settler) openDesk(desk int) {
	if !s.hasDesks() {
		s.Reserve(MostConnections - standbyConnections)
	}
	s.held[desk].Store(true)
	s.holdsChanged.Store(true)
	s.metrics.desks.Inc()
	for _, line := range s.Store.CallLines(desk) {
		go s.listen(line)
	}
	go s.repeat(tidyEvery, s.tidiers[desk].tidy)
}

// pingRedis runs for each line of one desk. On a Cluster those are far apart, so one node that hangs cuts nobody off.
func (s *Sales) pingRedis(ctx context.Context, line salestore.CallLine) {
	for ctx.Err() == nil {
		if line.Ping(ctx) == nil {
			s.redisAnsweredAt.Store(new(time.Now()))
		}
		_ = health.Pause(ctx, claimEvery)
	}
}

func (s *Sales) reachesRedis() bool {
	at := s.redisAnsweredAt.Load()
	return at != nil && time.Since(*at) < cutOffAfter
}

// isAlive reports whether MySQL has answered so recently that it cannot have given the desks away for silence.
func (s *settler) isAlive() bool {
	at := s.aliveAt.Load()
	return s.ctx.Err() == nil && at != nil && time.Since(*at) < silenceLimit
}

// repeat runs a chore until the settler ends. A chore that fails is simply due again.
func (s *settler) repeat(interval time.Duration, chore func() error) {
	for health.Pause(s.ctx, interval) == nil {
		_ = recovering(chore)
	}
}
