package test

import (
	"bytes"
	"encoding/binary"
	"sync/atomic"
	"testing"

	"github.com/go-mysql-org/go-mysql/replication"
	"github.com/stretchr/testify/assert"
)

func TestDamagedEventIsNotApplied(t *testing.T) {
	b := hazardBed(t)
	b.Door.RewriteEvents(func(event []byte) {
		if at := bytes.Index(event, []byte("as written")); at >= 0 {
			copy(event[at:], "as damaged")
		}
	})
	n := b.Start()
	cacheAll(n)
	b.Exec("UPDATE t SET body = 'as written'")
	assert.Equal(t, dropsAll, observe(n))
	assert.Contains(t, n.Log(), "checksum is wrong")
	stillFollows(n)
}

// TestSyntheticEvents rewrites the binlog on its way, into what other servers and versions send.
func TestSyntheticEvents(t *testing.T) {
	b := hazardBed(t)
	b.Exec("SET GLOBAL binlog_checksum = NONE")
	t.Cleanup(func() { b.Exec("SET GLOBAL binlog_checksum = CRC32") })
	var rewrite atomic.Pointer[func(event []byte)]
	b.Door.RewriteEvents(func(event []byte) {
		if change := rewrite.Load(); change != nil {
			(*change)(event)
		}
	})
	n := b.Start()
	isUpdate := func(event []byte) bool {
		return event[4] == byte(replication.UPDATE_ROWS_EVENTv1) || event[4] == byte(replication.UPDATE_ROWS_EVENTv2)
	}
	updatesBecome := func(kind replication.EventType) func([]byte) {
		return func(event []byte) {
			if isUpdate(event) {
				event[4] = byte(kind)
			}
		}
	}
	offset, ended := uint32(4294967000), false // only the proxy uses these
	for name, c := range map[string]struct {
		rewrite func([]byte)
		effect  effect
	}{
		"MariaDB 11.4's zero offsets": {func(event []byte) { clear(event[13:17]) }, exact},
		"offsets that wrap at 4 GiB":  {func(event []byte) { offset += 100; binary.LittleEndian.PutUint32(event[13:], offset) }, exact},
		"an incident":                 {updatesBecome(replication.INCIDENT_EVENT), dropsAll},
		"an event from the future":    {updatesBecome(99), dropsAll},
		"LOAD DATA as a statement":    {updatesBecome(replication.EXECUTE_LOAD_QUERY_EVENT), dropsAll},
		"rows that cannot be decoded": {func(event []byte) {
			for i := 33; isUpdate(event) && i < len(event); i++ {
				event[i] = 0x10
			}
		}, dropsView},
		"an unknown way to end": {func(event []byte) {
			if event[4] == byte(replication.XID_EVENT) && !ended {
				event[4], ended = byte(replication.IGNORABLE_EVENT), true
			}
		}, dropsKey},
	} {
		cacheAll(n)
		rewrite.Store(&c.rewrite)
		b.Exec("BEGIN; UPDATE t SET v = v + 1 WHERE id = 1; UPDATE t SET v = v + 1 WHERE id = 1; COMMIT; " +
			"INSERT INTO calm SELECT 2 + COUNT(*) FROM calm")
		assert.Equal(t, c.effect, observe(n), name)
		rewrite.Store(nil)
	}
	n.Stop()
	b.Exec("UPDATE t SET v = 2")
	assert.Equal(t, exact, observe(b.Start()))
}
