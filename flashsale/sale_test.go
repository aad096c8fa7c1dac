package flashsale

import (
	"log/slog"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"freshet/internal/config"
	"freshet/internal/health"
)

func TestAPanicIsAProblemOfItsSale(t *testing.T) {
	board := health.NewBoard(slog.New(slog.DiscardHandler))
	withoutStore := &Sales{Config: &config.Config{Sales: &config.Sales{}}, troubles: newTroubles(board)}
	s := &settler{Sales: withoutStore, ctx: t.Context(), sales: map[uint64]*sale{}}
	now := time.Now()
	s.aliveAt.Store(&now)

	s.notice(7, called)
	require.Eventually(t, func() bool { return board.Problems()[panicTrouble.part] != nil }, time.Minute, time.Millisecond)
	assert.Contains(t, board.Problems()[panicTrouble.part].Cause, "buyers of sale 7 get 503")
	assert.Contains(t, board.Problems()[panicTrouble.part].Cause, "nil pointer")
	assert.Empty(t, board.Failing(), "the process stays ready")
}
