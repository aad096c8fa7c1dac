package flashsale

import (
	"errors"
	"fmt"
	"time"

	"freshet/flashsale/salestore"
)

const (
	// Audits on a mere doubt are a second apart, and take at most a twentieth of the time.
	leastAuditRest  = time.Second
	auditRestFactor = 20
)

// renewTrust gives Redis the settler's word that the counters are current, and fetches the queue.
func (s *sale) renewTrust(news salestore.Settlement) (err error) {
	news.TrustFor, news.Terms, news.Ledger = s.trustFor(), s.terms, s.summary()
	s.backlog, err = s.Store.SettleSale(s.ctx, s.id, &s.turn, news)
	return err
}

// summary tells apart any two moments of one sale, since reservations are only added and only move on.
func (s *sale) summary() string { return fmt.Sprint(s.terms.Total >= 0, s.tally) }

func (s *sale) needsAudit() bool {
	if s.auditDue {
		return true
	}
	if time.Now().Before(s.restUntil) {
		return false
	}
	return s.auditedEarly || s.isInDoubt(s.watchSale(s.id))
}

func (s *sale) isInDoubt(now watched) bool {
	return s.mayHaveChanged || !now.fresh || now.epochs != s.audited.epochs
}

// audit compares what Redis has been told with what MySQL has, and rebuilds the counters if they differ.
// It asks Redis before MySQL, so that a settler which has lost its desk fails before it vouches.
func (s *sale) audit() error {
	if now := s.watchSale(s.id); s.auditDue || s.isInDoubt(now) {
		s.audited = now
	}
	s.auditedEarly = !s.Source.Shows(s.ctx, s.audited.upTo)
	s.auditDue = true // until it has succeeded
	backlog, err := s.Store.SettleSale(s.ctx, s.id, &s.turn, salestore.Settlement{})
	if errors.Is(err, salestore.ErrSaleDamaged) {
		s.turn = salestore.Turn{}
		backlog, err = s.Store.SettleSale(s.ctx, s.id, &s.turn, salestore.Settlement{Rebuild: true})
	}
	if err != nil {
		return err
	}
	s.tidiers[s.id%desks].add(s.id)
	err = s.useMySQL(func(l *ledger) error {
		began := time.Now()
		read, err := l.read(s.ctx, s.id, s.claims[s.id%desks])
		if err != nil {
			return err
		}
		s.book = read
		s.restUntil = time.Now().Add(max(leastAuditRest, auditRestFactor*time.Since(began)))
		return nil
	})
	if err != nil {
		return err
	}
	if backlog.Ledger == s.summary() {
		err = s.renewTrust(salestore.Settlement{})
	} else {
		err = s.rebuild()
	}
	if err == nil {
		s.mayHaveChanged, s.auditDue = false, false
	}
	return err
}

// rebuild copies the sale to Redis a page at a time, and gives its connection back between pages.
func (s *sale) rebuild() error {
	news := salestore.Settlement{Rebuild: true}
	if s.terms.Total < 0 {
		return s.renewTrust(news)
	}
	s.metrics.rebuilds.Inc()
	s.refusals = 0
	s.setObstacle(errRebuilding)
	began, after := time.Now(), ""
	for {
		err := s.pool.use(s.ctx, slowLane, func(l *ledger) (err error) {
			news.Changed, err = l.reservations(s.ctx, s.id, after)
			return err
		})
		if err != nil {
			return err
		}
		if len(news.Changed) < rowsAtOnce {
			s.setObstacle(nil)
			return s.renewTrust(news)
		}
		_, err = s.Store.SettleSale(s.ctx, s.id, &s.turn, news)
		if err != nil {
			return err
		}
		if time.Since(began) > troubleAfter {
			s.troubles.note(s.id, errRebuilding)
		}
		after = news.Changed[len(news.Changed)-1].Key
		news = salestore.Settlement{}
	}
}
