package repair

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"freshet/internal/coordination"
	"freshet/internal/fill"
	"freshet/internal/framelog"
	"freshet/internal/health"
	"freshet/internal/view"
)

// Part is the role's name on the health board.
const Part = "repair"

// samplesAPass is how often recently read keys are checked between two passes.
const samplesAPass = 20

// Role runs passes, samples and snapshots on their schedules.
type Role struct {
	Walker
	// Kafka is nil if there is none.
	Kafka    *framelog.Kafka
	Board    *health.Board
	Registry prometheus.Registerer

	checked, drifted prometheus.Counter
	finishedAt       *prometheus.GaugeVec
	sampled          *prometheus.CounterVec
	correctShare     *prometheus.GaugeVec
}

// Run returns when ctx ends.
func (r Role) Run(ctx context.Context) {
	metrics := promauto.With(r.Registry)
	r.checked = metrics.NewCounter(prometheus.CounterOpts{
		Name: "freshet_repair_checked_total", Help: "Entries compared with MySQL in passes.",
	})
	r.drifted = metrics.NewCounter(prometheus.CounterOpts{
		Name: "freshet_repair_drifted_total", Help: "Entries found wrong and repaired, in passes and samples.",
	})
	r.finishedAt = metrics.NewGaugeVec(prometheus.GaugeOpts{
		Name: "freshet_job_finished_timestamp_seconds", Help: "When this process last finished a scheduled job.",
	}, []string{"job"})
	r.sampled = metrics.NewCounterVec(prometheus.CounterOpts{
		Name: "freshet_sampled_keys_total", Help: "Recently read keys compared with MySQL.",
	}, []string{"result"})
	r.correctShare = metrics.NewGaugeVec(prometheus.GaugeOpts{
		Name: "freshet_sample_correct_ratio", Help: "The share of the last sample of recently read keys that was right.",
	}, nil)
	r.Progress = func(int) {}
	r.Board.Report(Part, nil)

	var wg sync.WaitGroup
	defer wg.Wait()
	wg.Go(func() { r.schedule(ctx, coordination.RepairJob, r.Config.Repair.Every, r.scheduledPass) })
	if every := r.Config.Snapshot.Every; every > 0 {
		wg.Go(func() {
			r.schedule(ctx, "snapshot", every, func(ctx context.Context, job *coordination.Job) error {
				moved, err := r.snapshot(ctx, r.Kafka, job)
				if err == nil {
					r.Log.Info("a snapshot was taken", "keys", moved.Keys, "rows", moved.Rows)
				}
				return err
			})
		})
	}
	for health.Pause(ctx, r.Config.Repair.Every/samplesAPass) == nil {
		if err := r.sample(ctx); err != nil {
			r.Log.Debug("recently read keys were not checked", "cause", err)
		}
	}
}

// schedule runs a job when it is due or unfinished, in whichever process gets to it. Where Redis
// knows of no earlier run, it counts from now: a Redis that has just been lost needs no extra load.
func (r *Role) schedule(ctx context.Context, name string, every time.Duration, work func(context.Context, *coordination.Job) error) {
	part := "scheduled " + name
	r.Board.Note(part, nil)
	for pause := time.Duration(0); health.Pause(ctx, pause) == nil; {
		pause = min(every/4, 5*time.Second)
		err := r.Peers.RunJob(ctx, name, func(ctx context.Context, job *coordination.Job) error {
			switch {
			case job.FinishedAt.IsZero() && job.Progress == "":
				return job.Finish(ctx)
			case job.Progress == "" && time.Since(job.FinishedAt) < every:
				return nil
			}
			err := work(ctx, job)
			if err == nil {
				r.finishedAt.WithLabelValues(name).SetToCurrentTime()
			} else {
				pause = min(every, time.Minute)
			}
			return err
		})
		if !errors.Is(err, coordination.ErrLocked) && !errors.Is(err, fill.ErrDatabaseOff) {
			r.Board.Report(part, err)
		}
	}
}

func (r *Role) scheduledPass(ctx context.Context, job *coordination.Job) error {
	p, found := r.newPass("", false), new(coordination.Pass)
	err := p.run(ctx, job.Progress, func(next string) error {
		r.publish(p, found)
		return job.Save(ctx, next)
	})
	r.publish(p, found)
	if err != nil {
		return err
	}
	return errors.Join(job.NotePass(ctx, *found), job.Finish(ctx))
}

// publish moves what a pass has found so far to the metrics and the log. It logs no values.
func (r *Role) publish(p *pass, found *coordination.Pass) {
	p.report.addTo(found)
	r.checked.Add(float64(p.report.Checked))
	r.logDrift(p.report)
	p.report = Report{}
}

func (r *Role) logDrift(report Report) {
	r.drifted.Add(float64(report.Drifted))
	if report.Drifted > 0 {
		first := report.Keys[0]
		r.Log.Warn("entries had drifted from MySQL, and were repaired", "entries", report.Drifted, "view", first.View, "key", first.Key,
			"problem", first.Problem)
	}
}

func (r *Role) sample(ctx context.Context) error {
	reads, err := r.Peers.TakeReads(ctx)
	p, keys, seen := r.newPass("", false), map[*view.View][]view.Key{}, map[coordination.Recent]bool{}
	for _, read := range reads {
		if v, err := r.Catalog.View(read.View); err == nil && !seen[read] {
			if key, err := v.ParseKey(read.Key); err == nil {
				keys[v], seen[read] = append(keys[v], key), true
			}
		}
	}
	for v := range keys {
		err = errors.Join(err, p.checkKeys(ctx, v, keys[v]))
	}
	if report := p.report; report.Checked > 0 {
		r.sampled.WithLabelValues("right").Add(float64(report.Checked - report.Drifted))
		r.sampled.WithLabelValues("wrong").Add(float64(report.Drifted))
		r.correctShare.WithLabelValues().Set(1 - float64(report.Drifted)/float64(report.Checked))
		r.logDrift(report)
	}
	return err
}
