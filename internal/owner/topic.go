package owner

import (
	"context"
	"sync/atomic"
	"time"

	"freshet/internal/frame"
	"freshet/internal/framelog"
	"freshet/internal/health"
)

const (
	// framesRead is enough to show both of two deployments that write heartbeats in turn.
	framesRead = 4
	// The topic is read often while a verdict is open or young, since two deployments can start together on an empty one.
	readOften, readSeldom = 500 * time.Millisecond, 5 * time.Second
	youngFor              = 5 * time.Second
)

// topic is the claim that Kafka has, for deployments that share it but not Redis.
type topic struct {
	kafka *framelog.Kafka
	last  atomic.Pointer[sighting]
	// accepted is set once this process has been allowed to use the topic, and mixed when it then finds two databases there.
	accepted, mixed atomic.Bool
}

// sighting has no owner if the topic is empty, or its frames are older than claims.
type sighting struct {
	owner  *record
	unread *health.Problem
}

func (t *topic) latest() sighting {
	if t == nil {
		return sighting{}
	}
	return *t.last.Load()
}

func (t *topic) takeMixed() bool { return t != nil && t.mixed.Swap(false) }

func (t *topic) read(ctx context.Context) {
	previous := t.last.Load()
	messages, err := t.kafka.Latest(ctx, framesRead)
	if err != nil {
		if previous == nil || previous.unread != nil {
			t.last.Store(&sighting{unread: health.AsProblem(err)})
		}
		return
	}
	var owner *record
	mixed := false
	for _, message := range messages {
		f, err := frame.DecodeKeys(message.Value)
		if err != nil {
			continue
		}
		found := decodeRecord(string(f.Owner), f.GTIDs, message.Offset)
		if found == nil {
			continue
		}
		// Two databases of one server have one timeline, so readers take the frames of both for their own.
		mixed = mixed || owner != nil && found.Database != owner.Database
		if owner == nil || !owner.outranks(&found.claim) {
			owner = found
		}
	}
	if mixed && t.accepted.Load() {
		t.mixed.Store(true)
	}
	if previous != nil {
		owner.follow(previous.owner)
	}
	t.last.Store(&sighting{owner: owner})
}

func (t *topic) watch(ctx context.Context, accepted func() bool) {
	doubtAt, readAt := time.Now(), time.Now()
	for health.Pause(ctx, readOften) == nil {
		if !accepted() {
			doubtAt = time.Now()
		}
		if time.Since(doubtAt) < youngFor || time.Since(readAt) > readSeldom {
			t.read(ctx)
			readAt = time.Now()
		}
	}
}
