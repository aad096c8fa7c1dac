package chaos

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/cespare/xxhash/v2"
	"github.com/tidwall/gjson"
	"github.com/valyala/fasthttp"
	"golang.org/x/time/rate"

	"freshet/internal/health"
	"freshet/internal/testbed"
)

const (
	maxStaleness = 2 * time.Second
	readsAtOnce  = 20
)

// promise is what a read is held to.
type promise int

const (
	bounded promise = iota
	token
	strong
	promises
)

var promiseNames = [promises]string{"default", "token", "strong"}

// tally counts the reads of one design.
type tally struct {
	answered, wrong [promises]atomic.Int64
	hits, refused   atomic.Int64
}

func sum(counts *[promises]atomic.Int64) (all int64) {
	for i := range counts {
		all += counts[i].Load()
	}
	return all
}

// link is one reader's connection to an API.
type link struct {
	name, addr string
	tally      *tally
	conn       net.Conn
	replies    *bufio.Reader
	reply      fasthttp.Response
}

func (l *link) send(requests []byte) (err error) {
	if l.conn == nil {
		if l.conn, err = net.Dial("tcp", l.addr); err != nil {
			return err
		}
		l.replies = bufio.NewReaderSize(l.conn, 32<<10)
	}
	_ = l.conn.SetDeadline(time.Now().Add(15 * time.Second))
	_, err = l.conn.Write(requests)
	return err
}

func (l *link) close() {
	if l.conn != nil {
		_ = l.conn.Close()
		l.conn = nil
	}
}

// question is a read. After gives a token read its token.
type question struct {
	page  page
	key   int
	held  promise
	after answer
}

func (q question) path() string {
	return paths[q.page][0] + strconv.Itoa(q.key) + paths[q.page][1] +
		[promises]string{token: "&token=", strong: "&consistency=strong"}[q.held] + q.after.token
}

// answer is what a read saw, for the next read to be held to.
type answer struct {
	sighting
	key   int
	token string
}

// read sends the requests together, and then records and judges each reply. It returns the last.
func (r *run) read(from *link, questions ...question) (got answer, ok bool) {
	var requests []byte
	for _, q := range questions {
		requests = append(append(append(requests, "GET /v1/views/"...), q.path()...), " HTTP/1.1\r\nHost: chaos\r\n\r\n"...)
	}
	began := r.now()
	err := from.send(requests)
	for _, q := range questions {
		if err == nil {
			err = from.reply.Read(from.replies)
		}
		if ok = err == nil && from.reply.StatusCode() != fasthttp.StatusServiceUnavailable; ok {
			got = r.judgeReply(from, q, began)
		} else {
			from.tally.refused.Add(1)
		}
	}
	if err != nil {
		from.close()
	}
	return got, ok
}

func (r *run) judgeReply(from *link, q question, began time.Duration) (got answer) {
	oldest, currentAt := 0, began-maxStaleness
	switch q.held {
	case strong:
		currentAt = began
	case token: // every commit acknowledged before the token's was sent lies before it
		if currentAt = max(currentAt, q.after.sent); q.after.key == q.key {
			oldest = q.after.number
		}
	}
	rows, _, _ := bytes.Cut(from.reply.Body(), []byte(`,"next":`))
	status, hash := from.reply.Header.Peek("Cache-Status"), xxhash.Sum64(rows)
	r.record("read\t%d\t%d\t%s\t%s\t%x\n", began, r.now(), from.name, q.path(), hash)
	if from.tally.answered[q.held].Add(1); bytes.Contains(status, []byte("hit")) {
		from.tally.hits.Add(1)
	}
	seen, found := r.histories[q.key].find(q.page, hash, oldest, currentAt)
	if !found && from.tally.wrong[q.held].Add(1) <= 5 && from.tally == &r.freshet {
		_, existed := r.histories[q.key].find(q.page, hash, 0, 0)
		r.t.Errorf("at %v, during %s, %s answered %s wrongly (%s; the rows once existed: %v): %s", began, *r.fault.Load(), from.name,
			q.path(), status, existed, from.reply.Body())
	}
	if q.held == strong {
		got = answer{seen, q.key, gjson.GetBytes(from.reply.Body(), "token").Str}
	}
	return got
}

func (r *run) links() [2]*link {
	return [2]*link{
		{name: "veteran", addr: strings.TrimPrefix(r.veteran.API, "http://"), tally: &r.freshet},
		{name: "api", addr: strings.TrimPrefix(r.api.API, "http://"), tally: &r.freshet},
	}
}

func anyPage(random *rand.Rand) page {
	switch roll := random.IntN(1000); {
	case roll < 2:
		return pastWindow
	case roll < 70:
		return grouped
	case roll < 100:
		return summed
	}
	return newest
}

// readByDefault makes default reads, of the pages that choose gives.
func (r *run) readByDefault(ctx context.Context, from *link, random *rand.Rand, pace *rate.Limiter, choose func(*rand.Rand) page) {
	defer from.close()
	for questions := make([]question, readsAtOnce); pace.WaitN(ctx, readsAtOnce) == nil; {
		for i := range questions {
			questions[i] = question{page: choose(random), key: skewed(random, keys)}
		}
		if _, ok := r.read(from, questions...); !ok {
			_ = health.Pause(ctx, 50*time.Millisecond)
		}
	}
}

// readStrongly takes each token to the other process, which may be further behind.
func (r *run) readStrongly(ctx context.Context, own, other *link, random *rand.Rand) {
	defer own.close()
	defer other.close()
	for health.Pause(ctx, 40*time.Millisecond) == nil {
		p, key := anyPage(random), skewed(random, keys)
		if first, ok := r.read(own, question{page: p, key: key, held: strong}); ok {
			r.read(other, question{p, key, token, first}, question{p, skewed(random, keys), token, first})
		}
	}
}

// Probes are keys past the others, enough to lie on every shard.
const probes = 64

// hitsAreBack succeeds if, on each API process, a new write shows in cached lists of every shard within a second, and with no load.
func (r *run) hitsAreBack() error {
	var probeKeys, rows []string
	for key := keys; key < keys+probes; key++ {
		probeKeys, rows = append(probeKeys, strconv.Itoa(key)), append(rows, fmt.Sprintf("(%d, %d, 0, @v)", 100*key, key))
	}
	for _, n := range []*testbed.Node{r.veteran, r.api} {
		ask := func(query string) (testbed.Reply, error) {
			return n.Try("POST", n.API+"/v1/views/list/batch"+query, `{"keys":[`+strings.Join(probeKeys, ",")+`]}`)
		}
		if reply, err := ask(""); !reply.Hit() {
			return errors.Join(err, fmt.Errorf("%s answers %d, %s", n.API, reply.Status, reply.Cache()))
		}
		version, deadline := r.probed.Add(1), time.Now().Add(time.Second)
		if _, err := r.bed.DB.ExecContext(r.t.Context(),
			fmt.Sprintf("SET @v = %d; REPLACE INTO items (%s) VALUES %s", version, itemColumns, strings.Join(rows, ","))); err != nil {
			return err
		}
		for shown, query := false, "?consistency=strong"; !shown; query = "" {
			reply, err := ask(query)
			current := strings.Count(reply.Body, fmt.Sprintf(`"version":%d}`, version)) == probes
			switch shown = current && reply.Hit(); {
			case err != nil:
				return err
			case reply.Status == fasthttp.StatusOK && query != "" && !current:
				r.t.Fatalf("after %s, a strong read lacks version %d: %s", *r.fault.Load(), version, reply.Body)
			case !shown && time.Now().After(deadline), !reply.Hit() && (query == "" || reply.Cache() != "fwd=request"):
				return fmt.Errorf("%s answers %d, %s: %.100s", n.API, reply.Status, reply.Cache(), reply.Body)
			case !shown:
				_ = health.Pause(r.t.Context(), 20*time.Millisecond)
			}
		}
	}
	return nil
}
