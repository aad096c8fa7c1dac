package ingest

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"
	"github.com/go-mysql-org/go-mysql/replication"
	"github.com/google/uuid"
	"github.com/klauspost/compress/zstd"
	"golang.org/x/time/rate"

	"freshet/internal/position"
	"freshet/internal/source"
	"freshet/internal/view"
)

// stream finds the transactions in one connection's events.
type stream struct {
	*Ingest
	ctx      context.Context
	identity *source.Identity
	bindings *view.Bindings
	out      *outbox

	// plain decodes the binlog's own events, and packed those inside compressed transactions.
	plain, packed *decoder
	inflater      *zstd.Decoder

	txn transaction
	// open is set from a GTID to its commit. Without begun, one statement is the whole transaction.
	open, begun bool
	xid         string
	unseen      map[string]unseenCommit
	alarms      rate.Sometimes
	encoder     rowEncoder
}

func newStream(ctx context.Context, in *Ingest, identity *source.Identity, bindings *view.Bindings, out *outbox) *stream {
	return &stream{
		Ingest: in, ctx: ctx, identity: identity, bindings: bindings, out: out, alarms: rate.Sometimes{Interval: time.Minute},
		txn: transaction{at: out.at, shards: make([]shardChanges, in.Config.Shards), metrics: in.metrics},
	}
}

func (s *stream) close() {
	if s.inflater != nil {
		s.inflater.Close()
	}
}

func (s *stream) handle(raw []byte, rest io.Reader) (err error) {
	if rest != nil {
		return s.inflate(raw[replication.EventHeaderSize:], rest)
	}
	if eventType(raw) == replication.FORMAT_DESCRIPTION_EVENT {
		if s.plain == nil {
			close(s.out.connected)
		}
		s.plain, s.packed, err = newDecoders(s.identity.Flavor, raw)
		return err
	}
	if s.plain == nil {
		return nil
	}
	return s.dispatch(s.plain, raw)
}

func (s *stream) dispatch(d *decoder, raw []byte) error {
	switch kind := eventType(raw); kind {
	case replication.GTID_EVENT, replication.GTID_TAGGED_LOG_EVENT, replication.MARIADB_GTID_EVENT:
		return s.begin(d, raw)
	case replication.ANONYMOUS_GTID_EVENT:
		return fmt.Errorf("%w: a transaction has no GTID", source.ErrBinlogGone)
	case replication.TABLE_MAP_EVENT:
		return s.tableMap(d, raw)
	case replication.WRITE_ROWS_EVENTv1, replication.UPDATE_ROWS_EVENTv1, replication.DELETE_ROWS_EVENTv1,
		replication.WRITE_ROWS_EVENTv2, replication.UPDATE_ROWS_EVENTv2, replication.DELETE_ROWS_EVENTv2,
		replication.PARTIAL_UPDATE_ROWS_EVENT,
		replication.MARIADB_WRITE_ROWS_COMPRESSED_EVENT_V1, replication.MARIADB_UPDATE_ROWS_COMPRESSED_EVENT_V1,
		replication.MARIADB_DELETE_ROWS_COMPRESSED_EVENT_V1:
		s.rows(d, raw)
		return s.ctx.Err()
	case replication.XID_EVENT:
		return s.commit()
	case replication.QUERY_EVENT, replication.MARIADB_QUERY_COMPRESSED_EVENT:
		return s.query(d, raw)
	case replication.XA_PREPARE_LOG_EVENT:
		if onePhase := d.body(raw)[0] != 0; !onePhase {
			s.prepare()
		}
		return s.commit()
	case replication.TRANSACTION_PAYLOAD_EVENT:
		return s.inflate(d.body(raw), io.MultiReader())
	case replication.HEARTBEAT_EVENT, replication.HEARTBEAT_LOG_EVENT_V2:
		return s.idle()
	case replication.EXECUTE_LOAD_QUERY_EVENT:
		s.statementWrite()
	case replication.ROTATE_EVENT, replication.STOP_EVENT, replication.PREVIOUS_GTIDS_EVENT, replication.ROWS_QUERY_EVENT,
		replication.IGNORABLE_EVENT,
		replication.INTVAR_EVENT, replication.RAND_EVENT, replication.USER_VAR_EVENT,
		replication.BEGIN_LOAD_QUERY_EVENT, replication.APPEND_BLOCK_EVENT, replication.DELETE_FILE_EVENT,
		replication.TRANSACTION_CONTEXT_EVENT, replication.VIEW_CHANGE_EVENT,
		replication.MARIADB_ANNOTATE_ROWS_EVENT, replication.MARIADB_BINLOG_CHECKPOINT_EVENT, replication.MARIADB_GTID_LIST_EVENT,
		replication.MARIADB_START_ENCRYPTION_EVENT:
	default: // an INCIDENT, in which the server admits to lost changes, or something newer than Freshet
		s.resetAll("unknown event")
		s.alarm("the binlog has an event that may hide changes, so the cache was emptied", "event", kind.String())
		if !s.open || !s.begun && kind == replication.INCIDENT_EVENT {
			return s.commit()
		}
	}
	return nil
}

func (s *stream) begin(d *decoder, raw []byte) error {
	if s.open { // it ended in a way that is not known here
		s.txn.inexact = true
		if err := s.commit(); err != nil {
			return err
		}
	}
	event, err := d.parse(raw)
	if err != nil {
		return fmt.Errorf("%w: %w", source.ErrBinlogGone, err)
	}
	if tagged, ok := event.(*replication.GtidTaggedLogEvent); ok {
		event = &tagged.GTIDEvent
	}
	switch event := event.(type) {
	case *replication.GTIDEvent:
		s.txn.gtid = gtid{server: uuid.UUID(event.SID), tag: event.Tag, number: event.GNO}
		s.txn.at, s.txn.committedAt = s.txn.at+1, int64(event.OriginalCommitTimestamp)
	case *replication.MariadbGTIDEvent:
		var last uint64
		if previous := s.out.set.(*mysql.MariadbGTIDSet).Sets[event.GTID.DomainID]; previous != nil { // only this goroutine writes the set
			last = previous.SequenceNumber
		}
		if event.GTID.SequenceNumber <= last {
			return errRewound
		}
		s.txn.gtid, s.begun = gtid{mariaDB: &event.GTID}, !event.IsStandalone()
		s.txn.at += position.Position(event.GTID.SequenceNumber - last)
		s.txn.committedAt = time.Now().UnixMicro() // MariaDB logs only whole seconds
	}
	s.open = true
	return s.catchUp()
}

// idle passes on, with no new position, what has changed outside the binlog.
func (s *stream) idle() error {
	if s.open {
		return nil
	}
	before := s.bindings
	if err := s.catchUp(); err != nil || s.bindings == before && len(s.txn.touched) == 0 {
		return err
	}
	return s.commit()
}

func (s *stream) catchUp() error {
	s.adopt(s.Catalog.Current())
	if err := errors.Join(s.plain.forgetOutdated(s.bindings), s.packed.forgetOutdated(s.bindings)); err != nil {
		return err
	}
	return s.settleXA()
}

func (s *stream) commit() error {
	s.txn.finish()
	err := s.out.add(s.ctx, &s.txn, s.coveredViews())
	if s.open {
		s.metrics.transactions.Inc()
	}
	s.txn.clear()
	s.txn.gtid, s.txn.committedAt, s.open, s.begun = gtid{}, 0, false, false
	return err
}

// adopt switches to a newer schema. That is safe even while the events are older: a view whose shape
// has changed has a new ID, and the DDL that changed it resets it again when it arrives.
func (s *stream) adopt(bindings *view.Bindings) {
	if bindings == s.bindings {
		return
	}
	for name, v := range bindings.Views {
		if previous := s.bindings.Views[name]; previous == nil || previous.ID != v.ID {
			s.txn.reset(v, "schema")
		}
	}
	s.bindings = bindings
}

func (s *stream) rebind() error {
	bindings, err := s.Catalog.Refresh(s.ctx)
	if err == nil {
		s.adopt(bindings)
	}
	return err
}

func (s *stream) resetAll(reason string) {
	for _, v := range s.bindings.Views {
		s.txn.reset(v, reason)
	}
}

func (s *stream) alarm(message string, attributes ...any) {
	s.alarms.Do(func() { s.Log.Warn(message, attributes...) })
}
