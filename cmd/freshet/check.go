package main

import (
	"fmt"
	"io"

	"github.com/go-json-experiment/json"
	"github.com/spf13/cobra"

	"freshet/internal/service"
)

func checkCommand(shared *options) *cobra.Command {
	var asJSON bool
	command := &cobra.Command{
		Use: "check", Short: "Examine servers, settings, grants, tables and indexes", Args: cobra.NoArgs,
		RunE: shared.withService(func(command *cobra.Command, _ []string, freshet *service.Service) (err error) {
			findings, out := freshet.Check(command.Context()), command.OutOrStdout()
			switch {
			case asJSON:
				err = printJSON(out, map[string]any{"findings": findings})
			case len(findings) == 0:
				fmt.Fprintln(out, "All is well.")
			default:
				for _, finding := range findings {
					fmt.Fprintf(out, "%s: %s\n  fix: %s\n", finding.Subject, finding.Cause, finding.Fix)
				}
			}
			if err == nil && len(findings) > 0 {
				return errReported
			}
			return err
		}),
	}
	command.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return command
}

func printJSON(out io.Writer, report any) error {
	text, err := json.Marshal(report)
	if err == nil {
		_, err = fmt.Fprintf(out, "%s\n", text)
	}
	return err
}
