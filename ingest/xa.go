package ingest

import (
	"slices"
	"strings"
	"time"

	"freshet/internal/health"
	"freshet/internal/view"
)

// xaPatience is how long to wait for MariaDB to show an XA commit, if its name may be in use again.
const xaPatience = time.Second

// xaLedger remembers the keys of prepared XA transactions, whose rows are logged before their outcome.
type xaLedger struct {
	prepared map[string]preparedXA
	keys     int
	// unsettled are commits that were passed on before they were surely visible.
	unsettled map[string]bool
}

type preparedXA struct {
	bindings *view.Bindings
	keys     []touch
}

func newXALedger() *xaLedger {
	return &xaLedger{prepared: map[string]preparedXA{}, unsettled: map[string]bool{}}
}

func (l *xaLedger) take(xid string) (preparedXA, bool) {
	entry, known := l.prepared[xid]
	delete(l.prepared, xid)
	if known {
		l.keys -= len(entry.keys) + 1
	}
	return entry, known
}

// prepare moves the transaction's keys to the ledger. If it cannot, its commit resets every view.
func (s *stream) prepare() {
	s.xa.take(s.xid)
	entry := preparedXA{bindings: s.bindings}
	var resets []string
	for _, shard := range s.txn.touched {
		s.txn.keepKeys(shard)
		entry.keys, resets = append(entry.keys, s.txn.shards[shard].keys...), append(resets, s.txn.shards[shard].resets...)
	}
	if len(resets) == 0 && s.xa.keys+len(entry.keys) < transactionKeys {
		s.xa.prepared[s.xid], s.xa.keys = entry, s.xa.keys+len(entry.keys)+1
	}
	s.txn.clear()
	for _, v := range s.bindings.Views {
		if slices.Contains(resets, v.ID) || s.xa.unsettled[s.xid] { // the name is free again, so its last commit is visible
			s.txn.reset(v, "xa")
		}
	}
	delete(s.xa.unsettled, s.xid)
}

func (s *stream) xaStatement(statement string) (ends bool, err error) {
	verb, xid, _ := strings.Cut(strings.TrimPrefix(statement, "XA "), " ")
	switch verb {
	case "END":
		s.xid = xid
		return false, nil
	case "ROLLBACK":
		s.xa.take(xid)
		return true, nil
	}
	entry, known := s.xa.take(xid)
	if known && len(entry.keys) == 0 && entry.bindings == s.bindings {
		return true, nil
	}
	if err := s.awaitXA(xid); err != nil {
		return false, err
	}
	if !known || entry.bindings != s.bindings {
		s.resetAll("xa")
	}
	s.txn.forced = s.identity.MariaDB() // where even a load past this position can lack the commit
	for _, key := range entry.keys {
		s.txn.invalidate(key)
	}
	return true, nil
}

// awaitXA holds the stream until MariaDB shows a commit, which it logs first and outside its commit order.
func (s *stream) awaitXA(xid string) error {
	for began := time.Now(); s.identity.MariaDB(); {
		waiting, err := s.Source.Prepared(s.ctx, xid)
		if err != nil || !waiting {
			return err
		}
		if time.Since(began) > xaPatience {
			now, err := s.Source.Barrier(s.ctx)
			if err != nil {
				return err
			}
			if now.Position > s.txn.at {
				s.xa.unsettled[xid] = true
				return nil
			}
		}
		if err := health.Pause(s.ctx, time.Millisecond); err != nil {
			return err
		}
	}
	return nil
}

func (s *stream) settleXA() error {
	for xid := range s.xa.unsettled {
		waiting, err := s.Source.Prepared(s.ctx, xid)
		if err != nil {
			return err
		}
		if !waiting {
			s.resetAll("xa")
			delete(s.xa.unsettled, xid)
		}
	}
	return nil
}
