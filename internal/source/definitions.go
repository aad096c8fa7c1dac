package source

import (
	"context"
	"database/sql/driver"
	"errors"
	"fmt"
	"slices"

	"github.com/go-sql-driver/mysql"

	"freshet/internal/health"
)

// ErrStalled is wrapped by the problem of a table or query that cannot be described now, although the server answers.
var ErrStalled = errors.New("cannot be described now")

// One second is the shortest wait that MySQL allows. The server itself gives up, so no thread is left waiting there.
const (
	shortenLockWait = "SET lock_wait_timeout = 1"
	restoreLockWait = "SET lock_wait_timeout = DEFAULT"
)

type apartKey struct{}

// Apart returns a context under which definitions are read on a connection of their own, so that a wait holds up no other work.
func Apart(ctx context.Context) context.Context { return context.WithValue(ctx, apartKey{}, true) }

// queryDefinitions is query for statements that a lock on a table can hold up.
func (s *Source) queryDefinitions(ctx context.Context, statements []string, read func(*script)) error {
	ctx, cancel := context.WithTimeout(ctx, s.timeout)
	defer cancel()
	pool := s.connections.helper
	if ctx.Value(apartKey{}) != nil {
		pool = s.connections.fresh
	}
	conn, err := pool.Conn(ctx)
	if err != nil {
		return s.explain(err)
	}
	defer conn.Close()

	results := send(ctx, conn, slices.Concat([]string{shortenLockWait}, statements, []string{restoreLockWait})...)
	read(results)
	err = results.close()
	if err == nil {
		return nil
	}
	_, restoreErr := conn.ExecContext(ctx, restoreLockWait)
	if restoreErr != nil {
		_ = conn.Raw(func(any) error { return driver.ErrBadConn })
	}
	return s.explain(err)
}

// blame runs describe, and finds out whether a passing failure is the whole server's or only the subject's.
func (s *Source) blame(ctx context.Context, subject string, describe func() error) error {
	const attempts = 2 // one failure may be that of a connection
	var err error
	for range attempts {
		err = describe()
		switch {
		case err == nil, ctx.Err() != nil, atResourceLimit(err), !health.AsProblem(err).Passing:
			return err
		case hasCode(err, codeLockWait):
			return &health.Problem{
				Cause: subject + " is locked by another session", Passing: true, Err: ErrStalled,
				Fix: "find what holds " + subject + " with SHOW PROCESSLIST, and let it end; Freshet keeps trying",
			}
		}
		_, pingErr := s.evaluate(ctx, []string{"1"})
		if pingErr != nil {
			return err
		}
	}

	// Clients are shown the cause, so the server's own words go in the fix.
	problem := &health.Problem{Cause: "MySQL does not describe " + subject, Passing: true, Err: ErrStalled}
	if refusal, refused := errors.AsType[*mysql.MySQLError](err); refused {
		problem.Cause += fmt.Sprintf(" (error %d)", refusal.Number)
	}
	problem.Fix = fmt.Sprintf("mend %s, for which Freshet got: %s; it keeps trying", subject, health.AsProblem(err).Cause)
	return problem
}

// atResourceLimit reports whether the server or the account has run out of something, whatever the statement.
func atResourceLimit(err error) bool {
	const outOfMemory, outOfResources, noThread = 1037, 1041, 1135
	return atConnectionLimit(err) || hasCode(err, outOfMemory, outOfResources, noThread)
}

// passing marks a server's problem, such as a changed password, as no fault of the table at hand.
func passing(err error) error {
	if errors.Is(err, context.Canceled) {
		return err
	}
	problem := *health.AsProblem(err)
	problem.Passing = true
	return &problem
}
