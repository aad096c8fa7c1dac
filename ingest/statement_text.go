package ingest

import (
	"regexp"
	"strings"
	"unicode/utf8"

	"github.com/pingcap/tidb/pkg/parser/ast"

	"freshet/internal/sqltext"
)

// setting is one assignment of SET STATEMENT. A value that is an expression is not matched, so its statement stays unknown.
const setting = "(?:\\w+|`\\w+`)" + `\s*:?=\s*(?:[\w.+-]+\b|'[^'\\]*'|"[^"\\]*")\s*`

var (
	// leadingComments keeps the inside of /*! and /*M!, which the server runs.
	leadingComments = regexp.MustCompile(`^(?s:\s|/\*M?!\d*|\*/|/\*.*?\*/|(?:--\s|#)[^\n]*)*`)
	versionMarks    = regexp.MustCompile(`/\*M?!\d*`)
	words           = regexp.MustCompile(`[a-z0-9_$]+`)
	setStatement    = regexp.MustCompile(`(?i)^SET\s+STATEMENT\s+` + setting + `(?:,\s*` + setting + `)*FOR\b`)
	quotedOrComment = regexp.MustCompile(`(?s)/\*M?!\d*|/\*.*?\*/|(?:--\s|#)[^\n]*|'[^']*'|"[^"]*"|` + "`[^`]*`")
	selectWord      = regexp.MustCompile(`(?i)\bSELECT\b`)

	// harmless statements change no rows. MariaDB's ANALYZE UPDATE does.
	harmless = regexp.MustCompile(`(?i)^(GRANT|REVOKE|FLUSH|ANALYZE(\s|/\*.*?\*/)+TABLES?|OPTIMIZE|SAVEPOINT|RELEASE|INSTALL|UNINSTALL|` +
		`SET\s+(PASSWORD|DEFAULT\s+ROLE)|` +
		`(CREATE(\s+OR\s+REPLACE)?|ALTER|DROP|RENAME)\s+(DEFINER|ALGORITHM|TRIGGER|PROCEDURE|FUNCTION|EVENT|VIEW|USER|ROLE))\b`)
	dataDefinition = regexp.MustCompile(`(?i)^(CREATE|ALTER|DROP|RENAME|TRUNCATE|REPAIR)\b`)
	wholeDatabase  = regexp.MustCompile(`(?is)^(DROP|CREATE\b.*\bREPLACE)\b.*\b(DATABASE|SCHEMA)\b`)
)

func withoutLeadingComments(text string) string { return text[len(leadingComments.FindString(text)):] }

// unwrap returns the statement that MariaDB's SET STATEMENT ... FOR runs, and any other statement as it is.
func unwrap(text string) string {
	for {
		statement := withoutLeadingComments(text)
		wrapper := setStatement.FindString(statement)
		if wrapper == "" {
			return text
		}
		text = statement[len(wrapper):]
	}
}

// parseAsServer reads a statement, unless the parser might read it otherwise than the server did.
func parseAsServer(text string) (statement ast.StmtNode, understood bool) {
	if !utf8.ValidString(text) || strings.Contains(text, "/*M!") || strings.Contains(text, "/*T!") {
		return nil, false
	}
	statement, err := sqltext.Parse(text)
	return statement, err == nil
}

// quotesAreClear reports whether quoted text ends at the same places under every sql_mode and client character set.
func quotesAreClear(text string) bool { return utf8.ValidString(text) && !strings.Contains(text, `\`) }

// mayRunSelect reports whether a CREATE statement may run a SELECT, whose stored functions could write anywhere.
func mayRunSelect(text string) bool {
	code := versionMarks.ReplaceAllString(text, " ")
	if quotesAreClear(text) {
		code = quotedOrComment.ReplaceAllString(text, " ")
	}
	if !selectWord.MatchString(code) {
		return false
	}
	statement, _ := sqltext.Parse(text)
	create, isTable := statement.(*ast.CreateTableStmt)
	return !isTable || create.Select != nil
}
