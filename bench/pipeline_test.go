package bench

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/go-mysql-org/go-mysql/mysql"
	"github.com/go-mysql-org/go-mysql/replication"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/valyala/fasthttp"

	"freshet/internal/servers"
	"freshet/internal/shop"
	"freshet/internal/testbed"
)

const (
	ordersOnly = "{orders: {kind: list, table: orders, key: user_id, order_by: created_at}}"
	// updateOrder changes the first order of a user.
	updateOrder = "UPDATE orders SET amount = amount + 1 WHERE id = ?"
	backlogRows = 20 * users
	// shards is the default.
	shards = 16
)

// contender is paused while a backlog is written, and while the others work it off.
type contender struct {
	processes []*servers.Process
	// await returns once the backlog is through, and check then requires that it came whole.
	await, check func()
	resume       func()
}

func (c *contender) drain(b *testing.B) measure {
	defer func() { c.check(); c.resume = servers.Suspend(c.processes...) }()
	return measured(b, c.processes[0], func() float64 {
		began := time.Now()
		c.resume()
		c.await()
		return backlogRows / time.Since(began).Seconds()
	})
}

func poll(b testing.TB, done func() bool) {
	for began := time.Now(); !done(); time.Sleep(10 * time.Millisecond) {
		require.Less(b, time.Since(began), 2*time.Minute)
	}
}

func whole(n *testbed.Node) {
	require.Zero(n.T, n.Metric("freshet_inexact_changes_total")+n.Metric("freshet_view_resets_total"))
}

func toKafka(bed *testbed.Bed) *contender {
	n, client := bed.With("name", "log").Spawn("run", "--roles", "ingest").Ready(), bed.KafkaClient()
	topic, rows := fmt.Sprint("log.frames-", shards), 0.0
	await := func() {
		executed := []byte(`"gtids":"` + bed.Value("SELECT @@global.gtid_executed") + `"`)
		for shard := range int32(shards) {
			poll(bed.T, func() bool { return bytes.Contains(lastRecord(client, topic, shard), executed) })
		}
	}
	await()
	return &contender{processes: []*servers.Process{n.Process}, await: await, check: func() {
		rows += backlogRows
		require.InDelta(bed.T, rows, n.Metric("freshet_binlog_rows_total"), 0)
		whole(n)
	}}
}

// lastRecord asks the broker directly, since a new consumer would add a tenth of a second to the time.
func lastRecord(client sarama.Client, topic string, partition int32) []byte {
	end, err := client.GetOffset(topic, partition, sarama.OffsetNewest)
	broker, leaderErr := client.Leader(topic, partition)
	if err != nil || leaderErr != nil {
		return nil
	}
	request := &sarama.FetchRequest{Version: 4, MaxBytes: 2 << 20}
	request.AddBlock(topic, partition, end-1, 1, -1) // a broker gives at least one record
	reply, err := broker.Fetch(request)
	if err != nil || len(reply.GetBlock(topic, partition).RecordsSet) == 0 {
		return nil
	}
	return reply.GetBlock(topic, partition).RecordsSet[0].RecordBatch.Records[0].Value
}

func toRedis(bed *testbed.Bed) *contender {
	n := bed.Spawn("run").Ready()
	cacheAll(n)
	return &contender{processes: []*servers.Process{n.Process}, await: bed.Sync, check: func() {
		whole(n)
		require.True(bed.T, readAll(n), "every list is still a hit")
		n.Right("orders/7?consistency=strong", "SELECT * FROM orders WHERE user_id = 7 ORDER BY created_at DESC, id DESC")
	}}
}

func debeziumToKafka(bed *testbed.Bed) *contender {
	process, topic := startDebezium(bed, forThroughput)
	client, rows, end := bed.KafkaClient(), int64(0), int64(0)
	return &contender{processes: []*servers.Process{process}, check: func() { require.Equal(bed.T, rows, end) }, await: func() {
		rows += backlogRows
		poll(bed.T, func() bool { end, _ = client.GetOffset(topic, 0, sarama.OffsetNewest); return end >= rows })
	}}
}

// decodeAlone is the ceiling: go-mysql reading the backlog, and nothing done with it.
func decodeAlone(b *testing.B, bed *testbed.Bed, after string) measure {
	set, err := mysql.ParseMysqlGTIDSet(after)
	require.NoError(b, err)
	syncer := replication.NewBinlogSyncer(replication.BinlogSyncerConfig{
		ServerID: 99, Flavor: "mysql", Host: bed.MySQL.Addr, User: "root", Logger: slog.New(slog.DiscardHandler),
	})
	defer syncer.Close()
	began := time.Now()
	events, err := syncer.StartSyncGTID(set)
	require.NoError(b, err)
	for rows := 0; rows < backlogRows; {
		event, err := events.GetEvent(b.Context())
		if err != nil {
			b.Fatal(err)
		}
		if changed, ok := event.Event.(*replication.RowsEvent); ok {
			rows += len(changed.Rows) / 2
		}
	}
	return measure{figure: backlogRows / time.Since(began).Seconds()}
}

// BenchmarkDrain has each contender work off the same backlogs of updates.
func BenchmarkDrain(b *testing.B) {
	bed := newShop(b, shop.Size{Users: users, OrdersEach: backlogRows / users, Merchants: 100}, testbed.WithKafka)
	bed.Settings["views"] = ordersOnly
	bed.Exec(fmt.Sprintf(`CREATE PROCEDURE backlog(size INT) BEGIN DECLARE n INT DEFAULT 0; WHILE n < %d DO
		UPDATE orders SET amount = amount + 1 WHERE id BETWEEN n + 1 AND n + size; SET n = n + size; END WHILE; END`, backlogRows))
	alone := bed.With("name", "embedded")
	delete(alone.Settings, "kafka")
	contenders := []*contender{debeziumToKafka(bed), toKafka(bed), toRedis(bed), toRedis(alone)}
	for _, c := range contenders {
		c.resume = servers.Suspend(c.processes...)
	}
	round := func(b *testing.B, size int) (results []measure) {
		bed.Exec("FLUSH BINARY LOGS") // so that none must search a long file
		before := bed.Value("SELECT @@global.gtid_executed")
		bed.Exec("CALL backlog(?)", size)
		for _, c := range contenders {
			results = append(results, c.drain(b))
		}
		return append(results, decodeAlone(b, bed, before))
	}
	round(b, 1) // warms up both Java processes
	round(b, 1000)
	for _, size := range []int{1, 1000} {
		b.Run(fmt.Sprint(size), func(b *testing.B) {
			shape := fmt.Sprintf(", %d-row transactions", size)
			log, lists := compare("Binlog to Kafka"+shape, "Debezium", "rows/s", 5),
				compare("Into cached lists"+shape, "Debezium", "rows/s", 2)
			embedded, ceiling := compare("Into cached lists without Kafka"+shape, "Debezium", "rows/s", 0),
				compare("Binlog to Kafka"+shape, "decoding alone", "rows/s", 0)
			for range runs {
				results := round(b, size)
				log.add(results[1], results[0])
				lists.add(results[2], results[0])
				embedded.add(results[3], results[0])
				ceiling.add(results[1], results[4])
			}
		})
	}
}

// probe times from sending an UPDATE until await has seen it, beside 1,000 other commits a second.
func probe(b *testing.B, bed *testbed.Bed, await func(mark []byte)) (p50, p99 measure) {
	defer writeSteadily(bed, updateOrder, "")()
	var took []float64
	for number := range 1200 {
		mark, began := fmt.Sprint("probe ", time.Now().UnixNano()), time.Now()
		_, err := bed.DB.ExecContext(b.Context(), "UPDATE orders SET note = ? WHERE id = ?", mark, 5*users)
		require.NoError(b, err)
		if await([]byte(mark)); number >= 200 { // the first ones meet what a pause left behind
			took = append(took, time.Since(began).Seconds()*1000)
		}
		time.Sleep(time.Until(began.Add(4 * time.Millisecond)))
	}
	return measure{figure: percentile(took, 0.5)}, measure{figure: percentile(took, 0.99)}
}

// BenchmarkLatency times a commit until a hit shows it, and until Debezium's consumer has it.
func BenchmarkLatency(b *testing.B) {
	bed := newShop(b, shop.Size{Users: users, OrdersEach: 5, Merchants: 100}, testbed.WithKafka)
	bed.Settings["views"] = ordersOnly
	alone := bed.With("name", "embedded-latency")
	delete(alone.Settings, "kafka")
	visible := func(n *testbed.Node) func() (p50, p99 measure) {
		cacheAll(n.Ready())
		resume, client := servers.Suspend(n.Process), &fasthttp.HostClient{Addr: strings.TrimPrefix(n.API, "http://")}
		return func() (p50, p99 measure) {
			resume()
			defer func() { resume = servers.Suspend(n.Process) }()
			n.Ready().Sync()
			return probe(b, bed, func(mark []byte) {
				for body, began := []byte{}, time.Now(); !bytes.Contains(body, mark); {
					time.Sleep(100 * time.Microsecond)
					_, body, _ = client.Get(body, fmt.Sprint(n.API, "/v1/views/orders/", users, "?limit=1"))
					require.Less(b, time.Since(began), time.Minute)
				}
			})
		}
	}
	withKafka, embedded := visible(bed.Spawn("run")), visible(alone.Spawn("run"))

	process, topic := startDebezium(bed, forLatency)
	bed.Exec(updateOrder, 1)
	consumer, err := sarama.NewConsumerFromClient(bed.KafkaClient())
	require.NoError(b, err)
	var records sarama.PartitionConsumer
	testbed.Eventually(b, func() error { records, err = consumer.ConsumePartition(topic, 0, sarama.OffsetNewest); return err })
	defer records.AsyncClose()
	consumed := func() (p50, p99 measure) {
		defer func() { servers.Suspend(process) }()
		return probe(b, bed, func(mark []byte) {
			for record := range records.Messages() {
				if bytes.Contains(record.Value, mark) {
					return
				}
			}
		})
	}
	resume := servers.Suspend(process)
	rows := []*comparison{
		compare("Commit to visible, p50", "Debezium", "ms", 0), compare("Commit to visible, p99", "Debezium", "ms", 2),
		compare("Commit to visible without Kafka, p50", "Debezium", "ms", 0),
		compare("Commit to visible without Kafka, p99", "Debezium", "ms", 0),
	}
	for run := -3; run < runs; run++ { // Java compiles for a long while
		resume()
		theirMedian, theirTail := consumed()
		median, tail := withKafka()
		if run >= 0 {
			aloneMedian, aloneTail := embedded()
			rows[0].add(median, theirMedian)
			rows[1].add(tail, theirTail)
			rows[2].add(aloneMedian, theirMedian)
			rows[3].add(aloneTail, theirTail)
		}
	}
}

// writeSteadily runs a statement on 1,000 random keys a second. With a stale key, it deletes that from the peer's cache too.
func writeSteadily(bed *testbed.Bed, statement, stale string) (stop func()) {
	const writers, pause = 4, time.Millisecond
	ctx, cancel := context.WithCancel(context.Background())
	var wg sync.WaitGroup
	for writer := range writers {
		wg.Go(func() {
			began, random := time.Now(), testbed.Random(bed.T, uint64(writer))
			for count := 0; ctx.Err() == nil; count++ {
				time.Sleep(time.Until(began.Add(time.Duration(count*writers+writer) * pause)))
				key := 1 + random.IntN(users-1)
				_, err := bed.DB.ExecContext(context.Background(), statement, key)
				if assert.NoError(bed.T, err); stale != "" {
					assert.NoError(bed.T, bed.Redis.Client.Del(context.Background(), bed.Name+":peer:"+fmt.Sprintf(stale, key)).Err())
				}
			}
		})
	}
	return func() { cancel(); wg.Wait() }
}
