package bench

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"freshet/internal/servers"
	"freshet/internal/shop"
	"freshet/internal/testbed"
)

var allocate = redis.NewScript(`
if redis.call('HEXISTS', KEYS[1], 'k:' .. ARGV[1]) == 1 then return 1 end
local sale = redis.call('HMGET', KEYS[1], 'left', 'u:' .. ARGV[2])
if tonumber(sale[1]) < tonumber(ARGV[3]) or sale[2] then return 0 end
redis.call('HSET', KEYS[1], 'left', sale[1] - ARGV[3], 'u:' .. ARGV[2], ARGV[3], 'k:' .. ARGV[1], 1)
return 1`)

// buyer is a plain handler: one Lua call for each request, or one guarded transaction.
func (p *peer) buyer(kind string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		var body struct {
			User     string `json:"user_id"`
			Quantity int    `json:"quantity"`
		}
		var won bool
		sale, key, err := r.PathValue("id"), r.Header.Get("Idempotency-Key"), json.NewDecoder(r.Body).Decode(&body)
		if err == nil && kind == "lua" {
			won, err = allocate.Run(r.Context(), p.cache, []string{p.prefix + "sale:" + sale}, key, body.User, body.Quantity).Bool()
		} else if err == nil {
			won, err = p.reserve(sale, key, body.User, body.Quantity)
		}
		if won {
			reply(w, http.StatusCreated, []byte(`{"status":"held"}`), err)
		} else {
			reply(w, http.StatusConflict, []byte(`{"status":409,"type":"sold-out"}`), err)
		}
	}
}

// reserve counts down a column, which is quicker than summing, and holds that row's lock last.
func (p *peer) reserve(sale, key, user string, quantity int) (won bool, err error) {
	transaction, err := p.db.Begin()
	if err != nil {
		return false, err
	}
	if _, err = transaction.Exec("INSERT INTO sale_reservations VALUES (?, ?, ?, ?, 'held', UTC_TIMESTAMP(3) + INTERVAL 15 MINUTE)", sale,
		key, user, quantity); err != nil {
		return false, errors.Join(err, transaction.Rollback())
	}
	result, err := transaction.Exec("UPDATE stock SET units = units - ? WHERE id = ? AND units >= ?", quantity, sale, quantity)
	if err != nil {
		return false, errors.Join(err, transaction.Rollback())
	}
	if changed, _ := result.RowsAffected(); changed == 0 {
		return false, transaction.Rollback()
	}
	return true, transaction.Commit()
}

// BenchmarkSales runs on a MySQL that syncs each commit to disk, as a user's would.
func BenchmarkSales(b *testing.B) {
	bed := newShop(b, shop.Size{}, testbed.WithKafka, testbed.OwnMySQL(testbed.Durable...))
	bed.Sell(bed.MySQL.Addr, "15m")
	bed.Exec("CREATE TABLE stock (id INT PRIMARY KEY, units INT)")
	n, sale := bed.Spawn("run").Ready(), 0
	sell := func(b *testing.B, process *servers.Process, url string, stock, buyers int, limit any) measure {
		sale++
		bed.Exec("INSERT INTO stock VALUES (?, ?)", sale, stock)
		require.NoError(b, bed.Redis.Client.HSet(b.Context(), fmt.Sprint(bed.Name, ":peer:sale:", sale), "left", stock).Err())
		if process == n.Process {
			settle(n)
			bed.Exec("INSERT INTO sales VALUES (?, ?, TRUE, ?, NULL)", sale, stock, limit)
			testbed.Until(b, "the sale is open", func() bool {
				reply, _ := n.Buy(sale, "first", "first", 1)
				return reply.Status == http.StatusCreated
			})
		} else {
			defer servers.Suspend(n.Process)()
		}
		want := `"status":`
		if stock > buyers {
			want = `"status":"held"`
		}
		crowd := jobs(buyers, func(i int) job {
			return post(fmt.Sprint("sales/", sale, "/reservations"), fmt.Sprintf("Idempotency-Key: key-%d\r\n", i),
				fmt.Sprintf(`{"user_id":"user-%d","quantity":1}`, i), want, 1)
		})
		result := measured(b, process, func() float64 { perSecond, _ := hammer(b, url, eachOnce(crowd)); return perSecond })
		if process == n.Process {
			require.Equal(b, fmt.Sprint(min(stock, 1+buyers)), bed.Value("SELECT COUNT(*) FROM sale_reservations WHERE sale_id = ?", sale))
		}
		return result
	}
	b.Run("scarce", func(b *testing.B) {
		peer, row := startPeer(bed, "lua"), compare("A rush on 100 items", "one Lua call each", "/s", 2)
		for range runs {
			row.add(sell(b, n.Process, n.API, 100, 150_000, 1), sell(b, peer, peer.Addr, 100, 150_000, 1))
		}
	})
	b.Run("ample", func(b *testing.B) {
		peer, row := startPeer(bed, "transaction"), compare("Durable reservations", "one transaction each", "/s", 5)
		for range runs {
			row.add(sell(b, n.Process, n.API, 1_000_000, 30_000, nil), sell(b, peer, peer.Addr, 1_000_000, 5000, nil))
		}
	})
}
