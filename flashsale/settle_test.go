package flashsale

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"freshet/flashsale/salestore"
)

func newTransaction(total, limit int64) *transaction {
	return &transaction{
		terms: salestore.Terms{Total: total, Limit: limit}, now: time.Unix(1000, 0), hold: time.Minute,
		rows: map[string]salestore.Reservation{}, bought: map[string]int64{}, refused: map[string]error{},
	}
}

func ask(action salestore.Action, key, user string, quantity int64) salestore.Request {
	return salestore.Request{Action: action, Key: key, User: user, Quantity: quantity, Status: salestore.Pending}
}

func TestWhatBecomesOfAHold(t *testing.T) {
	for _, c := range []struct {
		action salestore.Action
		after  time.Duration
		want   salestore.Status
	}{
		{salestore.Confirm, time.Minute - time.Millisecond, salestore.Confirmed},
		{salestore.Confirm, time.Minute, salestore.Released},
		{salestore.Release, 0, salestore.Released},
		{salestore.Look, 0, salestore.Held},
		{salestore.Look, time.Minute, salestore.Released},
		{salestore.Buy, 0, salestore.Held},
	} {
		batch := newTransaction(1, -1)
		batch.judge(1, []salestore.Request{ask(salestore.Buy, "k", "ann", 1)})
		batch.now = batch.now.Add(c.after)
		batch.judge(1, []salestore.Request{ask(c.action, "k", "ann", 1)})
		assert.Equal(t, c.want, batch.rows["k"].Status, "%s after %v", c.action, c.after)
	}
}

// Redis may have allocated anything, and MySQL may refuse any row.
func TestTheLedgerNeverOversells(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	actions := []salestore.Action{salestore.Buy, salestore.Buy, salestore.Confirm, salestore.Release, salestore.Look}
	soldOut := 0
	for range 300 {
		batch := newTransaction(12, 6)
		for range 30 {
			batch.now = batch.now.Add(time.Duration(random.IntN(10)) * time.Second)
			request := ask(actions[random.IntN(len(actions))], fmt.Sprint(random.IntN(15)), fmt.Sprint(random.IntN(3)), 1+random.Int64N(4))
			before, existed := batch.rows[request.Key]
			for _, written := range batch.judge(1, []salestore.Request{request}) {
				require.True(t, !existed || before.Status == salestore.Held, "only a hold can change")
				refuse := batch.withdraw
				if existed {
					refuse = batch.keepHold
				}
				if random.IntN(5) == 0 {
					refuse(written, errors.New("refused"))
					require.Equal(t, before, batch.rows[request.Key])
				}
			}

			var counted tally
			bought := map[string]int64{}
			for _, r := range batch.rows {
				counted.rows++
				switch r.Status {
				case salestore.Held:
					counted.held += r.Quantity
				case salestore.Confirmed:
					counted.confirmed += r.Quantity
				default:
					continue
				}
				bought[r.User] += r.Quantity
				require.LessOrEqual(t, bought[r.User], batch.terms.Limit)
			}
			require.Equal(t, counted, batch.tally)
			require.GreaterOrEqual(t, batch.left(), int64(0))
			if batch.left() == 0 {
				soldOut++
			}
		}
	}
	assert.Positive(t, soldOut, "or the total was never tested")
}
