package framelog

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/IBM/sarama"
)

// fetchAtLeast keeps a reader from starting and stopping at each record while two processes ingest.
const fetchAtLeast = time.Second

// partitionReader reads a shard from the hand-over while that has every record, and otherwise from Kafka.
type partitionReader struct {
	*consumer
	shard int
	next  int64
	done  func(int64)
	inbox *inbox
	// silence runs out when this process has stopped ingesting, so that another may have begun.
	silence *time.Timer

	// partition is nil unless it is fetching.
	partition     sarama.PartitionConsumer
	fetchingSince time.Time
	closing       sync.WaitGroup
}

func (r *partitionReader) fetch() (err error) {
	if r.partition == nil {
		r.closing.Wait()
		r.partition, err = r.partitions.ConsumePartition(r.topic, int32(r.shard), r.next)
		r.fetchingSince = time.Now()
	}
	return err
}

func (r *partitionReader) stopFetching() {
	if partition := r.partition; partition != nil {
		r.partition = nil
		r.closing.Go(func() { closePartition(partition) })
	}
}

func (r *partitionReader) Next(ctx context.Context) (records []Record, err error) {
	for len(records) == 0 && err == nil {
		var end int64
		records, end = r.log.handover.take(r.inbox, r.next)
		switch {
		case len(records) > 0:
			r.next += int64(len(records))
			if r.next == end && time.Since(r.fetchingSince) > fetchAtLeast {
				r.stopFetching()
			}
			r.silence.Reset(r.log.heartbeat * 3 / 2)
		case end > r.next && r.partition == nil:
			err = r.fetch()
		default:
			records, err = r.await(ctx)
		}
	}
	return records, r.log.explain(err)
}

// await returns fetched records, or none if the hand-over should be looked at again.
func (r *partitionReader) await(ctx context.Context) (records []Record, err error) {
	var fetched <-chan *sarama.ConsumerMessage
	if r.partition != nil {
		fetched = r.partition.Messages()
	}
	for bytes, more := 0, true; more; more = len(records) > 0 && bytes < batchBytes && len(fetched) > 0 {
		select {
		case message, open := <-fetched:
			if !open {
				return nil, errors.New("the partition cannot be read")
			}
			if message.Offset >= r.next {
				records = append(records, Record{Shard: r.shard, Data: message.Value, Offset: message.Offset})
				bytes, r.next = bytes+len(message.Value), message.Offset+1
			}
		case <-r.inbox.filled:
		case <-r.silence.C:
			err = r.fetch()
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	return records, err
}

func (r *partitionReader) Done(next int64) {
	if r.done != nil {
		r.done(next)
	}
}

func (r *partitionReader) Close() {
	r.log.handover.close(r.shard, r.inbox)
	r.stopFetching()
	r.closing.Wait()
}

func closePartition(partition sarama.PartitionConsumer) {
	partition.AsyncClose()
	for range partition.Messages() { // it closes only once drained
	}
}
