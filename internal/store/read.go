package store

import (
	"cmp"
	"context"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"freshet/internal/position"
	"freshet/internal/protocol"
	"freshet/internal/view"
)

// Entry is a key's cached rows, from where a page starts.
type Entry struct {
	view.Rows
	// Lo and Hi bound its load.
	Lo, Hi position.Position
	// Hidden entries are a mixture of moments until the shard's cursor reaches Hi.
	Hidden   bool
	LoadedAt time.Time
	// RenewAt is when a read should load it again, shortly before it expires; zero for never.
	RenewAt time.Time
	KeyText string
	// Cut means that the page may need further rows, which ReadPiece gives.
	Cut bool
	// Version is the same for two pieces only if the entry did not change between them.
	Version string
}

// Snapshot is an entry and its shard's state, read in one atomic step.
type Snapshot struct {
	State
	// Covered means that the shard follows this version of the view.
	Covered bool
	// Entry is nil if it is absent, void or only leased.
	Entry *Entry
}

// Evidence describes the snapshot for protocol.Decide.
func (s *Snapshot) Evidence() protocol.Evidence {
	evidence := protocol.Evidence{
		Timeline: s.Timeline, Cursor: s.Cursor, FreshAt: s.FreshAt,
		Unfollowed: !s.Covered, Absent: s.Entry == nil,
	}
	if s.Entry != nil {
		evidence.Copy = protocol.Copy{Lo: s.Entry.Lo, Hi: s.Entry.Hi, TakenAt: s.Entry.LoadedAt, Mixed: s.Entry.Hidden}
	}
	return evidence
}

const (
	// plainPageBytes is the largest page that is read with plain commands, and plainCallBytes the most that one transaction can bring.
	plainPageBytes, plainCallBytes = 512 << 10, 8 << 20

	allRows = -1
)

// readRequest is the same for reads that one answer will serve.
type readRequest struct {
	view  *view.View
	place Place
	after string
	// count is one more than the page, to learn whether it is the last. A filter needs allRows.
	count int
}

func newReadRequest(v *view.View, key view.Key, page view.Page) readRequest {
	r := readRequest{view: v, place: PlaceOf(v, key), after: page.After, count: page.Limit + 1}
	if len(page.Filters) > 0 {
		r.count = allRows
	}
	return r
}

// lexicalRange is the command and the bounds that give the rows after the cursor. Every header begins with ~.
func (r readRequest) lexicalRange() (command, from, to string) {
	switch {
	case r.view.Descending():
		return "zrevrangebylex", "(" + cmp.Or(r.after, "~"), "-"
	case r.after == "":
		return "zrangebylex", "-", "(~"
	default:
		return "zrangebylex", "(" + r.after + "~", "(~"
	}
}

// piece is what Redis gave for a request.
type piece struct {
	state           []any
	header, version string
	rows            []string
	// cut means that the request had further rows, which did not fit.
	cut bool
}

func (p piece) snapshot(r readRequest) Snapshot {
	snapshot := newSnapshot(p.state, p.header)
	if entry := snapshot.Entry; entry != nil {
		entry.Rows.Rows, entry.Cut = asRows(p.rows), p.cut
		entry.Complete = entry.Complete && !p.cut && len(p.rows) != r.count
	}
	return snapshot
}

func (p piece) entryVersion() string { return p.version + " " + p.header }

// Read fetches as much of an entry as the page can need or, if that is large, only its first rows.
func (s *Store) Read(ctx context.Context, v *view.View, key view.Key, page view.Page) (Snapshot, error) {
	request := newReadRequest(v, key, page)
	reads := &s.lane(key.Shard).smallReads
	if s.sizes.pageBytes(v, request.count) > plainPageBytes {
		reads = &s.lane(key.Shard).largeReads
	}
	found, err := reads.Do(ctx, request)
	if err != nil {
		return Snapshot{}, s.Redis.Explain(err)
	}
	snapshot := found.snapshot(request)
	if snapshot.Entry != nil && snapshot.Entry.Cut {
		snapshot.Entry.Version = found.entryVersion()
	}
	return snapshot, nil
}

// ReadPiece is Read for an entry that was Cut. It takes about so many bytes, with at least one row, and always gives the Version.
func (s *Store) ReadPiece(ctx context.Context, v *view.View, key view.Key, page view.Page, bytes int) (Snapshot, error) {
	l, request := s.lane(key.Shard), newReadRequest(v, key, page)
	if err := l.pieces.Acquire(ctx, 1); err != nil {
		return Snapshot{}, err
	}
	defer l.pieces.Release(1)
	done, err := l.admit()
	if err != nil {
		return Snapshot{}, s.Redis.Explain(err)
	}
	pieces, err := s.readByScript([]readRequest{request}, bytes, 1)
	done(err)
	if err != nil {
		return Snapshot{}, s.Redis.Explain(err)
	}
	noteRows(s, v.Name, pieces[0].rows)
	snapshot := pieces[0].snapshot(request)
	if snapshot.Entry != nil {
		snapshot.Entry.Version = pieces[0].entryVersion()
	}
	return snapshot, nil
}

// readAll asks once for requests that are alike.
func (s *Store) readAll(requests []readRequest) ([]piece, error) {
	if len(requests) == 1 {
		return s.readDistinct(requests)
	}
	distinct := make([]readRequest, 0, len(requests))
	numbers := make(map[readRequest]int, len(requests))
	for _, r := range requests {
		if _, seen := numbers[r]; !seen {
			numbers[r] = len(distinct)
			distinct = append(distinct, r)
		}
	}
	found, err := s.readDistinct(distinct)
	if err != nil || len(distinct) == len(requests) {
		return found, err
	}
	pieces := make([]piece, len(requests))
	for i, r := range requests {
		pieces[i] = found[numbers[r]]
	}
	return pieces, nil
}

func (s *Store) readDistinct(requests []readRequest) ([]piece, error) {
	if !s.sizesAreCurrent() || !s.surelySmall(requests) || s.Redis.Full() != nil {
		return s.readByScript(requests, FirstPieceBytes, 0)
	}
	pieces, err := s.readPlainly(requests)
	if redis.IsOOMError(err) { // until 7.4, a full Redis refuses even to queue a read in a transaction
		_ = s.Redis.Explain(err) // which makes it Full
		return s.readByScript(requests, FirstPieceBytes, 0)
	}
	for i := range pieces {
		noteRows(s, requests[i].view.Name, pieces[i].rows)
	}
	return pieces, err
}

func (s *Store) surelySmall(requests []readRequest) bool {
	total := 0
	for _, r := range requests {
		bytes := s.sizes.pageBytes(r.view, r.count)
		total += bytes
		if bytes > plainPageBytes || total > plainCallBytes {
			return false
		}
	}
	return true
}

// PlaceOf is where a key's entry is kept.
func PlaceOf(v *view.View, key view.Key) Place { return Place{key.Shard, v.ID, key.ID} }

func (s *Store) readState(ctx context.Context, transaction redis.Pipeliner, place Place) *redis.SliceCmd {
	return transaction.HMGet(ctx, s.keys.state(place.Shard), "e:"+place.ViewID, "timeline", "cursor", "fresh_at")
}

func newSnapshot(state []any, header string) (snapshot Snapshot) {
	if len(state) > 0 {
		epoch, _ := state[0].(string)
		snapshot.State = parseState(state[1:])
		snapshot.Covered = epoch != "" && snapshot.Timeline != ""
		if snapshot.Covered {
			snapshot.Entry = parseHeader(header, epoch)
		}
	}
	return snapshot
}

// commit runs reads. A key of the wrong type fails only its own commands, which then read as empty.
func (s *Store) commit(ctx context.Context, transaction redis.Pipeliner) error {
	commands, err := transaction.Exec(ctx)
	if !redis.HasErrorPrefix(err, "WRONGTYPE") {
		return err
	}
	for _, command := range commands {
		if err := command.Err(); err != nil && !redis.HasErrorPrefix(err, "WRONGTYPE") {
			return err
		}
	}
	return nil
}

// parseHeader reads what lua/entry.lua writes, and returns nil unless it is an entry of the epoch.
func parseHeader(header, epoch string) *Entry {
	// The header's fields, in order. Those from lo to renewAt are numbers.
	const (
		kind = iota
		itsEpoch
		lo
		hi
		_ // keep
		complete
		hidden
		loadedAt
		renewAt
		_ // holder
		_ // heldUntil
		keyText
		fieldCount
	)
	fields := strings.SplitN(header, " ", fieldCount)
	if len(fields) != fieldCount || fields[kind] != "~E" || fields[itsEpoch] != epoch {
		return nil
	}
	var numbers [fieldCount]int64
	for field := lo; field <= renewAt; field++ {
		var err error
		numbers[field], err = strconv.ParseInt(fields[field], 10, 64)
		if err != nil {
			return nil
		}
	}
	entry := &Entry{
		Complete: numbers[complete] == 1, Lo: position.Position(numbers[lo]), Hi: position.Position(numbers[hi]),
		Hidden: numbers[hidden] == 1, LoadedAt: time.UnixMicro(numbers[loadedAt]), KeyText: fields[keyText],
	}
	if numbers[renewAt] != 0 {
		entry.RenewAt = time.UnixMilli(numbers[renewAt])
	}
	return entry
}
