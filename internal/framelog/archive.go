package framelog

import (
	"context"
	"errors"
	"time"

	"github.com/IBM/sarama"
)

// Topic is one of a deployment's topics.
type Topic int

// The topics. Snapshots has a partition for each shard, then one that lists the finished snapshots.
const (
	Frames Topic = iota
	Snapshots
	DeadLetters
)

// ErrGone means that Kafka no longer has a record.
var ErrGone = errors.New("the records are no longer in Kafka")

// Message is a record of any topic.
type Message struct {
	Offset  int64
	Time    time.Time
	Key     string
	Value   []byte
	Headers map[string]string
}

// Archive reads and writes the topics by offset, for commands that go back in time.
type Archive struct {
	log      *Kafka
	consumer *consumer
}

// WithArchive lends an archive.
func (k *Kafka) WithArchive(ctx context.Context, use func(*Archive) error) (err error) {
	settings := k.settings()
	settings.Consumer.MaxWaitTime, settings.ChannelBufferSize = 10*time.Millisecond, 4
	connectErr := k.withConsumer(ctx, settings, func(c *consumer) error {
		err = use(&Archive{k, c})
		return nil
	})
	if err != nil {
		return err
	}
	return connectErr
}

// Name is a topic's name in Kafka.
func (a *Archive) Name(topic Topic) string {
	return [...]string{Frames: a.log.frames, Snapshots: a.log.snapshots, DeadLetters: a.log.deadLetters}[topic]
}

// Span returns the offsets of a partition's oldest record and of its next one.
func (a *Archive) Span(topic Topic, partition int) (oldest, end int64, err error) {
	oldest, end, err = a.consumer.span(a.Name(topic), partition)
	return oldest, end, a.log.explain(err)
}

// OffsetAt returns the first offset from a time on, or -1 if there is none.
func (a *Archive) OffsetAt(topic Topic, partition int, at time.Time) (int64, error) {
	offset, err := a.consumer.client.GetOffset(a.Name(topic), int32(partition), max(0, at.UnixMilli()))
	return offset, a.log.explain(err)
}

// Read passes each record in [from, to) to each.
func (a *Archive) Read(ctx context.Context, topic Topic, partition int, from, to int64, each func(Message) error) error {
	if from >= to {
		return nil
	}
	records, err := a.consumer.partitions.ConsumePartition(a.Name(topic), int32(partition), from)
	if errors.Is(err, sarama.ErrOffsetOutOfRange) {
		return ErrGone
	} else if err != nil {
		return a.log.explain(err)
	}
	defer closePartition(records)
	for from < to {
		select {
		case record, open := <-records.Messages():
			if !open {
				return ErrGone
			}
			message := Message{record.Offset, record.Timestamp, string(record.Key), record.Value, map[string]string{}}
			for _, header := range record.Headers {
				message.Headers[string(header.Key)] = string(header.Value)
			}
			if err := each(message); err != nil {
				return err
			}
			from = record.Offset + 1
		case <-time.After(networkTimeout):
			return a.log.explain(errors.New("no records arrive"))
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

// Write appends a record, and returns once it is safe.
func (a *Archive) Write(ctx context.Context, topic Topic, partition int, key string, value []byte) error {
	return a.log.send(ctx, &sarama.ProducerMessage{
		Topic: a.Name(topic), Partition: int32(partition), Key: sarama.StringEncoder(key), Value: sarama.ByteEncoder(value),
	})
}

// Trim deletes each partition's records before an offset.
func (a *Archive) Trim(topic Topic, before []int64) error {
	offsets := map[int32]int64{}
	for partition, offset := range before {
		offsets[int32(partition)] = offset
	}
	admin, err := sarama.NewClusterAdminFromClient(a.consumer.client)
	if err == nil {
		err = admin.DeleteRecords(a.Name(topic), offsets)
	}
	return a.log.explain(err)
}
