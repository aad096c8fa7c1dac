package salestore

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	// Desks is how many shares the sales are divided into. It is part of the names of keys and locks, so it cannot change.
	Desks       = 4
	salesListed = 50
)

func (k keyspace) desk(number int, part string) string {
	return fmt.Sprint(k.prefix, "desk:", number, ":", part)
}

// recentSales is a short sorted set, by the time at which each sale was last opened or changed.
func (k keyspace) recentSales() string { return k.prefix + "desk:recent" }

// OpenSales adds to the list of the sales that a desk has in Redis, and to those that Sales lists.
func (s *Store) OpenSales(ctx context.Context, desk int, ids []uint64) error {
	now := float64(time.Now().UnixMilli())
	members := make([]any, len(ids))
	recent := make([]redis.Z, len(ids))
	for i, id := range ids {
		members[i] = id
		recent[i] = redis.Z{Score: now, Member: id}
	}
	pipe := s.redis.Client.Pipeline()
	pipe.SAdd(ctx, s.keys.desk(desk, "sales"), members...)
	pipe.ZAdd(ctx, s.keys.recentSales(), recent...)
	pipe.ZRemRangeByRank(ctx, s.keys.recentSales(), 0, -salesListed-1)
	_, err := pipe.Exec(ctx)
	return s.redis.Explain(err)
}

// ScanOpenSales returns about so many sales of that list, and the cursor for the next ones. The list begins and ends at 0.
func (s *Store) ScanOpenSales(ctx context.Context, desk int, cursor uint64, count int64) (ids []uint64, next uint64, err error) {
	members, next, err := s.redis.Client.SScan(ctx, s.keys.desk(desk, "sales"), cursor, "", count).Result()
	for _, member := range members {
		ids = appendSaleID(ids, member)
	}
	return ids, next, s.redis.Explain(err)
}

// CloseIdleSale removes a sale that has had no request for that long, unless requests wait in its queue. The next request rebuilds it.
func (s *Store) CloseIdleSale(ctx context.Context, desk int, id uint64, idle time.Duration) (waiting bool, err error) {
	state, err := saleCloseScript.Run(ctx, s.redis.Client, s.keys.sale(id), idle.Milliseconds()).Text()
	if state == "closed" {
		err = s.redis.Client.SRem(ctx, s.keys.desk(desk, "sales"), id).Err()
	}
	return state == "waiting", s.redis.Explain(err)
}

// RemoveIfAbandoned is for a sale that no settler may know of. It judges and removes it in one step.
func (s *Store) RemoveIfAbandoned(ctx context.Context, id uint64) error {
	const abandonedAfter = 24 * time.Hour // far longer than a settler leaves an idle sale in Redis
	_, err := s.CloseIdleSale(ctx, int(id%Desks), id, abandonedAfter)
	return err
}

// Queued is a sale's counters, and how many requests wait for its settler.
type Queued struct {
	ID uint64 `json:"id,string"`
	Stock
	Waiting int64 `json:"waiting"`
}

// Sales lists the sales that were last opened or changed, from the highest id down.
func (s *Store) Sales(ctx context.Context) (sales []Queued, err error) {
	var ids []uint64
	err = s.redis.Client.ZRange(ctx, s.keys.recentSales(), 0, -1).ScanSlice(&ids)
	if err != nil {
		return nil, s.redis.Explain(err)
	}
	pipe := s.redis.Client.Pipeline()
	replies := make([]*redis.SliceCmd, len(ids))
	for i, id := range ids {
		replies[i] = pipe.HMGet(ctx, s.keys.sale(id)[0], "total", "allocated", "opens_at", "queued", "done")
	}
	_, _ = pipe.Exec(ctx) // a sale that cannot be read is left out, and its buyers' problem names it
	for i, reply := range replies {
		hash := struct {
			Total     int64 `redis:"total"`
			Allocated int64 `redis:"allocated"`
			OpensAt   int64 `redis:"opens_at"`
			Queued    int64 `redis:"queued"`
			Done      int64 `redis:"done"`
		}{Total: -1}
		if reply.Scan(&hash) != nil || hash.Total < 0 {
			continue
		}
		started := 0 <= hash.OpensAt && hash.OpensAt <= time.Now().UnixMilli()
		sales = append(sales, Queued{ids[i], Stock{hash.Total, hash.Allocated, started}, hash.Queued - hash.Done})
	}
	slices.SortFunc(sales, func(a, b Queued) int { return cmp.Compare(b.ID, a.ID) })
	return sales, nil
}
