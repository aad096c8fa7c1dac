package service

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"freshet/internal/admin"
	"freshet/internal/config"
	"freshet/internal/reader"
	"freshet/internal/status"
	"freshet/internal/tail"
	"freshet/internal/view"
	"freshet/projector"
	"freshet/repair"
)

const lettersShown = 20

// Views lists every view by name, those of lookups included.
func (s *Service) Views() []string { return slices.Sorted(maps.Keys(s.Catalog.Specs())) }

// RequireView returns a *view.BadValue unless a name is one of Views.
func (s *Service) RequireView(name string) error {
	if s.Catalog.Specs()[name] == nil {
		return view.AsBadValue(fmt.Errorf("unknown view %q; %s", name, config.Suggest(name, s.Views())))
	}
	return nil
}

// key asks MySQL how the view's keys compare.
func (s *Service) key(ctx context.Context, name, text string) (*view.View, view.Key, error) {
	if err := s.RequireView(name); err != nil {
		return nil, view.Key{}, err
	}
	bindings, err := s.Catalog.Refresh(ctx)
	if err != nil {
		return nil, view.Key{}, err
	}
	if broken := bindings.Broken[name]; broken != nil {
		return nil, view.Key{}, broken
	}
	key, err := bindings.Views[name].RequestedKey(ctx, text)
	if view.IsBadValue(err) {
		err = fmt.Errorf("the key %w", err)
	}
	return bindings.Views[name], key, err
}

// Status is that of the whole deployment.
func (s *Service) Status(ctx context.Context) *status.Status {
	return status.Reader{
		Config: s.Config, Source: s.Source, Store: s.Store, Peers: s.Peers, Roles: Roles, Views: s.Views(), Self: s.announcer.Latest(),
	}.Read(ctx)
}

// Explanation is all that is known of one key.
type Explanation struct {
	View  string `json:"view"`
	Key   string `json:"key"`
	Shard int    `json:"shard"`
	reader.Explanation
	repair.Comparison
}

// Explain caches nothing and drops nothing.
func (s *Service) Explain(ctx context.Context, name, text string) (*Explanation, error) {
	v, key, err := s.key(ctx, name, text)
	if err != nil {
		return nil, err
	}
	e := &Explanation{View: name, Key: text, Shard: key.Shard}
	err = s.WithWalker(ctx, nil, func(walker *repair.Walker) (err error) {
		e.Comparison, err = walker.Compare(ctx, v, key)
		return err
	})
	if err == nil {
		e.Explanation, err = reader.Explain(ctx, s.Store, v, key, s.Source.Identity().Timeline, s.Config.MaxStaleness)
	}
	return e, err
}

// Invalidate drops a key or, with none, a view.
func (s *Service) Invalidate(ctx context.Context, name string, text *string) error {
	walker := s.walker(nil)
	if err := s.RequireView(name); err != nil {
		return err
	} else if text == nil {
		return walker.InvalidateView(ctx, name)
	}
	v, key, err := s.key(ctx, name, *text)
	if err != nil {
		return err
	}
	return walker.InvalidateKey(ctx, v, key)
}

// Tail shows the changes to a key, to a view or, with neither, to all.
func (s *Service) Tail(ctx context.Context, name string, text *string, show func(tail.Event) error) (err error) {
	filter := tail.Filter{View: name}
	switch {
	case name == "" && text != nil:
		err = view.AsBadValue(errors.New("a key needs its view"))
	case name != "":
		err = s.RequireView(name)
	}
	if err == nil && s.Kafka == nil && !s.running.Load() { // the log is in another process
		return admin.TailOf(ctx, s.Config, name, text, show)
	}
	if err == nil && text != nil {
		filter.Key = new(view.Key)
		_, *filter.Key, err = s.key(ctx, name, *text)
	}
	if err != nil {
		return err
	}
	return tail.Run(ctx, s.frames, filter, show)
}

func (s *Service) latestDeadLetters(ctx context.Context) (letters []projector.DeadLetter, err error) {
	if s.Kafka != nil {
		err = s.WithReplayer(ctx, nil, func(replayer projector.Replayer) (err error) {
			letters, err = replayer.LatestDeadLetters(ctx, lettersShown)
			return err
		})
	}
	return letters, err
}

func (s *Service) admin() admin.Admin {
	return admin.Admin{
		Config: s.Config, Board: s.board, Metrics: s.allMetrics(), Log: s.log, Tail: s.Tail,
		Status:      func(ctx context.Context) (any, error) { return s.Status(ctx), nil },
		DeadLetters: func(ctx context.Context) (any, error) { return s.latestDeadLetters(ctx) },
		Explain:     func(ctx context.Context, name, key string) (any, error) { return s.Explain(ctx, name, key) },
	}
}
