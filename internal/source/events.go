package source

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"io"
	"slices"

	gomysql "github.com/go-mysql-org/go-mysql/mysql"
	"github.com/go-mysql-org/go-mysql/replication"
)

const (
	// A compressed transaction is one event, of up to a gigabyte. Past this size it is passed on as it arrives.
	streamedBytes = 1 << 20
	// heldBytes of it wait for the checksum, so that its commit cannot be read before then.
	heldBytes = 64 << 10
)

// EventFunc takes an undecoded event. For a large compressed transaction it takes the beginning,
// and the rest (without a checksum) as a stream; otherwise rest is nil.
type EventFunc func(raw []byte, rest io.Reader) error

// packetSource is a connection that has asked for the binlog.
type packetSource interface {
	ReadPacketTo(w io.Writer) error
	HandleErrorPacket(packet []byte) error
}

// eventReader assembles events from a dump's packets. go-mysql's own reader would hold each one
// whole, in a buffer that grows by doubling.
type eventReader struct {
	handle      EventFunc
	checksummed bool

	// The rest is about the current packet.
	packet           []byte
	sized, streaming bool
	sum              uint32
	rest             *io.PipeWriter
	handled          chan error
}

// next reads and handles one event. A failure of handle is returned apart from one of the link.
func (r *eventReader) next(conn packetSource) (failure, err error) {
	*r = eventReader{handle: r.handle, checksummed: r.checksummed}
	err = conn.ReadPacketTo(r)
	if err == nil {
		err = r.verify(conn)
	}
	if r.rest == nil {
		if err == nil {
			failure = r.handle(r.packet[1:], nil)
		}
		return failure, err
	}
	if err == nil {
		_, _ = r.rest.Write(r.packet) // fails only if handle has, which is reported below
	}
	_ = r.rest.CloseWithError(err)
	failure = <-r.handled
	if err != nil { // handle's failure is then only the link's echo
		failure = nil
	}
	return failure, err
}

// Write takes the next piece of a packet: a status byte, then an event.
func (r *eventReader) Write(piece []byte) (int, error) {
	r.packet = append(r.packet, piece...)
	if !r.sized && len(r.packet) > replication.EventHeaderSize && r.packet[0] == gomysql.OK_HEADER {
		size := 1 + int(binary.LittleEndian.Uint32(r.packet[10:]))
		r.sized, r.streaming = true, size > streamedBytes && r.packet[5] == byte(replication.TRANSACTION_PAYLOAD_EVENT)
		if !r.streaming {
			r.packet = slices.Grow(r.packet, max(0, size-len(r.packet)))
		}
	}
	if !r.streaming || len(r.packet) < 2*heldBytes {
		return len(piece), nil
	}
	ready := r.packet[:len(r.packet)-heldBytes]
	if r.rest == nil {
		ready = ready[1:]
		beginning := slices.Clone(ready)
		var rest *io.PipeReader
		rest, r.rest = io.Pipe()
		r.handled = make(chan error, 1)
		go func(handle EventFunc, handled chan<- error) {
			err := handle(beginning, rest)
			if err == nil {
				_, _ = io.Copy(io.Discard, rest)
			}
			_ = rest.Close()
			handled <- err
		}(r.handle, r.handled)
	} else {
		_, _ = r.rest.Write(ready) // if handle has failed, the rest is only skipped
	}
	r.sum = crc32.Update(r.sum, crc32.IEEETable, ready)
	r.packet = append(r.packet[:0], r.packet[len(r.packet)-heldBytes:]...)
	return len(piece), nil
}

// verify checks what is left of the packet, and takes the checksum off a stream.
func (r *eventReader) verify(conn packetSource) error {
	event := r.packet
	if r.rest == nil {
		switch {
		case len(event) > 0 && event[0] == gomysql.ERR_HEADER:
			return conn.HandleErrorPacket(event)
		case !r.sized:
			return io.ErrUnexpectedEOF
		}
		event = event[1:]
		if event[4] == byte(replication.FORMAT_DESCRIPTION_EVENT) {
			r.checksummed = HasChecksums(event)
			return nil
		}
	}
	if !r.checksummed {
		return nil
	}
	end := len(event) - replication.BinlogChecksumLength
	if crc32.Update(r.sum, crc32.IEEETable, event[:end]) != binary.LittleEndian.Uint32(event[end:]) {
		return fmt.Errorf("%w: an event's checksum is wrong", ErrBinlogGone)
	}
	if r.rest != nil {
		r.packet = event[:end]
	}
	return nil
}

// HasChecksums reads from a format description whether the events after it end in a checksum.
func HasChecksums(format []byte) bool {
	return format[len(format)-replication.BinlogChecksumLength-1] == byte(replication.BINLOG_CHECKSUM_ALG_CRC32)
}
