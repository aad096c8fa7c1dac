package test

import (
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"freshet/internal/config"
	"freshet/internal/testbed"
)

// uncomment takes one comment mark off each commented line among a draft's views.
func uncomment(draft string) string {
	return regexp.MustCompile(`(?m)^( +)# `).ReplaceAllString(draft, "$1")
}

// checkedColumns requires that a draft passes check, and returns the columns of each view.
func checkedColumns(b *testbed.Bed, text string) map[string]string {
	b.T.Helper()
	command := b.Command("check")
	require.NoError(b.T, os.WriteFile(filepath.Join(command.Dir, "freshet.yaml"), []byte(text), 0o600))
	output, err := command.CombinedOutput()
	require.NoError(b.T, err, "%s\n%s", output, text)
	cfg, err := config.Parse("draft", []byte(text), os.LookupEnv)
	require.NoError(b.T, err)
	columns := map[string]string{}
	for name, v := range cfg.Views {
		columns[name] = strings.Join(v.Columns, " ")
	}
	return columns
}

func TestInitCommentsOutCredentials(t *testing.T) {
	t.Parallel()
	b := testbed.New(t)
	b.Exec(`CREATE TABLE sessions (id VARCHAR(40) PRIMARY KEY, user_id INT, payload TEXT, KEY (user_id));
		CREATE TABLE oc_api (api_id INT PRIMARY KEY, username VARCHAR(64), ` + "`key`" + ` TEXT);
		CREATE TABLE wp_users (ID INT PRIMARY KEY, user_pass TEXT, user_activation_key VARCHAR(60), user_login TEXT, ` +
		`KEY (user_activation_key));
		CREATE TABLE vault (id INT INVISIBLE DEFAULT 0 PRIMARY KEY, password TEXT);
		CREATE TABLE posts (id INT PRIMARY KEY, title TEXT); INSERT INTO posts VALUES (1, 'first')`)
	text, _ := draft(t, b)
	assert.Equal(t, map[string]string{"posts": "id title", "wp_users": "ID user_login"}, checkedColumns(b, text))
	assert.Contains(t, text, "GET /v1/views/posts/ID")

	const users = "ID user_login user_pass user_activation_key"
	assert.Equal(t, map[string]string{
		"posts": "id title", "wp_users": users, "wp_users_by_user_activation_key": "ID user_login", "vault": "password",
		"sessions": "id user_id payload", "sessions_by_user_id": "id user_id payload", "oc_api": "api_id username",
	}, checkedColumns(b, uncomment(text)))
	assert.Equal(t, "api_id username key", checkedColumns(b, uncomment(uncomment(text)))["oc_api"])

	n := b.SpawnWith(testbed.OnFreePorts(t, text), "run").Ready()
	b.Exec("ALTER TABLE posts ADD added_later INT DEFAULT 7")
	assert.JSONEq(t, `{"id":1,"title":"first"}`, string(n.Get("posts/1?consistency=strong").Rows[0]))

	text, stderr, status := b.Run("init", "--dsn", b.DSN(b.MySQL.Addr), "--redis", b.Redis.URL(), "sessions")
	assert.Equal(t, 1, status)
	assert.Contains(t, stderr, "every view is commented out")
	text = strings.Replace(uncomment(text), "${MYSQL_DSN}", b.DSN(b.MySQL.Addr), 1)
	assert.Equal(t, []string{"sessions", "sessions_by_user_id"}, slices.Sorted(maps.Keys(checkedColumns(b, text))))
}
