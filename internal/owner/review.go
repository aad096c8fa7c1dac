package owner

import (
	"cmp"
	"context"
	"time"

	"freshet/internal/health"
)

// review is one look at both records.
type review struct {
	standing
	self claimant
	// text is the claim in Redis, as it is stored.
	text string
	// owner is the record that the process was judged by, or nil if nobody has the name.
	owner *record
	// ousts means that another database has taken the name in Redis since it was emptied.
	ousts bool
}

// review judges the process, and changes nothing outside it.
func (g *Guard) review(ctx context.Context) *review {
	r := &review{self: g.claimant()}
	r.run = r.self.Run
	found, err := g.store.Owner(ctx)
	if err != nil {
		r.redisUnread = health.AsProblem(err)
	}
	if stored := decodeRecord(found.Claim, found.GTIDs, found.Beat); stored != nil {
		stored.follow(g.stored)
		g.stored = stored
	} else if g.stored != nil && err != nil { // the owner may be cut off too, which is not silence
		g.stored.changedAt, g.rivalSince = time.Now(), time.Time{}
	}
	r.text, r.owner = found.Claim, g.stored // an emptied Redis changes no owner
	if g.connects && g.held != nil && g.held.outranks(&g.stored.claim) && r.self.Answering {
		r.owner = g.held
		r.ousts = g.stored.Since != g.held.Since && !judge(g.stored, r.self, true).accepted()
	}

	logged := g.topic.latest()
	r.kafkaUnread = logged.unread
	if g.runs && !g.connects && g.judgeAgreement(r, logged.owner) {
		return r
	}
	if r.owner != nil {
		silence := silentAfter
		if g.held != nil {
			silence = silentAfterSwitch
		}
		r.refusal = g.refuse("Redis", r.owner, r.self, silence)
	}
	if r.refusal == nil && logged.owner != nil && !g.supersedes(r.owner, logged.owner) {
		r.refusal = g.refuse("Kafka", logged.owner, r.self, silentAfter)
	}
	r.owner = cmp.Or(r.owner, logged.owner)
	return r
}

// supersedes reports whether the claim in Redis makes that in Kafka out of date.
func (g *Guard) supersedes(stored, logged *record) bool {
	return stored != nil && (stored.Since == logged.Since || g.topic.accepted.Load() && stored.outranks(&logged.claim))
}

// judgeAgreement is for a projector that cannot ask MySQL. If the records are of its database's name, it only has to
// keep one owner's frames from another's cache. It reports whether it has judged.
func (g *Guard) judgeAgreement(r *review, logged *record) bool {
	if r.owner == nil {
		return false
	}
	logged = cmp.Or(logged, r.owner)
	for _, owner := range []*record{r.owner, logged} {
		if v := judge(owner, r.self, false); v != same && v != unverified {
			return false
		}
	}
	if r.owner.Since != logged.Since && r.owner.Run != logged.Run {
		r.refusal = unverified.refusal(g.name, "Kafka", logged, r.self)
	}
	return true
}

func (g *Guard) refuse(place string, owner *record, self claimant, silence time.Duration) *health.Problem {
	v := judge(owner, self, self.Answering && time.Since(owner.changedAt) > silence)
	refusal := v.refusal(g.name, place, owner, self)
	if v != rival {
		return refusal
	}
	if g.rivalSince.IsZero() {
		g.rivalSince = time.Now()
	}
	if time.Since(g.rivalSince) < patience || !self.Answering {
		return errSwitching
	}
	refusal.Passing = false
	return refusal
}
