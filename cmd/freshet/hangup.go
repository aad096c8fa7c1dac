package main

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"
)

// outlivesHangUp is the annotation of a command that SIGHUP does not stop.
const outlivesHangUp = "outlives SIGHUP"

var errHungUp = errors.New("stopped by SIGHUP; nothing is lost, and the command can be run again")

// handleHangUp has SIGHUP stop a command with errHungUp, unless that is a server or was started under nohup.
func handleHangUp(command *cobra.Command, log *slog.Logger, stop context.CancelCauseFunc) {
	_, outlives := command.Annotations[outlivesHangUp]
	if !outlives && signal.Ignored(syscall.SIGHUP) {
		return
	}
	hangUps := make(chan os.Signal, 1)
	signal.Notify(hangUps, syscall.SIGHUP)
	go func() {
		for range hangUps {
			if outlives {
				log.Info("SIGHUP changes nothing; restart the process to apply a new configuration")
			} else {
				stop(errHungUp)
			}
		}
	}()
}
