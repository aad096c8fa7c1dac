package reader

import (
	"time"

	"freshet/internal/position"
	"freshet/internal/view"
)

// Outcome is how a key was answered. From Miss on, it is also why the cache did not answer.
type Outcome int

// From best to worst: a result for several keys has the worst.
const (
	// BloomHit means that a Bloom filter knew that the key has no rows.
	BloomHit Outcome = iota
	MemoryHit
	Hit
	Miss
	// Stale means that the entry had not been proved fresh lately.
	Stale
	// Partial means that the entry had too few rows for the page.
	Partial
	// Behind means that the entry had not reached the position that the read needs.
	Behind
	// Bypass means that Redis could not help, so nothing was cached.
	Bypass
	// StaleIfError means that an old entry stood in for an error, as the request allowed.
	StaleIfError
	failed
)

var outcomes = [...]struct{ metricLabel, cacheStatus string }{
	BloomHit:     {"bloom", "freshet; hit; detail=bloom"},
	MemoryHit:    {"hit", "freshet; hit"},
	Hit:          {"hit", "freshet; hit"},
	Miss:         {"miss", "freshet; fwd=miss"},
	Stale:        {"stale", "freshet; fwd=stale"},
	Partial:      {"partial", "freshet; fwd=partial"},
	Behind:       {"behind", "freshet; fwd=request"},
	Bypass:       {"bypass", "freshet; fwd=bypass"},
	StaleIfError: {"stale_if_error", "freshet; hit; detail=stale"},
	failed:       {"error", ""},
}

// CacheStatus is the outcome in the words of RFC 9211.
func (o Outcome) CacheStatus() string { return outcomes[o].cacheStatus }

// Answer is a page of one key.
type Answer struct {
	Page    view.Rows
	Token   position.Token
	Outcome Outcome
	// Age is how long ago an entry was last proved fresh.
	Age time.Duration

	// counted means that the rows are in a room already.
	counted bool
}

// Result answers a request. For a batch, the Answer only sums up the others and has no rows.
type Result struct {
	Answer
	// Keys are a batch's, without repeats, and Answers are theirs. Keys is nil for any other request.
	Keys    []view.Key
	Answers []Answer

	room *room
}

// Bytes is about the size of the result's rows.
func (r *Result) Bytes() int { return max(r.room.used, r.Page.Size()) }

// Release gives back the memory that the rows count against. Call it once, when they have been sent or copied.
func (r *Result) Release() { r.room.release() }
