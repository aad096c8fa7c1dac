package framelog

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/IBM/sarama"
	"github.com/cenkalti/backoff/v4"

	"freshet/internal/config"
	"freshet/internal/health"
)

// Part is Kafka's name on the health board.
const Part = "kafka"

const (
	maxRecordBytes = 1 << 20
	networkTimeout = 10 * time.Second
)

// Kafka keeps each shard in one partition.
type Kafka struct {
	config                                *config.Kafka
	frames, snapshots, deadLetters, group string
	shards                                int
	heartbeat                             time.Duration
	handover                              handover

	mu       sync.Mutex
	producer sarama.SyncProducerContext
}

// NewKafka connects to nothing yet. The shard count is in its names, so that changing it mixes no frames.
func NewKafka(cfg *config.Config) *Kafka {
	count := "-" + strconv.Itoa(cfg.Shards)
	return &Kafka{
		config: cfg.Kafka, shards: cfg.Shards, heartbeat: cfg.Heartbeat(), handover: handover{inboxes: make([][]*inbox, cfg.Shards)},
		frames: cfg.Name + ".frames" + count, snapshots: cfg.Name + ".snapshots" + count,
		deadLetters: cfg.Name + ".dead-letters", group: cfg.Name + ".projectors" + count,
	}
}

// settings is for one client. Each use has its own, because a waiting fetch holds up a connection.
func (k *Kafka) settings() *sarama.Config {
	c := sarama.NewConfig()
	c.ClientID = "freshet"
	secure(c, k.config)
	c.Net.DialTimeout, c.Net.ReadTimeout, c.Net.WriteTimeout = 3*time.Second, networkTimeout, networkTimeout
	c.Net.MaxOpenRequests = 64
	c.Metadata.Full = false
	c.Metadata.AllowAutoTopicCreation = false
	c.Metadata.Retry.Max = 1
	c.Metadata.Retry.Backoff = 100 * time.Millisecond
	c.ChannelBufferSize = 8 // counts records, each up to a megabyte

	// Frames carry their positions, so a duplicate does no harm and idempotence is not needed.
	c.Producer.RequiredAcks, c.Producer.Timeout, c.Producer.Return.Successes = sarama.WaitForAll, networkTimeout/2, true
	c.Producer.Partitioner, c.Producer.MaxMessageBytes = sarama.NewManualPartitioner, maxRecordBytes

	c.Consumer.MaxWaitTime, c.Consumer.MaxProcessingTime = 500*time.Millisecond, time.Second
	c.Consumer.Retry.Backoff, c.Consumer.Retry.Max = 200*time.Millisecond, 5
	c.Consumer.Group.Session.Timeout, c.Consumer.Group.Heartbeat.Interval = 6*time.Second, 500*time.Millisecond
	c.Consumer.Group.Rebalance.Timeout, c.Consumer.Group.Rebalance.Retry.Backoff = 8*time.Second, 200*time.Millisecond
	return c
}

// withClient lends a new client.
func (k *Kafka) withClient(ctx context.Context, settings *sarama.Config, use func(sarama.Client) error) error {
	client, err := sarama.NewClient(k.config.Brokers, settings)
	if err != nil {
		return k.explain(err)
	}
	defer client.Close()
	if err := use(client); ctx.Err() == nil {
		return k.explain(err)
	}
	return ctx.Err()
}

// Ping succeeds if a broker answers.
func (k *Kafka) Ping(ctx context.Context) error {
	settings := k.settings()
	settings.Metadata.Full = true
	return k.withClient(ctx, settings, func(sarama.Client) error { return nil })
}

// CreateTopics creates the topics that are missing, and checks the others.
func (k *Kafka) CreateTopics(ctx context.Context) error {
	return k.withClient(ctx, k.settings(), func(client sarama.Client) error { return k.createTopics(client) })
}

func (k *Kafka) createTopics(client sarama.Client) error {
	if _, err := client.Controller(); err != nil {
		return err
	}
	admin, err := sarama.NewClusterAdminFromClient(client)
	if err != nil {
		return err
	}
	replicas := min(3, len(client.Brokers()))
	for topic, partitions := range map[string]int{k.frames: k.shards, k.snapshots: k.shards + 1, k.deadLetters: 1} {
		retention := k.config.Retention
		if topic == k.deadLetters {
			retention = max(retention, 14*24*time.Hour)
		}
		existing, err := admin.DescribeTopics([]string{topic})
		switch {
		case err != nil:
			return err
		case errors.Is(existing[0].Err, sarama.ErrUnknownTopicOrPartition):
			err = admin.CreateTopic(topic, &sarama.TopicDetail{
				NumPartitions: int32(partitions), ReplicationFactor: int16(replicas),
				ConfigEntries: map[string]*string{
					"cleanup.policy": new("delete"), "retention.ms": new(strconv.FormatInt(retention.Milliseconds(), 10)),
					"segment.ms":          new(strconv.FormatInt(max(retention/4, time.Minute).Milliseconds(), 10)),
					"max.message.bytes":   new(strconv.Itoa(2 * maxRecordBytes)),
					"min.insync.replicas": new(strconv.Itoa(max(1, replicas-1))),
				},
			}, false)
			if err == nil || errors.Is(err, sarama.ErrTopicAlreadyExists) { // the brokers hear of it a moment later
				err = retryBriefly(func() error { return client.RefreshMetadata(topic) })
			}
		case !errors.Is(existing[0].Err, sarama.ErrNoError):
			err = existing[0].Err
		case topic != k.deadLetters && len(existing[0].Partitions) != partitions:
			err = &health.Problem{
				Cause: fmt.Sprintf("topic %s has %d partitions, not %d", topic, len(existing[0].Partitions), partitions),
				Fix:   "delete the topic; Freshet creates it again",
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// retryBriefly is for the moment that Kafka takes to settle a new topic.
func retryBriefly(attempt func() error) error {
	const pause, retries = 50 * time.Millisecond, 20
	return backoff.Retry(attempt, backoff.WithMaxRetries(backoff.NewConstantBackOff(pause), retries))
}

// Append fails as a whole if any record does.
func (k *Kafka) Append(ctx context.Context, records []Record) error {
	messages := make([]*sarama.ProducerMessage, len(records))
	for i, record := range records {
		messages[i] = &sarama.ProducerMessage{Topic: k.frames, Partition: int32(record.Shard), Value: sarama.ByteEncoder(record.Data)}
	}
	if err := k.send(ctx, messages...); err != nil {
		return err
	}
	for i, record := range records {
		record.Offset = messages[i].Offset
		k.handover.offer(record)
	}
	return nil
}

// DeadLetter writes the record, as it was, with headers that say where it was and what failed.
func (k *Kafka) DeadLetter(ctx context.Context, record Record, reason error) error {
	header := func(name, value string) sarama.RecordHeader {
		return sarama.RecordHeader{Key: []byte(name), Value: []byte(value[:min(len(value), 1000)])}
	}
	return k.send(ctx, &sarama.ProducerMessage{
		Topic: k.deadLetters, Value: sarama.ByteEncoder(record.Data[:min(len(record.Data), maxRecordBytes-4096)]),
		Headers: []sarama.RecordHeader{
			header("topic", k.frames), header("shard", strconv.Itoa(record.Shard)),
			header("offset", strconv.FormatInt(record.Offset, 10)), header("reason", reason.Error()),
		},
	})
}

func (k *Kafka) send(ctx context.Context, messages ...*sarama.ProducerMessage) error {
	producer, err := k.connect()
	if err == nil {
		// sarama's own retries would keep a frozen broker unreported for minutes.
		sending, cancel := context.WithTimeout(ctx, networkTimeout/2)
		defer cancel()
		err = producer.SendMessagesContext(sending, messages)
	}
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if failures, ok := errors.AsType[sarama.ProducerErrors](err); ok {
		err = failures[0].Err
		if errors.Is(err, sarama.ErrUnknownTopicOrPartition) {
			err = errors.Join(err, k.CreateTopics(ctx))
		}
	}
	return k.explain(err)
}

func (k *Kafka) connect() (sarama.SyncProducerContext, error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.producer == nil {
		producer, err := sarama.NewSyncProducer(k.config.Brokers, k.settings())
		if err != nil {
			return nil, err
		}
		k.producer = producer.(sarama.SyncProducerContext)
	}
	return k.producer, nil
}

// Close must follow the last Append.
func (k *Kafka) Close() {
	if k.producer != nil {
		_ = k.producer.Close()
	}
}

func (k *Kafka) explain(err error) error {
	if _, explained := errors.AsType[*health.Problem](err); err == nil || explained || errors.Is(err, context.Canceled) {
		return err
	}
	problem := &health.Problem{Cause: fmt.Sprintf("Kafka at %s: %v", strings.Join(k.config.Brokers, ","), err), Server: Part, Err: err}
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	switch {
	case untrusted:
		problem.Fix = "set kafka.tls.ca to the authority that signed the brokers' certificates, " +
			"or kafka.tls.server_name to the name in them"
	case errors.Is(err, sarama.ErrSASLAuthenticationFailed):
		problem.Fix = "correct kafka.sasl.user and kafka.sasl.password"
	case errors.Is(err, sarama.ErrUnsupportedSASLMechanism), errors.Is(err, sarama.ErrIllegalSASLState):
		problem.Fix = "set kafka.sasl.mechanism to one that the listener offers, or remove kafka.sasl if it has none"
	case errors.Is(err, sarama.ErrTopicAuthorizationFailed), errors.Is(err, sarama.ErrGroupAuthorizationFailed),
		errors.Is(err, sarama.ErrClusterAuthorizationFailed):
		problem.Fix = "allow Freshet to create, describe, read, write and delete from " +
			strings.Join([]string{k.frames, k.snapshots, k.deadLetters}, ", ") + ", and to join group " + k.group
	case errors.Is(err, sarama.ErrMessageSizeTooLarge):
		problem.Fix = "set max.message.bytes on " + k.frames + " to at least " + strconv.Itoa(2*maxRecordBytes)
	default:
		problem.Fix, problem.Passing = "check that Kafka is running at kafka.brokers, "+
			"and that kafka.tls and kafka.sasl match its listener; Freshet keeps trying", true
	}
	return problem
}
