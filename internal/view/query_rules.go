package view

import (
	"cmp"
	"slices"
	"strings"

	"github.com/pingcap/tidb/pkg/parser/ast"
	"github.com/pingcap/tidb/pkg/parser/opcode"

	"freshet/internal/source"
	"freshet/internal/sqltext"
)

// A result must follow from the key's rows alone. Any function that is not known to do so is refused.
var pureFunctions = append([]string{ast.DateLiteral, ast.TimeLiteral, ast.TimestampLiteral}, strings.Fields(`
	count sum avg min max bit_and bit_or bit_xor stddev_pop stddev_samp var_pop var_samp
	if ifnull nullif coalesce greatest least isnull interval
	abs ceil ceiling floor round truncate mod sign pow power sqrt exp ln log log2 log10 pi conv bit_count crc32
	sin cos tan asin acos atan atan2 radians degrees
	concat concat_ws lower lcase upper ucase length char_length character_length octet_length left right mid substr substring
	substring_index trim ltrim rtrim lpad rpad replace reverse repeat locate instr position strcmp field elt find_in_set format
	hex unhex ascii convert md5 sha sha1 sha2 to_base64 from_base64 regexp_like regexp_replace regexp_substr regexp_instr
	inet_aton inet_ntoa inet6_aton inet6_ntoa bin_to_uuid uuid_to_bin
	date time timestamp year quarter month day dayofmonth dayofweek dayofyear weekday hour minute second microsecond extract
	date_add date_sub adddate subdate addtime subtime datediff timediff timestampadd timestampdiff date_format time_format
	last_day to_days from_days to_seconds time_to_sec sec_to_time makedate maketime str_to_date from_unixtime yearweek week
	json_extract json_unquote json_object json_array json_contains json_contains_path json_length json_keys json_type `+
	`json_valid json_quote`)...)

// MariaDB lacks these, so there they could only be stored functions.
var onlyOnMySQL = []string{"bin_to_uuid", "uuid_to_bin", "regexp_like"}

// queryRules refuses a query view whose result could change without a change to the key's rows.
type queryRules struct {
	db   schema
	keys map[source.TableName]string
	// restricted holds the tables that are limited to the key, and the placeholders that do it.
	restricted map[ast.Node]bool
}

// reference is a table in a FROM clause; table is nil for a derived one.
type reference struct {
	alias, key string
	node       ast.Node
	table      *source.Table
}

// judge also reports whether the statement has a LIMIT of its own.
func (r *queryRules) judge(statement ast.StmtNode, keys int) (limited bool, err error) {
	switch top := statement.(type) {
	case *ast.SelectStmt:
		limited = top.Limit != nil
		if slices.ContainsFunc(top.Fields.Fields, func(f *ast.SelectField) bool {
			return f.AsName.L == "" && strings.Contains(f.Text(), "?")
		}) {
			return false, unsupported("add AS and a name", "a column of the view's sql has no name")
		}
	case *ast.SetOprStmt:
		limited = top.Limit != nil
	default:
		return false, unsupported("write one SELECT", "the view's sql is not a SELECT")
	}
	sqltext.Walk(statement, func(node ast.Node) bool {
		if _, isKey := node.(ast.ParamMarkerExpr); isKey {
			keys--
		}
		err = cmp.Or(err, r.judgeNode(node, node == statement))
		return err == nil
	})
	if err == nil && keys != 0 {
		err = unsupported("write :key", "the view's sql has a ? placeholder")
	}
	if err == nil {
		err = r.judgeDates(statement)
	}
	return limited, err
}

// judgeDates takes a statement whose tables have all been found.
func (r *queryRules) judgeDates(statement ast.StmtNode) error {
	expression := sqltext.FindTimeAsDate(statement, func(node *ast.TableName) []sqltext.Field {
		table, _ := r.db.table(r.tableName(node))
		return table.Fields()
	})
	if expression == "" {
		return nil
	}
	const ways = "give the TIME a date with TIMESTAMP(date, time), take TIME() of the other side, or read JSON with ->>"
	return unsupported("in "+expression+", "+ways,
		"the view's sql can turn a TIME into a date, which is today's and so changes while the rows do not")
}

func (r *queryRules) judgeNode(node ast.Node, top bool) error {
	const removeIt = "remove it, and compute that in the caller"
	unordered := unsupported("end with an ORDER BY that includes each table's primary key, or every GROUP BY or DISTINCT column",
		"the view's sql can give several rows, in no fixed order")
	switch node := node.(type) {
	case *ast.SelectStmt:
		if node.Kind != ast.SelectStmtKindSelect || node.SelectIntoOpt != nil ||
			node.LockInfo != nil && node.LockInfo.LockType != ast.SelectLockNone {
			return unsupported("write a plain SELECT", "the view's sql locks or writes")
		}
		var references []reference
		if node.From != nil {
			references = r.references(node.From.TableRefs)
		}
		r.restrict(node.Where, references)
		if (top || node.Limit != nil) && !uniquelyOrdered(node, references) {
			return unordered
		}
	case *ast.SetOprStmt:
		if (top || node.Limit != nil) && !unionOrdered(node) {
			return unordered
		}
	case *ast.SetOprSelectList:
		if node.Limit != nil {
			return unordered
		}
	case *ast.TableName:
		name := r.tableName(node)
		if r.keys[name] == "" {
			return unsupported("add it with its key column", "the view's sql reads %s, which is not in depends_on", name)
		}
		if !r.restricted[node] {
			return unsupported("add AND "+r.keys[name]+" = :key to its WHERE or ON", "the view's sql reads rows of %s for other keys", name)
		}
	case ast.ParamMarkerExpr:
		if !r.restricted[node] {
			return unsupported("use it only as column = :key, on a depends_on column", "the view's sql uses :key as a value")
		}
	case *ast.FuncCallExpr:
		isStored := node.Schema.L != "" || r.db.mariaDB() && slices.Contains(onlyOnMySQL, node.FnName.L)
		if isStored || !slices.Contains(pureFunctions, node.FnName.L) {
			return unsupported(removeIt, "the view's sql calls %s(), which can change while the rows do not", node.FnName.O)
		}
	case *ast.AggregateFuncExpr:
		if !slices.Contains(pureFunctions, strings.ToLower(node.F)) {
			return unsupported(removeIt, "the view's sql calls %s(), whose result depends on the order of rows", node.F)
		}
	case *ast.WithClause:
		return unsupported("write it as a subquery", "the view's sql has a WITH clause")
	case *ast.VariableExpr, *ast.MatchAgainst, *ast.WindowFuncExpr, *ast.DefaultExpr:
		return unsupported(removeIt, "the view's sql uses a variable, MATCH, DEFAULT or a window function")
	}
	return nil
}

func (r *queryRules) tableName(node *ast.TableName) source.TableName {
	return r.db.name(node.Schema.O + "." + node.Name.O)
}

// references lists a FROM clause's tables, and applies each ON to the side that it filters.
func (r *queryRules) references(from ast.ResultSetNode) []reference {
	switch from := from.(type) {
	case *ast.Join:
		left, right := r.references(from.Left), r.references(from.Right)
		both := slices.Concat(left, right)
		if from.On != nil {
			r.restrict(from.On.Expr, map[ast.JoinType][]reference{ast.CrossJoin: both, ast.LeftJoin: right, ast.RightJoin: left}[from.Tp])
		}
		return both
	case *ast.TableSource:
		found := reference{alias: from.AsName.O, node: from.Source}
		if named, ok := from.Source.(*ast.TableName); ok && r.keys[r.tableName(named)] != "" {
			found.alias, found.key = cmp.Or(found.alias, named.Name.O), r.keys[r.tableName(named)]
			found.table, _ = r.db.table(r.tableName(named))
		}
		return []reference{found}
	}
	return nil
}

// mayQualify reports whether a column's name can mean one of a table's. Tables of two databases can share their name.
func (r *queryRules) mayQualify(name *ast.ColumnName, ref reference) bool {
	if name.Schema.O != "" && r.db.name(name.Schema.O+"."+name.Table.O).Database != ref.table.Name.Database {
		return false
	}
	return name.Table.O == "" || name.Table.O == ref.alias
}

// restrict notes the tables that a condition limits to the key.
func (r *queryRules) restrict(condition ast.ExprNode, references []reference) {
	switch test := condition.(type) {
	case *ast.ParenthesesExpr:
		r.restrict(test.Expr, references)
	case *ast.BinaryOperationExpr:
		if test.Op == opcode.LogicAnd {
			r.restrict(test.L, references)
			r.restrict(test.R, references)
		}
		compared, key := test.L, test.R
		if _, keyFirst := compared.(ast.ParamMarkerExpr); keyFirst {
			compared, key = key, compared
		}
		named, isColumn := compared.(*ast.ColumnNameExpr)
		if _, isKey := key.(ast.ParamMarkerExpr); !isKey || !isColumn || test.Op != opcode.EQ {
			return
		}
		// An unqualified name that several tables have is either joined by USING or refused by the server.
		for _, ref := range references {
			if named.Name.Name.L == ref.key && r.mayQualify(named.Name, ref) {
				r.restricted[ref.node], r.restricted[key] = true, true
			}
		}
	}
}
