// Package config reads and validates freshet.yaml.
package config

import (
	"cmp"
	"crypto/tls"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/go-sql-driver/mysql"
)

// Config is a whole, valid configuration with its defaults filled in.
type Config struct {
	Name         string           `yaml:"name" jsonschema_description:"Prefixes Redis keys and Kafka topics."`
	MySQL        MySQL            `yaml:"mysql" jsonschema:"required" jsonschema_description:"The source."`
	Redis        Redis            `yaml:"redis" jsonschema:"required" jsonschema_description:"The cache."`
	Kafka        *Kafka           `yaml:"kafka" jsonschema_description:"Without it, one process runs every role."`
	API          Listener         `yaml:"api" jsonschema_description:"The read API."`
	Admin        Listener         `yaml:"admin" jsonschema_description:"The dashboard, metrics and probes."`
	MaxStaleness time.Duration    `yaml:"max_staleness" jsonschema_description:"The oldest that a default read can be."`
	Shards       int              `yaml:"shards" jsonschema_description:"Kafka partitions. Changing it starts an empty cache."`
	Generation   int              `yaml:"generation" jsonschema_description:"Raise it to empty the cache."`
	MemoryMB     int              `yaml:"memory_mb" jsonschema_description:"Pages that each API process keeps; 0 for none."`
	Loads        Loads            `yaml:"loads" jsonschema_description:"Limits on SELECTs, over all processes."`
	Views        map[string]*View `yaml:"views" jsonschema:"required" jsonschema_description:"What is cached, by name."`
	Repair       Repair           `yaml:"repair" jsonschema_description:"Passes that compare the cache with MySQL."`
	Snapshot     Snapshot         `yaml:"snapshot" jsonschema_description:"Copies of every entry in Kafka."`
	Sales        *Sales           `yaml:"sales" jsonschema_description:"Flash sales."`
}

// MySQL is the source.
type MySQL struct {
	DSN        string `yaml:"dsn" jsonschema:"required" jsonschema_description:"user:password@tcp(host:3306)/database"`
	PrimaryDSN string `yaml:"primary_dsn" jsonschema_description:"The primary, if dsn is a replica."`
	TLS        *TLS   `yaml:"tls" jsonschema_description:"Turns on TLS with verification."`
}

// Redis is the cache.
type Redis struct {
	URL       string    `yaml:"url" jsonschema:"required" jsonschema_description:"redis://[user:password@]host:6379"`
	Addresses []string  `yaml:"addresses" jsonschema_description:"Further Cluster nodes or Sentinels."`
	Cluster   bool      `yaml:"cluster" jsonschema_description:"The URL names a node of a Cluster."`
	Sentinel  *Sentinel `yaml:"sentinel" jsonschema_description:"The URL names a Sentinel."`
	TLS       *TLS      `yaml:"tls" jsonschema_description:"Turns on TLS with verification."`
}

// Sentinel names a primary, and the account on the Sentinels that watch it.
type Sentinel struct {
	Master   string `yaml:"master" jsonschema:"required" jsonschema_description:"The primary's name."`
	User     string `yaml:"user"`
	Password string `yaml:"password"`
}

// Kafka is the log between ingest and the projectors.
type Kafka struct {
	Brokers   []string      `yaml:"brokers" jsonschema:"required" jsonschema_description:"Each as host:port."`
	Retention time.Duration `yaml:"retention" jsonschema_description:"For the topics that Freshet creates."`
	TLS       *TLS          `yaml:"tls" jsonschema_description:"Turns on TLS with verification."`
	SASL      *SASL         `yaml:"sasl"`
}

// SASL is an account on Kafka.
type SASL struct {
	Mechanism string `yaml:"mechanism" jsonschema:"required" jsonschema_description:"plain, scram-sha-256 or scram-sha-512"`
	User      string `yaml:"user" jsonschema:"required"`
	Password  string `yaml:"password" jsonschema:"required"`
}

// Listener is an HTTP address and its protection.
type Listener struct {
	Listen string   `yaml:"listen" jsonschema_description:"host:port. Off loopback it needs tokens, or auth: none."`
	Tokens []string `yaml:"tokens" jsonschema_description:"Bearer tokens."`
	Auth   string   `yaml:"auth" jsonschema:"enum=none" jsonschema_description:"Leaves it open to other machines."`
	TLS    *TLS     `yaml:"tls" jsonschema_description:"Takes cert and key."`
}

// TLS names PEM files.
type TLS struct {
	CA         string `yaml:"ca" jsonschema_description:"A PEM file of the authorities to trust."`
	Cert       string `yaml:"cert" jsonschema_description:"A PEM file."`
	Key        string `yaml:"key" jsonschema_description:"A PEM file."`
	ServerName string `yaml:"server_name" jsonschema_description:"A name in the server's certificate."`
	// Loaded holds what the files contain.
	Loaded *tls.Config `yaml:"-"`
}

// Loads limits the SELECTs of all processes together.
type Loads struct {
	Concurrent int           `yaml:"concurrent" jsonschema_description:"SELECTs that may run at once. By default, as many as fit in a quarter of the connections that MySQL allows."` //nolint:lll // a tag cannot be split
	PerSecond  int           `yaml:"per_second" jsonschema_description:"SELECTs that may start in a second."`
	Timeout    time.Duration `yaml:"timeout" jsonschema_description:"For one SELECT."`
}

// Kind is how a view is stored and kept true.
type Kind string

// The kinds of view.
const (
	List  Kind = "list"
	Group Kind = "group"
	Query Kind = "query"
)

// View declares what is cached for each key.
type View struct {
	Kind      Kind               `yaml:"kind" jsonschema:"required,enum=list,enum=group,enum=query" jsonschema_description:"A key's newest rows, all its rows, or a SELECT's result."` //nolint:lll // a tag cannot be split
	Table     string             `yaml:"table" jsonschema_description:"table, or database.table"`
	Key       string             `yaml:"key" jsonschema_description:"The column that reads name."`
	OrderBy   string             `yaml:"order_by" jsonschema_description:"Highest first."`
	Keep      int                `yaml:"keep" jsonschema_description:"Rows that a list caches."`
	Refresh   string             `yaml:"refresh" jsonschema:"enum=lazy,enum=eager" jsonschema_description:"eager loads a dropped entry at once."` //nolint:lll // a tag cannot be split
	Columns   []string           `yaml:"columns" jsonschema_description:"No other is stored or shown."`
	Bloom     bool               `yaml:"bloom" jsonschema_description:"Answers absent keys from memory."`
	Lookups   map[string]*Lookup `yaml:"lookups" jsonschema_description:"Other ways to find keys, by name."`
	SQL       string             `yaml:"sql" jsonschema_description:"One SELECT, with :key."`
	DependsOn map[string]string  `yaml:"depends_on" jsonschema_description:"Each table, with its key column."`
	TTL       TTL                `yaml:"ttl" jsonschema_description:"A duration, or never."`
}

// DefaultKeep is how many rows a list holds.
const DefaultKeep = 100

// Eager reports whether a dropped entry is loaded again at once.
func (v *View) Eager() bool { return v.Refresh == "eager" }

// Lookup turns another column's value into keys of a view.
type Lookup struct {
	Table  string `yaml:"table" jsonschema:"required" jsonschema_description:"The table to search."`
	Column string `yaml:"column" jsonschema:"required" jsonschema_description:"The column that holds the value."`
	Gives  string `yaml:"gives" jsonschema:"required" jsonschema_description:"The column that holds the key."`
}

// TTL is how long an entry lives without being read.
type TTL time.Duration

// Never is the TTL of entries that do not expire.
const Never TTL = -1

// Repair schedules the passes over all keys.
type Repair struct {
	Every         time.Duration `yaml:"every" jsonschema_description:"The pause between passes."`
	RowsPerSecond int           `yaml:"rows_per_second" jsonschema_description:"Also throttles warm and snapshot."`
}

// Snapshot schedules snapshots; zero leaves them to the command.
type Snapshot struct {
	Every time.Duration `yaml:"every" jsonschema_description:"Shorter than kafka.retention."`
}

// Sales declares the flash-sale tables.
type Sales struct {
	DSN          string        `yaml:"dsn" jsonschema:"required" jsonschema_description:"The account that writes."`
	Table        string        `yaml:"table" jsonschema:"required" jsonschema_description:"The table of sales."`
	Reservations string        `yaml:"reservations" jsonschema:"required" jsonschema_description:"The table of reservations."`
	Hold         time.Duration `yaml:"hold" jsonschema_description:"How long a reservation waits to be confirmed."`
}

// Tables names the sales' table and the reservations', each with its database.
func (s *Sales) Tables() (sales, reservations string) {
	account, _ := mysql.ParseDSN(s.DSN) // it has been validated
	qualified := func(table string) string {
		if strings.Contains(table, ".") {
			return table
		}
		return account.DBName + "." + table
	}
	return qualified(s.Table), qualified(s.Reservations)
}

// Heartbeat is how often freshness is proved: several proofs can be late before an entry is stale.
func (c *Config) Heartbeat() time.Duration {
	return min(c.MaxStaleness/5, time.Second)
}

// defaulter is a section that sets its defaults before it is read.
type defaulter interface{ setDefaults() }

func (c *Config) setDefaults() {
	c.Name = "freshet"
	c.API.Listen, c.Admin.Listen = "127.0.0.1:8080", "127.0.0.1:8081"
	c.MaxStaleness = 5 * time.Second
	c.Shards, c.MemoryMB = 16, 64
	c.Loads = Loads{PerSecond: 10_000, Timeout: 3 * time.Second}
	c.Repair = Repair{Every: 10 * time.Minute, RowsPerSecond: 50_000}
}

func (k *Kafka) setDefaults() { k.Retention = 24 * time.Hour }

func (v *View) setDefaults() { v.Keep, v.TTL = DefaultKeep, TTL(time.Hour) }

func (s *Sales) setDefaults() { s.Hold = 15 * time.Minute }

// HasEagerView reports whether projectors load rows.
func (c *Config) HasEagerView() bool {
	return slices.ContainsFunc(slices.Collect(maps.Values(c.Views)), (*View).Eager)
}

// ForServers returns the defaults with two addresses, and no view yet.
func ForServers(dsn, redisURL string) (*Config, error) {
	c, d := &Config{MySQL: MySQL{DSN: dsn}, Redis: Redis{URL: redisURL}}, &decoder{file: "init"}
	c.setDefaults()
	return c, cmp.Or(d.dsn("mysql.dsn", dsn, true), d.redis(c.Redis))
}
