package view

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"freshet/internal/batch"
	"freshet/internal/config"
	"freshet/internal/health"
	"freshet/internal/position"
	"freshet/internal/source"
)

// Polling finds the changes that leave nothing in the binlog, such as DDL under sql_log_bin=0.
const refreshEvery = 2 * time.Second

// Errors of Catalog.View, beside *Broken.
var (
	ErrUnknown  = errors.New("no such view")
	ErrNotBound = errors.New("the tables have not been read yet")
)

// Broken is the error of a view that cannot be bound to its tables. Its text is safe to show to clients.
type Broken struct{ cause string }

func (b *Broken) Error() string { return "the view is unavailable: " + b.cause }

// Bindings is every view as of one reading of the schema.
type Bindings struct {
	Views map[string]*View
	// IDs are those of the Views, sorted.
	IDs []string
	// Broken holds the reason for each view that is not in Views.
	Broken map[string]*health.Problem
	// Tables holds every table that binding asked for; nil for one that could not be read.
	Tables map[source.TableName]*source.Table

	timeline position.Timeline
}

// Catalog keeps the views bound to the current schema.
type Catalog struct {
	source       *source.Source
	board        *health.Board
	specs, bound map[string]*config.View
	shards       int
	current      atomic.Pointer[Bindings]
	refreshes    batch.Batcher[struct{}, *Bindings]
	stalls       stalls
}

// LookupName is the name of the group view that serves a lookup. No declared name has a dot.
func LookupName(view, lookup string) string { return view + "." + lookup }

// The watches are views that are never loaded. They put a frame in the log for each change to a sale.
const (
	SalesWatch        = ".sales"
	ReservationsWatch = ".reservations"
)

// NewCatalog returns a catalog that is empty until Refresh.
func NewCatalog(cfg *config.Config, src *source.Source, board *health.Board) *Catalog {
	c := &Catalog{source: src, board: board, specs: maps.Clone(cfg.Views), shards: cfg.Shards}
	for name, spec := range cfg.Views {
		for by, lookup := range spec.Lookups {
			c.specs[LookupName(name, by)] = &config.View{
				Kind: config.Group, Table: lookup.Table, Key: lookup.Column, Columns: []string{lookup.Gives}, TTL: spec.TTL,
			}
		}
	}
	c.bound = maps.Clone(c.specs)
	if cfg.Sales != nil {
		sales, reservations := cfg.Sales.Tables()
		c.bound[SalesWatch] = &config.View{
			Kind: config.Group, Table: sales, Key: "id", Columns: []string{"total", "started", "per_user_limit", "starts_at"},
		}
		c.bound[ReservationsWatch] = &config.View{
			Kind: config.Group, Table: reservations, Key: "sale_id", Columns: []string{"user_id", "quantity", "status", "expires_at"},
		}
	}
	c.refreshes.Run = batch.Shared(c.refresh)
	c.stalls.current = map[any]stall{}
	c.stalls.ended = func() { _, _ = c.Refresh(context.Background()) } // Watch reports a failure
	return c
}

// Specs holds every view by name, those of lookups included.
func (c *Catalog) Specs() map[string]*config.View { return c.specs }

// Bound holds those, and the watches.
func (c *Catalog) Bound() map[string]*config.View { return c.bound }

// Current is nil before the first Refresh.
func (c *Catalog) Current() *Bindings { return c.current.Load() }

// View returns a view's current binding.
func (c *Catalog) View(name string) (*View, error) {
	bindings := c.Current()
	switch {
	case c.bound[name] == nil:
		return nil, ErrUnknown
	case bindings == nil:
		return nil, ErrNotBound
	case bindings.Views[name] == nil:
		return nil, &Broken{bindings.Broken[name].Cause}
	}
	return bindings.Views[name], nil
}

// Refresh returns the schema as it was at some time after the call, but for tables that are Stalled.
// Bindings stay the same pointer while nothing changes.
func (c *Catalog) Refresh(ctx context.Context) (*Bindings, error) {
	return c.refreshes.Do(ctx, struct{}{})
}

// Watch refreshes until ctx ends, and reports each view's state.
func (c *Catalog) Watch(ctx context.Context) {
	c.board.Poll(ctx, "schema", refreshEvery, func(ctx context.Context) error {
		bindings, err := c.Refresh(ctx)
		if err != nil {
			return err
		}
		for name := range c.bound {
			c.board.Note("view "+name, c.problem(bindings, name))
		}
		return nil
	})
}

// problem is why a view is broken, or else why one of its tables cannot be read now, or nil.
func (c *Catalog) problem(bindings *Bindings, name string) *health.Problem {
	v := bindings.Views[name]
	if v == nil {
		return bindings.Broken[name]
	}
	for table := range v.consulted {
		if problem := c.stalls.problem(table); problem != nil {
			return problem
		}
	}
	return nil
}

// Describe is the source's Describe, but fails at once for a table that is known to be stalled.
func (c *Catalog) Describe(ctx context.Context, name source.TableName, known *source.Table) (*source.Table, error) {
	return unlessStalled(ctx, &c.stalls, name, func(ctx context.Context) (*source.Table, error) {
		return c.source.Describe(ctx, name, known)
	})
}

// Stalled reports whether the bindings may be behind a table's definition, because MySQL cannot describe it now.
func (c *Catalog) Stalled(name source.TableName) bool { return c.stalls.problem(name) != nil }

// refresh fails only if the whole server does. It tries each broken view again, so none stays broken after its cause has gone.
func (c *Catalog) refresh() (*Bindings, error) {
	if c.source.Identity() == nil {
		if _, err := c.source.Identify(context.Background()); err != nil {
			return nil, err
		}
	}
	previous := cmp.Or(c.Current(), &Bindings{})
	reading := newReading(c, previous.Tables)
	next := &Bindings{Views: map[string]*View{}, Broken: map[string]*health.Problem{}, Tables: reading.tables}
	next.timeline = c.source.Identity().Timeline
	for name, spec := range c.bound {
		bound := previous.Views[name]
		if spec.Kind == config.Query && next.timeline != previous.timeline { // another version may read its SQL otherwise
			bound = nil
		}
		v, err := reading.rebind(name, spec, bound)
		switch {
		case err == nil:
			next.Views[name] = v
			next.IDs = append(next.IDs, v.ID)
		case health.AsProblem(err).Passing && !errors.Is(err, source.ErrStalled):
			return nil, err
		default:
			next.Broken[name] = health.AsProblem(err)
		}
	}
	if c.Current() == nil {
		if err := c.stallAtStart(next); err != nil {
			return nil, err
		}
	} else if next.equal(previous) {
		return previous, nil
	}
	slices.Sort(next.IDs)
	c.current.Store(next)
	return next, nil
}

// stallAtStart returns a stall that leaves no declared view working. A start waits that out, since it would otherwise be refused.
func (c *Catalog) stallAtStart(first *Bindings) (stalled error) {
	for name := range c.specs {
		if first.Views[name] != nil {
			return nil
		}
		if first.Broken[name].Passing {
			stalled = first.Broken[name]
		}
	}
	return stalled
}

func (b *Bindings) equal(other *Bindings) bool {
	sameProblem := func(a, b *health.Problem) bool { return a.Cause == b.Cause && a.Fix == b.Fix }
	return maps.Equal(b.Views, other.Views) && maps.Equal(b.Tables, other.Tables) && maps.EqualFunc(b.Broken, other.Broken, sameProblem)
}
