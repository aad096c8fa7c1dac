package view

import (
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/pingcap/tidb/pkg/parser/ast"

	"freshet/internal/column"
	"freshet/internal/source"
	"freshet/internal/sqltext"
)

func (v *View) bindQuery(db schema) (err error) {
	rules := &queryRules{db: db, keys: map[source.TableName]string{}, restricted: map[ast.Node]bool{}}
	for _, name := range slices.Sorted(maps.Keys(v.Spec.DependsOn)) {
		table, err := v.watch(db, name, v.Spec.DependsOn[name])
		if err != nil {
			return err
		}
		rules.keys[table.Name] = strings.ToLower(v.Spec.DependsOn[name])
	}
	v.query, err = splitAtKey(db, v.Spec.SQL)
	if err != nil {
		return err
	}
	if err := judgeCalls(strings.Join(v.query, "?")); err != nil {
		return err
	}
	statement, err := sqltext.Parse(strings.Join(v.query, "?"))
	if err != nil {
		return unsupported("write one SELECT, with :key for the key; the parser stopped at "+err.Error(), "the view's sql cannot be parsed")
	}
	limited, err := rules.judge(statement, len(v.query)-1)
	if err != nil {
		return err
	}
	if !limited { // also makes the server keep a derived table's order
		v.query[len(v.query)-1] += " LIMIT " + strconv.Itoa(MaxRows+1)
	}
	v.Columns, err = db.queryColumns(strings.Join(v.query, "NULL"), v.Tables)
	if err != nil {
		return err
	}
	for _, c := range v.Columns {
		for _, table := range v.Tables {
			if stored := table.Column(c.Name); stored != nil && stored.Kind == column.JSON && c.Kind == column.Text &&
				c.Collation == stored.Collation {
				c.Kind = column.JSON // MariaDB reports its JSON as text
			}
		}
	}
	v.Fields = slices.Clone(v.Columns)
	v.orderBy(column.New("row number", "int", nil))
	return nil
}
