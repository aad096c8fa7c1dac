package view

import (
	"context"
	"errors"

	"freshet/internal/column"
	"freshet/internal/config"
	"freshet/internal/health"
	"freshet/internal/source"
)

// reading is one pass over the schema. It asks the server about each table once.
type reading struct {
	catalog       *Catalog
	known, tables map[source.TableName]*source.Table
	faults        map[source.TableName]error
	// consulted holds the tables that the view being bound has asked for.
	consulted map[source.TableName]*source.Table
}

func newReading(c *Catalog, known map[source.TableName]*source.Table) *reading {
	return &reading{catalog: c, known: known, tables: map[source.TableName]*source.Table{}, faults: map[source.TableName]error{}}
}

// rebind returns the previous binding, which may be nil, if none of its tables has changed.
func (r *reading) rebind(name string, spec *config.View, previous *View) (*View, error) {
	r.consulted = map[source.TableName]*source.Table{}
	if previous != nil && r.unchanged(previous.consulted) {
		return previous, nil
	}
	v, err := r.bindAlone(name, spec)
	if panicked, ok := errors.AsType[*health.Panic](err); ok {
		return nil, &health.Problem{Cause: "Freshet failed while binding view " + name, Fix: "report this bug: " + panicked.Error()}
	}
	if err != nil {
		return nil, err
	}
	v.consulted = r.consulted
	return v, nil
}

func (r *reading) bindAlone(name string, spec *config.View) (_ *View, err error) {
	defer health.CatchPanic(&err)
	return bind(r, name, spec, r.catalog.shards)
}

func (r *reading) unchanged(tables map[source.TableName]*source.Table) bool {
	for name, before := range tables {
		now, err := r.table(name)
		if now != before || err != nil && !errors.Is(err, source.ErrNoTable) {
			return false
		}
	}
	return true
}

// table gives a stalled table as it was last seen. That is safe, since each load checks the definition, and so does ingest.
func (r *reading) table(name source.TableName) (*source.Table, error) {
	if _, asked := r.tables[name]; !asked {
		table, err := r.catalog.Describe(context.Background(), name, r.known[name])
		if errors.Is(err, source.ErrStalled) && r.known[name] != nil {
			table, err = r.known[name], nil
		}
		r.tables[name] = table
		r.faults[name] = err
	}
	r.consulted[name] = r.tables[name]
	return r.tables[name], r.faults[name]
}

func (r *reading) name(written string) source.TableName { return r.catalog.source.Written(written) }

func (r *reading) queryColumns(query string, tables []*source.Table) ([]*column.Column, error) {
	src := r.catalog.source
	return unlessStalled(context.Background(), &r.catalog.stalls, query, func(ctx context.Context) ([]*column.Column, error) {
		return src.DescribeQuery(ctx, query, tables)
	})
}

func (r *reading) runsComment(opening string) (bool, error) {
	return r.catalog.source.RunsComment(context.Background(), opening)
}

func (r *reading) mariaDB() bool { return r.catalog.source.Identity().MariaDB() }
