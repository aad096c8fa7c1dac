package flashsale

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"freshet/flashsale/salestore"
)

type metrics struct {
	allocated, fromMemory, overruled, rebuilds prometheus.Counter
	refusals                                   map[salestore.Status]prometheus.Counter
	settled                                    *prometheus.CounterVec
	desks                                      prometheus.Gauge
	lag                                        prometheus.Histogram
}

func newMetrics(registry prometheus.Registerer) *metrics {
	factory := promauto.With(registry)
	counter := func(name, help string) prometheus.Counter {
		return factory.NewCounter(prometheus.CounterOpts{Name: name, Help: help})
	}
	refusals := factory.NewCounterVec(prometheus.CounterOpts{Name: "freshet_sale_refusals_total", Help: "Buyers turned away."},
		[]string{"reason"})
	return &metrics{
		allocated:  counter("freshet_sale_allocated_total", "Units that Redis allocated."),
		fromMemory: counter("freshet_sale_memory_refusals_total", "Refusals that needed no call to Redis."),
		overruled:  counter("freshet_sale_overruled_total", "Allocations that MySQL refused."),
		rebuilds:   counter("freshet_sale_rebuilds_total", "Times that a sale's counters were built from MySQL."),
		refusals: map[salestore.Status]prometheus.Counter{
			salestore.SoldOut: refusals.WithLabelValues("sold_out"), salestore.NotStarted: refusals.WithLabelValues("not_started"),
			salestore.OverLimit: refusals.WithLabelValues("over_limit"),
		},
		settled: factory.NewCounterVec(prometheus.CounterOpts{
			Name: "freshet_sale_settled_total", Help: "Reservations written to MySQL.",
		}, []string{"status"}),
		desks: factory.NewGauge(prometheus.GaugeOpts{
			Name: "freshet_sale_desks", Help: "How many of the four desks this process settles for.",
		}),
		lag: factory.NewHistogram(prometheus.HistogramOpts{
			Name: "freshet_sale_settlement_seconds", Help: "Time that a winner waited for its commit.",
			Buckets: prometheus.ExponentialBuckets(0.001, 2, 13),
		}),
	}
}
