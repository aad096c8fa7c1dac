package store

import (
	"context"
	"math"

	"freshet/internal/redisconn"
)

const (
	// FirstPieceBytes is how much of an entry of unknown size a read takes before anyone has found memory for it.
	FirstPieceBytes = 32 << 10
	// LaterPieceBytes holds Redis for about a millisecond.
	LaterPieceBytes = 512 << 10
)

// readScript needs none of the functions that the other scripts share.
var readScript = redisconn.Script(lua, "read")

// readByScript reads a piece for each request. A piece has no more than so many bytes, unless it takes more to have the least rows.
func (s *Store) readByScript(requests []readRequest, mostBytes, leastRows int) ([]piece, error) {
	pieces := make([]piece, 0, len(requests))
	for len(pieces) < len(requests) {
		more, err := s.callReadScript(requests[len(pieces):], mostBytes, leastRows)
		if err != nil {
			return nil, err
		}
		pieces = append(pieces, more...)
	}
	return pieces, nil
}

// callReadScript returns a piece for at least the first request.
func (s *Store) callReadScript(requests []readRequest, mostBytes, leastRows int) ([]piece, error) {
	var keys []string
	var args []any
	for _, r := range requests {
		command, from, to := r.lexicalRange()
		wanted := r.count
		if wanted == allRows {
			wanted = math.MaxInt32
		}
		keys = append(keys, s.keys.state(r.place.Shard), s.keys.entry(r.place))
		args = append(args, r.place.ViewID, command, from, to, wanted, mostBytes, leastRows)
	}
	ctx, cancel := context.WithTimeout(s.open, redisconn.CallTimeout)
	defer cancel()
	replies, err := readScript.Run(ctx, s.client, keys, args...).Slice()
	if err != nil {
		return nil, err
	}
	pieces := make([]piece, len(replies))
	for i, reply := range replies {
		pieces[i] = parsePiece(reply.([]any))
	}
	return pieces, nil
}

func parsePiece(fields []any) piece {
	p := piece{state: fields[0].([]any), header: fields[1].(string), version: fields[2].(string), cut: fields[4] == int64(1)}
	members := fields[3].([]any)
	p.rows = make([]string, len(members))
	for i, member := range members {
		p.rows[i] = member.(string)
	}
	return p
}
