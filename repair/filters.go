package repair

import (
	"context"
	"errors"
	"slices"
	"time"

	"freshet/internal/coordination"
	"freshet/internal/health"
)

// auditFilters has each API process scan the keys again, and returns those that a Bloom filter lacked.
func (w *Walker) auditFilters(ctx context.Context, name string, repair bool) (missing []string, err error) {
	audit, err := w.Peers.RequestAudit(ctx, name, repair)
	for err == nil {
		var reports []coordination.FilterReport
		// Another command's later request does as well, unless it asks for less.
		reports, audit, err = w.Peers.FilterReports(ctx, name)
		if err != nil {
			break
		}
		if audit.ID == "" || repair && !audit.Repair {
			return w.auditFilters(ctx, name, repair)
		}
		if !slices.ContainsFunc(reports, func(report coordination.FilterReport) bool { return report.AuditID != audit.ID }) {
			return missingKeys(name, reports)
		}
		err = health.Pause(ctx, 50*time.Millisecond)
	}
	return nil, err
}

func missingKeys(name string, reports []coordination.FilterReport) (missing []string, err error) {
	for _, report := range reports {
		if report.Failure != "" {
			return nil, errors.New("an API process could not check the Bloom filter of " + name + ": " + report.Failure)
		}
		missing = append(missing, report.Missing...)
	}
	slices.Sort(missing)
	return slices.Compact(missing), nil
}
