package store_test

import (
	"fmt"
	"math/rand/v2"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"freshet/internal/frame"
	"freshet/internal/position"
	"freshet/internal/protocol"
	"freshet/internal/store"
	"freshet/internal/view"
)

// processRules can each leave out one of the protocol's rules, to show that the simulation notices.
type processRules struct{ adoptAnyPage, ignorePageEpoch, adoptAnyFilter, ignoreFilterEpoch bool }

// apiProcess follows the simulation's log at its own pace, and keeps pages and a filter of the list's keys by the protocol's rules.
type apiProcess struct {
	s      *simulation
	rules  processRules
	random *rand.Rand

	follower protocol.Follower
	offset   int
	// mirror is given exactly the follower's frames, so its Lua must reach the same state.
	mirror *store.Store

	pages  map[pageKey]modelPage
	filter *modelFilter

	pagesServed, absencesServed int
}

type pageKey struct{ viewID, keyID string }

type modelPage struct {
	protocol.Copy
	epoch protocol.Epoch
	rows  view.Rows
}

// modelFilter is a Bloom filter with no false positives, which could only hide a mistake.
type modelFilter struct {
	protocol.Copy
	epoch protocol.Epoch
	keys  map[string]bool
}

func newAPIProcess(s *simulation, seed uint64, mirror *store.Store, rules processRules) *apiProcess {
	return &apiProcess{s: s, rules: rules, random: rand.New(rand.NewPCG(seed, 1)), mirror: mirror, pages: map[pageKey]modelPage{}}
}

func (p *apiProcess) oneIn(count int) bool { return p.random.IntN(count) == 0 }

// offer is a read that Redis has answered.
func (p *apiProcess) offer(v *view.View, key int, snapshot store.Snapshot) {
	evidence, shard := snapshot.Evidence(), p.follower.Progress(v.ID)
	page := modelPage{epoch: shard.Epoch, rows: snapshot.Entry.Rows}
	page.Lo, page.Hi = evidence.Span()
	mayAdopt := shard.CanAdopt(position.Token{Timeline: snapshot.Timeline, Position: page.Lo})
	if p.oneIn(4) && (mayAdopt || p.rules.adoptAnyPage && shard.Timeline == snapshot.Timeline) {
		p.pages[pageKey{v.ID, keyOf(key).ID}] = page
	}
}

func (p *apiProcess) step() error {
	if p.offset < len(p.s.log) && p.oneIn(3) {
		if err := p.readFrame(); err != nil {
			return err
		}
	}
	if p.oneIn(5) {
		p.scanKeys()
	}
	return p.check()
}

func (p *apiProcess) readFrame() error {
	next, err := frame.Decode(p.s.log[p.offset])
	require.NoError(p.s.t, err)
	p.offset++
	if p.oneIn(15) { // it is lost
		return nil
	}
	var followedBefore []protocol.Progress
	for _, v := range views {
		followedBefore = append(followedBefore, p.follower.Progress(v.ID))
	}
	mirroredBefore := p.mirroredState()
	p.follower.Advance(next, p.changed)
	_, err = p.mirror.Apply(p.s.t.Context(), 0, next, store.Step{Next: -1})
	require.NoError(p.s.t, err)

	mirrored := p.mirroredState()
	for i, v := range views {
		followed, epoch := p.follower.Progress(v.ID), "e:"+v.ID
		const state = "timeline %v, cursor %v, fresh at %v, followed %v, new epoch %v"
		inGo := fmt.Sprintf(state, followed.Timeline, followed.Cursor, followed.FreshAt.UnixMilli(),
			followed.Epoch != 0, followed.Epoch != followedBefore[i].Epoch)
		inLua := fmt.Sprintf(state, mirrored["timeline"], mirrored["cursor"], mirrored["fresh_at"],
			mirrored[epoch] != "", mirrored[epoch] != mirroredBefore[epoch])
		if inGo != inLua {
			return fmt.Errorf("for %s the follower has %s, and the Lua %s", v.Name, inGo, inLua)
		}
	}
	return nil
}

func (p *apiProcess) mirroredState() map[string]string {
	var state *redis.MapStringStringCmd
	_, err := p.s.redis.Client.Pipelined(p.s.t.Context(), func(pipe redis.Pipeliner) error {
		pipe.Do(p.s.t.Context(), "SELECT", 1)
		state = pipe.HGetAll(p.s.t.Context(), stateKey)
		pipe.Do(p.s.t.Context(), "SELECT", 0)
		return nil
	})
	require.NoError(p.s.t, err)
	return state.Val()
}

func (p *apiProcess) changed(change *frame.Change) {
	delete(p.pages, pageKey{change.View, change.Key})
	if p.filter != nil && change.View == list.ID {
		p.filter.keys[change.Key] = true
	}
}

// scanKeys builds a filter from what MySQL shows, which can be behind what the follower has read.
func (p *apiProcess) scanKeys() {
	source, shard := p.s.source(), p.follower.Progress(list.ID)
	at := position.Position(source.visible)
	mayAdopt := shard.CanAdopt(position.Token{Timeline: source.id, Position: at})
	if !mayAdopt && (!p.rules.adoptAnyFilter || shard.Timeline != source.id) {
		return
	}
	p.filter = &modelFilter{Hi: at, epoch: shard.Epoch, keys: map[string]bool{}}
	for key := range modelKeys {
		p.filter.keys[keyOf(key).ID] = len(source.rows(list, key, source.visible)) > 0
	}
}

func (p *apiProcess) check() error {
	for key := range modelKeys {
		for _, v := range views {
			if err := p.checkPage(v, key); err != nil {
				return err
			}
		}
		if err := p.checkFilter(key); err != nil {
			return err
		}
	}
	return nil
}

func (p *apiProcess) checkPage(v *view.View, key int) error {
	page, kept := p.pages[pageKey{v.ID, keyOf(key).ID}]
	shard := p.follower.Progress(v.ID)
	if p.rules.ignorePageEpoch && shard.Cursor >= page.Hi {
		page.epoch = shard.Epoch
	}
	evidence := shard.Evidence(page.Copy, page.epoch)
	if !kept || !mayAnswer(evidence) {
		return nil
	}
	p.pagesServed++
	return p.s.judge("the page", v, key, page.rows, evidence)
}

func (p *apiProcess) checkFilter(key int) error {
	if p.filter == nil || p.filter.keys[keyOf(key).ID] {
		return nil
	}
	shard, epoch := p.follower.Progress(list.ID), p.filter.epoch
	if p.rules.ignoreFilterEpoch && shard.Cursor >= p.filter.Hi {
		epoch = shard.Epoch
	}
	evidence := shard.Evidence(p.filter.Copy, epoch)
	if !mayAnswer(evidence) {
		return nil
	}
	p.absencesServed++
	return p.s.judge("the filter", list, key, view.Rows{Complete: true}, evidence)
}
