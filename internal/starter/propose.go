package starter

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"freshet/internal/config"
	"freshet/internal/source"
)

var (
	referenceName = regexp.MustCompile(`(?i:_(id|uuid|code|key|no|number))$|[a-z](Id|ID)$`)
	unfitForName  = regexp.MustCompile(`[^A-Za-z0-9_-]+`)
)

// proposal is a view that the schema suggests.
type proposal struct {
	name, about string
	spec        *config.View
	// withheld are the columns that look secret, and secret is set if the whole view does. Both are drafted as comments.
	withheld []string
	secret   bool
}

// propose gives a view by the primary key, and one by each column that rows are plainly looked up by.
func propose(table *source.Table, written string) (proposals []proposal) {
	shown, withheld := splitColumns(table)
	allSecret := isSecretTable(table)
	if len(shown) == 0 { // an empty list would stand for every column
		shown, withheld, allSecret = withheld, nil, true
	}
	for _, key := range keyColumns(table) {
		p := proposal{
			name: table.Name.Table + "_by_" + key, about: "all rows with one " + key,
			spec:     &config.View{Kind: config.Group, Table: written, Key: key, Columns: shown},
			withheld: withheld, secret: allSecret || isSecretColumn(table, table.Column(key)),
		}
		timeIndex := slices.IndexFunc(table.Indexes, func(index source.Index) bool { return byTime(table, index, key) })
		if unique(table, key) {
			p.about = "the row with one " + key
		} else if timeIndex >= 0 {
			p.spec.Kind, p.spec.OrderBy, p.spec.Keep = config.List, table.Indexes[timeIndex].Columns[1], config.DefaultKeep
			p.about = fmt.Sprintf("the latest rows by %s with one %s", p.spec.OrderBy, key)
		}
		if slices.Equal(table.PrimaryKey, []string{key}) {
			p.name = table.Name.Table
		}
		if parent := parentOf(table, key); parent != nil {
			p.about += ", which refers to " + parent.Table
		}
		proposals = append(proposals, p)
	}
	return proposals
}

// splitColumns sorts the columns that a view could show by whether they look secret.
func splitColumns(table *source.Table) (shown, withheld []string) {
	for _, c := range table.Columns {
		switch {
		case c.Invisible, c.Volatile:
		case isSecretColumn(table, c):
			withheld = append(withheld, c.Name)
		default:
			shown = append(shown, c.Name)
		}
	}
	return shown, withheld
}

// keyColumns leaves out indexes such as one on a status, whose few keys would each hold much of the table.
func keyColumns(table *source.Table) (keys []string) {
	for _, index := range table.Indexes {
		c := table.Column(index.Columns[0])
		if c == nil || slices.Contains(keys, c.Name) {
			continue
		}
		if index.Name == "PRIMARY" || unique(table, c.Name) || parentOf(table, c.Name) != nil || referenceName.MatchString(c.Name) {
			keys = append(keys, c.Name)
		}
	}
	return keys
}

func unique(table *source.Table, key string) bool {
	return slices.ContainsFunc(table.Indexes, func(index source.Index) bool {
		return index.Unique && slices.Equal(index.Columns, []string{key})
	})
}

func parentOf(table *source.Table, key string) *source.TableName {
	for _, foreign := range table.ForeignKeys {
		if strings.EqualFold(foreign.Columns[0], key) {
			return &foreign.Parent
		}
	}
	return nil
}

func byTime(table *source.Table, index source.Index, key string) bool {
	if len(index.Columns) < 2 || index.Columns[0] != key {
		return false
	}
	second := table.Column(index.Columns[1])
	return second != nil && isDate(second)
}

// fitName makes a name that the configuration takes, and that is not among those taken.
func fitName(wanted, otherwise string, taken map[string]*config.View) string {
	stem := strings.Trim(unfitForName.ReplaceAllString(wanted, "_"), "_-")
	stem = stem[:min(len(stem), 60)]
	if stem == "" {
		stem = otherwise
	}
	name := stem
	for number := 2; taken[name] != nil; number++ {
		name = fmt.Sprint(stem, "_", number)
	}
	return name
}
