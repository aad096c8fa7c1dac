package service

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

// allMetrics adds the process's own to the roles'. They are kept apart because the roles' are read every second.
func (s *Service) allMetrics() prometheus.Gatherer {
	own := prometheus.NewRegistry()
	own.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	gauge := func(name, help string, value func() float64) {
		promauto.With(own).NewGaugeFunc(prometheus.GaugeOpts{Name: name, Help: help}, value)
	}
	gauge("freshet_max_staleness_seconds", "The setting max_staleness.", s.Config.MaxStaleness.Seconds)
	gauge("freshet_shards", "The setting shards.", func() float64 { return float64(s.Config.Shards) })
	gauge("freshet_problems", "Parts of this process that do not work. `freshet status` names them.",
		func() float64 { return float64(len(s.board.Problems())) })
	return prometheus.Gatherers{s.registry, own}
}
