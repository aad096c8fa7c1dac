package view

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strings"

	"freshet/internal/column"
	"freshet/internal/config"
	"freshet/internal/health"
	"freshet/internal/source"
)

// encodingVersion covers key IDs, sort keys and row JSON. Raising it gives every view a new ID.
const encodingVersion = 1

// ErrUnsupported is wrapped by problems that are the declaration's own, not those of a table in mid-migration.
var ErrUnsupported = errors.New("the view cannot be kept true")

const useComparable = "use a column of exact numbers, dates, bytes, or text under a _bin, _general, _unicode or _0900 collation"

func unsupported(fix, format string, args ...any) error {
	return &health.Problem{Cause: fmt.Sprintf(format, args...), Fix: fix, Err: ErrUnsupported}
}

// schema is what binding asks of the server.
type schema interface {
	dialect
	table(name source.TableName) (*source.Table, error)
	name(written string) source.TableName
	queryColumns(query string, tables []*source.Table) ([]*column.Column, error)
}

func bind(db schema, name string, spec *config.View, shards int) (*View, error) {
	v := &View{Name: name, Spec: spec, Keep: MaxRows, shards: shards}
	bindKind := v.bindTable
	if spec.Kind == config.Query {
		bindKind = v.bindQuery
	}
	if err := bindKind(db); err != nil {
		return nil, err
	}
	for _, c := range v.reads() {
		if err := v.requireReadable(c); err != nil {
			return nil, err
		}
	}
	shape := sha256.New()
	fmt.Fprintln(shape, encodingVersion, shards, spec.Kind, v.Keep, len(v.Columns), v.orderFields, v.query)
	for _, field := range v.Fields {
		fmt.Fprintln(shape, field.Signature())
	}
	for _, trigger := range v.Triggers {
		fmt.Fprintln(shape, trigger.Table, trigger.Cascade, trigger.Opaque, trigger.Undecodable)
		if trigger.Key != nil {
			fmt.Fprintln(shape, trigger.Key.Signature())
		}
	}
	v.ID = fmt.Sprintf("%s@%x", name, shape.Sum(nil)[:6])
	for i, c := range v.Columns {
		opening := []byte(",")
		if i == 0 {
			opening = []byte(" {")
		}
		v.labels = append(v.labels, string(column.AppendString(opening, c.Name))+":")
	}
	return v, nil
}

func (v *View) requireReadable(c *column.Column) error {
	name := c.Name
	for _, table := range v.Tables {
		if slices.Contains(table.Columns, c) {
			name = table.Name.String() + "." + c.Name
		}
	}
	fix := "leave " + c.Name + " out of the view, by naming the other columns"
	switch {
	case c.Volatile:
		return unsupported(fix, "column %s is computed anew each time that it is read", name)
	case c.Unreadable != "":
		return &health.Problem{Cause: "column " + name + " cannot be cached: " + c.Unreadable, Fix: "change its type, or " + fix}
	}
	return nil
}

// reads lists the columns that a load may use.
func (v *View) reads() []*column.Column {
	used, query := append([]*column.Column{v.KeyColumn}, v.Fields...), strings.ToLower(strings.Join(v.query, " "))
	for _, table := range v.Tables {
		for _, c := range table.Columns {
			if strings.Contains(query, strings.ToLower(c.Name)) || slices.Contains(names(v.Columns), c.Name) {
				used = append(used, c)
			}
		}
	}
	return used
}

func (v *View) bindTable(db schema) error {
	table, err := v.watch(db, v.Spec.Table, v.Spec.Key)
	if err != nil {
		return err
	}
	if v.Spec.Columns == nil {
		v.Columns = slices.DeleteFunc(slices.Clone(table.Columns), func(c *column.Column) bool { return c.Invisible })
	}
	for _, name := range v.Spec.Columns {
		c, err := find(table, name)
		if err != nil {
			return err
		}
		if !slices.Contains(v.Columns, c) {
			v.Columns = append(v.Columns, c)
		}
	}
	order := table.PrimaryKey
	if v.Spec.Kind == config.List {
		v.Keep = v.Spec.Keep
		order = append([]string{v.Spec.OrderBy}, slices.DeleteFunc(slices.Clone(order), func(name string) bool {
			return strings.EqualFold(name, v.Spec.OrderBy)
		})...)
	}
	v.Fields = slices.Clone(v.Columns)
	for _, name := range order {
		c, err := find(table, name)
		if err != nil {
			return err
		}
		if !c.ForOrder().Comparable() {
			return unsupported(useComparable, "rows cannot be ordered by %s.%s, which is %s", table.Name, c.Name, c.Declared())
		}
		v.orderBy(c.ForOrder())
	}
	v.indexHint = v.forceIndex(table)
	return nil
}

func (v *View) orderBy(c *column.Column) {
	if !slices.Contains(v.Fields, c) {
		v.Fields = append(v.Fields, c)
	}
	v.Order, v.orderFields = append(v.Order, c), append(v.orderFields, slices.Index(v.Fields, c))
}

// Cacheable returns a problem unless a view can read the table.
func Cacheable(table *source.Table) error {
	switch {
	case table.Engine == "":
		return unsupported("name its base tables", "%s is an SQL view, whose changes are not in the binlog", table.Name)
	case table.Engine != "InnoDB":
		return unsupported("ALTER TABLE "+table.Name.SQL()+" ENGINE = InnoDB", "table %s uses %s, not InnoDB", table.Name, table.Engine)
	case len(table.PrimaryKey) == 0:
		return unsupported("ALTER TABLE "+table.Name.SQL()+" ADD COLUMN row_id BIGINT UNSIGNED AUTO_INCREMENT PRIMARY KEY",
			"table %s has no primary key, so its rows cannot be told apart", table.Name)
	}
	return nil
}

// watch adds a table that the view reads by a key column.
func (v *View) watch(db schema, tableName, keyName string) (*source.Table, error) {
	table, err := db.table(db.name(tableName))
	if err == nil {
		err = Cacheable(table)
	}
	if err != nil {
		return nil, err
	}
	key, err := find(table, keyName)
	if err != nil {
		return nil, err
	}
	if !key.Comparable() || key.Kind == column.Float || key.Kind == column.Double {
		return nil, unsupported(useComparable, "%s.%s is %s, which cannot be a key", table.Name, key.Name, key.Declared())
	}
	if v.KeyColumn == nil {
		v.KeyColumn = key
	}
	if key.Kind != v.KeyColumn.Kind || key.Collation != v.KeyColumn.Collation {
		return nil, unsupported("give the depends_on columns one type and collation",
			"%s.%s differs from %s.%s in type or collation", table.Name, key.Name, v.Tables[0].Name, v.KeyColumn.Name)
	}
	v.Tables = append(v.Tables, table)
	v.Triggers = append(v.Triggers, Trigger{Table: table.Name, Key: key, Opaque: table.Versioned, Undecodable: undecodable(table)})
	return table, v.watchParents(db, table, key, map[source.TableName]bool{})
}

// watchParents follows cascading foreign keys upwards. A parent row gives the key only if the
// view's own table refers to it by the key column.
func (v *View) watchParents(db schema, child *source.Table, key *column.Column, seen map[source.TableName]bool) error {
	for _, cascade := range child.ForeignKeys {
		if !cascade.OnDelete && !cascade.OnUpdate {
			continue
		}
		trigger := Trigger{Table: cascade.Parent, Cascade: &cascade}
		parent, err := db.table(cascade.Parent)
		if errors.Is(err, source.ErrNoTable) {
			v.Triggers = append(v.Triggers, trigger)
			continue
		} else if err != nil {
			return err
		}
		trigger.Opaque, trigger.Undecodable = parent.Versioned, undecodable(parent)
		for i, name := range cascade.Columns {
			if key != nil && key == child.Column(name) && key.ForOrder() == key {
				trigger.Key = parent.Column(cascade.ParentColumns[i])
			}
		}
		v.Triggers = append(v.Triggers, trigger)
		if !seen[parent.Name] {
			seen[parent.Name] = true
			if err := v.watchParents(db, parent, nil, seen); err != nil {
				return err
			}
		}
	}
	return nil
}

// The binlog does not give the length of MariaDB 5.3's fractional times, so nothing after one can be read.
func undecodable(table *source.Table) bool {
	return slices.ContainsFunc(table.Columns, func(c *column.Column) bool { return strings.Contains(c.Type, ") /* mariadb-5.3") })
}

func find(table *source.Table, name string) (*column.Column, error) {
	if c := table.Column(name); c != nil {
		return c, nil
	}
	return nil, &health.Problem{
		Cause: fmt.Sprintf("table %s has no column %s", table.Name, name),
		Fix:   "correct " + name + " in the configuration; " + config.Suggest(name, names(table.Columns)),
	}
}

func names(columns []*column.Column) (names []string) {
	for _, c := range columns {
		names = append(names, c.Name)
	}
	return names
}
