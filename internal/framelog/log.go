// Package framelog carries frames from ingest to their readers, through Kafka or within one process.
package framelog

import (
	"context"
	"errors"

	"freshet/internal/position"
)

// Record is an encoded frame.
type Record struct {
	Shard int
	Data  []byte
	// Offset is negative in a log without offsets.
	Offset int64
	// Rewindable means that opening the shard again would fill a gap before this record.
	Rewindable bool
}

// Tip is how far a shard has got. Its timeline is empty if that is not known.
type Tip struct {
	Timeline position.Timeline
	GTIDs    string
}

// ErrRewind is how Append tells ingest to start again from Tips.
var ErrRewind = errors.New("a reader needs earlier frames")

// Reader reads one shard in order.
type Reader interface {
	// Next waits for at least one record.
	Next(ctx context.Context) ([]Record, error)
	// Done notes, for monitoring only, that the records before an offset are applied.
	Done(next int64)
	Close()
}

// Opener starts reading a shard at an offset or, if the log lacks that, at its last record.
type Opener func(offset int64) (Reader, error)

// Each reads from an offset, and passes on each run of records until that or the log fails.
func (open Opener) Each(ctx context.Context, offset int64, use func(Reader, []Record) error) error {
	reader, err := open(offset)
	if err != nil {
		return err
	}
	defer reader.Close()
	for err == nil {
		var records []Record
		records, err = reader.Next(ctx)
		if err == nil {
			err = use(reader, records)
		}
	}
	return err
}

// ShardFunc works on a shard until ctx ends.
type ShardFunc func(ctx context.Context, shard int, open Opener)

// Log is the same to its users whether or not there is a broker.
type Log interface {
	// Tips returns where each shard ends. Ingest calls it before it appends.
	Tips(ctx context.Context) ([]Tip, error)
	// Append returns once the records, at most one for each shard, are safe. After an error any may be in the log.
	Append(ctx context.Context, records []Record) error
	// Share calls work for each shard while this process is its projector, and reports whether it is in
	// touch with the others. It returns if it cannot start, or when ctx ends.
	Share(ctx context.Context, report func(error), work ShardFunc) error
	// Follow calls work for every shard, whoever else reads it. It returns as Share does.
	Follow(ctx context.Context, work ShardFunc) error
	// Tail calls began, and then each for every record appended from then on, until either fails or ctx ends.
	Tail(ctx context.Context, began func() error, each func(Record) error) error
	// DeadLetter keeps a record that could not be applied.
	DeadLetter(ctx context.Context, record Record, reason error) error
	Close()
}

// batchBytes bounds what Next gathers, and with it how long one call holds Redis.
const batchBytes = 256 << 10
