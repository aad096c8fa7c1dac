// Package status gathers the state of a whole deployment, from what its processes leave in Redis.
package status

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"freshet/flashsale/salestore"
	"freshet/internal/config"
	"freshet/internal/coordination"
	"freshet/internal/position"
	"freshet/internal/redisconn"
	"freshet/internal/source"
	"freshet/internal/store"
)

// Status is a deployment at one moment.
type Status struct {
	Name         string  `json:"name"`
	Kafka        bool    `json:"kafka"`
	MaxStaleness float64 `json:"max_staleness_seconds"`
	// Views are those that can be explained, lookups included.
	Views    []string  `json:"views"`
	Problems []Problem `json:"problems"`
	// Roles holds how many processes run each.
	Roles     map[string]int `json:"roles"`
	Processes []Process      `json:"processes"`
	Shards    []Shard        `json:"shards"`
	// Totals and Rates are summed over the processes. HitRate is that of the rates, or nil with no reads.
	Totals     Counts             `json:"totals"`
	Rates      Counts             `json:"rates"`
	HitRate    *float64           `json:"hit_rate"`
	LastRepair *coordination.Pass `json:"last_repair"`
	Sales      []salestore.Queued `json:"sales"`
}

// Shard is how far one shard has got. Lag is nil if Redis has no proof of freshness for this run of MySQL.
type Shard struct {
	Shard    int               `json:"shard"`
	Position position.Position `json:"position"`
	Lag      *float64          `json:"lag_seconds"`
}

// Reader gathers a status.
type Reader struct {
	Config *config.Config
	Source *source.Source
	Store  *store.Store
	Peers  *coordination.Peers
	// Roles are all that a deployment needs.
	Roles, Views []string
	// Self is nil in a command. A running process can speak for itself even while Redis is down.
	Self *Process
}

// Read turns every failure into a problem.
func (r Reader) Read(ctx context.Context) *Status {
	s := &Status{
		Name: r.Config.Name, Kafka: r.Config.Kafka != nil, MaxStaleness: r.Config.MaxStaleness.Seconds(), Views: r.Views,
		Roles: map[string]int{}, Totals: Counts{}, Rates: Counts{},
	}
	var wg sync.WaitGroup
	var now source.Reading
	var sourceErr error
	wg.Go(func() { now, sourceErr = r.Source.Now(ctx) })
	states, databaseOff, storeErr := r.readStore(ctx, s)
	readAt := time.Now()
	wg.Wait()

	if r.Self != nil {
		s.Processes = append(slices.DeleteFunc(s.Processes, func(p Process) bool { return p.ID == r.Self.ID }), *r.Self)
	}
	s.addUp(r.Roles)
	for number, state := range states {
		shard := Shard{Shard: number, Position: state.Cursor}
		if state.FreshAt.Unix() > 0 && state.Timeline == cmp.Or(now.Timeline, state.Timeline) {
			shard.Lag = new(max(0, readAt.Sub(state.FreshAt).Seconds()))
		}
		s.Shards = append(s.Shards, shard)
	}
	s.fail(source.Part, sourceErr)
	s.fail(redisconn.Part, storeErr)
	if storeErr == nil {
		s.findMissingRoles(r.Roles)
		s.findStaleShards()
	}
	if databaseOff {
		s.add(Problem{
			Subject: source.Part, Cause: "loads are switched off, so keys that are not cached get 503", Fix: "run: freshet db on",
		})
	}
	for _, p := range s.Processes {
		for _, problem := range p.Problems {
			problem.Subject = fmt.Sprintf("%s in %s", problem.Subject, p.Name)
			s.add(problem)
		}
	}
	return s
}

func (r Reader) readStore(ctx context.Context, s *Status) (states []store.State, databaseOff bool, err error) {
	s.Processes, err = coordination.Announced[Process](ctx, r.Peers)
	if err != nil {
		return nil, false, err
	}
	databaseOff, switchErr := r.Peers.DatabaseOff(ctx)
	var passErr, salesErr error
	s.LastRepair, passErr = r.Peers.LastPass(ctx)
	if r.Config.Sales != nil {
		s.Sales, salesErr = salestore.New(r.Store.Redis).Sales(ctx)
	}
	states, err = r.Store.States(ctx)
	return states, databaseOff, cmp.Or(switchErr, passErr, salesErr, err)
}

func (s *Status) addUp(roles []string) {
	slices.SortFunc(s.Processes, func(a, b Process) int { return cmp.Or(a.StartedAt.Compare(b.StartedAt), cmp.Compare(a.ID, b.ID)) })
	for _, role := range roles {
		s.Roles[role] = 0
	}
	for _, name := range slices.AppendSeq(slices.Collect(maps.Values(counted)), maps.Values(countedResults)) {
		s.Totals[name], s.Rates[name] = 0, 0
	}
	for _, p := range s.Processes {
		for _, role := range p.Roles {
			s.Roles[role]++
		}
		for name := range p.Totals {
			s.Totals[name], s.Rates[name] = s.Totals[name]+p.Totals[name], s.Rates[name]+p.Rates[name]
		}
	}
	if s.Rates["reads"] > 0 {
		s.HitRate = new(s.Rates["hits"] / s.Rates["reads"])
	}
}
