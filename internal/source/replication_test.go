package source

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func pairs(text string) map[string]string {
	values := map[string]string{}
	for pair := range strings.FieldsSeq(text) {
		name, value, _ := strings.Cut(pair, "=")
		values[name] = value
	}
	return values
}

func rowOf(text string) record {
	row := record{columns: new([]string)}
	for name, value := range pairs(text) {
		*row.columns = append(*row.columns, name)
		row.values = append(row.values, value)
	}
	return row
}

func TestTopologies(t *testing.T) {
	const running, galera = "Replica_SQL_Running=Yes ", "wsrep_provider=/lib/galera.so "
	for name, c := range map[string]struct{ status, variables, channel, role, problem string }{
		"stock MariaDB": {variables: "log_slave_updates=OFF wsrep_provider=none"},
		"promoted":      {variables: "log_replica_updates=OFF", channel: "Replica_SQL_Running=No Replicate_Do_DB=a"},
		"paused":        {variables: "read_only=ON", channel: "Replica_SQL_Running=No", role: "a replica"},
		"named connection": {
			status: "slaves_running=1", variables: "log_slave_updates=OFF", role: "a replica", problem: "log_slave_updates",
		},
		"logging turned off": {
			variables: "init_replica=SET/**/SQL_LOG_BIN=0", channel: running, role: "a replica", problem: "sql_log_bin",
		},
		"Galera, not joined": {variables: galera + "log_slave_updates=OFF", problem: "log_slave_updates"},
		"Galera, alone":      {status: "wsrep_cluster_size=1", variables: galera + "log_slave_updates=ON wsrep_gtid_mode=OFF"},
		"Galera": {
			status: "wsrep_cluster_size=3", variables: galera + "wsrep_gtid_mode=OFF", role: "Galera", problem: "gtid_mode",
		},
		"group's primary":     {variables: "group_replication_group_name=g group_replication_single_primary_mode=ON"},
		"group's secondary":   {variables: "group_replication_group_name=g read_only=ON", role: "a replica"},
		"group of primaries":  {variables: "group_replication_group_name=g group_replication_single_primary_mode=OFF", role: "several"},
		"hosted replica":      {channel: running + `Replicate_Wild_Ignore_Table=mysql.%,performance\_schema.%`, role: "a replica"},
		"one table ignored":   {channel: running + "Replicate_Ignore_Table=mysql.plugin,shop.log", role: "a replica", problem: "shop.log"},
		"USE mysql is hidden": {channel: running + "Replicate_Ignore_DB=mysql", role: "a replica", problem: "replicate_ignore_db = mysql"},
		"a server ignored":    {channel: running + "Replicate_Ignore_Server_Ids=7", role: "a replica", problem: "server_ids = 7"},
		"marked events": {
			status: "slaves_running=1", variables: "replicate_events_marked_for_skip=FILTER_ON_SLAVE", role: "a replica",
			problem: "marked_for_skip",
		},
	} {
		server := topology{status: pairs(c.status), variables: pairs("read_only=OFF " + c.variables)}
		if c.channel != "" {
			server.channels = []record{rowOf(c.channel)}
		}
		assert.Equal(t, c.role == "", server.role() == "", name)
		assert.Contains(t, server.role(), c.role, name)
		problems := server.problems("MySQL", "freshet")
		if c.problem == "" {
			assert.Empty(t, problems, name)
		} else if assert.Len(t, problems, 1, name) {
			assert.Contains(t, problems[0].Cause, c.problem, name)
		}
	}
}

func TestEveryBinlogFilterIsRefused(t *testing.T) {
	assert.Nil(t, binlogFilter("MySQL", rowOf("File=binlog.1 Binlog_Do_DB= Binlog_Ignore_DB=")))
	assert.ErrorContains(t, binlogFilter("MySQL", rowOf("Binlog_Do_DB=shop")), "binlog_do_db = shop")
	assert.ErrorContains(t, binlogFilter("MySQL", rowOf("Binlog_Ignore_DB=mysql")), "binlog_ignore_db = mysql")
}
