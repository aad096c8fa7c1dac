package coordination

import (
	"context"

	"freshet/internal/redisconn"
)

// Claims are what processes need of MySQL before any load has run.
type Claims struct {
	// Connections are those for all work but loads.
	Connections int
	// Loaders counts the processes that load rows.
	Loaders int
}

// Claim states this process's needs for the next two seconds, and returns those of all processes together.
func (m *Member) Claim(ctx context.Context, connections int, loads bool) (Claims, error) {
	keys := []string{m.peers.key("connections")}
	sums, err := connectionsScript.Run(ctx, m.peers.redis.Client, keys, m.id, connections, redisconn.Flag(loads)).Int64Slice()
	if err != nil {
		return Claims{}, m.peers.redis.Explain(err)
	}
	return Claims{Connections: int(sums[0]), Loaders: int(sums[1])}, nil
}

// SetLimit changes the limit that the next Report shares out.
func (m *Member) SetLimit(limit int) { m.limit = limit }
