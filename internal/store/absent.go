package store

import (
	"context"
	"time"
)

// The entries of keys that have no rows are bounded in number: see lua/absent.lua.

const (
	// Each view has at most so many, which take about 1 KB each.
	mostOnTrial, mostKeptAbsent = 8192, 32768
	// leastAShard leaves an entry time to be read again where there are very many shards.
	leastAShard = 32

	trialListPrefix, keptListPrefix = "absent-trial/", "absent-kept/"
)

// onTrial is the RenewAt of an entry on trial. It is long past, so the entry's first hit asks for a lease, and that ends the trial.
var onTrial = time.UnixMilli(1)

// absentKeys is leaseKeys, and then the view's two lists.
func (s *Store) absentKeys(lease *Lease) []string {
	shard := s.keys.shards[lease.key.Shard]
	return append(s.leaseKeys(lease), shard+trialListPrefix+lease.view.Name, shard+keptListPrefix+lease.view.Name)
}

func (s *Store) shareOfAShard(most int) int { return max(leastAShard, most/len(s.keys.shards)) }

// endTrial gives an entry the view's TTL. It needs no load, since the entry has followed every change.
func (s *Store) endTrial(ctx context.Context, lease *Lease) error {
	ttl, renewAt := expiry(lease.view.Spec.TTL, time.Time{})
	args := []any{string(lease.timeline), lease.view.ID, s.shareOfAShard(mostKeptAbsent), renewAt, ttl}
	_, err := s.runShared(ctx, lease.key.Shard, scriptCall{keepScript, s.absentKeys(lease), args})
	return err
}
