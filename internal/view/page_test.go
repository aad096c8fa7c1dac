package view

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"freshet/internal/column"
	"freshet/internal/config"
)

// Paging through an entry gives each of its rows once, and never takes a cut-off entry's end for the key's.
func TestPagesJoinUpToTheEntry(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	for range 2000 {
		v := &View{Spec: &config.View{Kind: []config.Kind{config.List, config.Group}[random.IntN(2)]}}
		entry := Rows{Complete: random.IntN(2) == 0}
		for rank := range random.IntN(12) {
			entry.Rows = append(entry.Rows, Row(fmt.Sprintf("%02d {}", rank)))
		}
		slices.SortFunc(entry.Rows, func(a, b Row) int { return v.Compare(string(a), string(b)) })

		var joined []Row
		page := Page{Limit: 1 + random.IntN(5)}
		for {
			taken, enough, err := v.Take(page, entry)
			require.NoError(t, err)
			joined = append(joined, taken.Rows...)
			if !enough || taken.Complete {
				require.Equal(t, entry.Complete, taken.Complete)
				break
			}
			require.Len(t, taken.Rows, page.Limit)
			page.After = column.Rank(joined[len(joined)-1].SortKey())
		}
		require.Equal(t, entry.Rows, joined)
	}
}
