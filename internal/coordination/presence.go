package coordination

import (
	"context"
	"time"

	"encoding/json/jsontext"
	"encoding/json/v2"

	"github.com/redis/go-redis/v9"

	"freshet/internal/redisconn"
)

// silentAfter is when a process counts as gone.
const silentAfter = 5 * time.Second

// Announce leaves a process's report on itself for `status`. It is a JSON object with the time in "at".
func (p *Peers) Announce(ctx context.Context, process string, report any) error {
	text, err := json.Marshal(report, jsontext.AllowInvalidUTF8(true))
	if err != nil {
		return err
	}
	return p.setReport(ctx, p.key("processes"), process, text)
}

// setReport works in a full Redis too, when reports matter most. It first tries as any client would, so that
// Full tells the truth even while every read is a hit and nothing else asks for room.
func (p *Peers) setReport(ctx context.Context, key, field string, text []byte) error {
	err := p.redis.Explain(p.redis.Client.HSet(ctx, key, field, text).Err())
	if redis.IsOOMError(err) {
		return p.redis.Explain(announceScript.Run(ctx, p.redis.Client, []string{key}, field, text).Err())
	}
	return err
}

// Withdraw removes a process's report.
func (p *Peers) Withdraw(ctx context.Context, process string) error {
	return p.redis.Explain(p.redis.Client.HDel(redisconn.ForJudging(ctx), p.key("processes"), process).Err())
}

// Announced returns the reports of the processes that are alive.
func Announced[Report any](ctx context.Context, p *Peers) ([]Report, error) {
	fields, err := p.redis.Client.HGetAll(ctx, p.key("processes")).Result()
	if err != nil {
		return nil, p.redis.Explain(err)
	}
	return living[Report](ctx, p, p.key("processes"), fields)
}

// living reads a hash of reports by process, and deletes those of processes that have fallen silent.
func living[Report any](ctx context.Context, p *Peers, key string, fields map[string]string) (reports []Report, err error) {
	for process, text := range fields {
		var report Report
		var stamp struct {
			At time.Time `json:"at"`
		}
		if json.Unmarshal([]byte(text), &stamp) == nil && time.Since(stamp.At) < silentAfter &&
			json.Unmarshal([]byte(text), &report) == nil {
			reports = append(reports, report)
		} else {
			err = p.redis.Client.HDel(ctx, key, process).Err()
		}
	}
	return reports, p.redis.Explain(err)
}
