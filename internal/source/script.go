package source

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"strings"
)

type querier interface {
	QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error)
}

// script is the results of statements that were sent together. After an error, it reads as empty.
type script struct {
	rows    *sql.Rows
	started bool
	err     error
}

func send(ctx context.Context, to querier, statements ...string) *script {
	rows, err := to.QueryContext(ctx, strings.Join(statements, ";")) //nolint:rowserrcheck // each does
	return &script{rows: rows, err: err}
}

// each streams the next result. The values last until row returns.
func (s *script) each(row func(values []sql.RawBytes) error) (columns []string) {
	if s.err == nil && s.started && !s.rows.NextResultSet() {
		s.err = cmp.Or(s.rows.Err(), errors.New("the server sent too few results"))
	}
	s.started = true
	if s.err == nil {
		columns, s.err = s.rows.Columns()
	}
	if s.err != nil {
		return nil
	}
	values, targets := make([]sql.RawBytes, len(columns)), make([]any, len(columns))
	for i := range values {
		targets[i] = &values[i]
	}
	for s.err == nil && s.rows.Next() {
		s.err = s.rows.Scan(targets...)
		if s.err == nil {
			s.err = row(values)
		}
	}
	s.err = cmp.Or(s.err, s.rows.Err())
	return columns
}

// record is a row of a small result. NULL and missing columns read as "".
type record struct {
	columns *[]string
	values  []string
}

func (r record) at(index int) string {
	if index < 0 || index >= len(r.values) {
		return ""
	}
	return r.values[index]
}

func (r record) get(name string) string {
	for i := range r.values {
		if (*r.columns)[i] == name {
			return r.values[i]
		}
	}
	return ""
}

// all returns the next result.
func (s *script) all() (records []record) {
	columns := new([]string)
	*columns = s.each(func(values []sql.RawBytes) error {
		r := record{columns, make([]string, len(values))}
		for i, value := range values {
			r.values[i] = string(value)
		}
		records = append(records, r)
		return nil
	})
	return records
}

// first returns the first row of the next result.
func (s *script) first() record {
	if records := s.all(); len(records) > 0 {
		return records[0]
	}
	return record{}
}

// variables returns the next result, of SHOW VARIABLES or SHOW STATUS, by lower-case name.
func (s *script) variables() map[string]string {
	variables := map[string]string{}
	for _, r := range s.all() {
		variables[strings.ToLower(r.at(0))] = r.at(1)
	}
	return variables
}

func (s *script) close() error {
	if s.rows != nil {
		s.err = cmp.Or(s.err, s.rows.Close())
	}
	return s.err
}

// query sends statements that read no rows of the user's, and has read take their results.
func (s *Source) query(ctx context.Context, statements []string, read func(*script)) error {
	ctx, cancel := context.WithTimeout(ctx, s.timeout)
	defer cancel()
	results := send(ctx, s.connections.helper, statements...)
	read(results)
	return s.explain(results.close())
}
