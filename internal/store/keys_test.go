package store

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"freshet/internal/redisconn"
)

func TestKeyNames(t *testing.T) {
	assert.Equal(t, 0x31C3, redisconn.Slot("123456789"), "the check value of Redis Cluster's specification")
	keys := newKeyspace("shop:v1:", 16)
	assert.Equal(t, "shop:v1:{3/16.43}:orders@ab:7", keys.entry(Place{3, "orders@ab", "7"}))
	for shard, prefix := range newKeyspace(":v1:", 1024).shards {
		assert.Equal(t, shard, redisconn.Slot(prefix[len(":v1:{"):len(prefix)-len("}:")])/16)
	}
}
