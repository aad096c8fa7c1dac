package store

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	// MostCalls bounds the sales that wait for one desk.
	MostCalls   = 10_000
	callsAtOnce = 1000
)

// CallLine is a sorted set through which other processes tell a desk's settler which sales need it.
type CallLine struct {
	store *Store
	key   string
}

// CallLines returns the lines of a desk. A Cluster has a second one, half of all slots away from the first,
// so that a node which hangs does not cut off the sales on other nodes.
func (s *Store) CallLines(desk int) []CallLine {
	first := s.keys.desk(desk, "calls")
	lines := []CallLine{{s, first}}
	opposite := (slot(first) + clusterSlots/2) % clusterSlots
	for salt := 0; s.isCluster() && len(lines) == 1; salt++ {
		second := fmt.Sprint(first, ":", salt)
		const nearby = 64
		if slot(second)/nearby == opposite/nearby {
			lines = append(lines, CallLine{s, second})
		}
	}
	return lines
}

// Call names sales that need the settler. Those that map to true have requests in their queue, and go first.
func (l CallLine) Call(ctx context.Context, urgent map[uint64]bool) error {
	args := []any{MostCalls}
	for id, isUrgent := range urgent {
		args = append(args, flag(!isUrgent), id)
	}
	return l.store.explain(deskScript.Run(ctx, l.store.client, []string{l.key}, args...).Err())
}

// Ping tells whether the Redis node that has the line answers this process.
func (l CallLine) Ping(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	return l.store.explain(l.store.client.Exists(ctx, l.key).Err())
}

// Listen waits up to a second for calls, and passes on each sale that they name.
func (l CallLine) Listen(ctx context.Context, called func(id uint64)) error {
	ctx, cancel := context.WithTimeout(ctx, time.Second+callTimeout)
	defer cancel()
	pass := func(call redis.Z) {
		for _, id := range appendSaleID(nil, fmt.Sprint(call.Member)) {
			called(id)
		}
	}
	first, err := l.store.client.BZPopMin(ctx, time.Second, l.key).Result()
	if errors.Is(err, redis.Nil) {
		return nil
	}
	if err != nil {
		return l.store.explain(err)
	}
	pass(first.Z)
	rest, err := l.store.client.ZPopMin(ctx, l.key, callsAtOnce).Result()
	for _, call := range rest {
		pass(call)
	}
	return l.store.explain(err)
}

// appendSaleID leaves out a member that is no id.
func appendSaleID(ids []uint64, member string) []uint64 {
	id, err := strconv.ParseUint(member, 10, 64)
	if err != nil {
		return ids
	}
	return append(ids, id)
}
