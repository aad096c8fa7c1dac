package source

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"math/rand/v2"
	"net"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/go-mysql-org/go-mysql/client"
	gomysql "github.com/go-mysql-org/go-mysql/mysql"
	"github.com/go-mysql-org/go-mysql/replication"

	"freshet/internal/health"
	"freshet/internal/position"
)

const (
	binlogHeartbeat = time.Second
	silenceLimit    = 5 * binlogHeartbeat
	// A server can be silent while it searches a large file for the starting position.
	searchLimit = time.Minute

	codeCannotSend   = 1236
	codeSameServerID = 4052
)

// ErrBinlogGone means that the server cannot send the binlog from the requested position.
var ErrBinlogGone = errors.New("the binlog is not available from this position")

// Binlog passes each event after a set, undecoded and with a verified checksum, to handle, until
// ctx ends or either fails. It reads no further than handle has got, which bounds its memory.
func (s *Source) Binlog(ctx context.Context, identity *Identity, after position.Set, handle EventFunc) error {
	link := &binlogLink{handle: handle}
	link.limit.Store(int64(silenceLimit))
	settings := replication.BinlogSyncerConfig{
		// A new random id for each connection, so that no clash with a replica lasts.
		ServerID: 1<<31 | rand.Uint32(), Flavor: identity.Flavor, Host: s.settings.Addr, User: s.settings.User, Password: s.settings.Passwd,
		RawModeEnabled: true, DisableRetrySync: true, HeartbeatPeriod: binlogHeartbeat, EventCacheCount: 1,
		SynchronousEventHandler: link, Logger: slog.New(slog.DiscardHandler),
		Dialer: func(dialing context.Context, _, _ string) (net.Conn, error) {
			// go-mysql dials again only to KILL its old id, which after a restart is someone else's.
			if link.Conn != nil {
				return nil, net.ErrClosed
			}
			conn, err := (&net.Dialer{Timeout: silenceLimit}).DialContext(ctx, s.settings.Net, s.settings.Addr)
			link.Conn = conn
			if err == nil {
				link.release = context.AfterFunc(ctx, func() { _ = conn.Close() })
			}
			return link, errors.Join(err, dialing.Err())
		},
		Option: func(conn *client.Conn) error {
			link.dump = conn
			if _, err := conn.Execute(pinVariables); err != nil {
				return err
			}
			result, err := conn.Execute("SELECT CONCAT(" + runExpression + ", " + unloggedMark + ")")
			if err != nil {
				return err
			}
			if run, _ := result.GetString(0, 0); s.timeline(run) != identity.Timeline {
				return errOtherTimeline
			}
			return nil
		},
	}
	if identity.encrypted {
		settings.TLSConfig = s.settings.TLS
	}
	syncer := replication.NewBinlogSyncer(settings)
	stream, err := syncer.StartSyncGTID(after.Clone())
	if err == nil {
		_, err = stream.GetEvent(ctx) // events go to the handler, so this waits for the error
	}
	if link.Conn != nil {
		link.release()
		_ = link.Close()
	}
	syncer.Close()
	if link.failure != nil || ctx.Err() != nil {
		return errors.Join(link.failure, context.Cause(ctx))
	}
	return s.explainBinlog(err)
}

func (s *Source) explainBinlog(err error) error {
	refusal, refused := errors.AsType[*gomysql.MyError](err)
	switch {
	case refused && (refusal.Code == codeSameServerID || strings.Contains(refusal.Message, "same server_")):
		return &health.Problem{
			Cause: "another replica took Freshet's server id", Fix: "none: Freshet reconnects with a new id", Passing: true,
		}
	case errors.Is(err, ErrBinlogGone):
		return err
	case refused && refusal.Code == codeCannotSend:
		return fmt.Errorf("%w: %s", ErrBinlogGone, refusal.Message)
	default:
		return s.explain(err)
	}
}

// binlogLink fails a read after too long a silence, in the handshake too.
type binlogLink struct {
	net.Conn
	release func() bool
	limit   atomic.Int64
	flowing bool
	handle  EventFunc
	dump    *client.Conn
	failure error
}

func (l *binlogLink) Read(p []byte) (int, error) {
	if err := l.SetReadDeadline(time.Now().Add(time.Duration(l.limit.Load()))); err != nil {
		return 0, err
	}
	return l.Conn.Read(p)
}

// HandleEvent is given the dump's first event, an artificial rotation, and reads all the others itself.
func (l *binlogLink) HandleEvent(*replication.BinlogEvent) (err error) {
	l.limit.Store(int64(searchLimit))
	events := &eventReader{handle: l.pass}
	for err == nil && l.failure == nil {
		l.failure, err = events.next(l.dump)
	}
	return cmp.Or(l.failure, err)
}

func (l *binlogLink) pass(raw []byte, rest io.Reader) error {
	if !l.flowing && !slices.Contains(preamble, replication.EventType(raw[4])) {
		l.flowing = true
		l.limit.Store(int64(silenceLimit))
	}
	return l.handle(raw, rest)
}

// preamble is what a server sends before it has found the starting position.
var preamble = []replication.EventType{
	replication.ROTATE_EVENT, replication.FORMAT_DESCRIPTION_EVENT, replication.PREVIOUS_GTIDS_EVENT,
	replication.MARIADB_GTID_LIST_EVENT, replication.MARIADB_BINLOG_CHECKPOINT_EVENT,
}
