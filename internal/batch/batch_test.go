package batch

import (
	"errors"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
)

func TestRequestsGatherBehindARunningBatch(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		release, sizes := make(chan struct{}), make(chan int, 10)
		b := &Batcher[int, int]{Size: 4, Run: func(requests []int) ([]int, error) {
			sizes <- len(requests)
			<-release
			return requests, nil
		}}
		var wg sync.WaitGroup
		for request := range 7 {
			wg.Go(func() {
				result, err := b.Do(t.Context(), request)
				assert.NoError(t, err)
				assert.Equal(t, request, result)
			})
			synctest.Wait()
		}
		assert.Len(t, sizes, 2, "the first left at once, and a full one did not wait")
		close(release)
		wg.Wait()
		assert.Equal(t, []int{1, 4, 2}, []int{<-sizes, <-sizes, <-sizes})
	})
}

func TestRefusedBatchDoesNotRun(t *testing.T) {
	refusal := errors.New("refused")
	b := &Batcher[int, int]{Admit: func() (func(error), error) { return nil, refusal }}
	_, err := b.Do(t.Context(), 1)
	assert.ErrorIs(t, err, refusal)
}

func TestPanicFailsOnlyItsBatch(t *testing.T) {
	b := &Batcher[int, int]{Run: func(divisors []int) ([]int, error) { return []int{6 / divisors[0]}, nil }}
	_, err := b.Do(t.Context(), 0)
	assert.ErrorContains(t, err, "divide by zero")
	quotient, err := b.Do(t.Context(), 2)
	assert.NoError(t, err)
	assert.Equal(t, 3, quotient)
}
