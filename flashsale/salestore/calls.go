package salestore

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"

	"freshet/internal/redisconn"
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
	opposite := (redisconn.Slot(first) + redisconn.ClusterSlots/2) % redisconn.ClusterSlots
	for salt := 0; s.redis.IsCluster() && len(lines) == 1; salt++ {
		second := fmt.Sprint(first, ":", salt)
		const nearby = 64
		if redisconn.Slot(second)/nearby == opposite/nearby {
			lines = append(lines, CallLine{s, second})
		}
	}
	return lines
}

// Call names sales that need the settler. Those that map to true have requests in their queue, and go first.
func (l CallLine) Call(ctx context.Context, urgent map[uint64]bool) error {
	args := []any{MostCalls}
	for id, isUrgent := range urgent {
		args = append(args, redisconn.Flag(!isUrgent), id)
	}
	return l.store.redis.Explain(deskScript.Run(ctx, l.store.redis.Client, []string{l.key}, args...).Err())
}

// Ping tells whether the Redis node that has the line answers this process.
func (l CallLine) Ping(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, redisconn.CallTimeout)
	defer cancel()
	return l.store.redis.Explain(l.store.redis.Client.Exists(ctx, l.key).Err())
}

// Listen waits up to a second for calls, and passes on each sale that they name.
func (l CallLine) Listen(ctx context.Context, called func(id uint64)) error {
	ctx, cancel := context.WithTimeout(ctx, time.Second+redisconn.CallTimeout)
	defer cancel()
	pass := func(call redis.Z) {
		for _, id := range appendSaleID(nil, fmt.Sprint(call.Member)) {
			called(id)
		}
	}
	first, err := l.store.redis.Client.BZPopMin(ctx, time.Second, l.key).Result()
	if errors.Is(err, redis.Nil) {
		return nil
	}
	if err != nil {
		return l.store.redis.Explain(err)
	}
	pass(first.Z)
	rest, err := l.store.redis.Client.ZPopMin(ctx, l.key, callsAtOnce).Result()
	for _, call := range rest {
		pass(call)
	}
	return l.store.redis.Explain(err)
}

// appendSaleID leaves out a member that is no id.
func appendSaleID(ids []uint64, member string) []uint64 {
	id, err := strconv.ParseUint(member, 10, 64)
	if err != nil {
		return ids
	}
	return append(ids, id)
}
