// Freshet keeps a Redis cache true to MySQL.
package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/redis/go-redis/v9/logging"
	"github.com/spf13/cobra"

	"freshet/internal/config"
	"freshet/internal/service"
)

// version is set by `make dist`.
var version = "0.1.0-dev"

const (
	exitFailure = 1
	exitUsage   = 2
	// stopLimit ends a stop that waits on a frozen server. Nothing is lost: progress is in Kafka and Redis.
	stopLimit = 15 * time.Second
)

// usageError is a fault in how the program was called.
type usageError struct{ error }

// errReported ends a command that has already printed its findings.
var errReported = errors.New("findings")

// options are the flags that all commands share.
type options struct {
	file     string
	logLevel slog.Level
	logJSON  bool
}

func main() {
	logging.Disable() // go-redis would repeat each outage that Freshet reports once
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	context.AfterFunc(ctx, func() {
		stop() // a second signal ends the process at once
		time.Sleep(stopLimit)
		os.Exit(0)
	})
	os.Exit(execute(ctx))
}

func execute(ctx context.Context) int {
	var shared options
	parsed := false
	root := &cobra.Command{
		Use: "freshet", Short: "Freshet keeps a Redis cache true to MySQL", Version: version, SilenceErrors: true, SilenceUsage: true,
		PersistentPreRun: func(*cobra.Command, []string) { parsed = true },
	}
	root.PersistentFlags().StringVarP(&shared.file, "config", "c", "freshet.yaml", "the configuration `FILE`")
	root.PersistentFlags().TextVar(&shared.logLevel, "log-level", slog.LevelInfo, "the lowest `LEVEL` to log: debug, info, warn or error")
	root.PersistentFlags().BoolVar(&shared.logJSON, "log-json", false, "log as JSON")
	root.AddCommand(runCommand(&shared), demoCommand(&shared), checkCommand(&shared), dbCommand(&shared))

	err := root.ExecuteContext(ctx)
	if err == nil {
		return 0
	}
	if !errors.Is(err, errReported) {
		fmt.Fprintln(os.Stderr, "freshet:", strings.TrimSpace(err.Error()))
	}
	_, badConfig := errors.AsType[*config.Error](err)
	if _, badUsage := errors.AsType[usageError](err); badConfig || badUsage || !parsed {
		return exitUsage
	}
	return exitFailure
}

func (o *options) logger() *slog.Logger {
	settings := &slog.HandlerOptions{Level: o.logLevel}
	if o.logJSON {
		return slog.New(slog.NewJSONHandler(os.Stderr, settings))
	}
	return slog.New(slog.NewTextHandler(os.Stderr, settings))
}

// withService makes a command's body from one that needs the configured servers.
func (o *options) withService(body func(*cobra.Command, []string, *service.Service) error) func(*cobra.Command, []string) error {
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
		return body(command, args, freshet)
	}
}
