package main

import (
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"freshet/internal/service"
)

func checkCommand(shared *options) *cobra.Command {
	return reporting(&cobra.Command{
		Use: "check", Short: "Examine servers, settings, grants, tables and indexes", Args: cobra.NoArgs,
		RunE: shared.withService(func(command *cobra.Command, _ []string, freshet *service.Service) error {
			findings := freshet.Check(command.Context())
			err := report(command, map[string]any{"findings": findings}, func(out io.Writer) {
				if len(findings) == 0 {
					fmt.Fprintln(out, "All is well.")
				}
				for _, finding := range findings {
					fmt.Fprintf(out, "%s: %s\n  fix: %s\n", finding.Subject, finding.Cause, finding.Fix)
				}
			})
			if err == nil && len(findings) > 0 {
				return errReported
			}
			return err
		}),
	})
}
