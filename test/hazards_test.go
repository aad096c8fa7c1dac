package test

import (
	"cmp"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"freshet/internal/shop"
	"freshet/internal/testbed"
)

// effect is the most that a statement may cost the cache.
type effect string

const (
	exact     effect = "applied exactly"
	dropsKey  effect = "key invalidated"
	dropsView effect = "view reset"
	dropsAll  effect = "every view reset"
)

// hazard starts from table t, with rows 1 and 2 under key 1 and row 3 under key 2, all cached.
// $other is another database with its own t, and $db this one.
type hazard struct {
	name, setup, sql string
	effect           effect
	where            where
}

const (
	plainTable = "CREATE TABLE t (id INT PRIMARY KEY, k INT, v INT, body TEXT, j JSON, KEY (k));"
	plainRows  = `INSERT INTO t (id, k, v, body, j) VALUES (1, 1, 10, 'b', JSON_OBJECT('a', 1, 'b', 2, 'pad', REPEAT('z', ` +
		`500))), (2, 1, 20, 'b', NULL), (3, 2, 30, 'b', NULL);`
	parents = "CREATE TABLE p (id INT PRIMARY KEY, n INT); INSERT INTO p (id) VALUES (1), (2), (10), (20), (30);"
)

func foreignKey(column, actions string) string {
	return parents + "ALTER TABLE t ADD FOREIGN KEY (" + column + ") REFERENCES p (id) " + actions
}

var definitionHazards = []hazard{
	{name: "instant add column", sql: "ALTER TABLE t ADD COLUMN w INT NOT NULL DEFAULT 8, ALGORITHM = INSTANT", effect: dropsView},
	{name: "add column first", sql: "ALTER TABLE t ADD COLUMN w INT DEFAULT 8 FIRST; UPDATE t SET v = 11 WHERE id = 1", effect: dropsView},
	{name: "drop column", sql: "ALTER TABLE t DROP COLUMN v", effect: dropsView},
	{name: "rename column", sql: "ALTER TABLE t RENAME COLUMN v TO w", effect: dropsView},
	{name: "change type", sql: "ALTER TABLE t MODIFY v DECIMAL(6,2)", effect: dropsView},
	{name: "change key type", sql: "ALTER TABLE t MODIFY k VARCHAR(5)", effect: dropsView},
	{name: "change primary key", sql: "ALTER TABLE t DROP PRIMARY KEY, ADD PRIMARY KEY (id, v)", effect: dropsView},
	{
		name: "reorder enum", setup: "ALTER TABLE t ADD e ENUM('a','b') DEFAULT 'a'",
		sql: "ALTER TABLE t MODIFY e ENUM('b','a'); UPDATE t SET e = 'b' WHERE id = 1", effect: dropsView,
	},
	{name: "convert charset", sql: "ALTER TABLE t CONVERT TO CHARSET latin1; UPDATE t SET body = 'é'", effect: dropsView},
	{name: "there and back", sql: "ALTER TABLE t DROP v; ALTER TABLE t ADD v INT AFTER k", effect: dropsView},
	{name: "invisible column", sql: "ALTER TABLE t MODIFY v INT INVISIBLE", effect: dropsView},
	{
		name: "write to an invisible column", setup: "ALTER TABLE t ADD secret INT INVISIBLE FIRST",
		sql: "UPDATE t SET secret = 1, v = 11 WHERE id = 1", effect: exact,
	},
	{name: "virtual column that follows the time zone", sql: "SET time_zone = '+08:00'; INSERT INTO t (id, k) VALUES (4, 1)",
		effect: dropsKey,
		setup:  "ALTER TABLE t ADD at TIMESTAMP NULL DEFAULT '2030-01-01 20:00:00'; ALTER TABLE t ADD day DATE AS (DATE(at)) VIRTUAL"},
	{
		name: "functional index", setup: "CREATE INDEX f ON t ((v + 1))", sql: "UPDATE t SET v = 11 WHERE id = 1", effect: exact,
		where: onMySQL,
	},
	{name: "create index", sql: "CREATE INDEX by_v ON t (v)", effect: dropsView},
	{name: "gh-ost", effect: dropsView, sql: `CREATE TABLE _t_gho LIKE t; ALTER TABLE _t_gho ADD w INT DEFAULT 8;
		INSERT INTO _t_gho (id, k, v) SELECT id, k, v FROM t; RENAME /* tool */ TABLE t TO _t_del, _t_gho TO t`},
	{
		name: "gh-ost before its cut-over", effect: exact,
		sql: "CREATE TABLE _t_gho LIKE t; ALTER TABLE _t_gho ADD w INT; INSERT INTO _t_gho (id, k, v) SELECT id, k, 0 FROM t",
	},
	{name: "pt-osc triggers", effect: exact, setup: "CREATE TABLE _t_new LIKE t",
		sql: "CREATE TRIGGER osc AFTER UPDATE ON t FOR EACH ROW REPLACE INTO _t_new (id, k, v) VALUES (NEW.id, NEW.k, 0); " +
			"UPDATE t SET v = 11; DROP TRIGGER osc"},
	{
		name: "swap by alter", setup: "CREATE TABLE u LIKE t", sql: "ALTER TABLE t RENAME TO gone; ALTER TABLE u RENAME TO t",
		effect: dropsView,
	},
	{name: "swap across databases", sql: "RENAME TABLE t TO $other.gone, $other.t TO t", effect: dropsView},
	{name: "truncate", sql: "/* job */ truncate`t`", effect: dropsView},
	{name: "truncate from another database", sql: "USE $other; TRUNCATE $db.t", effect: dropsView},
	{name: "truncate another t", sql: "TRUNCATE $other.t; USE $other; TRUNCATE TABLE t; DROP TABLE t", effect: exact},
	{name: "truncate in a version comment", sql: "-- job\n/*!50100 TRUNCATE t */", effect: dropsView},
	{name: "truncate in a MariaDB comment", sql: "/*M!100100 TRUNCATE t */", effect: dropsView, where: onMariaDB},
	{name: "set statement", sql: "SET STATEMENT lock_wait_timeout = 5 FOR TRUNCATE t", effect: dropsView, where: onMariaDB},
	{name: "drop and create", sql: "DROP TABLE t;" + plainTable + "INSERT INTO t (id, k) VALUES (9, 1)", effect: dropsView},
	{name: "ANSI quotes", sql: `SET sql_mode = 'ANSI_QUOTES'; TRUNCATE "t"`, effect: dropsView},
	{name: "create or replace", sql: "CREATE OR REPLACE TABLE t (id INT PRIMARY KEY, k INT)", effect: dropsView, where: onMariaDB},
	{name: "create as select", sql: "RENAME TABLE t TO u; CREATE TABLE t (PRIMARY KEY (id)) SELECT id, k, 5 v FROM u", effect: dropsView},
	{name: "create another as select", sql: "CREATE TABLE u (PRIMARY KEY (id)) SELECT id, v t FROM t; UPDATE t SET v = 11", effect: exact},
	{
		name: "drop database", effect: dropsAll,
		sql: "DROP DATABASE $db; CREATE DATABASE $db; USE $db; CREATE TABLE calm (id INT PRIMARY KEY);" + plainTable,
	},
	{name: "drop another database", sql: "DROP DATABASE $other", effect: exact},
	{
		name: "truncate partition", setup: "ALTER TABLE t PARTITION BY HASH (id) PARTITIONS 2", sql: "ALTER TABLE t TRUNCATE PARTITION p1",
		effect: dropsView,
	},
	{
		name: "move between partitions", setup: "ALTER TABLE t PARTITION BY HASH (id) PARTITIONS 2",
		sql: "UPDATE t SET id = 4 WHERE id = 1", effect: exact,
	},
	{
		name: "exchange partition", effect: dropsView, setup: "CREATE TABLE u LIKE t; ALTER TABLE u PARTITION BY HASH (id) PARTITIONS 1",
		sql: "ALTER TABLE u EXCHANGE PARTITION p0 WITH TABLE t",
	},
	{name: "maintenance", sql: "ANALYZE TABLE t; OPTIMIZE TABLE t; FLUSH TABLES; FLUSH BINARY LOGS; UPDATE t SET v = 11", effect: exact},
	{name: "objects that only mention it", effect: exact,
		sql: "CREATE VIEW seen AS SELECT * FROM t; CREATE PROCEDURE wipe() DELETE FROM t; CREATE TABLE u (t INT); ALTER TABLE u DROP t, " +
			"ADD x INT; GRANT SELECT ON t TO $db"},
	{
		name: "strange table", sql: "CREATE TABLE u (g GEOMETRY, b BIT(7), c TEXT CHARSET big5); INSERT INTO u VALUES (POINT(1, 1), 3, " +
			"'x')", effect: exact,
	},
	{
		name: "strange MariaDB objects", effect: exact, where: onMariaDB,
		sql: "CREATE TABLE u (c TEXT COMPRESSED); INSERT INTO u VALUES (REPEAT('z', 500)); CREATE SEQUENCE s; DO NEXTVAL(s)",
	},
	{
		name: "system versioning", setup: "ALTER TABLE t ADD SYSTEM VERSIONING",
		sql: "UPDATE t SET v = 11 WHERE id = 1; DELETE FROM t WHERE id = 2", effect: dropsKey, where: onMariaDB,
	},
	{name: "times in MariaDB 5.3's format", effect: dropsView, where: onMariaDB, sql: "UPDATE t SET v = 11 WHERE id = 1",
		setup: "SET GLOBAL mysql56_temporal_format = OFF; ALTER TABLE t ADD old DATETIME(3) DEFAULT '2030-01-02 03:04:05.678' FIRST, " +
			"ALGORITHM = COPY; SET GLOBAL mysql56_temporal_format = ON"},
	{
		name: "unlogged DDL, then a write", sql: "SET sql_log_bin = 0; ALTER TABLE t ADD w INT DEFAULT 8; SET sql_log_bin = 1; " +
			"UPDATE t SET v = 11 WHERE id = 1", effect: dropsView,
	},

	{name: "cascade by the key", setup: foreignKey("k", "ON DELETE CASCADE"), sql: "DELETE FROM p WHERE id = 1", effect: dropsKey},
	{
		name: "cascade of an update by the key", setup: foreignKey("k", "ON UPDATE CASCADE"), sql: "UPDATE p SET id = 5 WHERE id = 1",
		effect: dropsKey,
	},
	{name: "set null by the key", setup: foreignKey("k", "ON DELETE SET NULL"), sql: "DELETE FROM p WHERE id = 1", effect: dropsKey},
	{name: "replace of a parent", setup: foreignKey("k", "ON DELETE CASCADE"), sql: "REPLACE INTO p VALUES (1, 1)", effect: dropsKey},
	{name: "cascade by another column", setup: foreignKey("v", "ON DELETE CASCADE"), sql: "DELETE FROM p WHERE id = 10", effect: dropsView},
	{
		name: "set null by another column", setup: foreignKey("v", "ON UPDATE SET NULL"), sql: "UPDATE p SET id = 11 WHERE id = 10",
		effect: dropsView,
	},
	{
		name: "parent changes that cascade nothing", setup: foreignKey("v", "ON DELETE CASCADE ON UPDATE CASCADE"),
		sql: "UPDATE p SET n = 1; INSERT INTO p VALUES (7, 7)", effect: exact,
	},
	{name: "restricting foreign key", setup: foreignKey("v", ""), sql: "DELETE FROM p WHERE id = 1", effect: exact},
	{name: "cascade from a grandparent", effect: dropsView, sql: "DELETE FROM g",
		setup: foreignKey("k", "ON DELETE CASCADE; CREATE TABLE g (id INT PRIMARY KEY); INSERT INTO g VALUES (1); "+
			"UPDATE p SET n = 1 WHERE id = 1; ALTER TABLE p ADD FOREIGN KEY (n) REFERENCES g (id) ON DELETE CASCADE")},
	{name: "cascade within the table", effect: dropsView, sql: "DELETE FROM t WHERE id = 1",
		setup: "UPDATE t SET v = NULLIF(id - 1, 0); ALTER TABLE t ADD FOREIGN KEY (v) REFERENCES t (id) ON DELETE CASCADE"},
	{name: "cascade from another database", effect: dropsKey, sql: "DELETE FROM $other.t WHERE id = 1",
		setup: "GRANT SELECT ON $other.t TO $db; ALTER TABLE t ADD FOREIGN KEY (k) REFERENCES $other.t (id) ON DELETE CASCADE"},
	{name: "cascade with a minimal image", setup: foreignKey("k", "ON UPDATE CASCADE"),
		sql:    "SET binlog_row_image = MINIMAL; UPDATE p SET id = 5 WHERE id = 1",
		effect: map[bool]effect{false: dropsKey, true: dropsView}[onMySQL9.applies()]}, // which logs the child rows too, without their keys
	{
		name: "cascade from a renamed parent", setup: foreignKey("k", "ON DELETE CASCADE; RENAME TABLE p TO q"),
		sql: "DELETE FROM q WHERE id = 1", effect: dropsKey,
	},

	{name: "statement format", sql: "SET binlog_format = STATEMENT; UPDATE t SET v = 0", effect: dropsAll},
	{name: "statement format behind a trigger", effect: dropsAll, sql: "SET binlog_format = STATEMENT; INSERT INTO u VALUES (1)",
		setup: "CREATE TABLE u (id INT); CREATE TRIGGER hide AFTER INSERT ON u FOR EACH ROW UPDATE t SET v = 0"},
	{name: "statement format behind a function", effect: dropsAll, sql: "SET binlog_format = STATEMENT; SET @v = 5; DO hide(@v)",
		setup: "CREATE FUNCTION hide(n INT) RETURNS INT DETERMINISTIC BEGIN UPDATE t SET v = n; RETURN 1; END"},
	{name: "statement format behind CREATE", effect: dropsAll, where: onMariaDB,
		sql:   "SET binlog_format = STATEMENT; CREATE TABLE u SELECT hide(5) n",
		setup: "CREATE FUNCTION hide(n INT) RETURNS INT DETERMINISTIC BEGIN UPDATE t SET v = n; RETURN 1; END"},
	{name: "mixed format", sql: "SET binlog_format = MIXED; DELETE FROM t WHERE id = 1", effect: dropsAll},
	{name: "image without blobs", sql: "SET binlog_row_image = NOBLOB; UPDATE t SET v = 4 WHERE id = 1", effect: dropsKey},
	{name: "minimal update", sql: "SET binlog_row_image = MINIMAL; UPDATE t SET v = 4 WHERE id = 1", effect: dropsView},
	{name: "minimal update with the key in the primary key", effect: dropsKey,
		setup: "ALTER TABLE t DROP PRIMARY KEY, ADD PRIMARY KEY (k, id)",
		sql:   "SET binlog_row_image = MINIMAL; UPDATE t SET v = 4 WHERE id = 1"},
	{name: "minimal insert", sql: "SET binlog_row_image = MINIMAL; INSERT INTO t (id, k) VALUES (4, 1)", effect: dropsKey},
	{
		name: "minimal insert of a default key", setup: "ALTER TABLE t ALTER k SET DEFAULT 1",
		sql: "SET binlog_row_image = MINIMAL; INSERT INTO t (id) VALUES (4)", effect: dropsView,
	},
	{name: "minimal metadata", effect: dropsView, setup: "ALTER TABLE t ADD e ENUM('2','1'), ADD u BIGINT UNSIGNED",
		sql: "SET GLOBAL binlog_row_metadata = MINIMAL; UPDATE t SET e = '1', u = 18446744073709551614; " +
			"SET GLOBAL binlog_row_metadata = FULL"},
	{
		name: "no metadata", effect: dropsView, where: onMariaDB,
		sql: "SET GLOBAL binlog_row_metadata = NO_LOG; UPDATE t SET v = -7; SET GLOBAL binlog_row_metadata = FULL",
	},
}

const xaUpdate = "XA START 'k'; UPDATE t SET v = 66 WHERE id = 1; XA END 'k';"

var transactionHazards = []hazard{
	{
		name: "several statements", sql: "BEGIN; UPDATE t SET v = 1; UPDATE t SET v = 2; UPDATE t SET k = 2 WHERE id = 1; COMMIT",
		effect: exact,
	},
	{
		name: "replace and upsert", sql: "REPLACE INTO t (id, k) VALUES (1, 1); INSERT INTO t (id, k) VALUES (2, " +
			"1) ON DUPLICATE KEY UPDATE v = 5", effect: exact,
	},
	{
		name: "two tables in one statement", setup: parents, sql: "UPDATE t JOIN p ON p.id = t.v SET t.body = 'joined', p.n = 1",
		effect: exact,
	},
	{
		name: "with the statement's text", sql: "SET /*!80000 binlog_rows_query_log_events */ /*M! binlog_annotate_row_events */ = ON; " +
			"UPDATE t SET v = 1", effect: exact,
	},
	{
		name: "without checksums", sql: "SET GLOBAL binlog_checksum = NONE; UPDATE t SET v = 1; SET GLOBAL binlog_checksum = CRC32; " +
			"UPDATE t SET v = 2", effect: exact,
	},
	{name: "XA commit", sql: xaUpdate + "XA PREPARE 'k'; XA COMMIT 'k'", effect: dropsKey},
	{
		name: "XA with a branch and a format", sql: strings.ReplaceAll(xaUpdate+"XA PREPARE 'k'; XA COMMIT 'k'", "'k'", "'a b', 0x00FF, 7"),
		effect: dropsKey,
	},
	{name: "XA rollback", sql: xaUpdate + "XA PREPARE 'k'; XA ROLLBACK 'k'", effect: exact},
	{name: "XA in one phase", sql: xaUpdate + "XA COMMIT 'k' ONE PHASE", effect: exact},
	{
		name: "XA on another table", setup: parents, sql: "XA START 'k'; DELETE FROM p; XA END 'k'; XA PREPARE 'k'; XA COMMIT 'k'",
		effect: exact,
	},
	{
		name: "XA with a cascade", setup: foreignKey("v", "ON DELETE CASCADE"),
		sql: "XA START 'k'; DELETE FROM p; XA END 'k'; XA PREPARE 'k'; XA COMMIT 'k'", effect: dropsAll,
	},
	{
		name: "savepoint", sql: "BEGIN; UPDATE t SET v = 11 WHERE id = 1; SAVEPOINT s; UPDATE t SET v = 12 WHERE id = 1; ROLLBACK TO s; " +
			"UPDATE t SET v = 21 WHERE id = 2; COMMIT", effect: exact,
	},
	{name: "savepoint with undone rows logged", effect: dropsKey, where: onMariaDB, setup: "CREATE TABLE m (id INT) ENGINE = MyISAM",
		sql: "BEGIN; UPDATE t SET v = 11 WHERE id = 1; SAVEPOINT s; UPDATE t SET v = 12 WHERE id = 1; INSERT INTO m VALUES (1); " +
			"ROLLBACK TO s; COMMIT"},
	{
		name: "logged rollback", effect: dropsKey, where: onMariaDB,
		sql: "BEGIN; UPDATE t SET v = 12 WHERE id = 1; CREATE TEMPORARY TABLE u (id INT); ROLLBACK",
	},
	{
		name: "table without transactions", setup: "CREATE TABLE m (id INT) ENGINE = MyISAM",
		sql: "INSERT INTO m VALUES (1); UPDATE t SET v = 1", effect: exact,
	},
	{
		name: "compressed transaction", effect: exact, where: onMySQL,
		sql: "SET binlog_transaction_compression = ON; UPDATE t SET body = REPEAT('z', 9000); UPDATE t SET v = 1",
	},
	{name: "large compressed transaction", effect: exact, where: onMySQL, setup: "CREATE TABLE u (b BLOB)",
		sql: "SET binlog_transaction_compression = ON; BEGIN; UPDATE t SET v = 1; INSERT INTO u SELECT RANDOM_BYTES(1000) FROM " +
			shop.Numbers(3000) + "; UPDATE t SET v = 2; COMMIT"},
	{
		name: "compressed XA", effect: dropsKey, where: onMySQL,
		sql: "SET binlog_transaction_compression = ON;" + xaUpdate + "XA PREPARE 'k'; XA COMMIT 'k'",
	},
	{name: "compressed events", effect: exact, where: onMariaDB,
		sql: "SET GLOBAL log_bin_compress = ON, GLOBAL log_bin_compress_min_len = 10; UPDATE t SET body = REPEAT('z', 9000); " +
			"SET GLOBAL log_bin_compress = OFF"},
	{name: "compressed DDL", effect: dropsView, where: onMariaDB,
		sql: "SET GLOBAL log_bin_compress = ON, GLOBAL log_bin_compress_min_len = 10; TRUNCATE TABLE t; SET GLOBAL log_bin_compress = OFF"},
	{
		name: "partial JSON", effect: dropsKey, where: onMySQL,
		sql: "SET binlog_row_value_options = PARTIAL_JSON; UPDATE t SET v = 9, j = JSON_SET(j, '$.a', 3, '$.b', 4) WHERE id = 1",
	},
	{
		name: "row larger than a frame", setup: "ALTER TABLE t MODIFY body LONGTEXT",
		sql: "UPDATE t SET body = REPEAT('z', 10000000) WHERE id = 1; UPDATE t SET v = 1 WHERE id = 1", effect: dropsKey,
	},
	{name: "GTIDs of another server", effect: exact, where: onMySQL,
		sql: `SET gtid_next = 'aaaaaaaa-aaaa-aaaa-aaaa-aaaaaaaaaaaa:900'; UPDATE t SET v = 1;
		SET gtid_next = 'aaaaaaaa-aaaa-aaaa-aaaa-aaaaaaaaaaaa:5'; UPDATE t SET v = 2; ` +
			`SET gtid_next = 'aaaaaaaa-aaaa-aaaa-aaaa-aaaaaaaaaaaa:6'; BEGIN; COMMIT`},
	{name: "tagged GTIDs", effect: exact, where: onMySQL84, sql: "SET gtid_next = 'AUTOMATIC:job'; UPDATE t SET v = 1; UPDATE t SET v = 2"},
	{
		name: "GTID domains and jumps", effect: exact, where: onMariaDB,
		sql: "SET gtid_domain_id = 7; UPDATE t SET v = 1; SET gtid_seq_no = 100000, server_id = 9; UPDATE t SET v = 2",
	},
}

func TestDefinitionHazards(t *testing.T) { runHazards(t, definitionHazards) }

func TestTransactionHazards(t *testing.T) { runHazards(t, transactionHazards) }

var hazardQueries = map[string]string{
	"t/1": "SELECT * FROM t WHERE k = 1 ORDER BY id DESC", "t/2": "SELECT * FROM t WHERE k = 2 ORDER BY id DESC",
	"t/5": "SELECT * FROM t WHERE k = 5 ORDER BY id DESC",
	"g/1": "SELECT * FROM t WHERE k = 1 ORDER BY id", "g/5": "SELECT * FROM t WHERE k = 5 ORDER BY id",
	"calm/1": "SELECT * FROM calm WHERE id = 1",
}

func hazardBed(t *testing.T, options ...testbed.Option) *testbed.Bed {
	b := testbed.New(t, options...)
	b.Exec(plainTable + plainRows + "CREATE TABLE calm (id INT PRIMARY KEY)")
	b.Settings["views"] = "{t: {kind: list, table: t, key: k, order_by: id}, g: {kind: group, table: t, key: k, bloom: true}, calm: " +
		"{kind: group, table: calm, key: id}}"
	return b
}

func cacheAll(n *testbed.Node) {
	n.T.Helper()
	n.Sync()
	for path, query := range hazardQueries {
		n.Converged(path, query)
	}
}

// observe requires right answers at once, and returns what they cost.
func observe(n *testbed.Node) effect {
	n.T.Helper()
	n.Sync()
	hits := map[string]bool{}
	for path, query := range hazardQueries {
		hits[path] = n.Right(path, query).Hit()
	}
	switch {
	case !hits["calm/1"]:
		return dropsAll
	case !hits["t/2"]:
		return dropsView
	case !hits["t/1"]:
		return dropsKey
	}
	return exact
}

func stillFollows(n *testbed.Node) {
	n.T.Helper()
	cacheAll(n)
	n.Exec("SET foreign_key_checks = 0; INSERT INTO t (id, k) VALUES (?, 1)", 1e6+lastOrder.Add(1))
	require.Equal(n.T, exact, observe(n))
}

// runHazards gives each case a new schema under one running Freshet, which must never need a restart.
func runHazards(t *testing.T, hazards []hazard) {
	b := hazardBed(t)
	n := b.Start()
	names := strings.NewReplacer("$db", b.Name, "$other", b.Name+"_other")
	for _, h := range hazards {
		if !h.where.applies() {
			continue
		}
		t.Run(h.name+": "+string(h.effect), func(t *testing.T) {
			defer func(outer testing.TB) { b.T = outer }(b.T)
			b.T = t
			b.Exec(names.Replace(`SET foreign_key_checks = 0; DROP DATABASE IF EXISTS $other; DROP DATABASE $db; SET foreign_key_checks = 1;
				CREATE DATABASE $other; USE $other;` + plainTable + plainRows +
				"CREATE DATABASE $db; USE $db; CREATE TABLE calm (id INT PRIMARY KEY);" +
				plainTable + plainRows + cmp.Or(h.setup, "DO 0")))
			cacheAll(n)
			b.Exec(names.Replace(h.sql))
			assert.Equal(t, h.effect, observe(n))
			cacheAll(n)
		})
	}
	b.Exec("DROP TABLE t;" + plainTable)
	stillFollows(n)
	assert.InDelta(t, 1, n.Metric("freshet_binlog_connections_total"), 0, "the stream never stopped")
	assert.Zero(t, n.Metric("freshet_drifted_lists_total"))
}

func TestColumnTypesThatChangeWithNoWrite(t *testing.T) {
	b := hazardBed(t)
	if err := exec(b, "ALTER TABLE t ADD age INT AS (YEAR(CURDATE()) - v) VIRTUAL"); !testbed.MariaDB {
		require.ErrorContains(t, err, "disallowed function", "MySQL has no such columns")
		return
	}
	b.Settings["views"] = `{all: {kind: group, table: t, key: k}, some: {kind: group, table: t, key: k, columns: [v]},
 sum: {kind: query, sql: "SELECT SUM(age) s FROM t WHERE k = :key", depends_on: {t: k}}}`
	found := findings(b)
	require.Len(t, found, 2)
	for i, subject := range []string{"view all", "view sum"} {
		assert.Equal(t, []any{
			subject, "column " + b.Name + ".t.age is computed anew each time that it is read", true,
		}, []any{found[i].Subject, found[i].Cause, found[i].Fatal})
	}
}

func TestStatementFormatRaisesAnAlarm(t *testing.T) {
	n := hazardBed(t).Start()
	n.Exec("SET binlog_format = STATEMENT; UPDATE t SET v = 0")
	stillFollows(n)
	assert.Contains(t, n.Log(), "logged as a statement")
	assert.InDelta(t, 1, n.Metric(`freshet_view_resets_total{reason="statement format",view="t"}`), 0)
}

func TestForeignKeyAddedLater(t *testing.T) {
	n := hazardBed(t).Start()
	cacheAll(n)
	n.Exec(foreignKey("k", "ON DELETE CASCADE ON UPDATE CASCADE"))
	cacheAll(n)
	n.Exec("UPDATE p SET id = 5 WHERE id = 1")
	assert.Equal(t, dropsKey, observe(n))
}

func TestViewWhoseTableGoesAway(t *testing.T) {
	n := hazardBed(t).Start()
	for _, c := range []struct{ breaks, reason, mends string }{
		{"RENAME TABLE t TO u", "t does not exist", "RENAME TABLE u TO t"},
		{"ALTER TABLE t RENAME COLUMN k TO key2", "has no column k", "ALTER TABLE t RENAME COLUMN key2 TO k"},
		{"ALTER TABLE t DROP PRIMARY KEY", "has no primary key", "ALTER TABLE t ADD PRIMARY KEY (id)"},
		{`SET sql_mode = 'ANSI_QUOTES'; DROP TABLE "t"`, "t does not exist", plainTable + plainRows},
	} {
		cacheAll(n)
		n.Exec(c.breaks)
		n.Sync()
		reply := n.Ask("t/1", "Cache-Control", "stale-if-error=600")
		assert.Equal(t, http.StatusServiceUnavailable, reply.Status)
		assert.Contains(t, reply.Body, c.reason)
		assert.True(t, n.Ready().Get("calm/1").Hit(), "the other views go on")
		n.Exec(c.mends)
		stillFollows(n)
	}
}

func TestUnloggedDefinitionOnAnIdleSource(t *testing.T) {
	n := hazardBed(t).Start()
	cacheAll(n)
	n.Exec("SET sql_log_bin = 0; ALTER TABLE t ADD w INT DEFAULT 8")
	n.Right("t/7", "SELECT * FROM t WHERE k = 7")
	stillFollows(n)
}

func TestDefinitionsUnderLoad(t *testing.T) {
	testbed.BothLogs(t, func(t *testing.T, log testbed.Option) {
		b := hazardBed(t, log)
		n := b.Start()
		if b.Kafka != nil {
			n = b.Start("api") // which learns of each change by itself
		}
		stopWrites := background(t, 2, func(writer int) error {
			// The table is missing at times.
			_ = exec(b, "INSERT INTO t (id, k, v) VALUES (?, 1, 0) ON DUPLICATE KEY UPDATE v = v + 1", 10+writer)
			return nil
		})
		stopReads := background(t, 2, func(int) error {
			reply, err := n.Try(http.MethodGet, n.API+"/v1/views/t/1", "")
			if err == nil && reply.Status != http.StatusOK && reply.Status != http.StatusServiceUnavailable {
				err = fmt.Errorf("%d %s", reply.Status, reply.Body)
			}
			return err
		})
		for round := range testbed.Scale(3, 20) {
			for _, statement := range []string{
				"ALTER TABLE t ADD w%d INT DEFAULT 8, ALGORITHM = INSTANT",
				"CREATE TABLE _t_gho LIKE t; ALTER TABLE _t_gho DROP w%d; INSERT INTO _t_gho (id, k) SELECT id, k FROM t; " +
					"RENAME TABLE t TO _t_del, _t_gho TO t; DROP TABLE _t_del",
				"TRUNCATE t /* %d */", "DROP TABLE t /* %d */;" + plainTable,
			} {
				b.Exec(fmt.Sprintf(statement, round))
				testbed.Until(t, "a strong read has the new columns", func() bool {
					reply := n.Ask("t/1?consistency=strong")
					if reply.Status == http.StatusOK && len(reply.Rows) > 0 {
						require.Equal(t, strings.HasPrefix(statement, "ALTER"), strings.Contains(string(reply.Rows[0]), `"w`), reply.Body)
					}
					return len(reply.Rows) > 0
				})
			}
		}
		stopWrites()
		stopReads()
		observe(n)
		stillFollows(n)
	})
}

func TestXAWhileReadsAndRestartsIntervene(t *testing.T) {
	testbed.BothLogs(t, func(t *testing.T, log testbed.Option) {
		b := hazardBed(t, log)
		n := b.Start()
		for value, c := range []struct {
			outcome string
			restart bool
			effect  effect
		}{{"COMMIT", false, dropsKey}, {"ROLLBACK", true, exact}, {"COMMIT", true, dropsAll}} {
			b.Exec(fmt.Sprintf("XA START 'k'; UPDATE t SET v = %d WHERE id = 1; XA END 'k'; XA PREPARE 'k'", value))
			cacheAll(n)
			if c.restart {
				n.Stop()
				n = b.Start()
				cacheAll(n)
			}
			testbed.Eventually(t, func() error { return exec(b, "XA "+c.outcome+" 'k'") }) // once its session has let go
			assert.Equal(t, c.effect, observe(n))
		}
		stillFollows(n)
	})
}
