// Package redisconn is a process's connection to Redis, and what all who use it share: the prefix of keys, the
// beginning of scripts, and errors that name their fix.
package redisconn

import (
	"crypto/rand"
	"embed"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"freshet/internal/config"
)

const (
	// Part is Redis's name on the health board.
	Part = "redis"
	// CallTimeout is for a call that has no deadline of its own.
	CallTimeout = 2 * time.Second
	// ControlKey follows the prefix in the name of the hash that has the limits on loads.
	ControlKey = "control"
	// ClusterSlots is how many slots any Cluster has.
	ClusterSlots = 16384

	// formatVersion covers key names, headers and the state's fields. It is part of every key's name.
	formatVersion = "v1"
	idLength      = 12
)

// Conn is safe for concurrent use.
type Conn struct {
	Client redis.UniversalClient
	// Prefix begins every key's name.
	Prefix string

	addresses []string
	full      atomic.Pointer[refusal]
	permit    Permit
}

// Open connects to nothing yet.
func Open(cfg *config.Config) (*Conn, error) {
	client, addresses, err := newClient(cfg.Redis)
	if err != nil {
		return nil, err
	}
	return &Conn{Client: client, Prefix: cfg.Name + ":" + formatVersion + ":", addresses: addresses}, nil
}

// IsCluster reports whether keys of different slots need calls of their own.
func (c *Conn) IsCluster() bool {
	_, cluster := c.Client.(*redis.ClusterClient)
	return cluster
}

//go:embed common.lua
var commonLua string

// ScriptText joins common.lua and the named files of a package's lua folder.
func ScriptText(files embed.FS, names ...string) string {
	text := commonLua
	for _, name := range names {
		part, err := files.ReadFile("lua/" + name + ".lua")
		if err != nil {
			panic(err) // the files are embedded, so the name is misspelt
		}
		text += string(part)
	}
	return text
}

// Script is ScriptText, ready to run.
func Script(files embed.FS, names ...string) *redis.Script {
	return redis.NewScript(ScriptText(files, names...))
}

// RandomID names a holder or a turn.
func RandomID() string { return rand.Text()[:idLength] }

// Flag is a boolean as scripts take it.
func Flag(set bool) string {
	if set {
		return "1"
	}
	return "0"
}

// Slot is Redis Cluster's CRC-16/XMODEM, which go-redis does not export.
func Slot(tag string) int {
	var crc uint16
	for _, b := range []byte(tag) {
		crc ^= uint16(b) << 8
		for range 8 {
			crc = crc<<1 ^ 0x1021*(crc>>15)
		}
	}
	return int(crc) % ClusterSlots
}
