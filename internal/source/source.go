// Package source is Freshet's view of MySQL: its timeline, positions, tables, rows and binlog.
package source

import (
	"database/sql"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-sql-driver/mysql"

	"freshet/internal/batch"
	"freshet/internal/collation"
	"freshet/internal/config"
	"freshet/internal/position"
)

// Part is the source's name on the health board.
const Part = "mysql"

// Source is one MySQL or MariaDB server. It is safe for concurrent use.
type Source struct {
	settings     *mysql.Config
	generation   int
	maxStaleness time.Duration
	heartbeat    time.Duration
	timeout      time.Duration

	connections *connections
	primary     *sql.DB // nil unless the source is a replica
	// primaryState is nil until the primary has answered.
	primaryState atomic.Pointer[primaryState]

	identity   atomic.Pointer[Identity]
	identities batch.Batcher[struct{}, *Identity]
	samples    samples
	positions  batch.Batcher[struct{}, Reading]
	barriers   batch.Batcher[struct{}, position.Token]

	collationsMu sync.Mutex
	collations   map[string]*collation.Collation
}

// Open connects to nothing yet.
func Open(cfg *config.Config) (*Source, error) {
	s := &Source{
		generation: cfg.Generation, maxStaleness: cfg.MaxStaleness, heartbeat: cfg.Heartbeat(), timeout: cfg.Loads.Timeout,
		collations: map[string]*collation.Collation{},
	}
	s.samples.taken = make(chan struct{}, 1)
	s.identities.Run = batch.Shared(s.identify)
	s.positions.Run = batch.Shared(s.readPosition)
	s.barriers.Run = batch.Shared(s.readBarrier)
	source, err := newConnector(cfg.MySQL.DSN, cfg)
	if err != nil {
		return nil, err
	}
	if cfg.MySQL.PrimaryDSN != "" {
		primary, err := newConnector(cfg.MySQL.PrimaryDSN, cfg)
		if err != nil {
			return nil, err
		}
		s.primary = sql.OpenDB(primary)
		s.primary.SetMaxOpenConns(primaryConnections)
		s.primary.SetConnMaxLifetime(identifyEvery) // follows a failover behind its address
	}
	s.settings, s.connections = source.settings, openConnections(source)
	return s, nil
}

// OpenWriter connects to nothing yet. It is for sales.dsn, and keeps no idle connection.
func OpenWriter(cfg *config.Config) (*sql.DB, error) {
	writer, err := newConnector(cfg.Sales.DSN, cfg)
	if err != nil {
		return nil, err
	}
	db := sql.OpenDB(writer)
	db.SetMaxIdleConns(0)
	return db, nil
}

// Close closes every connection.
func (s *Source) Close() {
	s.connections.close()
	if s.primary != nil {
		_ = s.primary.Close()
	}
}
