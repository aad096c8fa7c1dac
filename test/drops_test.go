package test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"freshet/internal/testbed"
)

func TestADropForgetsOnlyItsOwnPages(t *testing.T) {
	t.Parallel()
	b := withMemory(testbed.NewShop(t, smallShop, testbed.WithKafka))
	nodes := []*testbed.Node{b.Start(), b.Start("api")}
	for i, command := range [][]string{{"invalidate", "orders", "1"}, {"repair"}, {"invalidate", "orders"}} {
		bystanders := map[string]string{"spend/1": spendOf(1)}
		if i < 2 {
			bystanders["orders/2"] = ordersOf(2, 20)
		}
		for _, n := range nodes {
			remembered(n, "orders/1", ordersOf(1, 20))
			for path, query := range bystanders {
				remembered(n, path, query)
			}
		}
		// From here on, only memory can make these hits.
		for _, pattern := range []string{":*:spend@*:1", ":*:orders@*:2"} {
			for _, name := range b.Redis.Client.Keys(t.Context(), b.Name+pattern).Val() {
				require.NoError(t, b.Redis.Client.Del(t.Context(), name).Err())
			}
		}
		b.Exec("SET sql_log_bin = 0; UPDATE orders SET note = ? WHERE user_id = 1", fmt.Sprint("unlogged ", i))
		succeed(b, command...)
		for _, n := range nodes {
			n.Right("orders/1", ordersOf(1, 20))
			for path, query := range bystanders {
				before := n.Metric("freshet_memory_hits_total")
				n.Right(path, query)
				assert.Greater(t, n.Metric("freshet_memory_hits_total"), before, "%s after %v", path, command)
			}
		}
	}
}

func TestHangUp(t *testing.T) {
	t.Parallel()
	b := testbed.NewShop(t, smallShop, testbed.WithKafka)
	n := b.Spawn("run").Ready()
	for count := 1; count <= 2; count++ {
		n.Process.Signal(syscall.SIGHUP)
		testbed.Until(t, "it is logged", func() bool { return strings.Count(n.Log(), "SIGHUP") == count })
	}
	followsWrites(n, 1)

	tail := b.Command("tail")
	log, err := os.Create(filepath.Join(t.TempDir(), "log"))
	require.NoError(t, err)
	defer log.Close()
	said := func() string {
		text, err := os.ReadFile(log.Name())
		require.NoError(t, err)
		return string(text)
	}
	tail.Stderr = log
	require.NoError(t, tail.Start())
	testbed.Until(t, "tail has begun", func() bool { return strings.Contains(said(), "Waiting for changes") })
	require.NoError(t, tail.Process.Signal(syscall.SIGHUP))
	require.EqualError(t, tail.Wait(), "exit status 1")
	assert.Contains(t, said(), "stopped by SIGHUP")
	assert.Zero(t, n.Process.Stop(syscall.SIGTERM))
}
