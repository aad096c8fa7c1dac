package servers

import (
	"bytes"
	"cmp"
	"context"
	_ "embed"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/IBM/sarama"
	"golang.org/x/sync/errgroup"
)

// OldestKafkaVersion is of the oldest series that Freshet works with.
const OldestKafkaVersion = "2.8.2"

//go:embed kafka.pom.xml
var kafkaPOM []byte

const kafkaProperties = `process.roles=broker,controller
node.id=%d
listeners=%s
listener.security.protocol.map=CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,SSL:SSL,SASL_SSL:SASL_SSL
controller.listener.names=CONTROLLER
controller.quorum.voters=%s
log.dirs=%s
auto.create.topics.enable=false
offsets.topic.replication.factor=%d
offsets.topic.num.partitions=1
group.initial.rebalance.delay.ms=0
log.cleaner.dedupe.buffer.size=8388608
broker.session.timeout.ms=3000
broker.heartbeat.interval.ms=500
`

// Kafka is one KRaft node, both broker and controller.
type Kafka struct {
	*Process
	Version string
	// Listeners holds each protocol's address. PLAINTEXT's is Addr.
	Listeners map[string]string
}

// KafkaSetup is the shape of a cluster.
type KafkaSetup struct {
	Brokers int
	// Version is a release of Apache Kafka, or empty for the pinned one.
	Version string
	// Protocols are listeners beside PLAINTEXT, which Properties must set up.
	Protocols  []string
	Properties string
}

// StartKafka starts one empty broker.
func (in Installer) StartKafka(ctx context.Context) (*Kafka, error) {
	brokers, err := in.StartBrokers(ctx, KafkaSetup{Brokers: 1})
	if err != nil {
		return nil, err
	}
	return brokers[0], nil
}

// StartBrokers starts an empty cluster.
func (in Installer) StartBrokers(ctx context.Context, setup KafkaSetup) (brokers []*Kafka, err error) {
	version := cmp.Or(setup.Version, KafkaVersion)
	java, jars, err := in.Java(ctx, "kafka-"+version, bytes.ReplaceAll(kafkaPOM, []byte("${kafka.version}"), []byte(version)))
	if err != nil {
		return nil, err
	}
	defer func() {
		for i := 0; err != nil && i < len(brokers); i++ {
			brokers[i].Close()
		}
	}()
	var voters []string
	for id := range setup.Brokers {
		process, err := NewProcess("kafka")
		if err != nil {
			return brokers, err
		}
		broker := &Kafka{Process: process, Listeners: map[string]string{"PLAINTEXT": process.Addr}}
		brokers = append(brokers, broker)
		for _, protocol := range append([]string{"CONTROLLER"}, setup.Protocols...) {
			broker.Listeners[protocol], err = FreeAddr()
			if err != nil {
				return brokers, err
			}
		}
		voters = append(voters, fmt.Sprint(id, "@", broker.Listeners["CONTROLLER"]))
	}
	group, starting := errgroup.WithContext(ctx) // none is ready without a quorum
	for id, broker := range brokers {
		var listeners []string
		for protocol, addr := range broker.Listeners {
			listeners = append(listeners, protocol+"://"+addr)
		}
		properties := fmt.Sprintf(kafkaProperties, id, strings.Join(listeners, ","), strings.Join(voters, ","),
			filepath.Join(broker.Dir, "data"), setup.Brokers)
		group.Go(func() error {
			return broker.launch(starting, java, jars, properties+setup.Properties, setup.Brokers > 1)
		})
	}
	return brokers, group.Wait()
}

func (k *Kafka) launch(ctx context.Context, java, jars, properties string, crowded bool) error {
	const quickJIT = "-XX:TieredStopAtLevel=1"
	file := filepath.Join(k.Dir, "server.properties")
	if err := os.WriteFile(file, []byte(properties), 0o600); err != nil {
		return err
	}
	if err := run(ctx, java, quickJIT, "-cp", jars, "kafka.tools.StorageTool", "format", "--cluster-id", "ZnJlc2hldC1sb2NhbC0wMQ",
		"--config", file); err != nil {
		return err
	}
	command := []string{
		java, "-Xmx1g", "-XX:-UsePerfData", "-Djava.io.tmpdir=" + k.Dir,
		"-Dorg.slf4j.simpleLogger.defaultLogLevel=warn", "-Dorg.slf4j.simpleLogger.log.org.apache.kafka.common.utils=info",
	}
	if crowded { // optimising compilers would take the whole machine after each restart
		command = append(command, quickJIT, "-XX:+UseSerialGC")
	}
	return k.Launch(ctx, k.ready, append(command, "-cp", jars, "kafka.Kafka", file)...)
}

func (k *Kafka) ready(context.Context) error {
	started := regexp.MustCompile(`Kafka version: (\S+)`).FindStringSubmatch(k.Output())
	if started == nil {
		return errors.New("not started yet")
	}
	k.Version = started[1]
	client, err := sarama.NewClient([]string{k.Addr}, nil)
	if err != nil {
		return err
	}
	defer client.Close()
	_, err = client.Controller()
	return err
}
