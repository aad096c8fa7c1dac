package ingest

import (
	"slices"
	"strings"
	"time"

	"freshet/internal/position"
	"freshet/internal/view"
)

const stillPrepared position.Position = 0

// xaLedger remembers the keys of prepared XA transactions, whose rows are logged before their outcome.
type xaLedger struct {
	prepared map[string]preparedXA
	keys     int
	// inherited were prepared before the stream began. Each has a position by which it had ended, or stillPrepared.
	inherited map[string]position.Position
	checkedAt time.Time
	// unwatched means that nobody followed the binlog up to the first event, so an inherited commit may be logged already.
	unwatched bool
}

type preparedXA struct {
	bindings *view.Bindings
	keys     []touch
}

func newXALedger() *xaLedger {
	return &xaLedger{prepared: map[string]preparedXA{}}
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
		if slices.Contains(resets, v.ID) {
			s.txn.reset(v, "xa")
		}
	}
	s.markSeen(s.xid) // the name was free again, so its last commit shows
}

func (s *stream) xaStatement(statement string) (ends bool, err error) {
	verb, xid, _ := strings.Cut(strings.TrimPrefix(statement, "XA "), " ")
	if verb == "END" {
		s.xid = xid
		return false, nil
	}
	delete(s.xa.inherited, xid)
	entry, known := s.xa.take(xid)
	if verb == "ROLLBACK" || known && len(entry.keys) == 0 && entry.bindings == s.bindings {
		return true, nil
	}
	if err := s.awaitXA(xid, entry); err != nil {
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
