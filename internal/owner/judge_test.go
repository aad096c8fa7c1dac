package owner

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"freshet/internal/source"
)

func TestJudge(t *testing.T) {
	const known, fresh = "db:3306", "other:3306"
	at := func(address, server, gtids string, replicated bool) claimant {
		origin := source.Origin{Server: server, Run: server + "/2", GTIDs: gtids, Replicated: replicated}
		return claimant{database: "shop", addresses: []string{address}, Origin: origin}
	}
	running := func(c claimant) claimant {
		c.acceptedBefore = true
		return c
	}
	owners := source.Origin{Server: "a", Run: "a/1"}
	for name, c := range map[string]struct {
		gtids         string
		claimant      claimant
		alive, silent verdict
	}{
		"the same run by another name": {"a:1-9", claimant{database: "shop", addresses: []string{fresh}, Origin: owners}, same, same},
		"another database": {
			"a:1-9", claimant{database: "test", addresses: []string{known}, Origin: owners}, otherDatabase, otherDatabase,
		},
		"sales elsewhere": {
			"a:1-9", claimant{database: "shop", salesDatabase: "test", Origin: owners}, otherSales, otherSales,
		},
		"no MySQL, known address": {"a:1-9", claimant{database: "shop", addresses: []string{known}}, same, same},
		"no MySQL, new address":   {"a:1-9", claimant{database: "shop", addresses: []string{fresh}}, unverified, unverified},

		"a restart":                         {"a:1-9", at(known, "a", "a:1-8", false), rival, successor},
		"a restart with no history":         {"a:1-9", at(known, "a", "", false), rival, successor},
		"a failover that lost commits":      {"a:1-9", at(known, "b", "a:1-7,\nb:1", true), rival, successor},
		"a failover to a new address":       {"a:1-9:tag:1-2", at(fresh, "b", "a:1-9:tag:1-2,\nb:1", true), rival, successor},
		"a tagged transaction is lost":      {"a:1-9:tag:1-2", at(fresh, "b", "a:1-9:tag:1", true), detached, detached},
		"a replica cut loose":               {"a:1-9", at(fresh, "b", "a:1-7,b:1-99", true), detached, detached},
		"a restored dump":                   {"a:1-9", at(fresh, "b", "a:1-9", false), copied, copied},
		"a copy of the files":               {"a:1-9", at(fresh, "a", "a:1-12", false), copied, copied},
		"a copy behind the same address":    {"a:1-9", at(known, "b", "a:1-7,b:1-4", false), copied, copied},
		"a restore under a running process": {"a:1-9", running(at(known, "b", "a:1-7", false)), rival, successor},
		"a stranger at the address":         {"a:1-9", at(known, "b", "b:1-99", true), unrelated, unrelated},
		"a replica of who knows what":       {"", at(fresh, "b", "c:1-9", true), copied, copied},
		"MariaDB, failed over":              {"0-1-9,", at(fresh, "2/b/3306", "0-1-9,0-2-11,0-1-9", true), rival, successor},
		"MariaDB, own numbers run on":       {"0-1-9,", at(fresh, "2/b/3306", "0-1-7,0-2-99,0-1-7", true), detached, detached},
		"MariaDB, same domain, unknown":     {"0-1-9,", at(known, "2/b/3306", "0-2-99,", false), unrelated, unrelated},
	} {
		owner := &record{Database: "shop", SalesDatabase: "shop", Server: "a", Run: "a/1", Addresses: []string{known}, gtids: c.gtids}
		assert.Equal(t, c.alive, judge(owner, c.claimant, false), name)
		assert.Equal(t, c.silent, judge(owner, c.claimant, true), name)
	}
}

func TestExactlyOneOfTwoClaimsWins(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	draw := func() *claim {
		return &claim{Since: random.Int64N(4), Moves: random.IntN(3), Forced: random.IntN(2) == 0}
	}
	for range 1000 {
		a, b := draw(), draw()
		if a.Since != b.Since || a.Moves != b.Moves {
			require.NotEqual(t, a.outranks(b), b.outranks(a), "%+v and %+v", a, b)
		}
	}
	assert.True(t, (&claim{Since: 1}).outranks(&claim{Since: 2}))
	assert.True(t, (&claim{Since: 2, Forced: true}).outranks(&claim{Since: 1, Forced: true}))
}

func TestAClaimKeepsItsAgeAndFewAddresses(t *testing.T) {
	var last *record
	var since int64
	for i := range 100 {
		c := claimant{database: "shop", addresses: []string{fmt.Sprint("host", i)}, Run: fmt.Sprint(i / 10)}
		last = decodeRecord(c.succeed(last).encode(), "", 0)
		if i == 0 {
			since = last.Since
		}
		require.True(t, c.knownTo(&last.claim))
	}
	assert.Len(t, last.Addresses, keptAddresses)
	assert.Equal(t, since, last.Since)
	assert.Equal(t, 9, last.Moves)
}
