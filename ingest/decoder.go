package ingest

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/go-mysql-org/go-mysql/mysql"
	"github.com/go-mysql-org/go-mysql/replication"
	"github.com/klauspost/compress/zstd"

	"freshet/internal/source"
	"freshet/internal/view"
)

// Table ids are never reused while a server runs, so what is kept about them must be dropped now and then.
const keptTables = 4096

// decoder parses only the events that matter, and each table map only once.
type decoder struct {
	flavor   string
	format   []byte
	checksum int

	parser   *replication.BinlogParser
	tables   map[uint64]*tablePlan
	bindings *view.Bindings
}

// newDecoders takes a format description. Events inside a compressed transaction have no checksum.
func newDecoders(flavor string, format []byte) (plain, packed *decoder, err error) {
	algorithm := len(format) - replication.BinlogChecksumLength - 1
	plain, packed = &decoder{flavor: flavor, format: slices.Clone(format)}, &decoder{flavor: flavor, format: slices.Clone(format)}
	packed.format[algorithm] = byte(replication.BINLOG_CHECKSUM_ALG_OFF)
	if source.HasChecksums(format) {
		plain.checksum = replication.BinlogChecksumLength
	}
	return plain, packed, errors.Join(plain.start(), packed.start())
}

func (d *decoder) start() error {
	d.parser, d.tables = replication.NewBinlogParser(), map[uint64]*tablePlan{}
	d.parser.SetFlavor(d.flavor)
	d.parser.SetParseTime(true) // its own printing of times costs as much as all else in a row
	d.parser.SetRenderJSONAsMySQLText(true)
	d.parser.SetRowsEventDecodeFunc(func(event *replication.RowsEvent, body []byte) error {
		err := event.Decode(body)
		event.Flags &^= replication.RowsEventStmtEndFlag // which would make the parser forget its table maps
		return err
	})
	_, err := d.parser.Parse(d.format)
	return err
}

// forgetOutdated must be called between transactions.
func (d *decoder) forgetOutdated(bindings *view.Bindings) error {
	if d.bindings == bindings && len(d.tables) < keptTables {
		return nil
	}
	d.bindings = bindings
	return d.start()
}

func (d *decoder) parse(raw []byte) (_ replication.Event, err error) {
	defer func() {
		if failure := recover(); failure != nil { // go-mysql trusts the lengths inside an event
			err = fmt.Errorf("decode %v: %v", eventType(raw), failure)
		}
	}()
	event, err := d.parser.Parse(raw)
	if failure, ok := errors.AsType[*replication.EventError](err); ok {
		return nil, fmt.Errorf("decode %v: %s", eventType(raw), failure.Err) // its own text would quote the rows
	} else if err != nil {
		return nil, err
	}
	return event.Event, nil
}

func eventType(raw []byte) replication.EventType { return replication.EventType(raw[4]) }

func (d *decoder) body(raw []byte) []byte {
	return raw[replication.EventHeaderSize : len(raw)-d.checksum]
}

// tableID reads the start of a table map or a rows event.
func tableID(body []byte) uint64 { return mysql.FixedLengthInt(body[:6]) }

// splitTableMap returns the names, and the column types in place.
func splitTableMap(body []byte) (database, table string, types []byte) {
	rest := body[8:]
	database, rest = string(rest[1:1+int(rest[0])]), rest[2+int(rest[0]):]
	table, rest = string(rest[1:1+int(rest[0])]), rest[2+int(rest[0]):]
	count, _, size := mysql.LengthEncodedInt(rest)
	return database, table, rest[size:][:count]
}

// inflate streams a compressed transaction's events. go-mysql would hold all of them in memory at once.
func (s *stream) inflate(body []byte, rest io.Reader) error {
	events, err := s.openPayload(body, rest)
	for header := make([]byte, replication.EventHeaderSize); err == nil; {
		_, err = io.ReadFull(events, header)
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			break
		}
		raw := make([]byte, max(len(header), int(binary.LittleEndian.Uint32(header[9:]))))
		_, err = io.ReadFull(events, raw[copy(raw, header):])
		if err == nil {
			if err := s.dispatch(s.packed, raw); err != nil {
				return err
			}
		}
	}
	return fmt.Errorf("%w: read a compressed transaction: %w", source.ErrBinlogGone, err)
}

func (s *stream) openPayload(body []byte, rest io.Reader) (_ io.Reader, err error) {
	next := func() uint64 {
		number, _, size := mysql.LengthEncodedInt(body)
		body = body[size:]
		return number
	}
	compression := uint64(replication.ZSTD)
	for field := next(); field != replication.OTW_PAYLOAD_HEADER_END_MARK; field = next() {
		if length := next(); field == replication.OTW_PAYLOAD_COMPRESSION_TYPE_FIELD {
			compression = next()
		} else {
			body = body[length:]
		}
	}
	payload := io.MultiReader(bytes.NewReader(body), rest)
	if compression == replication.NONE {
		return payload, nil
	}
	if s.inflater == nil {
		s.inflater, err = zstd.NewReader(nil, zstd.WithDecoderConcurrency(1))
		if err != nil {
			return nil, err
		}
	}
	return s.inflater, s.inflater.Reset(payload)
}
