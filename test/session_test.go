package test

import (
	"fmt"
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"freshet/internal/testbed"
)

// TestNoSettingChangesAnAnswer holds answers against those of a stock server and a bare DSN.
func TestNoSettingChangesAnAnswer(t *testing.T) {
	t.Parallel()
	b := testbed.New(t, testbed.OwnMySQL())
	b.Exec(`CREATE TABLE t (id INT PRIMARY KEY, k INT, flag TINYINT(1), code CHAR(5), at TIMESTAMP(3) NULL, day DATE, KEY (k));
		INSERT INTO t VALUES (1, 1, 2, 'é缓', '2027-01-03 10:00:00.5', '2027-01-03'), (2, 1, 0, '', NULL, NULL)`)
	const query = `SELECT id, flag, id / 3 third, DATE_FORMAT(day, '%M %W') words, WEEK(day) week, CONCAT(code, "|") padded, at,
		'ß' = 'ss' same, CONVERT('ß' USING utf8mb4) = 'ss' converted, 'a.b' REGEXP 'a .b' matches, 0 || 1 either
		FROM t WHERE k = :key ORDER BY id`
	b.Settings["views"] = fmt.Sprintf("{list: {kind: list, table: t, key: k, order_by: id}, query: {kind: query, sql: %q, depends_on: "+
		"{t: k}}}", query)
	runs := 0
	answers := func(parameters string) (all []string) {
		runs++
		fresh := b.With("mysql", fmt.Sprintf("{dsn: %q}", b.DSN(b.MySQL.Addr)+parameters))
		n := fresh.Start()
		defer n.Stop()
		for _, view := range []string{"list", "query"} {
			require.NoError(t, fresh.Open().Invalidate(t.Context(), view, nil))
			reply := n.Get(view + "/1?consistency=strong")
			require.False(t, reply.Hit(), "run %d must load %s", runs, view)
			all = append(all, fmt.Sprintf("%s", reply.Rows))
		}
		return all
	}
	want := answers("")
	require.Contains(t, want[0], `"flag":2,"code":"é缓"`)

	variables := []string{
		"div_precision_increment=9", "lc_time_names='de_DE'", "default_week_format=3", "time_zone='+08:00'", "sql_select_limit=1",
		"sql_mode='ANSI,PAD_CHAR_TO_FULL_LENGTH,NO_BACKSLASH_ESCAPES'", "character_set_results=latin1", "completion_type=2", "autocommit=0",
		"max_join_size=1", "sql_quote_show_create=0",
		testbed.Flavored("default_collation_for_utf8mb4=utf8mb4_general_ci", "default_regex_flags='EXTENDED'"),
	}
	parameters := "?tinyInt1IsBool=true&parseTime=true&loc=Local&charset=gbk&columnsWithAlias=true&clientFoundRows=true&timeTruncate=1h" +
		"&compress=true&maxAllowedPacket=1024&timestamp=1&sql_log_bin=0&wait_timeout=600"
	for _, variable := range variables {
		name, value, _ := strings.Cut(variable, "=")
		parameters += "&" + name + "=" + url.QueryEscape(value)
	}
	assert.Equal(t, want, answers(parameters), "with parameters in the DSN")

	_, err := b.With("mysql", fmt.Sprintf("{dsn: %q}", b.DSN(b.MySQL.Addr)+"?sslmode=require")).Open().Source.Identify(t.Context())
	assert.ErrorContains(t, err, "sslmode", "what is no variable is not ignored")

	b.Exec("SET GLOBAL " + strings.Join(variables, ", GLOBAL "))
	assert.Equal(t, want, answers(""), "with other defaults on the server")
}
