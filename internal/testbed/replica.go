package testbed

import (
	"fmt"

	"github.com/stretchr/testify/require"

	"freshet/internal/servers"
)

// Flavored chooses by the source under test.
func Flavored[T any](mysql, mariaDB T) T {
	if MariaDB {
		return mariaDB
	}
	return mysql
}

// GTIDVariable holds the source's position.
func GTIDVariable() string { return Flavored("gtid_executed", "gtid_binlog_pos") }

// Feed makes a server a replica of the bed's source.
func (b *Bed) Feed(replica *servers.MySQL) { b.FeedAs(replica, "") }

// FeedAs is Feed over a named channel, which MariaDB calls a connection.
func (b *Bed) FeedAs(replica *servers.MySQL, channel string) {
	statements := Flavored(
		`CHANGE REPLICATION SOURCE TO SOURCE_HOST = '127.0.0.1', SOURCE_PORT = %[1]s, SOURCE_USER = 'root', SOURCE_AUTO_POSITION = 1,
			GET_SOURCE_PUBLIC_KEY = 1 FOR CHANNEL '%[2]s'; START REPLICA`,
		`CHANGE MASTER '%[2]s' TO MASTER_HOST = '127.0.0.1', MASTER_PORT = %[1]s, MASTER_USER = 'root', MASTER_USE_GTID = slave_pos;
			START SLAVE '%[2]s'`)
	_, err := replica.Root.ExecContext(b.T.Context(), fmt.Sprintf(statements, b.MySQL.Port(), channel))
	require.NoError(b.T, err)
	b.AwaitReplica(replica)
}

// AwaitReplica waits until a replica has every commit so far.
func (b *Bed) AwaitReplica(replica *servers.MySQL) {
	var status int
	wait := Flavored("SELECT WAIT_FOR_EXECUTED_GTID_SET(?, 60)", "SELECT MASTER_GTID_WAIT(?, 60)")
	require.NoError(b.T, replica.Root.QueryRowContext(b.T.Context(), wait, b.Value("SELECT @@global."+GTIDVariable())).Scan(&status))
	require.Zero(b.T, status)
}

// Replicate returns the bed as it is on a new replica, which is started with the flags.
func (b *Bed) Replicate(flags ...string) *Bed {
	replica := b.On(StartMySQL(b.T, flags...))
	b.Feed(replica.MySQL)
	return replica
}

// On returns the bed with root's connections led to another server.
func (b *Bed) On(server *servers.MySQL) *Bed {
	moved := *b
	moved.MySQL = server
	var err error
	moved.DB, err = server.Open(b.Name)
	require.NoError(b.T, err)
	b.T.Cleanup(func() { _ = moved.DB.Close() })
	return &moved
}
