package store_test

import (
	"os"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"freshet/internal/config"
	"freshet/internal/redisconn"
	"freshet/internal/servers"
	"freshet/internal/testbed"
)

func TestTheDocumentedAccount(t *testing.T) {
	t.Parallel()
	manual, err := os.ReadFile("../../docs/configuration.md")
	require.NoError(t, err)
	require.Contains(t, string(manual), "\nACL SETUSER freshet on >PASSWORD ~freshet:* "+redisconn.Permissions+"\n")

	for _, version := range []string{servers.OldestRedisVersion, servers.RedisVersion} {
		t.Run(version, func(t *testing.T) {
			account := strings.Fields("--user freshet on >secret ~s:* " + redisconn.Permissions)
			url := "redis://freshet:secret@" + testbed.StartRedisVersion(t, version, account...).Addr + "/3"
			everyScript(t, openStore(t, config.Redis{URL: url}), func(do func() (any, error)) any {
				result, err := do()
				require.NoError(t, err)
				return result
			})

			options, err := redis.ParseURL(url)
			require.NoError(t, err)
			client := redis.NewClient(options)
			defer client.Close()
			for _, command := range [][]any{
				{"FLUSHALL"}, {"FLUSHDB"}, {"SWAPDB", 0, 3}, {"KEYS", "*"}, {"SCRIPT", "FLUSH"}, {"CONFIG", "GET", "save"},
				{"SORT", "s:x", "BY", "other:*"}, {"MOVE", "s:x", 0}, {"DEL", "other"},
			} {
				assert.ErrorContains(t, client.Do(t.Context(), command...).Err(), "NOPERM", command)
			}
			assert.Error(t, client.Do(t.Context(), "FUNCTION", "FLUSH").Err())
			assert.Error(t, client.Eval(t.Context(), "return redis.call('FLUSHALL')", nil).Err())
		})
	}
}
