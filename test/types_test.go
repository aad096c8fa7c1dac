package test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"freshet/internal/testbed"
)

// where says where a case can run.
type where int

const (
	everywhere where = iota
	onMySQL
	onMySQL84 // and later
	onMySQL9
	onMariaDB
)

func (w where) applies() bool {
	switch w {
	case onMariaDB:
		return testbed.MariaDB
	case onMySQL, onMySQL84, onMySQL9:
		return !testbed.MariaDB && testbed.Version >= map[where]string{onMySQL84: "8.4", onMySQL9: "9"}[w]
	default:
		return true
	}
}

type typeCase struct {
	column string
	// values are SQL, separated by " | ".
	values string
	where  where
	// inexact values invalidate their key.
	inexact bool
	// shows is the JSON of the first value, where the oracle alone would accept other forms.
	shows string
}

func members(count int) string {
	labels := make([]string, count)
	for i := range labels {
		labels[i] = fmt.Sprintf("'m%d'", i+1)
	}
	return strings.Join(labels, ",")
}

var typeCases = []typeCase{
	{column: "BIGINT UNSIGNED", values: "18446744073709551614 | 9007199254740992 | 9007199254740993 | 0", shows: "18446744073709551614"},
	{column: "BIGINT", values: "-9223372036854775808 | 9223372036854775807 | -7"},
	{column: "MEDIUMINT UNSIGNED", values: "12000000 | 16777215"},
	{column: "MEDIUMINT", values: "-8388608 | 8388607"},
	{column: "TINYINT(1)", values: "1 | -128 | 0", shows: "1"},
	{column: "SMALLINT UNSIGNED", values: "65535"},
	{column: "INT(8) ZEROFILL", values: "42 | 0 | 4294967295", shows: "42"},
	{column: "BIGINT(25) ZEROFILL", values: "18446744073709551615"},
	{column: "YEAR", values: "2031 | 0 | 1901 | 2155", shows: "2031"},
	{column: "DECIMAL(38,18)", values: "0.00000042 | -0.5 | 12345678901234567890.1 | 0", shows: `"0.000000420000000000"`},
	{column: "DECIMAL(18,0)", values: "7 | -7 | 0", shows: `"7"`},
	{column: "DECIMAL(6,2) ZEROFILL", values: "3.5 | 0", shows: `"3.50"`},
	{column: "DECIMAL(65,30)", values: "-99999999999999999999999999999999999.999999999999999999999999999999 | 1000000000.000000001"},
	{column: "DECIMAL(4,4)", values: "0.1234 | -0.0001"},
	{column: "FLOAT", values: "1.2345678 | 0.1 | 16777216 | -3.4e38 | 1e-40 | -0e0", shows: "1.2345678"},
	{column: "FLOAT(20,6)", values: "987.654321 | 0.1"},
	{column: "FLOAT ZEROFILL", values: "1.5", shows: "1.5"},
	{column: "DOUBLE", values: "0.1 | 1.7976931348623157e308 | 5e-324 | 123456789012345678 | -1e21", shows: "0.1"},
	{column: "DOUBLE(10,2)", values: "0.1 | -1234.56"},
	{column: "BIT(64)", values: "0x8000000000000001 | 0xFFFFFFFFFFFFFFFF | 1", shows: "9223372036854775809"},
	{column: "BIT(9)", values: "257 | 0"},
	{column: "BIT", values: "1 | 0"},
	{column: "ENUM('red','blue')", values: "'green' | 'blue' | 'red'", shows: `""`},
	{column: `ENUM('2','1','a,b','it''s','\\','😀')`, values: `1 | 2 | 3 | 4 | 5 | 6`, shows: `"2"`},
	{column: "ENUM(" + members(300) + ")", values: "'m300' | 'm2'"},
	{column: "ENUM('é') CHARSET latin1", values: "'é'", shows: `"é"`},
	{column: "ENUM('é','b') CHARSET utf16", values: "'é' | 'b'"},
	{column: "ENUM('a','A','é','a ') CHARSET binary", values: "'é' | 'a' | 'A' | 4", shows: `"é"`},
	{column: "SET('a','A','é') CHARSET binary", values: "'é,A' | 'a' | ''", shows: `"A,é"`},
	{column: "SET('r','w','x')", values: "'x,r' | '' | 'w'", shows: `"r,x"`},
	{column: "SET(" + members(64) + ")", values: "'m64' | 'm1,m64' | 'm63'", shows: `"m64"`},
	{column: "SET('','a')", values: "1 | 3", inexact: true},
	{column: "BINARY(4)", values: "0xCAFE0000 | 0x00000000 | 'a' | 'a   '", shows: `"yv4AAA=="`},
	{column: "VARBINARY(300)", values: "0xCAFE00 | '' | REPEAT(0xFF, 300)"},
	{column: "TINYBLOB", values: "0x00 | ''"},
	{column: "LONGBLOB", values: "REPEAT(0xFF00, 40000)"},
	{
		column: "DATE", values: "'2027-01-02' | '0000-00-00' | '2030-00-09' | '2030-02-31' | '0001-01-01' | '9999-12-31'",
		shows: `"2027-01-02"`,
	},
	{column: "TIME", values: "'-838:59:59' | '100:00:00' | '00:00:00'"},
	{column: "TIME(1)", values: "'-00:00:00.5' | '-838:59:59' | '100:00:00' | '00:00:00' | '-01:02:03.5'", shows: `"-00:00:00.5"`},
	{column: "TIME(3)", values: "'-00:00:00.5' | '-838:59:59' | '100:00:00' | '00:00:00' | '-00:00:01.001'"},
	{column: "TIME(6)", values: "'-00:00:00.5' | '-838:59:59' | '100:00:00' | '00:00:00' | '-00:00:00.000001'"},
	{
		column: "DATETIME(3)", values: "'2027-01-02 10:00:00.12' | '0000-00-00' | '2030-00-09' | '2030-02-31' | '0001-01-01'",
		shows: `"2027-01-02T10:00:00.120"`,
	},
	{column: "DATETIME", values: "'2030-11-03 05:30:00' | '2030-11-03 06:30:00' | '9999-12-31 23:59:59' | '1969-12-31 23:59:59'"},
	{column: "DATETIME(6)", values: "'0000-00-00 00:00:00.000001' | '1000-01-01 00:00:00.999999'"},
	{
		column: "TIMESTAMP NULL", values: "'2030-11-03 05:30:00' | '2030-11-03 06:30:00' | 0 | '1970-01-01 00:00:01'",
		shows: `"2030-11-03T05:30:00Z"`,
	},
	{column: "TIMESTAMP(6) NULL", values: "0 | '2038-01-19 03:14:07.999999'", shows: `"0000-00-00T00:00:00.000000Z"`},
	{column: "CHAR(10)", values: "'a  ' | '' | ' a' | 'é😀'", shows: `"a"`},
	{column: "CHAR(255)", values: "REPEAT('😀', 255)"},
	{column: "VARCHAR(20)", values: `'<&>"\\\\/' | 'a  ' | '' | CONCAT('a', CHAR(0, 1, 10, 127)) | '\u2028'`, shows: `"<&>\"\\\\/"`},
	{column: "MEDIUMTEXT", values: "REPEAT('é', 40000) | ''"},
	{column: "VARCHAR(9) CHARSET latin1", values: "_latin1 X'E98081' | 'plain'", shows: "\"é€\u0081\""},
	{column: "TEXT CHARSET gbk", values: "'缓存' | 'plain'", shows: `"缓存"`},
	{column: "VARCHAR(9) CHARSET sjis", values: `'表示\\\\' | 'ｱ'`},
	{column: "VARCHAR(9) CHARSET cp1251", values: "'Привет'"},
	{column: "VARCHAR(9) CHARSET swe7", values: "'Åäö'"},
	{column: "CHAR(9) CHARSET utf16", values: "'a😀 ' | ''"},
	{column: "CHAR(9) CHARSET ucs2", values: "'é †' | 'a '"},
	{column: "VARCHAR(9) CHARSET utf32", values: "'a😀 '"},
	{column: "VARCHAR(9) CHARSET utf8mb3", values: "'é缓'"},
	{column: "VARCHAR(9) CHARSET gb18030", values: "'缓😀'", where: onMySQL},
	{column: "VARCHAR(9) CHARSET cp1250", values: "_binary X'81'", inexact: true},
	{
		column: "JSON", values: `'{"zz":2.0,"aaa":"<&>","b":9007199254740993}' | JSON_OBJECT('p', 4.50, 'd', DATE '2030-01-02')`,
		where: onMySQL, shows: `{"b":9007199254740993,"zz":2.0,"aaa":"<&>"}`,
	},
	{
		column: "JSON", values: `'null' | '"é\\u2028\\u0000"' | '[]' | '{}' | '[1e300, -0.0, 18446744073709551615, true]' |` +
			` '{ "a" : [1, {"b": null}] }'`,
	},
	{
		column: "JSON", values: `JSON_ARRAY(TIME '-01:02:03.5', TIMESTAMP '2030-01-02 03:04:05', CAST(0 AS TIME), 0.0, -1.10, ` +
			`CAST('2030-01-02' AS DATETIME(3)))`,
	},
	{column: "JSON", values: `JSON_ARRAY(REPEAT('x', 70000), JSON_OBJECT('', 1))`},
	{column: "JSON", values: `JSON_ARRAY(CAST(REPEAT('x', 100) AS BINARY)) | JSON_ARRAY(b'101')`, where: onMySQL, inexact: true},
	{column: "JSON", values: `'{"b": 1, "a": 2.50}'`, where: onMariaDB, shows: `{"b":1,"a":2.50}`},
	{column: "POINT", values: "POINT(1, 2)"},
	{column: "GEOMETRY", values: "ST_GeomFromText('POLYGON((0 0,1 0,1 1,0 0))') | ST_GeomFromText('POINT(1 2)', 4326)"},
	{column: "VECTOR(3)", values: "STRING_TO_VECTOR('[1,2,3]')", where: onMySQL9},
	{
		column: "UUID", values: "'11111111-2222-4333-8444-555555555500' | '01890a5d-ac96-774b-bcce-b302099a8057' | " +
			"'00000000-0000-0000-0000-000000000000'", where: onMariaDB, shows: `"11111111-2222-4333-8444-555555555500"`,
	},
	{
		column: "INET6", values: "'2001:db8::' | '::' | '::1' | '::ffff:1.2.3.4' | '::1.2.3.4' | '1:0:2:3:4:5:6:7' | '1:0:0:2:0:0:0:3' " +
			"| '1:2:3:4:5:6:7:8'", where: onMariaDB, shows: `"2001:db8::"`,
	},
	{column: "INET4", values: "'10.0.0.0' | '0.0.0.0'", where: onMariaDB},
	{column: "TEXT COMPRESSED", values: "REPEAT('z', 500) | 'short'", where: onMariaDB, inexact: true},
	{column: "VARCHAR(500) COMPRESSED", values: "REPEAT('z', 500)", where: onMariaDB, inexact: true},
	{column: "TEXT UNIQUE", values: "'hidden hash' | 'column'", where: onMariaDB},
	{column: "INT AS (id * 2) VIRTUAL", values: "DEFAULT"},
	{column: "VARCHAR(20) AS (CONCAT('n', id)) STORED", values: "DEFAULT"},
	{column: "DATETIME AS (FROM_UNIXTIME(id)) VIRTUAL", values: "DEFAULT", inexact: true},
	{column: "INT DEFAULT (1 + 2)", values: "DEFAULT"},
}

// TestColumnTypes has each value reach one list from the binlog and another from a SELECT.
func TestColumnTypes(t *testing.T) {
	b := testbed.New(t, testbed.OwnMySQL("--default-time-zone=+08:00"))
	const session = "SET sql_mode = 'ALLOW_INVALID_DATES', time_zone = '+00:00';"
	var cases []typeCase
	var views []string
	for _, c := range typeCases {
		if i := len(cases); c.where.applies() {
			// YEAR takes a signedness bit, and on 9.x a VECTOR shifts the collations, of the columns after it.
			b.Exec(fmt.Sprintf("CREATE TABLE x%d (id INT PRIMARY KEY, k INT, y YEAR, c %s, s INT DEFAULT -7, "+
				"l VARCHAR(2) CHARSET latin1 DEFAULT 'é', KEY (k))", i, c.column))
			cases = append(cases, c)
			views = append(views, fmt.Sprintf("hot%d: {kind: list, table: x%[1]d, key: k, order_by: id}, cold%[1]d: {kind: list, table: "+
				"x%[1]d, key: k, order_by: id}", i))
		}
	}
	b.Settings["views"] = "{" + strings.Join(views, ", ") + "}"
	t.Setenv("TZ", "America/New_York")
	n := b.Spawn("run").Ready()
	for i, c := range cases {
		t.Run(c.column[:min(len(c.column), 30)], func(t *testing.T) {
			defer func(outer testing.TB) { b.T = outer }(b.T)
			b.T = t
			hot, cold, query := fmt.Sprintf("hot%d/1", i), fmt.Sprintf("cold%d/1", i), fmt.Sprintf("SELECT * FROM x%d ORDER BY id DESC", i)
			n.Converged(hot, query)
			for j, value := range strings.Split(c.values, " | ") {
				b.Exec(fmt.Sprintf("%s INSERT INTO x%d (id, k, c) VALUES (%d, 1, %s)", session, i, 100-j, value))
			}
			b.Exec(fmt.Sprintf("INSERT INTO x%d (id, k) VALUES (0, 1)", i))
			b.Sync()
			fromBinlog, fromSelect := n.Right(hot, query), n.Right(cold, query)
			assert.Equal(t, !c.inexact, fromBinlog.Hit())
			require.Equal(t, fmt.Sprintf("%s", fromSelect.Rows), fmt.Sprintf("%s", fromBinlog.Rows))
			if c.shows != "" {
				assert.Contains(t, string(fromSelect.Rows[0]), `"c":`+c.shows+",")
			}

			b.Exec(fmt.Sprintf("%s UPDATE x%d SET y = 2031", session, i))
			b.Sync()
			assert.Equal(t, !c.inexact, n.Right(cold, query).Hit(), "the before image matches the loaded row")
		})
	}
	assert.Zero(t, n.Metric("freshet_drifted_lists_total"))
	assert.Zero(t, n.Metric("freshet_view_resets_total"))
}
