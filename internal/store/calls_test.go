package store_test

import (
	"context"
	"net"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"freshet/internal/config"
	"freshet/internal/coordination"
	"freshet/internal/frame"
	"freshet/internal/servers"
	"freshet/internal/store"
	"freshet/internal/testbed"
	"freshet/internal/view"
)

func TestMain(m *testing.M) { testbed.Main(m) }

// behindDoor runs a test on a server, and on a Cluster of one node, that every call reaches through a proxy.
func behindDoor(t *testing.T, test func(*testing.T, *store.Store, *servers.Redis, *testbed.Proxy)) {
	t.Run("standalone", func(t *testing.T) {
		server := testbed.StartRedis(t)
		door := testbed.NewProxy(t, server.Addr)
		test(t, openStore(t, config.Redis{URL: "redis://" + door.Addr}), server, door)
	})
	t.Run("cluster", func(t *testing.T) {
		bus, err := servers.FreeAddr()
		require.NoError(t, err)
		_, bus, _ = net.SplitHostPort(bus)
		server := testbed.StartRedis(t, "--cluster-enabled", "yes", "--cluster-port", bus, "--cluster-announce-ip", "127.0.0.1")
		door := testbed.NewProxy(t, server.Addr)
		_, port, _ := net.SplitHostPort(door.Addr)
		require.NoError(t, server.Client.ConfigSet(t.Context(), "cluster-announce-port", port).Err())
		require.NoError(t, server.Client.Do(t.Context(), "CLUSTER", "ADDSLOTSRANGE", 0, 16383).Err())
		testbed.Eventually(t, func() error { return server.Client.Set(t.Context(), "up", 1, 0).Err() })
		test(t, openStore(t, config.Redis{URL: "redis://" + door.Addr, Cluster: true}), server, door)
	})
}

// everyScript calls each script through call, and returns what the callers were told and what they then read.
func everyScript(t *testing.T, st *store.Store, call func(func() (any, error)) any) (told []any) {
	ctx, key, loadedAt := t.Context(), keyOf(0), time.Unix(1, 0)
	step := func(do func() (any, error)) {
		told = append(told, call(do))
		testbed.Eventually(t, func() error {
			snapshot, err := st.Read(ctx, list, key, list.Window())
			if err == nil {
				told = append(told, snapshot)
			}
			return err
		})
	}
	apply := func(offset int64, f frame.Frame) {
		f.Timeline, f.Views = "t", []string{list.ID}
		step(func() (any, error) {
			_, err := st.Apply(ctx, 0, &f, store.Step{Expected: offset, Next: offset + 1})
			return nil, err
		})
	}
	loaded := view.Loaded{Rows: view.Rows{Rows: []view.Row{"1 {}"}, Complete: true}, Timeline: "t", Lo: 1, Hi: 1, At: loadedAt}
	peers := coordination.New(st.Redis)
	lease, member, candidate := store.NewLease(list, key, "t"), peers.Join(8), peers.NewCandidate(1, "plan")

	apply(0, frame.Frame{To: 1})
	step(func() (any, error) { return st.Acquire(ctx, lease, store.Need{}, time.Hour) })
	apply(1, frame.Frame{From: 1, To: 2, Changes: []frame.Change{{At: 2, View: list.ID, Key: key.ID, After: frame.Image("2 {}")}}})
	step(func() (any, error) { return st.Install(ctx, lease, &loaded, time.Time{}) })
	apply(2, frame.Frame{
		From: 2, To: 3, Changes: []frame.Change{
			{At: 3, View: list.ID, Key: key.ID, Before: frame.Image("1 {}"), After: frame.Image("3 {}")},
		},
	})
	step(func() (any, error) { return nil, st.DropView(ctx, 0, list.ID) })
	step(func() (any, error) {
		return nil, st.Rewind(ctx, 0, store.State{Timeline: "t", Cursor: 1, FreshAt: loadedAt, Offset: 1, Views: []string{list.ID}}, 0)
	})
	step(func() (any, error) {
		return st.Restore(ctx, 0, []store.Saved{{ViewID: list.ID, KeyID: key.ID, Keep: list.Keep, TTL: config.Never, Loaded: loaded}})
	})
	step(func() (any, error) { return nil, peers.SwitchDatabase(ctx, true) })
	step(func() (any, error) {
		control, err := member.Report(ctx, coordination.Control{Share: 8}, 0)
		return []any{control.Share, control.DatabaseOff}, err
	})
	step(func() (any, error) { return candidate.Lead(ctx, time.Hour) })
	require.NoError(t, peers.RunJob(ctx, "job", func(ctx context.Context, job *coordination.Job) error {
		step(func() (any, error) { return nil, job.Save(ctx, "halfway") })
		return nil
	}))
	return told
}

func TestEachScriptTwiceEqualsOnce(t *testing.T) {
	behindDoor(t, func(t *testing.T, st *store.Store, server *servers.Redis, door *testbed.Proxy) {
		plainly := func(do func() (any, error)) any {
			result, err := do()
			require.NoError(t, err)
			return result
		}
		once := everyScript(t, st, plainly)
		assert.Equal(t, []view.Row{"3 {}", "2 {}"}, once[9].(store.Snapshot).Entry.Rows.Rows)

		require.NoError(t, server.Client.FlushAll(t.Context()).Err())
		assert.Equal(t, once, everyScript(t, st, func(do func() (any, error)) (result any) {
			lost := door.LoseReply("evalsha")
			testbed.Eventually(t, func() (err error) { result, err = do(); return err })
			require.True(t, lost())
			return result
		}), "with each first reply lost")

		require.NoError(t, server.Client.FlushAll(t.Context()).Err())
		assert.Equal(t, once, everyScript(t, st, func(do func() (any, error)) any {
			require.NoError(t, server.Client.ScriptFlush(t.Context()).Err())
			return plainly(do)
		}), "with the scripts flushed before each call")
	})
}

func TestEachFailureInAPipelineIsSeen(t *testing.T) {
	behindDoor(t, func(t *testing.T, st *store.Store, server *servers.Redis, _ *testbed.Proxy) {
		require.NoError(t, server.Client.Set(t.Context(), "text", 1, 0).Err())
		scripts := []string{"return false", "return redis.call('ZCARD', KEYS[1])", "return 1"}
		for range 2 { // the first time, Redis does not know them
			failures, err := st.Pipeline("text", scripts...)
			require.NoError(t, err)
			assert.ErrorIs(t, failures[0], redis.Nil)
			assert.ErrorContains(t, failures[1], "WRONGTYPE")
			assert.NoError(t, failures[2])
		}
		st.Close()
		_, err := st.Pipeline("text", scripts...)
		assert.Error(t, err)
		_, err = st.Acquire(t.Context(), store.NewLease(list, keyOf(0), "t"), store.Need{}, time.Hour)
		assert.Error(t, err)
	})
}
