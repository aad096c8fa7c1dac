package coordination

import (
	"context"
	"strconv"
	"time"

	"freshet/internal/redisconn"
)

// Candidate is one process's bid to be the ingest that runs.
type Candidate struct {
	peers   *Peers
	key, id string
	// plan names what the process would ingest. Where plans differ, the process that started later wins.
	plan    string
	started time.Time
}

// NewCandidate returns a bid that has not been made yet.
func (p *Peers) NewCandidate(shards int, plan string) *Candidate {
	key := p.key("ingest:" + strconv.Itoa(shards)) // each shard count has its own log
	return &Candidate{peers: p, key: key, id: redisconn.RandomID(), plan: plan, started: time.Now()}
}

// Lead takes or keeps the lead for a time, and reports whether it has. No time gives it up.
func (c *Candidate) Lead(ctx context.Context, lifetime time.Duration) (bool, error) {
	leads, err := leadScript.Run(ctx, c.peers.redis.Client, []string{c.key}, c.id, lifetime.Milliseconds(), c.plan,
		c.started.UnixMicro()).Int()
	return leads == 1, c.peers.redis.Explain(err)
}
