package framelog

import (
	"context"
	"errors"
	"time"

	"github.com/IBM/sarama"
)

// OwnerShard is the shard whose frames say which database they come from.
const OwnerShard = 0

// Latest returns the last few records of OwnerShard. It creates no topic, and a missing one has no records.
func (k *Kafka) Latest(ctx context.Context, count int64) (messages []Message, err error) {
	settings := k.settings()
	settings.Consumer.MaxWaitTime, settings.Metadata.Retry.Max = 10*time.Millisecond, 0
	err = k.withClient(ctx, settings, func(client sarama.Client) error {
		partitions, err := sarama.NewConsumerFromClient(client)
		if err != nil {
			return err
		}
		defer partitions.Close()
		archive := &Archive{log: k, consumer: &consumer{log: k, topic: k.frames, client: client, partitions: partitions}}
		oldest, end, err := archive.consumer.span(k.frames, OwnerShard)
		if errors.Is(err, sarama.ErrUnknownTopicOrPartition) {
			return nil
		} else if err != nil {
			return err
		}
		return archive.Read(ctx, Frames, OwnerShard, max(oldest, end-count), end, func(message Message) error {
			messages = append(messages, message)
			return nil
		})
	})
	return messages, err
}

// Erase deletes every record of the topics.
func (k *Kafka) Erase(ctx context.Context) error {
	return k.WithArchive(ctx, func(archive *Archive) error {
		// The frames go last, since they hold the claim that keeps a newcomer from the rest.
		for _, topic := range []Topic{Snapshots, DeadLetters, Frames} {
			partitions, err := archive.consumer.client.Partitions(archive.Name(topic))
			if err != nil {
				return k.explain(err)
			}
			ends := make([]int64, len(partitions))
			for partition := range ends {
				_, ends[partition], err = archive.Span(topic, partition)
				if err != nil {
					return err
				}
			}
			if err := archive.Trim(topic, ends); err != nil {
				return err
			}
		}
		return nil
	})
}
