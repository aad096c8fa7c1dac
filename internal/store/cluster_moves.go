package store

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/redis/go-redis/v9"

	"freshet/internal/health"
)

// While a Cluster moves a shard's slot, its keys are on two nodes. If one of them fails over then, the shard goes on
// without the other's keys, or from an earlier moment, and they would be wrong when an operator brings them back.
// So no frame is applied during a move, and a move that did not simply finish voids the shard.

// slotWatch is what this process has seen of a shard's slot since it last checked it.
type slotWatch struct {
	mu sync.Mutex
	// owner is the address of the node that had the slot then, and primaries are all that there were.
	owner     string
	primaries []string
	// movingFrom is the last node that was giving the slot away, if any was.
	movingFrom string
	// interrupted means that the owner failed to answer, so it may have lost writes.
	interrupted bool
}

// moveProbe is never written. A node that is giving the slot away refuses any call that names a key which it lacks.
func (k keyspace) moveProbe(shard int) string { return k.shards[shard] + "move-probe" }

// runApply runs the script that applies a frame. On a Cluster it does so only on a node that has the whole shard.
func (s *Store) runApply(ctx context.Context, shard int, keys []string, args []any) ([]any, error) {
	cluster, isCluster := s.client.(*redis.ClusterClient)
	if !isCluster {
		return applyScript.Run(ctx, s.client, keys, args...).Slice()
	}
	err := s.Redis.AwaitPermit(ctx) // a node's own client lacks the Cluster client's hook
	if err != nil {
		return nil, err
	}
	node, err := cluster.MasterForKey(ctx, s.keys.state(shard))
	if err != nil {
		return nil, err
	}
	watch := &s.slots[shard]
	watch.mu.Lock()
	defer watch.mu.Unlock()
	if watch.owner != node.Options().Addr || watch.movingFrom != "" || watch.interrupted {
		err = s.checkSlot(ctx, shard, node)
	}
	var reply []any
	if err == nil {
		reply, err = applyScript.Run(ctx, node, append(keys, s.keys.moveProbe(shard)), args...).Slice()
	}
	if err != nil {
		cluster.ReloadState(ctx)
		return nil, watch.noteFailure(shard, node.Options().Addr, err)
	}
	return reply, nil
}

func (w *slotWatch) noteFailure(shard int, address string, err error) error {
	_, asked := redis.IsAskError(err)
	if !asked && !redis.IsTryAgainError(err) {
		w.interrupted = w.interrupted || unreachable(err) && !errors.Is(err, context.Canceled)
		return err
	}
	w.movingFrom = address
	return &health.Problem{
		Cause:   fmt.Sprintf("Redis at %s is moving the slot of shard %d, whose changes wait until that ends", address, shard),
		Fix:     "let the move finish; if it has stopped halfway, run `redis-cli --cluster fix`",
		Passing: true, Err: err,
	}
}

// checkSlot voids the shard if another node may have some of its keys. It fails while the node is giving the slot away.
func (s *Store) checkSlot(ctx context.Context, shard int, node *redis.Client) error {
	if err := node.Exists(ctx, s.keys.moveProbe(shard)).Err(); err != nil {
		return err
	}
	primaries, err := s.workingPrimaries(ctx, node)
	if err != nil {
		return err
	}
	watch, owner := &s.slots[shard], node.Options().Addr
	importing := s.clearImportedStates(ctx, shard, node, primaries)
	if importing || watch.torn(owner, primaries) {
		watch.movingFrom = owner // so that it counts as torn until the drop has worked
		if err := s.DropShard(ctx, shard); err != nil {
			return err
		}
	}
	watch.owner, watch.primaries, watch.movingFrom, watch.interrupted = owner, primaries, "", false
	return nil
}

// torn reports whether the slot was being moved, and that was given up or met a failure.
func (w *slotWatch) torn(owner string, primaries []string) bool {
	// After a plain failover the owner is a node that was a replica.
	changedHands := owner != w.owner && slices.Contains(w.primaries, owner)
	if w.movingFrom == "" && !changedHands {
		return false
	}
	failedOver := func(address string) bool { return address != "" && !slices.Contains(primaries, address) }
	return w.movingFrom == owner || w.interrupted || failedOver(w.owner) || failedOver(w.movingFrom)
}
