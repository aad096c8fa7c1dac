package main

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"freshet/internal/service"
	"freshet/internal/status"
)

func statusCommand(shared *options) *cobra.Command {
	return reporting(&cobra.Command{
		Use: "status", Short: "Show the roles, lag, hit rate and last repair, and anything wrong", Args: cobra.NoArgs,
		Long: "Show every process of the deployment, each shard's lag, " +
			"the hit rate and the last repair.\nAnything wrong comes with its fix, and makes the exit status 1.",
		Example: "  freshet status\n  freshet status --json | jq .hit_rate",
		RunE: shared.withClients(func(command *cobra.Command, _ []string, freshet *service.Service) error {
			_ = freshet.Owner.Verify(command.Context()) // Redis is then barred, and the status gives the reason
			now := freshet.Status(command.Context())
			return judged(report(command, now, func(out io.Writer) { printStatus(out, now) }), len(now.Problems) > 0)
		}),
	})
}

func printStatus(out io.Writer, s *status.Status) {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	if len(s.Processes) > 0 {
		for _, role := range service.Roles {
			fmt.Fprintf(table, "%s\t%s\n", role, processesOf(s, role))
		}
		printFigures(table, s)
		fmt.Fprintln(table)
	}
	_ = table.Flush()
	if len(s.Problems) == 0 {
		fmt.Fprintln(out, "All is well.")
	}
	for _, problem := range s.Problems {
		printProblem(out, problem.Subject, problem.Cause, problem.Fix)
	}
}

func processesOf(s *status.Status, role string) string {
	var names []string
	for _, p := range s.Processes {
		name := fmt.Sprintf("%s (up %v)", p.Name, ago(p.StartedAt))
		if role == "ingest" && !p.Ingesting {
			name = p.Name + " (standby)"
		}
		if slices.Contains(p.Roles, role) {
			names = append(names, name)
		}
	}
	if names == nil {
		return "not running"
	}
	return strings.Join(names, ", ")
}

func printFigures(out io.Writer, s *status.Status) {
	hits := "no reads yet"
	if reads := s.Totals["reads"]; reads > 0 {
		hits = fmt.Sprintf("%.1f%% of %.0f reads since the start", 100*s.Totals["hits"]/reads, reads)
	}
	if s.HitRate != nil {
		hits = fmt.Sprintf("%.1f%% now; %s", 100**s.HitRate, hits)
	}
	fmt.Fprintf(out, "hit rate\t%s\n", hits)
	fmt.Fprintf(out, "each second\t%.0f commits, %.0f changes applied, %.0f reads, %.0f loads\n",
		s.Rates["transactions"], s.Rates["changes"], s.Rates["reads"], s.Rates["loads"])
	if failed := s.Totals["failed_reads"]; failed > 0 {
		fmt.Fprintf(out, "failed reads\t%.1f a second now; %.0f since the start\n", s.Rates["failed_reads"], failed)
	}
	repaired := "none yet"
	if pass := s.LastRepair; pass != nil {
		repaired = fmt.Sprintf("%v ago: checked %d, drifted %d, repaired %d", ago(pass.FinishedAt), pass.Checked, pass.Drifted,
			pass.Repaired)
	}
	fmt.Fprintf(out, "last repair\t%s\n", repaired)
	if count := s.Totals["dead_letters"]; count > 0 {
		fmt.Fprintf(out, "dead letters\t%.0f since the start; what they touched was invalidated\n", count)
	}
	for _, sale := range s.Sales {
		fmt.Fprintf(out, "sale %d\t%d of %d allocated, %d waiting\n", sale.ID, sale.Allocated, sale.Total, sale.Waiting)
	}
	for line := range slices.Chunk(s.Shards, 8) {
		fmt.Fprintf(out, "lag, shards %d-%d\t", line[0].Shard, line[len(line)-1].Shard)
		for _, shard := range line {
			if shard.Lag == nil {
				fmt.Fprint(out, "none ")
			} else {
				fmt.Fprintf(out, "%.1fs ", *shard.Lag)
			}
		}
		fmt.Fprintln(out)
	}
}

func ago(at time.Time) time.Duration { return max(0, time.Since(at).Round(time.Second)) }
