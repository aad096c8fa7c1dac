package framelog

import (
	"cmp"
	"context"
	"slices"

	"golang.org/x/sync/errgroup"

	"freshet/internal/batch"
)

// Tail reads outside the consumer group.
func (k *Kafka) Tail(ctx context.Context, began func() error, each func(Record) error) error {
	var failure error
	err := k.withConsumer(ctx, k.settings(), func(c *consumer) error {
		ends := make([]int64, k.shards)
		for shard := range ends {
			var err error
			_, ends[shard], err = c.span(c.topic, shard)
			if err != nil {
				return err
			}
		}
		reading, stop := context.WithCancel(ctx)
		group, running := errgroup.WithContext(reading)
		arrived := make(chan Record)
		for shard, end := range ends {
			group.Go(func() error { return forward(running, c.opener(shard, nil), end, arrived) })
		}
		for failure = began(); failure == nil && running.Err() == nil; {
			select {
			case record := <-arrived:
				failure = each(record)
			case <-running.Done():
			}
		}
		stop()
		return group.Wait()
	})
	return cmp.Or(failure, err)
}

func forward(ctx context.Context, open Opener, offset int64, to chan<- Record) error {
	return open.Each(ctx, offset, func(_ Reader, records []Record) error {
		for _, record := range records {
			select {
			case to <- record:
			case <-ctx.Done():
			}
		}
		return ctx.Err()
	})
}

// Tail never holds up the log. A record without data stands for those that did not fit.
func (m *Memory) Tail(ctx context.Context, began func() error, each func(Record) error) error {
	q := m.newQueue()
	m.mu.Lock()
	m.tails = append(m.tails, q)
	m.mu.Unlock()
	defer func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		m.tails = slices.DeleteFunc(m.tails, func(other *queue) bool { return other == q })
	}()
	if err := began(); err != nil {
		return err
	}
	return Opener(q.open).Each(ctx, -1, func(_ Reader, records []Record) (err error) {
		for i := 0; i < len(records) && err == nil; i++ {
			err = each(records[i])
		}
		return err
	})
}

func (m *Memory) offerToTails(record Record) {
	for _, q := range m.tails {
		if q.bytes < inboxBytes {
			q.records, q.bytes = append(q.records, record), q.bytes+len(record.Data)
		} else if q.records[len(q.records)-1].Data != nil {
			q.records = append(q.records, Record{})
		}
		batch.Wake(q.filled)
	}
}
