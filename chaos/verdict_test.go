package chaos

import (
	"maps"
	"slices"
	"time"

	"github.com/stretchr/testify/assert"

	"freshet/internal/testbed"
)

// target is what a run must reach. A short run has no soak, and only requires that hits come back.
type target struct {
	faults         int
	reads          int64
	soak, recovery time.Duration
}

// outcome is one fault, and the veteran's size after it.
type outcome struct {
	fault                 string
	recovery              time.Duration
	megabytes, goroutines float64
}

func median(outcomes []outcome, of func(outcome) float64) float64 {
	var values []float64
	for _, o := range outcomes {
		values = append(values, of(o))
	}
	slices.Sort(values)
	return values[len(values)/2]
}

func (r *run) judge(goal target, outcomes []outcome) {
	t, byFault := r.t, map[string][]outcome{}
	for _, o := range outcomes {
		byFault[o.fault] = append(byFault[o.fault], o)
	}
	t.Logf("SEED=%d: %d faults and %d commits in %v, on Redis %s", testbed.Seed(t), len(outcomes), r.commits.Load(),
		r.now().Round(time.Second), r.bed.Group.Topology)
	for _, name := range slices.Sorted(maps.Keys(byFault)) {
		worst := slices.MaxFunc(byFault[name], func(a, b outcome) int { return int(a.recovery - b.recovery) }).recovery
		t.Logf("%-36s %2d times, hits back after %4.1fs at the median and %4.1fs at worst", name, len(byFault[name]),
			median(byFault[name], func(o outcome) float64 { return o.recovery.Seconds() }), worst.Seconds())
		assert.True(t, goal.recovery == 0 || worst <= goal.recovery, "hits took %v to come back after %s", worst, name)
	}
	for held, name := range promiseNames {
		t.Logf("Freshet, %s reads: %d wrong of %d", name, r.freshet.wrong[held].Load(), r.freshet.answered[held].Load())
		assert.Positive(t, r.freshet.answered[held].Load())
	}
	for name, counts := range map[string]*tally{"Freshet": &r.freshet, "The usual design": &r.usual} {
		t.Logf("%s: %d wrong of %d, %d hits, and %d requests with no answer", name, sum(&counts.wrong), sum(&counts.answered),
			counts.hits.Load(), counts.refused.Load())
	}
	t.Logf("%d sales were each sold out exactly, with %d reservations", len(outcomes), r.sold)
	assert.Zero(t, sum(&r.freshet.wrong))
	assert.Greater(t, r.freshet.hits.Load(), sum(&r.freshet.answered)/2, "a cache that never hits is never wrong")
	assert.Positive(t, sum(&r.usual.wrong), "the checker must catch the usual design")
	assert.Zero(t, r.veteran.Metric("freshet_repair_drifted_total")+r.veteran.Metric("freshet_drifted_lists_total")+
		r.veteran.Metric("freshet_bloom_missing_keys_total"), "no drift was hidden by repair")

	if goal.soak > 0 {
		fifth := len(outcomes) / 5
		for unit, of := range map[string]func(outcome) float64{
			"MB": func(o outcome) float64 { return o.megabytes }, "goroutines": func(o outcome) float64 { return o.goroutines },
		} {
			early, late := median(outcomes[fifth:2*fifth], of), median(outcomes[4*fifth:], of)
			t.Logf("%s: %.0f in the second fifth of the run, %.0f in the last", unit, early, late)
			assert.LessOrEqual(t, late, 1.2*early, unit)
		}
	}
}
