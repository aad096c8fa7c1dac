package store

import (
	"context"
	"fmt"
	"slices"
	"time"
)

const (
	// Desks is how many shares the sales are divided into. It is part of the names of keys and locks, so it cannot change.
	Desks       = 4
	salesListed = 50
)

func (k keyspace) desk(number int, part string) string {
	return fmt.Sprint(k.prefix, "desk:", number, ":", part)
}

// OpenSales adds to the list of the sales that a desk has in Redis.
func (s *Store) OpenSales(ctx context.Context, desk int, ids []uint64) error {
	members := make([]any, len(ids))
	for i, id := range ids {
		members[i] = id
	}
	return s.explain(s.client.SAdd(ctx, s.keys.desk(desk, "sales"), members...).Err())
}

// ScanOpenSales returns about so many sales of that list, and the cursor for the next ones. The list begins and ends at 0.
func (s *Store) ScanOpenSales(ctx context.Context, desk int, cursor uint64, count int64) (ids []uint64, next uint64, err error) {
	members, next, err := s.client.SScan(ctx, s.keys.desk(desk, "sales"), cursor, "", count).Result()
	for _, member := range members {
		ids = appendSaleID(ids, member)
	}
	return ids, next, s.explain(err)
}

// CloseIdleSale removes a sale that has had no request for that long, unless requests wait in its queue. The next request rebuilds it.
func (s *Store) CloseIdleSale(ctx context.Context, desk int, id uint64, idle time.Duration) (waiting bool, err error) {
	state, err := saleCloseScript.Run(ctx, s.client, s.keys.sale(id), idle.Milliseconds()).Text()
	if state == "closed" {
		err = s.client.SRem(ctx, s.keys.desk(desk, "sales"), id).Err()
	}
	return state == "waiting", s.explain(err)
}

// Queued is a sale's counters, and how many requests wait for its settler.
type Queued struct {
	ID uint64 `json:"id,string"`
	Stock
	Waiting int64 `json:"waiting"`
}

// Sales lists the open sales with the highest ids.
func (s *Store) Sales(ctx context.Context) (sales []Queued, err error) {
	var all []uint64
	for desk := range Desks {
		var ids []uint64
		err := s.client.SMembers(ctx, s.keys.desk(desk, "sales")).ScanSlice(&ids)
		if err != nil {
			return nil, s.explain(err)
		}
		all = append(all, ids...)
	}
	slices.Sort(all)
	for _, id := range slices.Backward(all[max(0, len(all)-salesListed):]) {
		hash := struct {
			Total     int64 `redis:"total"`
			Allocated int64 `redis:"allocated"`
			OpensAt   int64 `redis:"opens_at"`
			Queued    int64 `redis:"queued"`
			Done      int64 `redis:"done"`
		}{Total: -1}
		if err := s.client.HMGet(ctx, s.keys.sale(id)[0], "total", "allocated", "opens_at", "queued", "done").Scan(&hash); err != nil {
			return nil, s.explain(err)
		}
		if hash.Total >= 0 {
			sales = append(sales, Queued{id, Stock{hash.Total, hash.Allocated, 0 <= hash.OpensAt && hash.OpensAt <= time.Now().UnixMilli()}, hash.Queued - hash.Done})
		}
	}
	return sales, nil
}
