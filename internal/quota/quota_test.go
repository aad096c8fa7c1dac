package quota

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestStuckClassesLeaveRoomForOthers(t *testing.T) {
	pool := New(32)
	var taken []int
	for _, class := range []string{"a", "b", "c", "d"} {
		count := 0
		for pool.TryAcquire(class, 1) {
			count++
		}
		taken = append(taken, count)
	}
	assert.Equal(t, []int{16, 8, 4, 2}, taken)
	assert.True(t, New(1).TryAcquire("a", 1))
}

func TestGrowthLeavesAQuarter(t *testing.T) {
	pool := New(100)
	require.True(t, pool.TryAcquire("a", 10))
	assert.True(t, pool.TryGrow("a", 40))
	assert.False(t, pool.TryGrow("a", 1), "one class stops at half")
	assert.True(t, pool.TryGrow("b", 25))
	assert.False(t, pool.TryGrow("b", 1))
	assert.True(t, pool.TryAcquire("c", 25))
}

func TestWaitersGoInOrderAndMayGiveUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pool := New(0)
		admitted := make(chan int, 4)
		impatient, giveUp := context.WithCancel(t.Context())
		go func() { assert.ErrorIs(t, pool.Acquire(impatient, "a", 100), context.Canceled) }()
		for number := range 3 {
			synctest.Wait()
			go func() {
				assert.NoError(t, pool.Acquire(t.Context(), "a", 1))
				admitted <- number
				pool.Release("a", 1)
			}()
		}
		synctest.Wait()
		pool.SetLimit(1)
		synctest.Wait()
		assert.Empty(t, admitted, "none overtakes the first")
		giveUp()
		assert.Equal(t, []int{0, 1, 2}, []int{<-admitted, <-admitted, <-admitted})
	})
}

func TestRandomBorrowersNeverPassTheLimit(t *testing.T) {
	for seed := range uint64(20) {
		synctest.Test(t, func(t *testing.T) {
			const limit = 50
			pool := New(limit)
			var borrowers sync.WaitGroup
			for borrower := range uint64(100) {
				borrowers.Go(func() {
					random := rand.New(rand.NewPCG(seed, borrower))
					class, amount := fmt.Sprint(random.IntN(4)), 1+random.IntN(limit)
					patience := []time.Duration{time.Second, time.Hour}[random.IntN(2)]
					ctx, cancel := context.WithTimeout(t.Context(), patience)
					defer cancel()
					if pool.Acquire(ctx, class, amount) != nil {
						assert.Equal(t, time.Second, patience, "whoever waits is admitted")
						return
					}
					if pool.TryGrow(class, 5) {
						amount += 5
					}
					assert.LessOrEqual(t, pool.Lent(), limit)
					time.Sleep(time.Duration(random.IntN(100)) * time.Millisecond) // the bubble's clock
					pool.Release(class, amount)
				})
			}
			borrowers.Wait()
			assert.Zero(t, pool.Lent())
			assert.Empty(t, pool.held)
			assert.Empty(t, pool.waiting)
		})
	}
}
