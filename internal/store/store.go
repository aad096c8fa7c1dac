// Package store keeps entries and each shard's progress in Redis. It alone knows key names and Lua.
package store

import (
	"context"
	"crypto/rand"
	"embed"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"freshet/internal/config"
)

// Part is the store's name on the health board.
const Part = "redis"

const callTimeout = 2 * time.Second

//go:embed lua
var lua embed.FS

var (
	applyScript      = script("apply")
	leaseScript      = script("lease")
	installScript    = script("absent", "install")
	keepScript       = script("absent", "keep")
	inspectScript    = script("inspect")
	dropViewScript   = script("drop_view")
	rewindScript     = script("rewind")
	restoreScript    = script("restore")
	controlScript    = script("version", "control")
	switchScript     = script("switch")
	dropsScript      = script("drops")
	deskScript       = script("desk")
	saleBuyScript    = script("sale", "sale_buy")
	saleSettleScript = script("sale", "sale_settle")
	saleCloseScript  = script("sale", "sale_close")
	jobScript        = script("job")
	announceScript   = script("announce")
	leadScript       = script("lead")
)

func script(parts ...string) *redis.Script { return redis.NewScript(scriptText(parts...)) }

func scriptText(parts ...string) (text string) {
	for _, name := range append([]string{"entry"}, parts...) {
		text += luaFile(name)
	}
	return text
}

func luaFile(name string) string {
	text, _ := lua.ReadFile("lua/" + name + ".lua") // it is embedded
	return string(text)
}

// Store is safe for concurrent use. Calls that arrive together share a round trip.
type Store struct {
	client    redis.UniversalClient
	addresses []string
	keys      keyspace
	lanes     []*lane
	sizes     sizes
	slots     []slotWatch
	full      atomic.Pointer[refusal]
	droppedAt atomic.Pointer[time.Time]
	permit    Permit
	// open ends with the store.
	open  context.Context
	close context.CancelFunc
}

// Open connects to nothing yet.
func Open(cfg *config.Config) (s *Store, err error) {
	s = &Store{keys: newKeyspace(cfg.Name, cfg.Shards), slots: make([]slotWatch, cfg.Shards)}
	if s.client, s.addresses, err = newClient(cfg.Redis); err != nil {
		return nil, err
	}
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
	if !s.isCluster() { // a second slot makes a Cluster node own up, whichever slots it has
		keys = append(keys, s.keys.state(0))
	}
	return s.explain(s.client.Eval(asJudge(ctx), scriptText("version")+"return 1", keys).Err())
}

func (s *Store) isCluster() bool {
	_, cluster := s.client.(*redis.ClusterClient)
	return cluster
}

func randomID() string { return rand.Text()[:12] }

func flag(set bool) string {
	if set {
		return "1"
	}
	return "0"
}
