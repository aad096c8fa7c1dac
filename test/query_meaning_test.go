package test

import (
	"database/sql"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"freshet/internal/health"
	"freshet/internal/testbed"
)

func scheduleBed(t *testing.T) *testbed.Bed {
	b := testbed.New(t)
	b.Exec(`CREATE TABLE s (id INT PRIMARY KEY, k INT, starts TIME, ends TIME, due DATETIME, stamp TIMESTAMP NULL, day DATE, y YEAR,
			words VARCHAR(20), doc JSON, KEY (k), KEY (starts));
		INSERT INTO s VALUES (1, 1, '10:00:00', '11:30:00', '2030-06-15 10:00:00', '2030-06-15 10:00:00', '2030-06-15', 2030, '10:00:00',
			JSON_ARRAY(TIME '10:00:00')), (2, 1, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL)`)
	return b
}

func queryViews(queries []string) string {
	var views []string
	for i, query := range queries {
		views = append(views, fmt.Sprintf("q%d: {kind: query, sql: %q, depends_on: {s: k}}", i, query))
	}
	return "{" + strings.Join(views, ", ") + "}"
}

// refusalsOf returns each query's problem, or nil.
func refusalsOf(b *testbed.Bed, queries []string) (problems []*health.Problem) {
	bindings, err := b.With("views", queryViews(queries)).Open().Catalog.Refresh(b.T.Context())
	require.NoError(b.T, err)
	for i := range queries {
		problems = append(problems, bindings.Broken[fmt.Sprint("q", i)])
	}
	return problems
}

func valueQuery(expression string) string {
	return "SELECT CONCAT(" + expression + ") v FROM s WHERE k = :key ORDER BY id LIMIT 1"
}

// temporalForms take the operands $a and $b.
func temporalForms() []string {
	forms := strings.Split(`$a < $b | $a <=> $b | $a BETWEEN $b AND $b | $a IN ($b, NULL) | ($a, 1) = ($b, 1) | $a + $b | $a LIKE $b | +$a |
		CASE $a WHEN $b THEN 1 END | CASE WHEN id THEN $a ELSE $b END | IF(id, $a, $b) | (SELECT $a) | $a IN (SELECT $b) |
		$a > ALL (SELECT $b) | (SELECT MAX($a) FROM s WHERE k = :key) | CAST($a AS DATE) | CAST($a AS DATETIME) | CAST($a AS YEAR) |
		CAST($a AS TIME) | CAST($a AS CHAR) | CAST($a AS JSON) | CAST($a AS DECIMAL(20)) | CONVERT($a, DATE) | JSON_EXTRACT($a, '$[0]') |
		JSON_EXTRACT(JSON_ARRAY($a), '$[0]') | DATE_FORMAT($a, '%Y %j') | DATE_FORMAT($a, '%H:%i') | TIME_FORMAT($a, '%Y %d %H') |
		STR_TO_DATE($a, '%H:%i:%s') | STR_TO_DATE($a, '%d:%i:%s') | STR_TO_DATE($a, '%y:%i:%s') | MAKETIME(1, 2, 3) | TIME '10:00:00' |
		{t '10:00:00'} | (SELECT MAX(v) FROM (SELECT $a v FROM s WHERE k = :key UNION SELECT $b FROM s WHERE k = :key) u) |
		(SELECT COUNT(*) FROM (SELECT $a v FROM s WHERE k = :key) l JOIN (SELECT $b v FROM s WHERE k = :key) r USING (v)) |
		(SELECT COUNT(*) FROM (SELECT $a v FROM s WHERE k = :key) l NATURAL JOIN (SELECT $b v FROM s WHERE k = :key) r) |
		(SELECT MAX(v) m FROM (SELECT * FROM (SELECT $a v FROM s WHERE k = :key) i) o HAVING m < $b)`, " |")
	for name := range strings.FieldsSeq(`date time timestamp year quarter month day dayofmonth dayofweek dayofyear weekday week yearweek
		hour second last_day to_days from_days to_seconds time_to_sec sec_to_time from_unixtime round floor abs hex json_array`) {
		forms = append(forms, name+"($a)")
	}
	for name := range strings.FieldsSeq("ifnull nullif coalesce greatest least timestamp addtime subtime datediff timediff adddate " +
		"field strcmp") {
		forms = append(forms, name+"($a, $b)")
	}
	for _, unit := range []string{"HOUR", "DAY", "DAY_HOUR", "WEEK", "MONTH", "YEAR_MONTH"} {
		forms = append(forms, "$a + INTERVAL 1 "+unit, "EXTRACT("+unit+" FROM $a)")
		forms = append(forms, "TIMESTAMPADD("+unit+", 1, $a)", "TIMESTAMPDIFF("+unit+", $a, $b)")
	}
	return forms
}

// TestQueriesThatDependOnTodayAreRefused has the server run many expressions on two days. Each whose value moves must be refused.
func TestQueriesThatDependOnTodayAreRefused(t *testing.T) {
	t.Parallel()
	b := scheduleBed(t)
	pairs := [][2]string{
		{"starts", "due"}, {"due", "starts"}, {"starts", "ends"}, {"day", "starts"}, {"starts", "stamp"}, {"starts", "y"}, {"doc", "due"},
		{"words", "due"}, {"words", "starts"}, {"starts", "'2030-06-15 10:00:00'"}, {"starts", "20300615100000"},
	}
	valueOn := func(day, query string) (value sql.NullString, err error) {
		today := "SET time_zone = '+00:00', sql_mode = 'ALLOW_INVALID_DATES', timestamp = UNIX_TIMESTAMP('" + day + "');"
		err = b.DB.QueryRowContext(t.Context(), today+strings.ReplaceAll(query, ":key", "1")).Scan(&value)
		return value, err
	}
	var moving []string
	seen := map[string]bool{}
	for _, form := range temporalForms() {
		for _, pair := range pairs {
			expression := strings.NewReplacer("$a", pair[0], "$b", pair[1]).Replace(strings.TrimSpace(form))
			if seen[expression] {
				continue
			}
			seen[expression] = true
			// The others show whether the result is itself a TIME, or a date.
			for _, use := range []string{"%s", "CAST(%s AS DATETIME)", "(%s) = due", "(%s) = starts"} {
				query := valueQuery(fmt.Sprintf(use, expression))
				first, err := valueOn("2030-06-15", query)
				if err != nil {
					break
				}
				second, _ := valueOn("2033-02-01", query)
				if first != second {
					moving = append(moving, query)
					break
				}
			}
		}
	}
	require.Greater(t, len(moving), 150)
	for i, problem := range refusalsOf(b, moving) {
		if problem == nil {
			t.Error("accepted:", moving[i])
		}
	}

	var steady []string
	for _, expression := range []string{
		"starts < ends", "starts < '11:00:00'", "TIME(due) < starts", "TIMESTAMP(day, starts) < due", "ADDTIME(due, starts) < stamp",
		"DATE_FORMAT(starts, '%H:%i')", "TIMESTAMPDIFF(MINUTE, starts, ends)", "starts + INTERVAL 1 HOUR < ends", "HOUR(starts)",
		"COALESCE(due, day, NULL)", "CAST(CONCAT(day, ' ', starts) AS DATETIME)", "DATE(JSON_UNQUOTE(JSON_EXTRACT(doc, '$[1]')))",
		"(SELECT MAX(due) FROM (SELECT TIME(due) due FROM s WHERE k = :key) d) < starts", "(day, starts) < (due, ends)",
	} {
		steady = append(steady, valueQuery(expression))
	}
	for i, problem := range refusalsOf(b, steady) {
		assert.Nil(t, problem, steady[i])
	}
}

func TestAQueryMeansWhatTheServerWouldRun(t *testing.T) {
	t.Parallel()
	b := scheduleBed(t)
	const count = "SELECT COUNT(*) n FROM s WHERE k = :key"
	queries := []string{
		count + " /*! AND id = 1 */", count + " /*!50100 AND id = 1 */", count + " /*!80000 AND id = 1*/",
		count + " /*!99999 AND id = 1 */",
		count + " /*M! AND id = 1 */", count + " /*M!100100 AND id = 1 */", count + " /*M!999999 AND id = 1 */",
		count + " /*T! AND id = 1 */",
		count + " /*! AND words <> '*/' */", count + " AND id = 0 --/* two signs */1\n", count + " AND id = 1 --\v AND id = 2\n",
		count + " AND id = 2*/* times */1", count + " AND id = 1 --", "SELECT COUNT(*) n FROM s /*! WHERE k = :key */",
		"SELECT /*+ NO_ICP(s) SET_VAR(sort_buffer_size = 100000) */ COUNT(*) n FROM s WHERE k = :key AND words <> 'count (all)'",
	}
	n := b.With("views", queryViews(queries)).Start()
	for i, query := range queries {
		n.Right(fmt.Sprint("q", i, "/1"), strings.ReplaceAll(query, ":key", "1"))
	}

	refusals := map[string]string{
		count + " /*! OR id = 1 */":            "for other keys",
		count + " /*!50100 AND due < NOW() */": "NOW()",
		count + " /*! AND id = /* one */ 1 */": "inside a version comment",
		count + " /*!5010 AND id = 1 */":       "unclear version",
		count + " /* AND id = 1":               "does not end",
		count + " AND starts < due":            "turn a TIME into a date",
		strings.Replace(count, "(", " (", 1):   "stored function",
		count + " AND `year`(due) = 2030":      "stored function",
	}
	if testbed.MariaDB {
		refusals[count+" AND BIN_TO_UUID(words) <> ''"] = "BIN_TO_UUID()"
	} else {
		refusals["SELECT /*+ SET_VAR(div_precision_increment = 9) */ SUM(id) / 3 n FROM s WHERE k = :key"] = "div_precision_increment " +
			"in a hint"
	}
	for query, cause := range refusals {
		problem := refusalsOf(b, []string{query})[0]
		if assert.NotNil(t, problem, query) {
			assert.Contains(t, problem.Cause, cause, query)
		}
	}

	twin := b.Name + "_twin"
	b.Exec(fmt.Sprintf("CREATE DATABASE %s; CREATE TABLE %[1]s.s LIKE s; GRANT SELECT ON %[1]s.* TO %s", twin, b.Name))
	b.Settings["views"] = fmt.Sprintf(`{q: {kind: query, sql: "SELECT COUNT(*) n FROM s, %s.s WHERE %[1]s.s.k = :key", `+
		`depends_on: {s: k, %[1]s.s: k}}}`, twin)
	bindings, err := b.Open().Catalog.Refresh(t.Context())
	require.NoError(t, err)
	assert.ErrorContains(t, bindings.Broken["q"], "for other keys", "a table of the same name in another database")
}
