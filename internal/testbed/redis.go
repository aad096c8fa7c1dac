package testbed

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"freshet/internal/redisconn"
	"freshet/internal/servers"
)

// Topology is how Redis servers work together.
type Topology string

// The topologies. Sentinel is a primary, a replica and three Sentinels; Cluster is three primaries, with a replica each.
const (
	Standalone Topology = "standalone"
	Sentinel   Topology = "sentinel"
	Cluster    Topology = "cluster"
)

const (
	// PrimaryName is what the Sentinels call the primary.
	PrimaryName   = "cache"
	adminPassword = "admin-of-the-test"
	slots         = 16384
)

// RedisGroup is the servers of one topology.
type RedisGroup struct {
	Topology Topology
	Valkey   bool
	// Version is empty for the pinned one. A Cluster needs 7.0 or later, where its bus can be given a free port.
	Version string
	// Secured servers take only TLS with a client certificate, and give Freshet only the permissions that it asks for.
	Secured bool

	Nodes, Sentinels []*servers.Redis
	// Certificate is that of a secured group's servers and clients.
	Certificate Certificate

	bed *Bed
}

// OwnRedisGroup uses servers that the test may stop.
func OwnRedisGroup(g RedisGroup) Option {
	return func(b *Bed) {
		b.Group = new(g)
		b.Group.start(b)
	}
}

func (g *RedisGroup) start(b *Bed) {
	g.bed = b
	if g.Secured {
		g.Certificate = NewCertificate(b.T)
	}
	for range map[Topology]int{Standalone: 1, Sentinel: 2, Cluster: 6}[g.Topology] {
		g.addNode()
	}
	b.Redis = g.Nodes[0]
	switch g.Topology {
	case Sentinel:
		g.must(g.Nodes[1], "REPLICAOF", "127.0.0.1", g.Nodes[0].Port())
		lines := fmt.Sprintf("sentinel monitor %s 127.0.0.1 %s 2\nsentinel down-after-milliseconds %[1]s 1500\nsentinel "+
			"failover-timeout %[1]s 1500\n", PrimaryName, g.Nodes[0].Port())
		if g.Secured {
			lines += "sentinel auth-pass " + PrimaryName + " " + adminPassword + "\n"
		}
		Until(b.T, "the replica has its data", func() bool { return g.ReplicaOf(g.Nodes[0]) != nil })
		for range 3 {
			g.Sentinels = append(g.Sentinels, g.launch(lines, "--sentinel"))
		}
	case Cluster:
		for i, node := range g.Nodes[:3] {
			g.must(node, "CLUSTER", "ADDSLOTSRANGE", i*slots/3, (i+1)*slots/3-1)
			Eventually(b.T, func() error { return g.Nodes[3+i].Client.ClusterReplicate(b.T.Context(), g.id(node)).Err() })
		}
	}
	g.Heal()
}

func (g *RedisGroup) launch(lines string, flags ...string) *servers.Redis {
	setup := servers.RedisSetup{Valkey: g.Valkey, Version: g.Version, Lines: lines, Flags: flags}
	if c := g.Certificate; g.Secured {
		setup.Password, setup.TLS = adminPassword, c.Client(g.bed.T)
		setup.Lines += fmt.Sprintf("tls-cert-file %s\ntls-key-file %s\ntls-ca-cert-file %[1]s\ntls-replication yes\ntls-cluster yes\n",
			c.Cert, c.Key)
	}
	return startRedis(g.bed.T, setup)
}

func (g *RedisGroup) addNode() *servers.Redis {
	lines := "repl-diskless-sync-delay 0\nrepl-ping-replica-period 1\n"
	if g.Secured {
		lines += fmt.Sprintf("masterauth %s\nuser freshet on >%s ~%s:* %s\n", adminPassword, Password, g.bed.Name, redisconn.Permissions)
	}
	bus, err := servers.FreeAddr()
	require.NoError(g.bed.T, err)
	_, bus, _ = net.SplitHostPort(bus)
	if g.Topology == Cluster {
		lines += "cluster-enabled yes\ncluster-port " + bus + "\ncluster-node-timeout 1500\ncluster-require-full-coverage no\n" +
			"cluster-replica-validity-factor 0\ncluster-allow-replica-migration no\n"
	}
	node := g.launch(lines)
	if g.Topology == Cluster {
		g.must(node, "CLUSTER", "SET-CONFIG-EPOCH", len(g.Nodes)+1)
		for _, known := range g.Nodes {
			g.must(known, "CLUSTER", "MEET", "127.0.0.1", node.Port(), bus)
		}
	}
	g.Nodes = append(g.Nodes, node)
	return node
}

// AddPrimary gives a Cluster a node with no slots.
func (g *RedisGroup) AddPrimary() *servers.Redis {
	node := g.addNode()
	g.Heal()
	return node
}

// Section is the group as Freshet's configuration takes it.
func (g *RedisGroup) Section() string {
	contacts, account, rest := g.Nodes, "", ""
	if g.Secured {
		account, rest = "freshet:"+Password+"@", fmt.Sprintf(", tls: {ca: %s, cert: %[1]s, key: %s}", g.Certificate.Cert, g.Certificate.Key)
	}
	switch g.Topology {
	case Cluster:
		rest += ", cluster: true"
	case Sentinel:
		contacts, rest = g.Sentinels, rest+", sentinel: {master: "+PrimaryName
		if g.Secured {
			rest += ", password: " + adminPassword
		}
		rest += "}"
	}
	if len(contacts) > 1 {
		rest += fmt.Sprintf(", addresses: [%q, %q]", contacts[1].Addr, contacts[2].Addr)
	}
	return fmt.Sprintf("{url: 'redis://%s%s'%s}", account, contacts[0].Addr, rest)
}

func (g *RedisGroup) must(node *servers.Redis, command ...any) any {
	g.bed.T.Helper()
	reply, err := node.Client.Do(g.bed.T.Context(), command...).Result()
	require.NoError(g.bed.T, err, command)
	return reply
}

func (g *RedisGroup) id(node *servers.Redis) string { return g.must(node, "CLUSTER", "MYID").(string) }

func (g *RedisGroup) replication(node *servers.Redis) map[string]string {
	return node.Client.InfoMap(g.bed.T.Context(), "replication").Val()["Replication"]
}

// Primaries needs every node to be running.
func (g *RedisGroup) Primaries() []*servers.Redis {
	return slices.DeleteFunc(slices.Clone(g.Nodes), func(node *servers.Redis) bool { return g.replication(node)["role"] != "master" })
}

// Promoted reports whether a replica has become a primary.
func (g *RedisGroup) Promoted(replica *servers.Redis) bool {
	return g.replication(replica)["role"] == "master"
}

// ReplicaOf is nil unless a replica is following the primary.
func (g *RedisGroup) ReplicaOf(primary *servers.Redis) *servers.Redis {
	for _, node := range g.Nodes {
		if state := g.replication(node); state["master_port"] == primary.Port() && state["master_link_status"] == "up" {
			return node
		}
	}
	return nil
}

// Heal waits until the group could fail over again. It needs every node to be running.
func (g *RedisGroup) Heal() {
	Eventually(g.bed.T, func() (err error) {
		if g.Topology == Sentinel {
			err = g.healSentinels()
		}
		for _, node := range g.Nodes {
			if state := g.replication(node); state["role"] != "master" && state["master_link_status"] != "up" {
				err = errors.New("a replica is not following")
			}
			if g.Topology == Cluster {
				nodes := node.Client.ClusterNodes(g.bed.T.Context()).Val()
				if strings.Count(nodes, " connected") != len(g.Nodes) || strings.Count(nodes, "slave") != 3 ||
					strings.Contains(nodes, "fail") || strings.Contains(nodes, "handshake") ||
					!strings.Contains(node.Client.ClusterInfo(g.bed.T.Context()).Val(), "cluster_state:ok") {
					err = fmt.Errorf("the cluster is not whole:\n%s", nodes)
				}
			}
		}
		return err
	})
}

func (g *RedisGroup) healSentinels() error {
	ctx, port := g.bed.T.Context(), ""
	for _, server := range g.Sentinels {
		sentinel := redis.NewSentinelClient(new(*server.Client.Options()))
		primary, replicas := sentinel.Master(ctx, PrimaryName).Val(), sentinel.Replicas(ctx, PrimaryName).Val()
		_ = sentinel.Close()
		port = cmp.Or(port, primary["port"])
		if primary["port"] != port || primary["flags"] != "master" ||
			primary["num-other-sentinels"] != "2" ||
			len(replicas) != 1 || replicas[0]["flags"] != "slave" {
			return fmt.Errorf("the Sentinels are not at rest: %v %v", primary, replicas)
		}
	}
	for _, node := range g.Nodes { // Sentinel would take eight seconds to demote an old primary
		if node.Port() != port && g.replication(node)["master_port"] != port {
			g.must(node, "REPLICAOF", "127.0.0.1", port)
		}
	}
	return nil
}

// MoveSlot migrates the slot that holds a key to another primary, a few keys at a time.
func (g *RedisGroup) MoveSlot(key string, from, to *servers.Redis) {
	slot := g.must(from, "CLUSTER", "KEYSLOT", key)
	g.must(to, "CLUSTER", "SETSLOT", slot, "IMPORTING", g.id(from))
	g.must(from, "CLUSTER", "SETSLOT", slot, "MIGRATING", g.id(to))
	migrate := []any{"MIGRATE", "127.0.0.1", to.Port(), "", 0, 5000}
	if g.Secured {
		migrate = append(migrate, "AUTH", adminPassword)
	}
	for {
		keys := g.must(from, "CLUSTER", "GETKEYSINSLOT", slot, 3).([]any)
		if len(keys) == 0 {
			break
		}
		g.must(from, slices.Concat(migrate, []any{"KEYS"}, keys)...)
	}
	for _, node := range []*servers.Redis{to, from} {
		g.must(node, "CLUSTER", "SETSLOT", slot, "NODE", g.id(to))
	}
}

// States lists the keys of the shards' states that a node has.
func (g *RedisGroup) States(node *servers.Redis) []string {
	return slices.Sorted(slices.Values(node.Client.Keys(g.bed.T.Context(), g.bed.Name+":*:state").Val()))
}
