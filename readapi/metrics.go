package readapi

import (
	"strconv"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"freshet/internal/view"
)

type metrics struct {
	// reads is resolved ahead, because finding labels would cost a hit more than its own work.
	reads                               map[string]*[len(outcomes)]prometheus.Counter
	refusals, bloomBuilds, bloomMissing *prometheus.CounterVec
	remembered                          prometheus.Counter
	bloomKeys, bloomBytes               *prometheus.GaugeVec
}

func newMetrics(registry prometheus.Registerer, catalog *view.Catalog, memoryBytes func() float64) *metrics {
	factory, byView := promauto.With(registry), []string{"view"}
	m := &metrics{
		reads:        map[string]*[len(outcomes)]prometheus.Counter{},
		refusals:     factory.NewCounterVec(prometheus.CounterOpts{Name: "freshet_request_errors_total", Help: "Requests answered with a problem."}, []string{"status"}),
		bloomBuilds:  factory.NewCounterVec(prometheus.CounterOpts{Name: "freshet_bloom_builds_total", Help: "Bloom filters built."}, byView),
		bloomMissing: factory.NewCounterVec(prometheus.CounterOpts{Name: "freshet_bloom_missing_keys_total", Help: "Keys with rows that a Bloom filter was found to lack."}, byView),
		bloomKeys:    factory.NewGaugeVec(prometheus.GaugeOpts{Name: "freshet_bloom_keys", Help: "Keys in a Bloom filter when it was built."}, byView),
		bloomBytes:   factory.NewGaugeVec(prometheus.GaugeOpts{Name: "freshet_bloom_bytes", Help: "Size of a Bloom filter."}, byView),
	}
	factory.NewGaugeFunc(prometheus.GaugeOpts{Name: "freshet_memory_bytes", Help: "Size of the pages that this process keeps."}, memoryBytes)
	m.remembered = factory.NewCounter(prometheus.CounterOpts{Name: "freshet_memory_hits_total", Help: "Hits that needed no call to Redis."})
	reads := factory.NewCounterVec(prometheus.CounterOpts{Name: "freshet_reads_total", Help: "Keys read, by how they were answered."}, []string{"view", "result"})
	for name := range catalog.Specs() {
		m.reads[name] = new([len(outcomes)]prometheus.Counter)
		for i, outcome := range outcomes {
			m.reads[name][i] = reads.WithLabelValues(name, outcome.name)
		}
	}
	m.refusals.WithLabelValues("503") // an alert would miss the rise from nothing
	return m
}

func (m *metrics) answered(viewName string, answers ...answer) {
	counters := m.reads[viewName]
	for i := range answers {
		counters[answers[i].outcome].Inc()
		if answers[i].outcome == remembered {
			m.remembered.Inc()
		}
	}
}

func (m *metrics) failed(viewName string, keys int) { m.reads[viewName][failed].Add(float64(keys)) }

func (m *metrics) refused(status int) { m.refusals.WithLabelValues(strconv.Itoa(status)).Inc() }
