package flashsale

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"freshet/internal/position"
	"freshet/internal/protocol"
	"freshet/internal/view"
)

const (
	// A sale whose row changes is put into Redis ahead of its first buyer, but not when thousands change at once.
	preparedAtOnce    = 20
	preparedPerSecond = 1
)

// news is what has happened to a sale.
type news int

const (
	// reservationsChanged may well be the settler's own doing, and termsChanged is not.
	reservationsChanged news = 1 << iota
	termsChanged
	// holdsReleased means that the sweeper has written to the sale, and holdsDue that it leaves the sale to do so.
	holdsReleased
	holdsDue
	// called means that a buyer needs the queue settled, or the counters vouched for.
	called
)

// settler settles the sales of the desks whose locks one connection holds. It ends with that connection.
type settler struct {
	*Sales
	ctx  context.Context
	pool *pool

	deskMu         sync.Mutex
	deskConnection *ledger
	aliveAt        atomic.Pointer[time.Time]
	claims         [desks]claim
	held           [desks]atomic.Bool
	tidiers        [desks]*tidier
	// holdsChanged tells the sweeper to look for the next expiry again.
	holdsChanged atomic.Bool
	preparations *rate.Limiter

	mu    sync.Mutex
	sales map[uint64]*sale
}

func newSettler(ctx context.Context, sales *Sales, connection *ledger) *settler {
	s := &settler{
		Sales: sales, ctx: ctx, deskConnection: connection, sales: map[uint64]*sale{},
		preparations: rate.NewLimiter(preparedPerSecond, preparedAtOnce),
	}
	s.pool = newPool(func(ctx context.Context) (*ledger, error) { return openLedger(ctx, s.db, s.Config.Sales) })
	for desk := range desks {
		s.claims[desk] = claim{lockName(s.Config.Sales, desk), connection.connectionID}
		s.tidiers[desk] = &tidier{settler: s, desk: desk, opened: map[uint64]bool{}}
	}
	return s
}

// notice never waits. It starts the sale's goroutine if the news cannot wait for the sale's next buyer.
func (s *settler) notice(id uint64, what news) {
	if what&reservationsChanged != 0 {
		s.holdsChanged.Store(true)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	target := s.sales[id]
	attended := target != nil && target.isAttended()
	var urgent bool
	switch what {
	case called, holdsDue:
		urgent = true
	case holdsReleased:
		urgent = attended
	case termsChanged:
		urgent = attended || s.preparations.Allow()
	}
	if target == nil && !urgent {
		return
	}
	if target == nil {
		target = &sale{settler: s, id: id, lane: slowLane, auditDue: true}
		s.sales[id] = target
	}
	target.unread |= what
	target.wanted = target.wanted || urgent
	if urgent && !target.running {
		target.running = true
		go target.run()
	}
}

// isAttended reports whether buyers may be relying on a sale's counters.
func (s *settler) isAttended(id uint64) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.sales[id] != nil && s.sales[id].isAttended()
}

// obstacleOr returns what keeps a sale, or one key of it, from being settled, or else the fallback.
func (s *settler) obstacleOr(id uint64, key string, fallback error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.sales[id] == nil {
		return fallback
	}
	return cmp.Or(s.sales[id].obstacle, s.sales[id].keyObstacles[key], fallback)
}

// dropIdleSales bounds the settler's memory to the sales that have been asked for lately.
func (s *settler) dropIdleSales() {
	s.mu.Lock()
	defer s.mu.Unlock()
	maps.DeleteFunc(s.sales, func(_ uint64, known *sale) bool { return !known.running && time.Since(known.stoppedAt) > closeAfter })
}

// watched is how far the log has been followed for one sale's rows.
type watched struct {
	// fresh means that the log would have shown each change. If it has missed some, an epoch differs.
	fresh  bool
	epochs [2]protocol.Epoch
	upTo   position.Position
}

func (s *settler) watchSale(id uint64) watched {
	w := watched{fresh: true}
	for i, name := range []string{view.SalesWatch, view.ReservationsWatch} {
		watch, err := s.Catalog.View(name)
		if err != nil {
			return watched{}
		}
		key, err := watch.ParseKey(fmt.Sprint(id))
		if err != nil {
			return watched{}
		}
		progress := s.Follower.Shards[key.Shard].Progress(watch.ID)
		w.epochs[i] = progress.Epoch
		w.fresh = w.fresh && s.isFresh(progress)
		w.upTo = max(w.upTo, progress.Cursor)
	}
	return w
}

// watchReservations is watchSale for the reservations of all sales. Epochs only grow, so their sum changes with any of them.
func (s *settler) watchReservations() (epochSum protocol.Epoch, fresh bool) {
	watch, err := s.Catalog.View(view.ReservationsWatch)
	if err != nil {
		return 0, false
	}
	for shard := range s.Follower.Shards {
		progress := s.Follower.Shards[shard].Progress(watch.ID)
		if !s.isFresh(progress) {
			return 0, false
		}
		epochSum += progress.Epoch
	}
	return epochSum, true
}

// isFresh reports whether the log would have shown any change that is older than max_staleness.
func (s *settler) isFresh(shard protocol.Progress) bool {
	evidence := shard.Evidence(protocol.Copy{}, shard.Epoch)
	demand := protocol.Demand{Timeline: s.Source.Identity().Timeline, Now: time.Now(), MaxAge: s.Config.MaxStaleness}
	return protocol.Decide(&evidence, &demand).Reason == protocol.Accepted
}
