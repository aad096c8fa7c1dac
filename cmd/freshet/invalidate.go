package main

import (
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"freshet/internal/service"
)

func invalidateCommand(shared *options) *cobra.Command {
	return reporting(&cobra.Command{
		Use: "invalidate VIEW [KEY]", Short: "Drop a key, or a whole view, in Redis and in every process", Args: cobra.RangeArgs(1, 2),
		Long: "Drop a key, or a whole view with its lookups, in Redis and in every process's memory.\n" +
			"Only writes that skip the binlog need this. For a view with a Bloom filter, each API process scans its keys again.",
		Example:           "  freshet invalidate orders 7\n  freshet invalidate contracts",
		ValidArgsFunction: shared.completeView,
		RunE: shared.withService(func(command *cobra.Command, args []string, freshet *service.Service) error {
			var key *string
			dropped := "every key"
			if len(args) == 2 {
				key, dropped = &args[1], fmt.Sprintf("%q", args[1])
			}
			if err := freshet.Invalidate(command.Context(), args[0], key); err != nil {
				return err
			}
			freshet.Store.AwaitDrops()
			return report(command, map[string]any{"view": args[0], "key": key}, func(out io.Writer) {
				fmt.Fprintf(out, "Dropped %s of %s.\n", dropped, args[0])
			})
		}),
	})
}
