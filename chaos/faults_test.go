package chaos

import (
	"os/exec"
	"sync"
	"syscall"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"freshet/internal/servers"
	"freshet/internal/shop"
	"freshet/internal/testbed"
)

// fault returns when it has ended. What it leaves to tidy waits until hits are back.
type fault struct {
	name   string
	inject func()
}

func pick[T any](r *run, from ...T) T { return from[r.random.IntN(len(from))] }

// linger is how long a fault lasts: often past max_staleness and the servers' own time limits.
func (r *run) linger() {
	<-time.After(pick[time.Duration](r, 200, 1000, 2500, 4000) * time.Millisecond)
}

func (r *run) kill(processes ...*servers.Process) {
	for _, p := range processes {
		p.Stop(syscall.SIGKILL)
	}
	r.linger()
	r.restart(processes...)
}

func (r *run) restart(processes ...*servers.Process) {
	var wg sync.WaitGroup
	for _, p := range processes {
		wg.Go(func() { assert.NoError(r.t, p.Start(r.t.Context())) })
	}
	wg.Wait()
}

func (r *run) freeze(processes ...*servers.Process) {
	defer servers.Suspend(processes...)()
	r.linger()
}

// leadingIngest hands the lead to the ingest process that may be killed.
func (r *run) leadingIngest() *servers.Process {
	leads := func() bool { return r.ingest.Metric("freshet_ingest_active") == 1 }
	if !leads() {
		defer servers.Suspend(r.veteran.Process)()
		testbed.Until(r.t, "the standby takes over", leads)
	}
	return r.ingest.Process
}

// faults that hit one of Freshet's processes hit its counterpart in the usual design too.
func (r *run) faults() []fault {
	group := r.bed.Group
	return []fault{
		{"kill -9 ingest", func() { r.kill(r.leadingIngest()) }},
		{"kill -9 projector", func() { r.kill(r.projector.Process, r.deleter) }},
		{"kill -9 api", func() { r.kill(r.api.Process, r.usualReader) }},
		{"SIGSTOP ingest", func() { r.freeze(r.leadingIngest()) }},
		{"SIGSTOP projector", func() { r.freeze(r.projector.Process, r.deleter) }},
		{"SIGSTOP api", func() { r.freeze(r.api.Process, r.usualReader) }},
		{"SIGSTOP past Kafka's session", func() {
			defer servers.Suspend(r.veteran.Process, r.deleter)()
			testbed.Until(r.t, "the other projector has every shard", func() bool {
				return r.projector.Series("freshet_lag_seconds") == shards
			})
			r.linger()
		}},
		{"cut links", func() {
			for _, door := range r.doors {
				door.Cut()
			}
			for _, node := range group.Primaries() {
				require.NoError(r.t, node.Client.ClientKillByFilter(r.t.Context(), "TYPE", "normal").Err())
			}
		}},
		{"half-open links to MySQL", func() {
			for _, door := range r.doors[:1+r.random.IntN(len(r.doors))] {
				defer door.Freeze()()
			}
			r.linger()
		}},

		{"Kafka leaders move", r.bed.MoveLeaders},
		{"kill -9 a broker", func() { r.kill(pick(r, r.bed.Brokers...).Process); r.tidy = r.bed.AwaitReplicas }},
		{"SIGSTOP a broker", func() { r.freeze(pick(r, r.bed.Brokers...).Process); r.tidy = r.bed.AwaitReplicas }},
		{"Kafka outage", func() {
			pick(r, r.kill, r.freeze)(r.bed.Brokers[0].Process, r.bed.Brokers[1].Process, r.bed.Brokers[2].Process)
			r.bed.AwaitReplicas()
		}},

		{"Redis failover with lost writes", func() { r.failRedisOver(false) }},
		{"Redis failover from a frozen primary", func() { r.failRedisOver(true) }},
		{"Redis restarts from an old RDB", func() {
			primary := pick(r, group.Primaries()...)
			require.NoError(r.t, primary.Client.Save(r.t.Context()).Err())
			r.linger()
			primary.Stop(syscall.SIGKILL)
			r.restart(primary.Process)
			r.tidy = group.Heal
		}},
		{"FLUSHALL", func() { require.NoError(r.t, pick(r, group.Primaries()...).Client.FlushAll(r.t.Context()).Err()) }},
		{"SCRIPT FLUSH", func() {
			for _, node := range group.Nodes {
				require.NoError(r.t, node.Client.ScriptFlush(r.t.Context()).Err())
			}
		}},

		{"MySQL restarts", func() { r.kill(r.bed.MySQL.Process) }},
		{"SIGSTOP MySQL", func() { r.freeze(r.bed.MySQL.Process) }},
		{"MySQL failover with lost commits", func() { r.failMySQLOver(true) }},
		{"MySQL switchover", func() { r.failMySQLOver(false) }},
		{"DDL", r.changeDefinition},
	}
}

// failRedisOver promotes a replica that lacks its primary's last writes.
func (r *run) failRedisOver(frozen bool) {
	group, ctx := r.bed.Group, r.t.Context()
	primary := pick(r, group.Primaries()...)
	replica := group.ReplicaOf(primary)
	require.NoError(r.t, primary.Client.Do(ctx, "ACL", "SETUSER", "default", "-psync", "-sync").Err())
	require.NoError(r.t, primary.Client.ClientKillByFilter(ctx, "TYPE", "replica").Err())
	r.linger()
	mend := func() { r.restart(primary.Process) }
	if frozen {
		mend = servers.Suspend(primary.Process)
	} else {
		primary.Stop(syscall.SIGKILL)
	}
	testbed.Until(r.t, "the replica is promoted", func() bool { return group.Promoted(replica) })
	r.tidy = func() {
		mend()
		testbed.Eventually(r.t, func() error { return primary.Client.Do(ctx, "ACL", "SETUSER", "default", "+@all").Err() })
		group.Heal()
	}
}

// failMySQLOver moves the source's address to a replica. In a switchover the old source lives on, read-only, and so do the links to it.
func (r *run) failMySQLOver(crash bool) {
	old, next := *r.bed, *r.bed
	next.MySQL = testbed.StartMySQL(r.t, testbed.Durable...)
	var err error
	next.DB, err = next.MySQL.CreateDatabase(r.t.Context(), old.Name, testbed.Password)
	require.NoError(r.t, err)
	r.copyDatabase(&next)
	old.Feed(next.MySQL)
	if crash {
		r.sale.Load().mayLoseCommits = true
		next.Exec("STOP REPLICA; RESET REPLICA ALL")
		r.linger()
	}

	r.writing.Lock()
	defer r.writing.Unlock()
	if crash {
		old.MySQL.Stop(syscall.SIGKILL)
	} else {
		old.Exec("SET GLOBAL super_read_only = ON")
		old.AwaitReplica(next.MySQL)
		next.Exec("STOP REPLICA; RESET REPLICA ALL")
	}
	r.replaceAll(next.DB, "items", func() {
		for _, door := range r.doors {
			door.Retarget(next.MySQL.Addr)
		}
		r.bed.MySQL, r.bed.DB = next.MySQL, next.DB
	})
	r.tidy = func() { _ = old.DB.Close(); old.MySQL.Close() }
}

// copyDatabase restores a backup, so that a replica need not replay the whole run.
func (r *run) copyDatabase(to *testbed.Bed) {
	dump := exec.CommandContext(r.t.Context(), "sh", "-c", `"$0"dump $1 -P "$2" --single-transaction --databases "$4" | "$0" $1 -P "$3"`,
		testbed.MySQLClient(r.t), "--no-defaults -u root -h 127.0.0.1", r.bed.MySQL.Port(), to.MySQL.Port(), r.bed.Name)
	to.Exec(shop.Schema)
	to.With("sales", "").Sell("", "1h") // for its account
	to.Exec("RESET BINARY LOGS AND GTIDS")
	output, err := dump.CombinedOutput()
	require.NoError(r.t, err, "%s", output)
}

func (r *run) changeDefinition() {
	r.bed.Exec("ALTER TABLE items ADD extra INT DEFAULT 8")
	r.bed.Exec("ALTER TABLE items DROP extra, MODIFY version " + pick(r, "INT", "BIGINT") + " NOT NULL")
	r.writing.Lock()
	defer r.writing.Unlock()
	r.bed.Exec("CREATE TABLE shadow LIKE items; INSERT INTO shadow SELECT id, owner, 19 - place, version FROM items")
	if r.random.IntN(2) == 0 {
		r.replaceAll(r.bed.DB, "items WHERE FALSE", func() { r.bed.Exec("TRUNCATE items") })
	}
	r.replaceAll(r.bed.DB, "shadow", func() { r.bed.Exec("RENAME TABLE items TO old, shadow TO items; DROP TABLE old") })
}
