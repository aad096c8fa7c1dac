package bench

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/stretchr/testify/require"

	"freshet/internal/servers"
	"freshet/internal/testbed"
)

//go:embed debezium.pom.xml
var debeziumPOM []byte

// tuning is the lines that differ between the worker's file and the connector's for a purpose.
type tuning struct{ worker, connector string }

var (
	forThroughput = tuning{
		"producer.batch.size=1048576\nproducer.linger.ms=20\nproducer.compression.type=lz4\nproducer.max.request.size=4194304",
		"max.batch.size=16384\nmax.queue.size=65536\npoll.interval.ms=10",
	}
	forLatency = tuning{"producer.linger.ms=0", "max.batch.size=64\npoll.interval.ms=1"}
)

const (
	workerFile = `bootstrap.servers=%s
listeners=http://%s
key.converter=org.apache.kafka.connect.json.JsonConverter
value.converter=org.apache.kafka.connect.json.JsonConverter
key.converter.schemas.enable=false
value.converter.schemas.enable=false
offset.storage.file.filename=offsets
plugin.discovery=service_load
`
	connectorFile = `name=peer
connector.class=io.debezium.connector.mysql.MySqlConnector
database.hostname=127.0.0.1
database.port=%s
database.user=root
database.server.id=%s
database.ssl.mode=disabled
database.connectionTimeZone=UTC
topic.prefix=%s
database.include.list=%[3]s
table.include.list=%[3]s.orders
snapshot.mode=no_data
include.schema.changes=false
extended.headers.enabled=false
schema.history.internal=io.debezium.storage.file.history.FileSchemaHistory
schema.history.internal.file.filename=history
topic.creation.default.replication.factor=1
topic.creation.default.partitions=1
topic.creation.default.max.message.bytes=8388608
`
)

// startDebezium streams the bed's orders to a topic, from Kafka Connect.
func startDebezium(bed *testbed.Bed, tuned tuning) (process *servers.Process, topic string) {
	java, jars, err := servers.Installer{Progress: os.Stderr}.Java(bed.T.Context(), "debezium-3.7.1", debeziumPOM)
	require.NoError(bed.T, err)
	process, err = servers.NewProcess("debezium")
	require.NoError(bed.T, err)
	bed.T.Cleanup(process.Close)
	for name, text := range map[string]string{
		"worker.properties":    fmt.Sprintf(workerFile, bed.Kafka.Addr, process.Addr) + tuned.worker,
		"connector.properties": fmt.Sprintf(connectorFile, bed.MySQL.Port(), process.Port(), bed.Name) + tuned.connector,
	} {
		require.NoError(bed.T, os.WriteFile(filepath.Join(process.Dir, name), []byte(text), 0o600))
	}
	streaming := func(context.Context) error {
		if !strings.Contains(process.Output(), "Keepalive thread is running") {
			return errors.New("not streaming yet")
		}
		return nil
	}
	// The heap's limit is Connect's own default.
	require.NoError(bed.T, process.Launch(bed.T.Context(), streaming, java, "-Xms256m", "-Xmx2g", "-XX:+UseG1GC", "-cp", jars,
		"org.apache.kafka.connect.cli.ConnectStandalone", "worker.properties", "connector.properties"))
	return process, bed.Name + "." + bed.Name + ".orders"
}
