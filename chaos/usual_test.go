package chaos

import (
	"context"
	"database/sql"
	"errors"
	"log"
	"net/http"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/IBM/sarama"
	"github.com/cenkalti/backoff/v4"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/singleflight"

	"freshet/internal/frame"
	"freshet/internal/servers"
	"freshet/internal/testbed"
)

// The usual design deletes on a change and reloads on a miss, with a TTL. It takes its changes from
// Freshet's topic, as from any change stream, retries until each is deleted, and shares all servers.

const (
	usualRole = "USUAL_ROLE"
	usualTTL  = time.Minute
)

func (r *run) startUsual(role string) *servers.Process {
	contacts, primary := r.bed.Group.Nodes, ""
	if r.bed.Group.Topology == testbed.Sentinel {
		contacts, primary = r.bed.Group.Sentinels, testbed.PrimaryName
	}
	var nodes, brokers []string
	for i := range 3 {
		nodes, brokers = append(nodes, contacts[i].Addr), append(brokers, r.bed.Brokers[i].Addr)
	}
	process, err := servers.NewProcess("usual")
	require.NoError(r.t, err)
	r.t.Cleanup(process.Close)
	process.Env = []string{
		usualRole + "=" + role, "ADDR=" + process.Addr, "REDIS=" + strings.Join(nodes, ","), "PRIMARY=" + primary,
		"BROKERS=" + strings.Join(brokers, ","), "TOPIC=" + r.bed.FramesTopic(), "DSN=" + r.bed.DSN(r.newDoor().Addr),
	}
	self, err := os.Executable()
	require.NoError(r.t, err)
	require.NoError(r.t, process.Launch(r.t.Context(), process.Listening, self))
	return process
}

type usual struct {
	cache   redis.UniversalClient
	db      *sql.DB
	flights singleflight.Group
}

func serveUsual(role string) {
	u := &usual{
		cache: redis.NewUniversalClient(&redis.UniversalOptions{
			Addrs: strings.Split(os.Getenv("REDIS"), ","), MasterName: os.Getenv("PRIMARY"), ContextTimeoutEnabled: true,
		}),
	}
	var err error
	if u.db, err = sql.Open("mysql", os.Getenv("DSN")+"?readTimeout=3s"); err != nil {
		log.Fatal(err)
	}
	u.db.SetConnMaxLifetime(maxStaleness / 2) // follows a switchover within the bound
	if role == "deleter" {
		go u.consume()
	}
	http.HandleFunc("GET /v1/views/list/{key}", u.serve)
	log.Fatal(http.ListenAndServe(os.Getenv("ADDR"), nil))
}

func (u *usual) serve(w http.ResponseWriter, request *http.Request) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	key := request.PathValue("key")
	body, err := u.cache.Get(ctx, "usual:"+key).Result()
	if err == nil {
		w.Header().Set("Cache-Status", "hit")
	} else {
		loaded, err, _ := u.flights.Do(key, func() (any, error) {
			owner, _ := strconv.Atoi(key)
			items, err := selectItems(u.db, "", "items WHERE owner = "+strconv.Itoa(owner))
			body := rowsJSON(items[owner][:min(len(items[owner]), pageRows)])
			if err == nil {
				u.cache.Set(ctx, "usual:"+key, body, usualTTL)
			}
			return body, err
		})
		if body = loaded.(string); err != nil {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	}
	_, _ = w.Write([]byte(body + `,"next":null}`))
}

func (u *usual) consume() {
	settings := sarama.NewConfig()
	// As Freshet's.
	settings.Consumer.Group.Session.Timeout, settings.Consumer.Group.Heartbeat.Interval = 6*time.Second, 500*time.Millisecond
	settings.Consumer.Retry.Backoff, settings.Consumer.Group.Rebalance.Retry.Backoff = 200*time.Millisecond, 200*time.Millisecond
	log.Fatal(backoff.Retry(func() error {
		group, err := sarama.NewConsumerGroup(strings.Split(os.Getenv("BROKERS"), ","), "usual", settings)
		if err != nil {
			return err
		}
		for err == nil {
			err = group.Consume(context.Background(), []string{os.Getenv("TOPIC")}, u)
		}
		return errors.Join(err, group.Close())
	}, backoff.NewConstantBackOff(200*time.Millisecond)))
}

func (*usual) Setup(sarama.ConsumerGroupSession) error { return nil }

func (*usual) Cleanup(sarama.ConsumerGroupSession) error { return nil }

func (u *usual) ConsumeClaim(session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	ctx := session.Context()
	for message := range claim.Messages() {
		f, err := frame.Decode(message.Value)
		if err == nil {
			err = backoff.Retry(func() error { return u.forget(ctx, f) },
				backoff.WithContext(backoff.NewConstantBackOff(100*time.Millisecond), ctx))
		}
		if err != nil {
			return err
		}
		session.MarkMessage(message, "")
	}
	return nil
}

func (u *usual) forget(ctx context.Context, f *frame.Frame) error {
	pipeline := u.cache.Pipeline()
	for _, change := range f.Changes {
		if strings.HasPrefix(change.View, "list@") {
			pipeline.Del(ctx, "usual:"+change.Key)
		}
	}
	for key := 0; len(f.Resets) > 0 && key < keys; key++ { // it even notices DDL
		pipeline.Del(ctx, "usual:"+strconv.Itoa(key))
	}
	_, err := pipeline.Exec(ctx)
	return err
}
