package test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"freshet/internal/testbed"
)

const (
	// The shared server's mysql schema outlives each case, so the table is named after the bed.
	ownTable    = "DROP TABLE IF EXISTS mysql.rds_$db; CREATE TABLE mysql.rds_$db (id INT PRIMARY KEY, value BIGINT);"
	asStatement = "SET binlog_format = STATEMENT;"
	heartbeat   = "INSERT INTO mysql.rds_$db(id, value) values (1,1700000000000) ON DUPLICATE KEY UPDATE value = 1700000000000"
	timeLimited = "SET STATEMENT max_statement_time=60 FOR "
)

var housekeepingHazards = []hazard{
	{name: "heartbeat", setup: ownTable, sql: asStatement + heartbeat, effect: exact},
	{name: "writes through the default database", setup: ownTable, effect: exact, sql: asStatement + `USE mysql;
		REPLACE INTO rds_$db VALUES (1, UNIX_TIMESTAMP()); /* agent */ update rds_$db set value = value + 1; ` +
		`DELETE FROM rds_$db where id = 1`},
	{name: "heartbeat beside row changes", setup: ownTable, effect: exact, sql: "UPDATE t SET v = 1;" + asStatement + heartbeat},
	{name: "stored function in a heartbeat", effect: dropsAll, sql: asStatement + "INSERT INTO mysql.rds_$db VALUES (1, hide(5))",
		setup: ownTable + "CREATE FUNCTION hide(n INT) RETURNS INT DETERMINISTIC BEGIN UPDATE t SET v = n; RETURN 1; END"},
	{name: "join to a user's table", setup: ownTable + heartbeat, effect: dropsAll,
		sql: asStatement + "USE mysql; UPDATE rds_$db JOIN $db.t USING (id) SET v = 0"},
	{name: "user's table from the mysql schema", sql: asStatement + "USE mysql; DELETE FROM $db.t WHERE id = 1", effect: dropsAll},
	{name: "definition that only says select", sql: "CREATE TABLE u (input ENUM('select', 'radio'), place POINT)", effect: exact},
	{name: "wrapped housekeeping", setup: ownTable, effect: exact, where: onMariaDB,
		sql: asStatement + timeLimited + heartbeat + ";" + timeLimited + "flush table;" + timeLimited + "GRANT SELECT ON t TO $db"},
	{name: "wrapped definition of another table", sql: timeLimited + "CREATE TABLE u LIKE t", effect: exact, where: onMariaDB},
	{name: "wrapped definition", sql: timeLimited + "ALTER TABLE t ADD w INT DEFAULT 8", effect: dropsView, where: onMariaDB},
	{name: "wrapped write", sql: asStatement + timeLimited + "UPDATE t SET v = 0", effect: dropsAll, where: onMariaDB},
	{name: "analyzed write", sql: asStatement + "ANALYZE UPDATE t SET v = 0", effect: dropsAll, where: onMariaDB},
}

func TestHousekeepingHazards(t *testing.T) { runHazards(t, housekeepingHazards) }

func TestViewOfATableInTheServersSchema(t *testing.T) {
	b := testbed.New(t)
	table := "mysql.rds_" + b.Name
	b.Exec("CREATE TABLE " + table + " (id INT PRIMARY KEY, value INT); GRANT SELECT ON " + table + " TO " + b.Name)
	b.Settings["views"] = "{beats: {kind: group, table: " + table + ", key: id}}"
	n := b.Start()
	n.Sync()
	n.Converged("beats/1", "SELECT * FROM "+table)
	b.Exec(asStatement + "INSERT INTO " + table + " VALUES (1, 2)")
	assert.Len(t, n.Get("beats/1?consistency=strong").Rows, 1)
}
