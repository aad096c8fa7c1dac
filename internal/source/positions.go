package source

import (
	"context"
	"database/sql"
	"errors"
	"slices"
	"sync"
	"time"

	"freshet/internal/health"
	"freshet/internal/position"
)

const (
	keptSamples = 256
	awaitPause  = 2 * time.Millisecond
)

// ErrBehind means that the source did not reach a position in time.
var ErrBehind = errors.New("the database has not reached the position that this read needs")

// reading is the source's GTID sets at one moment.
type reading struct {
	timeline         position.Timeline
	executed, purged position.Set
}

func (r reading) token() position.Token {
	return position.Token{Timeline: r.timeline, Position: position.Of(r.executed)}
}

// Sample is evidence of freshness: all that was committed before At is in its set.
type Sample struct {
	At       time.Time
	Timeline position.Timeline
	// Executed and Purged are the source's own sets.
	Executed, Purged position.Set

	committed position.Set // the primary's, if the source is a replica
}

type samples struct {
	mu     sync.Mutex
	recent []Sample
	taken  chan struct{}
}

func (s *Source) readPosition() (now reading, err error) {
	ctx, cancel := context.WithTimeout(context.Background(), s.timeout)
	defer cancel()
	err = s.withConnection(ctx, func(conn *sql.Conn, identity *Identity) error {
		results := send(ctx, conn, "SELECT @freshet_run, "+identity.executed()+" /*!80000 , @@global.gtid_purged */")
		row := results.first()
		s.verify(results, identity, row.at(0))
		now = reading{identity.Timeline, results.set(identity, row.at(1)), results.set(identity, row.at(2))}
		return results.close()
	})
	return now, err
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
	results := send(ctx, s.primary, "SELECT "+identity.executed())
	set := results.set(identity, results.first().at(0))
	if err := results.close(); err != nil {
		return nil, &health.Problem{
			Cause: "the MySQL primary: " + err.Error(), Fix: "check mysql.primary_dsn, and that the primary is running",
			Passing: !hasCode(err, codeAccessDenied, codeHostDenied, codeDatabaseDenied, codeUnknownDatabase), Err: err,
		}
	}
	return set, nil
}

func (s *Source) sample(ctx context.Context) error {
	at := time.Now()
	now, err := s.positions.Do(ctx, struct{}{})
	if err != nil {
		return err
	}
	if err := s.requirePrimary(s.Identity()); err != nil {
		return err
	}
	sample := Sample{At: at, Timeline: now.timeline, Executed: now.executed, Purged: now.purged, committed: now.executed}
	if s.primary != nil {
		if sample.committed, err = s.readPrimary(ctx); err != nil {
			return err
		}
	}
	s.samples.mu.Lock()
	defer s.samples.mu.Unlock()
	s.samples.recent = append(s.samples.recent[max(0, len(s.samples.recent)-keptSamples):], sample)
	select {
	case s.samples.taken <- struct{}{}:
	default:
	}
	return nil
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
	now, err := s.positions.Do(ctx, struct{}{})
	if err == nil {
		err = s.requirePrimary(s.Identity())
	}
	if err == nil && s.primary != nil {
		var committed position.Set
		if committed, err = s.readPrimary(ctx); err == nil {
			now, err = s.await(ctx, func(now reading) bool { return now.executed.Contain(committed) })
		}
	}
	return now.token(), err
}

// Await returns once loads will have the token's position, or would be of another timeline.
func (s *Source) Await(ctx context.Context, token position.Token) error {
	_, err := s.await(ctx, func(now reading) bool {
		return now.timeline != token.Timeline || now.token().Position >= token.Position
	})
	return err
}

func (s *Source) await(ctx context.Context, reached func(reading) bool) (reading, error) {
	for {
		now, err := s.positions.Do(ctx, struct{}{})
		if err == nil && reached(now) || err != nil && ctx.Err() == nil {
			return now, err
		}
		if health.Pause(ctx, awaitPause) != nil {
			return reading{}, ErrBehind
		}
	}
}
