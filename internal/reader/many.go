package reader

import (
	"context"
	"strconv"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"freshet/internal/health"
	"freshet/internal/view"
)

const (
	// MaxKeys is the most keys of a batch or a lookup.
	MaxKeys        = 1000
	maxResultBytes = 64 << 20
	keysAtOnce     = 128
)

func (r *Reader) getBatch(ctx context.Context, t *task, texts []string) (Result, error) {
	if len(texts) > MaxKeys {
		return Result{}, ErrTooManyKeys
	}
	err := t.reserveKeys(ctx, len(texts))
	if err != nil {
		return Result{}, err
	}
	keys := make([]view.Key, 0, len(texts))
	seen := make(map[string]bool, len(texts))
	for i, text := range texts {
		key, err := r.parseKey(t.view, "key number "+strconv.Itoa(i+1), text)
		if err != nil {
			return Result{}, err
		}
		if !seen[key.Text] {
			seen[key.Text] = true
			keys = append(keys, key)
		}
	}
	answers, err := r.readKeys(ctx, t, keys)
	if err != nil {
		return Result{}, err
	}
	r.metrics.answered(t.view.Name, answers...)
	return Result{Answer: r.summary(answers), Keys: keys, Answers: answers}, nil
}

// reserveKeys may wait, and the task then counts as arriving when the wait ends.
func (t *task) reserveKeys(ctx context.Context, count int) error {
	t.keyCount = count
	err := t.room.reserveKeys(ctx, count)
	t.arrived = time.Now()
	return err
}

// readKeys reads the keys side by side, so that they share round trips. One failure fails them all.
func (r *Reader) readKeys(ctx context.Context, t *task, keys []view.Key) ([]Answer, error) {
	t.keyCount = len(keys)
	answers := make([]Answer, len(keys))
	readOne := func(i int) (err error) {
		defer health.CatchPanic(&err)
		answers[i], err = r.readKey(ctx, t, keys[i])
		return err
	}
	var group errgroup.Group
	var hasFailed atomic.Bool
	group.SetLimit(keysAtOnce)
	for i := range keys {
		if hasFailed.Load() {
			break
		}
		group.Go(func() error {
			err := readOne(i)
			if err != nil {
				hasFailed.Store(true)
			}
			return err
		})
	}
	return answers, group.Wait()
}

// summary has the latest token, the worst outcome and the greatest age of the answers.
func (r *Reader) summary(answers []Answer) (all Answer) {
	all.Token.Timeline = r.positions.Identity().Timeline
	for _, one := range answers {
		if one.Token.Timeline == all.Token.Timeline {
			all.Token.Position = max(all.Token.Position, one.Token.Position)
		}
		all.Outcome = max(all.Outcome, one.Outcome)
		all.Age = max(all.Age, one.Age)
	}
	if len(answers) == 0 {
		all.Outcome = Hit
	}
	return all
}
