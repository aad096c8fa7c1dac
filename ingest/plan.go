package ingest

import (
	"errors"
	"reflect"
	"slices"
	"strings"

	"github.com/go-mysql-org/go-mysql/mysql"
	"github.com/go-mysql-org/go-mysql/replication"

	"freshet/internal/config"
	"freshet/internal/health"
	"freshet/internal/source"
	"freshet/internal/view"
)

// MariaDB's COMPRESSED columns are laid out like the plain types, which go-mysql knows.
var plainTypes = map[byte]byte{140: mysql.MYSQL_TYPE_BLOB, 141: mysql.MYSQL_TYPE_VARCHAR}

// tablePlan is what one table map means for the views.
type tablePlan struct {
	body   string
	routes []route
	// labels are those of each ENUM and SET column.
	labels   [][]string
	unsigned []integer
	// blind means that the rows cannot be used, so each change resets the views.
	blind bool
	// unconfirmed means that the table's definition could not be read. Each change resets the views until it can.
	unconfirmed bool
}

type integer struct{ place, bits int }

var integerBits = map[byte]int{
	mysql.MYSQL_TYPE_TINY: 8, mysql.MYSQL_TYPE_SHORT: 16, mysql.MYSQL_TYPE_INT24: 24, mysql.MYSQL_TYPE_LONG: 32,
	mysql.MYSQL_TYPE_LONGLONG: 64,
}

// route leads a table's rows to one view. Its numbers are places in a row; -1 is a column that the row lacks.
type route struct {
	view    *view.View
	trigger view.Trigger
	key     int
	// fields are the view's Fields, or for a cascade the columns that the foreign key refers to.
	// They are nil if any change counts, and none can be applied in place.
	fields []int
}

func (s *stream) tableMap(d *decoder, raw []byte) error {
	body := d.body(raw)
	if known := d.tables[tableID(body)]; known != nil && known.body == string(body) && !known.unconfirmed {
		return nil
	}
	plan := &tablePlan{body: string(body)}
	d.tables[tableID(body)] = plan
	database, table, types := splitTableMap(body)
	name := s.Source.Name(database, table)
	if _, watched := s.bindings.Tables[name]; !watched {
		return nil
	}
	// A table gets a new id when it is altered, even by DDL that is not logged.
	confirmed, err := s.confirm(name)
	if err != nil {
		return err
	}
	plan.unconfirmed = !confirmed

	for i, kind := range types {
		if plain, compressed := plainTypes[kind]; compressed && s.identity.MariaDB() {
			types[i] = plain
		}
	}
	var names []string
	event, _ := d.parse(raw)
	if layout, ok := event.(*replication.TableMapEvent); ok {
		names, plan.labels, plan.unsigned = layout.ColumnNameString(), labels(layout), takeSigns(layout)
	}
	plan.blind = len(names) == 0
	for _, v := range s.bindings.Views {
		for _, trigger := range v.Triggers {
			if trigger.Table == name {
				plan.routes, plan.blind = append(plan.routes, newRoute(v, trigger, names)), plan.blind || trigger.Undecodable
			}
		}
	}
	return nil
}

// confirm reports whether the bindings are sure to be up to date with a table. It fails only if the whole server does.
func (s *stream) confirm(name source.TableName) (bool, error) {
	known := s.bindings.Tables[name]
	now, err := s.Catalog.Describe(s.ctx, name, known)
	switch {
	case errors.Is(err, source.ErrStalled):
		return false, nil
	case err != nil && health.AsProblem(err).Passing:
		return false, err
	case now == known:
		return true, nil
	}
	err = s.rebind()
	return s.bindings.Tables[name] != known && !s.Catalog.Stalled(name), err
}

// takeSigns leaves go-mysql to read every integer as signed. It would build a map of the signs for each row.
func takeSigns(layout *replication.TableMapEvent) (unsigned []integer) {
	for place, isUnsigned := range layout.UnsignedMap() {
		if bits := integerBits[layout.ColumnType[place]]; isUnsigned && bits > 0 {
			unsigned = append(unsigned, integer{place, bits})
		}
	}
	layout.SignednessBitmap = nil
	return unsigned
}

// restoreSigns corrects the unsigned integers that were read as negative.
func (p *tablePlan) restoreSigns(values []any) {
	for _, c := range p.unsigned {
		if value := reflect.ValueOf(values[c.place]); value.CanInt() && value.Int() < 0 {
			values[c.place] = uint64(value.Int()) << (64 - c.bits) >> (64 - c.bits)
		}
	}
}

func labels(layout *replication.TableMapEvent) [][]string {
	all := make([][]string, layout.ColumnCount)
	for place, labels := range layout.EnumStrValueMap() {
		all[place] = labels
	}
	for place, labels := range layout.SetStrValueMap() {
		all[place] = labels
	}
	return all
}

func newRoute(v *view.View, trigger view.Trigger, names []string) route {
	place := func(wanted string) int {
		return slices.IndexFunc(names, func(name string) bool { return strings.EqualFold(name, wanted) })
	}
	r := route{view: v, trigger: trigger, key: -1}
	if trigger.Key != nil {
		r.key = place(trigger.Key.Name)
	}
	switch {
	case trigger.Opaque:
	case trigger.Cascade != nil:
		for _, name := range trigger.Cascade.ParentColumns {
			r.fields = append(r.fields, place(name))
		}
	case v.Spec.Kind != config.Query:
		for _, field := range v.Fields {
			r.fields = append(r.fields, place(field.Name))
		}
	}
	return r
}
