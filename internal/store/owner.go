package store

import (
	"context"

	"github.com/redis/go-redis/v9"

	"freshet/internal/redisconn"
)

var ownerScript = script("owner")

// Owner is the record of which database the name belongs to. Its claim is empty if there is none.
type Owner struct {
	Claim string `redis:"claim"`
	GTIDs string `redis:"gtids"`
	// Beat changes whenever the owner writes the record.
	Beat int64 `redis:"beat"`
}

func (k keyspace) owner() string { return k.prefix + "owner" }

// Owner reads the record, whoever it belongs to.
func (s *Store) Owner(ctx context.Context) (owner Owner, err error) {
	err = s.client.HMGet(redisconn.ForJudging(ctx), s.keys.owner(), "claim", "gtids", "beat").Scan(&owner)
	return owner, s.Redis.Explain(err)
}

// SwapOwner writes the record if it still has the expected claim, and reports whether it did.
func (s *Store) SwapOwner(ctx context.Context, expected, claim, gtids string) (bool, error) {
	beat, err := ownerScript.Run(redisconn.ForJudging(ctx), s.client, []string{s.keys.owner()}, expected, claim, gtids).Int64()
	return beat > 0, s.Redis.Explain(err)
}

// VoidShards makes every entry invalid.
func (s *Store) VoidShards(ctx context.Context) error {
	for shard := range s.keys.shards {
		if err := s.DropShard(redisconn.ForJudging(ctx), shard); err != nil {
			return err
		}
	}
	return nil
}

// Erase removes all that is kept under the name, but for the record of its owner and the limits on loads.
func (s *Store) Erase(ctx context.Context) error {
	const keysAtOnce = 1000
	ctx = redisconn.ForJudging(ctx)
	nodes, err := s.primaries(ctx)
	if err != nil {
		return s.Redis.Explain(err)
	}
	for _, node := range nodes {
		for cursor, more := uint64(0), true; more; more = cursor != 0 {
			var names []string
			names, cursor, err = node.Scan(ctx, cursor, s.keys.prefix+"*", keysAtOnce).Result()
			if err == nil {
				err = s.unlink(ctx, names)
			}
			if err != nil {
				return s.Redis.Explain(err)
			}
		}
	}
	return s.VoidShards(ctx)
}

// unlink sends a command for each key, since on a Cluster they are in different slots.
func (s *Store) unlink(ctx context.Context, names []string) error {
	_, err := s.client.Pipelined(ctx, func(pipeline redis.Pipeliner) error {
		for _, name := range names {
			if name != s.keys.owner() && name != s.keys.control() {
				pipeline.Unlink(ctx, name)
			}
		}
		return nil
	})
	return err
}
