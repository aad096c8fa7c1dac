// Package salestore keeps each sale's counters and queue in Redis. lua/sale.lua describes them.
package salestore

import (
	"embed"

	"freshet/internal/redisconn"
)

//go:embed lua
var lua embed.FS

var (
	deskScript       = redisconn.Script(lua, "desk")
	saleBuyScript    = redisconn.Script(lua, "sale", "sale_buy")
	saleSettleScript = redisconn.Script(lua, "sale", "sale_settle")
	saleCloseScript  = redisconn.Script(lua, "sale", "sale_close")
)

// Store is safe for concurrent use.
type Store struct {
	redis *redisconn.Conn
	keys  keyspace
}

type keyspace struct{ prefix string }

// New makes no call.
func New(conn *redisconn.Conn) *Store { return &Store{redis: conn, keys: keyspace{conn.Prefix}} }
