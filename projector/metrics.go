package projector

import (
	"strconv"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"freshet/internal/frame"
	"freshet/internal/store"
)

type metrics struct {
	changes, retries, deadLetters, resets, drifted prometheus.Counter
	parked                                         prometheus.Gauge
	commitToVisible                                prometheus.Histogram

	lag     *prometheus.Desc
	mu      sync.Mutex
	freshAt map[int]time.Time
}

func newMetrics(registry prometheus.Registerer) *metrics {
	factory := promauto.With(registry)
	counter := func(name, help string) prometheus.Counter {
		return factory.NewCounter(prometheus.CounterOpts{Name: name, Help: help})
	}
	m := &metrics{
		changes:     counter("freshet_projected_changes_total", "Changes applied to Redis."),
		retries:     counter("freshet_retries_total", "Failed projector calls that were tried again."),
		deadLetters: counter("freshet_dead_letters_total", "Frames that could not be applied."),
		resets:      counter("freshet_shard_resets_total", "Times that a shard started afresh: no state, a new timeline or a gap."),
		drifted:     counter("freshet_drifted_lists_total", "Lists dropped because they lacked a row that a change removed."),
		parked:      factory.NewGauge(prometheus.GaugeOpts{Name: "freshet_parked_shards", Help: "Shards that wait for Redis or Kafka."}),
		commitToVisible: factory.NewHistogram(prometheus.HistogramOpts{
			Name: "freshet_commit_to_visible_seconds", Help: "Time from the oldest commit in a frame until Redis has it.",
			Buckets: prometheus.ExponentialBuckets(0.0005, 2, 16),
		}),
		lag: prometheus.NewDesc("freshet_lag_seconds",
			"Time since the shard was last proved to hold every commit. It stays below about one heartbeat, on an idle source too.",
			[]string{"shard"}, nil),
		freshAt: map[int]time.Time{},
	}
	registry.MustRegister(m)
	return m
}

func (m *metrics) count(shard int, f *frame.Frame, applied store.Applied) {
	m.changes.Add(float64(len(f.Changes)))
	m.drifted.Add(float64(applied.Drifted))
	if applied.Reset {
		m.resets.Inc()
	}
	m.fresh(shard, time.UnixMilli(f.FreshAt))
}

func (m *metrics) visible(committedAt int64) {
	if committedAt != 0 {
		m.commitToVisible.Observe(max(0, time.Since(time.UnixMicro(committedAt)).Seconds()))
	}
}

// fresh starts counting from now for a shard that has never been fresh.
func (m *metrics) fresh(shard int, at time.Time) {
	m.mu.Lock()
	defer m.mu.Unlock()
	known, tracked := m.freshAt[shard]
	if !tracked && at.Unix() <= 0 {
		at = time.Now()
	}
	if at.After(known) {
		m.freshAt[shard] = at
	}
}

func (m *metrics) forget(shard int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.freshAt, shard)
}

func (m *metrics) Describe(descriptions chan<- *prometheus.Desc) { descriptions <- m.lag }

// Collect measures lag when it is scraped, so that it keeps growing while nothing arrives.
func (m *metrics) Collect(collected chan<- prometheus.Metric) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for shard, at := range m.freshAt {
		collected <- prometheus.MustNewConstMetric(m.lag, prometheus.GaugeValue, time.Since(at).Seconds(), strconv.Itoa(shard))
	}
}
