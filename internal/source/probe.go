package source

import (
	"context"
	"database/sql"
	"strings"
	"time"

	"freshet/internal/column"
	"freshet/internal/health"
)

// unloggedMark moves whenever MariaDB applies a transaction that it does not log. As part of the timeline, it voids
// the cache at once, however briefly replication ran. MySQL counts such transactions in its position.
const unloggedMark = `'' /*M! , IF(@@global.log_slave_updates, '', @@global.gtid_slave_pos) */`

// currentRun is the connection's run, with that mark.
const currentRun = "CONCAT(@freshet_run, " + unloggedMark + ")"

// probe is what one server says of itself.
type probe struct {
	topology
	at                           time.Time
	run, version, account, gtids string
	foldsNames, encrypted        bool
	// process is the run with the server's place. A copy of its files that starts in the same second has the same run.
	process string
}

func isMariaDB(version string) bool { return strings.Contains(version, "MariaDB") }

func probeServer(ctx context.Context, conn *sql.Conn) (*probe, error) {
	p := &probe{at: time.Now()}
	results := send(ctx, conn,
		"SELECT "+currentRun+", VERSION(), CURRENT_USER(), @@lower_case_table_names"+
			" /*!80000 , @@global.gtid_executed */ /*M! , CONCAT(@@global.gtid_binlog_state, ',', @@global.gtid_slave_pos) */"+
			", CONCAT_WS('/', @@hostname, @@port, CRC32(@@datadir))",
		"SHOW STATUS LIKE 'Ssl_cipher'", readTopologyStatus, readTopologyVariables)
	server := results.first()
	p.encrypted = results.first().at(1) != ""
	p.status = results.variables()
	p.variables = results.variables()
	if err := results.close(); err != nil {
		return nil, err
	}
	p.run, p.version, p.account = server.at(0), server.at(1), quoteAccount(server.at(2))
	p.process = p.run + "@" + server.at(5)
	p.foldsNames, p.gtids = server.at(3) != "0", server.at(4)
	return p, p.readChannels(ctx, conn)
}

func (p *probe) readChannels(ctx context.Context, conn *sql.Conn) error {
	statement := "SHOW REPLICA STATUS"
	switch {
	case tooOld(p.version): // which Inspect reports
		return nil
	case isMariaDB(p.version) && p.role() == "": // a primary needs no grant for them
		return nil
	case isMariaDB(p.version):
		statement = "SHOW ALL SLAVES STATUS"
	}
	results := send(ctx, conn, statement)
	p.channels = results.all()
	err := results.close()
	if hasCode(err, codePrivilegeNeeded) {
		p.channelsHidden = true
		return nil
	}
	return err
}

func quoteAccount(account string) string {
	at := strings.LastIndexByte(account, '@')
	return column.Quote(account[:max(0, at)]) + "@" + column.Quote(account[at+1:])
}

// primaryState is what the primary of a replica last said.
type primaryState struct {
	*probe
	// problems are the ways in which its binlog, and so the replica, can lack its changes.
	problems []*health.Problem
}

// examinePrimary does nothing unless the source is a replica.
func (s *Source) examinePrimary(ctx context.Context) error {
	if s.primary == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, s.timeout)
	defer cancel()
	conn, err := s.primary.Conn(ctx)
	if err != nil {
		return explainPrimary(err)
	}
	defer conn.Close()
	found, err := probeServer(ctx, conn)
	if err != nil {
		return explainPrimary(err)
	}
	const name = "the MySQL primary"
	state := &primaryState{found, found.unlogged(name)}
	results := send(ctx, conn, readBinlogStatus(found.version))
	filter := binlogFilter(name, results.first())
	switch err := results.close(); {
	case hasCode(err, codePrivilegeNeeded):
		state.problems = append(state.problems, refusal(
			"the account "+found.account+" may not see whether the primary's binlog has filters",
			"on the primary, run: GRANT REPLICATION CLIENT ON *.* TO "+found.account))
	case err != nil:
		return explainPrimary(err)
	case filter != nil:
		state.problems = append(state.problems, filter)
	}
	s.primaryState.Store(state)
	return nil
}
