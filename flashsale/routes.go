package flashsale

import (
	"math"
	"net/url"
	"regexp"
	"strconv"
	"strings"

	"encoding/json/v2"

	"github.com/valyala/fasthttp"

	"freshet/flashsale/salestore"
	"freshet/internal/listener"
)

const keyHeader = "the Idempotency-Key header"

func refusal(status int, kind, title, detail string) *listener.Problem {
	return listener.Problem{Type: "urn:freshet:" + kind, Title: title, Status: status, Detail: detail}.Prepared()
}

var (
	refusals = map[salestore.Status]*listener.Problem{
		salestore.SoldOut:    refusal(fasthttp.StatusConflict, "sold-out", "Sold out", "the sale does not have that many left"),
		salestore.NotStarted: refusal(fasthttp.StatusConflict, "not-started", "Not started", "the sale is not open"),
		salestore.OverLimit: refusal(fasthttp.StatusConflict, "over-limit", "Over the limit",
			"the user would have more than the sale allows"),
		salestore.Released: refusal(fasthttp.StatusConflict, "released", "Released",
			"the reservation was released, or has expired; buy with a new key"),
		salestore.Confirmed: refusal(fasthttp.StatusConflict, "confirmed", "Confirmed",
			"the reservation is confirmed, and cannot be released"),
		salestore.Unknown: {Status: fasthttp.StatusNotFound, Detail: "the sale has no reservation with this key"},
	}
	errKeyReused = refusal(fasthttp.StatusUnprocessableEntity, "key-reused", "Key reused",
		"this Idempotency-Key was sent before with another user or quantity")
	errNoSale  = &listener.Problem{Status: fasthttp.StatusNotFound, Detail: "there is no such sale"}
	errNoRoute = &listener.Problem{Status: fasthttp.StatusNotFound, Detail: "there is no such route; write a slash in a key as %2F"}

	respondAsync = regexp.MustCompile(`(?i)(^|,)\s*respond-async\s*($|[,;])`)
)

// Serve answers a path below /v1/sales/. Every error is a *listener.Problem.
func (s *Sales) Serve(http *fasthttp.RequestCtx, path string) error {
	number, rest, _ := strings.Cut(path, "/")
	request, err := parseRequest(http, rest)
	if err != nil {
		return err
	}
	id, err := strconv.ParseUint(number, 10, 64)
	if err != nil {
		return listener.BadRequest("a sale's id is a whole number")
	}
	prefer := http.Request.Header.Peek("Prefer")
	c, exists := s.counter(id)
	if !exists {
		return errNoSale
	}
	if request.Action == salestore.Buy && !isName(request.Key) {
		// What is between the quotes is no key, so only a reservation that is stored with them can be meant.
		stored, err := c.ask(salestore.Request{
			Action: salestore.Look, Reservation: request.Reservation, SentQuoted: request.SentQuoted,
		}, false)
		if err != nil {
			return c.unavailable(request, err)
		}
		if !stored.Exists() {
			return badName(keyHeader)
		}
		request.Key = stored.Key
	}
	v, err := c.ask(request, len(prefer) > 0 && respondAsync.Match(prefer))
	made := v.Exists()
	switch {
	case err != nil:
		return c.unavailable(request, err)
	case v.Total < 0:
		return errNoSale
	case rest == "":
		return writeJSON(http, v.Stock)
	case request.Action == salestore.Buy && made && differs(request, v.Reservation):
		return errKeyReused
	case !made,
		v.Status == salestore.Confirmed && request.Action == salestore.Release,
		v.Status == salestore.Released && (request.Action == salestore.Buy || request.Action == salestore.Confirm):
		if count := s.metrics.refusals[v.Status]; count != nil {
			count.Inc()
		}
		return refusals[v.Status]
	}
	return writeReservation(http, id, request.Action, v.Reservation)
}

func parseRequest(http *fasthttp.RequestCtx, path string) (request salestore.Request, err error) {
	rest, isReservation := strings.CutPrefix(path, "reservations/")
	key, action, hasAction := strings.Cut(rest, "/")
	method, allowed := string(http.Method()), "POST"
	request.Action = salestore.Look
	switch {
	case path == "":
		allowed = "GET, HEAD"
	case path == "reservations":
		request.Action = salestore.Buy
	case !isReservation || hasAction && action != "confirm":
		return request, errNoRoute
	case hasAction:
		request.Action = salestore.Confirm
	default:
		allowed = "GET, HEAD, DELETE"
		if http.IsDelete() {
			request.Action = salestore.Release
		}
	}
	for choice := range strings.SplitSeq(allowed, ", ") {
		switch {
		case choice != method:
		case request.Action == salestore.Buy:
			return parsePurchase(http)
		case path == "":
			return request, nil
		default:
			key, err = url.PathUnescape(key)
			if err != nil {
				return request, listener.BadRequest("the key has a % that is not followed by two hex digits")
			}
			return withKey(request, "the key", key)
		}
	}
	http.Response.Header.Set(fasthttp.HeaderAllow, allowed)
	return request, &listener.Problem{Status: fasthttp.StatusMethodNotAllowed, Detail: "use " + allowed}
}

func parsePurchase(http *fasthttp.RequestCtx) (salestore.Request, error) {
	var body struct {
		User     string `json:"user_id"`
		Quantity int64  `json:"quantity"`
	}
	if json.Unmarshal(http.PostBody(), &body, json.RejectUnknownMembers(true)) != nil {
		return salestore.Request{}, listener.BadRequest(`the body must be {"user_id":"u1","quantity":1}`)
	}
	request := salestore.Request{Action: salestore.Buy, User: body.User, Quantity: body.Quantity}
	if body.Quantity < 1 || body.Quantity > math.MaxUint32 {
		return request, listener.BadRequest("quantity must be from 1 to 4294967295")
	}
	if !isName(request.User) {
		return request, badName("user_id")
	}
	return withKey(request, keyHeader, string(http.Request.Header.Peek("Idempotency-Key")))
}

func writeReservation(http *fasthttp.RequestCtx, id uint64, action salestore.Action, r salestore.Reservation) error {
	body := struct {
		Key       string           `json:"key"`
		User      string           `json:"user_id"`
		Quantity  int64            `json:"quantity"`
		Status    salestore.Status `json:"status"`
		ExpiresAt string           `json:"expires_at,omitzero"`
	}{r.Key, r.User, r.Quantity, r.Status, ""}
	switch {
	case r.Status == salestore.Pending:
		http.SetStatusCode(fasthttp.StatusAccepted)
	case action == salestore.Buy:
		http.SetStatusCode(fasthttp.StatusCreated)
	}
	if r.Status == salestore.Held {
		body.ExpiresAt = r.ExpiresAt.Format("2006-01-02T15:04:05.000Z")
	}
	if action == salestore.Buy {
		http.Response.Header.Set(fasthttp.HeaderLocation, "/v1/sales/"+strconv.FormatUint(id, 10)+"/reservations/"+url.PathEscape(r.Key))
	}
	return writeJSON(http, &body)
}

func writeJSON(http *fasthttp.RequestCtx, value any) error {
	body, err := json.Marshal(value)
	http.Success("application/json", append(body, '\n'))
	return err
}
