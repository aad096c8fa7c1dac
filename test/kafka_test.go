package test

import (
	"fmt"
	"os"
	"path/filepath"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"freshet/internal/servers"
	"freshet/internal/testbed"
)

// scramPassword has a character that SASLprep would change, and that Kafka leaves alone.
const scramPassword = "½" + testbed.Password

func securedBrokers(t *testing.T, c testbed.Certificate) servers.KafkaSetup {
	var pair []byte
	for _, name := range []string{c.Key, c.Cert} {
		text, err := os.ReadFile(name)
		require.NoError(t, err)
		pair = append(pair, text...)
	}
	keystore := filepath.Join(t.TempDir(), "keystore.pem")
	require.NoError(t, os.WriteFile(keystore, pair, 0o600))
	return servers.KafkaSetup{Brokers: 3, Protocols: []string{"SSL", "SASL_SSL"}, Properties: fmt.Sprintf(`ssl.keystore.type=PEM
ssl.keystore.location=%s
ssl.truststore.type=PEM
ssl.truststore.location=%s
listener.name.ssl.ssl.client.auth=required
sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256,SCRAM-SHA-512
listener.name.sasl_ssl.plain.sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule required user_freshet="%s";
listener.name.sasl_ssl.scram-sha-256.sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required;
listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required;
`, keystore, c.Cert, testbed.Password)}
}

func TestThreeSecuredBrokers(t *testing.T) {
	t.Parallel()
	certificate := testbed.NewCertificate(t)
	b := testbed.NewShop(t, smallShop, testbed.OwnBrokers(securedBrokers(t, certificate)))
	admin, err := sarama.NewClusterAdminFromClient(b.KafkaClient())
	require.NoError(t, err)
	for _, mechanism := range []sarama.ScramMechanismType{sarama.SCRAM_MECHANISM_SHA_256, sarama.SCRAM_MECHANISM_SHA_512} {
		_, err = admin.UpsertUserScramCredentials([]sarama.AlterUserScramCredentialsUpsert{
			{Name: "freshet", Mechanism: mechanism, Iterations: 4096, Salt: []byte("salt"), Password: []byte(scramPassword)},
		})
		require.NoError(t, err)
	}
	sasl := func(ca, mechanism, password string) string {
		return fmt.Sprintf("{brokers: %s, tls: {ca: %s}, sasl: {mechanism: %s, user: freshet, password: %s}}", b.BrokerList("SASL_SSL"), ca,
			mechanism, password)
	}
	for section, says := range map[string]string{
		sasl(certificate.Cert, "plain", "wrong"):                        "correct kafka.sasl.user",
		sasl(certificate.Cert, "scram-sha-512", "wrong"):                "correct kafka.sasl.user",
		sasl(testbed.NewCertificate(t).Cert, "plain", testbed.Password): "set kafka.tls.ca",
	} {
		b.Settings["kafka"] = section
		_, stderr, status := b.Run("run")
		assert.Equal(t, 1, status)
		assert.Contains(t, stderr, says)
		assert.NotContains(t, stderr, testbed.Password)
	}
	var n *testbed.Node
	for _, section := range []string{
		fmt.Sprintf("{brokers: %s, tls: {ca: %s, cert: %[2]s, key: %s}}", b.BrokerList("SSL"), certificate.Cert, certificate.Key),
		sasl(certificate.Cert, "plain", testbed.Password), sasl(certificate.Cert, "SCRAM-SHA-256", scramPassword),
		sasl(certificate.Cert, "scram-sha-512", scramPassword),
	} {
		if n != nil {
			n.Stop()
		}
		b.Settings["kafka"] = section
		n = b.Start()
		followsWrites(n, 1)
	}
	versionsNeverGoBack(t, n)
}

// versionsNeverGoBack counts up one row while leaders move and brokers die.
func versionsNeverGoBack(t *testing.T, n *testbed.Node) {
	n.Exec("UPDATE orders SET note = 0 WHERE user_id = 1")
	followsWrites(n, 1)
	selects := n.Door.Selects()
	var written atomic.Int64
	var seen int64
	stop := background(t, 2, func(i int) error {
		if i == 0 {
			return exec(n.Bed, "DO SLEEP(0.005); UPDATE orders SET note = ? WHERE user_id = 1 ORDER BY created_at DESC LIMIT 1",
				written.Add(1))
		}
		reply, err := n.Read("orders/1?limit=1")
		version := gjson.Get(reply.Body, "rows.0.note").Int()
		if err == nil && version < seen {
			err = fmt.Errorf("version %d came after %d", version, seen)
		}
		seen = version
		return err
	})
	for moves := 0; moves < 3 || written.Load() < testbed.Scale[int64](100, 10_000); moves++ {
		n.MoveLeaders()
		n.Sync()
	}
	n.Brokers[2].Stop(syscall.SIGKILL)
	n.Sync() // two of three are enough

	n.Brokers[1].Stop(syscall.SIGKILL)
	began := time.Now()
	testbed.Until(t, "the outage outlasts every retry, and shows as lag", func() bool {
		return time.Since(began) > testbed.Scale(0, 30*time.Second) && n.Metric("freshet_lag_seconds") > 4*6
	})
	together(t, 2, func(i int) error { return n.Brokers[1+i].Start(t.Context()) })
	n.Sync()
	stop()
	n.Sync()
	assert.True(t, n.Right("orders/1", ordersOf(1, 20)).Hit())
	assert.Equal(t, selects, n.Door.Selects(), "no frame was lost")
}

func TestOldOwnerWritesAfterARebalance(t *testing.T) {
	t.Parallel()
	b := testbed.NewShop(t, smallShop, testbed.WithKafka)
	b.Settings["shards"] = "1"
	door := testbed.NewProxy(t, b.Redis.Addr)
	old := b.With("redis", "{url: 'redis://"+door.Addr+"'}").Spawn("run", "--roles", "projector")
	n := b.Start("ingest", "api")
	followsWrites(n, 1)

	held, release := door.HoldRequest("version 1")
	defer release()
	b.Exec("UPDATE orders SET note = 'version 1' WHERE user_id = 1")
	<-held
	old.Process.Signal(syscall.SIGSTOP)
	successor := b.Launch("projector")
	b.Exec("UPDATE orders SET note = 'version 2' WHERE user_id = 1; DELETE FROM orders WHERE user_id = 1 ORDER BY created_at DESC LIMIT 1")
	b.Sync()
	successor.Stop()
	release()
	old.Process.Signal(syscall.SIGCONT)
	b.Exec(newOrder(2))
	b.Sync() // by the old owner, after its late call
	reply := n.Right("orders/1", ordersOf(1, 20))
	assert.True(t, reply.Hit())
	assert.NotContains(t, reply.Body, "version 1")
}
