// Package check examines the servers and the schema, and gives each finding with its fix.
package check

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"freshet/internal/column"
	"freshet/internal/health"
	"freshet/internal/source"
	"freshet/internal/view"
)

// Finding is something that should change.
type Finding struct {
	Subject string `json:"subject"`
	Cause   string `json:"cause"`
	Fix     string `json:"fix"`
	// Fatal findings would make answers wrong or impossible, so `run` refuses to start.
	Fatal bool `json:"fatal"`
}

func (f Finding) Error() string { return f.Subject + ": " + f.Cause + "; fix: " + f.Fix }

// Failure is the finding for a server that could not be examined.
func Failure(subject string, err error) Finding {
	problem := health.AsProblem(err)
	return Finding{subject, problem.Cause, problem.Fix, !problem.Passing}
}

// MySQL examines the server and every view. It fails if the server could not be asked.
func MySQL(ctx context.Context, src *source.Source, catalog *view.Catalog, streams bool) (findings []Finding, err error) {
	inspected, err := src.Inspect(ctx, streams)
	if err != nil {
		return nil, err
	}
	for _, found := range inspected {
		findings = append(findings, Finding{source.Part, found.Cause, found.Fix, found.Severity != source.Slows})
	}
	bindings, err := catalog.Refresh(ctx)
	if err != nil {
		return findings, err
	}
	anyWorks := slices.ContainsFunc(bindings.IDs, func(id string) bool { return catalog.Specs()[view.NameOf(id)] != nil })
	for _, name := range slices.Sorted(maps.Keys(catalog.Bound())) {
		subject := "view " + name
		if broken := bindings.Broken[name]; broken != nil {
			// A table can be missing in mid-migration, which must not keep the other views from starting.
			fatal := catalog.Specs()[name] != nil && (errors.Is(broken, view.ErrUnsupported) || !anyWorks)
			findings = append(findings, Finding{subject, broken.Cause, broken.Fix, fatal})
			continue
		}
		findings = append(findings, slowTables(subject, bindings.Views[name])...)
	}
	return findings, nil
}

func slowTables(subject string, v *view.View) (findings []Finding) {
	for _, trigger := range v.Triggers {
		if trigger.Undecodable {
			findings = append(findings, Finding{
				Subject: subject, Cause: fmt.Sprintf("table %s has times in MariaDB 5.3's format, so each write empties the view",
					trigger.Table),
				Fix: "ALTER TABLE " + trigger.Table.SQL() + " FORCE",
			})
		}
	}
	for _, table := range v.Tables {
		if v.FittingIndexes(table) == nil {
			findings = append(findings, missingIndex(subject, table, v.WantedIndex(table)))
		}
	}
	return findings
}

func missingIndex(subject string, table *source.Table, wanted []*column.Column) Finding {
	var names, parts []string
	for _, c := range wanted {
		part := column.Quote(c.Name)
		if strings.HasSuffix(c.Type, "text") || strings.HasSuffix(c.Type, "blob") {
			part += "(60)"
		}
		names, parts = append(names, c.Name), append(parts, part)
	}
	return Finding{
		Subject: subject, Cause: fmt.Sprintf("table %s has no index that begins with (%s), so loads are slow", table.Name,
			strings.Join(names, ", ")),
		Fix: "ALTER TABLE " + table.Name.SQL() + " ADD INDEX (" + strings.Join(parts, ", ") + ")",
	}
}
