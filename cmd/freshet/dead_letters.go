package main

import (
	"errors"
	"fmt"
	"io"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"freshet/internal/service"
	"freshet/projector"
)

func deadLettersCommand(shared *options) *cobra.Command {
	// each visits the letter that the argument names, or all, and then calls done.
	type visitor func(*cobra.Command, projector.Replayer, projector.DeadLetter) error
	subcommand := func(use, short string, args cobra.PositionalArgs, each visitor, done func(*cobra.Command) error) *cobra.Command {
		return reporting(&cobra.Command{
			Use: use, Short: short, Args: args,
			RunE: shared.withKafka(func(command *cobra.Command, args []string, freshet *service.Service) error {
				id := int64(projector.AllLetters)
				if len(args) > 0 && args[0] != "all" {
					number, err := strconv.ParseUint(args[0], 10, 63)
					if err != nil {
						return usageError{errors.New("give an ID from `freshet dead-letters list`, or all")}
					}
					id = int64(number)
				}
				err := freshet.WithReplayer(command.Context(), nil, func(replayer projector.Replayer) error {
					return replayer.DeadLetters(command.Context(), id,
						func(letter projector.DeadLetter) error { return each(command, replayer, letter) })
				})
				if err != nil || done == nil {
					return err
				}
				return done(command)
			}),
		})
	}
	var letters []projector.DeadLetter
	var dropped projector.Dropped
	group := &cobra.Command{
		Use: "dead-letters", Short: "List, show and retry the frames that could not be applied", Args: cobra.NoArgs,
		Example: "  freshet dead-letters list\n  freshet dead-letters show 3\n  freshet dead-letters retry all",
		RunE:    func(command *cobra.Command, _ []string) error { return command.Help() },
	}
	group.AddCommand(
		subcommand("list", "List them", cobra.NoArgs,
			func(_ *cobra.Command, _ projector.Replayer, letter projector.DeadLetter) error {
				letter.Frame = ""
				letters = append(letters, letter)
				return nil
			},
			func(command *cobra.Command) error {
				return report(command, map[string]any{"dead_letters": letters}, func(out io.Writer) { printLetters(out, letters...) })
			}),
		subcommand("show ID", "Show one with its frame", cobra.ExactArgs(1),
			func(command *cobra.Command, _ projector.Replayer, letter projector.DeadLetter) error {
				return report(command, letter, func(out io.Writer) { printLetters(out, letter) })
			}, nil),
		subcommand("retry ID|all", "Drop the keys that it touched, so that they are loaded again", cobra.ExactArgs(1),
			func(command *cobra.Command, replayer projector.Replayer, letter projector.DeadLetter) error {
				return replayer.DropTouched(command.Context(), letter.Shard, []byte(letter.Frame), &dropped)
			},
			func(command *cobra.Command) error { return reportDropped(command, dropped) }),
	)
	return group
}

func printLetters(out io.Writer, letters ...projector.DeadLetter) {
	if len(letters) == 0 {
		fmt.Fprintln(out, "There are no dead letters.")
	}
	for _, letter := range letters {
		fmt.Fprintf(out, "%d  %s  shard %d, offset %d: %s\n", letter.ID, letter.Time.Format(time.RFC3339), letter.Shard, letter.Offset,
			letter.Reason)
		if letter.Frame != "" {
			fmt.Fprintln(out, letter.Frame)
		}
	}
}
