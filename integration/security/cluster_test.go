package security

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/go-zookeeper/zk"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm/klamm/integration/internal/harness"
)

const (
	zooKeeperPassword = "keeper-s3cret"
	digestModule      = "org.apache.zookeeper.server.auth.DigestLoginModule required"
	// Every password in these tests has this in it, and no output may.
	secretMark = "s3cret"
)

// locked is a klamm and a Java broker with nothing left open. Replicas log in by SCRAM
// over TLS, the controller by certificate, and both to ZooKeeper by SASL over TLS.
type locked struct {
	*harness.Cluster
	klamm, java *harness.Broker
	// ports holds each broker's further listeners.
	ports           map[*harness.Broker]map[string]string
	secureZooKeeper string
	jaasFile        string
}

func startLocked(t *testing.T) *locked {
	dir := harness.Dir(t)
	keepers, securePort := harness.NewAuthority(t, dir), harness.FreePort(t)
	l := &locked{ports: map[*harness.Broker]map[string]string{}, secureZooKeeper: fmt.Sprintf("127.0.0.1:%d", securePort)}
	l.jaasFile = harness.WriteFile(t, dir, "*.jaas", fmt.Sprintf(`
		Server { %[1]s user_kafka=%[2]q; }; // ZooKeeper's
		Client { %[1]s username="kafka" password=%[2]q; };
		/* Only this listener has its users here. */
		login.KafkaServer { %[3]s };`, digestModule, zooKeeperPassword, harness.PlainJAAS()))
	l.Cluster = harness.Start(t, harness.Options{
		Security: &harness.Security{Protocol: "SASL_SSL"},
		ZooKeeperFlags: []string{
			"-Djava.security.auth.login.config=" + l.jaasFile,
			"-Dzookeeper.authProvider.1=org.apache.zookeeper.server.auth.SASLAuthenticationProvider",
			"-Dzookeeper.serverCnxnFactory=org.apache.zookeeper.server.NettyServerCnxnFactory",
			"-Dzookeeper.ssl.keyStore.location=" + keepers.Issue("zookeeper"), "-Dzookeeper.ssl.trustStore.location=" + keepers.File,
			"-Dzookeeper.ssl.enabledProtocols=TLSv1.2,TLSv1.3", // ZooKeeper 3.9 offers only the latter, and Kafka only the former
		},
		ZooKeeperSettings: []string{fmt.Sprint("secureClientPort=", securePort), "secureClientPortAddress=127.0.0.1"},
		Settings: map[string]string{
			"zookeeper.connect": l.secureZooKeeper, "zookeeper.set.acl": "true", "zookeeper.ssl.client.enable": "true",
			"zookeeper.clientCnxnSocket": "org.apache.zookeeper.ClientCnxnSocketNetty", "zookeeper.ssl.truststore.location": keepers.File,

			"listener.security.protocol.map": "SASL_SSL:SASL_SSL,CONTROL:SSL,MUTUAL:SSL,LOGIN:SASL_PLAINTEXT",
			"control.plane.listener.name":    "CONTROL",
			"ssl.principal.mapping.rules":    "RULE:^CN=(a.*)$/user-$1/U,DEFAULT",
			"sasl.enabled.mechanisms":        "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512",

			"sasl.mechanism.inter.broker.protocol":                  "SCRAM-SHA-512",
			"listener.name.sasl_ssl.scram-sha-256.sasl.jaas.config": harness.LoginJAAS("SCRAM", harness.Admin, harness.Password(harness.Admin)),
			"listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config": harness.LoginJAAS("SCRAM", harness.Admin, harness.Password(harness.Admin)),

			"listener.name.sasl_ssl.scram-sha-512.connections.max.reauth.ms": "3000",
			"listener.name.login.connections.max.reauth.ms":                  "2000",
			"password.encoder.secret":                                        "encoder-s3cret",
		},
	})
	l.klamm, l.java = l.Add(harness.Klamm), l.Add(harness.Java)
	for _, b := range l.Brokers {
		l.ports[b] = map[string]string{"SASL_SSL": b.Addr()}
		for _, name := range []string{"CONTROL", "MUTUAL", "LOGIN"} {
			l.ports[b][name] = fmt.Sprintf("127.0.0.1:%d", harness.FreePort(t))
			b.Settings["listeners"] += "," + name + "://" + l.ports[b][name]
		}
		maps.Copy(b.Settings, map[string]string{
			"advertised.listeners": b.Settings["listeners"],
			// Their certificates differ, so only the SASL login lets one change the other's znodes.
			"zookeeper.ssl.keystore.location": keepers.Issue(string(b.Kind)),
		})
		b.Env = []string{"KAFKA_OPTS=-Djava.security.auth.login.config=" + l.jaasFile}
	}
	l.klamm.Settings["delegation.token.master.key"], l.java.Settings["delegation.token.secret.key"] = tokenSecret, tokenSecret
	l.klamm.Start()
	l.setUsers(t, harness.Admin, "alice")
	l.java.Start()
	l.WaitForBrokers()
	return l
}

// setUsers gives them credentials for both SCRAM mechanisms.
func (l *locked) setUsers(t *testing.T, users ...string) {
	admin := l.Admin()
	for _, user := range users {
		for _, mechanism := range []kadm.ScramMechanism{kadm.ScramSha256, kadm.ScramSha512} {
			altered, err := admin.AlterUserSCRAMs(harness.Context(t), nil,
				[]kadm.UpsertSCRAM{{User: user, Mechanism: mechanism, Iterations: 4096, Password: harness.Password(user)}})
			harness.Check(t, err)
			harness.Check(t, altered.Error())
		}
	}
}

func TestALockedCluster(t *testing.T) {
	t.Parallel()
	l := startLocked(t)
	l.CreateTopicOn("clients", [][]int32{{l.klamm.ID}})
	for _, step := range []struct {
		name string
		run  func(*testing.T, *locked)
	}{
		{"brokers reach each other under klamm's controller", brokersReachEachOther},
		{"clients get in by each mechanism, and only with the right secret", clientsGetIn},
		{"a stranger is served nothing", strangersAreServedNothing},
		{"logins run out and are renewed", loginsAreRenewed},
		{"delegation tokens cross between the kinds", tokensCrossBetweenTheKinds},
		{"certificates change without a restart", certificatesChange},
		{"znodes are closed to others", znodesAreClosed},
		{"klamm's commands take a properties file", commandsTakeAFile},
		{"secrets are not shown", secretsAreNotShown},
		{"Kafka's controller reaches klamm, and its users get in", kafkaTakesOver},
	} {
		t.Run(step.name, func(t *testing.T) { step.run(t, l) })
	}
}

// brokersReachEachOther needs fetches, markers and the checks of a transaction to pass both ways.
func brokersReachEachOther(t *testing.T, l *locked) {
	topic := fmt.Sprint("under-", l.Controller().Kind)
	l.CreateTopicOn(topic, [][]int32{{1, 2}, {2, 1}}, "min.insync.replicas=2")
	value := strings.Repeat("0123456789", 70_000) // several times the write buffer
	coordinators := map[int32]bool{}
	admin, written := l.Admin(), 0
	for i := 0; len(coordinators) < 2; i++ {
		id := fmt.Sprint(topic, i)
		var found kadm.FindCoordinatorResponse
		harness.Eventually(t, "the id has a coordinator", func() error {
			found = admin.FindTxnCoordinators(harness.Context(t), id)[id]
			return found.Err
		})
		if coordinators[found.NodeID] {
			continue
		}
		coordinators[found.NodeID], written = true, written+2
		producer := l.Client(kgo.TransactionalID(id), kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerBatchCompression(kgo.NoCompression()))
		harness.Check(t, producer.BeginTransaction())
		harness.Check(t, producer.ProduceSync(harness.Context(t),
			&kgo.Record{Topic: topic, Value: []byte(value)}, &kgo.Record{Topic: topic, Partition: 1, Value: []byte(value)}).FirstErr())
		harness.Check(t, producer.EndTransaction(harness.Context(t), kgo.TryCommit))
		producer.Close()
	}
	consumer := l.Client(kgo.ConsumeTopics(topic), kgo.FetchIsolationLevel(kgo.ReadCommitted()))
	defer consumer.Close()
	for ctx := harness.Context(t); written > 0; {
		fetches := consumer.PollFetches(ctx)
		harness.Check(t, fetches.Err())
		for r := range fetches.RecordsAll() {
			if written--; string(r.Value) != value {
				t.Errorf("a record of partition %d came back changed", r.Partition)
			}
		}
	}
}

func znodesAreClosed(t *testing.T, l *locked) {
	harness.Check(t, l.ZooKeeper.Do(func(stranger *zk.Conn) error {
		for _, path := range []string{"/brokers/ids/1", "/brokers/topics/clients", "/config/topics/clients", "/controller", "/klamm"} {
			if _, _, err := stranger.Get(path); err != nil {
				t.Errorf("reading %s: %v", path, err)
			}
			if _, err := stranger.Set(path, nil, 1<<30); !isNoAuth(err) {
				t.Errorf("writing %s: %v", path, err)
			}
		}
		if _, _, err := stranger.Get("/config/users/alice"); !isNoAuth(err) {
			t.Errorf("reading credentials: %v", err)
		}
		_, err := stranger.Create("/consumers/old", nil, 0, zk.WorldACL(zk.PermAll))
		return err
	}))

	t.Run("digest scheme", func(t *testing.T) {
		c := harness.Start(t, harness.Options{
			Brokers: harness.Brokers(1, harness.Klamm), ZooKeeper: l.ZooKeeper.Under("/digest"),
			Settings: map[string]string{"zookeeper.set.acl": "true", "klamm.zookeeper.digest": "klamm:s3cret"},
		})
		c.CreateTopic("kept", 1, 1)
		harness.Check(t, l.ZooKeeper.Do(func(stranger *zk.Conn) error {
			acl, _, err := stranger.GetACL("/digest/brokers/topics/kept")
			if got := fmt.Sprint(acl); !strings.Contains(got, "{31 digest klamm:") || !strings.Contains(got, "{1 world anyone}") {
				t.Errorf("the ACL is %s", got)
			}
			return err
		}))
	})

	t.Run("the manual locks a tree that was open", func(t *testing.T) {
		const warning = "still open to anyone"
		c := harness.Start(t, harness.Options{Brokers: harness.Brokers(1, harness.Klamm), ZooKeeper: l.ZooKeeper.Under("/later")})
		b := c.Broker(1)
		b.Settings["zookeeper.set.acl"], b.Settings["klamm.zookeeper.digest"] = "true", "klamm:PASSWORD"
		b.Restart()
		b.WaitForLog(warning)

		manual, err := os.ReadFile(filepath.Join(harness.Root(t), "docs", "security.md"))
		harness.Check(t, err)
		shell := harness.Kafka39.Command(t, "zookeeper-shell", c.ZooKeeper.Connect())
		shell.Stdin = bytes.NewReader(regexp.MustCompile(`(?s)<<END\n(.*?)END`).FindSubmatch(manual)[1])
		harness.Run(t, shell)
		harness.Check(t, l.ZooKeeper.Do(func(stranger *zk.Conn) error {
			_, written := stranger.Set("/later/brokers/topics", nil, -1)
			if _, _, read := stranger.Children("/later/config/users"); !errors.Is(written, zk.ErrNoAuth) || !errors.Is(read, zk.ErrNoAuth) {
				t.Errorf("a stranger's write ends with %v, and a look at the users with %v", written, read)
			}
			return nil
		}))
		b.Restart()
		c.CreateTopic("after", 1, 1)
		if strings.Contains(b.Log(), warning) {
			t.Error("the broker warns of a locked tree")
		}
	})

	t.Run("refusals", func(t *testing.T) {
		wrong := harness.WriteFile(t, l.Dir, "*.jaas", `Client { `+digestModule+` username="kafka" password="wrong-s3cret"; };`)
		kerberos := harness.WriteFile(t, l.Dir, "*.jaas", `Client { com.sun.security.auth.module.Krb5LoginModule required useKeyTab=true; };`)
		for want, settings := range map[string]map[string]string{
			"refused the user name or password": {"klamm.jaas.file": wrong},
			"Krb5LoginModule":                   {"klamm.jaas.file": kerberos},
			"unknown authority":                 {"zookeeper.ssl.truststore.location": l.Authority.File},
			"could not tell who klamm is":       {"klamm.zookeeper.jaas.section": "", "zookeeper.ssl.keystore.location": ""},
		} {
			b := harness.Start(t, harness.Options{ZooKeeper: l.ZooKeeper}).Add(harness.Klamm)
			for key, value := range l.klamm.Settings {
				if strings.HasPrefix(key, "zookeeper.") {
					b.Settings[key] = value
				}
			}
			b.Settings["zookeeper.connection.timeout.ms"], b.Env = "1500", l.klamm.Env
			maps.Copy(b.Settings, settings)
			b.Launch()
			if err := b.WaitExit(); err == nil || !strings.Contains(b.Log(), want) || strings.Contains(b.Log(), secretMark) {
				t.Errorf("want a failure with %q and no secret, got %v:\n%s", want, err, b.Log())
			}
		}
	})
}

func kafkaTakesOver(t *testing.T, l *locked) {
	l.klamm.Restart()
	l.WaitForBrokers()
	if l.Controller() != l.java {
		t.Fatal("klamm is still the controller")
	}
	l.WaitHealthy()
	brokersReachEachOther(t, l)

	configs := func(args ...string) string {
		return l.Tool(harness.Kafka39, "kafka-configs", append(args, "--command-config", l.ClientFile(harness.Admin), "--entity-type", "users")...)
	}
	const user = "dave=x, y"
	configs("--alter", "--entity-name", user, "--add-config", "SCRAM-SHA-256=[iterations=8192,password="+harness.Password(user)+"]")
	dave := attempt{listener: "LOGIN", mechanism: "SCRAM-SHA-256", user: user, password: harness.Password(user)}
	harness.Eventually(t, "the user gets in", func() error { return l.ping(t, l.klamm, dave) })

	deleted, err := l.Admin().AlterUserSCRAMs(harness.Context(t), []kadm.DeleteSCRAM{{User: user, Mechanism: kadm.ScramSha256}}, nil)
	harness.Check(t, err)
	harness.Check(t, deleted.Error())
	harness.Eventually(t, "the user is refused", func() error { return wantRefusal(l.ping(t, l.klamm, dave)) })
}
