package sqltext

import (
	"slices"
	"strings"

	"github.com/pingcap/tidb/pkg/parser/ast"
	"github.com/pingcap/tidb/pkg/parser/format"
	"github.com/pingcap/tidb/pkg/parser/mysql"
	"github.com/pingcap/tidb/pkg/parser/opcode"
)

// Where a server needs a date and is given a TIME, it puts today's date before it. This file finds those places.

// Type is the set of types that an expression may have. It is empty for NULL.
type Type uint8

// The types.
const (
	Other Type = 1 << iota
	Time
	Date     // DATE, DATETIME or TIMESTAMP
	Document // MySQL's JSON, which can hold a TIME
	Spelled  // text that may spell a date, which MariaDB can count from today's to compare it with a TIME
)

// Field is a column of a table or of a result.
type Field struct {
	Name      string
	Type      Type
	Invisible bool
}

// FindTimeAsDate returns the first expression of a SELECT in which a TIME would be given today's date, or "".
func FindTimeAsDate(statement ast.Node, fieldsOf func(*ast.TableName) []Field) string {
	t := &typer{fieldsOf: fieldsOf}
	t.query(statement, nil)
	return t.found
}

type typer struct {
	fieldsOf func(*ast.TableName) []Field
	found    string
}

func (t *typer) report(node ast.Node) {
	if t.found != "" {
		return
	}
	const plainly = format.RestoreStringSingleQuotes | format.RestoreKeyWordUppercase | format.RestoreStringWithoutCharset |
		format.RestoreSpacesAroundBinaryOperation
	var text strings.Builder
	err := node.Restore(format.NewRestoreCtx(plainly, &text))
	t.found = text.String()
	if err != nil || t.found == "" {
		t.found = "an expression"
	}
}

// unite returns the type that a node's operands have in common. A TIME among dates is converted.
func (t *typer) unite(node ast.Node, operands ...Type) (united Type) {
	for _, operand := range operands {
		if operand&Time != 0 && united&Date != 0 || operand&Date != 0 && united&Time != 0 {
			t.report(node)
		}
		united |= operand
	}
	return united
}

// match is unite for two operands that are compared.
func (t *typer) match(node ast.Node, a, b Type) Type {
	if a&Time != 0 && b&Spelled != 0 || a&Spelled != 0 && b&Time != 0 {
		t.report(node)
	}
	return t.unite(node, a, b)
}

// compare matches operands that may be rows, place by place.
func (t *typer) compare(node ast.Node, in *scope, operands ...ast.ExprNode) {
	var united []Type
	for _, operand := range operands {
		for place, operandType := range t.row(operand, in) {
			if place == len(united) {
				united = append(united, 0)
			}
			united[place] = t.match(node, united[place], operandType)
		}
	}
}

// asDate notes that a node reads its operand as a date.
func (t *typer) asDate(node ast.Node, operand Type) {
	if operand&(Time|Document) != 0 {
		t.report(node)
	}
}

// row returns one type for each value of an expression.
func (t *typer) row(expr ast.ExprNode, in *scope) (types []Type) {
	switch expr := expr.(type) {
	case nil:
	case *ast.ParenthesesExpr:
		return t.row(expr.Expr, in)
	case *ast.RowExpr:
		for _, value := range expr.Values {
			types = append(types, t.row(value, in)...)
		}
	case *ast.SubqueryExpr:
		for _, field := range t.query(expr.Query, in) {
			types = append(types, field.Type)
		}
	default:
		return []Type{t.scalar(expr, in)}
	}
	return types
}

// typeOf takes nil for a part that is left out.
func (t *typer) typeOf(expr ast.ExprNode, in *scope) (all Type) {
	for _, one := range t.row(expr, in) {
		all |= one
	}
	return all
}

var comparisons = []opcode.Op{opcode.EQ, opcode.NE, opcode.LT, opcode.LE, opcode.GT, opcode.GE, opcode.NullEQ}

func (t *typer) scalar(expr ast.ExprNode, in *scope) Type {
	switch expr := expr.(type) {
	case ast.ValueExpr:
		if expr.GetValue() == nil {
			return 0
		}
		if text, isText := expr.GetValue().(string); isText && dateText.MatchString(text) {
			return Other | Spelled
		}
	case *ast.ColumnNameExpr:
		return in.column(expr.Name)
	case *ast.BinaryOperationExpr:
		if slices.Contains(comparisons, expr.Op) {
			t.compare(expr, in, expr.L, expr.R)
		} else {
			t.operands(expr, in)
		}
	case *ast.BetweenExpr:
		t.compare(expr, in, expr.Expr, expr.Left, expr.Right)
	case *ast.PatternInExpr:
		t.compare(expr, in, append([]ast.ExprNode{expr.Expr, expr.Sel}, expr.List...)...)
	case *ast.CompareSubqueryExpr:
		t.compare(expr, in, expr.L, expr.R)
	case *ast.CaseExpr:
		return t.choice(expr, in)
	case *ast.FuncCastExpr:
		return t.cast(expr, in)
	case *ast.FuncCallExpr:
		return t.call(expr, in)
	case *ast.AggregateFuncExpr:
		operand := t.operands(expr, in)
		if strings.EqualFold(expr.F, ast.AggFuncMin) || strings.EqualFold(expr.F, ast.AggFuncMax) {
			return operand
		}
	case *ast.UnaryOperationExpr:
		operand := t.operands(expr, in)
		if expr.Op == opcode.Plus {
			return operand
		}
	default:
		t.operands(expr, in)
	}
	return Other
}

// operands examines the expressions directly inside a node, and returns all their types.
func (t *typer) operands(node ast.Node, in *scope) (all Type) {
	Walk(node, func(inner ast.Node) bool {
		expr, isExpr := inner.(ast.ExprNode)
		if inner == node || !isExpr {
			return true
		}
		all |= t.typeOf(expr, in)
		return false
	})
	return all
}

func (t *typer) choice(expr *ast.CaseExpr, in *scope) Type {
	compared := []ast.ExprNode{expr.Value}
	results := []Type{t.typeOf(expr.ElseClause, in)}
	for _, when := range expr.WhenClauses {
		if expr.Value == nil {
			t.typeOf(when.Expr, in)
		} else {
			compared = append(compared, when.Expr)
		}
		results = append(results, t.typeOf(when.Result, in))
	}
	t.compare(expr, in, compared...)
	return t.unite(expr, results...)
}

func (t *typer) cast(expr *ast.FuncCastExpr, in *scope) Type {
	operand := t.typeOf(expr.Expr, in)
	switch expr.Tp.GetType() {
	case mysql.TypeDate, mysql.TypeDatetime, mysql.TypeTimestamp:
		t.asDate(expr, operand)
		return Date
	case mysql.TypeYear:
		t.asDate(expr, operand)
	case mysql.TypeDuration:
		return Time
	case mysql.TypeJSON:
		return documentOf(operand)
	}
	return Other
}

// documentOf is the type of JSON that is made from values.
func documentOf(values Type) Type {
	if values&(Time|Document) != 0 {
		return Document
	}
	return Other
}
