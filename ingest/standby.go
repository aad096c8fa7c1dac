package ingest

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json/v2"
	"time"

	"freshet/internal/coordination"
	"freshet/internal/health"
)

const (
	// leadFor outlasts two heartbeats, and leaves a standby time to start within five seconds.
	leadFor  = 2500 * time.Millisecond
	bidEvery = 200 * time.Millisecond
)

// takeTurns follows the binlog unless another process is doing that well. The lead only saves work,
// so in doubt a process runs: while Redis is down every one does.
func (in *Ingest) takeTurns(ctx context.Context) {
	candidate := in.Peers.NewCandidate(in.Config.Shards, in.plan())
	for {
		for outranked(ctx, candidate) {
			in.Board.Report(Part, nil)
			_ = health.Pause(ctx, bidEvery)
		}
		if ctx.Err() != nil {
			break
		}
		in.lead(ctx, candidate)
	}
	leaving, cancel := context.WithTimeout(context.WithoutCancel(ctx), bidEvery)
	defer cancel()
	_, _ = candidate.Lead(leaving, 0) // otherwise it lapses
}

// lead renews only after frames have gone out, so a process that has lost MySQL or Kafka loses the lead.
func (in *Ingest) lead(ctx context.Context, candidate *coordination.Candidate) {
	in.Log.Info("this process ingests")
	leading, yield := context.WithCancel(ctx)
	defer yield()
	go func() {
		defer yield()
		for health.Pause(leading, bidEvery) == nil {
			if in.published.Swap(false) && outranked(leading, candidate) {
				in.Log.Info("another process ingests, and this one stands by")
				return
			}
		}
	}()
	in.follow(leading)
}

func outranked(ctx context.Context, candidate *coordination.Candidate) bool {
	ctx, cancel := context.WithTimeout(ctx, leadFor/2)
	defer cancel()
	leads, err := candidate.Lead(ctx, leadFor)
	return err == nil && !leads
}

// plan differs between processes whose frames would, as in a rolling deploy of new views.
func (in *Ingest) plan() string {
	text, _ := json.Marshal([]any{in.Catalog.Bound(), in.Config.Generation}, json.Deterministic(true))
	sum := sha256.Sum256(text)
	return hex.EncodeToString(sum[:8])
}
