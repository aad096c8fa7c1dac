package test

import (
	"bufio"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"freshet/internal/status"
	"freshet/internal/testbed"
)

// awaitStatus waits for a report whose problems, as text, match a pattern.
func awaitStatus(b *testbed.Bed, problems string) (report status.Status) {
	b.T.Helper()
	testbed.Eventually(b.T, func() error {
		stdout, stderr, exit := b.Run("status", "--json")
		report = status.Status{}
		require.NoError(b.T, json.Unmarshal([]byte(stdout), &report), stderr)
		require.Equal(b.T, min(1, len(report.Problems)), exit)
		require.NotContains(b.T, stdout, testbed.Password)
		var listed []string
		for _, problem := range report.Problems {
			listed = append(listed, "{"+problem.Subject+" "+problem.Cause+" "+problem.Fix+"}")
		}
		if !regexp.MustCompile(problems).MatchString(fmt.Sprint(listed)) {
			return fmt.Errorf("the problems are %v", report.Problems)
		}
		return nil
	})
	return report
}

func TestStatusSaysWhatIsWrongAndWhatToDo(t *testing.T) {
	t.Parallel()
	b := testbed.NewShop(t, smallShop, testbed.WithKafka, testbed.OwnRedis)
	b.Settings["max_staleness"] = "2s"
	awaitStatus(b, `^\[\{freshet no process is running .* run: freshet run\}\]$`)
	projector, n := b.Spawn("run", "--roles", "projector"), b.Start("ingest", "api")
	awaitStatus(b, `^\[\{repair no process has this role run: freshet run --roles repair\}\]$`)
	b.Start("repair", "ingest")
	n.Converged("orders/1", ordersOf(1, 20))
	b.Exec("SET sql_log_bin = 0; UPDATE orders SET note = 'planted' WHERE user_id = 1")
	succeed(b, "repair", "--view", "orders")
	stop := background(t, 1, func(int) error { _, err := n.Read("orders/1"); return err })
	var report status.Status
	testbed.Until(t, "the reads are counted", func() bool {
		report = awaitStatus(b, `^\[\]$`)
		return report.HitRate != nil && *report.HitRate > 0.9
	})
	stop()
	assert.Equal(t, map[string]int{"ingest": 2, "projector": 1, "api": 1, "repair": 1}, report.Roles)
	require.Len(t, report.Shards, 4)
	assert.Less(t, *report.Shards[3].Lag, 2.0)
	words, _, _ := b.Run("status")
	assert.Regexp(t, `(?s)ingest .*\(standby\).*hit rate +\d.*checked 1, drifted 1, repaired 1\nlag, shards 0-3 +(\d+\.\ds ){4}`, words)

	succeed(b, "db", "off")
	awaitStatus(b, "run: freshet db on")
	succeed(b, "db", "on")
	b.Exec("RENAME TABLE refunds TO gone")
	awaitStatus(b, `view spend in \S+ table \S+refunds does not exist`)
	projector.Process.Stop(syscall.SIGKILL)
	awaitStatus(b, `--roles projector.*4 of 4 shards are further behind`)

	b.Redis.Stop(syscall.SIGKILL)
	awaitStatus(b, `^\[\{redis .*check that Redis is running[^{]*$`)
	probe := func(path string) testbed.Reply {
		reply, err := n.Try(http.MethodGet, n.Admin+path, "")
		require.NoError(t, err)
		return reply
	}
	testbed.Until(t, "it is not ready", func() bool { return probe("/readyz").Status == http.StatusServiceUnavailable })
	assert.Equal(t, http.StatusOK, probe("/startedz").Status, "it still answers reads")
	assert.Regexp(t, `check that Redis is running.*"roles":\["ingest","api"\]`, probe("/status").Body)
}

type explanation struct {
	Served          bool
	CacheStatus     string `json:"cache_status"`
	Reason, Verdict string
	Rows            []struct {
		Cached, MySQL map[string]any
		Columns       []string
		Differs       bool
	}
}

func explain(b *testbed.Bed, view, key string) (found explanation) {
	b.T.Helper()
	require.NoError(b.T, json.Unmarshal([]byte(succeed(b, "explain", view, key, "--json")), &found))
	return found
}

func TestExplainAgreesWithReads(t *testing.T) {
	t.Parallel()
	b := testbed.NewShop(t, smallShop, testbed.WithKafka)
	assert.Contains(t, explain(b, "orders", "1").Reason, "no pipeline")
	projector, n := b.Launch("projector"), b.Start("ingest", "api")
	for _, verdict := range []string{"not cached", "same"} {
		for _, key := range [][2]string{{"orders", "01"}, {"contracts", "m1"}, {"spend", "1"}} {
			found := explain(b, key[0], key[1])
			assert.Equal(t, verdict, found.Verdict)
			assert.Equal(t, verdict == "same", found.Served)
			assert.NotEmpty(t, found.Rows[0].MySQL)
			assert.Equal(t, n.Get(key[0]+"/"+key[1]).Header.Get("Cache-Status"), found.CacheStatus)
		}
	}

	b.Exec("SET sql_log_bin = 0; UPDATE orders SET note = 'planted' WHERE id = 1; DELETE FROM orders WHERE id = 11;" + newOrder(1))
	found := explain(b, "orders", "1")
	var differences []string
	for _, row := range found.Rows {
		if row.Differs {
			differences = append(differences, fmt.Sprint(row.Cached["id"], row.MySQL != nil, row.Columns))
		}
	}
	assert.Equal(t, []string{"<nil> true []", "11 false []", "1 true [note]"}, differences)
	assert.Equal(t, "drifted", found.Verdict)
	assert.Regexp(t, `(?s)would serve it.*Drifted.*columns: note\n    cached: .*"note":null.*MySQL:  .*"planted".*and 8 more`,
		succeed(b, "explain", "orders", "1"))
	assert.NotContains(t, n.Get("orders/1?limit=100").Body, "planted", "nothing was changed")

	projector.Stop()
	b.Exec("UPDATE contracts SET business_line = 'late' WHERE merchant_code = 'M1'")
	assert.Equal(t, "undecided", explain(b, "contracts", "M1").Verdict, "lag is not drift")
	assert.Contains(t, explain(b.With("max_staleness", "100ms"), "contracts", "M1").Reason, "past max_staleness")
	succeed(b, "db", "off")
	selects := b.Door.Selects()
	assert.NotEmpty(t, explain(b, "contracts", "M1").Rows[0].Cached)
	assert.Equal(t, selects, b.Door.Selects())
}

func TestInvalidateReachesMemoryAndFilters(t *testing.T) {
	t.Parallel()
	b := withMemory(testbed.NewShop(t, smallShop))
	n := b.Start()
	for user := range 3 {
		remembered(n, fmt.Sprint("orders/", 1+user), ordersOf(1+user, 20))
	}
	n.Converged("contracts?by=name&value=Acme", contractsOf("M1"))
	testbed.Until(t, "the filter answers", func() bool { return n.Get("contracts/M4").Cache() == "hit; detail=bloom" })
	b.Exec(`SET sql_log_bin = 0; UPDATE orders SET note = 'planted'; UPDATE contracts SET merchant_code = 'M4' WHERE id = 4;
		UPDATE merchants SET name = IF(code = 'M3', 'Acme', 'Other')`)

	assert.JSONEq(t, `{"view":"orders","key":"001"}`, succeed(b, "invalidate", "orders", "001", "--json"))
	n.Right("orders/1", ordersOf(1, 20))
	assert.NotContains(t, n.Get("orders/2").Body, "planted")
	succeed(b.With("views", "{orders: {kind: list, table: orders, key: user_id, order_by: id}}"), "invalidate", "orders", "2")
	n.Right("orders/2", ordersOf(2, 20))
	succeed(b, "invalidate", "contracts", "m4")
	require.Len(t, n.Right("contracts/M4", contractsOf("M4")).Rows, 1)

	succeed(b, "invalidate", "orders")
	n.Right("orders/3", ordersOf(3, 20))
	succeed(b, "invalidate", "contracts")
	n.Right("contracts?by=name&value=Acme", contractsOf("M3"))
	followsWrites(n, 1)
}

// tailOf starts `freshet tail` beside a node. It returns the next line, each time that it is called.
func tailOf(n *testbed.Node, args ...string) (next func() string) {
	command := n.Command(append([]string{"tail"}, args...)...)
	command.Dir = n.Process.Dir
	output, input, err := os.Pipe()
	require.NoError(n.T, err)
	command.Stdout, command.Stderr, command.Cancel = input, input, func() error { return command.Process.Signal(syscall.SIGINT) }
	require.NoError(n.T, command.Start())
	require.NoError(n.T, input.Close())
	n.T.Cleanup(func() {
		_ = command.Wait()
		assert.Zero(n.T, command.ProcessState.ExitCode(), "Ctrl-C is how it ends")
		_ = output.Close()
	})
	lines := bufio.NewScanner(output)
	next = func() string { require.True(n.T, lines.Scan()); return lines.Text() }
	require.Contains(n.T, next(), "Waiting for changes")
	return next
}

func TestTailShowsTheChosenChanges(t *testing.T) {
	t.Parallel()
	testbed.BothLogsWhenFull(t, func(t *testing.T, log testbed.Option) {
		b, certificate := testbed.NewShop(t, smallShop, log), testbed.NewCertificate(t)
		b.Settings["admin"] = fmt.Sprintf("tokens: [t], tls: {cert: %s, key: %s}", certificate.Cert, certificate.Key)
		n := b.Spawn("run")
		testbed.Until(t, "a hit", func() bool { return n.Ask("orders/1").Hit() })
		b.Exec(newOrder(1))
		b.Sync()
		all, orders, merchant := tailOf(n), tailOf(n, "--view", "orders", "--key", "001"),
			tailOf(n, "--view", "contracts", "--key", "m2", "--json")
		b.Exec("UPDATE contracts SET business_line = 'x' WHERE id = 1")
		assert.Regexp(t, `^[\d:.]{12}  contracts "M1"  invalidate$`, all())
		b.Exec("UPDATE orders SET note = ? WHERE id IN (1, 2); UPDATE orders SET user_id = 2 WHERE id = 1; "+
			"UPDATE orders SET user_id = 1 WHERE id = 2;"+
			"DELETE FROM contracts WHERE id = 4", "\x1b[2J\n")
		assert.Contains(t, orders(), `orders "1"  update  id: 1, note: null -> "\u001b[2J\n"`)
		assert.Contains(t, orders(), `orders "1"  delete  {"id":1,"user_id":1,`)
		assert.Contains(t, orders(), `orders "1"  insert  {"id":2,"user_id":1,`)
		assert.Regexp(t, `^\{"kind":"invalidate","time":"20.*","position":\d+,"view":"contracts","key":"M2"\}$`, merchant())
		b.Exec("TRUNCATE orders")
		assert.Contains(t, orders(), "orders  reset")
		b.Sync()
		b.Exec(newOrder(1))
		assert.Contains(t, orders(), "insert", "the reset is shown once, though every shard has it")
	})
}

func TestRowsOnTheAdminListenerAreGuardedAsTheAPIIs(t *testing.T) {
	t.Parallel()
	b := testbed.NewShop(t, smallShop)
	for _, c := range []struct {
		api, admin, host, token string
		status                  int
	}{
		{status: 200}, {host: "localhost:1", status: 200}, {host: "rebound.example", status: 403}, {host: "10.1.1.1", status: 403},
		{admin: "auth: none", host: "freshet", status: 403}, {api: "auth: none", host: "freshet", status: 200},
		{api: "tokens: [a]", admin: "auth: none", status: 401}, {api: "tokens: [a]", host: "freshet", token: "a", status: 200},
		{api: "tokens: [a]", admin: "tokens: [b]", token: "a", status: 401}, {admin: "tokens: [b]", token: "b", status: 200},
	} {
		n := b.With("api", c.api).With("admin", c.admin).Start()
		for _, path := range []string{"/status", "/dead-letters", "/explain?view=orders&key=1", "/tail"} {
			request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, n.Admin+path, nil)
			require.NoError(t, err)
			request.Host = c.host
			request.Header.Set("Authorization", "Bearer "+c.token)
			reply, err := n.Client.Do(request)
			require.NoError(t, err)
			require.NoError(t, reply.Body.Close())
			assert.Equal(t, c.status, reply.StatusCode, "%s with %+v", path, c)
		}
		n.Stop()
	}
}

func TestBadUsageExitsWithTwo(t *testing.T) {
	t.Parallel()
	b := testbed.NewShop(t, smallShop)
	for line, says := range map[string]string{
		"explain orders": "usage: freshet explain VIEW KEY", "explain ordres 1": "did you mean orders?",
		"explain orders x": "the key is not a number",
		"invalidate":       "usage:", "invalidate nothing": "unknown view", "invalidate orders x": "not a number",
		"tail --key 1": "a key needs its view", "tail --view nothing": "unknown view", "dead-letters lst": "unknown command",
		"init --dsn mysql://u:" + testbed.Password + "@h/d": "user:password@tcp", "statsu": "status",
	} {
		stdout, stderr, exit := b.Run(strings.Fields(line)...)
		assert.Equal(t, 2, exit, line)
		assert.Contains(t, stderr, says)
		assert.NotContains(t, stderr, testbed.Password)
		assert.Empty(t, stdout)
	}
	_, stderr, exit := b.Run("tail")
	assert.Equal(t, 1, exit)
	assert.Contains(t, stderr, "where `freshet run` is running")
}
