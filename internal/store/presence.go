package store

import (
	"context"
	"time"

	"encoding/json/jsontext"
	"encoding/json/v2"

	"github.com/redis/go-redis/v9"
)

// silentAfter is when a process counts as gone.
const silentAfter = 5 * time.Second

func (k keyspace) processes() string { return k.prefix + "processes" }

// Announce leaves a process's report on itself for `status`. It is a JSON object with the time in "at".
func (s *Store) Announce(ctx context.Context, process string, report any) error {
	text, err := json.Marshal(report, jsontext.AllowInvalidUTF8(true))
	if err != nil {
		return err
	}
	return s.setReport(ctx, s.keys.processes(), process, text)
}

// setReport works in a full Redis too, when reports matter most. It first tries as any client would, so that
// Full tells the truth even while every read is a hit and nothing else asks for room.
func (s *Store) setReport(ctx context.Context, key, field string, text []byte) error {
	err := s.explain(s.client.HSet(ctx, key, field, text).Err())
	if redis.IsOOMError(err) {
		return s.explain(announceScript.Run(ctx, s.client, []string{key}, field, text).Err())
	}
	return err
}

// Withdraw removes a process's report.
func (s *Store) Withdraw(ctx context.Context, process string) error {
	return s.explain(s.client.HDel(asJudge(ctx), s.keys.processes(), process).Err())
}

// Announced returns the reports of the processes that are alive.
func Announced[Report any](ctx context.Context, s *Store) ([]Report, error) {
	fields, err := s.client.HGetAll(ctx, s.keys.processes()).Result()
	if err != nil {
		return nil, s.explain(err)
	}
	return living[Report](ctx, s, s.keys.processes(), fields)
}

// living reads a hash of reports by process, and deletes those of processes that have fallen silent.
func living[Report any](ctx context.Context, s *Store, key string, fields map[string]string) (reports []Report, err error) {
	for process, text := range fields {
		var report Report
		var stamp struct {
			At time.Time `json:"at"`
		}
		if json.Unmarshal([]byte(text), &stamp) == nil && time.Since(stamp.At) < silentAfter && json.Unmarshal([]byte(text), &report) == nil {
			reports = append(reports, report)
		} else {
			err = s.client.HDel(ctx, key, process).Err()
		}
	}
	return reports, s.explain(err)
}
