package config

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"maps"
	"net"
	"net/netip"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/go-sql-driver/mysql"
	"github.com/redis/go-redis/v9"
)

// MaxKeep bounds a list's window, which Redis installs in one blocking call.
const MaxKeep = 10_000

// Names become parts of URLs, Redis keys and topic names.
var validName = regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9_-]{0,63}$`)

var viewKeys = map[Kind]struct{ required, optional []string }{
	List:  {[]string{"table", "key", "order_by"}, []string{"keep", "columns", "bloom", "lookups"}},
	Group: {[]string{"table", "key"}, []string{"refresh", "columns", "bloom", "lookups"}},
	Query: {[]string{"sql", "depends_on"}, []string{"refresh"}},
}

func (d *decoder) validate(c *Config) error {
	faults := []error{
		d.name("name", c.Name),
		d.dsn("mysql.dsn", c.MySQL.DSN, true),
		d.tls("mysql.tls", c.MySQL.TLS),
		d.redis(c.Redis),
		d.listener("api", c.API),
		d.listener("admin", c.Admin),
		d.require(c.API.Listen != c.Admin.Listen || strings.HasSuffix(c.API.Listen, ":0"), "admin.listen", "must differ from api.listen"),
		d.require(c.MaxStaleness >= 100*time.Millisecond, "max_staleness", "must be at least 100ms"),
		d.upTo("shards", c.Shards, 1024),
		d.require(0 <= c.MemoryMB && c.MemoryMB <= 65_536, "memory_mb", "must be from 0 to 65536"),
		d.upTo("loads.per_second", c.Loads.PerSecond, 10_000_000),
		d.upTo("repair.rows_per_second", c.Repair.RowsPerSecond, 1_000_000_000),
		d.require(c.Snapshot.Every == 0 || c.Kafka != nil && c.Snapshot.Every < c.Kafka.Retention, "snapshot.every",
			"needs a kafka section, with a retention longer than this"),
		d.require(len(c.Views) > 0, "views", "declare at least one view"),
	}
	if d.lines["loads.concurrent"] != 0 {
		faults = append(faults, d.upTo("loads.concurrent", c.Loads.Concurrent, 10_000))
	}
	if c.MySQL.PrimaryDSN != "" {
		faults = append(faults, d.dsn("mysql.primary_dsn", c.MySQL.PrimaryDSN, false))
	}
	if c.Kafka != nil {
		faults = append(faults, d.kafka(c.Kafka))
	}
	if c.Sales != nil {
		faults = append(faults, d.dsn("sales.dsn", c.Sales.DSN, true), d.present("sales", "table", "reservations"))
	}
	for _, name := range slices.Sorted(maps.Keys(c.Views)) {
		faults = append(faults, d.name("views."+name, name), d.view("views."+name, c.Views[name]))
	}
	return cmp.Or(faults...)
}

func (d *decoder) redis(r Redis) error {
	options, err := redis.ParseURL(r.URL)
	if err != nil {
		return d.fail("redis.url", "must look like redis://[user:password@]host:6379, with special characters percent-encoded")
	}
	several := r.Cluster || r.Sentinel != nil
	return cmp.Or(
		d.require(!r.Cluster || r.Sentinel == nil, "redis.sentinel", "contradicts cluster; remove one of them"),
		d.require(!r.Cluster || options.DB == 0, "redis.url", "a Cluster has only database 0; remove the number"),
		d.require(options.Network == "tcp" || !several && r.TLS == nil, "redis.url",
			"a socket file cannot be used with cluster, sentinel or tls"),
		d.require(several || r.Addresses == nil, "redis.addresses", "needs `cluster: true` or a sentinel section"),
		d.require(r.Sentinel == nil || r.Sentinel.Master != "", "redis.sentinel.master",
			"is missing; add the name under which the Sentinels know the primary"),
		d.addresses("redis.addresses", r.Addresses...),
		d.tls("redis.tls", r.TLS))
}

func (d *decoder) kafka(k *Kafka) error {
	err := cmp.Or(
		d.require(len(k.Brokers) > 0, "kafka.brokers", "list at least one broker, or remove the kafka section"),
		d.addresses("kafka.brokers", k.Brokers...),
		d.tls("kafka.tls", k.TLS))
	if k.SASL == nil {
		return err
	}
	mechanisms := []string{"plain", "scram-sha-256", "scram-sha-512"}
	return cmp.Or(err,
		d.require(slices.Contains(mechanisms, strings.ToLower(k.SASL.Mechanism)), "kafka.sasl.mechanism",
			"use one of: "+strings.Join(mechanisms, ", ")),
		d.require(k.SASL.User != "" && k.SASL.Password != "", "kafka.sasl", "needs a user and a password"))
}

func (d *decoder) view(path string, v *View) error {
	keys, known := viewKeys[v.Kind]
	if !known {
		return d.fail(path+".kind", "must be list, group or query")
	}
	faults := []error{d.present(path, keys.required...)}
	for _, kind := range []Kind{List, Group, Query} {
		for _, key := range slices.Concat(viewKeys[kind].required, viewKeys[kind].optional) {
			applies := slices.Contains(keys.required, key) || slices.Contains(keys.optional, key)
			faults = append(faults, d.require(applies || d.lines[path+"."+key] == 0, path+"."+key,
				"belongs to a "+string(kind)+" view; remove it or change the kind"))
		}
	}
	faults = append(faults,
		d.upTo(path+".keep", v.Keep, MaxKeep),
		d.require(v.Refresh == "" || v.Refresh == "lazy" || v.Eager(), path+".refresh", "must be lazy or eager"),
		d.require(v.TTL == Never || v.TTL >= TTL(time.Second), path+".ttl", "must be at least 1s, or never"),
		d.require(v.Columns == nil || len(v.Columns) > 0, path+".columns", "list at least one column, or remove it to take all"),
		d.require(v.Kind != Query || len(v.DependsOn) > 0, path+".depends_on",
			"name each table with its key column, such as {orders: user_id}"))
	for _, name := range slices.Sorted(maps.Keys(v.Lookups)) {
		lookup := path + ".lookups." + name
		faults = append(faults, d.name(lookup, name), d.present(lookup, "table", "column", "gives"))
	}
	return cmp.Or(faults...)
}

func (d *decoder) listener(path string, l Listener) error {
	host, _, _ := net.SplitHostPort(l.Listen)
	ip, _ := netip.ParseAddr(host)
	private := host == "localhost" || ip.IsLoopback()
	return cmp.Or(
		d.addresses(path+".listen", l.Listen),
		d.require(l.Auth == "" || l.Auth == "none", path+".auth", "can only be none; for bearer tokens, set tokens"),
		d.require(l.Auth == "" || len(l.Tokens) == 0, path+".auth", "contradicts tokens; remove one of them"),
		d.require(!slices.ContainsFunc(l.Tokens, func(token string) bool { return token == "" || token != strings.TrimSpace(token) }),
			path+".tokens", "a token is empty, or begins or ends with white space"),
		d.require(private || len(l.Tokens) > 0 || l.Auth == "none", path+".listen",
			"other machines can reach this address; add `tokens: [\"${TOKEN}\"]`, or `auth: none` to leave it open"),
		d.require(l.TLS == nil || l.TLS.Cert != "" && l.TLS.CA == "" && l.TLS.ServerName == "", path+".tls",
			"takes cert and key, and nothing else"),
		d.tls(path+".tls", l.TLS))
}

func (d *decoder) tls(path string, t *TLS) error {
	if t == nil {
		return nil
	}
	t.Loaded = &tls.Config{MinVersion: tls.VersionTLS12, ServerName: t.ServerName}
	if t.CA != "" {
		pem, err := os.ReadFile(t.CA)
		t.Loaded.RootCAs = x509.NewCertPool()
		if err != nil || !t.Loaded.RootCAs.AppendCertsFromPEM(pem) {
			return d.fail(path+".ca", "must name a readable PEM file that holds a certificate")
		}
	}
	if t.Cert != "" || t.Key != "" {
		pair, err := tls.LoadX509KeyPair(t.Cert, t.Key)
		if err != nil {
			return d.fail(path+".cert", "cert and key must name readable PEM files that belong together")
		}
		t.Loaded.Certificates = []tls.Certificate{pair}
	}
	return nil
}

func (d *decoder) dsn(path, dsn string, needsDatabase bool) error {
	parsed, err := mysql.ParseDSN(dsn)
	return d.require(err == nil && slices.Contains([]string{"tcp", "tcp4", "tcp6", "unix"}, parsed.Net) &&
		!strings.HasPrefix(dsn, "mysql://") && (parsed.DBName != "" || !needsDatabase),
		path, "must look like user:password@tcp(host:3306)/database")
}

func (d *decoder) addresses(path string, addresses ...string) error {
	return d.require(!slices.ContainsFunc(addresses, func(address string) bool {
		_, port, _ := net.SplitHostPort(address)
		_, err := strconv.ParseUint(port, 10, 16)
		return err != nil
	}), path, "must look like host:port")
}

func (d *decoder) name(path, name string) error {
	return d.require(validName.MatchString(name), path, "a name takes up to 64 letters, digits, _ and -")
}

func (d *decoder) upTo(path string, value, most int) error {
	return d.require(1 <= value && value <= most, path, "must be from 1 to "+strconv.Itoa(most))
}

func (d *decoder) present(section string, keys ...string) error {
	for _, key := range keys {
		if d.lines[section+"."+key] == 0 {
			return d.fail(section+"."+key, "is missing; add it")
		}
	}
	return nil
}

func (d *decoder) require(holds bool, path, otherwise string) error {
	if holds {
		return nil
	}
	return d.fail(path, "%s", otherwise)
}
