package main

import (
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"freshet/internal/check"
	"freshet/internal/service"
)

func checkCommand(shared *options) *cobra.Command {
	return reporting(&cobra.Command{
		Use: "check", Short: "Examine servers, settings, grants, tables and indexes", Args: cobra.NoArgs,
		Example: "  freshet check\n  freshet check -c shop.yaml --json",
		RunE: shared.withClients(func(command *cobra.Command, _ []string, freshet *service.Service) error {
			findings := freshet.Check(command.Context())
			return judged(report(command, map[string]any{"findings": findings}, func(out io.Writer) { printFindings(out, findings) }),
				len(findings) > 0)
		}),
	})
}

func printFindings(out io.Writer, findings []check.Finding) {
	if len(findings) == 0 {
		fmt.Fprintln(out, "All is well.")
	}
	for _, finding := range findings {
		printProblem(out, finding.Subject, finding.Cause, finding.Fix)
	}
}
