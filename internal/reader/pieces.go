package reader

import (
	"context"
	"errors"
	"math"
	"sync"

	"freshet/internal/column"
	"freshet/internal/health"
	"freshet/internal/store"
	"freshet/internal/view"
)

// A large entry is read in pieces, so that Redis never buffers it whole, and a filter keeps only the rows that match.
// Every piece must be of one version of the entry. The page is then just what one read would have given.

// errEntryChanged means that the rest of an entry could not be had as it was.
var errEntryChanged = errors.New("the entry changed between two pieces")

// retryBytes are the first pieces of the further attempts at an entry that changes under a read.
// A page that fits in the first piece cannot change under it.
var retryBytes = []int{store.LaterPieceBytes, 4 << 20, view.MaxBytes}

// collected is a page, and whether the entry had enough rows for it.
type collected struct {
	rows   view.Rows
	enough bool
}

// collect reads the rest of a page whose first piece is in the entry.
func (r *Reader) collect(ctx context.Context, t *task, key view.Key, first *store.Entry, into *room) (page collected, err error) {
	defer health.CatchPanic(&err)
	var matching view.Rows
	held := 0
	defer func() { into.giveBack(held - page.rows.Size()) }()

	everyMatch, rest := t.page, t.page
	everyMatch.Limit = math.MaxInt
	for piece := first; ; {
		held += piece.Size()
		err := into.take(piece.Size())
		if err != nil {
			return collected{}, err
		}
		more, _, err := t.view.Take(everyMatch, piece.Rows)
		if err != nil {
			return collected{}, err
		}
		unwanted := piece.Size() - more.Size()
		into.giveBack(unwanted)
		held -= unwanted

		matching = view.Rows{Rows: append(matching.Rows, more.Rows...), Complete: more.Complete}
		if !piece.Cut || len(matching.Rows) > t.page.Limit || held >= view.MaxBytes {
			break
		}
		rest.Limit = t.page.Limit - len(matching.Rows)
		piece, err = r.nextPiece(ctx, t.view, key, &rest, piece)
		if err != nil {
			return collected{}, err
		}
	}
	page.rows, page.enough, err = t.view.Take(view.Page{Limit: t.page.Limit}, matching)
	return page, err
}

// nextPiece moves rest past the previous piece.
func (r *Reader) nextPiece(ctx context.Context, v *view.View, key view.Key, rest *view.Page, previous *store.Entry) (*store.Entry, error) {
	if rows := previous.Rows.Rows; len(rows) > 0 {
		last := column.Rank(rows[len(rows)-1].SortKey())
		if last == "" || last == rest.After { // a malformed row, which would be read for ever
			return nil, errEntryChanged
		}
		rest.After = last
	}
	snapshot, err := r.entries.ReadPiece(ctx, v, key, *rest, store.LaterPieceBytes)
	if err != nil || snapshot.Entry == nil || snapshot.Entry.Version != previous.Version {
		return nil, errEntryChanged
	}
	return snapshot.Entry, nil
}

// sharedPages lets requests for the same page of the same version of an entry read it once, and hold it once.
type sharedPages struct {
	mu    sync.Mutex
	pages map[pageID]*sharedPage
}

type pageID struct{ viewID, keyID, pageName, version string }

type sharedPage struct {
	ready chan struct{}
	collected
	err error

	room    *room
	readers int
}

// collectShared is collect for a request that reads one key. The request's room then holds only its use of the page.
func (r *Reader) collectShared(ctx context.Context, t *task, key view.Key, first *store.Entry) (collected, error) {
	if t.room.leavePage != nil { // of a version that has changed since
		t.room.leavePage()
	}
	id := pageID{t.view.ID, key.ID, t.pageName, first.Version}
	page, isNew := r.shared.join(id, t.room)
	t.room.leavePage = func() { r.shared.leave(id, page) }
	if isNew {
		page.collected, page.err = r.collect(context.WithoutCancel(ctx), t, key, first, page.room) // others wait for it too
		if page.err == nil {
			page.room.shrink()
		} else {
			r.shared.forget(id, page)
		}
		close(page.ready)
	}
	t.room.shrink()
	select {
	case <-page.ready:
	case <-ctx.Done():
		return collected{}, ctx.Err()
	}
	if errors.Is(page.err, errNoRoom) {
		t.room.wanted = page.room.wanted
	}
	return page.collected, page.err
}

func (s *sharedPages) join(id pageID, from *room) (page *sharedPage, isNew bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	page = s.pages[id]
	isNew = page == nil
	if isNew {
		page = &sharedPage{ready: make(chan struct{}), room: from.handOver()}
		s.pages[id] = page
	}
	page.readers++
	return page, isNew
}

// forget keeps further requests from joining a page.
func (s *sharedPages) forget(id pageID, page *sharedPage) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.pages[id] == page {
		delete(s.pages, id)
	}
}

func (s *sharedPages) leave(id pageID, page *sharedPage) {
	s.mu.Lock()
	defer s.mu.Unlock()
	page.readers--
	if page.readers > 0 {
		return
	}
	if s.pages[id] == page {
		delete(s.pages, id)
	}
	page.room.release()
}
