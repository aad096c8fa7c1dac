// Package starter drafts a configuration from a database's tables.
package starter

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strings"

	"github.com/go-sql-driver/mysql"

	"freshet/internal/check"
	"freshet/internal/config"
	"freshet/internal/health"
	"freshet/internal/source"
	"freshet/internal/view"
)

// mostTables keeps a draft readable. Every view also adds to every frame.
const mostTables = 50

// Draft is a configuration that runs.
type Draft struct {
	// Findings are what must or should change on the server first.
	Findings []check.Finding

	name, dsn, redisURL string
	proposals           []proposal
	leftOut             []string
}

// New reads the named tables, or else the largest of the DSN's database. Its configuration needs only the connections.
func New(ctx context.Context, cfg *config.Config, tables []string) (*Draft, error) {
	src, err := source.Open(cfg)
	if err != nil {
		return nil, err
	}
	defer src.Close()
	if _, err := src.Identify(ctx); err != nil {
		return nil, err
	}
	database, named := src.Name("", "").Database, len(tables) > 0
	d := &Draft{name: fitName(database, "freshet", nil), dsn: cfg.MySQL.DSN, redisURL: cfg.Redis.URL}
	if !named {
		tables, err = d.largestTables(ctx, src)
		if err != nil {
			return nil, err
		}
	}
	cfg.Views = map[string]*config.View{}
	for _, written := range slices.Compact(slices.Sorted(slices.Values(tables))) {
		if err := d.addTable(ctx, src, written, cfg.Views); err != nil && (named || health.AsProblem(err).Passing) {
			return nil, err
		} else if err != nil {
			d.leftOut = append(d.leftOut, err.Error())
		}
	}
	if err := d.dropBroken(ctx, src, cfg); err != nil {
		return nil, err
	}
	if len(d.proposals) == 0 {
		return nil, fmt.Errorf("database %s has no table that this account can read and Freshet can cache\n%s", database,
			strings.Join(d.leftOut, "\n"))
	}
	d.Findings, err = check.MySQL(ctx, src, newCatalog(cfg, src), true)
	return d, err
}

func (d *Draft) largestTables(ctx context.Context, src *source.Source) (written []string, err error) {
	names, err := src.Tables(ctx)
	if len(names) > mostTables {
		d.leftOut = append(d.leftOut, fmt.Sprintf("all but the %d largest of %d tables; name those that you want: freshet init TABLE...",
			mostTables, len(names)))
	}
	for _, name := range names[:min(len(names), mostTables)] {
		if strings.Contains(name.Table, ".") { // which would be taken for a database's
			name.Table = name.String()
		}
		written = append(written, name.Table)
	}
	return written, err
}

func (d *Draft) addTable(ctx context.Context, src *source.Source, written string, views map[string]*config.View) error {
	table, err := src.Describe(ctx, src.Written(written), nil)
	if err != nil {
		return err
	}
	if err := view.Cacheable(table); err != nil {
		return err
	}
	for _, p := range propose(table, written) {
		p.name = fitName(p.name, "view", views)
		views[p.name], d.proposals = p.spec, append(d.proposals, p)
	}
	return nil
}

// dropBroken binds each view as `run` will.
func (d *Draft) dropBroken(ctx context.Context, src *source.Source, cfg *config.Config) error {
	bindings, err := newCatalog(cfg, src).Refresh(ctx)
	if err != nil {
		return err
	}
	d.proposals = slices.DeleteFunc(d.proposals, func(p proposal) bool {
		broken := bindings.Broken[p.name]
		if broken != nil {
			d.leftOut = append(d.leftOut, p.name+": "+broken.Error())
			delete(cfg.Views, p.name)
		}
		return broken != nil
	})
	return nil
}

func newCatalog(cfg *config.Config, src *source.Source) *view.Catalog {
	return view.NewCatalog(cfg, src, health.NewBoard(slog.New(slog.DiscardHandler)))
}

// Secrets holds the variables that the draft names, each with the value that it stands for.
func (d *Draft) Secrets() map[string]string {
	secrets := map[string]string{}
	if account, _ := mysql.ParseDSN(d.dsn); account.Passwd != "" {
		secrets[DSNVariable] = d.dsn
	}
	if strings.Contains(d.redisURL, "@") {
		secrets[RedisVariable] = d.redisURL
	}
	return secrets
}

// AllSecret reports whether every view is commented out, so that the draft does not run as it is.
func (d *Draft) AllSecret() bool { return d.firstServed() < 0 }

func (d *Draft) firstServed() int {
	return slices.IndexFunc(d.proposals, func(p proposal) bool { return !p.secret })
}

// Example is the first view's path, with its key column in capitals.
func (d *Draft) Example() string {
	first := d.proposals[max(0, d.firstServed())]
	return first.name + "/" + strings.ToUpper(fitName(first.spec.Key, "key", nil))
}
