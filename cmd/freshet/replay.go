package main

import (
	"errors"
	"fmt"
	"io"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"freshet/internal/position"
	"freshet/internal/service"
	"freshet/projector"
)

func replayCommand(shared *options) *cobra.Command {
	var from string
	command := &cobra.Command{
		Use: "replay", Short: "Rebuild Redis from the last snapshot, or drop the keys that past frames touched", Args: cobra.NoArgs,
		Example: "  freshet replay\n  freshet replay --from 2027-01-02T10:00:00Z\n  freshet replay --from 30m",
		RunE: shared.withKafka(func(command *cobra.Command, _ []string, freshet *service.Service) error {
			if command.Flags().Changed("from") {
				return dropSince(command, freshet, from)
			}
			return restore(command, freshet)
		}),
	}
	command.Flags().StringVar(&from, "from", "",
		"drop every key touched since this `TIME`, for this long, or since this offset of each shard")
	return reporting(command)
}

func restore(command *cobra.Command, freshet *service.Service) error {
	var timeline position.Timeline
	if identity, err := freshet.Source.Identify(command.Context()); err == nil { // with MySQL down, the log's own timeline decides
		timeline = identity.Timeline
	}
	var result projector.Replayed
	advance, finish := newBar(-1, "rows")
	err := freshet.WithReplayer(command.Context(), advance, func(replayer projector.Replayer) (err error) {
		result, err = replayer.Restore(command.Context(), timeline)
		return err
	})
	finish()
	if err != nil {
		return err
	}
	return report(command, result, func(out io.Writer) {
		fmt.Fprintf(out, "Installed %d entries from the snapshot of %s, and skipped %d.\n", result.Entries,
			result.TakenAt.Format(time.RFC3339), result.Skipped)
		if !result.CaughtUp {
			fmt.Fprintln(out, "No projector is running. The frames after the snapshot are applied once one is.")
		}
	})
}

func dropSince(command *cobra.Command, freshet *service.Service, from string) error {
	var at time.Time
	offset, err := strconv.ParseUint(from, 10, 63)
	if err != nil {
		at, err = parseTime(from, -1)
		if err != nil {
			return usageError{errors.New("--from takes a time such as 2027-01-02T10:00:00Z, a duration such as 30m, or an offset")}
		}
	}
	var result projector.Dropped
	advance, finish := newBar(-1, "frames")
	err = freshet.WithReplayer(command.Context(), advance, func(replayer projector.Replayer) (err error) {
		result, err = replayer.DropSince(command.Context(), at, int64(offset))
		return err
	})
	finish()
	if err != nil {
		return err
	}
	return reportDropped(command, result)
}

func reportDropped(command *cobra.Command, result projector.Dropped) error {
	return report(command, result, func(out io.Writer) {
		fmt.Fprintf(out, "Went over %d frames, and dropped %d keys.\n", result.Frames, result.Keys)
		if result.Shards > 0 {
			fmt.Fprintf(out, "Emptied %d shards, whose frames were unreadable or no longer in Kafka.\n", result.Shards)
		}
	})
}
