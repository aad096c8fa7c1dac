package main

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"freshet/internal/config"
	"freshet/internal/service"
	"freshet/repair"
)

// walkFlags are those of the commands that go over all keys.
type walkFlags struct {
	view string
	rate int
}

func (f *walkFlags) addTo(command *cobra.Command) *cobra.Command {
	command.Flags().IntVar(&f.rate, "rate", 0, "load at most `ROWS` a second (default repair.rows_per_second)")
	return reporting(command)
}

func (f *walkFlags) walk(command *cobra.Command, freshet *service.Service, total int64, use func(*repair.Walker) error) error {
	switch views := freshet.Config.Views; {
	case f.view != "" && views[f.view] == nil:
		return usageError{fmt.Errorf("unknown view %q; %s", f.view, config.Suggest(f.view, slices.Sorted(maps.Keys(views))))}
	case f.rate > 0:
		freshet.Config.Repair.RowsPerSecond = f.rate
	case command.Flags().Changed("rate"):
		return usageError{errors.New("--rate must be above zero")}
	}
	advance, finish := newBar(total, "keys")
	defer finish()
	return freshet.WithWalker(command.Context(), advance, use)
}

func repairCommand(shared *options) *cobra.Command {
	var flags walkFlags
	var dryRun bool
	command := &cobra.Command{
		Use: "repair", Short: "Compare every cached entry with MySQL, and mend those that differ", Args: cobra.NoArgs,
		Example: "  freshet repair --dry-run --view orders",
		RunE: shared.withService(func(command *cobra.Command, _ []string, freshet *service.Service) error {
			var found repair.Report
			total, err := freshet.Store.Size(command.Context())
			if err == nil {
				err = flags.walk(command, freshet, max(1, total), func(walker *repair.Walker) (err error) {
					found, err = walker.Repair(command.Context(), flags.view, dryRun)
					return err
				})
			}
			if err == nil {
				err = report(command, found, func(out io.Writer) { printDrift(out, found) })
			}
			return judged(err, dryRun && found.Drifted > 0)
		}),
	}
	command.Flags().BoolVar(&dryRun, "dry-run", false, "change nothing, and exit with 1 if anything differs")
	shared.viewFlag(command, &flags.view, "only this `VIEW` and its lookups")
	return flags.addTo(command)
}

func printDrift(out io.Writer, found repair.Report) {
	for _, drift := range found.Keys {
		fmt.Fprintf(out, "%s %q: %s\n", drift.View, drift.Key, drift.Problem)
		for _, row := range drift.Rows {
			printRowDrift(out, row)
		}
	}
	fmt.Fprintf(out, "Checked %d, drifted %d, repaired %d.\n", found.Checked, found.Drifted, found.Repaired)
}

func warmCommand(shared *options) *cobra.Command {
	var flags walkFlags
	var peakEnd string
	command := &cobra.Command{
		Use: "warm", Short: "Load every key from MySQL into Redis", Args: cobra.NoArgs,
		Example: "  freshet warm --view orders --until 2027-11-12T02:00:00+08:00\n  freshet warm --until 6h",
		RunE: shared.withService(func(command *cobra.Command, _ []string, freshet *service.Service) (err error) {
			var until time.Time
			if peakEnd != "" {
				until, err = parseTime(peakEnd, 1)
				if err != nil || until.Before(time.Now()) {
					return usageError{errors.New("--until takes a time to come, such as 2027-11-12T02:00:00Z or 6h")}
				}
			}
			return flags.move(command, freshet, "Went over %d keys, and loaded %d rows.\n",
				func(walker *repair.Walker) (repair.Moved, error) {
					return walker.Warm(command.Context(), flags.view, until)
				})
		}),
	}
	command.Flags().StringVar(&peakEnd, "until", "", "keep the entries from expiring before this `TIME`, or for this long")
	shared.viewFlag(command, &flags.view, "only this `VIEW` and its lookups")
	return flags.addTo(command)
}

func snapshotCommand(shared *options) *cobra.Command {
	var flags walkFlags
	return flags.addTo(&cobra.Command{
		Use: "snapshot", Short: "Write an entry for every key in MySQL to Kafka", Args: cobra.NoArgs,
		Example: "  freshet snapshot --rate 200000",
		RunE: shared.withKafka(func(command *cobra.Command, _ []string, freshet *service.Service) error {
			return flags.move(command, freshet, "The snapshot holds %d keys and %d rows.\n",
				func(walker *repair.Walker) (repair.Moved, error) {
					return walker.Snapshot(command.Context(), freshet.Kafka)
				})
		}),
	})
}

func (f *walkFlags) move(
	command *cobra.Command, freshet *service.Service, words string, use func(*repair.Walker) (repair.Moved, error),
) error {
	var moved repair.Moved
	if err := f.walk(command, freshet, -1, func(walker *repair.Walker) (err error) { moved, err = use(walker); return err }); err != nil {
		return err
	}
	return report(command, moved, func(out io.Writer) { fmt.Fprintf(out, words, moved.Keys, moved.Rows) })
}

// parseTime reads RFC 3339, or a duration from now in the direction 1 or -1.
func parseTime(text string, direction time.Duration) (time.Time, error) {
	if distance, err := time.ParseDuration(text); err == nil && distance > 0 {
		return time.Now().Add(direction * distance), nil
	}
	return time.Parse(time.RFC3339, text)
}
