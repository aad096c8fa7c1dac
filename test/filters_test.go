package test

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"freshet/internal/testbed"
)

var sqlOperators = map[string]string{"eq": "=", "ne": "<>", "lt": "<", "lte": "<=", "gt": ">", "gte": ">=", "in": "="}

func randomDigits(random *rand.Rand, count int) string {
	digits := make([]byte, count)
	for i := range digits {
		digits[i] = pick(random, '0', '9', '5', '0'+byte(random.IntN(10)))
	}
	return string(digits)
}

// filterTypes is one of each kind of type, and then every declared precision that changes how a type compares.
func filterTypes(random *rand.Rand) []randomType {
	types := slices.DeleteFunc(randomTypes(random), func(c randomType) bool { return c.operand == nil })
	add := func(like string, columns ...string) {
		model := types[slices.IndexFunc(types, func(c randomType) bool { return strings.Contains(c.column, like) })]
		for _, column := range columns {
			types = append(types, randomType{column, model.value, model.operand})
		}
	}
	add("INT", "TINYINT(1)", "SMALLINT UNSIGNED", "MEDIUMINT", "INT(9) ZEROFILL", "BIGINT", "BIGINT UNSIGNED")
	add("BIT(", "BIT(1)", "BIT(8)", "BIT(64)")
	add("ENUM(", "ENUM('z','Z','É','2','a ') CHARSET binary", "ENUM('z','10','É','2','a b') COLLATE latin1_bin")
	add("SET(", "SET('z','Z','É') CHARSET binary")
	for places := range 7 {
		add("DATETIME", fmt.Sprintf("DATETIME(%d)", places))
		add("TIMESTAMP", fmt.Sprintf("TIMESTAMP(%d) NULL", places))
	}
	clock := types[slices.IndexFunc(types, func(c randomType) bool { return strings.HasPrefix(c.column, "TIME(") })]
	for places := range 7 {
		types = append(types, randomType{fmt.Sprintf("TIME(%d)", places), clock.value, clock.operand})
	}
	sizes := [][2]int{{7, 2}, {10, 0}, {20, 6}, {4, 4}, {12, 9}}
	for range 2 {
		decimals := random.IntN(16)
		sizes = append(sizes, [2]int{decimals + 1 + random.IntN(12), decimals})
	}
	for _, size := range sizes {
		number := func() string {
			whole := randomDigits(random, random.IntN(size[0]-size[1]+1))
			return pick(random, "", "", "-") + "0" + whole + "." + randomDigits(random, size[1]) + "0"
		}
		for _, name := range []string{"FLOAT", "DOUBLE", "DECIMAL"} {
			column := fmt.Sprintf("%s(%d,%d)%s", name, size[0], size[1], pick(random, "", "", " UNSIGNED"))
			types = append(types, randomType{column, number, nil})
		}
	}
	return types
}

func isNumeric(column string) bool {
	return slices.ContainsFunc([]string{"INT", "BIT(", "FLOAT", "DOUBLE", "DECIMAL"}, func(name string) bool {
		return strings.Contains(column, name)
	})
}

// nearby returns a filter's value that is at or beside a stored one, which is given as JSON shows it and as the server prints it.
func nearby(random *rand.Rand, column, shown, printed string) string {
	withFraction := func(text, fraction string) string {
		if strings.Contains(text, ".") {
			return text + fraction
		}
		return text + "." + fraction
	}
	switch {
	case isNumeric(column) && (strings.Contains(shown+printed, "e") || len(shown) > 50 || len(shown)-strings.Index(shown+".", ".") > 25):
		return shown
	case isNumeric(column):
		number, _ := strconv.ParseFloat(shown, 64)
		choices := []string{
			shown, printed, printed, printed, withFraction(printed, "0000"),
			withFraction(printed, pick(random, "1", "4", "5", "6", "0001", "9999")),
			strconv.FormatFloat(number, 'f', random.IntN(4), 64),
			pick(random, "0", "-1", "-0.001", "18446744073709551616", "-9223372036854775809"),
		}
		if strings.HasPrefix(column, "FLOAT") || strings.HasPrefix(column, "DOUBLE") {
			choices = append(choices, printed+"e0")
		}
		return pick(random, choices...)
	case column == "YEAR":
		return pick(random, shown, shown, "1000", "1900", "2156", "9999")
	case column == "DATE":
		return shown + pick(random, "", "", "T00:00:00", "T00:00:00.4", "T23:59:59.9")
	case strings.Contains(column, "TIME"):
		whole, fraction, _ := strings.Cut(strings.TrimSuffix(shown, "Z"), ".")
		finer := whole + "." + (fraction + pick(random, "4", "5", "9", "000001") + "00000")[:6]
		choices := []string{shown, shown, whole, finer, finer}
		if strings.HasPrefix(column, "TIMESTAMP") {
			choices = append(choices, pick(random, "1969-12-31T23:59:59", "1970-01-01", "2107-01-01"))
			if strings.HasPrefix(shown, "0000") {
				return shown
			}
		}
		return pick(random, choices...)
	case strings.HasPrefix(column, "ENUM"), strings.HasPrefix(column, "SET"):
		return pick(random, shown, shown, strings.ToUpper(shown), shown+" ", "1", "3", "b,z")
	default:
		return shown
	}
}

// filterCase is a `where` and the SQL that it stands for.
type filterCase struct{ where, sql string }

func filterCases(b *testbed.Bed, random *rand.Rand, table, name string, c randomType, rows []json.RawMessage) (cases []filterCase) {
	printedAs := "CONCAT(" + name + ")"
	if strings.HasPrefix(c.column, "BIT") {
		printedAs = "CONCAT(" + name + " + 0)"
	}
	var shown, printed []string
	stored := b.Select("SELECT CONVERT(" + printedAs + " USING utf8mb4) printed FROM " + table + " ORDER BY id")
	for i, encoded := range rows {
		var row map[string]json.RawMessage
		require.NoError(b.T, json.Unmarshal(encoded, &row))
		text := string(row[name])
		if text == "null" {
			continue
		}
		_ = json.Unmarshal(row[name], &text) // a number stays as it is
		shown = append(shown, text)
		printed = append(printed, strings.Trim(fmt.Sprint(stored[i]["printed"]), "{}"))
	}

	cases = []filterCase{{name + ".null.true", "(" + name + " IS NOT NULL) = 0"}, {name + ".null.false", name + " IS NOT NULL"}}
	for _, operator := range []string{"eq", "ne", "lt", "lte", "gt", "gte", "in"} {
		for range testbed.Scale(3, 20) {
			var values, tests []string
			for len(values) == 0 || operator == "in" && len(values) < 3 {
				row := random.IntN(len(shown))
				value := nearby(random, c.column, shown[row], printed[row])
				literal := value
				if !isNumeric(c.column) {
					literal = c.operand(value)
				}
				values = append(values, value)
				compared := name
				if strings.HasPrefix(c.column, "DECIMAL") && strings.HasPrefix(value, "-0.") {
					compared += " + 0" // MySQL's optimizer loses the sign, and then denies that 0 >= -0.001
				}
				tests = append(tests, compared+" "+sqlOperators[operator]+" "+literal)
			}
			written := values[0]
			if operator == "in" {
				written = `("` + strings.Join(values, `","`) + `")`
			}
			cases = append(cases, filterCase{name + "." + operator + "." + written, strings.Join(tests, " OR ")})
		}
	}
	return cases
}

func idsOf(t *testing.T, rows []json.RawMessage) string {
	var ids []int
	for _, encoded := range rows {
		var row struct{ ID int }
		require.NoError(t, json.Unmarshal(encoded, &row))
		ids = append(ids, row.ID)
	}
	slices.Sort(ids)
	return strings.Trim(fmt.Sprint(ids), "[]")
}

// TestFiltersOnAllTypesEqualSQL holds each operator on each type against the server's own WHERE: on cached rows, on a
// query's result, and on loads with and without an index on the column.
func TestFiltersOnAllTypesEqualSQL(t *testing.T) {
	t.Parallel()
	const columnsInATable, rowsInATable = 10, 16
	b, random := testbed.New(t), testbed.Random(t, 5)
	tables := slices.Collect(slices.Chunk(filterTypes(random), columnsInATable))
	var views []string
	for i, types := range tables {
		var columns, indexes, rows []string
		for j, c := range types {
			columns = append(columns, fmt.Sprintf("c%d %s", j, c.column))
			if !strings.HasPrefix(c.column, "TEXT") && c.column != "BLOB" {
				indexes = append(indexes, fmt.Sprintf("ADD KEY (k, c%d)", j))
			}
		}
		for id := range rowsInATable {
			row := fmt.Sprint("(", id, ", 1")
			for _, c := range types {
				row += ", " + map[bool]string{true: "NULL", false: c.value()}[id == 0]
			}
			rows = append(rows, row+")")
		}
		named := strings.NewReplacer("$t", fmt.Sprint("t", i))
		b.Exec(named.Replace("SET sql_mode = 'ALLOW_INVALID_DATES', time_zone = '+00:00';" +
			"CREATE TABLE $t (id INT PRIMARY KEY, k INT, KEY (k), " + strings.Join(columns, ", ") + "); INSERT INTO $t VALUES " +
			strings.Join(rows, ", ") + ";" +
			"CREATE TABLE $t_indexed LIKE $t; ALTER TABLE $t_indexed DROP KEY k, " + strings.Join(indexes, ", ") +
			"; INSERT INTO $t_indexed SELECT * FROM $t"))
		views = append(views, named.Replace(`$t-cached: {kind: group, table: $t, key: k},
			$t-query: {kind: query, sql: "SELECT * FROM $t WHERE k = :key ORDER BY id", depends_on: {$t: k}},
			$t-loaded: {kind: list, table: $t, key: k, order_by: id, keep: 1},
			$t-indexed: {kind: list, table: $t_indexed, key: k, order_by: id, keep: 1}`))
	}
	b.Settings["views"] = "{" + strings.Join(strings.Fields(strings.Join(views, ", ")), " ") + "}"
	n := b.Start()

	for i, types := range tables {
		table := fmt.Sprint("t", i)
		rows := n.Converged(table+"-cached/1", "SELECT * FROM "+table+" ORDER BY id").Rows
		for j, c := range types {
			var wrong []string
			for _, filter := range filterCases(b, random, table, fmt.Sprint("c", j), c, rows) {
				want := b.Value("SET time_zone = '+00:00', sql_mode = 'ALLOW_INVALID_DATES';" +
					"SELECT COALESCE(GROUP_CONCAT(id ORDER BY id SEPARATOR ' '), '') FROM " + table + " WHERE " + filter.sql)
				others := []string{"query", "loaded", "indexed"}
				for _, view := range append([]string{"cached"}, testbed.Scale([]string{pick(random, others...)}, others)...) {
					reply := n.Get(table + "-" + view + "/1?limit=100&where=" + url.QueryEscape(filter.where))
					if got := idsOf(t, reply.Rows); got != want {
						wrong = append(wrong, fmt.Sprintf("%s: %s gives [%s], and SQL [%s]", view, filter.where, got, want))
					}
					if view != "query" {
						require.Equal(t, view == "cached", reply.Hit(), "%s: %s", view, filter.where)
					}
				}
			}
			assert.Empty(t, wrong[:min(len(wrong), 4)], "%s: %d are wrong", c.column, len(wrong))
		}
	}
}
