// Package testbed runs Freshet on real servers, for the tests and the benchmarks.
package testbed

import (
	"cmp"
	"context"
	"database/sql"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9/logging"
	"github.com/stretchr/testify/require"

	"freshet/internal/servers"
	"freshet/internal/shop"
)

// Password is that of every account which Freshet is given.
const Password = "s3cret-of-the-test"

var (
	installer = servers.Installer{Progress: os.Stderr}
	// Version is the source under test: a MySQL version, or servers.MariaDB.
	Version = cmp.Or(os.Getenv("FRESHET_MYSQL"), servers.MySQLVersion)
	// MariaDB reports the flavour under test.
	MariaDB = Version == servers.MariaDB

	// Durable are the flags with which a killed MySQL keeps all that it has acknowledged.
	Durable = []string{"--sync-binlog=1", "--innodb-flush-log-at-trx-commit=1"}

	beds atomic.Int64

	closersMu sync.Mutex
	closers   []func()

	sharedMySQL = shared(func() (*servers.MySQL, error) { return installer.StartMySQL(context.Background(), Version) })
	sharedRedis = shared(func() (*servers.Redis, error) {
		return installer.StartRedis(context.Background(), servers.RedisSetup{})
	})
	sharedKafka = shared(func() (*servers.Kafka, error) { return installer.StartKafka(context.Background()) })
)

// shared starts something on first use, and closes it when the package's tests end.
func shared[Server interface{ Close() }](start func() (Server, error)) func(testing.TB) Server {
	once := sync.OnceValues(func() (Server, error) {
		server, err := start()
		if err == nil {
			closersMu.Lock()
			defer closersMu.Unlock()
			closers = append(closers, server.Close)
		}
		return server, err
	})
	return func(t testing.TB) Server {
		server, err := once()
		require.NoError(t, err)
		return server
	}
}

// Main is a package's TestMain.
func Main(m *testing.M) (status int) {
	logging.Disable()
	status = m.Run()
	for _, closeServer := range closers {
		closeServer()
	}
	return status
}

// Scale chooses between a quick size and the full one, which FRESHET_FULL=1 asks for.
func Scale[T any](quick, full T) T {
	if os.Getenv("FRESHET_FULL") != "" {
		return full
	}
	return quick
}

// Seed is FRESHET_SEED, or 1.
func Seed(t testing.TB) uint64 {
	seed, err := strconv.ParseUint(cmp.Or(os.Getenv("FRESHET_SEED"), "1"), 10, 64)
	require.NoError(t, err)
	return seed
}

// Random returns a generator that follows from Seed.
func Random(t testing.TB, stream uint64) *rand.Rand { return rand.New(rand.NewPCG(Seed(t), stream)) }

// Bed is one test's database, account and name on the servers.
type Bed struct {
	T     testing.TB
	Name  string
	MySQL *servers.MySQL
	Redis *servers.Redis
	// Group is nil for the shared Redis. Redis is its first node.
	Group *RedisGroup
	// Kafka is the first of Brokers, or nil for the in-process log.
	Kafka   *servers.Kafka
	Brokers []*servers.Kafka
	// DB is root's way into the database, and Door is Freshet's.
	DB   *sql.DB
	Door *Proxy
	// Settings are the top-level sections of the configuration, which a test may change before a start.
	Settings map[string]string
}

// Option changes a bed's servers.
type Option func(*Bed)

// WithKafka uses a broker.
func WithKafka(b *Bed) {
	b.Kafka = sharedKafka(b.T)
	b.Brokers = []*servers.Kafka{b.Kafka}
}

// OwnRedis uses a Redis that the test may stop.
func OwnRedis(b *Bed) { OwnRedisGroup(RedisGroup{Topology: Standalone})(b) }

// StartRedis starts a server that is part of no bed.
func StartRedis(t testing.TB, flags ...string) *servers.Redis {
	return startRedis(t, servers.RedisSetup{Flags: flags})
}

// StartRedisVersion is StartRedis for a chosen release, such as servers.OldestRedisVersion.
func StartRedisVersion(t testing.TB, version string, flags ...string) *servers.Redis {
	return startRedis(t, servers.RedisSetup{Version: version, Flags: flags})
}

func startRedis(t testing.TB, setup servers.RedisSetup) *servers.Redis {
	server, err := installer.StartRedis(t.Context(), setup)
	require.NoError(t, err)
	t.Cleanup(server.Close)
	if setup.Version != "" {
		require.Equal(t, setup.Version, server.Version)
	}
	return server
}

// OwnMySQL uses a source that the test may stop or reconfigure.
func OwnMySQL(flags ...string) Option {
	return func(b *Bed) { b.MySQL = StartMySQL(b.T, flags...) }
}

// StartMySQL starts a further server of the version under test.
func StartMySQL(t testing.TB, flags ...string) *servers.MySQL {
	server, err := installer.StartMySQL(t.Context(), Version, flags...)
	require.NoError(t, err)
	t.Cleanup(server.Close)
	return server
}

// MySQLClient is the path of the mysql program, with its tools beside it.
func MySQLClient(t testing.TB) string {
	path, err := installer.Program(t.Context(), "mysql", "mysql-client", servers.MySQLVersion)
	require.NoError(t, err)
	return path
}

// New returns a bed with an empty database. Its max_staleness is an hour, so that a dead pipeline cannot pass.
// Its processes keep no pages in memory, so that each read shows what Redis holds.
func New(t testing.TB, options ...Option) *Bed {
	b := &Bed{T: t, Name: fmt.Sprint("bed", beds.Add(1))}
	for _, option := range options {
		option(b)
	}
	if b.MySQL == nil {
		b.MySQL = sharedMySQL(t)
	}
	if b.Redis == nil {
		b.Redis = sharedRedis(t)
	}
	require.Equal(t, MariaDB, b.MySQL.MariaDB)
	require.True(t, MariaDB || strings.HasPrefix(b.MySQL.Version, Version), "MySQL is %s", b.MySQL.Version)
	if b.Group == nil || b.Group.Version == "" {
		require.Contains(t, []string{servers.RedisVersion, servers.ValkeyVersion}, b.Redis.Version)
	}

	var err error
	b.DB, err = b.MySQL.CreateDatabase(t.Context(), b.Name, Password)
	require.NoError(t, err)
	t.Cleanup(func() { _ = b.DB.Close() })
	b.Door = NewProxy(t, b.MySQL.Addr)
	b.Settings = map[string]string{
		"name": b.Name, "max_staleness": "1h", "shards": "4", "memory_mb": "0", "repair": "{every: 24h}",
		"mysql": fmt.Sprintf("{dsn: %q}", b.DSN(b.Door.Addr)), "redis": fmt.Sprintf("{url: %q}", b.Redis.URL()),
	}
	if b.Group != nil {
		b.Settings["redis"] = b.Group.Section()
	}
	if b.Kafka != nil {
		require.Contains(t, []string{servers.KafkaVersion, servers.OldestKafkaVersion}, b.Kafka.Version)
		b.Settings["kafka"] = "{brokers: " + b.BrokerList("PLAINTEXT") + "}"
	}
	return b
}

// NewShop returns a bed with the shop's tables and views.
func NewShop(t testing.TB, size shop.Size, options ...Option) *Bed {
	b := New(t, options...)
	require.NoError(t, shop.Create(t.Context(), b.DB, size))
	_, views, _ := strings.Cut(shop.Config, "\nviews:")
	b.Settings["views"], _, _ = strings.Cut(views, "\nrepair:")
	return b
}

// Sell adds a sales section, with an account that has only the grants that the manual names.
func (b *Bed) Sell(addr, hold string) {
	b.Exec(fmt.Sprintf("CREATE USER IF NOT EXISTS %[1]s_sales IDENTIFIED BY ?; GRANT SELECT, UPDATE ON sales TO %[1]s_sales; "+
		"GRANT SELECT, INSERT, UPDATE ON sale_reservations TO %[1]s_sales", b.Name), Password)
	b.Settings["sales"] = fmt.Sprintf("{dsn: %q, table: sales, reservations: sale_reservations, hold: %s}",
		strings.Replace(b.DSN(addr), ":", "_sales:", 1), hold)
}

// BothLogs runs a test on Kafka, and again without it.
func BothLogs(t *testing.T, test func(t *testing.T, log Option)) {
	t.Run("kafka", func(t *testing.T) { test(t, WithKafka) })
	t.Run("embedded", func(t *testing.T) { test(t, func(*Bed) {}) })
}

// BothLogsWhenFull is BothLogs for a slow test whose subject is not the log. At small sizes it runs only on Kafka.
func BothLogsWhenFull(t *testing.T, test func(t *testing.T, log Option)) {
	if Scale(false, true) {
		BothLogs(t, test)
		return
	}
	test(t, WithKafka)
}

// With returns the bed with one section changed, for a node that differs from the others.
func (b *Bed) With(section, value string) *Bed {
	changed := *b
	changed.Settings = maps.Clone(b.Settings)
	changed.Settings[section] = value
	return &changed
}

// DSN is Freshet's account on a server.
func (b *Bed) DSN(addr string) string {
	return b.Name + ":" + Password + "@tcp(" + addr + ")/" + b.Name
}

// Exec runs statements as root, on a connection that is then dropped with its settings.
func (b *Bed) Exec(statements string, args ...any) {
	b.T.Helper()
	db, err := b.MySQL.Open(b.Name)
	require.NoError(b.T, err)
	defer db.Close()
	_, err = db.ExecContext(context.Background(), statements, args...)
	require.NoError(b.T, err, statements[:min(len(statements), 500)])
}

// Value returns the first column of a query's first row.
func (b *Bed) Value(query string, args ...any) (value string) {
	b.T.Helper()
	require.NoError(b.T, b.DB.QueryRowContext(context.Background(), query, args...).Scan(&value), query)
	return value
}

// HoldCommits keeps commits between the binlog and visibility until release is called.
func (b *Bed) HoldCommits() (release func()) {
	hold, role := "SET GLOBAL rpl_semi_sync_master_wait_point = AFTER_SYNC;", "master"
	if !MariaDB {
		hold, role = "", "source"
		if b.Value("SELECT COUNT(*) FROM information_schema.plugins WHERE plugin_name = "+
			"'rpl_semi_sync_source'") == "0" {
			hold = "INSTALL PLUGIN rpl_semi_sync_source SONAME 'semisync_source.so';"
		}
	}
	b.Exec(hold + fmt.Sprintf("SET GLOBAL rpl_semi_sync_%s_timeout = 60000, GLOBAL rpl_semi_sync_%[1]s_enabled = 1", role))
	release = sync.OnceFunc(func() { b.Exec("SET GLOBAL rpl_semi_sync_" + role + "_enabled = 0") })
	b.T.Cleanup(release)
	return release
}

// Eventually waits until check stops failing, and fails the test with its last error otherwise.
func Eventually(t testing.TB, check func() error) {
	t.Helper()
	deadline := time.Now().Add(Scale(time.Minute, 5*time.Minute))
	for pause := time.Millisecond; ; pause = min(2*pause, 50*time.Millisecond) {
		err := check()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			require.NoError(t, err, "gave up waiting")
		}
		<-time.After(pause)
	}
}

// Until waits for a condition.
func Until(t testing.TB, what string, holds func() bool) {
	t.Helper()
	Eventually(t, func() error {
		if holds() {
			return nil
		}
		return fmt.Errorf("not yet: %s", what)
	})
}
