package framelog

import (
	"context"
	"errors"
	"time"

	"github.com/IBM/sarama"
	"github.com/cenkalti/backoff/v4"

	"freshet/internal/frame"
)

// Tips reads each partition's last frame.
func (k *Kafka) Tips(ctx context.Context) ([]Tip, error) {
	tips, failures := make([]Tip, k.shards), make([]error, k.shards)
	settings := k.settings()
	settings.Consumer.MaxWaitTime = 10 * time.Millisecond
	err := k.withConsumer(ctx, settings, func(c *consumer) error {
		ctx, cancel := context.WithTimeout(ctx, networkTimeout)
		defer cancel()
		eachShard(k.shards, func(shard int) { tips[shard], failures[shard] = c.tip(ctx, shard) })
		for _, failure := range failures {
			if failure != nil {
				return failure
			}
		}
		return nil
	})
	return tips, err
}

func (c *consumer) tip(ctx context.Context, shard int) (Tip, error) {
	reader, empty, err := c.open(shard, -1, nil)
	if err != nil {
		return Tip{}, err
	}
	defer reader.Close()
	if empty {
		return Tip{}, nil
	}
	records, err := reader.Next(ctx)
	if err != nil {
		return Tip{}, err
	}
	if last, err := frame.Decode(records[0].Data); err == nil {
		return Tip{last.Timeline, last.GTIDs}, nil
	}
	return Tip{}, nil
}

// Follow reads outside the consumer group.
func (k *Kafka) Follow(ctx context.Context, work ShardFunc) error {
	return k.withConsumer(ctx, k.settings(), func(c *consumer) error {
		eachShard(k.shards, func(shard int) { work(ctx, shard, c.opener(shard, nil)) })
		return nil
	})
}

type consumer struct {
	log        *Kafka
	topic      string
	client     sarama.Client
	partitions sarama.Consumer
}

func (k *Kafka) withConsumer(ctx context.Context, settings *sarama.Config, use func(*consumer) error) error {
	return k.withClient(ctx, settings, func(client sarama.Client) error {
		if err := k.createTopics(client); err != nil {
			return err
		}
		partitions, err := sarama.NewConsumerFromClient(client)
		if err != nil {
			return err
		}
		defer partitions.Close()
		return use(&consumer{k, k.frames, client, partitions})
	})
}

func (c *consumer) opener(shard int, done func(int64)) Opener {
	return func(offset int64) (Reader, error) {
		reader, _, err := c.open(shard, offset, done)
		if err != nil {
			_ = c.client.RefreshMetadata(c.topic) // the leader may have moved; the caller tries again
			return nil, c.log.explain(err)
		}
		return reader, nil
	}
}

// span waits a moment for a partition that has no leader yet, as when its topic has just been created.
func (c *consumer) span(topic string, partition int) (oldest, end int64, err error) {
	err = retryBriefly(func() error {
		oldest, err = c.client.GetOffset(topic, int32(partition), sarama.OffsetOldest)
		if err == nil {
			end, err = c.client.GetOffset(topic, int32(partition), sarama.OffsetNewest)
		}
		if errors.Is(err, sarama.ErrNotLeaderForPartition) || errors.Is(err, sarama.ErrLeaderNotAvailable) {
			return err
		}
		return backoff.Permanent(err)
	})
	return oldest, end, err
}

func (c *consumer) open(shard int, offset int64, done func(int64)) (reader *partitionReader, atEnd bool, err error) {
	oldest, end, err := c.span(c.topic, shard)
	if err != nil {
		return nil, false, err
	}
	if offset < oldest || offset > end {
		offset = max(oldest, end-1)
	}
	reader = &partitionReader{consumer: c, shard: shard, next: offset, done: done, silence: time.NewTimer(c.log.heartbeat)}
	if err := reader.fetch(); err != nil {
		return nil, false, err
	}
	reader.inbox = c.log.handover.open(shard)
	return reader, offset == end, nil
}
