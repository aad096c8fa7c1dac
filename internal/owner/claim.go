// Package owner keeps a deployment's name, and so its Redis keys and Kafka topics, to one database.
package owner

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"encoding/json/jsontext"
	"encoding/json/v2"

	"github.com/go-sql-driver/mysql"

	"freshet/internal/config"
	"freshet/internal/source"
)

// keptAddresses bounds a claim, whose processes may each reach MySQL by a name of their own.
const keptAddresses = 16

// claim says which database a name belongs to. It is stored in Redis, and in one shard's frames.
type claim struct {
	Database      string `json:"database"`
	SalesDatabase string `json:"sales_database,omitzero"`
	Server        string `json:"server"`
	Run           string `json:"run"`
	// Addresses are those at which the database has been accepted, the latest last.
	Addresses []string `json:"addresses"`
	// Since is when the claim was first made, in Unix microseconds. It names the claim through restarts and failovers,
	// which Moves counts.
	Since int64 `json:"since"`
	Moves int   `json:"moves,omitzero"`
	// Forced claims were made by an operator.
	Forced bool `json:"forced,omitzero"`
}

func (c *claim) encode() string {
	text, _ := json.Marshal(c, jsontext.AllowInvalidUTF8(true)) // plain fields cannot fail
	return string(text)
}

// outranks decides between two claims that were both accepted, as after Redis was emptied or went back in time.
func (c *claim) outranks(other *claim) bool {
	switch {
	case c.Since == other.Since:
		return c.Moves > other.Moves
	case c.Since > other.Since:
		return c.Forced
	default:
		return !other.Forced
	}
}

// record is a claim as a process has found it.
type record struct {
	claim
	// gtids is the owner's set when it last wrote.
	gtids string
	// beat changes whenever the owner writes, and changedAt is when this process saw that happen.
	beat      int64
	changedAt time.Time
}

// decodeRecord returns nil for what is no claim.
func decodeRecord(text, gtids string, beat int64) *record {
	found := &record{gtids: gtids, beat: beat, changedAt: time.Now()}
	if json.Unmarshal([]byte(text), &found.claim) != nil || len(found.Addresses) == 0 {
		return nil
	}
	return found
}

// follow carries over how long the owner has been silent. That is timed here, so that no two clocks are compared.
func (r *record) follow(previous *record) {
	if r != nil && previous != nil && r.beat == previous.beat && r.Since == previous.Since {
		r.changedAt = previous.changedAt
	}
}

// claimant is a process that wants to use the name. Its Origin is zero if it has no connection to MySQL.
type claimant struct {
	database, salesDatabase string
	addresses               []string
	// acceptedBefore means that this very process has had the name, so its addresses are the owner's.
	acceptedBefore bool
	source.Origin
}

func claimantOf(cfg *config.Config) claimant {
	dsn, _ := mysql.ParseDSN(cfg.MySQL.DSN) // they have all been validated
	c := claimant{database: dsn.DBName, addresses: []string{dsn.Addr}}
	if cfg.MySQL.PrimaryDSN != "" {
		primary, _ := mysql.ParseDSN(cfg.MySQL.PrimaryDSN)
		c.addresses = append(c.addresses, primary.Addr)
	}
	if cfg.Sales != nil {
		table, _ := cfg.Sales.Tables()
		c.salesDatabase, _, _ = strings.Cut(table, ".")
	}
	return c
}

func (c claimant) knownTo(owner *claim) bool {
	return slices.ContainsFunc(c.addresses, func(address string) bool { return slices.Contains(owner.Addresses, address) })
}

// succeed returns the claim as it is once the claimant has been accepted. With no former one, it makes a new claim.
func (c claimant) succeed(former *record) *claim {
	next := claim{Database: c.database, Since: time.Now().UnixMicro(), Run: c.Run}
	if former != nil {
		next = former.claim
	}
	if next.Run != c.Run {
		next.Moves++
	}
	next.Server, next.Run, next.SalesDatabase = c.Server, c.Run, cmp.Or(next.SalesDatabase, c.salesDatabase)
	for _, address := range c.addresses {
		if !slices.Contains(next.Addresses, address) {
			kept := next.Addresses[max(0, len(next.Addresses)+1-keptAddresses):]
			next.Addresses = append(slices.Clone(kept), address)
		}
	}
	return &next
}
