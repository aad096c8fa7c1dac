package bench

import (
	"database/sql"
	"encoding/json"
	"errors"
	"log"
	"net/http"
	"os"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/singleflight"

	"freshet/internal/servers"
	"freshet/internal/testbed"
)

const peerAddrVariable = "FRESHET_PEER_ADDR"

// startPeer runs cache-aside in a process of its own, as Freshet is.
func startPeer(bed *testbed.Bed) (addr string) {
	process, err := servers.NewProcess("peer")
	require.NoError(bed.T, err)
	bed.T.Cleanup(process.Close)
	self, err := os.Executable()
	require.NoError(bed.T, err)
	process.Env = []string{peerAddrVariable + "=" + process.Addr, "PEER_REDIS=" + bed.Redis.Addr, "PEER_NAME=" + bed.Name, "PEER_DSN=" + bed.DSN(bed.MySQL.Addr)}
	require.NoError(bed.T, process.Launch(bed.T.Context(), process.Listening, self))
	return process.Addr
}

// servePeer is cache-aside as a good team writes it: one GET of ready JSON, and one SELECT for each missing key.
func servePeer() {
	cache := redis.NewClient(&redis.Options{Addr: os.Getenv("PEER_REDIS"), PoolSize: connections})
	db, err := sql.Open("mysql", os.Getenv("PEER_DSN"))
	if err != nil {
		log.Fatal(err)
	}
	db.SetMaxIdleConns(connections)
	newest, err := db.Prepare("SELECT * FROM orders WHERE user_id = ? ORDER BY created_at DESC, id DESC LIMIT 20")
	if err != nil {
		log.Fatal(err)
	}
	var flights singleflight.Group
	prefix := os.Getenv("PEER_NAME") + ":peer:"
	http.HandleFunc("GET /v1/views/orders/{user}", func(w http.ResponseWriter, r *http.Request) {
		key := prefix + r.PathValue("user")
		body, err := cache.Get(r.Context(), key).Bytes()
		if errors.Is(err, redis.Nil) {
			var loaded any
			loaded, err, _ = flights.Do(key, func() (any, error) {
				body, err := loadOrders(newest, r.PathValue("user"))
				if err != nil {
					return body, err
				}
				return body, cache.Set(r.Context(), key, body, time.Hour).Err()
			})
			body = loaded.([]byte)
		}
		if err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		w.Header().Set("Content-Length", strconv.Itoa(len(body)))
		_, _ = w.Write(body)
	})
	log.Fatal(http.ListenAndServe(os.Getenv(peerAddrVariable), nil))
}

type order struct {
	ID       uint64  `json:"id"`
	User     uint64  `json:"user_id"`
	Merchant string  `json:"merchant_code"`
	Status   string  `json:"status"`
	Amount   string  `json:"amount"`
	Created  string  `json:"created_at"`
	Address  string  `json:"address"`
	Note     *string `json:"note"`
}

func loadOrders(newest *sql.Stmt, user string) ([]byte, error) {
	rows, err := newest.Query(user)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	var orders []order
	for rows.Next() {
		var o order
		if err := rows.Scan(&o.ID, &o.User, &o.Merchant, &o.Status, &o.Amount, &o.Created, &o.Address, &o.Note); err != nil {
			return nil, err
		}
		orders = append(orders, o)
	}
	body, err := json.Marshal(map[string]any{"rows": orders})
	return body, errors.Join(err, rows.Err())
}
