package test

import (
	"bytes"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"freshet/internal/testbed"
)

// Pieces that some collation folds, expands, ignores, pads with or weighs together.
var textPieces = strings.Split("a|A|á|Á|a\u0301|ä|ae|b|c|ch|Ch|h|d|dz|dzs|l|ll|l·|ss|ß|s|i|I|ı|İ| | "+
	"|\u00a0|\t|\x00|\u200b|?|~|\\|0|é|e|E|и|й|и\u0306|Й|あ|ア|ｱ|ー|缓|存|한|เก|กเ|😀|😁|ﬁ|fi|€", "|")

var commonCollations = strings.Fields(`utf8mb4_0900_ai_ci utf8mb4_0900_as_cs utf8mb4_general_ci utf8mb4_unicode_ci utf8mb4_bin
	utf8mb4_uca1400_ai_ci utf8mb4_uca1400_as_cs latin1_swedish_ci gbk_chinese_ci`)

// TestCollations holds every collation of the server against the server's own comparisons.
func TestCollations(t *testing.T) {
	b := testbed.New(t)
	b.Settings["views"] = "{v: {kind: group, table: x, key: id}}"
	clients, random := b.Open(), testbed.Random(t, 1)
	_, err := clients.Source.Identify(t.Context())
	require.NoError(t, err)
	collations := b.Select("SELECT " + testbed.Flavored("collation_name", "full_collation_name") +
		" n FROM information_schema.collation_character_set_applicability WHERE character_set_name <> 'binary' ORDER BY 1")
	for i, row := range collations {
		name := strings.Trim(fmt.Sprint(row["n"]), "{}")
		if !slices.Contains(commonCollations, name) && i%testbed.Scale(5, 1) != 0 {
			continue
		}
		var values []string
		for id := range 80 {
			text := textPieces[id%len(textPieces)]
			for range random.IntN(2) * random.IntN(3) {
				text += textPieces[random.IntN(len(textPieces))]
			}
			values = append(values, fmt.Sprintf("(%d, _utf8mb4 X'%x'), (%d, _utf8mb4 X'%x')", 2*id, text, 2*id+1,
				[]string{text + " ", strings.ToUpper(text), text[:0]}[id%3]))
		}
		b.Exec(fmt.Sprintf("SET sql_mode = ''; DROP TABLE IF EXISTS x; CREATE TABLE x (id INT PRIMARY KEY, c VARCHAR(20) COLLATE %s); "+
			"INSERT INTO x VALUES %s", name, strings.Join(values, ",")))
		table, err := clients.Source.Describe(t.Context(), clients.Source.Name("", "x"), nil)
		require.NoError(t, err, name)

		if table.Columns[1].Collation.Erratic {
			assert.False(t, table.Columns[1].Comparable(), name)
			continue
		}
		var texts, orders []string
		var keys [][]byte
		rows, err := b.DB.QueryContext(t.Context(),
			"SELECT a.c, (SELECT GROUP_CONCAT(1 + (a.c > b.c) - (a.c < b.c) ORDER BY b.id SEPARATOR '') FROM x b) FROM x a ORDER BY a.id")
		require.NoError(t, err)
		defer rows.Close()
		for rows.Next() {
			var text, order string
			require.NoError(t, rows.Scan(&text, &order))
			key, err := table.Columns[1].Collation.AppendKey(t.Context(), nil, text)
			require.NoError(t, err, "%s %q", name, text)
			texts, orders, keys = append(texts, text), append(orders, order), append(keys, key)
		}
		require.NoError(t, rows.Err())
		var unequal, misordered []string
		for x := range keys {
			for y := range x {
				want, got := int(orders[x][y])-'1', bytes.Compare(keys[x], keys[y])
				if pair := fmt.Sprintf("%+q %+q: %d", texts[x], texts[y], want); (want == 0) != (got == 0) {
					unequal = append(unequal, pair)
				} else if want != got {
					misordered = append(misordered, pair)
				}
			}
		}
		assert.Empty(t, unequal[:min(3, len(unequal))], "equality under %s", name)
		assert.Empty(t, misordered[:min(3, len(misordered))], "order under %s", name)
	}
}

func TestTextThatOnlyTheServerCanCompare(t *testing.T) {
	b := testbed.New(t)
	b.Exec("CREATE TABLE x (id INT PRIMARY KEY, k INT, c VARCHAR(9) COLLATE big5_chinese_ci); INSERT INTO x VALUES (1, 1, 'и'), (2, " +
		"1, 'й')")
	b.Settings["views"] = "{x: {kind: group, table: x, key: c}}"
	assert.Contains(t, findings(b)[0].Cause, "COLLATE big5_chinese_ci, which cannot be a key")
	b.Settings["views"] = "{x: {kind: group, table: x, key: k}}"
	n := b.Start()
	n.Converged("x/1", "SELECT * FROM x")
	assert.Equal(t, "fwd=bypass", n.Right("x/1?where=c.eq."+url.QueryEscape("й"), "SELECT * FROM x WHERE c = 'й'").Cache())
}

func TestSpellingsOfAKey(t *testing.T) {
	type spellings struct {
		column, stored string
		same, other    []string
		// refused are keys that no row could have.
		refused []string
		where   where
	}
	const dashed, undashed = "3f06af63-a93c-11e4-9797-00505690773f", "3f06af63a93c11e4979700505690773f"
	cases := []spellings{
		{
			column: "INT", stored: "7", same: []string{"7", "007", "+7", "7.0"}, other: []string{"-7", "70", "-2147483648"},
			refused: []string{"7.5", "2147483648"},
		},
		{
			column: "BIGINT UNSIGNED", stored: "9007199254740993", same: []string{"9007199254740993"}, other: []string{"9007199254740992"},
			refused: []string{"-1"},
		},
		{
			column: "DECIMAL(6,2)", stored: "-0.5", same: []string{"-0.50", "-.5", "-00.500"}, other: []string{"0.5", "9999.99"},
			refused: []string{"-0.504", "10000"},
		},
		{column: "BIT(9)", stored: "257", same: []string{"257", "0257"}, other: []string{"1", "511"}, refused: []string{"512", "-1"}},
		{column: "YEAR", stored: "2031", same: []string{"2031"}, other: []string{"1901", "0"}, refused: []string{"1031", "31"}},
		{
			column: "VARCHAR(9) COLLATE utf8mb4_general_ci", stored: "'Kim'", same: []string{"Kim", "kim", "Kim ", "KÍM", "Kim           "},
			other: []string{" Kim", "Kim\x00", ""}, refused: []string{"Kimberley2"},
		},
		{
			column: "VARCHAR(3) COLLATE utf8mb4_0900_ai_ci", stored: "'Maß'", same: []string{"Maß", "mass", "Mäss", "Ma\u0308ss"},
			other: []string{"Ma "}, refused: []string{"Maß ", "Mask"}, where: onMySQL,
		},
		{
			column: "VARCHAR(3) COLLATE utf8mb4_uca1400_ai_ci", stored: "'Maß'", same: []string{"Maß", "mass", "Mäss "},
			other: []string{"Mas"}, refused: []string{"Mask"}, where: onMariaDB,
		},
		{column: "VARCHAR(9) COLLATE utf8mb4_bin", stored: "'Kim'", same: []string{"Kim", "Kim "}, other: []string{"kim", "Kím"}},
		{column: "CHAR(9) COLLATE latin1_swedish_ci", stored: "'é?'", same: []string{"é?", "E? "}, other: []string{"é"}},
		{column: "VARCHAR(9) CHARSET gbk", stored: "'缓a'", same: []string{"缓a", "缓A"}, other: []string{"存a"}},
		{
			column: "VARCHAR(40)", stored: `CONCAT('{a}/''"\\%_ ../', CHAR(0), '?#;--')`, same: []string{"{a}/'\"\\%_ ../\x00?#;--"},
			other: []string{"' OR 1=1 --", "%", "..", "batch", "{b}"},
		},
		{column: "VARCHAR(9)", stored: "''", same: []string{""}, other: []string{"0"}},
		{column: "ENUM('2','1','x')", stored: "'1'", same: []string{"1"}, other: []string{"2", "X", ""}, refused: []string{"3"}},
		{column: "SET('r','w')", stored: "'r,w'", same: []string{"r,w", "R,W"}, other: []string{"w", ""}, refused: []string{"w,r", "3"}},
		{
			column: "BINARY(4)", stored: "0xCAFE", same: []string{"yv4AAA==", "yv4AAA"}, other: []string{"AAAAAA=="},
			refused: []string{"yv4=", "cafe0000", dashed},
		},
		{
			column: "BINARY(16)", stored: "0x" + undashed,
			same:  []string{"PwavY6k8EeSXlwBQVpB3Pw==", dashed, undashed, strings.ToUpper(dashed)},
			other: []string{"00000000-0000-0000-0000-000000000000"}, refused: []string{dashed[1:], undashed[2:], "7", ""},
		},
		{
			column: "VARBINARY(16)", stored: "0x" + undashed, same: []string{dashed}, other: []string{"yv4="},
			refused: []string{undashed + "00"},
		},
		{column: "VARBINARY(40)", stored: "FROM_BASE64('" + undashed + "')", same: []string{undashed}, refused: []string{dashed}},
		{column: "CHAR(32)", stored: "'" + undashed + "'", same: []string{undashed}, refused: []string{dashed}},
		{
			column: "DATE", stored: "'2027-01-02'", same: []string{"2027-01-02", "2027-01-02T00:00:00"}, other: []string{"2027-02-31"},
			refused: []string{"2027-01-02T00:00:01"},
		},
		{
			column: "DATETIME(3)", stored: "'2027-01-02 10:00:00.120'",
			same: []string{"2027-01-02T10:00:00.12", "2027-01-02 10:00:00.120000"}, refused: []string{"2027-01-02T10:00:00.1204"},
		},
		{
			column: "TIMESTAMP", stored: "'2027-01-02 10:00:00'", same: []string{"2027-01-02T10:00:00Z", "2027-01-02T18:00:00+08:00"},
			other: []string{"0000-00-00"}, refused: []string{"2027-01-02T10:00:00.4Z", "1900-01-01"},
		},
		{
			column: "TIME", stored: "'-1:00:00'", same: []string{"-01:00:00", "-1:00:00.0"}, other: []string{"01:00:00"},
			refused: []string{"-01:00:00.4"},
		},
		{
			column: "UUID", stored: "'11111111-2222-4333-8444-55555555aa00'", same: []string{
				"11111111-2222-4333-8444-55555555AA00", "1111111122224333844455555555aa00",
			}, where: onMariaDB,
		},
		{column: "INET6", stored: "'2001:db8::'", same: []string{"2001:db8::", "2001:DB8:0::0"}, other: []string{"::"}, where: onMariaDB},
	}
	b := testbed.New(t)
	var views []string
	for i, c := range cases {
		if c.where.applies() { // the key is also the first part of a composite primary key
			b.Exec(fmt.Sprintf("SET time_zone = '+00:00'; CREATE TABLE x%d (k %s, part VARCHAR(3), v INT, PRIMARY KEY (k, part)); "+
				"INSERT INTO x%[1]d VALUES (%[3]s, 'B', 1), (%[3]s, 'a', 1)", i, c.column, c.stored))
			views = append(views, fmt.Sprintf("x%d: {kind: list, table: x%[1]d, key: k, order_by: v}", i))
		}
	}
	b.Settings["views"] = "{" + strings.Join(views, ", ") + "}"
	n := b.Start()
	for i, c := range cases {
		if !c.where.applies() {
			continue
		}
		all, none := fmt.Sprintf("SELECT * FROM x%d ORDER BY v DESC, part DESC", i), fmt.Sprintf("SELECT * FROM x%d LIMIT 0", i)
		path := func(key string) string { return fmt.Sprintf("x%d/%s", i, url.PathEscape(key)) }
		for _, key := range c.refused {
			assert.Equal(t, http.StatusBadRequest, n.Ask(path(key)).Status, "%s %q", c.column, key)
		}
		for round := range 2 {
			for j, key := range c.same {
				assert.Equal(t, round+j > 0, n.Right(path(key), all).Hit(), "%s %q shares the entry", c.column, key)
			}
			for _, key := range c.other {
				assert.Equal(t, round > 0, n.Right(path(key), none).Hit(), "%s %q has its own entry", c.column, key)
			}
			b.Exec(fmt.Sprintf("UPDATE x%d SET v = 2", i))
			b.Sync()
		}
	}
	assert.Contains(t, n.Ask("x9/"+url.PathEscape("é缓")).Body, "character set lacks", "it is not taken for é?")
}

func TestAUUIDIsAKeyWhereverKeysEnter(t *testing.T) {
	t.Parallel()
	const id, short = "3f06af63-a93c-11e4-9797-00505690773f", "3f06af63a93c"
	b := testbed.New(t)
	b.Exec(`CREATE TABLE t (id BINARY(16) PRIMARY KEY, owner BINARY(16), spelled CHAR(36), KEY (owner));
		INSERT INTO t VALUES (UNHEX(REPLACE(?, '-', '')), id, ?)`, id, id)
	b.Settings["views"] = `{t: {kind: group, table: t, key: id, lookups: {owner: {table: t, column: owner, gives: spelled}}},
  count: {kind: query, sql: "SELECT COUNT(*) n FROM t WHERE id = :key", depends_on: {t: id}}}`
	n, clients := b.Start(), b.Open()
	n.Converged("t/"+id, "SELECT * FROM t")
	n.Right("t/"+id+"?where=owner.eq."+id, "SELECT * FROM t")
	n.Right("t?by=owner&value="+id, "SELECT * FROM t")
	n.Right("count/"+id, "SELECT COUNT(*) n FROM t")
	assert.Len(t, batch(n, "t/batch", `{"keys":["`+id+`"]}`).Results[id].Rows, 1)
	require.NoError(t, clients.Invalidate(t.Context(), "t", new(id)))
	assert.False(t, n.Get("t/"+id).Hit())

	for _, reply := range []testbed.Reply{
		n.Ask("t/" + short), n.Ask("t?by=owner&value=" + short), n.Ask("count/" + short),
		batch(n, "t/batch", `{"keys":["`+short+`"]}`),
	} {
		assert.Equal(t, http.StatusBadRequest, reply.Status)
		assert.Contains(t, reply.Body, "has 9 bytes")
	}
	assert.ErrorContains(t, clients.Invalidate(t.Context(), "t", new(short)), "or as a UUID")
	_, err := clients.Explain(t.Context(), "t", short)
	assert.ErrorContains(t, err, "or as a UUID")
}
