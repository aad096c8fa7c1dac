package main

import (
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"
	"github.com/tidwall/gjson"

	"freshet/internal/service"
	"freshet/internal/tail"
)

func tailCommand(shared *options) *cobra.Command {
	var name, text string
	command := reporting(&cobra.Command{
		Use: "tail", Short: "Show changes as they are committed, until Ctrl-C", Args: cobra.NoArgs,
		Example: "  freshet tail\n  freshet tail --view orders --key 7 --json",
		RunE: untilStopped(shared.withService(func(command *cobra.Command, _ []string, freshet *service.Service) error {
			var key *string
			if command.Flags().Changed("key") {
				key = &text
			}
			return freshet.Tail(command.Context(), name, key, func(event tail.Event) error {
				if event.Kind == tail.Began {
					fmt.Fprintln(command.ErrOrStderr(), "Waiting for changes. Ctrl-C stops.")
					return nil
				}
				return report(command, event, func(out io.Writer) { printEvent(out, event) })
			})
		})),
	})
	shared.viewFlag(command, &name, "only this `VIEW`")
	command.Flags().StringVar(&text, "key", "", "only this `KEY` of that view")
	return command
}

func printEvent(out io.Writer, e tail.Event) {
	line := e.Time.Local().Format("15:04:05.000") + "  " + e.View
	if e.Key != nil {
		line += fmt.Sprintf(" %q", *e.Key)
	}
	line += "  " + e.Kind
	switch {
	case e.Kind == tail.Skipped:
		line += ": some changes were unreadable, or came faster than they were shown"
	case e.Before != nil && e.After != nil:
		line += "  " + changedColumns(gjson.ParseBytes(e.Before), gjson.ParseBytes(e.After))
	case e.Before != nil || e.After != nil:
		line += "  " + string(e.Before) + string(e.After)
	}
	fmt.Fprintln(out, line)
}

// changedColumns begins with the first column, which mostly tells the row.
func changedColumns(before, after gjson.Result) string {
	var parts []string
	old := before.Map()
	after.ForEach(func(name, value gjson.Result) bool {
		if was := old[name.Str].Raw; was != value.Raw {
			parts = append(parts, name.Str+": "+was+" -> "+value.Raw)
		} else if parts == nil {
			parts = append(parts, name.Str+": "+was)
		}
		return true
	})
	return strings.Join(parts, ", ")
}
