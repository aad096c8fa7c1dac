package source

import (
	"context"
	"database/sql"
	"errors"
	"strings"

	"github.com/go-sql-driver/mysql"

	"freshet/internal/collation"
	"freshet/internal/column"
	"freshet/internal/health"
)

func (s *Source) newColumn(ctx context.Context, name, declared, collationName string) (*column.Column, error) {
	c := column.New(name, declared, nil)
	if c.Kind != column.Text && c.Kind != column.Enum && c.Kind != column.Set {
		return c, nil
	}
	if collationName == "" { // as MySQL reports an ENUM or SET of bytes
		collationName = "binary"
	}
	s.collationsMu.Lock()
	defer s.collationsMu.Unlock()
	if s.collations[collationName] == nil {
		learned, err := collation.Learn(ctx, s.evaluate, collationName, s.Identity().MariaDB())
		if err != nil {
			return nil, passing(err)
		}
		s.collations[collationName] = learned
	}
	c.Collation = s.collations[collationName]
	return c, nil
}

func (s *Source) evaluate(ctx context.Context, expressions []string) (values []string, err error) {
	err = s.query(ctx, []string{"SELECT " + strings.Join(expressions, " e,") + " e"},
		func(results *script) { values = results.first().values })
	return values, err
}

// DescribeQuery returns the columns of a SELECT, without running it. A problem that is not passing is the SELECT's own.
func (s *Source) DescribeQuery(ctx context.Context, query string) (columns []*column.Column, err error) {
	empty := " FROM (SELECT 1) one LEFT JOIN (" + query + ") result ON FALSE"
	var types []*sql.ColumnType
	err = s.query(ctx, []string{"SELECT result.*" + empty}, func(results *script) {
		if results.err == nil {
			types, results.err = results.rows.ColumnTypes()
		}
	})
	for _, described := range types {
		var collationName string
		if err == nil {
			err = s.query(ctx, []string{"SELECT COLLATION(result." + column.Quote(described.Name()) + ")" + empty},
				func(results *script) { collationName = results.first().at(0) })
		}
		if err == nil {
			var c *column.Column
			c, err = s.newColumn(ctx, described.Name(), resultType(described), collationName)
			columns = append(columns, c)
		}
	}
	if refusal, ok := errors.AsType[*mysql.MySQLError](err); ok && MayBeSchema(err) {
		return nil, &health.Problem{Cause: "MySQL refuses the view's sql", Fix: "correct it: " + refusal.Message}
	}
	if err != nil {
		return nil, passing(err)
	}
	return columns, nil
}

func resultType(described *sql.ColumnType) string {
	name := strings.ToLower(strings.TrimPrefix(described.DatabaseTypeName(), "UNSIGNED "))
	if _, digits, ok := described.DecimalSize(); ok && strings.Contains(name, "time") {
		return name + "(" + string('0'+rune(min(digits, 6))) + ")"
	}
	return name
}
