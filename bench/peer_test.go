package bench

import (
	"database/sql"
	"encoding/json"
	"errors"
	"log"
	"net/http"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"
	"github.com/valyala/fasthttp"
	"golang.org/x/sync/singleflight"

	"freshet/internal/servers"
	"freshet/internal/testbed"
)

const peerVariable = "FRESHET_PEER"

// startPeer runs a peer in a process of its own, as Freshet is.
func startPeer(bed *testbed.Bed, kind string) *servers.Process {
	process, err := servers.NewProcess("peer")
	require.NoError(bed.T, err)
	bed.T.Cleanup(process.Close)
	self, err := os.Executable()
	require.NoError(bed.T, err)
	process.Env = []string{
		peerVariable + "=" + kind, "PEER_ADDR=" + process.Addr, "PEER_REDIS=" + bed.Redis.Addr, "PEER_NAME=" + bed.Name,
		"PEER_DSN=root@tcp(" + bed.MySQL.Addr + ")/" + bed.Name,
	}
	require.NoError(bed.T, process.Launch(bed.T.Context(), process.Listening, self))
	return process
}

type peer struct {
	cache   *redis.Client
	db      *sql.DB
	prefix  string
	flights singleflight.Group
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func servePeer(kind string) {
	if kind == "constant" {
		body := []byte(strings.Repeat(`"user_id":1,`+strings.Repeat(" ", 155), rowsEach))
		log.Fatal(fasthttp.ListenAndServe(os.Getenv("PEER_ADDR"),
			func(request *fasthttp.RequestCtx) { request.Success("application/json", body) }))
	}
	p := &peer{
		cache:  redis.NewClient(&redis.Options{Addr: os.Getenv("PEER_REDIS"), PoolSize: connections}),
		db:     must(sql.Open("mysql", os.Getenv("PEER_DSN")+"?interpolateParams=true")),
		prefix: os.Getenv("PEER_NAME") + ":peer:",
	}
	p.db.SetMaxIdleConns(connections)
	cacheAside(p, "orders", "SELECT * FROM orders WHERE user_id = ? ORDER BY created_at DESC, id DESC LIMIT 20", func(o *order) []any {
		return []any{&o.ID, &o.User, &o.Merchant, &o.Status, &o.Amount, &o.Created, &o.Address, &o.Note}
	})
	cacheAside(p, "contracts", "SELECT * FROM contracts WHERE merchant_code = ? ORDER BY id", func(c *contract) []any {
		return []any{&c.ID, &c.Merchant, &c.Line, &c.Status, &c.Starts, &c.Ends, (*[]byte)(&c.Terms)}
	})
	http.HandleFunc("POST /v1/sales/{id}/reservations", p.buyer(kind))
	log.Fatal(http.ListenAndServe(os.Getenv("PEER_ADDR"), nil))
}

// cacheAside is as a good team writes it: one GET of ready JSON, empty results included, and one SELECT for each missing key.
func cacheAside[Row any](p *peer, name, query string, fields func(*Row) []any) {
	statement := must(p.db.Prepare(query))
	http.HandleFunc("GET /v1/views/"+name+"/{key}", func(w http.ResponseWriter, r *http.Request) {
		key := p.prefix + name + ":" + r.PathValue("key")
		body, err := p.cache.Get(r.Context(), key).Bytes()
		if errors.Is(err, redis.Nil) {
			var loaded any
			loaded, err, _ = p.flights.Do(key, func() (any, error) {
				body, err := loadRows(statement, r.PathValue("key"), fields)
				if err != nil {
					return body, err
				}
				return body, p.cache.Set(r.Context(), key, body, time.Hour).Err()
			})
			body = loaded.([]byte)
		}
		reply(w, http.StatusOK, body, err)
	})
}

func reply(w http.ResponseWriter, status int, body []byte, err error) {
	if err != nil {
		http.Error(w, err.Error(), http.StatusServiceUnavailable)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Content-Length", strconv.Itoa(len(body)))
	w.WriteHeader(status)
	_, _ = w.Write(body)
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

type contract struct {
	ID       uint64          `json:"id"`
	Merchant string          `json:"merchant_code"`
	Line     string          `json:"business_line"`
	Status   string          `json:"status"`
	Starts   string          `json:"starts_on"`
	Ends     string          `json:"ends_on"`
	Terms    json.RawMessage `json:"terms"`
}

func loadRows[Row any](statement *sql.Stmt, key string, fields func(*Row) []any) ([]byte, error) {
	rows, err := statement.Query(key)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	all := []Row{}
	for rows.Next() {
		var row Row
		if err := rows.Scan(fields(&row)...); err != nil {
			return nil, err
		}
		all = append(all, row)
	}
	body, err := json.Marshal(map[string]any{"rows": all})
	return body, errors.Join(err, rows.Err())
}
