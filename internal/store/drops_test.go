package store_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"freshet/internal/config"
	"freshet/internal/store"
	"freshet/internal/testbed"
)

func TestAReaderOfDropsKnowsWhenItHasMissedSome(t *testing.T) {
	t.Parallel()
	const stream = "s:v1:drops"
	ctx, server := t.Context(), testbed.StartRedis(t)
	st, mark := openStore(t, config.Redis{URL: server.URL()}), ""
	read := func() store.Drops {
		drops, err := st.DropsSince(ctx, mark)
		require.NoError(t, err)
		mark = drops.Mark
		return drops
	}
	place := store.Place{ViewID: list.ID, KeyID: "2030-01-01 00:00:00"}
	assert.True(t, read().Unknown)
	saved := server.Client.Dump(ctx, stream).Val()

	require.NoError(t, st.Drop(ctx, place))
	require.NoError(t, st.DropView(ctx, 0, list.ID))
	require.NoError(t, st.DropShard(ctx, 0))
	drops := read()
	assert.False(t, drops.Unknown)
	assert.Equal(t, []store.Dropped{store.Dropped(place), {ViewID: list.ID}, {}}, drops.Dropped)
	assert.Equal(t, store.Drops{Mark: drops.Mark}, read())

	require.NoError(t, server.Client.RestoreReplace(ctx, stream, 0, saved).Err())
	assert.True(t, read().Unknown, "after Redis went back in time")

	require.NoError(t, st.Drop(ctx, place))
	require.NoError(t, server.Client.FlushAll(ctx).Err())
	assert.True(t, read().Unknown, "after Redis was emptied")

	many := make([]store.Place, 21_000)
	for i := range many {
		many[i] = store.Place{ViewID: list.ID, KeyID: fmt.Sprint(i)}
	}
	require.NoError(t, st.Drop(ctx, many...))
	assert.Less(t, server.Client.XLen(ctx, stream).Val(), int64(len(many)))
	assert.True(t, read().Unknown, "after more drops than are kept")
	assert.False(t, read().Unknown)
}
