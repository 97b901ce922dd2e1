package swap

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/go-zookeeper/zk"
	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/klamm/klamm/integration/internal/harness"
	"github.com/klamm/klamm/integration/internal/ledger"
)

// migration is a cluster that began as Kafka 2.4, on the ZooKeeper 3.5 of that release.
type migration struct {
	*harness.Cluster
	t      *testing.T
	values []string // what orders-0 must hold
}

// The stories share one cluster, since Java brokers are slow to start.
func TestMigrationFromKafka24ToItsEnd(t *testing.T) {
	t.Parallel()
	m := &migration{t: t, Cluster: harness.Start(t, harness.Options{
		Brokers: harness.Brokers(width, harness.Java), JavaRelease: harness.Kafka24, KafkasZooKeeper: true,
		Settings: map[string]string{
			"replica.fetch.backoff.ms": "100", "replica.lag.time.max.ms": "2000", "auto.leader.rebalance.enable": "false",
			"zookeeper.session.timeout.ms": "4000", "controlled.shutdown.enable": "false",
		},
	})}
	m.CreateTopicOn("orders", [][]int32{{1, 2, 3}})
	m.produce(3)
	idle := newIdleGroups(t, m.Cluster)
	idle.commit()

	m.swapAllAtOnce()
	m.findsTheProtocolAgain()
	m.CreateTopicOn("newer", [][]int32{{2, 3}})
	m.survivesARewindWithoutTopicIDs()
	m.goesBackWithRecordsSetAside()
	m.electsTheMostCompleteLogOfAnOldBroker()
	m.endsUnderLoad()
	idle.check()
	m.repairsDamage()
	m.namesABrokerThatIsTooOld()
}

func (m *migration) produce(count int) {
	m.t.Helper()
	values := harness.Numbered(fmt.Sprint("from-", len(m.values)), count)
	m.Produce("orders", 0, values...)
	m.values = append(m.values, values...)
}

func (m *migration) wantValues() {
	m.t.Helper()
	m.WaitHealthy()
	if got := harness.Values(m.ReadAll("orders")[0]); !slices.Equal(got, m.values) {
		m.t.Fatalf("orders holds %q, want %q", got, m.values)
	}
}

func (m *migration) klamm(wantStatus int, args ...string) string {
	m.t.Helper()
	output, status := m.Klamm(args...)
	if status != wantStatus {
		m.t.Fatalf("klamm %v ends with %d:\n%s", args, status, output)
	}
	return output
}

func (m *migration) files(pattern string) []string {
	found, err := filepath.Glob(filepath.Join(m.Dir, "broker-*", "data", pattern))
	harness.Check(m.t, err)
	return found
}

func (m *migration) topicIDs() map[string]string {
	topics, err := m.ZooKeeper.Children("/brokers/topics")
	harness.Check(m.t, err)
	ids := map[string]string{}
	for _, topic := range topics {
		var content struct {
			ID string `json:"topic_id"`
		}
		harness.Check(m.t, m.ZooKeeper.GetJSON("/brokers/topics/"+topic, &content))
		if content.ID != "" {
			ids[topic] = content.ID
		}
	}
	return ids
}

// With no Java broker to ask and no setting, the protocol comes from what Kafka left in ZooKeeper.
func (m *migration) swapAllAtOnce() {
	for _, b := range m.Brokers {
		if b.Running() {
			b.Stop()
		}
		b.Kind = harness.Klamm
	}
	for _, b := range m.Brokers {
		b.Launch()
	}
	for _, b := range m.Brokers {
		b.WaitStarted()
	}
	m.wantValues()
	wantText(m.t, m.klamm(0, "migration"), "klamm: 1,2,3", "that of Kafka 2.4, and any broker can go back")
}

func (m *migration) findsTheProtocolAgain() {
	for _, b := range m.Brokers {
		b.Stop()
	}
	harness.Check(m.t, m.ZooKeeper.Do(func(conn *zk.Conn) error { return conn.Delete("/klamm/protocol", -1) }))
	m.swapAllAtOnce()
}

func (m *migration) survivesARewindWithoutTopicIDs() {
	before := m.ZooKeeper.Copy()
	m.CreateTopicOn("forgotten", [][]int32{{1, 2}})
	m.Produce("forgotten", 0, "kept")
	m.produce(2)
	m.ZooKeeper.Rewind(before)
	harness.Eventually(m.t, "the forgotten topic is back", func() error {
		state, err := m.ZooKeeper.PartitionState("forgotten", 0)
		if err == nil && len(state.ISR) < 2 {
			return fmt.Errorf("its state is %+v", state)
		}
		return err
	})
	m.wantValues()
	if got := harness.Values(m.ReadAll("forgotten")[0]); !slices.Equal(got, []string{"kept"}) {
		m.t.Errorf("the forgotten topic holds %q", got)
	}
	m.klamm(0, "zk", "dismiss")
}

// Kafka before 3.6.1 does not start beside a -stray folder.
func (m *migration) goesBackWithRecordsSetAside() {
	java := m.Others(m.Controller())[0]
	stale := m.Others(java)[0]
	m.CreateTopicOn("unclean", [][]int32{{java.ID, stale.ID}}, "unclean.leader.election.enable=true")
	stale.Stop()
	m.WaitForISR("unclean", 0, java)
	m.Produce("unclean", 0, "set aside")
	java.Stop()
	stale.Start()
	m.Leader("unclean", 0)
	java.Start()
	m.WaitHealthy()
	if len(m.files("__klamm_stray-0/unclean-0.*-stray")) != 1 {
		m.t.Fatalf("the log dirs hold %q", m.files("*"))
	}
	m.klamm(0, "damage", "acknowledge")

	java.Swap(harness.Java)
	m.wantValues()
	if ids, files := m.topicIDs(), m.files("*/partition.metadata"); len(ids)+len(files) > 0 {
		m.t.Errorf("topics have the ids %v, in %q", ids, files)
	}
	if features, err := m.ZooKeeper.Get("/feature"); err == nil {
		m.t.Errorf("/feature holds %s", features)
	}
	wantText(m.t, m.klamm(1, "migration", "end"), fmt.Sprint("still Java: ", java.ID))
}

func (m *migration) java() *harness.Broker {
	return m.Brokers[slices.IndexFunc(m.Brokers, (*harness.Broker).IsJava)]
}

// The last replica in sync loses its disk, and only the Java follower has everything.
func (m *migration) electsTheMostCompleteLogOfAnOldBroker() {
	java, controller := m.java(), m.Controller()
	last := m.Others(java, controller)[0]
	m.CreateTopicOn("standing", [][]int32{{last.ID, java.ID}})
	m.Produce("standing", 0, "a", "b")
	java.Stop()
	m.WaitForISR("standing", 0, last)
	wantText(m.t, m.klamm(1, "migration", "end"), fmt.Sprint("are down: ", java.ID))
	last.Kill()
	last.LoseDisk()
	last.Start()
	java.Start()
	controller.WaitForLog(fmt.Sprintf("broker %d has the most complete log of standing-0, ending at offset 2", java.ID))
	// It now leads, and writes the ISR itself when the other replica has caught up.
	m.wantValues()
}

func (m *migration) endsUnderLoad() {
	m.java().Swap(harness.Klamm)
	m.wantValues()
	m.CreateTopic("ledger", width, width, "min.insync.replicas=2")
	load, strays := ledger.Start(m.t, m.Cluster, "ledger"), m.files("*/*-stray")
	load.WaitForProgress()
	wantText(m.t, newOperator(m.t, m.Cluster).do(endMigration, m.Broker(1)), "The migration from Kafka 2.4 has ended")
	harness.Eventually(m.t, "every topic and replica has its id", func() error {
		topics, err := kadm.NewClient(m.Client()).ListTopicsWithInternal(m.t.Context())
		ids := m.topicIDs()
		topics.EachPartition(func(p kadm.PartitionDetail) {
			for _, id := range p.Replicas {
				file := filepath.Join(m.Broker(id).PartitionDir(p.Topic, p.Partition), "partition.metadata")
				if text, _ := os.ReadFile(file); ids[p.Topic] == "" || !strings.HasSuffix(string(text), ids[p.Topic]) || topics[p.Topic].ID == (kadm.TopicID{}) {
					err = fmt.Errorf("%s holds %q, and ZooKeeper %v", file, text, ids)
				}
			}
		})
		return err
	})
	ids := m.topicIDs()
	load.WaitForProgress()
	victim := m.Leader("ledger", 0)
	victim.Kill()
	load.WaitForProgress()
	victim.Settings["inter.broker.protocol.version"] = "2.4" // left in the file, it changes nothing
	victim.Start()
	m.wantValues()
	load.Verify()
	if now := append(m.files("*-stray"), m.files("*/*-stray")...); !slices.Equal(now, strays) || !maps.Equal(ids, m.topicIDs()) {
		m.t.Errorf("set aside are %q, and the ids went from %v to %v", now, ids, m.topicIDs())
	}
	wantText(m.t, m.klamm(0, "migration"), "There is no migration to end")
}

func (m *migration) repairsDamage() {
	leader := m.Leader("orders", 0)
	harness.FlipBit(m.t, filepath.Join(leader.PartitionDir("orders", 0), fmt.Sprintf("%020d.log", 0)), 70)
	m.WaitVerified("orders")
	m.wantValues()
}

func (m *migration) namesABrokerThatIsTooOld() {
	old := m.Add(harness.Java)
	old.Start()
	m.Controller().WaitForLog("a Java broker is too old for this cluster")
	report, _ := m.Klamm("doctor", "--grace", "0s")
	wantText(m.t, report, "broker-too-old: broker 4", "it serves UpdateMetadata up to version 6, and protocol 3.9 needs version 8")
}
