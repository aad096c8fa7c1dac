package owner

import (
	"fmt"

	"freshet/internal/health"
	"freshet/internal/position"
)

// verdict is what a claimant is to the owner of a name.
type verdict int

const (
	same verdict = iota
	// successor is the owner's server after a restart, or the one that it has failed over to.
	successor
	// rival would be a successor, but the owner is alive.
	rival
	// unverified cannot ask MySQL, and has an address that the owner has never used.
	unverified
	otherDatabase
	otherSales
	unrelated
	// copied has the owner's history, or a part of it, with no sign of having replicated it.
	copied
	// detached is a replica at a new address that lacks the owner's last transactions.
	detached
)

func (v verdict) accepted() bool { return v == same || v == successor }

// judge holds every rule for who may use a name. The owner is silent if its record has not changed for some time.
func judge(owner *record, c claimant, silent bool) verdict {
	switch {
	case c.database != owner.Database:
		return otherDatabase
	case c.salesDatabase != "" && owner.SalesDatabase != "" && c.salesDatabase != owner.SalesDatabase:
		return otherSales
	case c.Run == owner.Run, c.Run == "" && c.knownTo(&owner.claim):
		return same
	case c.Run == "":
		return unverified
	}
	theirs, ours := position.ParseHistory(owner.gtids), position.ParseHistory(c.GTIDs)
	newAddress := !c.knownTo(&owner.claim)
	switch {
	case c.Server != owner.Server && len(theirs) > 0 && !ours.Shares(theirs):
		return unrelated
	case newAddress && (!c.Replicated || len(theirs) == 0):
		return copied
	case newAddress && !ours.Covers(theirs):
		return detached
	case c.Server != owner.Server && !c.acceptedBefore && !c.Replicated && !ours.Covers(theirs):
		return copied // one address, such as mysql:3306, can lead each deployment to a server of its own
	case !silent:
		return rival
	}
	return successor
}

var reasons = map[verdict]string{
	rival:         "is another server, or a restarted one, while the first is still in use",
	unverified:    "is at an address that has not been seen to lead there",
	otherDatabase: "is another database",
	otherSales:    "has its sales in another database",
	unrelated:     "is on an unrelated server",
	copied:        "looks like a copy: it is another server, with no sign of having replicated the first",
	detached:      "is a replica that lacks the last transactions: a copy, or a failover that lost commits",
}

// refusal is nil for a verdict that accepts. The place is where the owner's record was found.
func (v verdict) refusal(name, place string, owner *record, c claimant) *health.Problem {
	if v.accepted() {
		return nil
	}
	problem := &health.Problem{
		Cause: fmt.Sprintf("the name %q in %s belongs to database %s at %s, and database %s at %s %s",
			name, place, owner.Database, owner.Addresses[len(owner.Addresses)-1], c.database, c.addresses[0], reasons[v]),
		Fix: "give this deployment a `name` of its own; or, if this database replaces the other for good, " +
			"stop the other's processes and run: freshet claim",
		Passing: v == rival || v == unverified,
	}
	if v == unverified {
		problem.Fix = "give this deployment a `name` of its own; or, if it is the same database, " +
			"use the same address in mysql.dsn, or start a process that reaches MySQL"
	}
	return problem
}
