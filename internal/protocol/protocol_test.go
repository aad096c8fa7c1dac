package protocol_test

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"freshet/internal/frame"
	"freshet/internal/position"
	"freshet/internal/protocol"
)

var now = time.Unix(1000, 0)

func ago(seconds int) time.Time { return now.Add(-time.Duration(seconds) * time.Second) }

func at(number position.Position) position.Token {
	return position.Token{Timeline: "t", Position: number}
}

func TestDecide(t *testing.T) {
	type evidence = protocol.Evidence
	for name, c := range map[string]struct {
		change  func(*evidence)
		minimum position.Token
		want    protocol.Reason
		token   position.Position
	}{
		"kept fresh by the log": {func(*evidence) {}, position.Token{}, protocol.Accepted, 20},
		"a load that nothing follows": {func(e *evidence) {
			e.Cursor, e.FreshAt, e.TakenAt = 0, time.Time{}, ago(1)
		}, at(10), protocol.Accepted, 12},
		"exactly as old as allowed": {func(e *evidence) { e.FreshAt = ago(5) }, at(20), protocol.Accepted, 20},
		"a silent log":              {func(e *evidence) { e.FreshAt = ago(6) }, position.Token{}, protocol.TooOld, 0},
		"never proved": {func(e *evidence) {
			e.FreshAt, e.TakenAt = time.Time{}, time.Time{}
		}, position.Token{}, protocol.TooOld, 0},
		"not followed": {
			func(e *evidence) { e.Unfollowed, e.Absent = true, true }, position.Token{}, protocol.Unfollowed, 0,
		},
		"not cached":                  {func(e *evidence) { e.Absent = true }, position.Token{}, protocol.Absent, 0},
		"from before a restart":       {func(e *evidence) { e.Timeline = "old" }, position.Token{}, protocol.OtherTimeline, 0},
		"a token of another timeline": {func(*evidence) {}, position.Token{Timeline: "old", Position: 1}, protocol.OtherTimeline, 0},
		"one short of the token":      {func(*evidence) {}, at(21), protocol.Behind, 0},
		"only Lo counts for a token":  {func(e *evidence) { e.Cursor = 5 }, at(11), protocol.Behind, 0},
		"mixed before Hi":             {func(e *evidence) { e.Mixed, e.Cursor = true, 11 }, position.Token{}, protocol.Mixed, 0},
		"mixed, and at Hi":            {func(e *evidence) { e.Mixed, e.Cursor = true, 12 }, position.Token{}, protocol.Accepted, 12},
		"doubtful, for a plain read":  {func(e *evidence) { e.Doubtful = true }, position.Token{}, protocol.Accepted, 20},
		"doubtful, for a strong read": {func(e *evidence) { e.Doubtful = true }, at(7), protocol.Doubtful, 0},
		"doubtful, but taken since":   {func(e *evidence) { e.Doubtful, e.TakenAt = true, ago(-1) }, at(7), protocol.Accepted, 20},
	} {
		e := evidence{Lo: 10, Hi: 12, TakenAt: ago(100), Timeline: "t", Cursor: 20, FreshAt: ago(1)}
		c.change(&e)
		decision := protocol.Decide(&e, &protocol.Demand{Timeline: "t", Minimum: c.minimum, Now: now, MaxAge: 5 * time.Second})
		assert.Equal(t, c.want.String(), decision.Reason.String(), name)
		assert.Equal(t, c.token, decision.Token.Position, name)
	}
}

// Whatever frames are lost, repeated or late, one epoch shows each change between its cursors exactly once, in order.
func TestAnEpochMissesNoChange(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	longEpochs := 0
	for range 300 {
		var follower protocol.Follower
		for range 40 {
			before := follower.Progress("v")
			next := &frame.Frame{Timeline: "t", From: max(0, before.Cursor+position.Position(random.IntN(8)-6)), Views: []string{"v"}}
			next.To = next.From + position.Position(random.IntN(8))
			switch random.IntN(30) {
			case 0:
				next.Timeline = "u"
			case 1:
				next.Views = nil
			case 2:
				next.Resets = next.Views
			}
			for number := next.From + 1; number <= next.To && next.Views != nil; number++ {
				next.Changes = append(next.Changes, frame.Change{At: number})
			}

			seen := before.Cursor
			follower.Advance(next, func(change *frame.Change) {
				require.Equal(t, seen+1, change.At)
				seen++
			})
			after := follower.Progress("v")
			if after.Epoch == 0 || after.Epoch != before.Epoch {
				continue
			}
			longEpochs++
			require.Equal(t, before.Timeline, after.Timeline)
			require.Equal(t, seen, after.Cursor)
			require.False(t, next.Resets != nil && next.To >= before.Cursor, "a reset ends the epoch")
		}
	}
	assert.Greater(t, longEpochs, 5000)
}

func TestAFollowerAdoptsOnlyWhatItCanKeepRight(t *testing.T) {
	var follower protocol.Follower
	assert.False(t, follower.Progress("v").CanAdopt(position.Token{}), "it has read nothing")

	follower.Advance(&frame.Frame{Timeline: "t", To: 7, FreshAt: now.UnixMilli(), Views: []string{"v"}}, nil)
	first := follower.Progress("v")
	assert.True(t, first.CanAdopt(at(7)))
	assert.False(t, first.CanAdopt(at(6)), "change 7 has gone by")
	assert.False(t, first.CanAdopt(position.Token{Timeline: "u", Position: 9}))
	assert.False(t, follower.Progress("other").CanAdopt(at(7)))
	assert.False(t, first.Evidence(protocol.Copy{}, first.Epoch).Absent)

	follower.Advance(&frame.Frame{Timeline: "t", From: 8, To: 9, Views: []string{"v"}}, nil)
	assert.True(t, follower.Progress("v").Evidence(protocol.Copy{}, first.Epoch).Absent, "change 8 was missed")
}
