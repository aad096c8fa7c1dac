package main

import (
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"freshet/internal/service"
	"freshet/repair"
)

func explainCommand(shared *options) *cobra.Command {
	return reporting(&cobra.Command{
		Use: "explain VIEW KEY", Short: "Show a key's entry beside MySQL's rows, and whether it would be served", Args: cobra.ExactArgs(2),
		Example: "  freshet explain orders 7\n" +
			"  freshet explain contracts.name Acme   # a lookup\n" +
			"  freshet explain -- balances -1",
		ValidArgsFunction: shared.completeView,
		RunE: shared.withService(func(command *cobra.Command, args []string, freshet *service.Service) error {
			found, err := freshet.Explain(command.Context(), args[0], args[1])
			if err != nil {
				return err
			}
			return report(command, found, func(out io.Writer) { printExplanation(out, found) })
		}),
	})
}

func printExplanation(out io.Writer, e *service.Explanation) {
	fmt.Fprintf(out, "%s %q, on shard %d\n", e.View, e.Key, e.Shard)
	fmt.Fprintf(out, "%s: %s.\n", map[bool]string{true: "Redis would serve it", false: "Redis would not serve it"}[e.Served], e.Reason)
	fmt.Fprintf(out, "%s%s: %s.\n\n", strings.ToUpper(e.Verdict[:1]), e.Verdict[1:], e.Finding)
	if !e.LoadedAt.IsZero() {
		fmt.Fprintf(out, "Rows in the entry, loaded %v ago: %d. ", ago(e.LoadedAt), e.CachedRows)
	}
	fmt.Fprintf(out, "Rows read from MySQL: %d.\n", e.MySQLRows)
	for _, row := range e.Rows {
		switch {
		case row.Differs:
			printRowDrift(out, row.RowDrift)
		case row.Cached.Kind() == 'n':
			fmt.Fprintf(out, "    MySQL:  %s\n", row.MySQL)
		case row.MySQL.Kind() == 'n':
			fmt.Fprintf(out, "    cached: %s\n", row.Cached)
		default:
			fmt.Fprintf(out, "    both:   %s\n", row.Cached)
		}
	}
	if e.More > 0 {
		fmt.Fprintf(out, "    and %d more\n", e.More)
	}
}

func printRowDrift(out io.Writer, row repair.RowDrift) {
	what := "a row is missing on one side"
	if len(row.Columns) > 0 {
		what = "columns: " + strings.Join(row.Columns, ", ")
	}
	fmt.Fprintf(out, "  %s\n    cached: %s\n    MySQL:  %s\n", what, row.Cached, row.MySQL)
}
