// Package store keeps entries and each shard's progress in Redis.
package store

import (
	"context"
	"embed"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"freshet/internal/config"
	"freshet/internal/redisconn"
)

//go:embed lua
var lua embed.FS

var (
	applyScript    = script("apply")
	leaseScript    = script("lease")
	installScript  = script("absent", "install")
	keepScript     = script("absent", "keep")
	inspectScript  = script("inspect")
	dropViewScript = script("drop_view")
	rewindScript   = script("rewind")
	restoreScript  = script("restore")
	dropsScript    = script("drops")
)

func script(names ...string) *redis.Script { return redis.NewScript(scriptText(names...)) }

func scriptText(names ...string) string {
	return redisconn.ScriptText(lua, append([]string{"entry"}, names...)...)
}

// Store is safe for concurrent use. Calls that arrive together share a round trip.
type Store struct {
	// Redis is the connection, which the process's other users of Redis share.
	Redis *redisconn.Conn

	client    redis.UniversalClient
	keys      keyspace
	lanes     []*lane
	sizes     sizes
	slots     []slotWatch
	droppedAt atomic.Pointer[time.Time]
	// open ends with the store.
	open  context.Context
	close context.CancelFunc
}

// Open connects to nothing yet.
func Open(cfg *config.Config) (*Store, error) {
	conn, err := redisconn.Open(cfg)
	if err != nil {
		return nil, err
	}
	s := &Store{Redis: conn, client: conn.Client, keys: newKeyspace(conn.Prefix, cfg.Shards), slots: make([]slotWatch, cfg.Shards)}
	s.open, s.close = context.WithCancel(context.Background())
	for shard := 0; shard == 0 || cfg.Redis.Cluster && shard < cfg.Shards; shard++ {
		s.lanes = append(s.lanes, s.newLane(shard))
	}
	return s, nil
}

// Close closes every connection.
func (s *Store) Close() {
	s.close()
	_ = s.client.Close()
}

// Ping succeeds if Redis answers, is recent enough, and lets this account run scripts on Freshet's keys.
func (s *Store) Ping(ctx context.Context) error {
	keys := []string{s.keys.control()}
	if !s.Redis.IsCluster() { // a second slot makes a Cluster node own up, whichever slots it has
		keys = append(keys, s.keys.state(0))
	}
	return s.Redis.Explain(s.client.Eval(redisconn.ForJudging(ctx), scriptText()+"requireVersion(KEYS[1]) return 1", keys).Err())
}
