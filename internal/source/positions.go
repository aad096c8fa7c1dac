package source

import (
	"context"
	"database/sql"
	"errors"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"freshet/internal/batch"
	"freshet/internal/health"
	"freshet/internal/position"
)

const (
	keptSamples = 256
	awaitPause  = 2 * time.Millisecond
)

// ErrBehind means that the source did not reach a position in time.
var ErrBehind = errors.New("the database has not reached the position that this read needs")

// Reading is the source's GTID sets at one moment.
type Reading struct {
	Timeline position.Timeline
	// Executed is visible, on MySQL. Logged also has what may already be in the binlog, and Purged what no longer is.
	Executed, Logged, Purged position.Set
}

func (r Reading) token() position.Token {
	return position.Token{Timeline: r.Timeline, Position: position.Of(r.Executed)}
}

// Sample is evidence of freshness: all that was committed before At is in its set.
type Sample struct {
	Reading
	At time.Time

	committed position.Set // the primary's, if the source is a replica
}

type samples struct {
	mu     sync.Mutex
	recent []Sample
	taken  chan struct{}
}

// Now reads the sets, after the call. Callers that wait together share a query.
func (s *Source) Now(ctx context.Context) (Reading, error) { return s.positions.Do(ctx, struct{}{}) }

func (s *Source) readPosition() (now Reading, err error) {
	ctx, cancel := context.WithTimeout(context.Background(), s.timeout)
	defer cancel()
	err = s.withConnection(ctx, s.connections.position, func(conn *sql.Conn, identity *Identity) error {
		results := send(ctx, conn, readOwned, identity.readExecuted()+", @@read_only, "+readAllowance+" /*!80000 , @@global.gtid_purged */")
		owned, row := results.first(), results.first()
		s.verify(results, identity, row.at(0))
		now = Reading{
			identity.Timeline, results.set(identity, row.at(1)), results.set(identity, logged(owned, row)),
			results.set(identity, row.at(5)),
		}
		s.connections.noteAllowance(row.at(3), row.at(4))
		if err := results.close(); err != nil || !IsOn(row.at(2)) || s.primary != nil {
			return err
		}
		return s.confirm(ctx, identity)
	})
	if err != nil { // this query is never slow, so the other links may be dead too, and each would cost a timeout
		s.dropIdle()
	}
	return now, err
}

// On MySQL a transaction is logged, and even visible, while it is still only owned. Read this before the executed set.
const readOwned = "SELECT '' /*!80000 , @@global.gtid_owned */"

var ownerThread = regexp.MustCompile(`#\d+`)

// logged joins the results of readOwned and readExecuted.
func logged(owned, executed record) string {
	return strings.Trim(ownerThread.ReplaceAllString(owned.at(1), "")+","+executed.at(1), ",")
}

// set parses a GTID set, or fails the script.
func (s *script) set(identity *Identity, text string) (set position.Set) {
	if s.err == nil {
		set, s.err = position.ParseSet(identity.Flavor, text)
	}
	return set
}

func (s *Source) readPrimary(ctx context.Context) (position.Set, error) {
	ctx, cancel := context.WithTimeout(ctx, s.timeout)
	defer cancel()
	identity := s.Identity()
	results := send(ctx, s.primary, identity.readExecuted())
	set := results.set(identity, results.first().at(1))
	if err := results.close(); err != nil {
		return nil, explainPrimary(err)
	}
	return set, nil
}

func explainPrimary(err error) error {
	return &health.Problem{
		Cause: "the MySQL primary: " + err.Error(), Fix: "check mysql.primary_dsn, and that the primary is running", Server: Part,
		Passing: !hasCode(err, codeAccessDenied, codeHostDenied, codeDatabaseDenied, codeUnknownDatabase), Err: err,
	}
}

func (s *Source) sample(ctx context.Context) error {
	at := time.Now()
	now, err := s.Now(ctx)
	if err != nil {
		return err
	}
	if err := s.requireSound(s.Identity()); err != nil {
		return err
	}
	sample := Sample{now, at, now.Executed}
	if s.primary != nil {
		sample.committed, err = s.readPrimary(ctx)
		if err != nil {
			return err
		}
	}
	s.samples.mu.Lock()
	defer s.samples.mu.Unlock()
	if count := len(s.samples.recent); count > 0 { // only the newest needs these, and they grow with each failover
		s.samples.recent[count-1].Reading = Reading{Timeline: s.samples.recent[count-1].Timeline}
	}
	s.samples.recent = append(s.samples.recent[max(0, len(s.samples.recent)-keptSamples):], sample)
	batch.Wake(s.samples.taken)
	return nil
}

// Prime returns once a load from a replica can be dated, which takes a sample that the replica has reached.
func (s *Source) Prime(ctx context.Context) error {
	if s.primary == nil {
		return nil
	}
	if err := s.examinePrimary(ctx); err != nil {
		return err
	}
	if err := s.sample(ctx); err != nil {
		return err
	}
	_, err := s.Barrier(ctx)
	return err
}

// Sampled tells its one receiver that LastSample has changed.
func (s *Source) Sampled() <-chan struct{} { return s.samples.taken }

// LastSample is the newest sample that Watch has taken.
func (s *Source) LastSample() (last Sample) {
	s.samples.mu.Lock()
	defer s.samples.mu.Unlock()
	if count := len(s.samples.recent); count > 0 {
		last = s.samples.recent[count-1]
	}
	return last
}

// FreshAt is the latest time at which the set is known to have held every commit, or zero.
func (s *Source) FreshAt(timeline position.Timeline, set position.Set) time.Time {
	s.samples.mu.Lock()
	defer s.samples.mu.Unlock()
	for _, sample := range slices.Backward(s.samples.recent) {
		if sample.Timeline == timeline && set.Contain(sample.committed) {
			return sample.At
		}
	}
	return time.Time{}
}

// Barrier returns a position that has every transaction acknowledged before the call.
// Callers that wait together share a query.
func (s *Source) Barrier(ctx context.Context) (position.Token, error) {
	return s.barriers.Do(ctx, struct{}{})
}

func (s *Source) readBarrier() (position.Token, error) {
	ctx, cancel := context.WithTimeout(context.Background(), s.timeout)
	defer cancel()
	now, err := s.Now(ctx)
	if err == nil {
		err = s.requireSound(s.Identity())
	}
	if err == nil && s.primary != nil {
		var committed position.Set
		committed, err = s.readPrimary(ctx)
		if err == nil {
			now, err = s.await(ctx, func(now Reading) bool { return now.Executed.Contain(committed) })
		}
	}
	return now.token(), err
}

// Await returns once loads will have the token's position, or would be of another timeline.
func (s *Source) Await(ctx context.Context, token position.Token) error {
	_, err := s.await(ctx, func(now Reading) bool {
		return now.Timeline != token.Timeline || now.token().Position >= token.Position
	})
	return err
}

func (s *Source) await(ctx context.Context, reached func(Reading) bool) (Reading, error) {
	for {
		now, err := s.Now(ctx)
		if err == nil && reached(now) || err != nil && ctx.Err() == nil {
			return now, err
		}
		if health.Pause(ctx, awaitPause) != nil {
			return Reading{}, ErrBehind
		}
	}
}
