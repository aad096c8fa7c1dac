package reader

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"freshet/internal/config"
)

type metrics struct {
	// reads has a counter for each view and outcome, because finding labels would cost a hit more than its own work.
	reads                     map[string]*[len(outcomes)]prometheus.Counter
	memoryHits                prometheus.Counter
	bloomBuilds, bloomMissing *prometheus.CounterVec
	bloomKeys, bloomBytes     *prometheus.GaugeVec
}

func newMetrics(registry prometheus.Registerer, views map[string]*config.View, memoryBytes func() float64) *metrics {
	factory := promauto.With(registry)
	counters := func(name, help string, labels ...string) *prometheus.CounterVec {
		return factory.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, labels)
	}
	gauges := func(name, help string) *prometheus.GaugeVec {
		return factory.NewGaugeVec(prometheus.GaugeOpts{Name: name, Help: help}, []string{"view"})
	}
	m := &metrics{
		reads:        map[string]*[len(outcomes)]prometheus.Counter{},
		memoryHits:   counters("freshet_memory_hits_total", "Hits that needed no call to Redis.").WithLabelValues(),
		bloomBuilds:  counters("freshet_bloom_builds_total", "Bloom filters built.", "view"),
		bloomMissing: counters("freshet_bloom_missing_keys_total", "Keys with rows that a Bloom filter was found to lack.", "view"),
		bloomKeys:    gauges("freshet_bloom_keys", "Keys in a Bloom filter when it was built."),
		bloomBytes:   gauges("freshet_bloom_bytes", "Size of a Bloom filter."),
	}
	factory.NewGaugeFunc(prometheus.GaugeOpts{
		Name: "freshet_memory_bytes", Help: "Size of the pages that this process keeps.",
	}, memoryBytes)
	reads := counters("freshet_reads_total", "Keys read, by how they were answered.", "view", "result")
	for name := range views {
		m.reads[name] = new([len(outcomes)]prometheus.Counter)
		for i, outcome := range outcomes {
			m.reads[name][i] = reads.WithLabelValues(name, outcome.metricLabel)
		}
	}
	return m
}

func (m *metrics) answered(viewName string, answers ...Answer) {
	counters := m.reads[viewName]
	for i := range answers {
		counters[answers[i].Outcome].Inc()
		if answers[i].Outcome == MemoryHit {
			m.memoryHits.Inc()
		}
	}
}

func (m *metrics) failed(viewName string, keys int) { m.reads[viewName][failed].Add(float64(keys)) }
