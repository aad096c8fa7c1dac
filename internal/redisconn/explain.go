package redisconn

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"freshet/internal/health"
)

// OldestVersion is the first Redis that has every command which Freshet uses.
const OldestVersion = "6.2"

// fullFor is how long Redis counts as full after it has refused a write.
const fullFor = 5 * time.Second

// Explain gives an error of Redis its cause and its fix. It leaves nil, and errors that have those, as they are.
func (c *Conn) Explain(err error) error {
	if _, explained := errors.AsType[*health.Problem](err); err == nil || explained || errors.Is(err, context.Canceled) {
		return err
	}
	problem := &health.Problem{Cause: fmt.Sprintf("Redis at %s: %v", strings.Join(c.addresses, ","), err), Server: Part, Err: err}
	says := func(text string) bool { return strings.Contains(err.Error(), text) } // Sentinel's errors arrive as text
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	_, moved := redis.IsMovedError(err)
	switch {
	case says("sentinels") && (says("NOAUTH") || says("WRONGPASS")):
		problem.Fix = "correct redis.sentinel.user and redis.sentinel.password"
	case says("sentinels") && says(redis.Nil.Error()):
		problem.Fix = "set redis.sentinel.master to a name that the Sentinels know"
	case redis.IsAuthError(err), redis.HasErrorPrefix(err, "AUTH"):
		problem.Fix = "correct the user and password in redis.url"
	case redis.IsPermissionError(err), says("ACL failure in script"), says("user executing the script can't"):
		problem.Fix = "allow the account ~" + c.Prefix + "* " + Permissions
	case untrusted:
		problem.Fix = "set redis.tls.ca to the authority that signed Redis's certificate, or redis.tls.server_name to the name in it"
	case !c.IsCluster() && (moved || says("CROSSSLOT")):
		problem.Fix = "this is a Redis Cluster; set redis.cluster: true"
	case says("cluster support disabled"):
		problem.Fix = "this is no Redis Cluster; remove redis.cluster"
	case says("unknown command 'eval'"):
		problem.Fix = "if this is a Sentinel, name its primary in redis.sentinel.master"
	case says("Unknown Redis command"):
		problem.Cause = fmt.Sprintf("Redis at %s is older than %s, or has had a command disabled", strings.Join(c.addresses, ","),
			OldestVersion)
		problem.Fix = "use Redis " + OldestVersion + " or later, or Valkey, with no rename-command for what Freshet's account may run"
	case says("OOM command not allowed"): // before 7.0, a script buries the error in one of its own
		problem.Fix, problem.Passing = "raise maxmemory, or set maxmemory-policy to volatile-lru; until then, "+
			"keys that are not cached are read from MySQL", true
		c.full.Store(&refusal{problem, time.Now()})
	case redis.IsReadOnlyError(err):
		problem.Fix, problem.Passing = "point redis.url at the primary", true
	default:
		problem.Fix, problem.Passing = "check that Redis is running at the address in redis.url; Freshet keeps trying", true
	}
	return problem
}

// Permissions are the ACL rules that Freshet's account needs, beside its keys. None of them can change another's key.
const Permissions = "+@hash +@list +@set +@sortedset +@stream +@string +@transaction -@dangerous " +
	"+eval +evalsha +del +unlink +exists +expire +pexpire +persist +pttl +scan +dbsize " +
	"+select +time +asking +cluster|shards +cluster|slots"

type refusal struct {
	problem *health.Problem
	at      time.Time
}

// Full is nil unless Redis has lately had no room. Reads then still succeed, so nothing else would tell.
func (c *Conn) Full() *health.Problem {
	if last := c.full.Load(); last != nil && time.Since(last.at) < fullFor {
		return last.problem
	}
	return nil
}
