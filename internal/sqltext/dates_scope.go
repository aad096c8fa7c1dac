package sqltext

import (
	"cmp"
	"slices"
	"strings"

	"github.com/pingcap/tidb/pkg/parser/ast"
)

// scope is the columns that the names in one SELECT can mean.
type scope struct {
	outer   *scope
	columns []scopedField
}

type scopedField struct {
	// table is an alias, or empty for a column of the result.
	table string
	Field
}

func (s *scope) add(table string, fields []Field) {
	for _, field := range fields {
		s.columns = append(s.columns, scopedField{table, field})
	}
}

func (f scopedField) isOf(table string) bool { return table == "" || strings.EqualFold(table, f.table) }

// column returns the types of all that a name can mean in the nearest scope that has it.
func (s *scope) column(name *ast.ColumnName) (all Type) {
	if s == nil {
		return Other
	}
	found := false
	for _, field := range s.columns {
		if field.isOf(name.Table.O) && strings.EqualFold(field.Name, name.Name.O) {
			found = true
			all |= field.Type
		}
	}
	if !found {
		return s.outer.column(name)
	}
	return all
}

// query returns the columns of a SELECT or a UNION.
func (t *typer) query(node ast.Node, outer *scope) (fields []Field) {
	switch node := node.(type) {
	case *ast.SelectStmt:
		return t.selection(node, outer)
	case *ast.SubqueryExpr:
		return t.query(node.Query, outer)
	case *ast.SetOprStmt:
		fields = t.query(node.SelectList, outer)
		t.orderResult(node.OrderBy, fields, outer)
	case *ast.SetOprSelectList:
		for _, branch := range node.Selects {
			for place, field := range t.query(branch, outer) {
				if place == len(fields) {
					fields = append(fields, Field{Name: field.Name})
				}
				fields[place].Type = t.unite(node, fields[place].Type, field.Type)
			}
		}
		t.orderResult(node.OrderBy, fields, outer)
	}
	return fields
}

func (t *typer) orderResult(order *ast.OrderByClause, fields []Field, outer *scope) {
	if order != nil {
		in := &scope{outer: outer}
		in.add("", fields)
		t.operands(order, in)
	}
}

func (t *typer) selection(query *ast.SelectStmt, outer *scope) (fields []Field) {
	in := &scope{outer: outer}
	var starred []Field
	if query.From != nil {
		starred = t.from(query.From.TableRefs, in)
	}
	t.typeOf(query.Where, in)
	if query.Fields == nil {
		return nil
	}
	for _, selected := range query.Fields.Fields {
		switch {
		case selected.WildCard == nil:
			fields = append(fields, Field{Name: resultName(selected), Type: t.typeOf(selected.Expr, in)})
		case selected.WildCard.Table.O == "":
			fields = append(fields, starred...)
		default:
			for _, field := range in.columns {
				if field.isOf(selected.WildCard.Table.O) && !field.Invisible {
					fields = append(fields, field.Field)
				}
			}
		}
	}

	in.add("", fields) // the remaining clauses can also name the result's columns
	if query.GroupBy != nil {
		t.operands(query.GroupBy, in)
	}
	if query.Having != nil {
		t.operands(query.Having, in)
	}
	if query.OrderBy != nil {
		t.operands(query.OrderBy, in)
	}
	return fields
}

func resultName(selected *ast.SelectField) string {
	if selected.AsName.O != "" {
		return selected.AsName.O
	}
	expr := selected.Expr
	for {
		switch inner := expr.(type) {
		case *ast.ParenthesesExpr:
			expr = inner.Expr
		case *ast.ColumnNameExpr:
			return inner.Name.Name.O
		default:
			return selected.Text()
		}
	}
}

// from adds a FROM clause's columns to the scope, and returns those that a star stands for.
func (t *typer) from(node ast.ResultSetNode, in *scope) []Field {
	switch node := node.(type) {
	case *ast.Join:
		return t.join(node, in)
	case *ast.TableSource:
		var fields []Field
		alias := node.AsName.O
		if table, isTable := node.Source.(*ast.TableName); isTable {
			fields = t.fieldsOf(table)
			alias = cmp.Or(alias, table.Name.O)
		} else {
			fields = t.query(node.Source, in)
		}
		for i, name := range node.ColumnNames[:min(len(node.ColumnNames), len(fields))] {
			fields[i].Name = name.O
		}
		in.add(alias, fields)
		return slices.DeleteFunc(fields, func(field Field) bool { return field.Invisible })
	}
	return nil
}

// join compares the columns that USING or NATURAL pairs. A star gives those first, and once.
func (t *typer) join(join *ast.Join, in *scope) []Field {
	first := t.from(join.Left, in)
	second := t.from(join.Right, in)
	if join.On != nil {
		t.typeOf(join.On.Expr, in)
	}
	if join.Tp == ast.RightJoin && (join.NaturalJoin || join.Using != nil) {
		first, second = second, first
	}
	var shared, unshared []Field
	for _, field := range first {
		isNamed := slices.ContainsFunc(join.Using, func(name *ast.ColumnName) bool { return strings.EqualFold(name.Name.O, field.Name) })
		place := slices.IndexFunc(second, func(other Field) bool { return strings.EqualFold(other.Name, field.Name) })
		if place < 0 || !isNamed && !join.NaturalJoin {
			unshared = append(unshared, field)
			continue
		}
		field.Type = t.match(join, field.Type, second[place].Type)
		shared = append(shared, field)
		second = slices.Delete(second, place, place+1)
	}
	return slices.Concat(shared, unshared, second)
}
