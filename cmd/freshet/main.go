// Freshet keeps a Redis cache true to MySQL.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/rcrowley/go-metrics"
	"github.com/redis/go-redis/v9/logging"
	"github.com/spf13/cobra"

	"freshet/internal/config"
	"freshet/internal/view"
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

func main() {
	logging.Disable()            // go-redis would repeat each outage that Freshet reports once
	metrics.UseNilMetrics = true // sarama would keep figures that nothing reads
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	ctx, hangUp := context.WithCancelCause(ctx)
	context.AfterFunc(ctx, func() {
		stop() // a second signal ends the process at once
		time.Sleep(stopLimit)
		os.Exit(exitFailure)
	})
	os.Exit(execute(ctx, hangUp))
}

func newRoot(shared *options) *cobra.Command {
	root := &cobra.Command{
		Use: "freshet", Version: version, SilenceErrors: true, SilenceUsage: true,
		Long: "Freshet keeps a Redis cache true to MySQL.\n\nThe exit status is 0 for success, 1 for a failure or findings, " +
			"and 2 for bad usage or configuration.",
		Example: "  export MYSQL_DSN='user:password@tcp(127.0.0.1:3306)/library'\n  freshet init > freshet.yaml\n  freshet run",
	}
	shared.addTo(root)
	group := func(title string, commands ...*cobra.Command) {
		root.AddGroup(&cobra.Group{ID: title, Title: title + ":"})
		for _, command := range commands {
			command.GroupID = title
			root.AddCommand(command)
		}
	}
	cobra.EnableCommandSorting = false
	group("Start", demoCommand(shared), initCommand(), checkCommand(shared), runCommand(shared), schemaCommand())
	group("Look", statusCommand(shared), explainCommand(shared), tailCommand(shared))
	group("Mend", invalidateCommand(shared), repairCommand(shared), warmCommand(shared), snapshotCommand(shared), replayCommand(shared),
		deadLettersCommand(shared), dbCommand(shared), claimCommand(shared))
	return root
}

func execute(ctx context.Context, hangUp context.CancelCauseFunc) int {
	shared := new(options)
	root, parsed := newRoot(shared), false
	root.PersistentPreRun = func(command *cobra.Command, _ []string) {
		parsed = true
		handleHangUp(command, shared.logger(), hangUp)
	}
	command, err := root.ExecuteContextC(ctx)
	switch {
	case errors.Is(context.Cause(ctx), errHungUp):
		err = errHungUp
	case err == nil:
		return 0
	case ctx.Err() != nil:
		err = errors.New("interrupted; nothing is lost, and the command can be run again")
	}
	if !parsed && command != root {
		err = fmt.Errorf("%w; usage: %s", err, command.UseLine())
	}
	if !errors.Is(err, errReported) {
		fmt.Fprintln(os.Stderr, "freshet:", strings.TrimSpace(err.Error()))
	}
	_, badConfig := errors.AsType[*config.Error](err)
	if _, badUsage := errors.AsType[usageError](err); badConfig || badUsage || view.IsBadValue(err) || !parsed {
		return exitUsage
	}
	return exitFailure
}

// untilStopped is for a command that Ctrl-C is meant to end, even while it starts.
func untilStopped(work func(*cobra.Command, []string) error) func(*cobra.Command, []string) error {
	return func(command *cobra.Command, args []string) error {
		if err := work(command, args); command.Context().Err() == nil {
			return err
		}
		return nil
	}
}

// judged ends a command that has printed a report, with a failure if that had findings.
func judged(printErr error, findings bool) error {
	if printErr == nil && findings {
		return errReported
	}
	return printErr
}
