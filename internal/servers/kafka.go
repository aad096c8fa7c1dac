package servers

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"

	"github.com/IBM/sarama"
)

const oldestJava = 17

//go:embed kafka.pom.xml
var kafkaPOM []byte

const kafkaProperties = `process.roles=broker,controller
node.id=1
listeners=PLAINTEXT://%[1]s,CONTROLLER://%[2]s
controller.listener.names=CONTROLLER
controller.quorum.voters=1@%[2]s
log.dirs=%[3]s
auto.create.topics.enable=false
offsets.topic.replication.factor=1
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
}

// StartKafka starts an empty broker.
func (in Installer) StartKafka(ctx context.Context) (*Kafka, error) {
	java, err := in.java(ctx)
	if err != nil {
		return nil, err
	}
	jars, err := in.kafkaJars(ctx)
	if err != nil {
		return nil, err
	}
	controller, err := FreeAddr()
	if err != nil {
		return nil, err
	}
	process, err := NewProcess("kafka")
	if err != nil {
		return nil, err
	}
	properties := filepath.Join(process.Dir, "server.properties")
	err = os.WriteFile(properties, fmt.Appendf(nil, kafkaProperties, process.Addr, controller, filepath.Join(process.Dir, "data")), 0o600)
	if err == nil {
		err = run(ctx, java, "-XX:TieredStopAtLevel=1", "-cp", jars, "kafka.tools.StorageTool",
			"format", "--cluster-id", "ZnJlc2hldC1sb2NhbC0wMQ", "--config", properties)
	}
	if err != nil {
		process.Close()
		return nil, err
	}
	server := &Kafka{Process: process}
	if err := process.Launch(ctx, server.ready, java, "-Xmx1g", "-XX:-UsePerfData", "-Djava.io.tmpdir="+process.Dir,
		"-Dorg.slf4j.simpleLogger.defaultLogLevel=warn", "-Dorg.slf4j.simpleLogger.log.org.apache.kafka.common.utils=info",
		"-cp", jars, "kafka.Kafka", properties); err != nil {
		return nil, err
	}
	return server, nil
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

func (in Installer) java(ctx context.Context) (string, error) {
	banner, _ := exec.CommandContext(ctx, "java", "--version").Output()
	if major, _ := strconv.Atoi(string(regexp.MustCompile(`\d+`).Find(banner))); major >= oldestJava {
		return exec.LookPath("java")
	}
	in.AllowPath = false
	return in.Program(ctx, "java", "openjdk", strconv.Itoa(oldestJava))
}

// kafkaJars returns the broker's class path.
func (in Installer) kafkaJars(ctx context.Context) (string, error) {
	dir, err := in.once(ctx, "kafka-"+KafkaVersion, func(dir string) error {
		if err := os.Mkdir(dir, 0o750); err != nil {
			return err
		}
		pom := filepath.Join(dir, "pom.xml")
		if err := os.WriteFile(pom, kafkaPOM, 0o600); err != nil {
			return err
		}
		maven, err := in.maven(ctx)
		if err != nil {
			return err
		}
		maven.Args = append(maven.Args, "--batch-mode", "--quiet", "--file", pom, "-Dkafka.version="+KafkaVersion,
			"-Dmaven.repo.local="+filepath.Join(dir, "..", "maven"), "-DoutputDirectory=libs", "-DincludeScope=runtime",
			"org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies")
		return in.showing(maven)
	})
	return filepath.Join(dir, "libs", "*"), err
}

func (in Installer) maven(ctx context.Context) (*exec.Cmd, error) {
	if path, err := exec.LookPath("mvn"); err == nil {
		return exec.CommandContext(ctx, path), nil
	}
	path, err := in.Program(ctx, "mvn", "maven", "3.9")
	if err != nil {
		return nil, err
	}
	// Activation points Maven at the Java that came with it.
	return exec.CommandContext(ctx, "micromamba", "run", "--prefix", filepath.Join(path, "..", ".."), "mvn"), nil
}
