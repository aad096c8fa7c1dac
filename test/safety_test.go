package test

import (
	"crypto/tls"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/getkin/kin-openapi/openapi3"
	"github.com/getkin/kin-openapi/openapi3filter"
	"github.com/getkin/kin-openapi/routers/legacy"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"freshet/internal/shop"
	"freshet/internal/testbed"
)

func TestTokensAndTLSOnBothListeners(t *testing.T) {
	certificate := testbed.NewCertificate(t)
	b := testbed.NewShop(t, smallShop)
	for _, section := range []string{"api", "admin"} {
		b.Settings[section] = fmt.Sprintf("tokens: [old-%s, new-%[1]s], tls: {cert: %s, key: %s}", section, certificate.Cert,
			certificate.Key)
	}
	n := b.Launch()
	plain := n.API
	n.API, n.Admin = strings.Replace(n.API, "http", "https", 1), strings.Replace(n.Admin, "http", "https", 1)
	n.Client.Transport.(*http.Transport).TLSClientConfig = &tls.Config{RootCAs: certificate.Pool, MinVersion: tls.VersionTLS12}
	n.Ready() // probes need no token
	for address, section := range map[string]string{
		n.API + "/v1/views/orders/1": "api", n.API + "/openapi.json": "api", n.Admin + "/metrics": "admin",
		n.Admin + "/debug/pprof/heap": "admin",
	} {
		for header, allowed := range map[string]bool{
			"Bearer old-" + section: true, "bearer new-" + section: true, "": false, "Bearer": false, "Bearer new-": false,
			"Basic new-" + section: false,
			"Bearer new-" + map[string]string{"api": "admin", "admin": "api"}[section]: false,
		} {
			reply, err := n.Try(http.MethodGet, address, "", "Authorization", header)
			require.NoError(t, err)
			assert.Equal(t, map[bool]int{true: http.StatusOK, false: http.StatusUnauthorized}[allowed], reply.Status, "%s with %q", address,
				header)
			assert.Equal(t, allowed, reply.Header.Get("WWW-Authenticate") == "")
		}
	}
	_, err := n.Try(http.MethodGet, plain+"/v1/views/orders/1", "", "Authorization", "Bearer new-api")
	require.Error(t, err, "nothing is served in the clear")
	assert.NotContains(t, n.Log(), "new-api")
}

// TestRepliesMatchOpenAPI also holds each limit and each kind of bad input.
func TestRepliesMatchOpenAPI(t *testing.T) {
	b := testbed.NewShop(t, smallShop)
	b.Exec("INSERT INTO merchants SELECT CONCAT('C', n), 'Chain' FROM " + shop.Numbers(1001) +
		"; DROP TABLE refunds; INSERT INTO sales VALUES (1, 5, TRUE, NULL, NULL)")
	b.Sell(b.Door.Addr, "1h")
	n := b.Start()
	awaitStock(n, 1, 5, 0, true)
	served, err := n.Try(http.MethodGet, n.API+"/openapi.json", "")
	require.NoError(t, err)
	description, err := openapi3.NewLoader().LoadFromData([]byte(served.Body))
	require.NoError(t, err)
	router, err := legacy.NewRouter(description)
	require.NoError(t, err)

	options := &openapi3filter.Options{IncludeResponseStatus: true, AuthenticationFunc: openapi3filter.NoopAuthenticationFunc}
	first := n.Get("orders/1?limit=1")
	for _, c := range []struct {
		path, body string
		status     int
		says       string
	}{
		{
			path:   "orders/1?limit=1000&where=note.null.true&where=status.in.(paid,created)&after=" + first.Next + "&token=" + first.Token,
			status: 200,
		},
		{path: "orders/1?consistency=strong&limit=2", status: 200, says: `"next":"`},
		{path: "contracts/M4", status: 200, says: `{"rows":[],"next":null,"token":"`},
		{path: "contracts?by=name&value=Acme&where=terms.null.false", status: 200, says: "fee_percent"},
		{path: "orders/batch?limit=1", body: `{"keys":["1",2,"404"]}`, status: 200, says: `"404":{"rows":[],"next":null}`},
		{path: "contracts/" + strings.Repeat("k", 16), status: 200},
		{path: "contracts/" + strings.Repeat("k", 4096), status: 400, says: "16 characters"},
		{path: "contracts/M1?where=" + url.QueryEscape("business_line.eq.' OR 1=1; -- \x00{}/\\"), status: 200, says: `"rows":[]`},
		{
			path: "orders/1?where=" + url.QueryEscape("address.eq.'); DROP TABLE orders; -- \\") + "&token=0000000000000000-1", status: 200,
			says: `"rows":[]`,
		},
		{path: "nothing/1", status: 404},
		{path: "contracts.name/Acme", status: 404},
		{path: "spend/1", status: 503, says: "refunds does not exist"},
		{path: "orders/abc", status: 400, says: "the key is not a number"},
		{path: "orders/1%20OR%201=1", status: 400},
		{path: "contracts/%FF", status: 400, says: "not UTF-8"},
		{path: "contracts/" + strings.Repeat("k", 4097), status: 400, says: "4096 bytes"},
		{path: "orders/1?pad=" + strings.Repeat("k", 33<<10), status: 400, says: "32 KiB"},
		{path: "orders/1?limit=0", status: 400, says: "from 1 to 1000"},
		{path: "orders/1?limit=1001", status: 400},
		{path: "orders/1?limit=1&limit=2", status: 400, says: "twice"},
		{path: "orders/1?limt=1", status: 400, says: "did you mean limit?"},
		{path: "orders/1?after=AAAA", status: 400, says: "cursor"},
		{path: "contracts/M1?after=" + first.Next, status: 400, says: "cursor"},
		{path: "orders/1?token=7", status: 400, says: "token"},
		{path: "orders/1?consistency=weak", status: 400},
		{path: "orders/1?where=statsu.eq.paid", status: 400, says: "did you mean status?"},
		{path: "orders/1?where=status.like.paid", status: 400, says: "one of eq"},
		{path: "orders/1?where=amount.gt.1e400", status: 400, says: "not a number"},
		{path: "orders/1?where=created_at.gt.yesterday", status: 400, says: "not a date"},
		{path: "orders/1?where=id.in.(" + strings.Repeat("1,", 1000) + "1)", status: 400, says: "1000 values"},
		{path: "orders/1?" + strings.Repeat("where=id.gt.1&", 33), status: 400, says: "32 filters"},
		{path: "contracts/M1?where=terms.eq.1", status: 400, says: "cannot be compared"},
		{path: "contracts?by=nmae&value=x", status: 400, says: "did you mean name?"},
		{path: "contracts?by=name", status: 400},
		{path: "contracts?by=name&value=Chain", status: 413, says: "1000 keys"},
		{path: "orders/batch", body: `{"keys":[` + strings.Repeat("1,", 1000) + `1]}`, status: 413, says: "1000 keys"},
		{path: "orders/batch", body: strings.Repeat(" ", 1<<20+1), status: 413, says: "1 MiB"},
		{path: "orders/batch", body: `{"keys":` + strings.Repeat("[", 100_000), status: 400},
		{path: "orders/batch", body: `{"keys":[null]}`, status: 400},
		{path: "orders/batch", body: `["1"]`, status: 400},
		{path: "../sales/1", status: 200},
		{path: "../sales/1/reservations", body: `{"user_id":"u","quantity":6}`, status: 409},
		{path: "../sales/1/reservations", body: `{"user_id":"u","quantity":1}`, status: 201, says: "expires_at"},
		{path: "../sales/1/reservations/k", status: 200},
		{path: "../sales/1/reservations/k/confirm", body: " ", status: 200, says: "confirmed"},
	} {
		method, label := http.MethodGet, c.path[:min(80, len(c.path))]
		if c.body != "" {
			method = http.MethodPost
		}
		path := strings.Replace("/v1/views/"+c.path, "views/../", "", 1)
		var reply testbed.Reply
		testbed.Eventually(t, func() (err error) { // a client that is still sending too much may see only the link close
			reply, err = n.Try(method, n.API+path, c.body, "Idempotency-Key", "k")
			return err
		})
		assert.Equal(t, c.status, reply.Status, "%s: %s", label, reply.Body)
		assert.Contains(t, reply.Body, c.says, label)
		assert.NotRegexp(t, "SELECT|127.0.0.1|"+testbed.Password, reply.Body)

		request, err := http.NewRequestWithContext(t.Context(), method, path, strings.NewReader(c.body))
		require.NoError(t, err)
		request.Header.Set("Content-Type", "application/json")
		route, parameters, err := router.FindRoute(request)
		require.NoError(t, err, label)
		asked := &openapi3filter.RequestValidationInput{Request: request, PathParams: parameters, Route: route, Options: options}
		if c.status == http.StatusOK && !strings.Contains(c.path, "%") {
			require.NoError(t, openapi3filter.ValidateRequest(t.Context(), asked), label)
		}
		assert.NoError(t, openapi3filter.ValidateResponse(t.Context(), &openapi3filter.ResponseValidationInput{
			RequestValidationInput: asked, Status: reply.Status, Header: reply.Header, Body: io.NopCloser(strings.NewReader(reply.Body)),
			Options: asked.Options,
		}), label)
	}
	for method, path := range map[string]string{http.MethodDelete: "/v1/views/orders/1", http.MethodGet: "/v1/views/orders/1/2"} {
		reply, err := n.Try(method, n.API+path, "")
		require.NoError(t, err)
		assert.Equal(t, map[string]int{http.MethodDelete: 405, http.MethodGet: 404}[method], reply.Status)
		assert.True(t, json.Valid([]byte(reply.Body)))
	}
	followsWrites(n, 1)
}

func TestSlowClientsTimeOut(t *testing.T) {
	t.Parallel()
	n := testbed.NewShop(t, smallShop).Start()
	starts := [][2]string{
		{n.API, ""}, {n.API, "GET /v1/views/orders/1 HT"}, {n.Admin, "GET /metrics HT"},
		{n.API, "POST /v1/views/orders/batch HTTP/1.1\r\nHost: x\r\nContent-Length: 100\r\n\r\n{"},
	}
	together(t, len(starts), func(i int) error {
		conn, err := new(net.Dialer).DialContext(t.Context(), "tcp", strings.TrimPrefix(starts[i][0], "http://"))
		if err != nil {
			return err
		}
		defer conn.Close()
		_ = conn.SetDeadline(time.Now().Add(30 * time.Second))
		_, _ = io.WriteString(conn, starts[i][1])
		_, err = io.ReadAll(conn) // ends without an error only if the server hangs up
		return err
	})
}
