package store

import (
	"context"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"freshet/internal/health"
	"freshet/internal/view"
)

const (
	// A number of shards is abandoned once it has fallen several heartbeats behind this one.
	abandonedShardsAfter = 3 * time.Second
	lookAgainAfter       = 100 * time.Millisecond
)

// The names, after the prefix, of keys that a change of configuration can leave behind.
var (
	keyOfShardCount = regexp.MustCompile(`^(?:\{\d+/([1-9]\d{0,3})\.\d+\}:|ingest:([1-9]\d{0,3})$)`)
	keyOfView       = regexp.MustCompile(`^(?:\{[^}]*\}:(?:` + trialListPrefix + `|` + keptListPrefix + `)|filters:|job:warm:)(.+)$`)
	keyOfSale       = regexp.MustCompile(`^sale:(\d+)$`)
)

// Leftovers removes keys that no process has a use for: all of another number of shards, what belongs to views
// that are gone, and sales that no settler looks after. Any of them is safe to lose.
type Leftovers struct {
	store                 *Store
	removeSaleIfAbandoned func(ctx context.Context, id uint64) error
	// abandoned holds the verdict on each number of shards that has been met.
	abandoned map[int]bool
}

// Leftovers is for one scan.
func (s *Store) Leftovers(removeSaleIfAbandoned func(ctx context.Context, id uint64) error) *Leftovers {
	return &Leftovers{store: s, removeSaleIfAbandoned: removeSaleIfAbandoned, abandoned: map[int]bool{}}
}

// Clear takes the Others of a scan.
func (l *Leftovers) Clear(ctx context.Context, names []string) error {
	if len(names) == 0 {
		return nil
	}
	own, err := l.store.State(ctx, 0)
	if err != nil || own.Timeline == "" { // a command with the wrong file must not take the real cache for a leftover
		return err
	}
	removal := l.store.client.Pipeline()
	for _, name := range names {
		left, err := l.isLeft(ctx, strings.TrimPrefix(name, l.store.keys.prefix), own)
		if err != nil {
			return err
		}
		if left {
			removal.Unlink(ctx, name)
		}
	}
	_, err = removal.Exec(ctx)
	return l.store.Redis.Explain(err)
}

func (l *Leftovers) isLeft(ctx context.Context, name string, own State) (bool, error) {
	if match := keyOfSale.FindStringSubmatch(name); match != nil {
		id, _ := strconv.ParseUint(match[1], 10, 64)
		return false, l.removeSaleIfAbandoned(ctx, id)
	}
	if match := keyOfShardCount.FindStringSubmatch(name); match != nil {
		shards, _ := strconv.Atoi(match[1] + match[2])
		if shards != len(l.store.keys.shards) {
			return l.isAbandoned(ctx, shards)
		}
	}
	match := keyOfView.FindStringSubmatch(name)
	return match != nil && !slices.ContainsFunc(own.Views, func(id string) bool { return view.NameOf(id) == match[1] }), nil
}

func (l *Leftovers) isAbandoned(ctx context.Context, shards int) (abandoned bool, err error) {
	abandoned, known := l.abandoned[shards]
	if !known {
		abandoned, err = l.fallsBehind(ctx, shards)
		l.abandoned[shards] = abandoned
	}
	return abandoned, err
}

// fallsBehind watches the first shard of another number until it gets a frame, or this number's has left it behind.
// If neither moves, nothing tells which is in use.
func (l *Leftovers) fallsBehind(ctx context.Context, shards int) (bool, error) {
	otherKey := l.store.keys.withShards(shards).state(0)
	first, err := l.store.stateAt(ctx, otherKey)
	if err != nil {
		return false, err
	}
	deadline := time.Now().Add(2 * abandonedShardsAfter)
	for time.Now().Before(deadline) {
		own, err := l.store.State(ctx, 0)
		if err != nil {
			return false, err
		}
		other, err := l.store.stateAt(ctx, otherKey)
		if err != nil || !other.FreshAt.Equal(first.FreshAt) {
			return false, err
		}
		if own.FreshAt.Sub(other.FreshAt) > abandonedShardsAfter {
			return true, nil
		}
		if err := health.Pause(ctx, lookAgainAfter); err != nil {
			return false, err
		}
	}
	return false, nil
}
