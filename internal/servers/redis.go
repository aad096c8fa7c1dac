package servers

import (
	"context"

	"github.com/redis/go-redis/v9"
)

// Redis is a standalone Redis server that saves nothing unless asked to.
type Redis struct {
	*Process
	Client  *redis.Client
	Version string
}

// StartRedis starts an empty server.
func (in Installer) StartRedis(ctx context.Context, flags ...string) (*Redis, error) {
	program, err := in.Program(ctx, "redis-server", "redis-server", RedisVersion)
	if err != nil {
		return nil, err
	}
	process, err := NewProcess("redis")
	if err != nil {
		return nil, err
	}
	server := &Redis{Process: process, Client: redis.NewClient(&redis.Options{Addr: process.Addr})}
	ready := func(ctx context.Context) error {
		if err := process.Listening(ctx); err != nil {
			return err
		}
		info := server.Client.InfoMap(ctx, "server")
		server.Version = info.Item("Server", "redis_version")
		return server.Client.Ping(ctx).Err()
	}
	command := append([]string{program, "--bind", "127.0.0.1", "--port", process.Port(), "--save", ""}, flags...)
	if err := process.Launch(ctx, ready, command...); err != nil {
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
