package demo

import (
	"context"
	"database/sql"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"time"

	"freshet/internal/health"
)

func awaitReady(ctx context.Context, admin string) error {
	for get(ctx, "http://"+admin+"/readyz") != http.StatusOK {
		if err := health.Pause(ctx, 100*time.Millisecond); err != nil {
			return err
		}
	}
	return nil
}

// makeTraffic leaves user 1 and merchants M1 to M5 to whoever is trying the demo.
// It ignores failures, since that person may well drop a table.
func makeTraffic(ctx context.Context, shop *sql.DB, api string) {
	for order := size.Users*size.OrdersEach + 1_000_000; health.Pause(ctx, 100*time.Millisecond) == nil; order++ {
		user, merchant := 2+rand.IntN(size.Users-1), fmt.Sprint("M", 6+rand.IntN(size.Merchants-5))
		_, _ = shop.ExecContext(ctx, `INSERT INTO orders VALUES (?, ?, ?, 'created', ?, UTC_TIMESTAMP(3), '1 Harbour Road', NULL);
			UPDATE orders SET status = 'paid' WHERE id = ?`, order, user, merchant, 5+rand.IntN(200), order-1)
		for _, path := range []string{fmt.Sprint("orders/", user), fmt.Sprint("spend/", user), "contracts/" + merchant} {
			get(ctx, "http://"+api+"/v1/views/"+path)
		}
	}
}

func get(ctx context.Context, url string) (status int) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return 0
	}
	reply, err := http.DefaultClient.Do(request)
	if err != nil {
		return 0
	}
	defer reply.Body.Close()
	_, _ = io.Copy(io.Discard, reply.Body)
	return reply.StatusCode
}
