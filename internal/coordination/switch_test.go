package coordination_test

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"freshet/internal/config"
	"freshet/internal/coordination"
	"freshet/internal/health"
	"freshet/internal/redisconn"
	"freshet/internal/testbed"
)

func openPeers(t *testing.T, url string) *coordination.Peers {
	conn, err := redisconn.Open(&config.Config{Name: "s", Redis: config.Redis{URL: url}})
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Client.Close() })
	return coordination.New(conn)
}

// reporter stands for a process, which reports in at intervals and remembers what it was told.
type reporter struct {
	member *coordination.Member
	mu     sync.Mutex
	last   coordination.Control
}

func startReporter(t *testing.T, peers *coordination.Peers, every time.Duration) *reporter {
	r := &reporter{member: peers.Join(8)}
	r.report(t)
	var wg sync.WaitGroup
	t.Cleanup(wg.Wait)
	wg.Go(func() {
		for health.Pause(t.Context(), every) == nil {
			r.report(t)
		}
	})
	return r
}

func (r *reporter) report(t *testing.T) (databaseOff bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	var err error
	r.last, err = r.member.Report(context.Background(), r.last, 0)
	assert.NoError(t, err)
	return r.last.DatabaseOff
}

func TestANewcomerGetsItsShareBesideAHigherLimit(t *testing.T) {
	t.Parallel()
	peers := openPeers(t, testbed.StartRedis(t).URL())
	greedy, newcomer := &reporter{member: peers.Join(128)}, &reporter{member: peers.Join(8)}
	testbed.Until(t, "the first has it all", func() bool {
		greedy.report(t)
		return greedy.last.Share == 128
	})
	testbed.Until(t, "each has half of its own limit", func() bool {
		greedy.report(t)
		newcomer.report(t)
		return greedy.last.Share == 64 && newcomer.last.Share == 4 && newcomer.last.Settled
	})
}

func TestSwitchOutlivesAnEmptyRedisInEveryOrder(t *testing.T) {
	t.Parallel()
	for name, steps := range map[string][]string{
		"emptied last":         {"off", "on", "empty"},
		"emptied between":      {"off", "empty", "on", "empty"},
		"emptied when off":     {"empty", "on", "off", "empty"},
		"emptied meanwhile":    {"off", "on while emptied", "empty"},
		"Redis's clock was on": {"off in the future", "empty", "on", "empty"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			ctx, server := t.Context(), testbed.StartRedis(t)
			peers := openPeers(t, server.URL())
			processes := []*reporter{startReporter(t, peers, 200*time.Millisecond), startReporter(t, peers, 300*time.Millisecond)}
			wantOff := false
			for _, step := range steps {
				switch step {
				case "empty":
					require.NoError(t, server.Client.FlushAll(ctx).Err())
				case "off in the future":
					later := time.Now().Add(time.Hour).UnixMilli()
					require.NoError(t, server.Client.HSet(ctx, "s:v1:control", "switch", "off", "switched_at", later).Err())
					require.True(t, processes[0].report(t))
				case "on while emptied":
					switched := make(chan error)
					go func() { switched <- peers.SwitchDatabase(ctx, false) }()
					testbed.Until(t, "it is set", func() bool { return server.Client.HGet(ctx, "s:v1:control", "switch").Val() == "on" })
					require.NoError(t, server.Client.FlushAll(ctx).Err())
					require.NoError(t, <-switched)
					wantOff = false
				default:
					wantOff = step == "off"
					require.NoError(t, peers.SwitchDatabase(ctx, wantOff))
				}
			}
			for _, process := range processes {
				assert.Equal(t, wantOff, process.report(t))
			}
			off, err := peers.DatabaseOff(ctx)
			require.NoError(t, err)
			assert.Equal(t, wantOff, off)
		})
	}
}

func TestTheLaterOfTwoSwitchesWins(t *testing.T) {
	t.Parallel()
	ctx, server := t.Context(), testbed.StartRedis(t)
	peers := openPeers(t, server.URL())
	_, err := peers.Join(8).Report(ctx, coordination.Control{}, 0) // the first command waits for this process
	require.NoError(t, err)
	first := make(chan error)
	go func() { first <- peers.SwitchDatabase(ctx, true) }()
	testbed.Until(t, "it is set", func() bool { return server.Client.HGet(ctx, "s:v1:control", "switch").Val() == "off" })
	require.NoError(t, peers.SwitchDatabase(ctx, false))
	require.ErrorIs(t, <-first, coordination.ErrSwitchedSince)
	off, err := peers.DatabaseOff(ctx)
	require.NoError(t, err)
	assert.False(t, off)
}
