package coordination

import (
	"context"
	"errors"
	"strconv"
	"time"

	"encoding/json/v2"

	"github.com/redis/go-redis/v9"

	"freshet/internal/health"
	"freshet/internal/redisconn"
)

// lockFor is how long a job stays locked after its holder has died.
const lockFor = 5 * time.Second

// ErrLocked means that another process is doing the job.
var ErrLocked = errors.New("another process is doing this job")

// Job is long work that one process does at a time.
type Job struct {
	// Progress is what was last saved, and FinishedAt when the job was last finished; both are zero if Redis was lost.
	Progress   string
	FinishedAt time.Time

	peers       *Peers
	key, holder string
}

// RunJob calls work under the job's lock. Work's context ends if the lock is lost.
func (p *Peers) RunJob(ctx context.Context, name string, work func(context.Context, *Job) error) error {
	job := &Job{peers: p, key: p.key("job:" + name), holder: redisconn.RandomID()}
	fields, err := job.hold(ctx, lockFor)
	if err != nil {
		return err
	}
	job.Progress, _ = fields[0].(string)
	if text, ok := fields[1].(string); ok {
		at, _ := strconv.ParseInt(text, 10, 64)
		job.FinishedAt = time.UnixMilli(at)
	}

	held, lose := context.WithCancelCause(ctx)
	renewing := make(chan struct{})
	go func() {
		defer close(renewing)
		for health.Pause(held, lockFor/5) == nil {
			if _, err := job.hold(held, lockFor); err != nil {
				lose(err)
			}
		}
	}()
	err = work(held, job)
	if err != nil && held.Err() != nil {
		err = context.Cause(held)
	}
	lose(nil)
	<-renewing
	_, _ = job.hold(context.WithoutCancel(ctx), 0) // otherwise it expires
	return err
}

func (j *Job) hold(ctx context.Context, lifetime time.Duration, fields ...any) ([]any, error) {
	reply, err := jobScript.Run(ctx, j.peers.redis.Client, []string{j.key},
		append([]any{j.holder, lifetime.Milliseconds()}, fields...)...).Slice()
	if errors.Is(err, redis.Nil) {
		return nil, ErrLocked
	}
	return reply, j.peers.redis.Explain(err)
}

// Save notes where the next holder should go on.
func (j *Job) Save(ctx context.Context, progress string) error {
	_, err := j.hold(ctx, lockFor, "progress", progress)
	return err
}

// Finish notes that nothing is left.
func (j *Job) Finish(ctx context.Context) error {
	_, err := j.hold(ctx, lockFor, "progress", "", "finished_at", time.Now().UnixMilli())
	return err
}

// RepairJob is the name under which entries are compared with MySQL.
const RepairJob = "repair"

// Pass is what a finished repair found.
type Pass struct {
	FinishedAt time.Time `json:"finished_at"`
	Checked    int64     `json:"checked"`
	Drifted    int64     `json:"drifted"`
	Repaired   int64     `json:"repaired"`
}

// NotePass is for the holder of RepairJob.
func (j *Job) NotePass(ctx context.Context, pass Pass) error {
	pass.FinishedAt = time.Now()
	text, _ := json.Marshal(pass)
	_, err := j.hold(ctx, lockFor, "last_pass", text)
	return err
}

// LastPass is nil if Redis knows of none.
func (p *Peers) LastPass(ctx context.Context) (pass *Pass, err error) {
	text, err := p.redis.Client.HGet(ctx, p.key("job:"+RepairJob), "last_pass").Bytes()
	if errors.Is(err, redis.Nil) {
		return nil, nil
	} else if err != nil {
		return nil, p.redis.Explain(err)
	}
	err = json.Unmarshal(text, &pass)
	return pass, err
}
