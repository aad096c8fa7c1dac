package source

import (
	"bytes"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/go-mysql-org/go-mysql/replication"
	"github.com/stretchr/testify/require"
)

var errFromServer = errors.New("an error packet")

// onePacket arrives in pieces.
type onePacket struct {
	packet    []byte
	pieceSize int
}

func (p onePacket) ReadPacketTo(w io.Writer) error {
	for piece := range slices.Chunk(p.packet, p.pieceSize) {
		if _, err := w.Write(piece); err != nil {
			return err
		}
	}
	return nil
}

func (onePacket) HandleErrorPacket([]byte) error { return errFromServer }

// packetOf is a status byte, a header, the body and a checksum.
func packetOf(kind replication.EventType, body []byte) []byte {
	event := make([]byte, replication.EventHeaderSize, replication.EventHeaderSize+len(body)+replication.BinlogChecksumLength)
	event[4] = byte(kind)
	binary.LittleEndian.PutUint32(event[9:], uint32(cap(event)))
	event = append(event, body...)
	event = binary.LittleEndian.AppendUint32(event, crc32.ChecksumIEEE(event))
	return append([]byte{0}, event...)
}

// readEvent returns what the handler got, and whether it got to the end of that with no error.
func readEvent(source onePacket) (handled []byte, whole bool, err error) {
	reader := &eventReader{checksummed: true, handle: func(raw []byte, rest io.Reader) error {
		handled, whole = slices.Clone(raw), true
		if rest != nil {
			more, err := io.ReadAll(rest)
			handled, whole = append(handled, more...), err == nil
		}
		return nil
	}}
	_, err = reader.next(source)
	return handled, whole, err
}

func TestAnEventArrivesWholeOrNotAtAll(t *testing.T) {
	random := rand.NewChaCha8([32]byte{1})
	choose := rand.New(random).IntN
	for range 60 {
		kind := []replication.EventType{replication.WRITE_ROWS_EVENTv2, replication.TRANSACTION_PAYLOAD_EVENT}[choose(2)]
		body := make([]byte, []int{0, 100, streamedBytes - 30, streamedBytes, 2 * streamedBytes}[choose(5)]+choose(10))
		_, _ = random.Read(body)
		source := onePacket{packetOf(kind, body), 1 + choose(3*heldBytes)}

		handled, whole, err := readEvent(source)
		require.NoError(t, err)
		require.True(t, whole)
		require.True(t, bytes.HasPrefix(source.packet[1:], handled))
		require.GreaterOrEqual(t, len(handled), replication.EventHeaderSize+len(body), "at most the checksum is left off")

		const pastTheHeader = 1 + replication.EventHeaderSize
		source.packet[pastTheHeader+choose(len(source.packet)-pastTheHeader)] ^= 1
		_, whole, err = readEvent(source)
		require.ErrorIs(t, err, ErrBinlogGone)
		require.False(t, whole, "a damaged event must not reach its end")
	}
}

func FuzzEvents(f *testing.F) {
	f.Add(packetOf(replication.QUERY_EVENT, []byte("BEGIN")), 7)
	f.Add(packetOf(replication.FORMAT_DESCRIPTION_EVENT, []byte{1}), 100)
	f.Add([]byte{0xff, 1, 2}, 1)
	f.Add([]byte{}, 1)
	f.Fuzz(func(t *testing.T, packet []byte, pieceSize int) {
		const highestSizeByte = 13
		if len(packet) > highestSizeByte {
			packet = slices.Clone(packet)
			packet[highestSizeByte] = 0 // room is made for the size that a header claims, which would only slow the fuzzer
		}
		handled, whole, err := readEvent(onePacket{packet, max(1, pieceSize)})
		require.Equal(t, err == nil, whole)
		if whole {
			require.GreaterOrEqual(t, len(handled), replication.EventHeaderSize)
			require.True(t, bytes.HasPrefix(packet[1:], handled))
		}
	})
}
