package ingest

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"freshet/internal/health"
)

type metrics struct {
	sessions, transactions, rows, frames, invalidations prometheus.Counter
	resets                                              *prometheus.CounterVec
	active                                              prometheus.Gauge
	emptying                                            *emptying
}

func newMetrics(registry prometheus.Registerer, board *health.Board) *metrics {
	factory := promauto.With(registry)
	counter := func(name, help string) prometheus.Counter {
		return factory.NewCounter(prometheus.CounterOpts{Name: name, Help: help})
	}
	return &metrics{
		emptying:      &emptying{board: board, views: map[string]*viewResets{}},
		sessions:      counter("freshet_binlog_connections_total", "Times that ingest connected to the binlog."),
		transactions:  counter("freshet_binlog_transactions_total", "Transactions read, on any table."),
		rows:          counter("freshet_binlog_rows_total", "Row changes read on tables that views use."),
		frames:        counter("freshet_frames_total", "Frames written to the log, empty ones included."),
		invalidations: counter("freshet_inexact_changes_total", "Times that row changes had to be sent as invalidations of their keys."),
		active: factory.NewGauge(prometheus.GaugeOpts{
			Name: "freshet_ingest_active", Help: "1 while this process ingests, and 0 while it stands by.",
		}),
		resets: factory.NewCounterVec(prometheus.CounterOpts{
			Name: "freshet_view_resets_total", Help: "Times that all entries of a view, or of one shard of it, were voided.",
		}, []string{"view", "reason"}),
	}
}
