package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"freshet/internal/service"
)

func dbCommand(shared *options) *cobra.Command {
	return &cobra.Command{
		Use: "db on|off", Short: "Allow or stop loads from MySQL, in every instance",
		Example:   "  freshet db off   # keys that are not cached now get 503\n  freshet db on",
		ValidArgs: []string{"on", "off"}, Args: cobra.MatchAll(cobra.ExactArgs(1), cobra.OnlyValidArgs),
		RunE: shared.withService(func(command *cobra.Command, args []string, freshet *service.Service) error {
			if err := freshet.Peers.SwitchDatabase(command.Context(), args[0] == "off"); err != nil {
				return err
			}
			fmt.Fprintf(command.OutOrStdout(), "Loads from MySQL are %s in every instance.\n", args[0])
			return nil
		}),
	}
}
