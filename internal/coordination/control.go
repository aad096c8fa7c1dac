package coordination

import (
	"cmp"
	"context"
	"time"

	"freshet/internal/redisconn"
)

// insistAfter is how long a member waits for the others to make room. One that has a higher limit never does.
const insistAfter = 3 * time.Second

// Control is what all processes that load rows agree on.
type Control struct {
	// Share is how many loads this process may run at once.
	Share int
	// Settled means that Share is this process's fair part, and not a newcomer's.
	Settled bool
	// DatabaseOff stops all loads.
	DatabaseOff bool

	switchedAt string
}

// Member is one process's standing among those that load rows.
type Member struct {
	peers *Peers
	id    string
	limit int
	// hadRoomAt is when the others last left it its fair share, or when it first reported.
	hadRoomAt time.Time
}

// Join returns a member that shares limit with the others.
func (p *Peers) Join(limit int) *Member {
	return &Member{peers: p, id: redisconn.RandomID(), limit: limit}
}

// Report tells the others what this process holds and runs, and returns what applies now. Shares
// add up to at most the limit, if all members have the same. A member that stays silent for two seconds loses its share.
func (m *Member) Report(ctx context.Context, last Control, running int) (Control, error) {
	insists := !m.hadRoomAt.IsZero() && time.Since(m.hadRoomAt) > insistAfter
	reply, err := controlScript.Run(redisconn.ForBookkeeping(ctx), m.peers.redis.Client, []string{m.peers.key(redisconn.ControlKey)},
		m.id, m.limit, last.Share, running, cmp.Or(last.switchedAt, "0"), switchText(last.DatabaseOff), redisconn.Flag(insists)).Slice()
	if err != nil {
		return last, m.peers.redis.Explain(err)
	}
	if crowded := reply[4] == int64(1); !crowded || m.hadRoomAt.IsZero() {
		m.hadRoomAt = time.Now()
	}
	return Control{
		Share: int(reply[0].(int64)), switchedAt: reply[1].(string), DatabaseOff: reply[2] == switchText(true),
		Settled: reply[3] == int64(1),
	}, nil
}

// Leave gives the share back at once.
func (m *Member) Leave(ctx context.Context) error {
	return m.peers.redis.Explain(m.peers.redis.Client.HDel(ctx, m.peers.key(redisconn.ControlKey), m.id, "knows:"+m.id).Err())
}
