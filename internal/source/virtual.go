package source

import (
	"regexp"
	"strings"

	"github.com/pingcap/tidb/pkg/parser/ast"

	"freshet/internal/column"
	"freshet/internal/sqltext"
)

var (
	virtualColumn = regexp.MustCompile(`\n  (` + identifier + `) .* GENERATED ALWAYS AS (\(.*\)) VIRTUAL`)
	volatile      = regexp.MustCompile(`\b(current_\w+|cur(date|time)|utc_\w+|sysdate|rand|random_bytes|uuid\w*|sys_guid|` +
		`connection_id|user|database|version)\(|unix_timestamp\(\)|@@`)
)

// judgeVirtualColumns finds those that are computed from more than their row.
func (t *Table) judgeVirtualColumns() {
	for _, found := range virtualColumn.FindAllStringSubmatch(t.definition, -1) {
		c := t.Column(unquote(found[1])[0])
		if c == nil {
			continue
		}
		expression := found[2]
		unnamed := identifiers.ReplaceAllString(expression, "")
		c.Volatile = volatile.MatchString(unnamed) || t.takesToday(c, expression)
		c.Inexact = c.Inexact || strings.Contains(unnamed, "unix") // the writer's time zone counts
		for _, name := range unquote(expression) {
			if used := t.Column(name); used != nil {
				c.Volatile = c.Volatile || used.Volatile
				c.Inexact = c.Inexact || used.Inexact || used.Kind == column.Timestamp
			}
		}
	}
}

// takesToday reports whether a column's expression, or storing its result, turns a TIME into a date.
func (t *Table) takesToday(c *column.Column, expression string) bool {
	if typeOf(c) == sqltext.Date || c.Kind == column.Year {
		expression = "CAST(" + expression + " AS DATETIME)"
	}
	statement, err := sqltext.Parse("SELECT " + expression + " FROM t")
	return err == nil && sqltext.FindTimeAsDate(statement, func(*ast.TableName) []sqltext.Field { return t.Fields() }) != ""
}

// Fields are the columns, as the analysis of SQL needs them.
func (t *Table) Fields() (fields []sqltext.Field) {
	for _, c := range t.Columns {
		fields = append(fields, sqltext.Field{Name: c.Name, Type: typeOf(c), Invisible: c.Invisible})
	}
	return fields
}

func typeOf(c *column.Column) sqltext.Type {
	switch {
	case c.Kind == column.Time:
		return sqltext.Time
	case c.Kind == column.Date, c.Kind == column.DateTime, c.Kind == column.Timestamp:
		return sqltext.Date
	case c.Kind == column.JSON && !c.MariaDB: // MariaDB's is text
		return sqltext.Document
	case c.Collation != nil && c.MariaDB:
		return sqltext.Other | sqltext.Spelled
	default:
		return sqltext.Other
	}
}
