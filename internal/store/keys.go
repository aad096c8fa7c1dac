package store

import (
	"fmt"
	"strconv"
)

// formatVersion covers key names, headers and the state's fields. It is part of every key's name.
const formatVersion = "v1"

const clusterSlots = 16384

// keyspace names everything that Freshet keeps in Redis.
type keyspace struct {
	prefix string
	shards []string
}

func newKeyspace(name string, shards int) keyspace {
	return keyspace{prefix: name + ":" + formatVersion + ":"}.withShards(shards)
}

// Each shard gets a hash tag in its own stretch of the Cluster slots, so shards spread evenly over nodes.
func (k keyspace) withShards(shards int) keyspace {
	k.shards = nil
	for shard := range shards {
		for salt := 0; len(k.shards) == shard; salt++ {
			if tag := strconv.Itoa(shard) + "/" + strconv.Itoa(shards) + "." + strconv.Itoa(salt); slot(tag)*shards/clusterSlots == shard {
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

func (k keyspace) control() string { return k.prefix + "control" }

// slot is Redis Cluster's CRC-16/XMODEM, which go-redis does not export.
func slot(tag string) int {
	var crc uint16
	for _, b := range []byte(tag) {
		crc ^= uint16(b) << 8
		for range 8 {
			crc = crc<<1 ^ 0x1021*(crc>>15)
		}
	}
	return int(crc) % clusterSlots
}
