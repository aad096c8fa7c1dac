package store

import (
	"context"
	"strings"

	"github.com/redis/go-redis/v9"

	"freshet/internal/redisconn"
)

// readPlainly reads whole pages in one transaction of plain commands. That costs Redis a sixth of what the
// script does, but nothing limits the reply, so it is only for pages that are known to be small.
func (s *Store) readPlainly(requests []readRequest) ([]piece, error) {
	type commands struct {
		state *redis.SliceCmd
		// header is nil if it is among the rows.
		header, rows *redis.StringSliceCmd
	}
	ctx, cancel := context.WithTimeout(s.open, redisconn.CallTimeout)
	defer cancel()
	transaction := s.client.TxPipeline()
	sent := make([]commands, len(requests))
	states := map[Place]*redis.SliceCmd{} // one reading holds for the whole transaction
	for i, r := range requests {
		shard := Place{Shard: r.place.Shard, ViewID: r.place.ViewID}
		if states[shard] == nil {
			states[shard] = s.readState(ctx, transaction, shard)
		}
		key := s.keys.entry(r.place)
		command, withHeader := r.plainCommand(key)
		sent[i] = commands{state: states[shard], rows: redis.NewStringSliceCmd(ctx, command...)}
		if !withHeader {
			sent[i].header = transaction.ZRange(ctx, key, -1, -1)
		}
		_ = transaction.Process(ctx, sent[i].rows) // only queues it
	}
	if err := s.commit(ctx, transaction); err != nil {
		return nil, err
	}

	pieces := make([]piece, len(requests))
	for i, c := range sent {
		p := piece{state: c.state.Val(), rows: c.rows.Val()}
		last := len(p.rows) - 1
		switch {
		case c.header != nil:
			p.header = strings.Join(c.header.Val(), "")
		case last < 0:
		case requests[i].view.Descending():
			p.header, p.rows = p.rows[0], p.rows[1:]
		default:
			p.header, p.rows = p.rows[last], p.rows[:last]
		}
		pieces[i] = p
	}
	return pieces, nil
}

// plainCommand reads the page's rows, and the header too where that lies next to them.
func (r readRequest) plainCommand(key string) (args []any, withHeader bool) {
	switch {
	case r.after == "" && r.view.Descending():
		return []any{"zrevrange", key, 0, r.count}, true
	case r.after == "" && (r.count == allRows || r.count > r.view.Keep):
		return []any{"zrange", key, 0, -1}, true
	default:
		command, from, to := r.lexicalRange()
		return []any{command, key, from, to, "limit", 0, r.count}, false
	}
}
