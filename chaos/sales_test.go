package chaos

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/stretchr/testify/assert"

	"freshet/internal/health"
	"freshet/internal/testbed"
)

const (
	buyers    = 6
	saleStock = 20
	userLimit = 2
)

// sale runs beside one fault. Its buyers are slow, so that stock lasts into the fault.
type sale struct {
	id int
	// mayLoseCommits is set by a fault in which MySQL itself loses what it has acknowledged.
	mayLoseCommits bool

	// buying is locked to wait for the buyers.
	buying sync.RWMutex
	closed bool
	// told holds the status that each key was last given.
	told sync.Map
}

func (r *run) openSale() {
	next := &sale{id: 1}
	if last := r.sale.Load(); last != nil {
		next.id = last.id + 1
	}
	r.bed.Exec("INSERT INTO sales VALUES (?, ?, TRUE, ?, NULL)", next.id, saleStock, userLimit)
	r.sale.Store(next)
}

func (r *run) buy(ctx context.Context, buyer int) {
	random, pause := testbed.Random(r.t, uint64(400+buyer)), time.Duration(0)
	for attempt := 0; health.Pause(ctx, pause) == nil; attempt++ {
		s := r.sale.Load()
		if pause = time.Duration(random.IntN(1500)) * time.Millisecond; s == nil {
			continue
		}
		key, user, n := fmt.Sprint(buyer, "-", attempt), fmt.Sprint("u", random.IntN(saleStock)),
			[]*testbed.Node{r.veteran, r.api}[random.IntN(2)]
		s.buying.RLock()
		if !s.closed {
			s.try(n, key, user, random.IntN(5))
		}
		s.buying.RUnlock()
	}
}

// try never sends a request again, so that what a failure leaves behind must be cleared by Freshet.
func (s *sale) try(n *testbed.Node, key, user string, then int) {
	if reply, _ := n.Buy(s.id, key, user, 1); reply.Status != http.StatusCreated {
		return
	}
	url := fmt.Sprint(n.API, "/v1/sales/", s.id, "/reservations/", key)
	s.told.Store(key, "held|confirmed|released")
	method, status := http.MethodGet, "held"
	switch then {
	case 0:
		method, status = http.MethodDelete, "released"
	case 1:
		method, url, status = http.MethodPost, url+"/confirm", "confirmed"
	}
	if reply, _ := n.Try(method, url, ""); reply.Status == http.StatusOK {
		s.told.Store(key, status)
	}
}

// closeSale buys what is left, and holds all that buyers were told against MySQL.
func (r *run) closeSale() {
	s := r.sale.Load()
	s.buying.Lock()
	defer s.buying.Unlock()
	s.closed = true
	live := fmt.Sprint(" FROM sale_reservations WHERE status <> 'released' AND sale_id = ", s.id)
	attempt := 0
	testbed.Eventually(r.t, func() error {
		var wg sync.WaitGroup
		for range saleStock {
			attempt++
			key := fmt.Sprint("last-", attempt)
			wg.Go(func() { s.try(r.api, key, key, 2) })
		}
		wg.Wait()
		reply, err := r.veteran.Buy(s.id, fmt.Sprint("late-", attempt), fmt.Sprint("late-", attempt), 1)
		if sold := r.bed.Value("SELECT COUNT(*)" + live); err == nil &&
			(sold != fmt.Sprint(saleStock) || !strings.Contains(reply.Body, "sold-out")) {
			err = fmt.Errorf("sale %d has sold %s, and answers %s", s.id, sold, reply.Body)
		}
		return err
	})
	assert.Empty(r.t, r.bed.Select("SELECT user_id"+live+fmt.Sprint(" GROUP BY user_id HAVING SUM(quantity) > ", userLimit)))
	r.sold += saleStock
	for key, status := range s.told.Range {
		if !s.mayLoseCommits {
			assert.Regexp(r.t, status, r.bed.Value("SELECT COALESCE(MAX(status), "+
				"'absent') FROM sale_reservations WHERE sale_id = ? AND request_id = ?", s.id, key), "sale %d, key %s", s.id, key)
		}
	}
}
