package framelog

import (
	"slices"
	"sync"

	"freshet/internal/batch"
)

// inboxBytes is shared among the shards. A reader that falls further behind reads from Kafka.
const inboxBytes = 8 << 20

// handover gives this process's readers the records that Kafka has acknowledged to it. They are
// what a fetch would bring, at the same offsets, but sooner and at no cost to the broker.
type handover struct {
	mu      sync.Mutex
	inboxes [][]*inbox // of each shard
}

type inbox struct {
	filled  chan struct{}
	records []Record
	bytes   int
	// end follows the last record that was offered, whether or not there was room for it.
	end int64
}

func (h *handover) open(shard int) *inbox {
	h.mu.Lock()
	defer h.mu.Unlock()
	in := &inbox{filled: make(chan struct{}, 1)}
	h.inboxes[shard] = append(h.inboxes[shard], in)
	return in
}

func (h *handover) close(shard int, in *inbox) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.inboxes[shard] = slices.DeleteFunc(h.inboxes[shard], func(other *inbox) bool { return other == in })
}

// offer never waits, so a Redis that is down does not hold up the log.
func (h *handover) offer(record Record) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, in := range h.inboxes[record.Shard] {
		in.end = record.Offset + 1
		if in.bytes < inboxBytes/len(h.inboxes) {
			in.records, in.bytes = append(in.records, record), in.bytes+len(record.Data)
		}
		batch.Wake(in.filled)
	}
}

// take returns the records that follow one another from an offset on, and where the offered ones end.
func (h *handover) take(in *inbox, offset int64) (records []Record, end int64) {
	h.mu.Lock()
	defer h.mu.Unlock()
	used := 0
	for bytes := 0; used < len(in.records) && in.records[used].Offset <= offset && bytes < batchBytes; used++ {
		record := in.records[used]
		in.bytes -= len(record.Data)
		if record.Offset == offset {
			records, bytes, offset = append(records, record), bytes+len(record.Data), offset+1
		}
	}
	in.records = slices.Delete(in.records, 0, used)
	return records, in.end
}
