package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"freshet/internal/service"
)

func claimCommand(shared *options) *cobra.Command {
	return &cobra.Command{
		Use: "claim", Short: "Give the deployment's name to this database, in place of another", Args: cobra.NoArgs,
		Long: "Give the deployment's name to the configured database, after a move that Freshet cannot tell from a copy.\n" +
			"It erases what the other database has left in Redis and Kafka, and refuses while that one's processes run.",
		Example: "  freshet claim",
		RunE: shared.withClients(func(command *cobra.Command, _ []string, freshet *service.Service) error {
			taken, err := freshet.Owner.TakeOver(command.Context())
			if err != nil {
				return err
			}
			message := "The name %q was already this database's to use. Nothing was changed.\n"
			if taken {
				message = "The name %q now belongs to this database. Its cache starts empty.\n"
			}
			fmt.Fprintf(command.OutOrStdout(), message, freshet.Config.Name)
			return nil
		}),
	}
}
