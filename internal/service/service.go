// Package service wires the roles into one process.
package service

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/sync/errgroup"

	"freshet/flashsale"
	"freshet/flashsale/salestore"
	"freshet/ingest"
	"freshet/internal/admin"
	"freshet/internal/config"
	"freshet/internal/coordination"
	"freshet/internal/fill"
	"freshet/internal/follow"
	"freshet/internal/framelog"
	"freshet/internal/health"
	"freshet/internal/listener"
	"freshet/internal/owner"
	"freshet/internal/redisconn"
	"freshet/internal/source"
	"freshet/internal/status"
	"freshet/internal/store"
	"freshet/internal/view"
	"freshet/projector"
	"freshet/readapi"
	"freshet/repair"
)

// Roles are all that a process can be given.
var Roles = []string{ingest.Part, projector.Part, readapi.Part, repair.Part}

// Service is the clients that roles and commands share.
type Service struct {
	Config   *config.Config
	log      *slog.Logger
	board    *health.Board
	registry *prometheus.Registry

	Source  *source.Source
	Catalog *view.Catalog
	Store   *store.Store
	Peers   *coordination.Peers
	Owner   *owner.Guard
	// Kafka is nil in a process that has no broker.
	Kafka  *framelog.Kafka
	frames framelog.Log
	gate   *fill.Gate
	filler *fill.Filler

	announcer *status.Announcer
	// running is set by Run, and loading once its roles keep the gate current.
	running, loading atomic.Bool
}

// New connects to nothing yet.
func New(cfg *config.Config, log *slog.Logger) (s *Service, err error) {
	s = &Service{Config: cfg, log: log, board: health.NewBoard(log), registry: prometheus.NewRegistry()}
	s.Source, err = source.Open(cfg)
	if err != nil {
		return nil, err
	}
	s.Store, err = store.Open(cfg)
	if err != nil {
		s.Source.Close()
		return nil, err
	}
	s.Catalog, s.frames = view.NewCatalog(cfg, s.Source, s.board), framelog.NewMemory(s.Store, cfg.Shards)
	if cfg.Kafka != nil {
		s.Kafka = framelog.NewKafka(cfg)
	}
	s.Owner = owner.NewGuard(cfg, s.Source, s.Store, s.Kafka)
	if s.Kafka != nil {
		s.frames = s.Owner.Restrict(s.Kafka)
	}
	s.Peers = coordination.New(s.Store.Redis)
	s.gate = fill.NewGate(cfg.Loads, s.Source, s.Store.Redis)
	s.filler = fill.NewFiller(fill.NewLoader(s.Source, s.Catalog, s.gate, s.board, s.registry), s.Source, s.Store)
	s.announcer = &status.Announcer{Peers: s.Peers, Board: s.board, Registry: s.registry}
	return s, nil
}

// Close closes the clients.
func (s *Service) Close() {
	s.frames.Close()
	s.Store.Close()
	s.Source.Close()
}

// Run runs the roles until ctx ends. It fails only on what waiting would not cure.
func (s *Service) Run(ctx context.Context, roles []string) error {
	has := func(role string) bool { return slices.Contains(roles, role) }
	adminAddress, err := listener.Open(ctx, "admin", s.Config.Admin)
	if err != nil {
		return err
	}
	defer adminAddress.Close()
	var api net.Listener
	if has(readapi.Part) {
		api, err = listener.Open(ctx, "api", s.Config.API)
		if err != nil {
			return err
		}
		defer api.Close()
	}
	for _, role := range roles {
		s.board.Expect(role)
	}

	s.gate.Reserve(s.connectionsOf(roles))

	group, running := errgroup.WithContext(ctx)
	start := func(run func(context.Context)) { group.Go(func() error { run(running); return nil }) }
	s.running.Store(true)
	loads := has(readapi.Part) || has(repair.Part) || has(projector.Part) && s.Config.HasEagerView()
	s.Owner.Enforce(loads || has(ingest.Part))
	start(func(ctx context.Context) { s.Owner.Run(ctx, s.board) })
	start(func(ctx context.Context) { s.announcer.Run(redisconn.ForBookkeeping(ctx), roles) })
	group.Go(func() error { return s.admin().Serve(running, adminAddress) })
	group.Go(func() error {
		if err := s.preflight(running, roles, loads || has(ingest.Part)); err != nil {
			return err
		}
		facts := []any{
			"roles", roles, "kafka", s.Kafka != nil, "admin", adminAddress.Addr().String(), "dashboard", admin.URL(s.Config.Admin),
		}
		if api != nil {
			facts = append(facts, "api", admin.URL(s.Config.API)+"/v1/views/")
		}
		s.log.Info("started", facts...)
		if loads || has(ingest.Part) {
			start(func(ctx context.Context) { s.Source.Watch(ctx, s.board) })
			start(s.Catalog.Watch)
		}
		s.loading.Store(loads)
		if loads {
			start(func(ctx context.Context) { s.gate.Run(ctx, s.board) })
		} else if has(ingest.Part) {
			start(s.gate.RunWithoutLoads)
		}
		if has(ingest.Part) {
			start(ingest.Ingest{
				Config: s.Config, Source: s.Source, Catalog: s.Catalog, Frames: s.frames, Store: s.Store, Peers: s.Peers, Owner: s.Owner,
				Board: s.board, Log: s.log, Registry: s.registry,
			}.Run)
		}
		if has(projector.Part) {
			start(projector.Projector{
				Frames: s.frames, Store: s.Store, Filler: s.filler, Catalog: s.Catalog, Board: s.board, Log: s.log, Registry: s.registry,
			}.Run)
		}
		if has(repair.Part) {
			start(repair.Role{Walker: s.walker(nil), Kafka: s.Kafka, Board: s.board, Registry: s.registry}.Run)
		}
		return nil
	})
	if has(readapi.Part) { // it answers 503 until MySQL has been reached
		group.Go(func() error { return s.serveAPI(running, api) })
	}
	if err := group.Wait(); !errors.Is(err, context.Canceled) {
		return err
	}
	return nil
}

// connectionsOf counts the connections to MySQL that roles open beside the source's own, and those for loads and sales.
func (s *Service) connectionsOf(roles []string) (connections int) {
	if slices.Contains(roles, ingest.Part) {
		connections++ // the binlog
	}
	if !slices.Contains(roles, readapi.Part) {
		return connections
	}
	for _, spec := range s.Config.Views {
		if spec.Bloom {
			return connections + 1 // the scans, which take turns
		}
	}
	return connections
}

func (s *Service) serveAPI(ctx context.Context, address net.Listener) error {
	api := readapi.API{
		Config: s.Config, Source: s.Source, Catalog: s.Catalog, Store: s.Store, Peers: s.Peers, Gate: s.gate, Filler: s.filler,
		Follower: follow.New(s.Config.Shards), Frames: s.frames, Board: s.board, Log: s.log, Registry: s.registry,
	}
	if s.Config.Sales != nil {
		sales, err := flashsale.Sales{
			Config: s.Config, Source: s.Source, Catalog: s.Catalog, Store: salestore.New(s.Store.Redis), Follower: api.Follower,
			Board: s.board, Registry: s.registry, Reserve: s.gate.Reserve,
		}.Open()
		if err != nil {
			return err
		}
		var wg sync.WaitGroup
		defer wg.Wait()
		settling, stop := context.WithCancel(context.WithoutCancel(ctx)) // until the last buyer has been answered
		defer stop()
		wg.Go(func() { sales.Run(settling) })
		api.Sales = s.whileOwned(sales.Serve)
	}
	return api.Run(ctx, address)
}
