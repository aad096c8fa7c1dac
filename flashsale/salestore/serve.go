package salestore

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"freshet/internal/redisconn"
)

// Action is what a buyer asks for a key.
type Action string

// The actions.
const (
	Buy     Action = "buy"
	Look    Action = "look"
	Confirm Action = "confirm"
	Release Action = "release"
)

// Status is where a key stands. Only the first four belong to a reservation, and MySQL has the last three of those.
type Status string

// The statuses.
const (
	Pending   Status = "pending"
	Held      Status = "held"
	Confirmed Status = "confirmed"
	Released  Status = "released"
	// Allocated is Pending, for the call that made it so.
	Allocated  Status = "allocated"
	Unknown    Status = "unknown"
	NotStarted Status = "not started"
	SoldOut    Status = "sold out"
	OverLimit  Status = "over limit"
	// Wait means that some process may still be refusing from memory.
	Wait Status = "wait"
)

// Reservation is a key's claim on a sale's stock.
type Reservation struct {
	Key, User string
	Quantity  int64
	Status    Status
	ExpiresAt time.Time
}

// Exists tells a reservation from the reason that there is none.
func (r Reservation) Exists() bool {
	return r.Status == Pending || r.Status == Held || r.Status == Confirmed || r.Status == Released
}

func (r Reservation) text() string {
	if r.Status == Unknown {
		return ""
	}
	return string(r.Status) + " " + strconv.FormatInt(r.Quantity, 10) + " " + strconv.FormatInt(max(0, r.ExpiresAt.UnixMilli()), 10) + " " +
		r.User
}

func parseReservation(key, text string) Reservation {
	fields := strings.SplitN(text, " ", 4)
	if len(fields) < 4 {
		return Reservation{Key: key, Status: Status(text)}
	}
	quantity, _ := strconv.ParseInt(fields[1], 10, 64)
	expiresAt, _ := strconv.ParseInt(fields[2], 10, 64)
	return Reservation{key, fields[3], quantity, Status(fields[0]), time.UnixMilli(expiresAt).UTC()}
}

// Request is an action with, for Buy, the reservation that it asks for.
type Request struct {
	Action Action
	Reservation
	// SentQuoted is the key as the buyer wrote it, if that was in quotes.
	SentQuoted string
}

var quoteEscapes = strings.NewReplacer(`\`, `\\`, `"`, `\"`)

// quotedKey is the other spelling under which the key's reservation may be stored.
func (r *Request) quotedKey() string {
	if r.SentQuoted != "" {
		return r.SentQuoted
	}
	return `"` + quoteEscapes.Replace(r.Key) + `"`
}

// Stock is a sale's counters.
type Stock struct {
	// Total is negative if there is no such sale.
	Total     int64 `json:"total"`
	Allocated int64 `json:"allocated"`
	Started   bool  `json:"started"`
}

// Served is the outcome of a batch of requests.
type Served struct {
	Stock
	Answers []Reservation
	// Queued means that the settler has new work.
	Queued bool
	// RefuseFor is how long, from before the call, nothing will be allocated. Winners are the keys
	// that the caller lacked of this Build; with a RefuseFor it now has them all.
	RefuseFor time.Duration
	Build     string
	Winners   []string
	// TrustLeft is how long the settler's word still holds.
	TrustLeft time.Duration
}

// ErrSaleUnready means that no settler vouches for the sale's counters.
var ErrSaleUnready = errors.New("the sale's counters are being rebuilt")

// ErrSaleDamaged means that a sale's key holds something that Freshet did not write. A rebuild mends it.
var ErrSaleDamaged = errors.New("the sale's counters are damaged")

// Sales have no hash tag, so they spread over a Cluster.
func (k keyspace) sale(id uint64) []string { return []string{fmt.Sprint(k.prefix, "sale:", id)} }

// Caller is what a process knows of a sale, and what it asks of the settler's word.
type Caller struct {
	// Build and Winners say which of the winners' keys it has already.
	Build   string
	Winners int
	// LeastTrustLeft is how long the settler's word must still hold for the sale to answer.
	LeastTrustLeft time.Duration
}

// ServeSale answers requests in one atomic call. Sending them again does no harm.
func (s *Store) ServeSale(ctx context.Context, id uint64, caller Caller, requests []Request) (Served, error) {
	args := make([]any, 0, 3+6*len(requests))
	args = append(args, caller.Build, caller.Winners, caller.LeastTrustLeft.Milliseconds())
	for i := range requests {
		r := &requests[i]
		args = append(args, (*string)(&r.Action), &r.Key, r.quotedKey(), r.SentQuoted != "", &r.User, &r.Quantity)
	}
	ctx, cancel := context.WithTimeout(ctx, redisconn.CallTimeout)
	defer cancel()
	reply, err := saleBuyScript.Run(ctx, s.redis.Client, s.keys.sale(id), args...).Slice()
	if err != nil {
		return Served{}, s.explainSale(err)
	}
	if len(reply) == 0 {
		return Served{}, ErrSaleUnready
	}
	served := Served{
		Total: reply[0].(int64), Allocated: reply[1].(int64), Started: reply[2] == int64(1),
		Queued:    reply[3] != int64(0),
		RefuseFor: time.Duration(reply[4].(int64)) * time.Millisecond,
		Build:     reply[5].(string),
		Answers:   make([]Reservation, len(requests)),
		TrustLeft: time.Duration(reply[9].(int64)) * time.Millisecond,
	}
	for _, key := range reply[6].([]any) {
		served.Winners = append(served.Winners, key.(string))
	}
	for i, answer := range reply[7].([]any) {
		served.Answers[i] = parseReservation(requests[i].Key, answer.(string))
	}
	for _, foundQuoted := range reply[8].([]any) {
		i := foundQuoted.(int64)
		served.Answers[i].Key = requests[i].quotedKey()
	}
	return served, nil
}

// explainSale tells a script that tripped over the sale's own data from a Redis that is in trouble.
func (s *Store) explainSale(err error) error {
	text := err.Error()
	if strings.Contains(text, "WRONGTYPE") || strings.HasPrefix(text, "ERR") && strings.Contains(text, "user_script") {
		return fmt.Errorf("%w: %w", ErrSaleDamaged, s.redis.Explain(err))
	}
	return s.redis.Explain(err)
}
