package source

import (
	"slices"
	"strings"

	"freshet/internal/health"
)

// A server filters a statement by the session's default database, or by the first of its tables that a rule matches.
// So a filter can hide DDL on tables that it does not name, and none is safe for what it names.

// replicationFilters are columns of a channel's status. MariaDB's unnamed connection has most of them as variables too.
var replicationFilters = []string{
	"Replicate_Do_DB", "Replicate_Ignore_DB", "Replicate_Rewrite_DB", "Replicate_Do_Table", "Replicate_Wild_Do_Table",
	"Replicate_Ignore_Table", "Replicate_Wild_Ignore_Table", "Replicate_Ignore_Server_Ids",
	"Replicate_Do_Domain_Ids", "Replicate_Ignore_Domain_Ids",
}

// serverDatabases hold the server's own tables, which hosted replicas always ignore and no application's statement changes.
var serverDatabases = []string{"mysql", "sys", "information_schema", "performance_schema", "innodb_memcache"}

// filters lists the replication filters in force, each as "name = value".
func (t topology) filters() (found []string) {
	for _, column := range replicationFilters {
		name := strings.ToLower(column)
		values := []string{t.variables[name]}
		for _, channel := range t.channels {
			values = append(values, channel.get(column))
		}
		for _, value := range values {
			harmless := strings.HasSuffix(name, "ignore_table") && onlyServerTables(value)
			if value != "" && !harmless {
				found = append(found, name+" = "+value)
			}
		}
	}
	if skipped := t.variables["replicate_events_marked_for_skip"]; skipped != "" && skipped != "REPLICATE" {
		found = append(found, "replicate_events_marked_for_skip = "+skipped)
	}
	return slices.Compact(found)
}

func onlyServerTables(list string) bool {
	for table := range strings.SplitSeq(list, ",") {
		database, _, _ := strings.Cut(table, ".")
		if !slices.Contains(serverDatabases, strings.ReplaceAll(database, `\_`, "_")) {
			return false
		}
	}
	return true
}

// hidesFilters reports whether a MariaDB connection runs whose filters are not in the variables.
func (t topology) hidesFilters() bool {
	onlyUnnamed := t.count("slaves_running") == 1 && t.status["slave_running"] == "ON"
	return t.channelsHidden && t.applies() && !onlyUnnamed
}

// readBinlogStatus is the statement whose row has the binlog's filters.
func readBinlogStatus(version string) string {
	if !isMariaDB(version) && slices.Compare(versionOf(version), []int{8, 2, 0}) >= 0 {
		return "SHOW BINARY LOG STATUS"
	}
	return "SHOW MASTER STATUS"
}

// binlogFilter returns the problem with a server's binlog status, or nil.
func binlogFilter(server string, status record) *health.Problem {
	for _, column := range []string{"Binlog_Do_DB", "Binlog_Ignore_DB"} {
		if value := status.get(column); value != "" {
			return refusal(
				server+" has "+strings.ToLower(column)+" = "+value+
					", so its binlog leaves out databases, and any statement on a view's tables that is run from one of them",
				"remove binlog_do_db and binlog_ignore_db from that server's option file and restart it")
		}
	}
	return nil
}
