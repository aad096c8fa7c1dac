package ingest

import (
	"fmt"
	"time"

	"freshet/internal/position"
	"freshet/internal/source"
)

// watch is what had been read at one time. Held against a later sample of the source, it shows
// what the binlog connection itself does not.
type watch struct {
	timeline position.Timeline
	since    time.Time
	read     position.Set
	// purged is the source's at that time, or nil.
	purged position.Set
}

func (o *outbox) newWatch(purged position.Set) watch {
	o.mu.Lock()
	defer o.mu.Unlock()
	return watch{o.timeline, time.Now(), o.set.Clone(), purged}
}

func (w watch) judge(sample source.Sample, later watch) error {
	switch {
	case sample.Timeline != w.timeline:
		return errSourceChanged
	case !sample.Logged.Contain(w.read):
		return errRewound
	case w.purged != nil && !later.read.Contain(w.purged): // from a sample ago, so they are not merely on their way
		return fmt.Errorf("%w: it lacks transactions that the server has executed", source.ErrBinlogGone)
	}
	return nil
}
