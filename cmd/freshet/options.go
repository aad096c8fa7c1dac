package main

import (
	"fmt"
	"log/slog"
	"os"

	"github.com/spf13/cobra"

	"freshet/internal/config"
	"freshet/internal/service"
)

// options are the flags that all commands share.
type options struct {
	file     string
	logLevel slog.Level
	logJSON  bool
}

func (o *options) addTo(root *cobra.Command) {
	flags := root.PersistentFlags()
	flags.StringVarP(&o.file, "config", "c", "freshet.yaml", "the configuration `FILE`")
	flags.TextVar(&o.logLevel, "log-level", slog.LevelInfo, "the lowest `LEVEL` to log: debug, info, warn or error")
	flags.BoolVar(&o.logJSON, "log-json", false, "log as JSON")
	_ = root.MarkPersistentFlagFilename("config", "yaml", "yml")
	_ = root.RegisterFlagCompletionFunc("log-level",
		cobra.FixedCompletions([]string{"debug", "info", "warn", "error"}, cobra.ShellCompDirectiveNoFileComp))
}

// completeView offers the views for a first argument or a flag.
func (o *options) completeView(_ *cobra.Command, args []string, _ string) (names []string, _ cobra.ShellCompDirective) {
	if cfg, err := config.Load(o.file); err == nil && len(args) == 0 {
		for name, spec := range cfg.Views {
			names = append(names, cobra.CompletionWithDesc(name, string(spec.Kind)))
		}
	}
	return names, cobra.ShellCompDirectiveNoFileComp
}

func (o *options) viewFlag(command *cobra.Command, name *string, usage string) {
	command.Flags().StringVar(name, "view", "", usage)
	_ = command.RegisterFlagCompletionFunc("view", o.completeView)
}

func (o *options) logger() *slog.Logger {
	settings := &slog.HandlerOptions{Level: o.logLevel}
	if o.logJSON {
		return slog.New(slog.NewJSONHandler(os.Stderr, settings))
	}
	return slog.New(slog.NewTextHandler(os.Stderr, settings))
}

// body is the work of a command that needs the configured servers.
type body func(*cobra.Command, []string, *service.Service) error

func (o *options) withKafka(work body) func(*cobra.Command, []string) error {
	return o.withService(func(command *cobra.Command, args []string, freshet *service.Service) error {
		if freshet.Kafka == nil {
			return usageError{fmt.Errorf("`%s` needs a kafka section in %s", command.CommandPath(), o.file)}
		}
		return work(command, args, freshet)
	})
}

// withService refuses a database that the deployment's name does not belong to.
func (o *options) withService(work body) func(*cobra.Command, []string) error {
	return o.withClients(func(command *cobra.Command, args []string, freshet *service.Service) error {
		if err := freshet.Owner.Verify(command.Context()); err != nil {
			return err
		}
		return work(command, args, freshet)
	})
}

// withClients is for a command that judges that itself.
func (o *options) withClients(work body) func(*cobra.Command, []string) error {
	return func(command *cobra.Command, args []string) error {
		cfg, err := config.Load(o.file)
		if err != nil {
			return err
		}
		freshet, err := service.New(cfg, o.logger())
		if err != nil {
			return err
		}
		defer freshet.Close()
		defer freshet.Store.AwaitDrops()
		return work(command, args, freshet)
	}
}
