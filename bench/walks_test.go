package bench

import (
	"bytes"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"os/exec"
	"testing"
	"time"

	"github.com/prometheus/procfs"
	"github.com/stretchr/testify/require"

	"freshet/internal/shop"
	"freshet/internal/testbed"
)

// BenchmarkWalks holds each command that goes over all rows against a bare SELECT * of the table.
func BenchmarkWalks(b *testing.B) {
	const rowsEach = 50
	rows := testbed.Scale(1_000_000, 10_000_000)
	bed := newShop(b, shop.Size{}, testbed.WithKafka, testbed.OwnRedis,
		testbed.OwnMySQL("--innodb-buffer-pool-size=4G", "--innodb-redo-log-capacity=4G"))
	for from := 0; from < rows; from += 100_000 { // each user's orders lie scattered, as they would
		bed.Exec(fmt.Sprintf(`SET sql_log_bin = 0; INSERT INTO orders SELECT %d + n, 1 + (%[1]d + n) %% %d, 'M1', 1 + n %% 4, n / 100,
			TIMESTAMP '2026-01-01 00:00:00' + INTERVAL %[1]d + n SECOND, CONCAT(n %% 200, ' Harbour Road'), NULL FROM %[3]s`, from,
			rows/rowsEach, shop.Numbers(100_000)))
	}
	bed.Settings["views"], bed.Settings["repair"], bed.Settings["loads"] = ordersOnly, "{every: 24h, rows_per_second: 1000000000}",
		"{timeout: 30s}"
	bed.Spawn("run").Ready()
	results := map[string][]float64{}
	for range testbed.Scale(runs, 1) {
		bare := selectAll(b, bed, rows)
		results["select-rows/s"] = append(results["select-rows/s"], bare)
		for _, name := range []string{"warm", "repair", "snapshot", "replay"} {
			if name == "warm" || name == "replay" {
				require.NoError(b, bed.Redis.Client.FlushAll(b.Context()).Err())
				bed.Sync()
			}
			command, began := bed.Command(name, "--json"), time.Now()
			output, megabytes := runToEnd(b, command)
			perSecond := float64(rows) / time.Since(began).Seconds()
			var done struct{ Rows, Checked, Drifted int }
			require.NoError(b, json.Unmarshal(output, &done))
			require.Equal(b, []int{rows, 0}, []int{done.Rows + rowsEach*done.Checked, done.Drifted}, name)
			results[name+"-x-select"] = append(results[name+"-x-select"], perSecond/bare)
			results[name+"-MB"] = append(results[name+"-MB"], megabytes)
		}
	}
	for unit, values := range results {
		report(b, unit, values)
	}
}

// runToEnd watches a command's peak memory. What the system reports at its end would count this process's too.
func runToEnd(b *testing.B, command *exec.Cmd) (output []byte, megabytes float64) {
	var printed bytes.Buffer
	command.Stdout = &printed
	require.NoError(b, command.Start())
	process, err := procfs.NewProc(command.Process.Pid)
	require.NoError(b, err)
	ended := make(chan error)
	go func() { ended <- command.Wait() }()
	for {
		select {
		case err := <-ended:
			require.NoError(b, err)
			return printed.Bytes(), megabytes
		case <-time.After(20 * time.Millisecond):
			status, _ := process.NewStatus()
			megabytes = max(megabytes, float64(status.VmHWM)/1e6)
		}
	}
}

func selectAll(b *testing.B, bed *testbed.Bed, want int) (perSecond float64) {
	began, count := time.Now(), 0
	rows, err := bed.DB.QueryContext(b.Context(), "SELECT * FROM orders")
	require.NoError(b, err)
	defer rows.Close()
	values := make([]any, 8)
	for i := range values {
		values[i] = new(sql.RawBytes)
	}
	for ; err == nil && rows.Next(); count++ {
		err = rows.Scan(values...)
	}
	require.NoError(b, errors.Join(err, rows.Err()))
	require.Equal(b, want, count)
	return float64(count) / time.Since(began).Seconds()
}
