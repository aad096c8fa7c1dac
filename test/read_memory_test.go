package test

import (
	"bufio"
	"crypto/sha256"
	"fmt"
	"io"
	"net"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"freshet/internal/shop"
	"freshet/internal/testbed"
)

// mostMegabytes is what the runbook allows a process under the default memory_mb.
const mostMegabytes = 300

// newArchive has small keys from 1001 on. Each key below that has so many rows of 1,000 bytes.
func newArchive(t *testing.T, largeKeys, rowsEach, smallKeys int, options ...testbed.Option) *testbed.Bed {
	b := testbed.New(t, options...)
	b.Exec("CREATE TABLE files (id INT PRIMARY KEY, box INT, body TEXT, KEY (box))")
	for box := 1; box <= largeKeys; box++ {
		b.Exec("SET sql_log_bin = 0; INSERT INTO files SELECT ? + n, ?, REPEAT(LEFT(SHA2(n, 256), 32), 31) FROM "+shop.Numbers(rowsEach),
			box*100_000, box)
	}
	b.Exec("SET sql_log_bin = 0; INSERT INTO files SELECT n, 1000 + n, REPEAT(LEFT(SHA2(n, 256), 32), 60) FROM " + shop.Numbers(smallKeys))
	b.Settings["views"] = "{files: {kind: group, table: files, key: box}, file: {kind: group, table: files, key: id}}"
	b.Settings["memory_mb"] = "64"
	b.Settings["loads"] = "{timeout: 30s}"
	return b
}

// digest reads a reply of any size, and keeps only a hash of its rows.
func digest(n *testbed.Node, method, path, body string) (status int, cache, hash string, err error) {
	request, err := http.NewRequestWithContext(n.T.Context(), method, n.API+"/v1/views/"+path, strings.NewReader(body))
	if err != nil {
		return 0, "", "", err
	}
	response, err := n.Client.Do(request)
	if err != nil {
		return 0, "", "", err
	}
	defer response.Body.Close()
	const lastBytes = 100 // which hold the token
	sum := sha256.New()
	if _, err = io.CopyN(sum, response.Body, response.ContentLength/1024*1024-lastBytes); err == nil {
		_, err = io.Copy(io.Discard, response.Body)
	}
	return response.StatusCode, response.Header.Get("Cache-Status"), fmt.Sprintf("%x", sum.Sum(nil)), err
}

func keysBody(first, count int) string { return `{"keys":[` + numberList(first, count) + `]}` }

func numberList(first, count int) string {
	keys := make([]string, count)
	for i := range keys {
		keys[i] = strconv.Itoa(first + i)
	}
	return strings.Join(keys, ",")
}

func requireModest(t *testing.T, n *testbed.Node, what string) {
	t.Logf("%s: the process peaked at %.0f MB", what, n.PeakMegabytes())
	require.Less(t, n.PeakMegabytes(), float64(mostMegabytes))
}

func redisFigure(t *testing.T, b *testbed.Bed, section, name string) int {
	figure, err := strconv.Atoi(b.Redis.Client.InfoMap(t.Context()).Item(section, name))
	require.NoError(t, err)
	return figure
}

func TestManyReadersOfOneLargeKey(t *testing.T) {
	rows, smallKeys := testbed.Scale(4_000, 15_000), testbed.Scale(1000, 20_000)
	b := newArchive(t, 1, rows, smallKeys, testbed.OwnRedis)
	require.NoError(t, b.Redis.Client.ConfigSet(t.Context(), "maxmemory", "256mb").Err())
	require.NoError(t, b.Redis.Client.ConfigSet(t.Context(), "maxmemory-policy", "volatile-lru").Err())
	n := b.Spawn("run").Ready()
	for first := 1; first <= smallKeys; first += 1000 {
		require.Len(t, batch(n, "file/batch", keysBody(first, 1000)).Results, 1000)
	}
	next := 0
	stopOthers := background(t, 1, func(int) error {
		next = next%smallKeys + 1
		reply, err := n.Read("file/" + strconv.Itoa(next))
		if err == nil && !reply.Hit() {
			err = fmt.Errorf("another key is %s", reply.Cache())
		}
		return err
	})

	var hashes sync.Map
	for _, wanted := range []string{"freshet; ", "freshet; hit"} { // cold, then cached
		together(t, 60, func(int) error {
			status, cache, hash, err := digest(n, http.MethodGet, "files/1", "")
			hashes.Store(hash, true)
			if err == nil && (status != http.StatusOK || !strings.HasPrefix(cache, wanted)) {
				err = fmt.Errorf("%d, %s", status, cache)
			}
			return err
		})
	}
	_, _, hash, err := digest(n, http.MethodGet, "files/1", "")
	require.NoError(t, err)
	for seen := range hashes.Range {
		assert.Equal(t, hash, seen)
	}
	requireModest(t, n, fmt.Sprintf("60 readers of %d rows of 1 KB", rows))

	together(t, 20, func(reader int) error {
		id := 100_000 + (reader+1)*rows/20
		reply, err := n.Read(fmt.Sprint("files/1?where=id.eq.", id))
		if err == nil && (!reply.Hit() || len(reply.Rows) != 1 || !strings.Contains(reply.Body, fmt.Sprint(`"id":`, id))) {
			err = fmt.Errorf("%s: %.100s", reply.Cache(), reply.Body)
		}
		return err
	})
	stopOthers()
	requireModest(t, n, "then 20 filters on them")
	t.Logf("Redis peaked at %d MB", redisFigure(t, b, "Memory", "used_memory_peak")>>20)
	assert.Zero(t, redisFigure(t, b, "Stats", "evicted_keys"))
	assert.True(t, n.Right("files/1", "SELECT * FROM files WHERE box = 1 ORDER BY id").Hit())
}

func TestBatchOfLargeKeysIsRefusedEarly(t *testing.T) {
	keys := testbed.Scale(20, 128)
	n := newArchive(t, keys, 4000, 1, testbed.OwnRedis).Spawn("run").Ready()
	for range 3 { // each finds more of them cached
		reply := batch(n, "files/batch", keysBody(1, keys))
		require.Equal(t, http.StatusRequestEntityTooLarge, reply.Status, reply.Body)
	}
	status, _, _, err := digest(n, http.MethodPost, "files/batch", keysBody(1, 15))
	require.NoError(t, err)
	assert.Equal(t, http.StatusOK, status, "one that fits is answered")
	requireModest(t, n, fmt.Sprintf("a batch of %d keys of 4 MB", keys))
}

func TestManyBatchesAtOnce(t *testing.T) {
	n := newArchive(t, 0, 0, 20_000).Spawn("run").Ready()
	batches := testbed.Scale(40, 200)
	together(t, batches, func(reader int) error {
		status, _, _, err := digest(n, http.MethodPost, "files/batch", keysBody(1001+reader%testbed.Scale(2, 20)*1000, 1000))
		if err == nil && status != http.StatusOK {
			err = fmt.Errorf("status %d", status)
		}
		return err
	})
	requireModest(t, n, fmt.Sprintf("%d batches of 1,000 keys of 2 KB", batches))
}

func TestIdleConnectionsKeepNoReplies(t *testing.T) {
	n := newArchive(t, 1, 200, 1).Spawn("run").Ready()
	connections := testbed.Scale(1500, 5000)
	for range connections {
		conn, err := new(net.Dialer).DialContext(t.Context(), "tcp", strings.TrimPrefix(n.API, "http://"))
		require.NoError(t, err)
		t.Cleanup(func() { _ = conn.Close() })
		_, err = io.WriteString(conn, "GET /v1/views/files/1 HTTP/1.1\r\nHost: test\r\n\r\n")
		require.NoError(t, err)
		response, err := http.ReadResponse(bufio.NewReader(conn), nil)
		require.NoError(t, err)
		require.Greater(t, response.ContentLength, int64(200_000))
		require.NoError(t, response.Body.Close())
	}
	requireModest(t, n, fmt.Sprintf("%d connections that have each read 200 KB", connections))
}

// A page that is put together from pieces must be of one moment, whatever is written meanwhile.
func TestLargePagesAreNeverTorn(t *testing.T) {
	t.Parallel()
	b := testbed.New(t)
	b.Exec("CREATE TABLE posts (id INT PRIMARY KEY, k INT, at INT, round INT, body TEXT, KEY (k, at))")
	b.Exec("INSERT INTO posts SELECT n, 1, n, 0, REPEAT('x', 25000) FROM " + shop.Numbers(200))
	b.Settings["views"] = "{posts: {kind: list, table: posts, key: k, order_by: at, keep: 500}}"
	n := b.Start()
	const all = "SELECT * FROM posts WHERE k = 1 %s ORDER BY at DESC LIMIT %d"
	n.Converged("posts/1?limit=500", fmt.Sprintf(all, "", 500))

	random := testbed.Random(t, 1)
	for range 10 {
		limit, least := 1+random.IntN(200), random.IntN(200)
		path := fmt.Sprintf("posts/1?limit=%d&where=at.gt.%d", limit, least)
		first := n.Right(path, fmt.Sprintf(all, fmt.Sprint("AND at > ", least), limit))
		require.True(t, first.Hit())
		require.Equal(t, 200-least > limit, first.Next != "", path)
		if first.Next != "" {
			n.Right(path+"&after="+first.Next, fmt.Sprintf(all, fmt.Sprint("AND at > ", least, " AND at <= ", 200-limit), limit))
		}
	}

	background(t, 1, func(int) error { return exec(b, "UPDATE posts SET round = round + 1 WHERE id IN (1, 200)") })
	for range testbed.Scale(10, 30) {
		rows := n.Get("posts/1?limit=500&consistency=strong").Rows
		require.True(t, n.Get("posts/1?where=at.eq.1").Hit(), "an entry that keeps changing is still read from Redis")
		require.Len(t, rows, 200)
		round := func(row []byte) string { return strings.Split(string(row), ",")[3] }
		require.Equal(t, round(rows[0]), round(rows[199]))
	}
}

func TestRequestBodies(t *testing.T) {
	t.Parallel()
	n := testbed.NewShop(t, smallShop).Start()
	for _, padding := range []int{0, 16<<10 - 12, 16<<10 - 11, 100 << 10, 1<<20 - 12, 1<<20 - 11} {
		text := `{"keys":[1]}` + strings.Repeat(" ", padding)
		chunked := io.MultiReader(strings.NewReader(text))
		for _, body := range []io.Reader{strings.NewReader(text), chunked} {
			//nolint:noctx // the client has a timeout
			response, err := n.Client.Post(n.API+"/v1/views/orders/batch", "application/json", body)
			if len(text) > 1<<20 && err != nil {
				continue // the server closed the connection while the body was being sent
			}
			require.NoError(t, err)
			require.NoError(t, response.Body.Close())
			assert.Equal(t, len(text) > 1<<20, response.StatusCode == http.StatusRequestEntityTooLarge, len(text))
			assert.Equal(t, len(text) <= 1<<20, response.StatusCode == http.StatusOK, len(text))
			assert.Equal(t, "private, no-cache", response.Header.Get("Cache-Control"))
		}
	}
}
