package ingest

import (
	"slices"
	"time"

	"freshet/internal/health"
	"freshet/internal/position"
	"freshet/internal/view"
)

// MariaDB logs an XA commit before it shows, and outside its commit order, so a load past that position can lack it.
// Only XA RECOVER tells when it shows, and a name that stays there may also be a later transaction's.

const (
	// xaPatience is how long every view waits for an XA commit to show. After that only its own views pay.
	xaPatience = time.Second
	// inheritedCheckEvery keeps a transaction that stays prepared from costing a query for each other one.
	inheritedCheckEvery = 100 * time.Millisecond
)

// unseenCommit is an XA commit that was passed on before it surely showed. Until it does, frames leave its views out,
// so their reads come from MySQL.
type unseenCommit struct {
	bindings *view.Bindings
	viewIDs  map[string]bool
}

// awaitXA holds the stream until a commit shows, or else notes it as unseen.
func (s *stream) awaitXA(xid string, entry preparedXA) error {
	if !s.identity.MariaDB() {
		return nil
	}
	deadline := time.Now().Add(xaPatience)
	for {
		prepared, err := s.Source.PreparedXA(s.ctx)
		if err != nil || !slices.Contains(prepared, xid) {
			return err
		}
		if time.Now().After(deadline) {
			s.noteUnseen(xid, entry)
			return nil
		}
		if err := health.Pause(s.ctx, time.Millisecond); err != nil {
			return err
		}
	}
}

func (s *stream) noteUnseen(xid string, entry preparedXA) {
	commit := unseenCommit{bindings: entry.bindings, viewIDs: map[string]bool{}}
	for _, key := range entry.keys {
		commit.viewIDs[key.view.ID] = true
	}
	if len(s.unseen) == 0 {
		s.unseen = map[string]unseenCommit{}
		s.out.holdResumePoint()
	}
	s.unseen[xid] = commit
	s.alarm("an XA commit may be logged but does not show yet, so its views are read from MySQL until the transaction ends", "xid", xid)
}

func (c unseenCommit) mayChange(viewID string, current *view.Bindings) bool {
	return c.bindings != current || c.viewIDs[viewID]
}

// coveredViews are those whose entries the frames keep right.
func (s *stream) coveredViews() []string {
	covered := s.bindings.IDs
	for _, commit := range s.unseen {
		covered = slices.DeleteFunc(slices.Clone(covered), func(id string) bool { return commit.mayChange(id, s.bindings) })
	}
	return covered
}

// markSeen lets a commit's views be cached again, from empty.
func (s *stream) markSeen(xid string) {
	commit, found := s.unseen[xid]
	if !found {
		return
	}
	for _, v := range s.bindings.Views {
		if commit.mayChange(v.ID, s.bindings) {
			s.txn.reset(v, "xa")
		}
	}
	delete(s.unseen, xid)
	if len(s.unseen) == 0 {
		s.out.releaseResumePoint()
	}
}

// inheritXA notes what is prepared when this process takes the lead. Its commit may lie before the first event.
func (s *stream) inheritXA() error {
	if !s.identity.MariaDB() {
		return nil
	}
	if s.xa.inherited == nil {
		prepared, err := s.Source.PreparedXA(s.ctx)
		if err != nil {
			return err
		}
		s.xa.inherited = map[string]position.Position{}
		for _, xid := range prepared {
			s.xa.inherited[xid] = stillPrepared
		}
	}
	if s.xa.unwatched {
		for xid := range s.xa.inherited {
			s.noteUnseen(xid, preparedXA{})
		}
		s.out.views = s.coveredViews() // nothing is being published yet
	}
	return nil
}

// settleXA empties the views of commits that have come to show.
func (s *stream) settleXA() error {
	checkInherited := len(s.xa.inherited) > 0 && time.Since(s.xa.checkedAt) > inheritedCheckEvery
	if len(s.unseen) == 0 && !checkInherited {
		return nil
	}
	prepared, err := s.Source.PreparedXA(s.ctx)
	if err != nil {
		return err
	}
	for xid := range s.unseen {
		if !slices.Contains(prepared, xid) {
			s.markSeen(xid)
		}
	}
	s.xa.checkedAt = time.Now()
	return s.settleInherited(prepared)
}

// settleInherited empties every view if an inherited transaction has ended, and the stream has not shown how.
func (s *stream) settleInherited(prepared []string) error {
	for xid, endedBy := range s.xa.inherited {
		if endedBy == stillPrepared {
			if slices.Contains(prepared, xid) {
				continue
			}
			now, err := s.Source.Now(s.ctx)
			if err != nil {
				return err
			}
			endedBy = position.Of(now.Logged)
			s.xa.inherited[xid] = endedBy
		}
		if endedBy <= s.out.at {
			s.resetAll("xa")
			delete(s.xa.inherited, xid)
		}
	}
	return nil
}
