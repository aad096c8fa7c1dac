package testbed

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"

	"github.com/stretchr/testify/require"
)

// Page is a key's part of a reply.
type Page struct {
	Rows []json.RawMessage `json:"rows"`
	Next string            `json:"next"`
}

// Reply is an HTTP reply, with its JSON read if it is 200.
type Reply struct {
	Page
	Results map[string]Page `json:"results"`
	Token   string          `json:"token"`

	Status int         `json:"-"`
	Header http.Header `json:"-"`
	Body   string      `json:"-"`
}

// Cache is Cache-Status without the cache's name.
func (r Reply) Cache() string { return strings.TrimPrefix(r.Header.Get("Cache-Status"), "freshet; ") }

// Hit reports whether no rows were read from MySQL.
func (r Reply) Hit() bool { return strings.HasPrefix(r.Cache(), "hit") }

// Try sends a request, with headers as name and value pairs. Any goroutine may call it.
func (n *Node) Try(method, url, body string, headers ...string) (reply Reply, err error) {
	request, err := http.NewRequestWithContext(context.Background(), method, url, strings.NewReader(body))
	if err != nil {
		return reply, err
	}
	for pair := range slices.Chunk(headers, 2) {
		request.Header.Set(pair[0], pair[1])
	}
	response, err := n.Client.Do(request)
	if err != nil {
		return reply, err
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	reply.Status, reply.Header, reply.Body = response.StatusCode, response.Header, string(text)
	if err == nil && reply.Status == http.StatusOK && response.Header.Get("Content-Type") == "application/json" {
		err = json.Unmarshal(text, &reply)
	}
	return reply, err
}

// Read fetches a path below /v1/views/, and fails unless it is 200. Any goroutine may call it.
func (n *Node) Read(path string, headers ...string) (Reply, error) {
	reply, err := n.Try(http.MethodGet, n.API+"/v1/views/"+path, "", headers...)
	if err == nil && reply.Status != http.StatusOK {
		err = fmt.Errorf("%s: %s", path, reply.Body)
	}
	return reply, err
}

// Buy asks for a reservation. Any goroutine may call it.
func (n *Node) Buy(sale int, key, user string, quantity int, headers ...string) (Reply, error) {
	body, _ := json.Marshal(map[string]any{"user_id": user, "quantity": quantity})
	return n.Try(http.MethodPost, fmt.Sprint(n.API, "/v1/sales/", sale, "/reservations"), string(body),
		append(headers, "Idempotency-Key", key)...)
}

// Get is Read that fails the test.
func (n *Node) Get(path string, headers ...string) Reply {
	n.T.Helper()
	reply, err := n.Read(path, headers...)
	require.NoError(n.T, err)
	return reply
}

// Ask fetches a path below /v1/views/, whatever its status.
func (n *Node) Ask(path string, headers ...string) Reply {
	n.T.Helper()
	reply, err := n.Try(http.MethodGet, n.API+"/v1/views/"+path, "", headers...)
	require.NoError(n.T, err)
	return reply
}

// Right fetches a path once, and requires the rows that the SQL gives.
func (n *Node) Right(path, query string) Reply {
	n.T.Helper()
	reply := n.Get(path)
	require.NoError(n.T, Differs(n.Select(query), reply.Rows), "%s (%s) against %s", path, reply.Cache(), query)
	return reply
}

// Converged waits for a hit that has the rows that the SQL gives.
func (n *Node) Converged(path, query string) (reply Reply) {
	n.T.Helper()
	want := n.Select(query)
	Eventually(n.T, func() (err error) {
		reply, err = n.Read(path)
		if err != nil {
			return err
		}
		if !reply.Hit() {
			return fmt.Errorf("%s is %s", path, reply.Cache())
		}
		return Differs(want, reply.Rows)
	})
	return reply
}
