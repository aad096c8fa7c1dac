package redisconn

import (
	"crypto/tls"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/maintnotifications"

	"freshet/internal/config"
)

const (
	// topologyEvery bounds how long a Cluster client keeps to a frozen primary: timeouts make it look no sooner.
	topologyEvery = time.Second
	// bufferBytes is a quarter of the client's choice, which on a Cluster adds up to tens of megabytes.
	bufferBytes = 32 << 10
)

// newClient never reads from a replica, whose answers could go back in time.
func newClient(settings config.Redis) (client redis.UniversalClient, addresses []string, err error) {
	o, err := redis.ParseURL(settings.URL)
	if err != nil {
		return nil, nil, err
	}
	addresses = append([]string{o.Addr}, settings.Addresses...)
	if settings.TLS != nil {
		o.TLSConfig = settings.TLS.Loaded
	} else if o.TLSConfig != nil && (settings.Cluster || settings.Sentinel != nil) {
		o.TLSConfig = &tls.Config{MinVersion: tls.VersionTLS12} // each node has its own name
	}
	// Callers decide what to retry; the client's own retries would hold a read for many seconds.
	o.MaxRetries, o.DialerRetries, o.DialerRetryTimeout = -1, 1, time.Millisecond
	o.DialTimeout, o.ReadTimeout, o.WriteTimeout, o.PoolTimeout = CallTimeout, CallTimeout, CallTimeout, CallTimeout
	o.ContextTimeoutEnabled, o.Protocol, o.DisableIdentity = true, 2, true
	o.MaintNotificationsConfig = &maintnotifications.Config{Mode: maintnotifications.ModeDisabled}
	o.PipelineReadBufferSize, o.PipelineWriteBufferSize = bufferBytes, bufferBytes
	several := &redis.UniversalOptions{
		Addrs: addresses, Username: o.Username, Password: o.Password, DB: o.DB, TLSConfig: o.TLSConfig, PoolSize: o.PoolSize,
		PipelineReadBufferSize: bufferBytes, PipelineWriteBufferSize: bufferBytes,
		MaxRetries: o.MaxRetries, DialerRetries: o.DialerRetries, DialerRetryTimeout: o.DialerRetryTimeout,
		DialTimeout: o.DialTimeout, ReadTimeout: o.ReadTimeout, WriteTimeout: o.WriteTimeout, PoolTimeout: o.PoolTimeout,
		ContextTimeoutEnabled: o.ContextTimeoutEnabled, Protocol: o.Protocol, DisableIdentity: o.DisableIdentity,
		MaintNotificationsConfig: o.MaintNotificationsConfig,
	}
	switch {
	case settings.Cluster:
		cluster := several.Cluster()
		cluster.ClusterStateReloadInterval, cluster.DisableRoutingPolicies = topologyEvery, true
		return redis.NewClusterClient(cluster), addresses, nil
	case settings.Sentinel != nil:
		several.MasterName = settings.Sentinel.Master
		several.SentinelUsername = settings.Sentinel.User
		several.SentinelPassword = settings.Sentinel.Password
		return redis.NewFailoverClient(several.Failover()), addresses, nil
	default:
		return redis.NewClient(o), addresses, nil
	}
}
