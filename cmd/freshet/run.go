package main

import (
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"freshet/internal/config"
	"freshet/internal/demo"
	"freshet/internal/service"
)

func runCommand(shared *options) *cobra.Command {
	var roles []string
	command := &cobra.Command{
		Use: "run", Short: "Run the roles until stopped", Args: cobra.NoArgs,
		Annotations: map[string]string{outlivesHangUp: ""},
		Example:     "  freshet run -c shop.yaml\n  freshet run --roles api",
		RunE: shared.withClients(func(command *cobra.Command, _ []string, freshet *service.Service) error {
			if command.Flags().Changed("roles") && freshet.Kafka == nil {
				return usageError{errors.New("--roles needs a kafka section; without one, a single process runs every role")}
			}
			if len(roles) == 0 {
				return usageError{errors.New("--roles names no role")}
			}
			for _, role := range roles {
				if !slices.Contains(service.Roles, role) {
					return usageError{fmt.Errorf("unknown role %q; %s", role, config.Suggest(role, service.Roles))}
				}
			}
			return freshet.Run(command.Context(), roles)
		}),
	}
	command.Flags().StringSliceVar(&roles, "roles", slices.Clone(service.Roles), "the `ROLES` of this process")
	_ = command.RegisterFlagCompletionFunc("roles", cobra.FixedCompletions(service.Roles, cobra.ShellCompDirectiveNoFileComp))
	return command
}

func demoCommand(shared *options) *cobra.Command {
	return &cobra.Command{
		Use: "demo", Short: "Run the shop example on local servers, with live traffic", Args: cobra.NoArgs,
		Example: "  freshet demo",
		RunE: untilStopped(func(command *cobra.Command, _ []string) error {
			return demo.Run(command.Context(), command.OutOrStdout(), command.ErrOrStderr(), shared.logger())
		}),
	}
}
