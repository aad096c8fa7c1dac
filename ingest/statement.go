package ingest

import (
	"bytes"
	"cmp"
	"slices"
	"strings"

	"github.com/go-mysql-org/go-mysql/replication"
	"github.com/pingcap/tidb/pkg/parser/ast"

	"freshet/internal/source"
	"freshet/internal/sqltext"
	"freshet/internal/view"
)

// withRows ends MySQL's form of CREATE TABLE ... SELECT, whose rows follow.
const withRows = " START TRANSACTION"

// query handles a statement: a transaction's boundary, DDL, or a write that was logged without rows.
func (s *stream) query(d *decoder, raw []byte) error {
	if bytes.HasSuffix(d.body(raw), []byte("\x00BEGIN")) && s.open && !s.begun && len(raw) < 512 && !s.identity.MariaDB() {
		s.begun = true // by far the most common, so it is not parsed
		return nil
	}
	event, err := d.parse(raw)
	var database, text string
	if query, ok := event.(*replication.QueryEvent); ok && err == nil {
		database, text = string(query.Schema), unwrap(string(query.Query))
	}
	statement := withoutLeadingComments(text)
	ends := !s.begun
	switch {
	case statement == "BEGIN", strings.HasPrefix(statement, "XA START "):
		s.begun, ends = true, false
	case statement == "COMMIT":
		ends = true
	case statement == "ROLLBACK": // what it wrote to tables without transactions stays
		s.txn.inexact, ends = true, true
	case strings.HasPrefix(statement, "ROLLBACK TO "):
		s.txn.inexact = true
	case strings.HasPrefix(statement, "XA "):
		ends, err = s.xaStatement(statement)
		if err != nil {
			return err
		}
	case statement == "" && text != "": // only a comment
	case harmless.MatchString(statement):
	case dataDefinition.MatchString(statement):
		if err := s.definition(database, statement, strings.TrimSuffix(text, withRows)); err != nil {
			return err
		}
		if strings.HasSuffix(statement, withRows) {
			s.begun, ends = true, false
		}
	case s.isHousekeeping(database, text):
	default:
		s.statementWrite()
	}
	if ends {
		return s.commit()
	}
	return nil
}

// statementWrite resets every view, since triggers, SQL views and functions can hide what a statement writes.
func (s *stream) statementWrite() {
	s.resetAll("statement format")
	s.alarm("a write was logged as a statement, so the cache was emptied", "fix", "set binlog_format to ROW in every session that writes")
}

// definition resets the views whose tables a DDL statement may have touched.
func (s *stream) definition(database, statement, text string) error {
	spelled := words.FindAllString(strings.ToLower(versionMarks.ReplaceAllString(text, " ")), -1)
	if strings.EqualFold(statement[:4], "CREA") && mayRunSelect(text) {
		s.statementWrite() // row format logs CREATE TABLE ... SELECT without its SELECT
	}
	mentions := func(name string) bool { // by its ASCII words, which every client character set and quoting keeps
		return !slices.ContainsFunc(words.FindAllString(strings.ToLower(name), -1),
			func(word string) bool { return !slices.Contains(spelled, word) })
	}
	var suspects []source.TableName
	for name := range s.bindings.Tables {
		if mentions(name.Table) || mentions(name.Database) && wholeDatabase.MatchString(statement) {
			suspects = append(suspects, name)
		}
	}
	if len(suspects) == 0 {
		return nil
	}
	if targets, understood := s.targets(database, text); understood {
		suspects = slices.DeleteFunc(suspects, func(name source.TableName) bool { return !slices.Contains(targets, name) })
	}
	if len(suspects) == 0 {
		return nil
	}
	if err := s.rebind(); err != nil {
		return err
	}
	for _, v := range s.bindings.Views {
		if slices.ContainsFunc(v.Triggers, func(trigger view.Trigger) bool { return slices.Contains(suspects, trigger.Table) }) {
			s.txn.reset(v, "schema")
		}
	}
	return nil
}

// targets lists the tables that a statement changes, if the parser is sure to read it as the server did.
func (s *stream) targets(database, text string) (names []source.TableName, understood bool) {
	statement, understood := parseAsServer(text)
	if !understood {
		return nil, false
	}
	var tables []*ast.TableName
	switch statement := statement.(type) {
	case *ast.CreateTableStmt:
		tables = append(tables, statement.Table)
	case *ast.AlterTableStmt:
		tables = append(tables, statement.Table)
		for _, change := range statement.Specs {
			tables = append(tables, change.NewTable)
		}
	case *ast.DropTableStmt, *ast.RenameTableStmt, *ast.TruncateTableStmt, *ast.CreateIndexStmt, *ast.DropIndexStmt:
		sqltext.Walk(statement, func(node ast.Node) bool {
			table, _ := node.(*ast.TableName)
			tables = append(tables, table)
			return true
		})
	default:
		return nil, false
	}
	for _, table := range tables {
		if table != nil {
			names = append(names, s.tableName(database, table))
		}
	}
	return names, true
}

// tableName completes a name with the default database of its statement.
func (s *stream) tableName(database string, table *ast.TableName) source.TableName {
	return s.Source.Name(cmp.Or(table.Schema.O, database), table.Name.O)
}
