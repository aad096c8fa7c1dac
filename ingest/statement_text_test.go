package ingest

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestUnwrapFindsTheStatementThatRuns(t *testing.T) {
	for text, inner := range map[string]string{
		"SET STATEMENT max_statement_time=60 FOR flush table":                    "flush table",
		"/* job */ set statement a = 1.5, `b`='x FOR GRANT' for\nDELETE FROM t":  "DELETE FROM t",
		"SET STATEMENT a=1 FOR SET STATEMENT b=DEFAULT FOR /* why */ TRUNCATE t": "TRUNCATE t",
		"/*M!100102 SET STATEMENT a=1 FOR */ TRUNCATE t":                         "TRUNCATE t",
		"SET STATEMENT sql_mode='' FOR INSERT INTO t SELECT * FROM u FOR UPDATE": "INSERT INTO t SELECT * FROM u FOR UPDATE",
	} {
		assert.Equal(t, inner, withoutLeadingComments(unwrap(text)))
	}
	for _, text := range []string{
		"SET STATEMENT a=1 /* FOR FLUSH */ FOR DELETE FROM t",
		"SET STATEMENT a=waitfor FLUSH",
		"UPDATE t SET note = 'SET STATEMENT max_statement_time=60 FOR FLUSH' WHERE id=1",
	} {
		assert.Equal(t, text, unwrap(text))
	}
}

func TestStatementsOfHostedServersAreUnderstood(t *testing.T) {
	for _, text := range []string{
		"INSERT INTO mysql.rds_sysinfo(name, value) values ('innodb_txn_key','Tue Jan 05 06:26:02 UTC 2027')",
		"SET STATEMENT max_statement_time=60 FOR DELETE FROM mysql.rds_monitor where name = 'innodb_txn_key'",
		"UPDATE mysql.rds_configuration SET value = NAME_CONST('hours',_latin1'24' COLLATE 'latin1_swedish_ci') WHERE name = 'retention'",
		"UPDATE mysql.rds_replication_status SET called_by_user = NAME_CONST('who',_utf8mb3'admin' COLLATE 'utf8mb3_general_ci')",
		"INSERT INTO `mysql`.`heartbeat` (id, master_time) VALUES (1, UTC_TIMESTAMP(6)) ON DUPLICATE KEY UPDATE master_time = NOW(6)",
		"/* internal */ INSERT INTO mysql.ha_health_check (id, type) VALUES (1700000000000, 'm') ON DUPLICATE KEY UPDATE id = 1",
	} {
		tables, complete := tablesOfWrite(unwrap(text))
		if assert.True(t, complete, text) && assert.Len(t, tables, 1, text) {
			assert.Equal(t, "mysql", tables[0].Schema.O, text)
		}
	}
}

func TestTablesOfWrite(t *testing.T) {
	const unknown = "?"
	for text, want := range map[string]string{
		"INSERT INTO mysql.a(id, value) values (1,17) ON DUPLICATE KEY UPDATE value = VALUES(value)": "mysql.a",
		"REPLACE a SET at = NOW(6) - INTERVAL 1 DAY, host = @@hostname":                              ".a",
		"DELETE FROM mysql.a WHERE id < (SELECT MAX(id) FROM b) LIMIT 5":                             "mysql.a .b",
		"UPDATE mysql.a JOIN shop.t USING (id) SET v = 1":                                            "mysql.a shop.t",
		"UPDATE mysql.a /*!50100 , shop.t */ SET v = 1":                                              "mysql.a shop.t",
		"UPDATE mysql.a /*M! , shop.t */ SET v = 1":                                                  unknown,
		"INSERT INTO mysql.a VALUES (hide())":                                                        unknown,
		"INSERT INTO mysql.a VALUES (shop.now())":                                                    unknown,
		"INSERT INTO mysql.a VALUES (1) ON DUPLICATE KEY UPDATE v = IF(1, hide(), 0)":                unknown,
		"DELETE FROM mysql.a ORDER BY hide()":                                                        unknown,
		`INSERT INTO mysql.a VALUES ('\', hide()) -- ')`:                                             unknown,
		"SELECT mysql.hide()": unknown,
	} {
		tables, complete := tablesOfWrite(text)
		var names []string
		for _, table := range tables {
			names = append(names, table.Schema.O+"."+table.Name.O)
		}
		if !complete {
			names = []string{unknown}
		}
		assert.ElementsMatch(t, strings.Fields(want), names, text)
	}
}

func TestMayRunSelect(t *testing.T) {
	for text, want := range map[string]bool{
		"CREATE TABLE u (input ENUM('select', 'radio'), place POINT)": false,
		"CREATE INDEX i ON u (`select`) /* for the slow select */":    false,
		`CREATE TABLE u (a INT COMMENT 'it\'s for select')`:           false,
		"CREATE TABLE u SELECT hide()":                                true,
		"CREATE TABLE u /* it's */ SELECT hide(), 'a'":                true,
		"CREATE TABLE u /*!50100SELECT hide() */":                     true,
		`CREATE TABLE u (p POINT COMMENT '\'') SELECT hide(), 'a'`:    true,
	} {
		assert.Equal(t, want, mayRunSelect(text), text)
	}
}
