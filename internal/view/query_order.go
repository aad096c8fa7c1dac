package view

import (
	"slices"
	"strings"

	"github.com/pingcap/tidb/pkg/parser/ast"
	"github.com/pingcap/tidb/pkg/parser/format"

	"freshet/internal/sqltext"
)

// uniquelyOrdered reports whether a SELECT gives at most one row, or rows in one possible order.
func uniquelyOrdered(query *ast.SelectStmt, references []reference) bool {
	if query.From == nil || query.GroupBy == nil && aggregates(query.Fields) {
		return true
	}
	fixed := map[string]bool{}
	for _, ref := range references {
		fixed[ref.alias+"."+ref.key] = true
	}
	if query.OrderBy != nil {
		for _, item := range query.OrderBy.Items {
			fixed[spell(resolve(item.Expr, query.Fields), references)] = true
		}
	}
	loose := func(expr ast.ExprNode) bool { return expr == nil || !fixed[spell(expr, references)] }
	switch {
	case query.GroupBy != nil:
		return !query.GroupBy.Rollup && !slices.ContainsFunc(query.GroupBy.Items, func(item *ast.ByItem) bool {
			return loose(resolve(item.Expr, query.Fields))
		})
	case query.Distinct:
		return !slices.ContainsFunc(query.Fields.Fields, func(field *ast.SelectField) bool { return loose(field.Expr) })
	}
	return !slices.ContainsFunc(references, func(ref reference) bool {
		if derived, ok := ref.node.(*ast.SelectStmt); ok {
			return derived.GroupBy != nil || !aggregates(derived.Fields)
		}
		return ref.table == nil || slices.ContainsFunc(ref.table.PrimaryKey, func(name string) bool {
			return !fixed[ref.alias+"."+strings.ToLower(name)]
		})
	})
}

// unionOrdered reports whether a UNION is ordered by all of its columns.
func unionOrdered(union *ast.SetOprStmt) bool {
	first, ok := union.SelectList.Selects[0].(*ast.SelectStmt)
	if !ok || union.OrderBy == nil {
		return false
	}
	return !slices.ContainsFunc(first.Fields.Fields, func(field *ast.SelectField) bool {
		return !slices.ContainsFunc(union.OrderBy.Items, func(item *ast.ByItem) bool {
			return resolve(item.Expr, first.Fields) == field.Expr
		})
	})
}

func aggregates(fields *ast.FieldList) (found bool) {
	sqltext.Walk(fields, func(node ast.Node) bool {
		_, aggregate := node.(*ast.AggregateFuncExpr)
		_, subquery := node.(*ast.SubqueryExpr)
		found = found || aggregate
		return !subquery
	})
	return found
}

// resolve follows a result column's name or number to its expression.
func resolve(expr ast.ExprNode, fields *ast.FieldList) ast.ExprNode {
	for i, field := range fields.Fields {
		name := field.AsName.L
		if plain, ok := field.Expr.(*ast.ColumnNameExpr); ok && name == "" {
			name = plain.Name.Name.L
		}
		if field.Expr == nil { // a star shifts the numbers after it
			break
		}
		if named, ok := expr.(*ast.ColumnNameExpr); ok && named.Name.Table.L == "" && named.Name.Name.L == name {
			return field.Expr
		}
		if numbered, ok := expr.(*ast.PositionExpr); ok && numbered.N == i+1 {
			return field.Expr
		}
	}
	return expr
}

// spell gives equal expressions equal text.
func spell(expr ast.ExprNode, references []reference) string {
	if named, ok := expr.(*ast.ColumnNameExpr); ok {
		alias := named.Name.Table.O
		for _, ref := range references {
			if alias == "" && ref.table != nil && ref.table.Column(named.Name.Name.O) != nil {
				alias = ref.alias
			}
		}
		return alias + "." + named.Name.Name.L
	}
	var text strings.Builder
	_ = expr.Restore(format.NewRestoreCtx(format.DefaultRestoreFlags, &text))
	return text.String()
}
