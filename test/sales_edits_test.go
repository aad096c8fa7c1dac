package test

import (
	"fmt"
	"net/url"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"freshet/internal/shop"
	"freshet/internal/testbed"
)

// The edits are left out of the binlog, so only the sale's own transaction can find them.
func TestRowsWrittenByHandAreNeverSoldAgain(t *testing.T) {
	t.Parallel()
	const spare = 100
	sold := testbed.Scale(1500, 100_000)
	b := saleBed(t, "1h")
	b.Exec("ALTER TABLE sale_reservations MODIFY status ENUM('held', 'confirmed', 'released', 'shipped') NOT NULL")
	cases := []struct{ name, edit, want string }{
		{"an insert", "INSERT INTO sale_reservations VALUES (?, 'hand', 'bob', 99, 'confirmed', NOW())", "409 sold-out"},
		{"a larger quantity", "UPDATE sale_reservations SET quantity = 100 WHERE sale_id = ? AND request_id = '7'", "409 sold-out"},
		{"a release undone", "UPDATE sale_reservations SET status = 'confirmed' WHERE sale_id = ? AND request_id = 'gone'", "409 sold-out"},
		{"a further status", "UPDATE sale_reservations SET status = 'shipped' WHERE sale_id = ? AND request_id = 'gone'", "409 sold-out"},
		{"a row replaced", "REPLACE INTO sale_reservations VALUES (?, '7', 'bob', 100, 'confirmed', NOW())", "409 sold-out"},
		{"a sale deleted", "DELETE FROM sales WHERE id = ?", "404"},
		{"a lower limit", "UPDATE sales SET per_user_limit = 0 WHERE id = ?", "409 over-limit"},
		{"a lower total", "UPDATE sales SET total = total - 99 WHERE id = ?", "409 sold-out"},
		{"another owner", "UPDATE sale_reservations SET user_id = 'ann' WHERE sale_id = ? AND request_id = '7'", "409 over-limit"},
		{"a padded owner", "UPDATE sale_reservations SET user_id = 'ann ' WHERE sale_id = ? AND request_id = '7'", "409 over-limit"},
		{"a padded key", "INSERT INTO sale_reservations VALUES (?, 'late ', 'bob', 500, 'released', NOW())", "422 key-reused"},
	}
	n := b.Start()
	for i, c := range cases {
		sale := i + 1
		b.Exec("SET sql_log_bin = 0; INSERT INTO sale_reservations SELECT ?, n, n, 1, 'confirmed', NOW() FROM "+shop.Numbers(sold)+
			"; INSERT INTO sale_reservations VALUES (?, 'gone', 'bob', 99, 'released', NOW()); INSERT INTO sales VALUES (?, ?, TRUE, "+
			"1, NULL)",
			sale, sale, sale, sold+spare)
		awaitStock(n, sale, sold+spare, sold, true)
		require.Equal(t, "201 held", buy(n, sale, "early", "eve", 1), c.name)

		b.Exec("SET sql_log_bin = 0; "+c.edit, sale)
		assert.Equal(t, c.want, buyUntilAnswered(n, sale, "late", "ann"), c.name)
		assert.Equal(t, "early", b.Value("SELECT GROUP_CONCAT(request_id) FROM sale_reservations WHERE sale_id = ? AND status = 'held'",
			sale))
	}
}

func TestSalesFollowEditsWithKafkaDown(t *testing.T) {
	t.Parallel()
	const sold = 1500
	b := saleBed(t, "1h", testbed.OwnKafka)
	b.Settings["max_staleness"] = "2s"
	b.Exec("INSERT INTO sale_reservations SELECT 1, n, n, 1, 'confirmed', NOW() FROM " + shop.Numbers(sold))
	b.Exec("INSERT INTO sales VALUES (1, ?, TRUE, NULL, NULL)", sold+100)
	n := b.Start()
	awaitStock(n, 1, sold+100, sold, true)
	b.Kafka.Stop(syscall.SIGKILL)
	require.Equal(t, "201 held", buyUntilAnswered(n, 1, "early", "eve"))

	b.Exec("INSERT INTO sale_reservations VALUES (1, 'hand', 'bob', 99, 'confirmed', NOW())")
	assert.Equal(t, "409 sold-out", buyUntilAnswered(n, 1, "late", "ann"))
	b.Exec("DELETE FROM sale_reservations WHERE request_id = 'hand'")
	awaitStock(n, 1, sold+100, sold+1, true)
	b.Exec("UPDATE sale_reservations SET expires_at = UTC_TIMESTAMP() WHERE request_id = 'early'")
	awaitStock(n, 1, sold+100, sold, true)

	b.Exec("INSERT INTO sales VALUES (2, 1, TRUE, NULL, NULL)")
	assert.Equal(t, "201 held", buyUntilAnswered(n, 2, "first", "ann"))
}

// buyUntilAnswered sends the same request again after a 503, as a client should.
func TestAnEditThatIsLoggedLongBeforeItShows(t *testing.T) {
	t.Parallel()
	b := saleBed(t, "1h", testbed.OwnMySQL())
	b.Exec("INSERT INTO sales VALUES (1, 5, TRUE, NULL, NULL)")
	n := b.Start()
	awaitStock(n, 1, 5, 0, true)

	audits, release, committed := b.Door.Count("FROM `"+b.Name+"`.`sales`"), b.HoldCommits(), make(chan error)
	go func() { committed <- exec(b, "UPDATE sales SET total = 9") }()
	testbed.Until(t, "the sale has been read again, twice", func() bool {
		awaitStock(n, 1, 5, 0, true)
		return audits() >= 2
	})
	release()
	require.NoError(t, <-committed)
	awaitStock(n, 1, 9, 0, true)
}

func buyUntilAnswered(n *testbed.Node, sale int, key, user string) (answer string) {
	testbed.Until(n.T, "an answer", func() bool {
		answer = buy(n, sale, key, user, 1)
		return answer != "503"
	})
	return answer
}

func TestQuotedIdempotencyKeys(t *testing.T) {
	t.Parallel()
	b := saleBed(t, "1h")
	storedWithQuotes := []string{`"old"`, `"o\"d"`, `""`, `"both"`}
	b.Exec("INSERT INTO sales VALUES (1, 10, TRUE, NULL, NULL); INSERT INTO sale_reservations VALUES (1, 'both', 'bob', 1, 'confirmed', " +
		"NOW())")
	for _, key := range storedWithQuotes {
		b.Exec("INSERT INTO sale_reservations VALUES (1, ?, 'ann', 1, 'held', UTC_TIMESTAMP() + INTERVAL 1 HOUR)", key)
	}
	n := b.Start()
	awaitStock(n, 1, 10, 5, true)
	expectKey := func(header, stored string) {
		t.Helper()
		reply, err := n.Buy(1, header, "ann", 1)
		require.NoError(t, err)
		assert.Equal(t, "201 held", outcome(reply), header)
		assert.Equal(t, stored, gjson.Get(reply.Body, "key").Str, header)
		assert.Equal(t, "/v1/sales/1/reservations/"+url.PathEscape(stored), reply.Header.Get("Location"), header)
		for _, spelling := range []string{header, stored} {
			assert.Equal(t, stored, gjson.Get(onSale(n, "GET", "1/reservations/"+url.PathEscape(spelling)).Body, "key").Str, spelling)
		}
	}

	assert.Equal(t, "400", buy(n, 1, `" "`, "ann", 1))
	assert.Equal(t, "400", buy(n, 1, fmt.Sprintf("%q", strings.Repeat("k", 65)), "ann", 1))
	longest := strings.Repeat("k", 64)
	for range 3 { // the later rounds are retries on a sale that is sold out
		for _, key := range storedWithQuotes {
			expectKey(key, key)
		}
		expectKey(`old`, `"old"`)
		expectKey(`"new"`, `new`)
		expectKey(`new`, `new`)
		expectKey(`"a\"b\\c"`, `a"b\c`)
		expectKey(`"`+longest+`"`, longest)
		expectKey(`"with";parameter=1`, `with`)
		expectKey(`"unclosed`, `"unclosed`)
		assert.Equal(t, "201 confirmed", buy(n, 1, "both", "bob", 1))
		assert.Equal(t, "409 sold-out", buy(n, 1, `"late"`, "ann", 1))
	}
	assert.Equal(t, "10", b.Value("SELECT COUNT(*) FROM sale_reservations"))
	assert.Equal(t, "200 confirmed", outcome(onSale(n, "POST", "1/reservations/%22old%22/confirm")))
	assert.Equal(t, "200 released", outcome(onSale(n, "DELETE", "1/reservations/%22new%22")))
	assert.Equal(t, "200 released", outcome(onSale(n, "DELETE", "1/reservations/o%22d")))
	awaitStock(n, 1, 10, 8, true)
}
