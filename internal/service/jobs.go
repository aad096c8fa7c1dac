package service

import (
	"context"
	"sync"

	"freshet/internal/framelog"
	"freshet/internal/health"
	"freshet/projector"
	"freshet/repair"
)

func (s *Service) walker(progress func(int)) repair.Walker {
	return repair.Walker{
		Config: s.Config, Source: s.Source, Catalog: s.Catalog, Store: s.Store, Peers: s.Peers, Filler: s.filler, Log: s.log,
		Progress: progress,
	}
}

// WithWalker runs a command that loads rows, within the limits that all processes share.
func (s *Service) WithWalker(ctx context.Context, progress func(int), use func(*repair.Walker) error) error {
	if s.loading.Load() {
		return use(new(s.walker(progress)))
	}
	if err := s.gate.Report(ctx); err != nil {
		return err
	}
	var wg sync.WaitGroup
	defer wg.Wait()
	running, stop := context.WithCancel(ctx)
	defer stop()
	board := health.NewBoard(s.log) // what passes with the command must not count against a process's readiness
	wg.Go(func() { s.gate.Run(running, board) })
	if _, err := s.Catalog.Refresh(ctx); err != nil {
		return err
	}
	if err := s.Source.Prime(ctx); err != nil {
		return err
	}
	wg.Go(func() { s.Source.Watch(running, board) })
	return use(new(s.walker(progress)))
}

// WithReplayer runs a command that goes back over Kafka.
func (s *Service) WithReplayer(ctx context.Context, progress func(int), use func(projector.Replayer) error) error {
	if err := s.Owner.Refusal(); err != nil {
		return err
	}
	return s.Kafka.WithArchive(ctx, func(archive *framelog.Archive) error {
		return use(projector.Replayer{
			Archive: archive, Store: s.Store, Shards: s.Config.Shards, Specs: s.Catalog.Specs(), Progress: progress,
		})
	})
}
