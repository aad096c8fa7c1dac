package test

import (
	"testing"

	"github.com/IBM/sarama"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"freshet/internal/servers"
	"freshet/internal/testbed"
)

// TestOldestKafka makes every kind of request that Freshet has for a broker.
func TestOldestKafka(t *testing.T) {
	t.Parallel()
	oldest := testbed.OwnBrokers(servers.KafkaSetup{Brokers: 1, Version: servers.OldestKafkaVersion})
	b := testbed.NewShop(t, smallShop, oldest, testbed.OwnRedis)
	require.Equal(t, servers.OldestKafkaVersion, b.Kafka.Version)
	b.Settings["shards"] = "2"
	succeed(b, "check")

	ingest := b.Start("ingest")
	n := b.Start("projector", "api")
	followsWrites(n, 1)
	ingest.Stop()
	b.Exec(newOrder(1))
	b.Start("ingest")
	b.Sync()
	assert.True(t, n.Right("orders/1", ordersOf(1, 20)).Hit(), "ingest resumed from the last frames")
	succeed(b, "check")

	var taken moved
	for range 3 { // the third deletes the first
		taken = move(b, "snapshot")
	}
	client := b.KafkaClient()
	first, _ := span(b, client, ".snapshots-2")
	assert.Positive(t, first)
	require.NoError(t, b.Redis.Client.FlushAll(t.Context()).Err())
	assert.Equal(t, taken.Keys, move(b, "replay").Entries)
	assert.True(t, n.Right("orders/2", ordersOf(2, 20)).Hit())

	producer, err := sarama.NewSyncProducerFromClient(client)
	require.NoError(t, err)
	_, _, err = producer.SendMessage(&sarama.ProducerMessage{Topic: b.FramesTopic(), Value: sarama.StringEncoder(`{"v":99}`)})
	require.NoError(t, err)
	firstDeadLetter(b)
	assert.Contains(t, succeed(b, "dead-letters", "list"), "format 99")
	followsWrites(n, 1)
}
