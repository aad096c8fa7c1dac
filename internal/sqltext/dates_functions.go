package sqltext

import (
	"regexp"
	"slices"
	"strings"

	"github.com/pingcap/tidb/pkg/parser/ast"
)

var (
	// clockFormat is a format for DATE_FORMAT or STR_TO_DATE that has no part of a date.
	clockFormat = regexp.MustCompile(`^([^%]|%[fHhIiklprSsT%])*$`)
	// datedFormat has a year or a month. With only a day, STR_TO_DATE can give a TIME of many hours.
	datedFormat = regexp.MustCompile(`%[YyXxMmcbj]`)
	dateText    = regexp.MustCompile(`^\d{4}-\d\d?-\d`)
)

// call returns the type of a function's result.
func (t *typer) call(call *ast.FuncCallExpr, in *scope) Type {
	const mostNeeded = 3
	args := make([]Type, max(len(call.Args), mostNeeded)) // the server refuses a call with too few
	var all Type
	for i, arg := range call.Args {
		args[i] = t.typeOf(arg, in)
		all |= args[i]
	}

	switch call.FnName.L {
	case ast.TimeLiteral, ast.Time, ast.SecToTime, ast.MakeTime:
		return Time
	case ast.DateLiteral, ast.TimestampLiteral, ast.FromDays, ast.MakeDate:
		return Date
	case ast.FromUnixTime:
		if len(call.Args) == 1 {
			return Date
		}
	case ast.Date, ast.Timestamp, ast.LastDay:
		t.asDate(call, args[0])
		return Date
	case ast.Year, ast.Quarter, ast.Month, ast.MonthName, ast.Week, ast.WeekOfYear, ast.YearWeek, ast.Weekday, ast.Day, ast.DayName,
		ast.DayOfMonth, ast.DayOfWeek, ast.DayOfYear, ast.ToDays, ast.ToSeconds, ast.UnixTimestamp:
		t.asDate(call, args[0])
	case ast.DateFormat:
		if layout, isText := textArgument(call, 1); !isText || !clockFormat.MatchString(layout) {
			t.asDate(call, args[0])
		}
	case ast.Extract:
		if unitHas(call, "DAY", "WEEK", "MONTH", "QUARTER", "YEAR") {
			t.asDate(call, args[1])
		}
	case ast.DateDiff:
		t.subtract(call, args[0], args[1])
	case ast.TimestampDiff:
		t.subtract(call, args[1], args[2])
	case ast.TimeDiff:
		t.unite(call, args...)
		return Time
	case ast.TimestampAdd:
		t.asDate(call, args[2])
		return Date
	case ast.DateAdd, ast.DateSub, ast.AddDate, ast.SubDate:
		if unitHas(call, "DAY", "WEEK", "MONTH", "QUARTER", "YEAR") {
			t.asDate(call, args[0])
			return Date
		}
		return shifted(call, args[0])
	case ast.AddTime, ast.SubTime:
		return shifted(call, args[0])
	case ast.StrToDate:
		return parsedType(call)
	case ast.If:
		return t.unite(call, args[1:]...)
	case ast.Ifnull, ast.Coalesce, ast.Greatest, ast.Least:
		return t.unite(call, args...)
	case ast.Nullif:
		t.unite(call, args...)
		return args[0]
	case ast.Round, ast.Truncate, ast.Floor, ast.Ceil, ast.Ceiling: // on MariaDB these keep a time's type
		return args[0]
	case ast.JSONExtract, ast.JSONArray, ast.JSONObject:
		return documentOf(all)
	case ast.Concat, ast.ConcatWS, ast.Trim, ast.Replace:
		return Other | all&Spelled
	}
	return Other
}

// subtract allows the distance between two TIMEs, since both get the same date. Only the length of a month would tell which.
func (t *typer) subtract(call *ast.FuncCallExpr, a, b Type) {
	if a != Time || b != Time || unitHas(call, "MONTH", "QUARTER", "YEAR") {
		t.asDate(call, a|b)
	}
}

// shifted is the type of a call's first argument once some hours are added. Text gives whichever type it spells.
func shifted(call *ast.FuncCallExpr, operand Type) Type {
	text, isText := textArgument(call, 0)
	switch {
	case isText && dateText.MatchString(text):
		return Date
	case operand&(Other|Document) != 0 && (call.FnName.L == ast.AddTime || call.FnName.L == ast.SubTime):
		return operand&^Spelled | Time
	default:
		return operand
	}
}

func parsedType(call *ast.FuncCallExpr) Type {
	layout, isText := textArgument(call, 1)
	if isText && !datedFormat.MatchString(layout) {
		return Time
	}
	return Date
}

func textArgument(call *ast.FuncCallExpr, place int) (text string, isText bool) {
	if place >= len(call.Args) {
		return "", false
	}
	if value, isValue := call.Args[place].(ast.ValueExpr); isValue {
		text, isText = value.GetValue().(string)
	}
	return text, isText
}

// unitHas reports whether a call's unit, such as DAY_HOUR, has one of the parts.
func unitHas(call *ast.FuncCallExpr, parts ...string) bool {
	for _, arg := range call.Args {
		if unit, isUnit := arg.(*ast.TimeUnitExpr); isUnit {
			return slices.ContainsFunc(parts, func(part string) bool { return strings.Contains(unit.Unit.String(), part) })
		}
	}
	return false
}
