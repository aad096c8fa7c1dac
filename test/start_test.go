package test

import (
	"fmt"
	"os"
	osexec "os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"freshet/internal/column"
	"freshet/internal/config"
	"freshet/internal/testbed"
)

func readFile(t *testing.T, path string) string {
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(text)
}

func library(t *testing.T) *testbed.Bed {
	b := testbed.New(t)
	b.Exec(readFile(t, "testdata/library.sql"))
	return b
}

// TestQuickStart runs the README's commands in an empty folder. Only their addresses are changed.
func TestQuickStart(t *testing.T) {
	t.Parallel()
	b, folder := library(t), t.TempDir()
	_, section, _ := strings.Cut(readFile(t, "../README.md"), "## Quick start")
	section, _, _ = strings.Cut(section, "\n## ")
	var n *testbed.Node
	var transcript, exports string
	for _, block := range regexp.MustCompile("(?s)```sh\n(.*?)```").FindAllStringSubmatch(section, -1) {
		for line := range strings.Lines(block[1]) {
			switch {
			case strings.HasPrefix(line, "go install ./cmd/freshet"): // which b.Binary stands for
			case strings.HasPrefix(line, "export "):
				exports += strings.NewReplacer("user:password@tcp(127.0.0.1:3306)/library", b.DSN(b.MySQL.Addr), "redis://127.0.0.1:6379",
					b.Redis.URL()).Replace(line)
			case strings.HasPrefix(line, "freshet run"):
				draft := readFile(t, filepath.Join(folder, "freshet.yaml"))
				require.NotContains(t, draft, testbed.Password)
				n = b.SpawnWith(testbed.OnFreePorts(t, strings.Replace(draft, "${MYSQL_DSN}", b.DSN(b.MySQL.Addr), 1)), "run").Ready()
				awaitStatus(b.With("shards", "16").With("views", "{books: {kind: group, table: books, key: isbn}}"), `^\[\]$`)
			default:
				if n != nil {
					line = strings.Replace(line, "http://127.0.0.1:8080", n.API, 1)
				}
				shell := osexec.CommandContext(t.Context(), "sh", "-c", exports+"PATH="+filepath.Dir(b.Binary())+":$PATH\n"+line)
				shell.Dir = folder
				output, err := shell.CombinedOutput()
				transcript += "$ " + line + string(output)
				require.NoError(t, err, transcript)
			}
		}
	}
	assert.Regexp(t, `(?s)freshet init.*All is well.*fwd=miss.*freshet; hit.*"member_id":1.*hit rate.*matches MySQL`, transcript)
	b.Exec("UPDATE loans SET returned_on = '2027-01-04'")
	n.Converged("loans_by_member_id/1", "SELECT * FROM loans WHERE member_id = 1 ORDER BY borrowed_at DESC")
}

// draft runs init, and reads what it prints.
func draft(t *testing.T, b *testbed.Bed, tables ...string) (string, *config.Config) {
	redis := strings.Replace(b.Redis.URL(), "//", "//default:"+testbed.Password+"@", 1)
	text, stderr, status := b.Run(append([]string{"init", "--dsn", b.DSN(b.MySQL.Addr), "--redis", redis}, tables...)...)
	require.Zero(t, status, stderr)
	require.NotContains(t, text+stderr, testbed.Password)
	text = strings.NewReplacer("${MYSQL_DSN}", b.DSN(b.MySQL.Addr), "${REDIS_URL}", b.Redis.URL()).Replace(text)
	cfg, err := config.Parse("draft", []byte(text), func(string) (string, bool) { return "", false })
	require.NoError(t, err, text)
	return text, cfg
}

func TestInitProposesViewsFromIndexesAndForeignKeys(t *testing.T) {
	t.Parallel()
	b := library(t)
	text, cfg := draft(t, b)
	views := map[string]string{}
	for name, v := range cfg.Views {
		views[name] = strings.Join(strings.Fields(fmt.Sprintln(v.Kind, v.Table, v.Key, v.OrderBy, v.Columns)), " ")
	}
	const loans = "[id member_id isbn borrowed_at returned_on]"
	assert.Equal(t, map[string]string{
		"books": "group books isbn [isbn title details]", "book_subjects_by_isbn": "group book_subjects isbn [isbn subject]",
		"loans": "group loans id " + loans, "loans_by_isbn": "group loans isbn " + loans,
		"loans_by_member_id": "list loans member_id borrowed_at " + loans,
		"members":            "group members id [id email standing]", "members_by_email": "group members email [id email standing]",
	}, views)
	assert.Regexp(t, "# Left out: .*door_log has no primary key", text)

	_, cfg = draft(t, b, "books", "books")
	assert.Len(t, cfg.Views, 1)
	for table, says := range map[string]string{"door_log": "no primary key", "open_loans": "SQL view", "nothing": "does not exist"} {
		stdout, stderr, status := b.Run("init", "--dsn", b.DSN(b.MySQL.Addr), table)
		assert.Equal(t, 1, status)
		assert.Contains(t, stderr, says)
		assert.Empty(t, stdout)
	}
}

func TestInitTakesAnyNames(t *testing.T) {
	t.Parallel()
	b, random := testbed.New(t), testbed.Random(t, 1)
	pieces := []string{
		"a", "7", ".", " ", "#", ": ", "${X}", "$", "`", "'", `"`, "\n", "é", "表", "-", "[", ",", "{", "*", "null", "~", "\u2028", "\u00a0",
		"?", "\\", "%s",
	}
	name := func(last any) string {
		return pieces[random.IntN(len(pieces))] + pieces[random.IntN(len(pieces))] + pieces[random.IntN(len(pieces))] + fmt.Sprint(last)
	}
	const tables = 20
	for i := range tables {
		key, table := column.Quote(name("k")), column.Quote(name(string(rune('一'+i))))
		b.Exec("CREATE TABLE " + table + " (" + key + " INT PRIMARY KEY, " + column.Quote(name("v")) + " INT, " +
			column.Quote(name("secret")) + " INT)")
		b.Exec("INSERT INTO " + table + " VALUES (1, 2, 3)")
	}
	b.Exec("CREATE TABLE `true` (`123` INT PRIMARY KEY, v INT, api_key INT); INSERT INTO `true` VALUES (1, 2, 3); " +
		"CREATE TABLE floats (k FLOAT PRIMARY KEY)")
	text, cfg := draft(t, b)
	require.Len(t, cfg.Views, tables+1, text)
	assert.Contains(t, text, "cannot be a key")
	for name, columns := range checkedColumns(b, uncomment(text)) {
		assert.Regexp(t, "(secret|api_key)$", columns, name)
	}
	n := b.SpawnWith(testbed.OnFreePorts(t, text), "run").Ready()
	for name := range cfg.Views {
		assert.Regexp(t, `^\{".*":1,".*":2\}$`, string(n.Get(name + "/1").Rows[0]))
	}
}

func TestEveryCommandHasExamplesAndCompletes(t *testing.T) {
	t.Parallel()
	b := testbed.NewShop(t, smallShop)
	listed, _, _ := strings.Cut(succeed(b, "--help"), "Additional Commands")
	commands := regexp.MustCompile(`(?m)^  ([a-z-]+) +[A-Z][a-z]`).FindAllStringSubmatch(listed, -1)
	require.Len(t, commands, 16)
	for _, command := range commands {
		assert.Regexp(t, "(?s)Examples:\n.*  freshet "+command[1], succeed(b, command[1], "--help"))
		assert.Contains(t, readFile(t, "../docs/operations.md"), "`"+command[1])
	}
	assert.Contains(t, succeed(b, "completion", "bash"), "__complete")
	assert.Contains(t, succeed(b, "__complete", "explain", ""), "contracts\tgroup\n")
	assert.Contains(t, succeed(b, "__complete", "tail", "--view", ""), "orders\tlist\n")
	assert.Contains(t, succeed(b, "__complete", "run", "--roles", ""), "projector\n")
}
