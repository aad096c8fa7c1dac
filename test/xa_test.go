package test

import (
	"context"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"freshet/internal/testbed"
)

// No setting holds MariaDB between logging an XA commit and showing it while loads go on. So these tests log one
// transaction's commit, and keep a second of the same name prepared off the log. A reader of the log cannot tell them apart.
const (
	loggedXA   = "XA START 'k'; UPDATE t SET v = 11 WHERE id = 1; XA END 'k'; XA PREPARE 'k'; XA COMMIT 'k';"
	unloggedXA = "SET sql_log_bin = 0;" + xaUpdate + "XA PREPARE 'k'"
)

// prepareOffTheLog returns the function that makes the transaction show.
func prepareOffTheLog(b *testbed.Bed) (show func()) {
	session, err := b.DB.Conn(b.T.Context())
	require.NoError(b.T, err)
	b.T.Cleanup(func() { _ = session.Close() })
	run := func(statements string) {
		_, err := session.ExecContext(context.Background(), statements)
		require.NoError(b.T, err)
	}
	run(unloggedXA)
	show = sync.OnceFunc(func() { run("XA COMMIT 'k'; SET sql_log_bin = 1") })
	b.T.Cleanup(show) // the name is the whole server's
	return show
}

func TestXACommitThatShowsLate(t *testing.T) {
	t.Run("held", xaCommitIsHeld)
	if testbed.MariaDB { // MySQL's position moves only once the commit shows
		t.Run("logged long before", strongReadSeesAnXACommitThatShowsLate)
		t.Run("logged before the first start", xaCommitLoggedBeforeTheFirstStart)
	}
}

func strongReadSeesAnXACommitThatShowsLate(t *testing.T) {
	b := hazardBed(t)
	b.Settings["memory_mb"] = "16"
	n := b.Start()
	for _, restart := range []bool{false, true} {
		cacheAll(n)
		n.Stop()
		b.Exec(loggedXA)
		show := prepareOffTheLog(b)
		b.Exec("INSERT INTO calm SELECT COUNT(*) + 2 FROM calm")
		n = b.Launch()
		n.Sync()
		n.Converged("calm/1", hazardQueries["calm/1"]) // other views go on
		if restart {
			n.Stop()
			n = b.Launch()
			testbed.Eventually(t, func() error { _, err := n.Read("calm/1"); return err })
			b.Exec("INSERT INTO calm VALUES (99)")
			n.Sync()
		}
		for range 3 {
			assert.False(t, n.Right("t/1", hazardQueries["t/1"]).Hit())
			assert.False(t, n.Right("g/1", hazardQueries["g/1"]).Hit())
		}
		show()
		n.Right("t/1?consistency=strong", hazardQueries["t/1"])
		n.Right("g/1?consistency=strong", hazardQueries["g/1"])
	}
	stillFollows(n)
}

func xaCommitLoggedBeforeTheFirstStart(t *testing.T) {
	b := hazardBed(t)
	b.Exec(loggedXA)
	show := prepareOffTheLog(b)
	n := b.Launch()
	awaitLog(n, "XA commit")
	testbed.Eventually(t, func() error { _, err := n.Read("t/1"); return err })
	for range 3 {
		assert.False(t, n.Right("t/1", hazardQueries["t/1"]).Hit())
	}
	show()
	n.Right("t/1?consistency=strong", hazardQueries["t/1"])
	stillFollows(n)
}

func xaCommitIsHeld(t *testing.T) {
	b := hazardBed(t)
	b.Settings["loads"] = "{timeout: 500ms}"
	n := b.Start()
	b.Exec(xaUpdate + "XA PREPARE 'k'")
	b.Sync()
	seen, release, committed := n.Value("SELECT @@global."+testbed.GTIDVariable()), b.HoldCommits(), make(chan struct{})
	go func() {
		defer close(committed)
		testbed.Eventually(t, func() error { return exec(b, "XA COMMIT 'k'") })
	}()
	testbed.Until(t, "the commit is logged", func() bool {
		return n.Value("SELECT CONCAT(@@global."+testbed.GTIDVariable()+" /*!80000 , @@global.gtid_owned */)") != seen
	})
	for range 3 {
		_, _ = n.Read("t/1")
		_, _ = n.Read("g/1")
	}
	release()
	<-committed
	n.Right("t/1?consistency=strong", hazardQueries["t/1"])
	observe(n)
	stillFollows(n)
}
