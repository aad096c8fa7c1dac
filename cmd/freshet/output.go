package main

import (
	"fmt"
	"io"
	"os"
	"time"

	"encoding/json/v2"

	"github.com/schollz/progressbar/v3"
	"github.com/spf13/cobra"
	"golang.org/x/term"

	"freshet/internal/admin"
)

// reporting gives a command the --json flag that report obeys.
func reporting(command *cobra.Command) *cobra.Command {
	command.Flags().Bool("json", false, "print JSON")
	return command
}

// report prints a result as JSON if that was asked for, and else in words.
func report(command *cobra.Command, result any, inWords func(io.Writer)) error {
	if asJSON, _ := command.Flags().GetBool("json"); !asJSON {
		inWords(command.OutOrStdout())
		return nil
	}
	text, err := json.Marshal(result, admin.RowsAsTheyAre, json.Deterministic(true))
	if err == nil {
		_, err = fmt.Fprintf(command.OutOrStdout(), "%s\n", text)
	}
	return err
}

func printProblem(out io.Writer, subject, cause, fix string) {
	fmt.Fprintf(out, "%s: %s\n  fix: %s\n", subject, cause, fix)
}

// newBar shows progress on a terminal only. A negative total is not known.
func newBar(total int64, unit string) (advance func(int), finish func()) {
	if !term.IsTerminal(int(os.Stderr.Fd())) {
		return func(int) {}, func() {}
	}
	bar := progressbar.NewOptions64(total, progressbar.OptionSetWriter(os.Stderr), progressbar.OptionShowCount(),
		progressbar.OptionShowIts(),
		progressbar.OptionSetItsString(unit), progressbar.OptionThrottle(100*time.Millisecond), progressbar.OptionClearOnFinish())
	return func(done int) { _ = bar.Add(done) }, func() { _ = bar.Finish() }
}
