package fill

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

type metrics struct {
	keys, failures *prometheus.CounterVec
	seconds        *prometheus.HistogramVec
	breakerOpen    *prometheus.GaugeVec
}

type viewMetrics struct {
	keys, failures prometheus.Counter
	seconds        prometheus.Observer
	breakerOpen    prometheus.Gauge
}

func newMetrics(registry prometheus.Registerer) metrics {
	factory, byView := promauto.With(registry), []string{"view"}
	return metrics{
		keys: factory.NewCounterVec(prometheus.CounterOpts{
			Name: "freshet_loads_total", Help: "Pages of keys loaded from MySQL.",
		}, byView),
		failures: factory.NewCounterVec(prometheus.CounterOpts{
			Name: "freshet_load_failures_total", Help: "SELECTs that failed or timed out.",
		}, byView),
		seconds: factory.NewHistogramVec(prometheus.HistogramOpts{
			Name: "freshet_select_seconds", Help: "Duration of SELECTs, each for one or more keys.",
			Buckets: prometheus.ExponentialBuckets(0.00025, 4, 8),
		}, byView),
		breakerOpen: factory.NewGaugeVec(prometheus.GaugeOpts{
			Name: "freshet_breaker_open", Help: "1 while a view's loads are refused because MySQL fails.",
		}, byView),
	}
}

func (m metrics) of(viewName string) viewMetrics {
	return viewMetrics{
		keys: m.keys.WithLabelValues(viewName), failures: m.failures.WithLabelValues(viewName),
		seconds: m.seconds.WithLabelValues(viewName), breakerOpen: m.breakerOpen.WithLabelValues(viewName),
	}
}
