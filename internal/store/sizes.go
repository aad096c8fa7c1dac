package store

import (
	"context"
	"maps"
	"math/bits"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"freshet/internal/redisconn"
	"freshet/internal/view"
)

// Redis cannot be asked for "up to so many bytes" except by a script, which is slow. So processes tell each other
// how large each view's rows and entries get, and pages that are sure to be small are read with plain commands.
// Sizes only choose between those two ways: one that is wrong costs memory for a moment, and is then corrected.

const (
	// Sizes up to these go without saying.
	usualRowBytes, usualEntryBytes = 1 << 10, 32 << 10

	// Sizes are asked for again when they are half as old as they may be.
	sizesTrustedFor = 400 * time.Millisecond
	// sizesKeptFor clears them away once no process announces or reads them.
	sizesKeptFor = 24 * time.Hour
)

// sizeOf names a size: of a view's widest row, or of its largest entry.
type sizeOf struct {
	view  string
	entry bool
}

const entrySuffix = " entry"

func (s sizeOf) member() string {
	if s.entry {
		return s.view + entrySuffix
	}
	return s.view
}

func (k keyspace) sizes() string { return k.prefix + "sizes" }

// sizes is what this process knows. It never forgets one.
type sizes struct {
	// known is replaced, under writing, and never changed.
	known   atomic.Pointer[map[sizeOf]int]
	writing sync.Mutex

	heardAt atomic.Pointer[time.Time]
	asking  atomic.Bool
}

func (s *sizes) get(of sizeOf) int {
	size := usualRowBytes
	if of.entry {
		size = usualEntryBytes
	}
	if known := s.known.Load(); known != nil {
		size = max(size, (*known)[of])
	}
	return size
}

func (s *sizes) raise(of sizeOf, bytes int) {
	s.writing.Lock()
	defer s.writing.Unlock()
	if bytes <= s.get(of) {
		return
	}
	raised := map[sizeOf]int{}
	if known := s.known.Load(); known != nil {
		maps.Copy(raised, *known)
	}
	raised[of] = bytes
	s.known.Store(&raised)
}

// pageBytes is the most that reading so many of a view's rows can bring.
func (s *sizes) pageBytes(v *view.View, count int) int {
	if count == allRows || count > v.Keep {
		count = v.Keep
	}
	bytes := count * s.get(sizeOf{view: v.Name})
	if v.Descending() { // a list grows in place, past the size at which it was installed
		return bytes
	}
	return min(bytes, s.get(sizeOf{view: v.Name, entry: true}))
}

// noteRows comes before rows are written, and after rows are read that an earlier release may have written.
func noteRows[Row ~string](s *Store, viewName string, rows []Row) {
	widest, total := 0, 0
	for _, row := range rows {
		widest = max(widest, len(row))
		total += len(row)
	}
	s.noteSize(sizeOf{view: viewName}, widest)
	s.noteSize(sizeOf{view: viewName, entry: true}, total)
}

func (s *Store) noteSize(of sizeOf, bytes int) {
	if bytes <= s.sizes.get(of) {
		return
	}
	bytes = 1 << bits.Len(uint(bytes)) // so that it is news only a few times
	s.sizes.raise(of, bytes)
	go s.exchangeSizes()
}

// sizesAreCurrent never waits, since on a Cluster the sizes' node may hang while the others work.
func (s *Store) sizesAreCurrent() bool {
	age := sizesTrustedFor
	if heardAt := s.sizes.heardAt.Load(); heardAt != nil {
		age = time.Since(*heardAt)
	}
	if age > sizesTrustedFor/2 && s.sizes.asking.CompareAndSwap(false, true) {
		go func() {
			defer s.sizes.asking.Store(false)
			s.exchangeSizes()
		}()
	}
	return age < sizesTrustedFor
}

// exchangeSizes learns what Redis knows, and tells it what it lacks. After a failure, reads use the script until the next time.
func (s *Store) exchangeSizes() {
	ctx, cancel := context.WithTimeout(s.open, redisconn.CallTimeout)
	defer cancel()
	asked := time.Now()
	members, err := s.client.ZRangeWithScores(ctx, s.keys.sizes(), 0, -1).Result()
	if err != nil {
		return
	}
	announced := map[sizeOf]int{}
	for _, member := range members {
		var of sizeOf
		of.view, of.entry = strings.CutSuffix(member.Member.(string), entrySuffix)
		announced[of] = int(member.Score)
		s.sizes.raise(of, announced[of])
	}
	s.sizes.heardAt.Store(&asked)

	known := s.sizes.known.Load()
	if known == nil {
		return
	}
	news := s.client.Pipeline()
	for of, bytes := range *known {
		if bytes > announced[of] {
			news.ZAddGT(ctx, s.keys.sizes(), redis.Z{Score: float64(bytes), Member: of.member()})
			news.Expire(ctx, s.keys.sizes(), sizesKeptFor)
		}
	}
	_, _ = news.Exec(ctx) // the next exchange tries again
}
