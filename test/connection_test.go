package test

import (
	"fmt"
	"log/slog"
	"net/http"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"
	"github.com/go-mysql-org/go-mysql/replication"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"freshet/internal/shop"
	"freshet/internal/testbed"
)

func TestCutsInsideATransaction(t *testing.T) {
	t.Parallel()
	b := hazardBed(t, testbed.WithKafka)
	b.Exec("INSERT INTO t (id, k, v, body) SELECT 1000 + n, 10 + n % 2000, 0, REPEAT('x', 100) FROM " + shop.Numbers(50_000))
	api, ingest := b.Launch("api", "projector"), b.Spawn("run", "--roles", "ingest")
	for _, kill := range []bool{false, true} {
		cacheAll(api.Ready())
		api.Converged("t/11", "SELECT * FROM t WHERE k = 11 ORDER BY id DESC LIMIT 20")
		connections := ingest.Metric("freshet_binlog_connections_total")
		cut := b.Door.CutAfter(2 << 20)
		compression := testbed.Flavored(fmt.Sprintf("SET binlog_transaction_compression = %t;", kill), "")
		b.Exec(compression + "UPDATE t SET body = HEX(RANDOM_BYTES(100)) WHERE k <> 2")
		testbed.Until(t, "the first cut", cut)
		testbed.Until(t, "the second cut", b.Door.CutAfter(3<<20))
		if kill {
			ingest.Process.Stop(syscall.SIGKILL)
			require.NoError(t, ingest.Process.Start(t.Context()))
		}
		assert.Equal(t, dropsKey, observe(api))
		api.Right("t/11", "SELECT * FROM t WHERE k = 11 ORDER BY id DESC LIMIT 20")
		assert.True(t, kill || ingest.Metric("freshet_binlog_connections_total") >= connections+2)
	}
	stillFollows(api)
}

func TestHalfOpenLink(t *testing.T) {
	b := hazardBed(t)
	b.Settings["max_staleness"], b.Settings["loads"] = "1s", "{timeout: 1s}"
	n := b.Start()
	cacheAll(n)
	for idle := time.Now(); time.Since(idle) < 7*time.Second; { // past the limit on silence
		require.True(t, n.Get("t/1").Hit())
		n.Sync()
	}
	require.InDelta(t, 1, n.Metric("freshet_binlog_connections_total"), 0, "an idle source causes no reconnect")

	thaw := b.Door.Freeze()
	b.Exec("UPDATE t SET v = 11")
	testbed.Until(t, "the old entry is no longer served", func() bool { return n.Ask("t/1").Status == http.StatusServiceUnavailable })
	testbed.Until(t, "ingest has noticed", func() bool {
		reply, err := n.Try(http.MethodGet, n.Admin+"/readyz", "")
		return err == nil && strings.Contains(reply.Body, "ingest")
	})
	assert.Greater(t, n.Metric(`freshet_lag_seconds{shard="0"}`), 1.0)
	thaw() // the attempts made meanwhile stay frozen in their handshakes
	n.Ready()
	stillFollows(n)
}

func TestServerIDClash(t *testing.T) {
	t.Parallel()
	b := hazardBed(t, testbed.OwnMySQL())
	n := b.Start()
	cacheAll(n)
	id := b.Select(testbed.Flavored("SHOW REPLICAS", "SHOW SLAVE HOSTS"))[0][testbed.Flavored("Server_Id", "Server_id")]
	settings := replication.BinlogSyncerConfig{
		Flavor: testbed.Flavored("mysql", "mariadb"), Host: b.MySQL.Addr, User: "root", DisableRetrySync: true,
		Logger: slog.New(slog.DiscardHandler),
	}
	_, err := fmt.Sscan(fmt.Sprint(id), &settings.ServerID)
	require.NoError(t, err)
	twin := replication.NewBinlogSyncer(settings)
	defer twin.Close()
	from, err := mysql.ParseGTIDSet(settings.Flavor, b.Value("SELECT @@global."+testbed.GTIDVariable()))
	require.NoError(t, err)
	events, err := twin.StartSyncGTID(from)
	require.NoError(t, err)
	_, err = events.GetEvent(t.Context())
	require.NoError(t, err)

	b.Exec("UPDATE t SET v = 11")
	assert.Equal(t, exact, observe(n), "it is not taken for a purge")
	if testbed.MariaDB { // MySQL lets both run
		assert.Contains(t, n.Log(), "another replica took Freshet's server id")
	}
}

func purge(b *testbed.Bed) {
	b.Exec("FLUSH BINARY LOGS")
	testbed.Until(b.T, "only one binlog is left", func() bool {
		files := b.Select("SHOW BINARY LOGS")
		b.Exec("PURGE BINARY LOGS TO '" + strings.Trim(fmt.Sprint(files[len(files)-1]["Log_name"]), "{}") + "'")
		return len(files) == 1
	})
}

func TestPurgedBinlog(t *testing.T) {
	t.Parallel()
	testbed.BothLogs(t, func(t *testing.T, log testbed.Option) {
		b := hazardBed(t, log, testbed.OwnMySQL())
		n := b.Start()
		cacheAll(n)
		b.Exec(parents)
		b.Sync()
		n.Stop()
		purge(b)
		n = b.Start()
		assert.Equal(t, exact, observe(n), "writes to other tables move the checkpoint too")

		n.Stop()
		b.Exec("UPDATE t SET v = 11")
		purge(b)
		n = b.Start()
		assert.Equal(t, dropsAll, observe(n))
		assert.Contains(t, n.Log(), "empties the cache")
		stillFollows(n)
		if !testbed.MariaDB {
			b.Exec("SET sql_log_bin = 0; UPDATE t SET v = 12; SET GLOBAL gtid_purged = '+aaaaaaaa-aaaa-aaaa-aaaa-aaaaaaaaaaaa:1-1000'")
			assert.Equal(t, dropsAll, observe(n), "transactions that were never in this binlog")
			stillFollows(n)
		}
	})
}

func TestResetBinlogStopsIngestUntilTheGenerationIsRaised(t *testing.T) {
	t.Parallel()
	b := hazardBed(t, testbed.WithKafka, testbed.OwnMySQL())
	n := b.Start()
	cacheAll(n)
	reset := "RESET MASTER"
	if onMySQL84.applies() {
		reset = "RESET BINARY LOGS AND GTIDS"
	}
	b.Exec(reset + "; UPDATE t SET v = 11")
	testbed.Until(t, "the fix is logged", func() bool { return strings.Contains(n.Log(), "set `generation: 1`") })
	testbed.Until(t, "the cache is passed by", func() bool { return n.Get("t/1").Cache() == "fwd=bypass" })
	n.Stop()
	b.Exec(strings.Repeat("UPDATE t SET v = v + 1;", 1000) + "DO 0") // past the old position again
	n = b.Launch()
	testbed.Until(t, "it still refuses", func() bool { return strings.Contains(n.Log(), "set `generation: 1`") })
	n.Right("t/1", hazardQueries["t/1"])
	n.Stop()
	b.Settings["generation"] = "1"
	stillFollows(b.Start())
}

func TestMySQLRestart(t *testing.T) {
	t.Parallel()
	testbed.BothLogs(t, func(t *testing.T, log testbed.Option) {
		b := hazardBed(t, log, testbed.OwnMySQL("--sync-binlog=1", "--innodb-flush-log-at-trx-commit=1"))
		n := b.Start()
		cacheAll(n)
		token := n.Get("t/1").Token
		b.MySQL.Stop(syscall.SIGKILL)
		testbed.Until(t, "the outage is reported", func() bool { return strings.Contains(n.Log(), "check that MySQL is running") })
		require.NoError(t, b.MySQL.Start(t.Context()))
		b.Exec("UPDATE t SET v = 11")
		assert.Equal(t, dropsAll, observe(n.Ready()))
		stillFollows(n)
		assert.Equal(t, "fwd=bypass", n.Right("t/1?token="+token, hazardQueries["t/1"]).Cache(), "a token of another timeline")
	})
}

func TestFailoverBehindOneAddress(t *testing.T) {
	t.Parallel()
	for name, lost := range map[string]string{
		"complete": "DO 0", "with lost transactions": strings.Repeat("UPDATE t SET v = v + 1;", 5) + "DO 0",
	} {
		t.Run(name, func(t *testing.T) {
			b := hazardBed(t, testbed.WithKafka, testbed.OwnMySQL())
			promoted := b.Replicate()
			n := b.Start()
			b.Exec(strings.Repeat("UPDATE t SET v = v + 1;", 1000) + "DO 0")
			b.AwaitReplica(promoted.MySQL)
			promoted.Exec("STOP REPLICA")
			b.Exec(lost)
			cacheAll(n)

			b.Door.Retarget(promoted.MySQL.Addr) // the old source lives on, and so do the links to it
			promoted.Exec("UPDATE t SET v = -1 WHERE id = 1")
			n.Bed = promoted
			assert.Equal(t, dropsAll, observe(n))
			stillFollows(n)
		})
	}
}

func TestStrongReadsFollowASwitchoverAtOnce(t *testing.T) {
	t.Parallel()
	b := hazardBed(t, testbed.OwnMySQL())
	promoted, n := b.Replicate(), b.Start()
	cacheAll(n)
	promoted.Exec("STOP REPLICA")
	b.Exec("SET GLOBAL read_only = ON")
	n.Right("t/1?consistency=strong", hazardQueries["t/1"])

	b.Door.Retarget(promoted.MySQL.Addr)
	promoted.Exec("UPDATE t SET v = -1 WHERE id = 1")
	n.Bed = promoted
	n.Right("t/1?consistency=strong", hazardQueries["t/1"])
}

func TestReadingFromAReplica(t *testing.T) {
	primary := hazardBed(t, testbed.OwnMySQL())
	b := primary.Replicate()
	b.Door.Retarget(b.MySQL.Addr)
	_, stderr, status := b.Run("run")
	assert.Equal(t, 1, status)
	assert.Contains(t, stderr, "set mysql.primary_dsn")

	b.Settings["mysql"] = fmt.Sprintf("{dsn: %q, primary_dsn: %q}", b.DSN(b.Door.Addr), b.DSN(primary.MySQL.Addr))
	b.Settings["max_staleness"], b.Settings["loads"] = "2s", "{timeout: 1s}"
	n := b.Start()
	n.Bed = primary
	n.Converged("t/1", hazardQueries["t/1"])
	selects := b.Door.Selects()
	for range 20 {
		primary.Exec("UPDATE t SET v = v + 1")
		n.Right("t/1?consistency=strong", hazardQueries["t/1"])
	}
	assert.LessOrEqual(t, b.Door.Selects(), selects+5)

	b.Exec("STOP REPLICA SQL_THREAD; SET GLOBAL read_only = ON")
	primary.Exec("UPDATE t SET v = 0")
	assert.Equal(t, http.StatusServiceUnavailable, n.Ask("t/1?consistency=strong").Status)
	testbed.Until(t, "a replica that lags is not served", func() bool { return n.Ask("t/1").Status == http.StatusServiceUnavailable })
	b.Exec("START REPLICA")
	n.Converged("t/1", hazardQueries["t/1"])
}

func TestTLSToMySQL(t *testing.T) {
	t.Parallel()
	trusted, stranger := testbed.NewCertificate(t), testbed.NewCertificate(t)
	b := hazardBed(t, testbed.OwnMySQL("--ssl-cert="+trusted.Cert, "--ssl-key="+trusted.Key, "--ssl-ca="+trusted.Cert))
	b.Exec("ALTER USER " + b.Name + " REQUIRE SSL")
	section := func(tls string) string { return fmt.Sprintf("{dsn: %q, %s}", b.DSN(b.Door.Addr), tls) }
	for tls, says := range map[string]string{
		"": "requires TLS", "tls: {ca: " + stranger.Cert + "}": "set mysql.tls.ca",
		"tls: {ca: " + trusted.Cert + ", server_name: elsewhere}": "mysql.tls.server_name",
	} {
		b.Settings["mysql"] = section(tls)
		_, stderr, status := b.Run("run")
		assert.Equal(t, 1, status)
		assert.Contains(t, stderr, says)
	}
	b.Settings["mysql"] = section("tls: {ca: " + trusted.Cert + "}")
	stillFollows(b.Start())
}
