// Package flashsale sells scarce stock to a crowd. Redis turns the crowd away and queues the winners;
// MySQL is the judge, and one settler at a time writes each sale to it.
//
// A request goes from routes.go through its sale's counter (buyer.go, counter.go) to Redis. The counter calls the
// settler (calls.go, settler.go), which gives the sale a goroutine for as long as it has work (sale.go) and
// writes each batch in one transaction (settle.go). A sale that nobody asks for costs nothing.
package flashsale

import (
	"context"
	"database/sql"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/maypok86/otter/v2"
	"github.com/prometheus/client_golang/prometheus"

	"freshet/flashsale/salestore"
	"freshet/internal/config"
	"freshet/internal/follow"
	"freshet/internal/frame"
	"freshet/internal/health"
	"freshet/internal/source"
	"freshet/internal/view"
)

// MostConnections bounds what one process opens on sales.dsn. One stays open, to hold the desks or to wait for them.
// The others belong to a process that settles, and close within two seconds of their last use.
const MostConnections = 4

const (
	standbyConnections = 1

	desks = salestore.Desks
	// keptCounters bounds the sales that a process remembers for their buyers.
	keptCounters = 4096
	// leastTrust is the least time for which the settler's word on a sale holds.
	leastTrust = 3 * time.Second
)

var watches = map[string]news{view.SalesWatch: termsChanged, view.ReservationsWatch: reservationsChanged}

// Sales serves buyers, and settles the sales of each desk whose lock it gets.
type Sales struct {
	Config   *config.Config
	Source   *source.Source
	Catalog  *view.Catalog
	Store    *salestore.Store
	Follower *follow.Follower
	Board    *health.Board
	Registry prometheus.Registerer
	// Reserve is told how many more connections the process may open, or with a negative number how many fewer.
	Reserve func(connections int)

	db        *sql.DB
	metrics   *metrics
	counters  *otter.Cache[uint64, *counter]
	directory *directory
	callers   [desks][]*caller
	troubles  *troubles
	// settler holds nil while MySQL cannot be reached.
	settler *atomic.Pointer[settler]
	// redisAnsweredAt holds nil until the first answer.
	redisAnsweredAt *atomic.Pointer[time.Time]
}

// Open connects to nothing yet. It must come before the follower runs.
func (s Sales) Open() (_ *Sales, err error) {
	s.db, err = source.OpenWriter(s.Config)
	if err != nil {
		return nil, err
	}
	s.db.SetMaxOpenConns(MostConnections)
	s.metrics = newMetrics(s.Registry)
	s.settler = new(atomic.Pointer[settler])
	s.redisAnsweredAt = new(atomic.Pointer[time.Time])
	s.directory = newDirectory(s.settler)
	s.troubles = newTroubles(s.Board)
	for desk := range desks {
		for _, line := range s.Store.CallLines(desk) {
			s.callers[desk] = append(s.callers[desk], newCaller(line))
		}
	}
	s.Follower.Subscribe(s.changed)
	s.counters = otter.Must(&otter.Options[uint64, *counter]{MaximumSize: keptCounters})
	return &s, nil
}

func (s *Sales) changed(change *frame.Change) {
	what := watches[view.NameOf(change.View)]
	if what == 0 {
		return
	}
	id, err := strconv.ParseUint(change.Key, 10, 64)
	if err != nil {
		return
	}
	if settler := s.settlerOf(id); settler != nil {
		settler.notice(id, what)
	}
}

// settlerOf is nil unless this process settles the sale.
func (s *Sales) settlerOf(id uint64) *settler {
	settler := s.settler.Load()
	if settler == nil || !settler.held[id%desks].Load() {
		return nil
	}
	return settler
}

func (s *Sales) trustFor() time.Duration { return max(leastTrust, s.Config.MaxStaleness) }

// Run returns when ctx ends. It has no bearing on readiness: any process can settle for the others, and reads need none.
func (s *Sales) Run(ctx context.Context) {
	defer s.db.Close()
	var wg sync.WaitGroup
	defer wg.Wait()
	for _, callers := range s.callers {
		for _, c := range callers {
			wg.Go(func() { c.run(ctx) })
		}
	}
	for _, line := range s.Store.CallLines(0) {
		wg.Go(func() { s.pingRedis(ctx, line) })
	}
	s.Reserve(standbyConnections)
	s.Board.Note(desksPart, nil)
	_ = s.Board.Retry(ctx, desksPart, func() error {
		return explain(recovering(func() error { return s.settle(ctx) }))
	})
}

// recovering turns a panic into an error, so that one sale cannot end the process.
func recovering(work func() error) (err error) {
	defer health.CatchPanic(&err)
	return work()
}

// Check tries sales.dsn on the tables, and changes nothing.
func Check(ctx context.Context, cfg *config.Config) error {
	db, err := source.OpenWriter(cfg)
	if err != nil {
		return err
	}
	defer db.Close()
	l, err := openLedger(ctx, db, cfg.Sales)
	if err != nil {
		return explain(err)
	}
	defer l.close()
	err = l.checkColumns(ctx, cfg.Sales)
	if err != nil {
		return explain(err)
	}
	return explain(l.exec(ctx, "BEGIN; SELECT 1 FROM "+l.sales+" LIMIT 0 FOR UPDATE;"+
		" INSERT INTO "+l.reserved+" ("+reservationColumns+") SELECT "+reservationColumns+" FROM "+l.reserved+" WHERE FALSE;"+
		" UPDATE "+l.reserved+" SET status = status WHERE FALSE; ROLLBACK"))
}
