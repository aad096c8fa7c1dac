package ingest

import (
	"regexp"
	"slices"
	"strings"

	"github.com/pingcap/tidb/pkg/parser/ast"

	"freshet/internal/source"
	"freshet/internal/sqltext"
)

// Hosted servers write to tables of their own, such as Amazon RDS's mysql.rds_heartbeat2, and log that as statements
// whatever binlog_format is. No server allows a trigger in the mysql schema, so such a write reaches only what it names.

// ownSchemas saves parsing the statements that cannot be housekeeping.
var ownSchemas = regexp.MustCompile(`(?i)mysql|sys_config`)

// builtInFunctions are those of every supported server that housekeeping may call. Any other could be a stored function.
var builtInFunctions = strings.Fields(`now sysdate current_timestamp current_date current_time curdate curtime localtime localtimestamp
	utc_timestamp utc_date utc_time unix_timestamp from_unixtime date time timestamp date_add date_sub adddate subdate date_format
	datediff timediff timestampadd timestampdiff convert_tz microsecond abs ceil ceiling floor round truncate mod greatest least rand
	if ifnull nullif coalesce concat concat_ws lower upper left right substr substring substring_index trim replace length hex unhex
	md5 sha1 sha2 convert uuid version user current_user database connection_id last_insert_id name_const`)

func isServersOwn(name source.TableName) bool {
	return name.Database == "mysql" || name == source.TableName{Database: "sys", Table: "sys_config"}
}

// isHousekeeping reports whether a write touches only the server's own tables, and none that a view depends on.
func (s *stream) isHousekeeping(database, text string) bool {
	if !ownSchemas.MatchString(database) && !ownSchemas.MatchString(text) {
		return false
	}
	tables, complete := tablesOfWrite(text)
	return complete && !slices.ContainsFunc(tables, func(table *ast.TableName) bool {
		name := s.tableName(database, table)
		_, watched := s.bindings.Tables[name]
		return watched || !isServersOwn(name)
	})
}

// tablesOfWrite lists the tables that an INSERT, REPLACE, UPDATE or DELETE reads or writes.
// The list is complete only if the statement is surely one of those, and calls no stored function.
func tablesOfWrite(text string) (tables []*ast.TableName, complete bool) {
	statement, understood := parseAsServer(text)
	if !understood || !quotesAreClear(text) {
		return nil, false
	}
	switch statement.(type) {
	case *ast.InsertStmt, *ast.UpdateStmt, *ast.DeleteStmt:
	default:
		return nil, false
	}
	complete = true
	sqltext.Walk(statement, func(node ast.Node) bool {
		switch node := node.(type) {
		case *ast.TableName:
			tables = append(tables, node)
		case *ast.FuncCallExpr:
			complete = complete && node.Schema.O == "" && slices.Contains(builtInFunctions, node.FnName.L)
		case *ast.AggregateFuncExpr: // the parser knows some that a server may not
			complete = complete && slices.Contains([]string{"count", "sum", "min", "max", "avg"}, strings.ToLower(node.F))
		}
		return true
	})
	return tables, complete
}
