package deploy

import (
	"encoding/json"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"freshet/internal/config"
	"freshet/internal/servers"
	"freshet/internal/shop"
	"freshet/internal/testbed"
)

type service struct {
	Image       string
	Command     []string
	Environment map[string]string
	Volumes     []struct{ Source string }
	Healthcheck struct{ Test []string }
	Ports       []struct {
		HostIP string `json:"host_ip"`
	}
}

func composeServices(t *testing.T) map[string]service {
	var file struct{ Services map[string]service }
	require.NoError(t, json.Unmarshal([]byte(tool(t, "docker-compose", "--file", "../docker-compose.yml", "config", "--format", "json")),
		&file))
	return file.Services
}

func TestComposeFile(t *testing.T) {
	services := composeServices(t)
	require.Len(t, services, 6)
	for name, s := range services {
		assert.NotEmpty(t, s.Healthcheck.Test, name)
		if name != "freshet" {
			assert.Regexp(t, `:v?\d+\.\d+\.\d+$`, s.Image)
		}
		for _, port := range s.Ports {
			assert.Equal(t, "127.0.0.1", port.HostIP, name)
		}
		for _, volume := range s.Volumes {
			_, err := os.Stat(volume.Source)
			assert.NoError(t, err)
		}
	}
	for name, tested := range map[string]string{
		"mysql": servers.MySQLVersion, "redis": servers.RedisVersion, "kafka": servers.KafkaVersion,
	} {
		assert.True(t, strings.HasSuffix(services[name].Image, ":"+tested), name)
	}
}

// composeServers starts local servers with the compose file's flags and SQL, and sets its variables to lead to them.
func composeServers(t *testing.T, services map[string]service) *testbed.Bed {
	var properties string
	for name, value := range services["kafka"].Environment {
		if !regexp.MustCompile(`_(LISTENERS|VOTERS|ID)$`).MatchString(name) { // addresses, which differ here
			properties += strings.ToLower(strings.ReplaceAll(strings.TrimPrefix(name, "KAFKA_"), "_", ".")) + "=" + value + "\n"
		}
	}
	stock := []string{"--gtid-mode=OFF", "--enforce-gtid-consistency=OFF", "--binlog-row-metadata=MINIMAL"} // as the image would have them
	b := testbed.New(t, testbed.OwnMySQL(append(stock, services["mysql"].Command...)...),
		testbed.OwnBrokers(servers.KafkaSetup{Brokers: 1, Properties: properties}),
		func(b *testbed.Bed) { b.Redis = testbed.StartRedis(t, services["redis"].Command...) })
	database := services["mysql"].Environment["MYSQL_DATABASE"]
	b.Exec("CREATE DATABASE " + database + "; USE " + database + ";" + read(t, services["mysql"].Volumes[0].Source) +
		read(t, services["mysql"].Volumes[1].Source))
	local := strings.NewReplacer("mysql:3306", b.MySQL.Addr, "redis:6379", b.Redis.Addr, "kafka:9092", b.Kafka.Addr)
	for name, value := range services["freshet"].Environment {
		t.Setenv(name, local.Replace(value))
	}
	return b
}

func TestDeploymentsRunOnLocalServers(t *testing.T) {
	services := composeServices(t)
	b := composeServers(t, services)
	t.Run("kubernetes", func(t *testing.T) { runManifests(t, b) })

	text := read(t, services["freshet"].Volumes[0].Source)
	own, err := config.Parse("", []byte(text), os.LookupEnv)
	require.NoError(t, err)
	reference, err := config.Parse("", []byte(shop.Config), os.LookupEnv)
	require.NoError(t, err)
	assert.Equal(t, reference.Views, own.Views)

	n := b.SpawnWith(testbed.OnFreePorts(t, text), "run").Ready()
	testbed.Eventually(t, func() error {
		healthCheck := exec.CommandContext(t.Context(), b.Binary(), services["freshet"].Healthcheck.Test[2:]...)
		healthCheck.Dir = n.Process.Dir
		return healthCheck.Run()
	})
	b.Exec("UPDATE shop.orders SET note = 'composed' WHERE user_id = 1; TRUNCATE shop.refunds")
	n.Converged("orders/1", "SELECT * FROM shop.orders WHERE user_id = 1 ORDER BY created_at DESC, id DESC LIMIT 20")
	n.Converged("contracts?by=name&value=Acme", "SELECT * FROM shop.contracts")
	testbed.Until(t, "a sale is made", func() bool { reply, _ := n.Buy(1, "k", "u", 1); return reply.Status == http.StatusCreated })

	require.Greater(t, len(namedMetrics(t)), 30)
	for _, name := range namedMetrics(t) {
		assert.Positive(t, n.Series(name+" ")+n.Series(name+"{"), "%s is not exported", name)
	}
	assert.Contains(t, read(t, filepath.Join(services["prometheus"].Volumes[0].Source, "prometheus.yml")),
		"freshet:"+strings.TrimPrefix(own.Admin.Listen, "0.0.0.0:"))
}
