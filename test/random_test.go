package test

import (
	"encoding/json"
	"fmt"
	"math"
	"math/rand/v2"
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"freshet/internal/testbed"
)

// randomType is a column's type, with a source of values as SQL.
type randomType struct {
	column string
	value  func() string
	// operand turns a value as JSON shows it into SQL. It is nil for a type that has no order.
	operand func(text string) string
}

func pick[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

func randomTypes(random *rand.Rand) []randomType {
	digits := func(count int) (text string) {
		for range count {
			text += pick(random, "0", "0", "9", fmt.Sprint(random.IntN(10)))
		}
		return text
	}
	sign := func() string { return pick(random, "", "-") }
	fraction := func() string { return "." + digits(6) }
	date := func() string {
		return pick(random, "0000-00-00", "2030-02-31", "2030-00-09",
			fmt.Sprintf("%04d-%02d-%02d", 1+random.IntN(9999), 1+random.IntN(12), 1+random.IntN(28)), "2027-01-02")
	}
	clock := func() string { return fmt.Sprintf("%02d:%02d:%02d", random.IntN(23), random.IntN(60), random.IntN(60)) }
	text := func() (text string) {
		for range random.IntN(4) {
			text += pick(random, textPieces...)
		}
		return fmt.Sprintf("_utf8mb4 X'%x'", text)
	}
	bytes := func() string {
		return "X'" + strings.Join([]string{
			pick(random, "", "00", "20", "ff"), digits(2 * random.IntN(2)), pick(random, "", "00"),
		}, "") + "'"
	}
	var document func(depth int) string
	document = func(depth int) string {
		if depth == 0 {
			return pick(random, "NULL", "TRUE", "CONVERT("+text()+" USING utf8mb4)", "1"+digits(18),
				fmt.Sprintf("%e", random.NormFloat64()*1e10), "1."+digits(3))
		}
		return pick(random, "JSON_ARRAY("+document(depth-1)+", "+document(0)+")",
			"JSON_OBJECT('k"+digits(random.IntN(3))+"', "+document(depth-1)+", 'b', "+document(0)+")")
	}
	plain := func(text string) string { return text }
	double := func(text string) string { return "CAST('" + text + "' AS DOUBLE)" }
	quoted := func(text string) string { return fmt.Sprintf("_utf8mb4 X'%x'", text) }
	moment := func(text string) string { return "'" + strings.NewReplacer("T", " ", "Z", "").Replace(text) + "'" }
	binary := func(text string) string { return "FROM_BASE64('" + text + "')" }
	precision, places := 1+random.IntN(65), fmt.Sprint("(", random.IntN(7), ")")
	scale := random.IntN(min(30, precision) + 1)
	collation := " COLLATE " + pick(random, "utf8mb4_general_ci", "utf8mb4_bin", "utf8mb4_unicode_ci", "latin1_swedish_ci",
		"gbk_chinese_ci", "utf16_general_ci",
		testbed.Flavored("utf8mb4_0900_ai_ci", "utf8mb4_uca1400_ai_ci"), testbed.Flavored("utf8mb4_0900_as_cs", "utf8mb4_uca1400_as_cs"),
		"utf8mb4_czech_ci")
	types := []randomType{
		{
			pick(random, "TINYINT", "SMALLINT", "MEDIUMINT", "INT", "BIGINT") + pick(random, "", " UNSIGNED", " ZEROFILL"),
			func() string { return sign() + digits(1+random.IntN(20)) }, plain,
		},
		{fmt.Sprintf("DECIMAL(%d,%d)", precision, scale), func() string {
			return sign() + "0" + digits(random.IntN(precision-scale+1)) + "." + digits(scale) + "0"
		}, plain},
		{"FLOAT", func() string {
			return fmt.Sprintf("%e", pick(random, 0.5, random.NormFloat64()*math.Pow(10, float64(random.IntN(60)-30))))
		}, double},
		{"DOUBLE", func() string {
			return fmt.Sprintf("%.17e", pick(random, 0.1, random.NormFloat64()*math.Pow(10, float64(random.IntN(600)-300))))
		}, double},
		{fmt.Sprintf("BIT(%d)", 1+random.IntN(64)), func() string { return fmt.Sprint(random.Uint64() >> random.IntN(64)) }, plain},
		{"YEAR", func() string { return fmt.Sprint(pick(random, 0, 1901+random.IntN(255))) }, plain},
		{"DATE", func() string { return "'" + date() + "'" }, moment},
		{"DATETIME" + places, func() string { return "'" + date() + " " + clock() + fraction() + "'" }, moment},
		{"TIMESTAMP" + places + " NULL", func() string {
			return pick(random, "0", fmt.Sprintf("'%d-03-14 %s%s'", 1971+random.IntN(60), clock(), fraction()))
		}, moment},
		{"TIME" + places, func() string {
			return "'" + sign() + pick(random, "00:00:00", clock(), "7"+clock()) + fraction() + "'"
		}, func(text string) string { return "CAST('" + text + "' AS TIME(6))" }},
		{pick(random, "VARCHAR(20)", "CHAR(20)", "TEXT") + collation, text, quoted},
		{"ENUM('z','10','É','2','a b')", func() string { return fmt.Sprint(random.IntN(6)) }, quoted},
		{"SET('z','b','É')", func() string { return fmt.Sprint(random.IntN(8)) }, quoted},
		{pick(random, "BINARY(3)", "VARBINARY(3)", "BLOB"), bytes, binary},
		{"JSON", func() string { return document(1 + random.IntN(3)) }, nil},
		{"POINT", func() string { return fmt.Sprintf("POINT(%d, 1)", random.IntN(9)) }, nil},
	}
	if testbed.MariaDB {
		version := pick(random, "4", "7")
		types = append(types,
			randomType{"UUID", func() string { return "'" + digits(12) + version + digits(3) + "8" + digits(15) + "'" }, moment},
			randomType{"INET6", func() string {
				return "X'" + pick(random, digits(32), strings.Repeat("0", 20)+digits(12), digits(4)+strings.Repeat("0", 24)+digits(4)) +
					"'"
			}, moment})
	}
	if onMySQL9.applies() {
		types = append(types, randomType{"VECTOR(2)", func() string {
			return fmt.Sprintf("STRING_TO_VECTOR('[%f,0]')", random.Float64())
		}, nil})
	}
	return types
}

// randomTable has a list that is cached before any row exists, a list with a short window, and a group.
type randomTable struct {
	name, orderBy string
	types         []randomType
	random        *rand.Rand
}

func randomTables(t *testing.T, count int) (*testbed.Node, []randomTable) {
	b := testbed.New(t)
	var tables []randomTable
	var views []string
	for i := range count {
		random := testbed.Random(t, uint64(i))
		table := randomTable{name: fmt.Sprint("r", i), orderBy: "id", types: randomTypes(random), random: random}
		first := table.types[i%len(table.types)] // so that each type gets its turn as the order
		random.Shuffle(len(table.types), func(a, b int) { table.types[a], table.types[b] = table.types[b], table.types[a] })
		table.types = append([]randomType{first}, table.types[:2+random.IntN(10)]...)
		columns := ""
		for j, c := range table.types {
			columns += fmt.Sprintf("c%d %s, ", j, c.column)
		}
		if first.operand != nil {
			table.orderBy = "c0"
		}
		b.Exec(fmt.Sprintf("CREATE TABLE %s (k INT, %s id INT PRIMARY KEY, KEY (k))", table.name, columns))
		tables = append(tables, table)
		views = append(views, strings.NewReplacer("$t", table.name, "$o", table.orderBy).Replace(
			"$t-hot: {kind: list, table: $t, key: k, order_by: $o}, $t-short: {kind: list, table: $t, key: k, order_by: $o, keep: 12}, "+
				"$t: {kind: group, table: $t, key: k}"))
	}
	b.Settings["views"] = "{" + strings.Join(views, ", ") + "}"
	return b.Start(), tables
}

func (r randomTable) write(b *testbed.Bed, rows int) {
	var values []string
	for range rows {
		row := "(1, "
		for _, c := range r.types {
			row += pick(r.random, "NULL", c.value(), c.value(), c.value(), c.value(), c.value()) + ", "
		}
		values = append(values, fmt.Sprintf("%s%d)", row, r.random.IntN(40)))
	}
	b.Exec(fmt.Sprintf("SET sql_mode = 'ALLOW_INVALID_DATES'; REPLACE INTO %s VALUES %s; DELETE FROM %[1]s WHERE id = %[3]d", r.name,
		strings.Join(values, ", "), r.random.IntN(40)))
}

func TestBinlogAndSelectEncodeAlike(t *testing.T) {
	n, tables := randomTables(t, testbed.Scale(18, 180))
	for _, table := range tables {
		hot, query := table.name+"-hot/1?limit=100", fmt.Sprintf("SELECT * FROM %s ORDER BY %s DESC, id DESC", table.name, table.orderBy)
		n.Converged(hot, query)
		table.write(n.Bed, 40)
		table.write(n.Bed, 20)
		n.Sync()
		fromBinlog, fromSelect := n.Right(hot, query), n.Right(table.name+"-short/1?limit=100", query)
		require.True(t, fromBinlog.Hit(), n.Select("SHOW CREATE TABLE "+table.name))
		require.False(t, fromSelect.Hit())
		require.Equal(t, fmt.Sprintf("%s", fromSelect.Rows), fmt.Sprintf("%s", fromBinlog.Rows))
	}
	assert.Zero(t, n.Metric("freshet_drifted_lists_total"))
}

// filter returns a random `where` and its SQL, with values taken from the rows.
func (r randomTable) filter(t *testing.T, rows []json.RawMessage) (where, sql string) {
	place := r.random.IntN(len(r.types))
	name, operand := fmt.Sprint("c", place), r.types[place].operand
	var texts, literals []string
	for range 1 + r.random.IntN(3) {
		var row map[string]json.RawMessage
		require.NoError(t, json.Unmarshal(pick(r.random, rows...), &row))
		text := string(row[name])
		if text == "null" || operand == nil {
			isNull := pick(r.random, true, false)
			return fmt.Sprintf("%s.null.%t", name, isNull), fmt.Sprintf("(%s IS NOT NULL) <> %t", name, isNull)
		}
		if json.Unmarshal(row[name], &text) == nil && strings.Contains(r.types[place].column, "utf8mb4") {
			text = pick(r.random, text, strings.ToUpper(text), text+" ")
		}
		texts, literals = append(texts, text), append(literals, operand(text))
	}
	operator := pick(r.random, "eq", "ne", "lt", "lte", "gt", "gte", "in")
	if operator != "in" {
		sign := map[string]string{"eq": "=", "ne": "<>", "lt": "<", "lte": "<=", "gt": ">", "gte": ">="}[operator]
		return name + "." + operator + "." + texts[0], name + " " + sign + " " + literals[0]
	}
	return name + `.in.("` + strings.Join(texts, `","`) + `")`, "(" + name + " = " + strings.Join(literals, " OR "+name+" = ") + ")"
}

func TestFiltersAndCursorsAnswerAsSQLDoes(t *testing.T) {
	n, tables := randomTables(t, testbed.Scale(18, 108))
	outcomes := map[string]int{}
	for _, table := range tables {
		table.write(n.Bed, 60)
		n.Sync()
		rows := n.Get(table.name + "/1").Rows
		for range testbed.Scale(25, 60) {
			view, order := table.name+pick(table.random, "-hot", "-short"), table.orderBy+" DESC, id DESC"
			if table.random.IntN(3) == 0 {
				view, order = table.name, "id"
			}
			limit, tests := 1+table.random.IntN(15), "k = 1"
			parameters := url.Values{"limit": {fmt.Sprint(limit)}}
			for range table.random.IntN(3) {
				where, sql := table.filter(t, rows)
				parameters.Add("where", where)
				tests += " AND " + sql
			}
			var paged []json.RawMessage
			for {
				reply := n.Get(view + "/1?" + parameters.Encode())
				outcomes[reply.Cache()]++
				if paged = append(paged, reply.Rows...); reply.Next == "" {
					break
				}
				require.Len(t, reply.Rows, limit)
				require.LessOrEqual(t, len(paged), len(rows), "paging goes round")
				parameters.Set("after", reply.Next)
			}
			query := fmt.Sprintf("SELECT * FROM %s WHERE %s ORDER BY %s", table.name, tests, order)
			require.NoError(t, testbed.Differs(n.Select(query), paged), "%s?%s\n%s\n%v", view, parameters.Encode(), query,
				n.Select("SHOW CREATE TABLE "+table.name))
		}
	}
	assert.Greater(t, outcomes["hit"], 200, "Freshet compared")
	assert.Greater(t, outcomes["fwd=partial"], 50, "and so did MySQL")
}
