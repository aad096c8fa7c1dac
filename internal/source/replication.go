package source

import (
	"cmp"
	"errors"
	"strconv"
	"strings"

	"freshet/internal/health"
)

// ErrRefused is in the error of a read from a server whose replication keeps Freshet from proving an answer.
var ErrRefused = errors.New("the database's replication is set up so that Freshet cannot vouch for answers; `freshet check` gives the fix")

// These read what a topology needs, but for its channels. A server leaves out the names that it does not have.
const (
	readTopologyStatus = `SHOW GLOBAL STATUS WHERE Variable_name IN ('Slave_running', 'Slaves_running', 'wsrep_cluster_size',
		'Com_replica_stop', 'Com_stop_slave', 'Com_stop_all_slaves')`
	readTopologyVariables = `SHOW GLOBAL VARIABLES WHERE Variable_name LIKE 'replicate%' OR Variable_name IN ('read_only',
		'log_slave_updates', 'log_replica_updates', 'init_slave', 'init_replica', 'replica_preserve_commit_order', 'gtid_slave_pos',
		'group_replication_group_name', 'group_replication_single_primary_mode', 'wsrep_provider', 'wsrep_gtid_mode')`
)

const roleReplica = "a replica"

// topology is how a server takes changes from others.
type topology struct {
	// status and variables are by lower-case name.
	status, variables map[string]string
	// channels has a row for each source that the server is set to follow. MariaDB shows them only with a further grant.
	channels       []record
	channelsHidden bool
}

func (t topology) count(status string) int {
	number, _ := strconv.Atoi(t.status[status])
	return number
}

// applies reports whether a thread is applying another server's binlog, on any channel or named connection.
func (t topology) applies() bool {
	for _, channel := range t.channels {
		if channel.get("Replica_SQL_Running") == "Yes" {
			return true
		}
	}
	return t.count("slaves_running") > 0
}

func (t topology) inGroup() bool { return t.variables["group_replication_group_name"] != "" }

// hasGalera is also true of a node that is out of its cluster, since it can join again with no restart.
func (t topology) hasGalera() bool {
	provider := t.variables["wsrep_provider"]
	return provider != "" && !strings.EqualFold(provider, "none")
}

func (t topology) hasGaleraPeers() bool { return t.count("wsrep_cluster_size") > 1 }

func (t topology) hasFollowed() bool {
	return len(t.channels) > 0 || t.variables["gtid_slave_pos"] != "" || t.inGroup()
}

// role names the way in which the server can be behind another, and is empty if it cannot.
// A promoted replica keeps its old channel, but is writable and no longer runs it.
func (t topology) role() string {
	switch {
	case t.hasGaleraPeers():
		return "a node of a Galera cluster"
	case t.inGroup() && t.variables["group_replication_single_primary_mode"] == "OFF":
		return "one of several primaries in a replication group"
	case t.applies(), t.hasFollowed() && IsOn(t.variables["read_only"]):
		return roleReplica
	}
	return ""
}

// unlogged lists the ways in which the server applies changes that do not reach its binlog.
func (t topology) unlogged(server string) (problems []*health.Problem) {
	if t.role() == "" && !t.hasGalera() {
		return nil
	}
	if cmp.Or(t.variables["log_replica_updates"], t.variables["log_slave_updates"]) == "OFF" {
		problems = append(problems, refusal(
			"log_slave_updates is OFF on "+server+", so the writes that it takes from other servers are not in its binlog",
			"add log_slave_updates to that server's option file and restart it"))
	}
	if strings.Contains(strings.ToLower(cmp.Or(t.variables["init_replica"], t.variables["init_slave"])), "sql_log_bin") {
		problems = append(problems, refusal(
			"init_slave sets sql_log_bin on "+server+", so the writes that it replicates may not be in its binlog",
			"remove sql_log_bin from that server's init_slave (also called init_replica), and restart replication"))
	}
	return problems
}

// problems lists why the server's rows and binlog may not be its primary's.
func (t topology) problems(server, account string) []*health.Problem {
	problems := t.unlogged(server)
	if t.role() == "" {
		return problems
	}
	if t.variables["replica_preserve_commit_order"] == "OFF" {
		problems = append(problems, refusal(
			"replica_preserve_commit_order is OFF, so commits can show out of order", "SET PERSIST replica_preserve_commit_order = ON"))
	}
	if t.hasGaleraPeers() && t.variables["wsrep_gtid_mode"] == "OFF" {
		problems = append(problems, refusal(
			"wsrep_gtid_mode is OFF, so the nodes' positions cannot be compared",
			"add wsrep_gtid_mode and one wsrep_gtid_domain_id to every node's option file, and restart them"))
	}
	if t.hidesFilters() {
		problems = append(problems, refusal(
			"the account "+account+" may not see whether the replica's connections have filters",
			"GRANT SLAVE MONITOR ON *.* TO "+account))
	}
	if filters := t.filters(); len(filters) > 0 {
		problems = append(problems, refusal(
			server+" has a replication filter ("+strings.Join(filters, "; ")+"), so it can leave out a statement on a view's tables",
			"remove the filter and copy the replica afresh, or point mysql.dsn at the primary"))
	}
	return problems
}

func refusal(cause, fix string) *health.Problem {
	return &health.Problem{Cause: cause, Fix: fix, Err: ErrRefused}
}
