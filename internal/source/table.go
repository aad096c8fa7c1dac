package source

import (
	"context"
	"errors"
	"regexp"
	"slices"
	"strings"

	"freshet/internal/column"
	"freshet/internal/health"
)

// TableName is a table's name in the form that the server compares.
type TableName struct{ Database, Table string }

// Name returns a table's name; an empty database is the one in the DSN.
func (s *Source) Name(database, table string) TableName {
	if database == "" {
		database = s.settings.DBName
	}
	if s.Identity().foldsNames {
		return TableName{strings.ToLower(database), strings.ToLower(table)}
	}
	return TableName{database, table}
}

// Written reads a name as the configuration has it: table, or database.table.
func (s *Source) Written(name string) TableName {
	if database, table, qualified := strings.Cut(name, "."); qualified {
		return s.Name(database, table)
	}
	return s.Name("", name)
}

// Tables lists those of the DSN's database that the account can see, largest first.
func (s *Source) Tables(ctx context.Context) (names []TableName, err error) {
	const query = "SELECT table_name FROM information_schema.tables WHERE table_schema = DATABASE() AND table_type NOT IN ('VIEW', " +
		"'SEQUENCE') ORDER BY data_length DESC, table_name"
	err = s.query(ctx, []string{query}, func(results *script) {
		for _, table := range results.all() {
			names = append(names, s.Name("", table.at(0)))
		}
	})
	return names, err
}

func (n TableName) String() string { return n.Database + "." + n.Table }

// SQL is the quoted name.
func (n TableName) SQL() string { return column.Quote(n.Database) + "." + column.Quote(n.Table) }

func (n TableName) showCreate() string { return "SHOW CREATE TABLE " + n.SQL() }

// Table is a table's definition at one moment.
type Table struct {
	Name       TableName
	Columns    []*column.Column
	PrimaryKey []string
	// Indexes are those that can find a value.
	Indexes     []Index
	ForeignKeys []ForeignKey
	// Engine is empty for an SQL view.
	Engine string
	// Versioned tables log their history rows too.
	Versioned bool

	definition string
}

// Index is an index of a table. A part that is an expression has no column name.
type Index struct {
	Name    string
	Columns []string
	Unique  bool
}

// ForeignKey is a table's reference to a parent.
type ForeignKey struct {
	Parent                 TableName
	Columns, ParentColumns []string
	// OnDelete and OnUpdate say that such a change to the parent alters this table's rows.
	OnDelete, OnUpdate bool
}

// Column finds a column as SQL would, or returns nil.
func (t *Table) Column(name string) *column.Column {
	if i := slices.IndexFunc(t.Columns, func(c *column.Column) bool { return strings.EqualFold(c.Name, name) }); i >= 0 {
		return t.Columns[i]
	}
	return nil
}

// ErrNoTable is wrapped by Describe's problem for a table that does not exist.
var ErrNoTable = errors.New("no such table")

const identifier = "`(?:[^`]|``)+`"

var (
	engine      = regexp.MustCompile(`\n\) (?:/\*.*?\*/ )?ENGINE=(\w+)(.*)`)
	identifiers = regexp.MustCompile(identifier)
	foreignKey  = regexp.MustCompile(strings.ReplaceAll(`\n  CONSTRAINT # FOREIGN KEY (\((?:#|, ?)+\)) REFERENCES (#(?:\.#)?) `+
		`(\((?:#|, ?)+\))(.*)`, "#", identifier))
	deleteActs = regexp.MustCompile(`ON DELETE (CASCADE|SET)`)
	updateActs = regexp.MustCompile(`ON UPDATE (CASCADE|SET)`)
	counter    = regexp.MustCompile(`^ AUTO_INCREMENT=\d+`)
)

// definition is SHOW CREATE TABLE's text without the counter that inserts move.
func definition(created record) string {
	text := created.at(1)
	options := strings.LastIndex(text, "\n) ")
	start := strings.Index(text[max(0, options):], " AUTO_INCREMENT=")
	if options < 0 || start < 0 {
		return text
	}
	start += options
	return text[:start] + text[start+len(counter.FindString(text[start:])):]
}

// Describe reads a table's definition. It returns known, which may be nil, if that is still true.
// It waits a second for a DDL statement that is being committed. A problem that is not passing, or wraps ErrStalled, is the table's own.
func (s *Source) Describe(ctx context.Context, name TableName, known *Table) (table *Table, err error) {
	err = s.blame(ctx, "table "+name.String(), func() (failure error) {
		defer health.CatchPanic(&failure)
		table, failure = s.describe(ctx, name, known)
		return failure
	})
	return table, err
}

func (s *Source) describe(ctx context.Context, name TableName, known *Table) (*Table, error) {
	for {
		var text, again string
		var columns, indexes []record
		err := s.queryDefinitions(ctx, []string{name.showCreate()}, func(results *script) { text = definition(results.first()) })
		if err == nil && known != nil && text == known.definition {
			return known, nil
		}
		if err == nil {
			err = s.queryDefinitions(ctx, []string{
				"SHOW FULL COLUMNS FROM " + name.SQL(), "SHOW INDEX FROM " + name.SQL(), name.showCreate(),
			},
				func(results *script) {
					columns, indexes, again = results.all(), results.all(), definition(results.first())
				})
		}
		switch {
		case hasCode(err, codeDeadlock): // with DDL that locks several tables
		case hasCode(err, codeUnknownTable, codeUnknownDatabase):
			return nil, &health.Problem{
				Cause: "table " + name.String() + " does not exist",
				Fix:   "create " + name.SQL() + ", or correct its name in the configuration", Err: ErrNoTable,
			}
		case hasCode(err, codeTableDenied) && strings.Contains(err.Error(), "SHOW VIEW"):
			if known == nil || known.Engine != "" {
				known = &Table{Name: name}
			}
			return known, nil
		case hasCode(err, codeTableDenied, codeColumnDenied):
			return nil, &health.Problem{
				Cause: "table " + name.String() + " does not exist, or Freshet may not read it", Fix: s.grant("SELECT", name.SQL()),
			}
		case err != nil:
			return nil, passing(err)
		case text == again:
			return s.newTable(ctx, name, text, columns, indexes)
		}
	}
}

func (s *Source) newTable(ctx context.Context, name TableName, text string, columns, indexes []record) (*Table, error) {
	table := &Table{Name: name, definition: text}
	if options := engine.FindStringSubmatch(text); options != nil {
		table.Engine, table.Versioned = options[1], strings.Contains(options[2], "WITH SYSTEM VERSIONING")
	}
	for _, described := range columns {
		c, err := s.newColumn(ctx, described.get("Field"), described.get("Type"), described.get("Collation"))
		if err != nil {
			return nil, err
		}
		c.Invisible = strings.Contains(described.get("Extra"), "INVISIBLE")
		if c.Kind == column.Text && strings.Contains(text, "CHECK (json_valid("+column.Quote(c.Name)+"))") &&
			strings.HasPrefix(c.Type, "longtext") {
			c.Kind = column.JSON // MariaDB's JSON
		}
		table.Columns = append(table.Columns, c)
	}
	table.judgeVirtualColumns()
	for _, part := range indexes {
		columnName := part.get("Column_name")
		if part.get("Key_name") == "PRIMARY" && table.Column(columnName) != nil {
			table.PrimaryKey = append(table.PrimaryKey, columnName)
		}
		if part.get("Index_type") != "BTREE" || part.get("Visible") == "NO" || part.get("Ignored") == "YES" {
			continue
		}
		if part.get("Seq_in_index") == "1" {
			table.Indexes = append(table.Indexes, Index{Name: part.get("Key_name"), Unique: part.get("Non_unique") == "0"})
		}
		index := &table.Indexes[len(table.Indexes)-1]
		index.Columns = append(index.Columns, columnName)
	}
	// MariaDB hides a foreign key's actions in information_schema from an account that can only SELECT.
	for _, found := range foreignKey.FindAllStringSubmatch(text, -1) {
		parent := append([]string{name.Database}, unquote(found[2])...)
		table.ForeignKeys = append(table.ForeignKeys, ForeignKey{
			Parent: s.Name(parent[len(parent)-2], parent[len(parent)-1]), Columns: unquote(found[1]), ParentColumns: unquote(found[3]),
			OnDelete: deleteActs.MatchString(found[4]), OnUpdate: updateActs.MatchString(found[4]),
		})
	}
	return table, nil
}

func unquote(list string) (names []string) {
	for _, quoted := range identifiers.FindAllString(list, -1) {
		names = append(names, strings.ReplaceAll(quoted[1:len(quoted)-1], "``", "`"))
	}
	return names
}
