package store

import (
	"context"
	"maps"
	"net"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"

	"github.com/redis/go-redis/v9"
)

// primaries holds each Cluster node that has slots, by address, or else the one server under "".
func (s *Store) primaries(ctx context.Context) (map[string]redis.Cmdable, error) {
	cluster, ok := s.client.(*redis.ClusterClient)
	if !ok {
		return map[string]redis.Cmdable{"": s.client}, nil
	}
	var mu sync.Mutex
	nodes := map[string]redis.Cmdable{}
	return nodes, cluster.ForEachMaster(ctx, func(_ context.Context, node *redis.Client) error {
		mu.Lock()
		defer mu.Unlock()
		nodes[node.Options().Addr] = node
		return nil
	})
}

// workingPrimaries lists their addresses. From Redis 7.0 on, that includes a new node which has no slot yet.
func (s *Store) workingPrimaries(ctx context.Context, node *redis.Client) ([]string, error) {
	withSlots, err := s.primaries(ctx)
	if err != nil {
		return nil, err
	}
	addresses := slices.Collect(maps.Keys(withSlots))
	groups, err := node.ClusterShards(ctx).Result()
	if unreachable(err) {
		return nil, err
	}
	for _, group := range groups {
		for _, member := range group.Nodes {
			port := member.Port
			if node.Options().TLSConfig != nil && member.TLSPort != 0 {
				port = member.TLSPort
			}
			if len(group.Slots) == 0 && member.Role == "master" && member.Health == "online" {
				addresses = append(addresses, net.JoinHostPort(member.Endpoint, strconv.FormatInt(port, 10)))
			}
		}
	}
	return addresses, nil
}

// clearImportedStates reports whether a node other than the owner is taking in the shard's slot. It deletes that
// node's copy of the shard's state, which would make void entries valid again if it came back.
func (s *Store) clearImportedStates(ctx context.Context, shard int, owner *redis.Client, primaries []string) bool {
	var importing atomic.Bool
	var wg sync.WaitGroup
	for _, address := range primaries {
		if address == owner.Options().Addr {
			continue
		}
		wg.Go(func() {
			options := *owner.Options()
			options.Addr = address
			node := redis.NewClient(&options)
			defer node.Close()
			if s.clearImportedState(ctx, shard, node) {
				importing.Store(true)
			}
		})
	}
	wg.Wait()
	return importing.Load()
}

// A node that is taking in a slot sends callers away, unless they have said ASKING.
func (s *Store) clearImportedState(ctx context.Context, shard int, node *redis.Client) (importing bool) {
	_, sentAway := redis.IsMovedError(node.Exists(ctx, s.keys.moveProbe(shard)).Err())
	if !sentAway {
		return false
	}
	pipeline := node.Pipeline()
	pipeline.Do(ctx, "ASKING")
	pipeline.Del(ctx, s.keys.state(shard))
	_, err := pipeline.Exec(ctx)
	return err == nil
}
