package coordination

import (
	"context"
	"errors"
	"strings"
	"time"

	"encoding/json/jsontext"
	"encoding/json/v2"

	"github.com/redis/go-redis/v9"

	"freshet/internal/redisconn"
)

// This file is how repair learns what only API processes know: their filters, and what is being read.

const (
	requestField = "request"
	recentKeys   = 100
)

// Audit asks every API process to hold a view's Bloom filter against MySQL.
type Audit struct {
	ID string `json:"id"`
	// Repair replaces the filter; otherwise it is only judged.
	Repair bool `json:"repair"`
}

// FilterReport is one process's answer to the last audit that it finished.
type FilterReport struct {
	AuditID string `json:"audit"`
	// Missing are keys that have rows, and that the filter called absent.
	Missing []string `json:"missing"`
	// Failure says why the audit could not be made.
	Failure string    `json:"failure,omitzero"`
	At      time.Time `json:"at"`
}

func (p *Peers) filtersKey(view string) string { return p.key("filters:" + view) }

// RequestAudit replaces any earlier request.
func (p *Peers) RequestAudit(ctx context.Context, view string, repair bool) (Audit, error) {
	audit := Audit{redisconn.RandomID(), repair}
	text, _ := json.Marshal(audit)
	return audit, p.setReport(ctx, p.filtersKey(view), requestField, text)
}

// ReportFilter says that a process is alive, and returns the latest request.
func (p *Peers) ReportFilter(ctx context.Context, view, process string, report FilterReport) (audit Audit, err error) {
	report.At = time.Now()
	text, _ := json.Marshal(report, jsontext.AllowInvalidUTF8(true))
	if err := p.setReport(ctx, p.filtersKey(view), process, text); err != nil {
		return Audit{}, err
	}
	request, err := p.redis.Client.HMGet(ctx, p.filtersKey(view), requestField).Result()
	if err != nil {
		return Audit{}, p.redis.Explain(err)
	}
	if text, requested := request[0].(string); requested {
		err = json.Unmarshal([]byte(text), &audit)
	}
	return audit, err
}

// FilterReports returns those of the processes that are alive, and the latest request unless Redis has lost it.
func (p *Peers) FilterReports(ctx context.Context, view string) (reports []FilterReport, audit Audit, err error) {
	fields, err := p.redis.Client.HGetAll(ctx, p.filtersKey(view)).Result()
	if err != nil {
		return nil, audit, p.redis.Explain(err)
	}
	_ = json.Unmarshal([]byte(fields[requestField]), &audit)
	delete(fields, requestField)
	reports, err = living[FilterReport](ctx, p, p.filtersKey(view), fields)
	return reports, audit, err
}

// Recent is a key that has been read.
type Recent struct{ View, Key string }

// NoteRead adds to a short list of the latest reads.
func (p *Peers) NoteRead(ctx context.Context, read Recent) error {
	_, err := p.redis.Client.Pipelined(ctx, func(pipeline redis.Pipeliner) error {
		pipeline.LPush(ctx, p.key("recent"), read.View+" "+read.Key)
		pipeline.LTrim(ctx, p.key("recent"), 0, recentKeys-1)
		return nil
	})
	return p.redis.Explain(err)
}

// TakeReads empties that list.
func (p *Peers) TakeReads(ctx context.Context) (reads []Recent, err error) {
	taken, err := p.redis.Client.LPopCount(ctx, p.key("recent"), recentKeys).Result()
	for _, text := range taken {
		view, key, _ := strings.Cut(text, " ")
		reads = append(reads, Recent{view, key})
	}
	if errors.Is(err, redis.Nil) {
		return nil, nil
	}
	return reads, p.redis.Explain(err)
}
