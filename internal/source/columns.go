package source

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"

	"github.com/go-sql-driver/mysql"

	"freshet/internal/collation"
	"freshet/internal/column"
	"freshet/internal/health"
)

// The errors with which a server refuses a collation that it has named itself.
const (
	codeSyntax           = 1064
	codeUnknownCharset   = 1115
	codeWrongCharset     = 1253
	codeUnknownCollation = 1273
)

// newColumn fails only if the server could not be asked. A column that Freshet cannot read matters only to views that use it.
func (s *Source) newColumn(ctx context.Context, name, declared, collationName string) (*column.Column, error) {
	c := column.New(name, declared, nil)
	c.MariaDB = s.Identity().MariaDB()
	if c.Kind != column.Text && c.Kind != column.Enum && c.Kind != column.Set {
		return c, nil
	}
	if collationName == "" { // as MySQL reports an ENUM or SET of bytes
		collationName = collation.Binary
	}
	learned, err := s.collation(ctx, collationName)
	if hasCode(err, codeSyntax, codeUnknownCharset, codeWrongCharset, codeUnknownCollation) {
		c.Kind = column.Unknown
		c.Unreadable = "MySQL does not say how its collation, " + collationName + ", compares"
		return c, nil
	}
	if err != nil {
		return nil, passing(err)
	}
	c.UseCollation(learned)
	return c, nil
}

func (s *Source) collation(ctx context.Context, name string) (*collation.Collation, error) {
	s.collationsMu.Lock()
	defer s.collationsMu.Unlock()
	if s.collations[name] == nil {
		learned, err := collation.Learn(ctx, s.evaluate, name, s.Identity().MariaDB())
		if err != nil {
			return nil, err
		}
		s.collations[name] = learned
	}
	return s.collations[name], nil
}

func (s *Source) evaluate(ctx context.Context, expressions []string) (values []string, err error) {
	err = s.query(ctx, []string{"SELECT " + strings.Join(expressions, " e,") + " e"},
		func(results *script) { values = results.first().values })
	return values, err
}

// RunsComment reports whether the server runs the inside of a comment that opens so, such as with /*!80000.
func (s *Source) RunsComment(ctx context.Context, opening string) (bool, error) {
	values, err := s.evaluate(ctx, []string{"0 " + opening + " + 1 */"})
	if err != nil {
		return false, judgeQuery(err)
	}
	return values[0] == "1", nil
}

// DescribeQuery returns the columns of a SELECT on some tables, without running it. A problem that is not passing is the SELECT's own.
func (s *Source) DescribeQuery(ctx context.Context, query string, tables []*Table) (columns []*column.Column, err error) {
	var names []string
	for _, table := range tables {
		names = append(names, table.Name.String())
	}
	err = s.blame(ctx, "table "+strings.Join(names, " or "), func() error {
		columns, err = s.describeQuery(ctx, query)
		return err
	})
	return columns, err
}

// MariaDB reports a UUID or an address in a result as CHAR. Each type is told by which of these texts it takes, and how it prints that.
const addressProbe = "CONCAT_WS('/', COALESCE(%s, '00000000000000000000000000000001'), COALESCE(%[1]s, '0::1'), COALESCE(%[1]s, " +
	"'01.1.1.1'))"

var addressTypes = map[string]string{"00000000-0000-0000-0000-000000000001": "uuid", "::1": "inet6", "1.1.1.1": "inet4"}

func (s *Source) describeQuery(ctx context.Context, query string) ([]*column.Column, error) {
	empty := " FROM (SELECT 1) one LEFT JOIN (" + query + ") result ON FALSE"
	var types []*sql.ColumnType
	err := s.queryDefinitions(ctx, []string{"SELECT result.*" + empty}, func(results *script) {
		if results.err == nil {
			types, results.err = results.rows.ColumnTypes()
		}
	})
	if err != nil {
		return nil, judgeQuery(err)
	}

	var asked []string
	for _, described := range types {
		name := "result." + column.Quote(described.Name())
		probe := "NULL"
		if s.Identity().MariaDB() && resultType(described) == "char" {
			probe = fmt.Sprintf(addressProbe, name)
		}
		asked = append(asked, "COLLATION("+name+")", probe)
	}
	var facts record
	err = s.queryDefinitions(ctx, []string{"SELECT " + strings.Join(asked, ", ") + empty}, func(results *script) {
		facts = results.first()
	})
	if err != nil {
		return nil, judgeQuery(err)
	}

	var columns []*column.Column
	for i, described := range types {
		collationName, probed := facts.at(2*i), facts.at(2*i+1)
		declared := cmp.Or(addressTypes[probed], resultType(described))
		c, err := s.newColumn(ctx, described.Name(), declared, collationName)
		if err != nil {
			return nil, err
		}
		_, decimals, _ := described.DecimalSize()
		c.UseDecimals(decimals)
		columns = append(columns, c)
	}
	return columns, nil
}

// judgeQuery tells a fault in a view's SQL from one that passes.
func judgeQuery(err error) error {
	refusal, refused := errors.AsType[*mysql.MySQLError](err)
	if refused && MayBeSchema(err) && !atResourceLimit(err) && !hasCode(err, codeDeadlock) {
		return &health.Problem{Cause: "MySQL refuses the view's sql", Fix: "correct it: " + refusal.Message}
	}
	return passing(err)
}

func resultType(described *sql.ColumnType) string {
	const mostFractionDigits = 6
	name := strings.ToLower(strings.TrimPrefix(described.DatabaseTypeName(), "UNSIGNED "))
	_, digits, hasDigits := described.DecimalSize()
	if hasDigits && strings.Contains(name, "time") {
		return fmt.Sprintf("%s(%d)", name, min(digits, mostFractionDigits))
	}
	return name
}
