package source

import (
	"cmp"
	"context"
	"crypto/sha256"
	"database/sql"
	"database/sql/driver"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	gomysql "github.com/go-mysql-org/go-mysql/mysql"

	"freshet/internal/health"
	"freshet/internal/position"
)

const identifyEvery = 2 * time.Second

// Identity is what a new connection found at the source's address.
type Identity struct {
	Timeline position.Timeline
	// Flavor is go-mysql's name for the server's kind.
	Flavor  string
	Version string

	*probe
	// problems are why no answer from this server can be proved.
	problems []*health.Problem
}

// MariaDB reports the flavour.
func (i *Identity) MariaDB() bool { return i.Flavor == gomysql.MariaDBFlavor }

// readExecuted selects the connection's run, then the GTID set.
func (i *Identity) readExecuted() string {
	if i.MariaDB() {
		return "SELECT " + currentRun + ", @@global.gtid_binlog_pos"
	}
	return "SELECT @freshet_run, @@global.gtid_executed"
}

// Identity is the last one seen, or nil before the first contact.
func (s *Source) Identity() *Identity { return s.identity.Load() }

// Watch follows the timeline and samples the position until ctx ends.
func (s *Source) Watch(ctx context.Context, board *health.Board) {
	var wg sync.WaitGroup
	defer wg.Wait()
	wg.Go(func() { board.Poll(ctx, Part+" position", s.heartbeat, s.sample) })
	board.Poll(ctx, Part, identifyEvery, func(ctx context.Context) error {
		identity, err := s.Identify(ctx)
		if err != nil {
			return err
		}
		if err := s.examinePrimary(ctx); err != nil {
			return err
		}
		return s.requireSound(identity)
	})
}

// Identify asks a new connection, because an old one may lead to a server that has been replaced.
func (s *Source) Identify(ctx context.Context) (*Identity, error) {
	identity, err := s.identities.Do(ctx, struct{}{})
	return cmp.Or(identity, s.Identity()), s.explain(err)
}

func (s *Source) identify() (*Identity, error) {
	ctx, cancel := context.WithTimeout(context.Background(), s.timeout)
	defer cancel()
	conn, err := s.connections.fresh.Conn(ctx)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	found, err := probeServer(ctx, conn)
	if err != nil {
		return nil, err
	}
	identity := &Identity{Timeline: s.timeline(found.run), Flavor: gomysql.MySQLFlavor, Version: found.version, probe: found}
	if isMariaDB(found.version) {
		identity.Flavor = gomysql.MariaDBFlavor
	}
	name := "MySQL at " + s.settings.Addr
	if role := found.role(); role != "" && s.primary == nil {
		fix := "set mysql.primary_dsn to the one server that takes the writes, even if that is this one"
		if role == roleReplica {
			fix = "set mysql.primary_dsn to the primary, or point mysql.dsn at it"
		}
		identity.problems = append(identity.problems, refusal(name+" is "+role+", so it cannot tell how old its rows are", fix))
	}
	identity.problems = append(identity.problems, found.problems(name, found.account)...)
	if previous := s.identity.Swap(identity); previous != nil && previous.Timeline != identity.Timeline {
		s.dropIdle()
	}
	return identity, nil
}

// confirm is for a connection to a read-only server. That is how a switchover leaves the old source,
// whose links go on answering while writes go elsewhere, so only a new connection can tell.
func (s *Source) confirm(ctx context.Context, believed *Identity) error {
	identity, err := s.Identify(ctx)
	if err == nil && identity.Timeline != believed.Timeline {
		err = errOtherTimeline
	}
	return err
}

// IsOn reads a switch, which servers print as a number or as a word.
func IsOn(setting string) bool { return setting != "0" && setting != "OFF" }

func (s *Source) timeline(run string) position.Timeline {
	sum := sha256.Sum256(fmt.Appendf(nil, "%s/%d", run, s.generation))
	return position.Timeline(hex.EncodeToString(sum[:position.TimelineLength/2]))
}

// refusals lists why no answer can be proved, for the source and its primary.
func (s *Source) refusals(identity *Identity) []*health.Problem {
	if primary := s.primaryState.Load(); primary != nil {
		return slices.Concat(identity.problems, primary.problems)
	}
	return identity.problems
}

func (s *Source) requireSound(identity *Identity) error {
	if problems := s.refusals(identity); len(problems) > 0 {
		return problems[0]
	}
	return nil
}

var errOtherTimeline = errors.New("the connection leads to another server than its address now does")

// withConnection lends a connection, and another if the first is of a past timeline. Before it uses
// any result, use must pass the connection's currentRun to verify.
func (s *Source) withConnection(ctx context.Context, pool *sql.DB, use func(*sql.Conn, *Identity) error) (err error) {
	identity := s.Identity()
	for range 3 {
		if identity == nil {
			identity, err = s.Identify(ctx)
			if err != nil {
				return err
			}
		}
		conn, connErr := pool.Conn(ctx)
		if connErr != nil {
			return s.explain(connErr)
		}
		err = use(conn, identity)
		if err != nil && !refusedLoad(err) { // it may be left inside a transaction
			_ = conn.Raw(func(any) error { return driver.ErrBadConn })
		}
		_ = conn.Close()
		identity = nil
		if !errors.Is(err, errOtherTimeline) {
			return s.explain(err)
		}
	}
	// A timeline that keeps moving is that of a replica which does not log what it applies.
	return cmp.Or(s.requireSound(s.Identity()), s.explain(err))
}

// verify fails the script if it ran on another timeline than the identity's.
func (s *Source) verify(results *script, identity *Identity, run string) {
	if results.err == nil && s.timeline(run) != identity.Timeline {
		results.err = errOtherTimeline
	}
}
