package store_test

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"freshet/internal/config"
	"freshet/internal/frame"
	"freshet/internal/servers"
	"freshet/internal/store"
	"freshet/internal/testbed"
	"freshet/internal/view"
)

const stateKey, entryKey = "s:v1:{0/1.0}:state", "s:v1:{0/1.0}:list@1:1"

// slotMove takes the steps of moving the one shard's slot, as an operator would.
type slotMove struct {
	t        *testing.T
	group    *testbed.RedisGroup
	from, to *servers.Redis
}

func (m *slotMove) do(node *servers.Redis, command ...any) any {
	reply, err := node.Client.Do(m.t.Context(), command...).Result()
	require.NoError(m.t, err, command)
	return reply
}

func (m *slotMove) setSlot(node *servers.Redis, state string, other *servers.Redis) {
	command := []any{"CLUSTER", "SETSLOT", m.do(node, "CLUSTER", "KEYSLOT", stateKey), state}
	if other != nil {
		command = append(command, m.do(other, "CLUSTER", "MYID"))
	}
	m.do(node, command...)
}

func (m *slotMove) begin() {
	m.setSlot(m.to, "IMPORTING", m.from)
	m.setSlot(m.from, "MIGRATING", m.to)
}

func (m *slotMove) migrate(from, to *servers.Redis, key string, options ...any) {
	m.do(from, append([]any{"MIGRATE", "127.0.0.1", to.Port(), key, 0, 5000, "REPLACE"}, options...)...)
}

func (m *slotMove) finish() {
	m.migrate(m.from, m.to, entryKey)
	m.migrate(m.from, m.to, stateKey)
	m.setSlot(m.to, "NODE", m.to)
	m.setSlot(m.from, "NODE", m.to)
}

// takeBack is what `redis-cli --cluster fix` does when only the target knows of a move.
func (m *slotMove) takeBack() {
	m.setSlot(m.to, "IMPORTING", m.from)
	m.migrate(m.to, m.from, entryKey)
	m.migrate(m.to, m.from, stateKey)
	m.setSlot(m.to, "STABLE", nil)
}

func (m *slotMove) replicationOffset(node *servers.Redis) int {
	offset, err := strconv.Atoi(node.Client.InfoMap(m.t.Context(), "replication").Item("Replication", "master_repl_offset"))
	require.NoError(m.t, err)
	return offset
}

func (m *slotMove) failOver(primary *servers.Redis) (promoted *servers.Redis) {
	promoted = m.group.ReplicaOf(primary)
	written := m.replicationOffset(primary)
	testbed.Until(m.t, "the replica has the move so far", func() bool { return m.replicationOffset(promoted) >= written })
	primary.Stop(syscall.SIGKILL)
	testbed.Until(m.t, "the replica has taken over", func() bool { return m.group.Promoted(promoted) })
	require.NoError(m.t, primary.Start(m.t.Context()))
	id := m.do(promoted, "CLUSTER", "MYID").(string)
	testbed.Eventually(m.t, func() error { // after a move, Redis can leave the old primary as one with no slots
		_ = primary.Client.FlushAll(m.t.Context()).Err() // which a replica refuses
		return primary.Client.ClusterReplicate(m.t.Context(), id).Err()
	})
	m.group.Heal()
	for _, node := range m.group.Nodes {
		testbed.Until(m.t, "every node knows", func() bool {
			return slices.ContainsFunc(strings.Split(m.do(node, "CLUSTER", "NODES").(string), "\n"), func(line string) bool {
				return strings.HasPrefix(line, id) && strings.Contains(line, "master")
			})
		})
	}
	return promoted
}

func TestAFailoverDuringASlotsMoveMixesNoMoments(t *testing.T) {
	t.Parallel()
	bed := &testbed.Bed{T: t, Name: "s"}
	testbed.OwnRedisGroup(testbed.RedisGroup{Topology: testbed.Cluster})(bed)
	open := func() *store.Store { return openStore(t, config.Redis{URL: bed.Redis.URL(), Cluster: true}) }
	shard, move := &firstShard{t: t, store: open()}, &slotMove{t: t, group: bed.Group}

	version := 0
	row := func() view.Row { return view.Row(fmt.Sprintf(`1 {"v":%d}`, version)) }
	update := func() {
		before := row()
		version++
		shard.frame(frame.Change{View: list.ID, Key: "1", Before: frame.Image(before), After: frame.Image(row())})
	}
	begin := func() {
		shard.frame()
		shard.load(list, 1, store.Need{Any: true}, row())
		primaries := bed.Group.Primaries()
		owner := slices.IndexFunc(primaries, func(node *servers.Redis) bool { return len(bed.Group.States(node)) > 0 })
		move.from, move.to = primaries[owner], primaries[(owner+1)%len(primaries)]
		move.begin()
	}
	noticed := func() {
		testbed.Until(t, "frames wait for the move", func() bool {
			err := shard.tryFrame()
			require.Error(t, err)
			return strings.Contains(err.Error(), "is moving the slot of shard 0")
		})
	}
	rightOrMissing := func(name string) {
		shard.frame()
		if entry := shard.read(list, 1); entry != nil {
			assert.Equal(t, []view.Row{row()}, entry.Rows.Rows, name)
		}
	}

	begin()
	move.migrate(move.from, move.to, entryKey)
	noticed()
	move.finish()
	update()
	require.NotNil(t, shard.read(list, 1), "a move that goes well costs no entry")
	rightOrMissing("a move that goes well")

	begin()
	move.migrate(move.from, move.to, entryKey)
	move.from = move.failOver(move.from)
	shard.store = open()
	update()
	move.takeBack()
	rightOrMissing("the source fails over before any projector has noticed the move")

	begin()
	move.migrate(move.from, move.to, stateKey, "COPY") // as if the replica had missed its removal
	move.migrate(move.from, move.to, entryKey)
	noticed()
	move.from = move.failOver(move.from)
	update()
	move.takeBack()
	shard.store = open()
	found, err := shard.store.Inspect(t.Context(), []store.Place{store.PlaceOf(list, keyOf(1))}, true)
	require.NoError(t, err)
	assert.Equal(t, store.Void, found[0].Content, "the other copy of the state does not come back")

	begin()
	move.migrate(move.from, move.to, entryKey)
	noticed()
	move.to = move.failOver(move.to)
	move.setSlot(move.from, "STABLE", nil)
	epoch := func() string { return move.from.Client.HGet(t.Context(), stateKey, "e:"+list.ID).Val() }
	before := epoch()
	update()
	assert.NotEqual(t, before, epoch(), "what the target may have kept is void")
	move.begin()
	move.finish()
	rightOrMissing("the target fails over, and the move is given up and made again")
}

func TestAnEntryFromAheadOfItsShardIsDropped(t *testing.T) {
	t.Parallel()
	ctx, server := t.Context(), testbed.StartRedis(t)
	shard := &firstShard{t: t, store: openStore(t, config.Redis{URL: server.URL()})}
	shard.frame()
	shard.load(list, 1, store.Need{}, "1 {}")
	earlier := server.Client.Dump(ctx, stateKey).Val()
	insert := func(row string) { shard.frame(frame.Change{View: list.ID, Key: "1", After: frame.Image(row)}) }
	insert("2 {}")
	insert("3 {}")

	require.NoError(t, server.Client.RestoreReplace(ctx, stateKey, 0, earlier).Err())
	shard.cursor = 1
	insert("2 {}")
	assert.Nil(t, shard.read(list, 1))
}
