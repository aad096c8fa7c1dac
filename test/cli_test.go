package test

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"os"
	osexec "os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"freshet/internal/check"
	"freshet/internal/servers"
	"freshet/internal/testbed"
)

func TestRefusalsNameCauseAndFix(t *testing.T) {
	b := testbed.NewShop(t, smallShop)
	b.Exec("CREATE TABLE keyless (k INT); CREATE TABLE old (id INT PRIMARY KEY) ENGINE = MyISAM; CREATE VIEW seen AS SELECT * FROM orders")
	good := b.Settings
	for name, c := range map[string]struct {
		section, value string
		args           []string
		status         int
		says           string
	}{
		"unknown key":    {"max_stalenes", "5s", nil, 2, `freshet.yaml:\d+: max_stalenes: unknown key; did you mean max_staleness\?`},
		"unset variable": {"redis", `{url: "${NOT_SET_HERE}"}`, nil, 2, "NOT_SET_HERE is not set"},
		"no file":        {args: []string{"-c", "absent.yaml"}, status: 2, says: "no such file.*-c FILE"},
		"unknown flag":   {args: []string{"--rolls"}, status: 2, says: "unknown flag"},
		"lone roles":     {args: []string{"--roles", "api"}, status: 2, says: "--roles needs a kafka section"},
		"mysql password": {
			"mysql", strings.Replace(good["mysql"], testbed.Password, "wrong-"+testbed.Password, 1), nil, 1,
			"Access denied.*fix: correct the user and password",
		},
		"database": {"mysql", strings.Replace(good["mysql"], ")/bed", ")/no", 1), nil, 1, "fix: correct the database name"},
		"redis password": {
			"redis", "{url: 'redis://nobody:" + testbed.Password + "@" + b.Redis.Addr + "'}", nil, 1,
			"fix: correct the user and password in redis.url",
		},
		"missing table":  {"views", "{v: {kind: group, table: ordres, key: id}}", nil, 1, "ordres does not exist; fix: create"},
		"missing column": {"views", "{v: {kind: group, table: orders, key: userid}}", nil, 1, "no column userid.*did you mean user_id"},
		"no primary key": {
			"views", "{v: {kind: group, table: keyless, key: k}, w: {kind: group, table: orders, key: id}}", nil, 1,
			"keyless has no primary key.*fix: ALTER TABLE",
		},
		"engine":   {"views", "{v: {kind: group, table: old, key: id}}", nil, 1, "uses MyISAM.*ENGINE = InnoDB"},
		"SQL view": {"views", "{v: {kind: group, table: seen, key: id}}", nil, 1, "is an SQL view.*base tables"},
	} {
		t.Run(name, func(t *testing.T) {
			if b.Settings = maps.Clone(good); c.section != "" {
				b.Settings[c.section] = c.value
			}
			_, stderr, status := b.Run(append([]string{"run"}, c.args...)...)
			assert.Equal(t, c.status, status)
			assert.Regexp(t, "^freshet: .*"+c.says+".*\n$", stderr, "one line")
			assert.NotContains(t, stderr, testbed.Password)
		})
	}
	stdout, _, status := b.Run("--version")
	assert.Zero(t, status)
	assert.Regexp(t, `^freshet version \d+\.\d+`, stdout)
}

func findings(b *testbed.Bed) []check.Finding {
	stdout, _, status := b.Run("check", "--json")
	var report struct {
		Findings []check.Finding `json:"findings"`
	}
	require.NoError(b.T, json.Unmarshal([]byte(stdout), &report), stdout)
	require.Equal(b.T, min(1, len(report.Findings)), status)
	return report.Findings
}

func TestCheckGivesFixesThatWork(t *testing.T) {
	t.Parallel()
	b := testbed.NewShop(t, smallShop, testbed.WithKafka, testbed.OwnMySQL())
	require.Empty(t, findings(b))
	faults := map[string]bool{ // and whether `run` refuses
		"SET GLOBAL binlog_row_metadata = MINIMAL":        true,
		"SET GLOBAL binlog_row_image = MINIMAL":           false,
		"SET GLOBAL binlog_format = MIXED":                false,
		"ALTER TABLE orders DROP INDEX by_user":           false,
		"ALTER TABLE merchants DROP INDEX by_name":        false,
		"ALTER TABLE refunds ENGINE = MyISAM":             true,
		"REVOKE REPLICATION SLAVE ON *.* FROM " + b.Name:  true,
		"REVOKE REPLICATION CLIENT ON *.* FROM " + b.Name: true,
	}
	if testbed.MariaDB {
		faults["SET GLOBAL gtid_strict_mode = OFF"] = true
	} else {
		faults["SET GLOBAL binlog_order_commits = OFF"] = true
	}
	for fault, fatal := range faults {
		b.Exec(fault)
		found := findings(b)
		require.NotEmpty(t, found, fault)
		assert.Equal(t, fatal, found[0].Fatal, fault)
		if fatal {
			_, stderr, status := b.Run("run")
			assert.Equal(t, 1, status, fault)
			assert.Equal(t, "freshet: "+found[0].Error()+"\n", stderr)
		} else {
			n := b.Start()
			assert.Contains(t, n.Log(), found[0].Cause)
			n.Stop()
		}
		statement, _, _ := strings.Cut(found[0].Fix, ", and add it")
		b.Exec(statement)
		require.Empty(t, findings(b), "after %s", statement)
	}

	nobody, err := servers.FreeAddr()
	require.NoError(t, err)
	b.Settings["mysql"], b.Settings["redis"], b.Settings["kafka"] = fmt.Sprintf("{dsn: %q}", b.DSN(nobody)), "{url: 'redis://"+nobody+"'}",
		"{brokers: ['"+nobody+"']}"
	stdout, _, status := b.Run("check")
	assert.Equal(t, 1, status)
	assert.Regexp(t, "(?s)fix: check that MySQL is running.*fix: check that Redis is running.*fix: check that Kafka is running", stdout)
}

func TestServerSettingsThatNeedARestart(t *testing.T) {
	t.Parallel()
	flags := map[string]string{"--binlog-do-db=other": "leaves out database", "--gtid-mode=OFF": "gtid_mode is OFF"}
	if testbed.MariaDB {
		flags = map[string]string{"--binlog-do-db=other": "leaves out database", "--skip-log-bin": "log_bin is OFF"}
	}
	for flag, says := range flags {
		_, stderr, status := testbed.NewShop(t, smallShop, testbed.OwnMySQL(flag)).Run("run")
		assert.Equal(t, 1, status)
		assert.Contains(t, stderr, says)
	}
}

func TestServersThatComeUpLateArePickedUp(t *testing.T) {
	t.Parallel()
	b := testbed.NewShop(t, smallShop, testbed.OwnMySQL(), testbed.OwnRedis)
	b.MySQL.Stop(syscall.SIGTERM)
	b.Redis.Stop(syscall.SIGKILL)
	n := b.Spawn("run")
	testbed.Until(t, "MySQL is reported", func() bool { return strings.Contains(n.Log(), "check that MySQL is running") })
	assert.Equal(t, http.StatusServiceUnavailable, n.Ask("orders/1").Status)
	for path, want := range map[string]int{"/healthz": http.StatusOK, "/readyz": http.StatusServiceUnavailable} {
		reply, err := n.Try(http.MethodGet, n.Admin+path, "")
		require.NoError(t, err)
		assert.Equal(t, want, reply.Status)
	}
	require.NoError(t, b.MySQL.Start(t.Context()))
	testbed.Until(t, "Redis is reported", func() bool { return strings.Contains(n.Log(), "check that Redis is running") })
	n.Right("orders/1", ordersOf(1, 20))
	require.NoError(t, b.Redis.Start(t.Context()))
	followsWrites(n.Ready(), 1)
	assert.Equal(t, 2, strings.Count(n.Log(), "level=ERROR"), n.Log())
	assert.NotContains(t, n.Log(), testbed.Password)
}

// TestDemo runs the lines that the demo prints, and those of the manual.
func TestDemo(t *testing.T) {
	b := testbed.New(t)
	demo, err := servers.NewProcess("demo")
	require.NoError(t, err)
	t.Cleanup(demo.Close)
	scratch := t.TempDir()
	demo.Env = []string{"TMPDIR=" + scratch}
	require.NoError(t, demo.Launch(t.Context(), func(context.Context) error {
		if !strings.Contains(demo.Output(), "Ctrl-C") {
			return os.ErrNotExist
		}
		return nil
	}, b.Binary(), "demo"))
	printed := demo.Output()
	require.Regexp(t, "(?s)Redis "+servers.RedisVersion+".*MySQL "+servers.MySQLVersion+".*Kafka "+servers.KafkaVersion, printed)

	shell := func(line string) string {
		output, err := osexec.CommandContext(t.Context(), "sh", "-c", line).Output()
		require.NoError(t, err, line)
		return string(output)
	}
	lines := regexp.MustCompile(`(?m)^  (curl|/\S+) .*`).FindAllString(printed, -1)
	assert.Contains(t, shell(lines[0]), "fwd=miss")
	shell(lines[1])
	testbed.Until(t, "the update shows as a hit", func() bool {
		reply := shell(lines[0])
		require.Contains(t, reply, "freshet; hit")
		return strings.Contains(reply, `"note":"hello"`)
	})
	for _, line := range lines[2:] {
		if strings.Contains(line, " tail ") {
			line = "timeout 60 " + line + " | head -n 1"
		}
		switch output := shell(line); {
		case strings.Contains(line, "sql_log_bin"):
			assert.NotContains(t, shell(lines[0]), "unlogged", "the cache has drifted")
		case strings.Contains(line, " repair "):
			assert.Regexp(t, "(?s)columns: note.*drifted 1, repaired 1", output)
			assert.Contains(t, shell(lines[0]), "unlogged")
		default:
			assert.Regexp(t, `^HTTP/1.1 20[01]|All is well|matches MySQL|orders "\d+"  (insert|update)`, output)
		}
	}

	manual, err := os.ReadFile("../docs/api.md")
	require.NoError(t, err)
	sales, err := os.ReadFile("../docs/sales.md")
	require.NoError(t, err)
	api, examples := regexp.MustCompile(`http://[^/]+`).FindString(lines[0]),
		regexp.MustCompile("(?s)```sh\n(.*?)```").FindAllSubmatch(append(manual, sales...), -1)
	require.NotEmpty(t, examples)
	for _, example := range examples {
		script := strings.NewReplacer("http://127.0.0.1:8080", api, "curl ", "curl --fail ").Replace(string(example[1]))
		assert.NotEmpty(t, shell("set -e\n"+script))
	}

	assert.Zero(t, demo.Stop(syscall.SIGINT))
	left, err := filepath.Glob(scratch + "/*")
	require.NoError(t, err)
	assert.Empty(t, left)
	for _, server := range regexp.MustCompile(`is at (\S+)\.`).FindAllStringSubmatch(printed, -1) {
		assert.Error(t, (&servers.Process{Addr: server[1]}).Listening(t.Context()), "%s still listens", server[1])
	}
}
