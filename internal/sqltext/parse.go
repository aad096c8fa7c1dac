// Package sqltext parses SQL with TiDB's parser.
package sqltext

import (
	"fmt"

	"github.com/pingcap/tidb/pkg/parser"
	"github.com/pingcap/tidb/pkg/parser/ast"
	_ "github.com/pingcap/tidb/pkg/parser/test_driver" // the parser's literals, for use outside TiDB
)

// Parse reads one statement.
func Parse(text string) (statement ast.StmtNode, err error) {
	defer func() {
		if failure := recover(); failure != nil { // its literals panic on very long numbers
			err = fmt.Errorf("%v", failure)
		}
	}()
	return parser.New().ParseOneStmt(text, "", "")
}

// Walk calls visit for a node and, where that returns true, for the nodes within it.
func Walk(node ast.Node, visit func(ast.Node) bool) { node.Accept(visitor(visit)) }

type visitor func(ast.Node) bool

func (v visitor) Enter(node ast.Node) (ast.Node, bool) { return node, !v(node) }

func (v visitor) Leave(node ast.Node) (ast.Node, bool) { return node, true }
