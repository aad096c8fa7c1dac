package store

import (
	"fmt"

	"freshet/internal/redisconn"
)

// keyspace names the entries and the shards' states.
type keyspace struct {
	prefix string
	shards []string
}

func newKeyspace(prefix string, shards int) keyspace {
	return keyspace{prefix: prefix}.withShards(shards)
}

// Each shard gets a hash tag in its own stretch of the Cluster slots, so shards spread evenly over nodes.
func (k keyspace) withShards(shards int) keyspace {
	k.shards = nil
	for shard := range shards {
		for salt := 0; len(k.shards) == shard; salt++ {
			tag := fmt.Sprintf("%d/%d.%d", shard, shards, salt)
			if redisconn.Slot(tag)*shards/redisconn.ClusterSlots == shard {
				k.shards = append(k.shards, fmt.Sprintf("%s{%s}:", k.prefix, tag))
			}
		}
	}
	return k
}

func (k keyspace) state(shard int) string { return k.shards[shard] + "state" }

func (k keyspace) entry(place Place) string {
	return k.shards[place.Shard] + place.ViewID + ":" + place.KeyID
}

func (k keyspace) control() string { return k.prefix + redisconn.ControlKey }
