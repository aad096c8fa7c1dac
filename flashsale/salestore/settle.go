package salestore

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"freshet/internal/redisconn"
)

// ErrTurnLost means that a sale is not as its settler left it: Redis has lost writes, or another settler has been there.
var ErrTurnLost = errors.New("the sale's counters have been changed or lost")

// QueueAtOnce is the most requests in a Backlog, as in sale_settle.lua.
const QueueAtOnce = 1000

// Terms is a sale's row. Negative numbers stand for no sale, no limit and no start.
type Terms struct {
	Total, Limit int64
	// OpensAt is in Unix milliseconds.
	OpensAt int64
}

// Settlement is news from MySQL.
type Settlement struct {
	// Rebuild first empties the sale.
	Rebuild bool
	// Changed replaces reservations; Unknown removes one.
	Changed []Reservation
	// Done is the last entry of the queue that has been dealt with.
	Done int64
	// TrustFor, if set, opens the sale for that long with these Terms. Ledger is a summary of its reservations.
	TrustFor time.Duration
	Terms    Terms
	Ledger   string
}

// Backlog is what a sale has for its settler.
type Backlog struct {
	Ledger string
	// Queue is the first entries after Done.
	Done  int64
	Queue []Request
}

// Turn is a settler's hold on a sale. The zero value takes it over.
type Turn struct{ last string }

// SettleSale fails with ErrTurnLost if anything came between this call and the turn's last.
func (s *Store) SettleSale(ctx context.Context, id uint64, turn *Turn, news Settlement) (Backlog, error) {
	next := redisconn.RandomID()
	args := append(make([]any, 0, 9+2*len(news.Changed)), turn.last, next, redisconn.Flag(news.Rebuild), news.TrustFor.Milliseconds(),
		news.Done, news.Ledger, news.Terms.Total, news.Terms.Limit, news.Terms.OpensAt)
	for _, r := range news.Changed {
		args = append(args, r.Key, r.text())
	}
	ctx, cancel := context.WithTimeout(ctx, redisconn.CallTimeout)
	defer cancel()
	reply, err := saleSettleScript.Run(ctx, s.redis.Client, s.keys.sale(id), args...).Slice()
	if err != nil {
		return Backlog{}, s.explainSale(err)
	} else if len(reply) == 0 {
		return Backlog{}, ErrTurnLost
	}
	turn.last = next
	backlog := Backlog{Ledger: reply[0].(string), Done: reply[1].(int64)}
	for pair := range slices.Chunk(reply[2].([]any), 2) {
		action, key, _ := strings.Cut(pair[0].(string), " ")
		backlog.Queue = append(backlog.Queue, Request{Action: Action(action), Reservation: parseReservation(key, pair[1].(string))})
	}
	return backlog, nil
}
