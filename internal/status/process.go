package status

import (
	"context"
	"crypto/rand"
	"fmt"
	"maps"
	"os"
	"slices"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"freshet/internal/coordination"
	"freshet/internal/health"
)

const (
	announceEvery = time.Second
	// RateWindow is the time over which rates are taken.
	RateWindow = 5 * time.Second
)

// Process is what one `freshet run` says of itself.
type Process struct {
	ID string `json:"id"`
	// Name is the host and the process id.
	Name      string    `json:"name"`
	Roles     []string  `json:"roles"`
	Ingesting bool      `json:"ingesting"`
	StartedAt time.Time `json:"started_at"`
	At        time.Time `json:"at"`
	Problems  []Problem `json:"problems"`
	// Totals count from its start, and Rates are for each second.
	Totals Counts `json:"totals"`
	Rates  Counts `json:"rates"`
}

// Counts are sums of metrics, by the names in counted and countedResults.
type Counts map[string]float64

var counted = map[string]string{
	"freshet_binlog_transactions_total": "transactions", "freshet_binlog_rows_total": "rows", "freshet_frames_total": "frames",
	"freshet_projected_changes_total": "changes", "freshet_reads_total": "reads", "freshet_loads_total": "loads",
	"freshet_dead_letters_total": "dead_letters", "freshet_repair_drifted_total": "drifted",
	"freshet_sale_allocated_total": "allocated", "freshet_sale_refusals_total": "refusals",
}

// countedResults are parts of "reads".
var countedResults = map[string]string{"hit": "hits", "bloom": "hits", "error": "failed_reads"}

// Announcer tells the deployment how this process is doing.
type Announcer struct {
	Peers    *coordination.Peers
	Board    *health.Board
	Registry prometheus.Gatherer

	latest atomic.Pointer[Process]
}

// Latest is nil until Run has begun.
func (a *Announcer) Latest() *Process { return a.latest.Load() }

// Run returns when ctx ends. It reports no failure, since the roles meet the same one.
func (a *Announcer) Run(ctx context.Context, roles []string) {
	host, _ := os.Hostname()
	self := Process{ID: rand.Text()[:12], Name: fmt.Sprint(host, "/", os.Getpid()), Roles: roles, StartedAt: time.Now()}
	_, _ = coordination.Announced[Process](ctx, a.Peers) // which clears away those that were killed
	for recent := []Process(nil); ctx.Err() == nil; {
		now := a.measure(self, recent)
		recent = append(recent[max(0, len(recent)+1-int(RateWindow/announceEvery)):], now)
		a.latest.Store(&now)
		_ = a.Peers.Announce(ctx, self.ID, &now)
		pause := announceEvery
		if slices.ContainsFunc(now.Problems, Problem.isStart) && time.Since(self.StartedAt) < 10*time.Second {
			pause /= 20 // so that the end of a start shows at once
		}
		_ = health.Pause(ctx, pause)
	}
	leaving, cancel := context.WithTimeout(context.WithoutCancel(ctx), announceEvery/5)
	defer cancel()
	_ = a.Peers.Withdraw(leaving, self.ID) // otherwise it lapses
}

func (a *Announcer) measure(p Process, recent []Process) Process {
	p.At, p.Totals, p.Rates = time.Now(), Counts{}, Counts{}
	problems := a.Board.Problems()
	for _, part := range slices.Sorted(maps.Keys(problems)) {
		p.Problems = append(p.Problems, problemOf(part, problems[part]))
	}
	families, _ := a.Registry.Gather() // what it could gather will do
	for _, family := range families {
		for _, series := range family.Metric {
			p.Ingesting = p.Ingesting || family.GetName() == "freshet_ingest_active" && series.Gauge.GetValue() == 1
			if name := counted[family.GetName()]; name != "" {
				p.Totals[name] += series.Counter.GetValue()
			}
			for _, label := range series.Label {
				name := countedResults[label.GetValue()]
				if family.GetName() == "freshet_reads_total" && label.GetName() == "result" && name != "" {
					p.Totals[name] += series.Counter.GetValue()
				}
			}
		}
	}
	for name, total := range p.Totals {
		if len(recent) > 0 {
			p.Rates[name] = (total - recent[0].Totals[name]) / p.At.Sub(recent[0].At).Seconds()
		}
	}
	return p
}
