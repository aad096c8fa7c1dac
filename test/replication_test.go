package test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"freshet/internal/testbed"
)

const strongRead = "t/1?consistency=strong"

// refusedAtStart requires `check` and `run` to fail with each of the texts.
func refusedAtStart(b *testbed.Bed, says ...string) {
	b.T.Helper()
	for _, command := range []string{"check", "run"} {
		stdout, stderr, status := b.Run(command)
		assert.Equal(b.T, 1, status, command)
		for _, text := range says {
			assert.Contains(b.T, stdout+stderr, text, command)
		}
	}
}

func awaitLog(n *testbed.Node, text string) {
	n.T.Helper()
	testbed.Until(n.T, "the log says: "+text, func() bool { return strings.Contains(n.Log(), text) })
}

func awaitRefusedReads(n *testbed.Node) {
	n.T.Helper()
	testbed.Until(n.T, "reads are refused", func() bool {
		reply := n.Ask(strongRead)
		return reply.Status == http.StatusServiceUnavailable && strings.Contains(reply.Body, "replication")
	})
}

// onServer returns the bed with Freshet pointed straight at its server, and with a primary if one is given.
func onServer(b, primary *testbed.Bed) *testbed.Bed {
	primaryDSN := ""
	if primary != nil {
		primaryDSN = fmt.Sprintf(", primary_dsn: %q", b.DSN(primary.MySQL.Addr))
	}
	return b.With("mysql", fmt.Sprintf("{dsn: %q%s}", b.DSN(b.MySQL.Addr), primaryDSN))
}

func TestBinlogFilterThatComesWithAFailover(t *testing.T) {
	t.Parallel()
	b := hazardBed(t, testbed.OwnMySQL())
	promoted := b.Replicate("--binlog-ignore-db=ops")
	n := b.Start()
	cacheAll(n)
	promoted.Exec("STOP REPLICA; CREATE DATABASE ops; CREATE TABLE blank LIKE t")
	b.Door.Retarget(promoted.MySQL.Addr)
	n.Bed = promoted
	awaitLog(n, "binlog_ignore_db = ops")
	n.Right(strongRead, hazardQueries["t/1"])
	promoted.Exec(fmt.Sprintf("USE ops; RENAME TABLE %[1]s.t TO %[1]s.old, %[1]s.blank TO %[1]s.t", b.Name))
	assert.Empty(t, n.Get(strongRead).Rows)
	refusedAtStart(promoted, "binlog_ignore_db = ops", "remove binlog_do_db and binlog_ignore_db")
	refusedAtStart(onServer(b, promoted), "the MySQL primary has binlog_ignore_db = ops")
}

func TestReplicaWithAFilter(t *testing.T) {
	t.Parallel()
	primary := hazardBed(t, testbed.OwnMySQL())
	b := onServer(primary.Replicate(), primary)
	filter := func(pattern string) {
		b.Exec("STOP REPLICA;"+testbed.Flavored(
			"CHANGE REPLICATION FILTER REPLICATE_WILD_IGNORE_TABLE = (?)", "SET GLOBAL replicate_wild_ignore_table = ?")+"; START REPLICA",
			pattern)
	}
	filter("mysql.%")
	n := b.Start()
	n.Converged("t/1", hazardQueries["t/1"])

	filter("ops.%")
	awaitLog(n, "replicate_wild_ignore_table = ops.%")
	awaitRefusedReads(n)
	refusedAtStart(b, "replicate_wild_ignore_table = ops.%", "remove the filter")

	filter("mysql.%")
	primary.Exec("UPDATE t SET v = 11")
	n.Bed = primary
	n.Ready().Converged(strongRead, hazardQueries["t/1"])
}

func TestReplicaThatDoesNotLogIsStartedLater(t *testing.T) {
	t.Parallel()
	primary := hazardBed(t, testbed.OwnMySQL())
	replica := primary.On(testbed.StartMySQL(t, "--log-slave-updates=OFF"))
	b := onServer(replica, nil)
	start, stop := testbed.Flavored("START REPLICA", "START SLAVE 'p'"), testbed.Flavored("STOP REPLICA", "STOP SLAVE 'p'")
	primary.FeedAs(b.MySQL, "p")
	b.Exec(stop)
	n := b.Start()
	cacheAll(n)

	primary.Exec("UPDATE t SET v = 11")
	b.Exec(start)
	primary.AwaitReplica(b.MySQL)
	b.Exec(stop) // so soon that no probe need have seen it run
	testbed.Until(t, "an answer", func() bool { return n.Ask(strongRead).Status == http.StatusOK })
	n.Right(strongRead, hazardQueries["t/1"])
	n.Converged("t/1", hazardQueries["t/1"])

	b.Exec(start)
	awaitRefusedReads(n)
	refusedAtStart(b, "is a replica", "log_slave_updates is OFF")
	refusedAtStart(onServer(replica, primary), "log_slave_updates is OFF")
	if testbed.MariaDB {
		b.Exec("STOP SLAVE 'p'; SET GLOBAL p.replicate_do_db = 'ops'; START SLAVE 'p'")
		refusedAtStart(onServer(replica, primary), "GRANT SLAVE MONITOR")
		b.Exec("SET sql_log_bin = 0; GRANT SLAVE MONITOR ON *.* TO " + b.Name)
		stdout, _, _ := onServer(replica, primary).Run("check")
		require.Contains(t, stdout, "replicate_do_db = ops")
	}
}
