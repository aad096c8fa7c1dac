package testbed

import (
	"bytes"
	"io"
	"net"
	"sync"
	"testing"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"
	"github.com/stretchr/testify/require"

	"freshet/internal/servers"
)

// Proxy stands before a server on loopback, to watch what it is sent and to break its links.
type Proxy struct {
	Addr string

	mu     sync.Mutex
	target string
	links  map[*link]bool
	frozen bool
	counts map[string]int
	// cutAfter counts down the bytes that the server may still send; zero is no limit.
	cutAfter int
	// loseReply, once a client has sent it, makes the reply vanish with its link.
	loseReply []byte
	rewrite   func(event []byte)
	hold      *hold
	latency   time.Duration
}

type link struct {
	client, server          net.Conn
	frozen, losing, dumping bool
	hold                    *hold
}

// hold delays the next request that has a text, or its reply.
type hold struct {
	text           []byte
	reply          bool
	held, released chan struct{}
}

// loadOfRows is how the SELECTs that read a view's rows begin.
const loadOfRows = ";(SELECT "

// NewProxy forwards to a server until the test ends.
func NewProxy(t testing.TB, target string) *Proxy {
	addr, err := servers.FreeAddr()
	require.NoError(t, err)
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", addr)
	require.NoError(t, err)
	p := &Proxy{Addr: addr, target: target, links: map[*link]bool{}, counts: map[string]int{loadOfRows: 0}}
	t.Cleanup(func() { _ = listener.Close(); p.Cut() })
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			go p.connect(client)
		}
	}()
	return p
}

func (p *Proxy) connect(client net.Conn) {
	p.mu.Lock()
	defer p.mu.Unlock()
	server, err := net.Dial("tcp", p.target)
	if err != nil {
		_ = client.Close()
		return
	}
	l := &link{client: client, server: server, frozen: p.frozen}
	p.links[l] = true
	go p.forward(l, client, server)
	go p.forward(l, server, client)
}

func (p *Proxy) forward(l *link, from, to net.Conn) {
	for buffer := make([]byte, 64<<10); ; {
		count, err := from.Read(buffer)
		pass, cut := p.inspect(l, from == l.client, buffer[:count])
		p.delay(l, from == l.client, buffer[:count])
		if rewrite := p.rewriter(l, from); rewrite != nil && err == nil {
			err = forwardEvents(io.MultiReader(bytes.NewReader(buffer[:count]), from), to, rewrite)
		} else if pass && err == nil {
			_, err = to.Write(buffer[:count])
		}
		if err != nil && !pass && from == l.server { // a frozen link tells its client nothing
			return
		}
		if err != nil || cut {
			p.mu.Lock()
			p.drop(l)
			p.mu.Unlock()
			return
		}
	}
}

func (p *Proxy) inspect(l *link, fromClient bool, data []byte) (pass, cut bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case l.frozen:
		return false, false
	case fromClient:
		l.dumping = l.dumping || len(data) > 4 && data[3] == 0 &&
			(data[4] == mysql.COM_BINLOG_DUMP || data[4] == mysql.COM_BINLOG_DUMP_GTID)
		for text := range p.counts {
			p.counts[text] += bytes.Count(data, []byte(text))
		}
		if p.loseReply != nil && bytes.Contains(data, p.loseReply) {
			l.losing, p.loseReply = true, nil
		}
	case l.losing:
		return false, true
	case p.cutAfter > 0:
		p.cutAfter = max(0, p.cutAfter-len(data))
		return true, p.cutAfter == 0
	}
	return true, false
}

func (p *Proxy) delay(l *link, fromClient bool, data []byte) {
	var h *hold
	var latency time.Duration
	p.locked(func() {
		latency = p.latency
		if fromClient && p.hold != nil && bytes.Contains(data, p.hold.text) {
			l.hold, p.hold = p.hold, nil
		}
		if l.hold != nil && l.hold.reply != fromClient {
			h, l.hold = l.hold, nil
		}
	})
	if h != nil {
		close(h.held)
		<-h.released
	}
	if fromClient && latency > 0 {
		<-time.After(latency)
	}
}

// SetLatency adds to each round trip, as if the server were further away.
func (p *Proxy) SetLatency(latency time.Duration) { p.locked(func() { p.latency = latency }) }

// HoldRequest keeps back the next request that has the text. It is delivered on release, even if its client has gone.
func (p *Proxy) HoldRequest(text string) (held <-chan struct{}, release func()) {
	return p.holdNext(text, false)
}

// HoldLoad keeps back the rows of the next load, after MySQL has read them.
func (p *Proxy) HoldLoad() (held <-chan struct{}, release func()) {
	return p.holdNext(loadOfRows, true)
}

func (p *Proxy) holdNext(text string, reply bool) (held <-chan struct{}, release func()) {
	h := &hold{[]byte(text), reply, make(chan struct{}), make(chan struct{})}
	p.locked(func() { p.hold = h })
	return h.held, sync.OnceFunc(func() { close(h.released) })
}

func (p *Proxy) drop(l *link) {
	_, _ = l.client.Close(), l.server.Close()
	delete(p.links, l)
}

func (p *Proxy) locked(change func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	change()
}

// Selects counts the loads of rows that MySQL has been sent.
func (p *Proxy) Selects() (count int) {
	p.locked(func() { count = p.counts[loadOfRows] })
	return count
}

// Count counts how often clients send a text from now on.
func (p *Proxy) Count(text string) func() int {
	p.locked(func() { p.counts[text] = 0 })
	return func() (count int) {
		p.locked(func() { count = p.counts[text] })
		return count
	}
}

// Cut closes every link.
func (p *Proxy) Cut() {
	p.locked(func() {
		for l := range p.links {
			p.drop(l)
		}
	})
}

// CutAfter closes the link on which the server sends its next so many bytes, and reports when it has.
func (p *Proxy) CutAfter(bytes int) (done func() bool) {
	p.locked(func() { p.cutAfter = bytes })
	return func() (cut bool) {
		p.locked(func() { cut = p.cutAfter == 0 })
		return cut
	}
}

// LoseReply delivers the next request that holds the text, and closes its link in place of the reply.
func (p *Proxy) LoseReply(text string) (done func() bool) {
	p.locked(func() { p.loseReply = []byte(text) })
	return func() (lost bool) {
		p.locked(func() { lost = p.loseReply == nil })
		return lost
	}
}

// Freeze keeps links open, old and new, but forwards nothing. After thaw only new links work.
func (p *Proxy) Freeze() (thaw func()) {
	p.locked(func() {
		p.frozen = true
		for l := range p.links {
			l.frozen = true
		}
	})
	return func() { p.locked(func() { p.frozen = false }) }
}

// Retarget sends new links to another server, and leaves the old ones as they are.
func (p *Proxy) Retarget(target string) { p.locked(func() { p.target = target }) }

// RewriteEvents lets a test change binlog events in place. It leaves their checksums as they were.
func (p *Proxy) RewriteEvents(rewrite func(event []byte)) { p.locked(func() { p.rewrite = rewrite }) }

func (p *Proxy) rewriter(l *link, from net.Conn) (rewrite func([]byte)) {
	p.locked(func() {
		if l.dumping && from == l.server {
			rewrite = p.rewrite
		}
	})
	return rewrite
}

func forwardEvents(from io.Reader, to io.Writer, rewrite func([]byte)) error {
	for {
		packet := make([]byte, 4)
		if _, err := io.ReadFull(from, packet); err != nil {
			return err
		}
		packet = append(packet, make([]byte, mysql.FixedLengthInt(packet[:3]))...)
		if _, err := io.ReadFull(from, packet[4:]); err != nil {
			return err
		}
		if packet[4] == mysql.OK_HEADER {
			rewrite(packet[5:])
		}
		if _, err := to.Write(packet); err != nil {
			return err
		}
	}
}
