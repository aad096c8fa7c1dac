package coordination

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"

	"freshet/internal/health"
	"freshet/internal/redisconn"
)

const (
	// switchSettles spans three reports, since a Redis that was just emptied does not know yet which processes there are.
	switchSettles    = 600 * time.Millisecond
	switchCheckEvery = 50 * time.Millisecond
	switchPatience   = 10 * time.Second
)

// ErrSwitchedSince means that another command set the database switch while this one waited.
var ErrSwitchedSince = errors.New("another command has set the switch since; `freshet status` says if loads are off")

// SwitchDatabase stops or allows loads. It returns once every living process has the setting. Processes put
// back what they remember when Redis is emptied, so until then an empty Redis could bring back the old one.
func (p *Peers) SwitchDatabase(ctx context.Context, off bool) error {
	caller := redisconn.RandomID()
	deadline := time.Now().Add(switchPatience)
	var setAt int64
	var intactSince time.Time
	for {
		reply, err := switchScript.Run(ctx, p.redis.Client, []string{p.key(redisconn.ControlKey)}, switchText(off), caller,
			setAt).Int64Slice()
		switch {
		case errors.Is(err, redis.Nil):
			return ErrSwitchedSince
		case err != nil && (setAt == 0 || time.Now().After(deadline)):
			return p.redis.Explain(err)
		case err != nil: // Redis may be restarting
			intactSince = time.Now()
		case reply[0] != setAt:
			setAt, intactSince = reply[0], time.Now()
		case reply[1] == 0 && time.Since(intactSince) >= switchSettles:
			return nil
		case time.Now().After(deadline):
			return &health.Problem{
				Cause: fmt.Sprintf("the switch is set in Redis, but %d of the processes have not confirmed it", reply[1]),
				Fix:   "mend what `freshet status` reports, and run this command again",
			}
		}
		if err := health.Pause(ctx, switchCheckEvery); err != nil {
			return err
		}
	}
}

// DatabaseOff reads the switch.
func (p *Peers) DatabaseOff(ctx context.Context) (bool, error) {
	fields, err := p.redis.Client.HMGet(ctx, p.key(redisconn.ControlKey), "switch").Result()
	return err == nil && fields[0] == switchText(true), p.redis.Explain(err)
}

func switchText(off bool) string {
	if off {
		return "off"
	}
	return "on"
}
