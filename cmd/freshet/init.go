package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"

	"freshet/internal/config"
	"freshet/internal/starter"
)

func initCommand() *cobra.Command {
	var dsn, redisURL string
	command := &cobra.Command{
		Use: "init [TABLE...]", Short: "Read a database's tables, and print a configuration that runs",
		Long: "Read a database's tables, indexes and foreign keys, and print a configuration that runs.\n" +
			"It holds no password, and comments out tables and columns that look like credentials.",
		Example: "  export MYSQL_DSN='user:password@tcp(127.0.0.1:3306)/library'\n  freshet init > freshet.yaml\n" +
			"  freshet init --dsn 'root@tcp(127.0.0.1:3306)/library' loans members",
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(command *cobra.Command, tables []string) error {
			cfg, err := config.ForServers(cmp.Or(dsn, os.Getenv(starter.DSNVariable)),
				cmp.Or(redisURL, os.Getenv(starter.RedisVariable), "redis://127.0.0.1:6379"))
			if err != nil {
				return usageError{
					fmt.Errorf("%w; give the database with --dsn or in MYSQL_DSN, and Redis with --redis or in REDIS_URL", err),
				}
			}
			draft, err := starter.New(command.Context(), cfg, tables)
			if err != nil {
				return err
			}
			if err := draft.Print(command.OutOrStdout()); err != nil {
				return err
			}
			if draft.AllSecret() {
				return errors.New("every table looks as if it holds credentials, so every view is commented out; " +
					"uncomment those that you want")
			}
			printNextSteps(command.ErrOrStderr(), draft)
			return nil
		},
	}
	command.Flags().StringVar(&dsn, "dsn", "", "the database's `DSN`, as user:password@tcp(host:3306)/database (default $MYSQL_DSN)")
	command.Flags().StringVar(&redisURL, "redis", "", "Redis's `URL` (default $REDIS_URL, or redis://127.0.0.1:6379)")
	return command
}

func printNextSteps(out io.Writer, draft *starter.Draft) {
	if len(draft.Findings) > 0 {
		fmt.Fprintln(out, "The server needs attention:")
		printFindings(out, draft.Findings)
		fmt.Fprintln(out)
	}
	fmt.Fprintln(out, "With the configuration saved as freshet.yaml:")
	for variable, value := range draft.Secrets() {
		if os.Getenv(variable) != value {
			fmt.Fprintf(out, "  export %s=...   # as you gave it; the file holds no password\n", variable)
		}
	}
	fmt.Fprintf(out, "  freshet check\n  freshet run\n  curl -i http://127.0.0.1:8080/v1/views/%s\n", draft.Example())
}

func schemaCommand() *cobra.Command {
	return &cobra.Command{
		Use: "schema", Short: "Print a JSON Schema of the configuration, for editors", Args: cobra.NoArgs,
		Long: "Print a JSON Schema of the configuration. Editors that use the YAML language server take it from this first line:\n\n" +
			"  # yaml-language-server: $schema=freshet.schema.json",
		Example: "  freshet schema > freshet.schema.json",
		RunE: func(command *cobra.Command, _ []string) error {
			schema, err := config.Schema()
			if err == nil {
				_, err = fmt.Fprintf(command.OutOrStdout(), "%s\n", schema)
			}
			return err
		},
	}
}
