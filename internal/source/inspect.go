package source

import (
	"context"
	"fmt"
	"regexp"
	"slices"

	"freshet/internal/health"
	"freshet/internal/position"
)

// Severity says what a finding stands in the way of.
type Severity int

// The severities.
const (
	// Slows only costs speed: answers stay right.
	Slows Severity = iota
	// StopsStart refuses a start. Met later, it is handled by invalidating.
	StopsStart
	// StopsStream also keeps ingest from connecting.
	StopsStream
)

// Finding is something about the server that should change.
type Finding struct {
	*health.Problem
	Severity Severity
}

type setting struct {
	name, wanted, otherwise string
	severity                Severity
	// fix is empty where setting the variable is enough.
	fix string
}

var (
	commonSettings = []setting{
		{"log_bin", "ON", "there is no binlog to follow", StopsStream, "add log_bin to the server's option file and restart it"},
		{"binlog_row_metadata", "FULL", "the binlog lacks column names", StopsStart, ""},
		{"binlog_format", "ROW", "each write empties the cache", Slows, ""},
		{"binlog_row_image", "FULL", "writes drop entries, or whole views, instead of updating them", Slows, ""},
	}
	mysqlSettings = []setting{
		{"gtid_mode", "ON", "transactions have no positions", StopsStream,
			"SET PERSIST enforce_gtid_consistency = ON; SET PERSIST gtid_mode = OFF_PERMISSIVE; SET PERSIST gtid_mode = ON_PERMISSIVE; " +
				"SET PERSIST gtid_mode = ON" +
				" /* with replicas, finish each step on every server before the next */"},
		{"binlog_order_commits", "ON", "commits can show out of order", StopsStream, ""},
	}
	mariaDBSettings = []setting{{"gtid_strict_mode", "ON", "positions can go backwards", StopsStream, ""}}

	streamGrant = regexp.MustCompile(`^GRANT (ALL PRIVILEGES|.*REPLICATION (SLAVE|REPLICA)(,.*)?) ON \*\.\*`)
	statusGrant = regexp.MustCompile(`^GRANT (ALL PRIVILEGES|.*(REPLICATION CLIENT|BINLOG MONITOR)(,.*)?) ON \*\.\*`)
)

func versionOf(version string) []int {
	parts := make([]int, 3)
	_, _ = fmt.Sscanf(version, "%d.%d.%d", &parts[0], &parts[1], &parts[2])
	return parts
}

func tooOld(version string) bool {
	if isMariaDB(version) {
		return slices.Compare(versionOf(version), []int{10, 6, 0}) < 0
	}
	return slices.Compare(versionOf(version), []int{8, 0, 22}) < 0
}

// Inspect examines the server's settings, and the grants for loads and (if streams) for the binlog.
func (s *Source) Inspect(ctx context.Context, streams bool) (findings []Finding, err error) {
	identity, err := s.Identify(ctx)
	if err != nil {
		return nil, err
	}
	add := func(severity Severity, cause, fix string) {
		findings = append(findings, Finding{&health.Problem{Cause: cause, Fix: fix}, severity})
	}
	if tooOld(identity.Version) {
		add(StopsStream, "the server's version is "+identity.Version, "upgrade to MySQL 8.0.22 or MariaDB 10.6, or later")
		return findings, nil
	}
	var variables map[string]string
	var grants []record
	if err := s.query(ctx, []string{"SHOW GLOBAL VARIABLES", "SHOW GRANTS"}, func(results *script) {
		variables, grants = results.variables(), results.all()
	}); err != nil {
		return nil, err
	}

	settings, persist := slices.Concat(commonSettings, mysqlSettings), "SET PERSIST %s = %s"
	if identity.MariaDB() {
		settings, persist = slices.Concat(commonSettings, mariaDBSettings), "SET GLOBAL %s = %s, and add it to the server's option file"
	}
	for _, want := range settings {
		if value, exists := variables[want.name]; exists && value != want.wanted {
			if want.fix == "" {
				want.fix = fmt.Sprintf(persist, want.name, want.wanted)
			}
			add(want.severity, fmt.Sprintf("%s is %s, so %s", want.name, value, want.otherwise), want.fix)
		}
	}
	granted := func(grant *regexp.Regexp) bool {
		return slices.ContainsFunc(grants, func(r record) bool { return grant.MatchString(r.at(0)) })
	}
	if !granted(statusGrant) || streams && !granted(streamGrant) {
		add(StopsStream, "the account "+identity.account+" may not read the binlog", s.grantReplication())
	}
	if err := s.examinePrimary(ctx); err != nil {
		return nil, err
	}
	var status record
	err = s.query(ctx, []string{readBinlogStatus(identity.Version)}, func(results *script) { status = results.first() })
	if err != nil && !hasCode(err, codePrivilegeNeeded) { // the missing grant is already a finding
		return nil, err
	}
	if filter := binlogFilter("MySQL at "+s.settings.Addr, status); filter != nil {
		findings = append(findings, Finding{filter, StopsStream})
	}
	refusals := s.refusals(identity)
	for _, problem := range refusals {
		findings = append(findings, Finding{problem, StopsStream})
	}
	if len(refusals) > 0 {
		return findings, nil
	}
	now, err := s.Now(ctx)
	if err == nil && now.token().Position == position.Max {
		add(StopsStream, "the server has counted more than 2^53 transactions", "reset its GTID history")
	}
	return findings, err
}
