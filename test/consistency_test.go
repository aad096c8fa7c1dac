package test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"freshet/internal/health"
	"freshet/internal/shop"
	"freshet/internal/testbed"
)

func TestReadYourWrites(t *testing.T) {
	const writers = 32
	pairs := int64(testbed.Scale(4000, 100_000))
	b := hazardBed(t, testbed.WithKafka)
	b.Exec("INSERT INTO t (id, k, v) SELECT 99 + n, 99 + n, 0 FROM " + shop.Numbers(writers))
	b.Settings["loads"] = "{timeout: 30s}"
	projector := b.Spawn("run", "--roles", "projector")
	nodes := []*testbed.Node{b.Spawn("run", "--roles", "ingest,api").Ready(), b.Spawn("run", "--roles", "api").Ready()}

	// The projector runs, limps and stands still by turns, as the pairs are done.
	var done, hits atomic.Int64
	stop := background(t, 1, func(int) error {
		pause := []time.Duration{0, 30 * time.Millisecond, 0, 1500 * time.Millisecond}[done.Load()*16/pairs%4]
		if pause > 0 {
			projector.Process.Signal(syscall.SIGSTOP)
			_ = health.Pause(t.Context(), pause)
			projector.Process.Signal(syscall.SIGCONT)
		}
		return health.Pause(t.Context(), 5*time.Millisecond)
	})
	read := func(n *testbed.Node, path string) (value int64, token string, err error) {
		reply, err := n.Read(path)
		var row struct{ V int64 }
		if err == nil && len(reply.Rows) == 1 {
			err = json.Unmarshal(reply.Rows[0], &row)
		}
		if reply.Hit() {
			hits.Add(1)
		}
		return row.V, reply.Token, err
	}
	together(t, writers, func(writer int) error {
		path := fmt.Sprint([]string{"t/", "t/", "t/", "g/"}[writer%4], 100+writer)
		for written := int64(1); done.Add(1) <= pairs; written++ {
			if err := exec(b, "UPDATE t SET v = ? WHERE id = ?", written, 100+writer); err != nil {
				return err
			}
			strong, token, err := read(nodes[written%2], path+"?consistency=strong")
			if err != nil || strong != written {
				return fmt.Errorf("wrote %d, and a strong read gave %d (%w)", written, strong, err)
			}
			if later, _, err := read(nodes[1-written%2], path+"?token="+token); err != nil || later != written {
				return fmt.Errorf("read %d, and its token gave %d (%w)", written, later, err)
			}
		}
		return nil
	})
	stop()
	t.Logf("%d pairs: %d of %d reads were hits, %d SELECTs", pairs, hits.Load(), 2*pairs, b.Door.Selects())
	assert.Greater(t, hits.Load(), pairs/4, "both paths were tried: the cache when it had caught up")
	assert.Less(t, hits.Load(), 2*pairs-pairs/10, "and MySQL when it had not")
}

func TestStrongReadsComeFromACacheThatHasCaughtUp(t *testing.T) {
	testbed.BothLogs(t, func(t *testing.T, log testbed.Option) {
		n := testbed.NewShop(t, smallShop, log).Start()
		n.Converged("orders/1", ordersOf(1, 20))
		n.Exec(newOrder(1) + ";" + newOrder(2))
		n.Sync()
		strong := n.Right("orders/1?consistency=strong", ordersOf(1, 20))
		assert.True(t, strong.Hit())
		assert.True(t, n.Right("orders/1?token="+strong.Token, ordersOf(1, 20)).Hit())

		timeline, _, _ := strings.Cut(strong.Token, "-")
		future := n.Ask("orders/1?token=" + timeline + "-9999999999")
		require.Equal(t, http.StatusServiceUnavailable, future.Status)
		assert.Equal(t, http.StatusServiceUnavailable, n.Ask("orders/1?consistency=strong&token="+timeline+"-9999999999").Status)
		assert.Equal(t, 1, n.Door.Selects())
	})
}
