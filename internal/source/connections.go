package source

import (
	"database/sql"
	"database/sql/driver"
	"strconv"
	"sync"
	"time"
)

const (
	// A deployment takes this part of the connections that the server allows.
	partOfServer = 4
	// idleConnectionLasts gives the server its connections back soon after a burst of loads.
	idleConnectionLasts = 3 * time.Second

	primaryConnections = 2
	// A process has one connection for definitions and collations in each so many of the budget, up to a limit.
	budgetForEachHelper, mostHelpers = 16, 4
)

// readAllowance is two columns of a SELECT. The session's max_user_connections is the account's own limit, if it has one.
const readAllowance = "@@max_connections, @@max_user_connections"

// connections keeps each kind of work to connections of its own, so that all are bounded and none waits for another kind.
type connections struct {
	// position is read several times a second, and must not queue behind loads.
	position *sql.DB
	// helper reads definitions and weighs text.
	helper *sql.DB
	loads  *sql.DB
	// fresh keeps no connection, so it always reaches whichever server has the address now.
	fresh *sql.DB

	mu sync.Mutex
	// budget is zero until the server has been asked.
	budget    int
	loadLimit int
}

func openConnections(connector driver.Connector) *connections {
	c := &connections{
		position: sql.OpenDB(connector), helper: sql.OpenDB(connector), loads: sql.OpenDB(connector), fresh: sql.OpenDB(connector),
		loadLimit: 1,
	}
	c.fresh.SetMaxIdleConns(0)
	c.helper.SetConnMaxIdleTime(idleConnectionLasts)
	c.loads.SetConnMaxIdleTime(idleConnectionLasts)
	c.applyLimits()
	return c
}

func (c *connections) helperLimit() int {
	return min(max(1, c.budget/budgetForEachHelper), mostHelpers)
}

// applyLimits needs the lock.
func (c *connections) applyLimits() {
	for pool, limit := range map[*sql.DB]int{c.position: 1, c.helper: c.helperLimit(), c.loads: c.loadLimit} {
		pool.SetMaxOpenConns(max(1, limit)) // zero would mean no limit
		pool.SetMaxIdleConns(limit)
	}
}

// noteAllowance takes the columns of readAllowance.
func (c *connections) noteAllowance(forServer, forAccount string) {
	allowed, err := strconv.Atoi(forServer)
	if err != nil {
		return
	}
	if own, _ := strconv.Atoi(forAccount); own > 0 {
		allowed = min(allowed, own)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if budget := max(1, allowed/partOfServer); budget != c.budget {
		c.budget = budget
		c.applyLimits()
	}
}

// dropIdle closes the connections that are not in use, since they may lead to a server that is gone.
func (s *Source) dropIdle() {
	c := s.connections
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, pool := range []*sql.DB{c.position, c.helper, c.loads} {
		pool.SetMaxIdleConns(0)
	}
	c.applyLimits()
}

func (c *connections) close() {
	for _, pool := range []*sql.DB{c.position, c.helper, c.loads, c.fresh} {
		_ = pool.Close()
	}
}

// ConnectionBudget returns how many connections all processes together may open, or zero until the position has been read.
// It also returns how many this source needs beside those for loads, scans and the binlog.
func (s *Source) ConnectionBudget() (budget, own int) {
	const forPosition, forIdentity = 1, 1
	c := s.connections
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.budget, forPosition + forIdentity + c.helperLimit()
}

// LimitLoads sets how many connections loads may keep.
func (s *Source) LimitLoads(limit int) {
	c := s.connections
	c.mu.Lock()
	defer c.mu.Unlock()
	if limit != c.loadLimit {
		c.loadLimit = limit
		c.applyLimits()
	}
}
