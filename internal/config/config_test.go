package config

import (
	"regexp"
	"strings"
	"testing"
	"time"
	"unicode/utf16"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"freshet/internal/shop"
)

const secret = "p@ss: #word\n{x}"

func parse(text string) (*Config, error) {
	return Parse("f.yaml", []byte(text), func(name string) (string, bool) {
		value, set := map[string]string{
			"MYSQL_DSN": "u:" + secret + "@tcp(db:3306)/shop", "MYSQL_SALES_DSN": "w@tcp(db)/shop",
			"REDIS_URL": "redis://cache", "KAFKA_BROKER": "kafka:9092", "SECRET": secret,
		}[name]
		return value, set
	})
}

func TestShopLoadsWithDefaults(t *testing.T) {
	cfg, err := parse(shop.Config)
	require.NoError(t, err)
	assert.Equal(t, "u:"+secret+"@tcp(db:3306)/shop", cfg.MySQL.DSN, "a variable's value stays text")
	assert.Equal(t, &Kafka{Brokers: []string{"kafka:9092"}, Retention: 24 * time.Hour}, cfg.Kafka)
	assert.Equal(t, &View{
		Kind: List, Table: "orders", Key: "user_id", OrderBy: "created_at", Keep: 100, TTL: TTL(time.Hour),
	}, cfg.Views["orders"])
	assert.Equal(t, &Lookup{"merchants", "name", "code"}, cfg.Views["contracts"].Lookups["name"])
	assert.Equal(t, 15*time.Minute, cfg.Sales.Hold)
	assert.Zero(t, cfg.Loads.Concurrent, "it follows the server")
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	clean, err := parse(shop.Config)
	require.NoError(t, err)
	wide := []byte{0xff, 0xfe}
	for _, unit := range utf16.Encode([]rune(shop.Config)) {
		wide = append(wide, byte(unit), byte(unit>>8))
	}
	for name, text := range map[string]string{
		"BOM": "\ufeff" + shop.Config, "CRLF": strings.ReplaceAll(shop.Config, "\n", "\r\n"), "UTF-16": string(wide),
		"trailing spaces": regexp.MustCompile(`(?m)^( *\w+:.*)$`).ReplaceAllString(shop.Config, "$1  "),
		"no last newline": strings.TrimSpace(shop.Config), "document marks": "---\n" + shop.Config + "...\n",
		"empty second document": shop.Config + "---\n",
		"anchors":               "x-base: &base {kind: list, keep: 7}\n" + strings.Replace(shop.Config, "kind: list", "<<: *base", 1),
	} {
		cfg, err := parse(text)
		require.NoError(t, err, name)
		assert.Equal(t, clean, cfg, name)
	}
}

func TestRefusalsGiveLineAndFix(t *testing.T) {
	for _, c := range [][3]string{
		{"order_by:", "orderby:", "f.yaml:23: views.orders.orderby: unknown key; did you mean order_by?"},
		{"    order_by: created_at\n", "", "f.yaml:19: views.orders.order_by: is missing"},
		{"keep: 100", "keep: 0", "f.yaml:24: views.orders.keep: must be from 1 to 10000"},
		{"keep: 100", "keep: ${SECRET}", "f.yaml:24: views.orders.keep: must be a whole number"},
		{"keep: 100", "refresh: eager", "f.yaml:24: views.orders.refresh: belongs to a group view"},
		{"keep: 100", "ttl: forever", "or never"},
		{"keep: 100", "keep: 100\n    keep: 5", `f.yaml:25: not valid YAML: mapping key "keep" already defined`},
		{"    keep: 100", "\tkeep: 100", "indent with spaces"},
		{"keep: 100", "keep:\u00a0100", "f.yaml:24: a no-break space"},
		{"kind: list", "kind: List", "must be list, group or query"},
		{"bloom: true", "bloom: maybe", "must be true or false"},
		{"max_staleness: 5s", "max_staleness: 5", "f.yaml:16: max_staleness: must be a duration"},
		{"${REDIS_URL}", "${REDIS}", "f.yaml:7: redis.url: the variable REDIS is not set"},
		{"${REDIS_URL}", "${SECRET}", "redis.url: must look like redis://"},
		{"${MYSQL_DSN}", "mysql://u:${SECRET}@db/shop", "mysql.dsn: must look like user:password@tcp"},
		{`["${KAFKA_BROKER}"]`, "kafka:9092", "must be a list"},
		{"127.0.0.1:8080", "0.0.0.0:8080", "f.yaml:12: api.listen: other machines can reach this address"},
		{"127.0.0.1:8081", ":8081", "admin.listen: other machines can reach this address"},
		{"127.0.0.1:8080", "127.0.0.1:8080\n  tokens: ['']", "a token is empty"},
		{"127.0.0.1:8080", "127.0.0.1:8080\n  tls: {cert: absent.pem, key: absent.pem}", "readable PEM"},
		{"${REDIS_URL}", "redis://a:1/2\n  cluster: true", "a Cluster has only database 0"},
		{"${REDIS_URL}", "redis://a:1\n  cluster: true\n  sentinel: {master: m}", "redis.sentinel: contradicts cluster"},
		{"${REDIS_URL}", "redis://a:1\n  sentinel: {password: '${SECRET}'}", "redis.sentinel.master: is missing"},
		{"${REDIS_URL}", "redis://a:1\n  addresses: [b:1]", "redis.addresses: needs `cluster: true`"},
		{"${REDIS_URL}", "redis://a:1\n  cluster: true\n  addresses: [b]", "redis.addresses: must look like host:port"},
		{"${REDIS_URL}", "unix:///redis.sock\n  tls: {}", "a socket file cannot be used"},
		{`["${KAFKA_BROKER}"]`, "[a:1]\n  sasl: {mechanism: scram, user: u, password: '${SECRET}'}", "use one of: plain, scram-sha-256"},
		{`["${KAFKA_BROKER}"]`, "[a:1]\n  sasl: {mechanism: PLAIN, user: u}", "needs a user and a password"},
		{"name: shop", "name: 'a{b}'", "a name takes"},
		{"repair:", "---\nrepair:", "a second YAML document"},
		{shop.Config, "```yaml\n" + shop.Config + "```", "f.yaml:1: the ``` lines"},
		{shop.Config, "", "the file is empty"},
		{shop.Config, strings.Repeat("#", 1<<20+1), "larger than 1 MiB"},
		{shop.Config, "views: " + strings.Repeat("[", 20_000), "not valid YAML"},
	} {
		_, err := parse(strings.Replace(shop.Config, c[0], c[1], 1))
		require.ErrorContains(t, err, c[2])
		assert.NotContains(t, err.Error(), "p@ss")
	}
	for _, protection := range []string{"auth: none", "tokens: [t]"} {
		_, err := parse(strings.Replace(shop.Config, "127.0.0.1:8080", "0.0.0.0:8080\n  "+protection, 1))
		assert.NoError(t, err)
	}
}
