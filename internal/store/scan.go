package store

import (
	"context"
	"maps"
	"slices"
	"strconv"
	"strings"
)

// Size is the number of keys in Redis, which is roughly how many a scan will meet.
func (s *Store) Size(ctx context.Context) (int64, error) {
	size, err := s.client.DBSize(ctx).Result()
	return size, s.Redis.Explain(err)
}

// Scanned is some of Freshet's keys.
type Scanned struct {
	Entries []Place
	// Others are the names of the rest, for Leftovers.
	Others []string
}

// Scan lists some of the keys. It starts, and has ended, at the cursor "". A cursor is SCAN's own
// and, on Cluster, its node's address. Keys that move between nodes meanwhile may be left out.
func (s *Store) Scan(ctx context.Context, cursor string) (found Scanned, next string, err error) {
	nodes, err := s.primaries(ctx)
	if err != nil {
		return found, "", s.Redis.Explain(err)
	}
	number, address, _ := strings.Cut(cursor, " ")
	addresses := slices.Sorted(maps.Keys(nodes))
	node, sameNode := slices.BinarySearch(addresses, address)
	if node == len(addresses) {
		return found, "", nil
	}
	var within uint64
	if sameNode {
		within, _ = strconv.ParseUint(number, 10, 64)
	}
	names, within, err := nodes[addresses[node]].Scan(ctx, within, s.keys.prefix+"*", 1000).Result()
	for _, name := range names {
		tag, rest, _ := strings.Cut(name, "}:")
		viewID, keyID, isEntry := strings.Cut(rest, ":")
		if shard := slices.Index(s.keys.shards, tag+"}:"); shard >= 0 && isEntry {
			found.Entries = append(found.Entries, Place{shard, viewID, keyID})
		} else {
			found.Others = append(found.Others, name)
		}
	}
	if within == 0 {
		node++
	}
	if node < len(addresses) {
		next = strings.TrimSpace(strconv.FormatUint(within, 10) + " " + addresses[node])
	}
	return found, next, s.Redis.Explain(err)
}
