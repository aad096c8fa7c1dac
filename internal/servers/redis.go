package servers

import (
	"cmp"
	"context"
	"crypto/tls"
	"os"
	"path/filepath"

	"github.com/redis/go-redis/v9"
)

// Earlier releases of Redis, for RedisSetup.Version.
const (
	// OldestRedisVersion is of the oldest series that Freshet works with.
	OldestRedisVersion = "6.2.6"
	// Redis7Version is of the last series under the BSD licence, which many hosts still offer.
	Redis7Version = "7.2.11"
)

// Redis is one Redis or Valkey server, which saves nothing unless asked to.
type Redis struct {
	*Process
	Client  *redis.Client
	Version string
}

// RedisSetup is how a server differs from a plain Redis.
type RedisSetup struct {
	Valkey bool
	// Version is a release on conda-forge, or empty for the pinned one.
	Version string
	// Password is the default user's.
	Password string
	// TLS, if set, is how a client gets in. The server then listens only with TLS, as Lines must set up.
	TLS *tls.Config
	// Lines are its configuration file, and Flags its further arguments.
	Lines string
	Flags []string
}

// StartRedis starts an empty server.
func (in Installer) StartRedis(ctx context.Context, setup RedisSetup) (*Redis, error) {
	name, version := "redis", RedisVersion
	if setup.Valkey {
		name, version = "valkey", ValkeyVersion
	}
	program, err := in.Program(ctx, name+"-server", name+"-server", cmp.Or(setup.Version, version))
	if err != nil {
		return nil, err
	}
	process, err := NewProcess(name)
	if err != nil {
		return nil, err
	}
	lines, file := "bind 127.0.0.1\nport "+process.Port()+"\n", filepath.Join(process.Dir, "redis.conf")
	if setup.TLS != nil {
		lines += "port 0\ntls-port " + process.Port() + "\n"
	}
	if setup.Password != "" {
		lines += "requirepass " + setup.Password + "\n"
	}
	if err := os.WriteFile(file, []byte(lines+"save \"\"\n"+setup.Lines), 0o600); err != nil {
		process.Close()
		return nil, err
	}
	server := &Redis{
		Process: process, Client: redis.NewClient(&redis.Options{Addr: process.Addr, Password: setup.Password, TLSConfig: setup.TLS}),
	}
	ready := func(ctx context.Context) error {
		if err := process.Listening(ctx); err != nil {
			return err
		}
		server.Version = server.Client.InfoMap(ctx, "server").Item("Server", name+"_version")
		return server.Client.Ping(ctx).Err()
	}
	if err := process.Launch(ctx, ready, append([]string{program, file}, setup.Flags...)...); err != nil {
		return nil, err
	}
	return server, nil
}

// URL is the server's address as Freshet's configuration takes it.
func (r *Redis) URL() string { return "redis://" + r.Addr }

// Close stops the server and deletes its data.
func (r *Redis) Close() {
	_ = r.Client.Close()
	r.Process.Close()
}
