package source

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"slices"

	"github.com/go-sql-driver/mysql"

	"freshet/internal/column"
	"freshet/internal/health"
)

// Server error numbers.
const (
	codeDatabaseDenied  = 1044
	codeAccessDenied    = 1045
	codeUnknownDatabase = 1049
	codeHostDenied      = 1130
	codeTableDenied     = 1142
	codeColumnDenied    = 1143
	codeUnknownTable    = 1146
	codePrivilegeNeeded = 1227
	codeNoPassword      = 1698
	codeDeadlock        = 1213
	codeLockWait        = 1205
	codeTimedOutMariaDB = 1969
	codeTimedOut        = 3024
	codeTLSRequired     = 3159
)

func hasCode(err error, codes ...uint16) bool {
	refusal, ok := errors.AsType[*mysql.MySQLError](err)
	return ok && slices.Contains(codes, refusal.Number)
}

// MayBeSchema reports whether the server refused a statement as written, which a changed table would explain.
func MayBeSchema(err error) bool {
	refusal, ok := errors.AsType[*mysql.MySQLError](err)
	return ok && !hasCode(err, codeTimedOut, codeTimedOutMariaDB, codeLockWait) &&
		!slices.Contains([]string{"08", "28", "70"}, string(refusal.SQLState[:2])) // connection, account, killed
}

// explain names the cause of a failed call and its fix.
func (s *Source) explain(err error) error {
	_, explained := errors.AsType[*health.Problem](err)
	if err == nil || explained || refusedLoad(err) || errors.Is(err, ErrOverflow) || errors.Is(err, context.Canceled) {
		return err
	}
	problem := &health.Problem{Cause: fmt.Sprintf("MySQL at %s: %v", s.settings.Addr, err), Server: Part, Err: err}
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	switch {
	case hasCode(err, codeAccessDenied, codeHostDenied, codeNoPassword):
		problem.Fix = "correct the user and password in mysql.dsn; check that the account may connect from this host, " +
			"and whether it requires TLS"
	case hasCode(err, codeUnknownDatabase):
		problem.Fix = "correct the database name at the end of mysql.dsn"
	case hasCode(err, codeDatabaseDenied):
		problem.Fix = "correct the database name in mysql.dsn, or run: " + s.grant("SELECT", column.Quote(s.settings.DBName)+".*")
	case hasCode(err, codePrivilegeNeeded):
		problem.Fix = s.grantReplication()
	case untrusted:
		problem.Fix = "set mysql.tls.ca to the authority that signed the server's certificate, and mysql.tls.server_name to a name in it"
	case errors.Is(err, mysql.ErrNoTLS):
		problem.Fix = "turn on TLS in MySQL, or remove it from the mysql section"
	case hasCode(err, codeTLSRequired):
		problem.Fix = "add a mysql.tls section"
	case atConnectionLimit(err):
		problem.Fix, problem.Passing = "raise the limit that the error names, or close other connections; Freshet keeps trying", true
	default:
		problem.Fix, problem.Passing = "check that MySQL is running at the address in mysql.dsn; Freshet keeps trying", true
	}
	return problem
}

func (s *Source) grantReplication() string {
	return s.grant("REPLICATION CLIENT, REPLICATION SLAVE", "*.*")
}

func (s *Source) grant(privileges, object string) string {
	account := column.Quote(s.settings.User)
	if identity := s.Identity(); identity != nil {
		account = identity.account
	}
	return "GRANT " + privileges + " ON " + object + " TO " + account
}
