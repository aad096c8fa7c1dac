package test

import (
	"encoding/json"
	"fmt"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"

	"freshet/internal/shop"
	"freshet/internal/testbed"
	"freshet/internal/view"
)

// Keys that are loaded together are read as one range, unless some have too many rows for that.
func TestKeysLoadedTogetherCompareAsTheyDoAlone(t *testing.T) {
	b, random := testbed.New(t), testbed.Random(t, 1)
	b.Exec(`CREATE TABLE t (id INT PRIMARY KEY, number BIGINT, name VARCHAR(9) COLLATE utf8mb4_general_ci, bytes VARBINARY(9), at INT,
		KEY (number, at), KEY (name, at), KEY (bytes, at));
		INSERT INTO t SELECT n, k, CONCAT(ELT(1 + n % 3, 'e', 'É', 'E'), k, REPEAT(' ', n % 2)), LPAD(k, 3, 'a'), NULLIF(n % 7, 0)
		FROM (SELECT n, IF(n > 300, -1, FLOOR(SQRT(n)) - 1) k FROM ` + shop.Numbers(1500) + ") keyed")
	for _, key := range []struct{ column, sql string }{{"number", "%s"}, {"name", "'%s'"}, {"bytes", "FROM_BASE64('%s')"}} {
		for kind, order := range map[string]string{"list, order_by: at, keep: 9": "at DESC, id DESC LIMIT 9", "group": "id"} {
			b.Settings["views"] = fmt.Sprintf("{t: {table: t, key: %s, kind: %s}}", key.column, kind)
			clients := b.Open()
			bindings, err := clients.Catalog.Refresh(t.Context())
			require.NoError(t, err)
			v := bindings.Views["t"]
			for round := range 6 {
				var requests []view.Request
				for i := range 2 + random.IntN(6) {
					number := random.IntN(20)
					if round == 4 && i == 0 {
						number = -1 // which has most of the rows
					}
					text := map[string]string{
						"number": "0" + strconv.Itoa(max(0, number)), "name": fmt.Sprint("é", number),
						"bytes": b.Value("SELECT TO_BASE64(LPAD(?, 3, 'a'))", number),
					}[key.column]
					if key.column == "number" && number < 0 {
						text = "-1"
					}
					parsed, err := v.ParseKey(text)
					require.NoError(t, err)
					requests = append(requests, view.Request{Key: parsed, Page: v.Window()})
				}
				loaded, err := v.Load(t.Context(), clients.Source, requests, func(int) bool { return true })
				require.NoError(t, err)
				for i, request := range requests {
					var rows []json.RawMessage
					for _, row := range loaded[i].Rows.Rows {
						rows = append(rows, json.RawMessage(row.JSON()))
					}
					from := " FROM t WHERE " + key.column + " = " + fmt.Sprintf(key.sql, request.Key.Text)
					require.NoError(t, testbed.Differs(b.Select("SELECT *"+from+" ORDER BY "+order), rows), from)
					require.Equal(t, b.Value("SELECT COUNT(*)"+from) == strconv.Itoa(len(rows)), loaded[i].Complete, from)
				}
			}
		}
	}
}

func TestLoadsUseTheIndexUnderOldStatistics(t *testing.T) {
	b := testbed.New(t, testbed.OwnMySQL())
	b.Exec("CREATE TABLE t (id INT PRIMARY KEY, k INT, at INT, note TEXT, KEY (k, at)) STATS_AUTO_RECALC = 0; INSERT INTO t SELECT n, " +
		"n % 100, n, 'x' FROM " + shop.Numbers(15_000))
	b.Exec("UPDATE mysql.innodb_table_stats SET n_rows = 1, clustered_index_size = 1 WHERE database_name = DATABASE(); FLUSH TABLES t")
	b.Settings["views"] = "{t: {kind: list, table: t, key: k, order_by: at}}"
	n := b.Start()
	scanned := func() (rows int) {
		rows, _ = strconv.Atoi(b.Value("SELECT variable_value FROM " + testbed.Flavored("performance_schema", "information_schema") +
			".global_status WHERE variable_name = 'Handler_read_rnd_next'"))
		return rows
	}
	before := scanned()
	n.Get("t/1")
	require.Len(t, batch(n, "t/batch", `{"keys":[2,3,4,5,6,7,8,9]}`).Results, 8)
	require.Less(t, scanned()-before, 15_000)

	b.Exec("SET sql_log_bin = 0; ALTER TABLE t DROP INDEX k")
	n.Right("t/10", "SELECT * FROM t WHERE k = 10 ORDER BY at DESC LIMIT 20")
}
