// Package coordination is what a deployment's processes agree on through Redis: which one ingests, who does a job,
// each one's share of the loads, and which are alive. None of it is needed for a right answer, and all of it is safe to lose.
package coordination

import (
	"embed"

	"freshet/internal/redisconn"
)

//go:embed lua
var lua embed.FS

var (
	controlScript     = redisconn.Script(lua, "control")
	connectionsScript = redisconn.Script(lua, "connections")
	switchScript      = redisconn.Script(lua, "switch")
	jobScript         = redisconn.Script(lua, "job")
	announceScript    = redisconn.Script(lua, "announce")
	leadScript        = redisconn.Script(lua, "lead")
)

// Peers is one process's way to the others.
type Peers struct {
	redis *redisconn.Conn
}

// New makes no call.
func New(conn *redisconn.Conn) *Peers { return &Peers{redis: conn} }

func (p *Peers) key(name string) string { return p.redis.Prefix + name }
