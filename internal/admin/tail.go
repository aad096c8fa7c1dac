package admin

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	"encoding/json/jsontext"
	"encoding/json/v2"

	"freshet/internal/config"
	"freshet/internal/health"
	"freshet/internal/tail"
	"freshet/internal/view"
)

// tail streams events, one JSON object a line.
func (a Admin) tail(w http.ResponseWriter, r *http.Request) {
	var key *string
	if query := r.URL.Query(); query.Has("key") {
		key = new(query.Get("key"))
	}
	began, reply, lines := false, http.NewResponseController(w), jsontext.NewEncoder(w, RowsAsTheyAre)
	w.Header().Set("Content-Type", "application/x-ndjson")
	err := a.Tail(r.Context(), r.FormValue("view"), key, func(event tail.Event) error {
		began = true
		return errors.Join(reply.SetWriteDeadline(time.Now().Add(writeTimeout)), json.MarshalEncode(lines, &event), reply.Flush())
	})
	if !began {
		refuse(w, err)
	}
}

// TailOf reads that stream from the process that runs on this machine with the same configuration.
func TailOf(ctx context.Context, cfg *config.Config, name string, key *string, show func(tail.Event) error) error {
	query := url.Values{"view": {name}}
	if key != nil {
		query.Set("key", *key)
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, URL(cfg.Admin)+"/tail?"+query.Encode(), nil)
	if err != nil {
		return err
	}
	if tokens := rowsGuard(cfg).Tokens; len(tokens) > 0 {
		request.Header.Set("Authorization", "Bearer "+tokens[0])
	}
	response, err := (&http.Client{Transport: &http.Transport{TLSClientConfig: pinned(cfg.Admin.TLS)}}).Do(request)
	if err != nil {
		return &health.Problem{
			Cause: "without Kafka, changes come from the admin listener: " + errors.Unwrap(err).Error(),
			Fix:   "run this where `freshet run` is running",
		}
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		text, _ := io.ReadAll(io.LimitReader(response.Body, 4096))
		err = errors.New(strings.TrimSpace(string(text)))
		if response.StatusCode == http.StatusBadRequest {
			return view.AsBadValue(err)
		}
		return err
	}
	for lines := jsontext.NewDecoder(response.Body, RowsAsTheyAre); err == nil; {
		var event tail.Event
		if json.UnmarshalDecode(lines, &event) != nil {
			return errors.New("the running process has stopped sending changes")
		}
		err = show(event)
	}
	return err
}

// URL is where a listener is reached from its own machine.
func URL(settings config.Listener) string {
	host, port, _ := net.SplitHostPort(settings.Listen)
	if host == "" || net.ParseIP(host).IsUnspecified() {
		host = "127.0.0.1"
	}
	if settings.TLS != nil {
		return "https://" + net.JoinHostPort(host, port)
	}
	return "http://" + net.JoinHostPort(host, port)
}

// pinned trusts just the listener's own certificate, which need not name the address.
func pinned(settings *config.TLS) *tls.Config {
	return &tls.Config{MinVersion: tls.VersionTLS12, InsecureSkipVerify: true, VerifyConnection: func(state tls.ConnectionState) error {
		if !bytes.Equal(state.PeerCertificates[0].Raw, settings.Loaded.Certificates[0].Certificate[0]) {
			return errors.New("its certificate is not the one in admin.tls")
		}
		return nil
	}}
}
