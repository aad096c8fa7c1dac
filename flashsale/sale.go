package flashsale

import (
	"errors"
	"maps"
	"slices"
	"time"

	"freshet/flashsale/salestore"
	"freshet/internal/health"
)

const (
	// quickWithin is how soon a transaction must end for the sale's next one to count as quick.
	quickWithin = 100 * time.Millisecond
	// blockedAfter is how many failures in a row put a sale in the blocked lane.
	blockedAfter = 3

	firstRetryPause = 5 * time.Millisecond
	lastRetryPause  = time.Second
	// troubleAfter is how long a sale must keep failing for its buyers to get 503.
	troubleAfter = readyWait
	// giveUpAfter is how long a failing sale is tried again with nobody asking. The tidier finds what it leaves in the queue.
	giveUpAfter = 10 * time.Second
	// expiryRest is the pause before holds that MySQL would not release are tried again.
	expiryRest = 2 * time.Second

	// A sum that takes slowSum or more is worth sharing among more buyers, who get up to longestGather to arrive.
	slowSum       = 2 * time.Millisecond
	longestGather = 50 * time.Millisecond
	// The queue is looked at up to so many times meanwhile.
	gatherLooks      = 10
	leastGatherPause = 500 * time.Microsecond
)

// sale is what the settler knows of one sale. It has a goroutine of its own for as long as it has work,
// so that it waits for no other sale.
type sale struct {
	*settler
	id uint64

	// These are guarded by the settler's mutex.
	unread          news
	wanted, running bool
	stoppedAt       time.Time
	// obstacle is why the sale's buyers are kept waiting, if they are.
	obstacle error
	// keyObstacles is the same for single keys, whose rows MySQL has lately refused or had locked.
	keyObstacles map[string]error

	// The rest belongs to the sale's goroutine.
	turn    salestore.Turn
	backlog salestore.Backlog
	book
	lane             lane
	expiryDue        bool
	expiryRestsUntil time.Time
	// refusals counts the refused requests since the last rebuild.
	refusals    int
	failures    int
	failedSince time.Time
	wantedAt    time.Time
	// mayHaveChanged asks for an audit once MySQL has rested from the last, and auditDue for one now.
	mayHaveChanged, auditDue bool
	restUntil                time.Time
	// audited is what the log had told by the last audit. MySQL logs a commit before it shows,
	// so an audit can be early, and must then be repeated.
	audited      watched
	auditedEarly bool
}

// isAttended needs the settler's mutex. It errs on the long side of the time for which buyers accept the settler's word.
func (s *sale) isAttended() bool {
	return s.running || time.Since(s.stoppedAt) < attendedFor+renewAfter
}

func (s *sale) run() {
	more := false
	for s.takeNews(more) {
		err := recovering(s.step)
		if errors.Is(err, salestore.ErrTurnLost) || errors.Is(err, salestore.ErrSaleDamaged) {
			s.forget()
			err = recovering(s.step)
		}
		if err != nil {
			more = s.backOff(err)
			continue
		}
		s.failures = 0
		more = len(s.backlog.Queue) > 0 || s.expiryDue
	}
}

// takeNews reports whether there is work. If there is none, the goroutine must end.
func (s *sale) takeNews(more bool) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ctx.Err() != nil || !more && !s.wanted {
		s.running, s.stoppedAt = false, time.Now()
		if s.terms.Total < 0 {
			delete(s.sales, s.id)
		}
		return false
	}
	if s.wanted {
		s.wantedAt = time.Now()
	}
	s.mayHaveChanged = s.mayHaveChanged || s.unread&reservationsChanged != 0
	s.auditDue = s.auditDue || s.unread&(termsChanged|holdsReleased) != 0
	s.expiryDue = s.expiryDue || s.unread&holdsDue != 0 && time.Now().After(s.expiryRestsUntil)
	s.unread, s.wanted = 0, false
	return true
}

// forget makes the next step start from what Redis and MySQL have.
func (s *sale) forget() {
	s.turn, s.backlog, s.auditDue = salestore.Turn{}, salestore.Backlog{}, true
}

func (s *sale) setObstacle(err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.obstacle = err
}

func (s *sale) noteKeyObstacles(t *transaction) {
	for _, err := range t.refused {
		s.troubles.note(s.id, err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.keyObstacles == nil || len(s.keyObstacles) > rowsAtOnce {
		s.keyObstacles = map[string]error{}
	}
	maps.Copy(s.keyObstacles, t.refused)
	for key := range t.busy {
		s.keyObstacles[key] = errRowLocked
	}
}

// backOff pauses after a failure, and reports whether to try again unasked.
func (s *sale) backOff(err error) (again bool) {
	if s.ctx.Err() != nil {
		return false
	}
	s.setObstacle(err)
	if s.failures == 0 {
		s.failedSince = time.Now()
	}
	s.failures++
	s.lane = max(s.lane, slowLane)
	if s.failures >= blockedAfter || errors.Is(err, errGaveWay) {
		s.lane = blockedLane
	}
	hasBuyers := len(s.backlog.Queue) > 0
	_, panicked := errors.AsType[*health.Panic](err)
	if panicked || hasBuyers && time.Since(s.failedSince) > troubleAfter {
		s.troubles.note(s.id, err) // the buyers may be another process's, which does not know why they wait
	}
	if isConflict(err) {
		s.backlog = salestore.Backlog{} // nothing was written, so the counters are still right
	} else {
		s.forget()
	}
	const mostDoublings = 10
	_ = health.Pause(s.ctx, min(firstRetryPause<<min(s.failures, mostDoublings), lastRetryPause))
	return isConflict(err) && hasBuyers || time.Since(s.wantedAt) < giveUpAfter
}

// step vouches for the sale, and settles one batch.
func (s *sale) step() error {
	if !s.isAlive() {
		return errDeskLost
	}
	var err error
	if s.needsAudit() {
		err = s.audit()
	} else if len(s.backlog.Queue) == 0 {
		err = s.renewTrust(salestore.Settlement{})
	}
	if err != nil {
		return err
	}
	if s.terms.Total < 0 {
		s.expiryDue = false
		return nil
	}
	if len(s.backlog.Queue) == 0 && !s.expiryDue {
		if s.failures > 0 {
			s.setObstacle(nil)
		}
		return nil
	}
	t, err := s.commitBatch()
	if err != nil {
		return err
	}
	return s.publish(t)
}

// commitBatch returns nil if there turns out to be nothing to settle.
func (s *sale) commitBatch() (t *transaction, err error) {
	var due []salestore.Request
	err = s.useMySQL(func(l *ledger) (err error) {
		if s.expiryDue {
			due, err = l.dueHolds(s.ctx, s.id)
		}
		if err != nil || len(s.backlog.Queue)+len(due) == 0 {
			return err
		}
		// Waiting for the lock keeps a run of brief ones from starving the sale, and holds up nobody if the lane is empty.
		patient := s.lane == blockedLane && !s.pool.isWanted(blockedLane)
		t, err = s.settle(l, append(s.backlog.Queue, due...), patient)
		return err
	})
	if err == nil && slices.ContainsFunc(due, func(r salestore.Request) bool { return t.refused[r.Key] != nil }) {
		s.expiryRestsUntil = time.Now().Add(expiryRest)
	}
	s.expiryDue = err == nil && len(due) == rowsAtOnce && len(t.changed) > 0 // otherwise the sweeper says so again
	return t, err
}

// useMySQL chooses the lane of the sale's next work by how long this took.
func (s *sale) useMySQL(work func(*ledger) error) error {
	return s.pool.use(s.ctx, s.lane, func(l *ledger) error {
		began := time.Now()
		err := work(l)
		if err != nil {
			return err
		}
		s.lane = slowLane
		if time.Since(began) < quickWithin {
			s.lane = quickLane
		}
		return nil
	})
}

// publish tells Redis, and this process's buyers, what has been committed.
func (s *sale) publish(t *transaction) error {
	if t == nil {
		return nil
	}
	s.book = t.book
	if len(t.added) > 0 {
		s.holdsChanged.Store(true)
	}
	for _, written := range append(t.added, t.changed...) {
		s.metrics.settled.WithLabelValues(string(written.Status)).Inc()
	}
	s.metrics.overruled.Add(float64(t.overruled))
	if len(t.refused)+len(t.busy) > 0 {
		s.noteKeyObstacles(t)
	}
	s.refusals += len(t.refused)
	// Redis lists each key that it has allocated, and only a rebuild removes those that MySQL then refused.
	cluttered := int64(s.refusals) > max(rowsAtOnce, s.tally.rows)
	if t.surprised || cluttered || s.terms.Total < 0 {
		s.auditDue = true
		return s.rebuild()
	}
	s.setObstacle(nil)
	err := s.renewTrust(salestore.Settlement{Changed: t.reservations, Done: s.backlog.Done + int64(len(s.backlog.Queue))})
	c, found := s.counters.GetIfPresent(s.id)
	if found {
		c.announce(t.decided())
	}
	if err != nil || t.summing < slowSum {
		return err
	}
	return s.gather(len(t.added)+len(s.backlog.Queue), min(t.summing, longestGather))
}

// gather waits a moment for as many buyers as were there a moment ago. Otherwise the first to arrive would get a slow sum to itself.
func (s *sale) gather(buyers int, patience time.Duration) error {
	giveUpAt := time.Now().Add(patience)
	for buyers > 1 && len(s.backlog.Queue) < min(buyers, salestore.QueueAtOnce) && time.Now().Before(giveUpAt) {
		err := health.Pause(s.ctx, max(leastGatherPause, patience/gatherLooks))
		if err != nil {
			return err
		}
		err = s.renewTrust(salestore.Settlement{})
		if err != nil {
			return err
		}
	}
	return nil
}
