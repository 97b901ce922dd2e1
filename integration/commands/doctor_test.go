package commands

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/go-zookeeper/zk"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/integration/internal/harness"
	"github.com/klamm/klamm/integration/internal/ledger"
	"github.com/klamm/klamm/integration/internal/wire"
)

// doctor does not mind how full the disk of the machine that runs the tests is.
func doctor(flags ...string) []string {
	return append([]string{"doctor", "--disk-limit", "100"}, flags...)
}

func (o operator) healthy() {
	o.t.Helper()
	says(o.t, o.run(doctor()...), "Nothing wrong in ")
}

// finds wants exactly these kinds, and returns each one's problem, cause and cure.
func (o operator) finds(flags string, kinds ...string) (texts []string) {
	o.t.Helper()
	p := o.spawn(doctor(append(strings.Fields(flags), "--json")...)...)
	equal(o.t, "exit status", exitStatus(p), exitTrouble)
	var got []string
	for _, f := range decode[struct {
		Findings []struct{ Kind, Problem, Cause, Cure string }
	}](o.t, p.Stdout()).Findings {
		got, texts = append(got, f.Kind), append(texts, f.Problem+"\n"+f.Cause+"\n"+f.Cure)
	}
	if !slices.Equal(got, kinds) {
		o.t.Fatalf("found %v, want %v:\n%s", got, kinds, p.Stdout())
	}
	return texts
}

func TestDoctor(t *testing.T) {
	t.Parallel()
	each(t, map[string]func(*testing.T, clusters){
		"a rolling restart is no finding": rollingRestart,
		"unreachable address":             unreachableAddress,
		"a broker is down":                brokerDown,
		"stuck reassignment":              stuckReassignment,
		"edited znodes":                   editedZnodes,
		"rebalancing groups":              rebalancingGroups,
		"hanging transaction":             hangingTransaction,
		"nearly full disk":                nearlyFullDisk,
		"offline log dir":                 offlineLogDir,
		"the wrong ZooKeeper":             wrongZooKeeper,
		"a user who may see little":       restrictedUser,
		"a wrong PLAIN password":          wrongPlainPassword,
		"a password of its own":           passwordOfItsOwn,
		"a changed SCRAM password":        changedSCRAMPassword,
		"an untrusted certificate":        untrustedCertificate,
		"a changed password in ZooKeeper": changedZooKeeperPassword,
	}, newClusters(t))
}

func rollingRestart(t *testing.T, shared clusters) {
	o := shared.start(t, klamms(3))
	o.CreateTopic("orders", 3, 3, "min.insync.replicas=2")
	o.CreateTopic("scratch", 3, 1)
	load := ledger.Start(t, o.Cluster, "orders")
	awaitOutput(t, o.spawn("consume", "orders", "-g", "readers", "-f", "."), ".")
	o.healthy()
	var doctors []*harness.Process
	examine := func() *harness.Process {
		doctors = append(doctors, o.spawn(doctor()...))
		return doctors[len(doctors)-1]
	}
	for _, b := range o.Brokers {
		examine()
		b.Stop()
		awaitOutput(t, examine(), "whether this passes")
		b.Launch()
		examine()
		b.WaitStarted()
		o.WaitForBrokers()
		o.WaitHealthy()
	}
	for _, p := range doctors {
		says(t, p.Output(), "Nothing wrong in ")
	}
	load.Verify()
}

func unreachableAddress(t *testing.T, shared clusters) {
	o := shared.start(t, harness.Options{})
	nobody := fmt.Sprint("127.0.0.1:", harness.FreePort(t))
	for i := range 3 {
		b, inner := o.Add(harness.Klamm), fmt.Sprint(",INNER://127.0.0.1:", harness.FreePort(t))
		b.Settings["listeners"] += inner
		b.Settings["advertised.listeners"] = "PLAINTEXT://" + []string{nobody, b.Addr(), o.Brokers[min(i, 1)].Addr()}[i] + inner
		b.Settings["listener.security.protocol.map"], b.Settings["inter.broker.listener.name"] = "PLAINTEXT:PLAINTEXT,INNER:PLAINTEXT", "INNER"
		b.Start()
	}
	o.WaitForBrokers()
	found := o.finds("--grace 0", "unreachable-address", "unreachable-address", "unreachable-address")
	says(t, found[0], "broker 1 advertises "+nobody, "nothing listens", "advertised.listeners")
	says(t, found[2], "broker 3 advertises", "Broker 2 advertises the same address")
	says(t, o.exits(exitTrouble, "", "status"), "broker 1 is unreachable")
}

func brokerDown(t *testing.T, shared clusters) {
	o := shared.start(t, klamms(2))
	o.CreateTopicOn("pair", [][]int32{{1, 2}, {2, 1}}, "min.insync.replicas=2")
	o.CreateTopicOn("single", [][]int32{{2}})
	o.CreateTopicOn("unset", [][]int32{{1, 2}}) // its minimum ISR is 1, although DescribeConfigs shows 2
	o.CreateTopicOn("doomed", [][]int32{{1, 2}})
	o.run("features", "off") // so that a deletion waits for every broker
	o.Broker(2).Stop()
	o.WaitForBrokers()
	o.run("topic", "delete", "--yes", "doomed")
	found := o.finds("--grace 1s", "offline-partition", "under-replicated", "stuck-deletion")
	says(t, found[0], "single-0", "broker 2 is down", "Start broker 2.")
	says(t, found[1], "pair-0, pair-1", "in 2 of them acks=all writes fail", "klamm decommission 2")
	says(t, found[2], "topic doomed", "broker 2 is down")
	says(t, o.exits(exitTrouble, "", "status"), "2 down", "single-0 offline - 2", "pair-1 under min ISR 1 2,1 1", "unset-0 under-replicated 1 1,2 1", "Not healthy")
	says(t, o.run("topic", "list"), "single 1 1 - 1 offline")
	o.refuses("single-0 has no leader", "consume", "single")
	says(t, o.exits(exitFailure, "x\n", "produce", "pair", "--delivery-timeout", "1s"), "nothing was acknowledged", "Wrote 0 records")

	o.Broker(1).Stop()
	says(t, o.exits(exitTrouble, "", doctor("--grace", "0")...), "no-controller: ", "No broker is registered", "unchecked: ")
	for _, b := range o.Brokers {
		b.Start()
	}
	o.healthy()
}

func stuckReassignment(t *testing.T, shared clusters) {
	o := shared.start(t, klamms(2))
	o.CreateTopicOn("bulk", [][]int32{{1}})
	o.fill("bulk", 0)
	o.startSlowMove(syscall.SIGINT, "decommission", "1")
	harness.Eventually(t, "the first fetch, which no throttle holds, is stored", func() error {
		if info, err := os.Stat(filepath.Join(o.Broker(2).PartitionDir("bulk", 0), "00000000000000000000.log")); err != nil || info.Size() == 0 {
			return fmt.Errorf("not yet: %w", err)
		}
		return nil
	})
	says(t, o.finds("--grace 1s", "stuck-reassignment")[0], "bulk-0", "behind and not gaining", "--throttle")
	o.Broker(2).Stop()
	o.WaitForBrokers()
	says(t, o.finds("--grace 0", "stuck-reassignment")[0], "Broker 2 is down", "klamm rebalance --cancel")
	says(t, o.run("rebalance", "--cancel"), "Cancelled 1 move.")
	o.healthy()
}

func editedZnodes(t *testing.T, shared clusters) {
	o := shared.start(t, klamms(2))
	o.CreateTopicOn("edited", [][]int32{{1, 2}})
	const state = "/brokers/topics/edited/partitions/0/state"
	o.setZnode(state, "leader: 2")
	says(t, o.finds("", "malformed-znode")[0], state)
	o.setZnode(state, `{"controller_epoch":1,"leader":2,"version":1,"leader_epoch":5,"isr":[1,2]}`)
	found := o.finds("--grace 0", "stale-metadata", "stale-metadata")
	says(t, found[0], "takes broker 1 for the leader of edited-0, not 2", "delete /controller")
	harness.Check(t, o.ZooKeeper.Do(func(conn *zk.Conn) error { return conn.Delete(o.chroot()+"/controller", -1) }))
	o.healthy()
}

func rebalancingGroups(t *testing.T, shared clusters) {
	o := shared.start(t, klamms(1))
	o.CreateTopic("jobs", 1, 1)
	o.Produce("jobs", 0, "x")
	visit := func() {
		client := o.Client(kgo.ClientID("restless"), kgo.ConsumerGroup("workers"), kgo.ConsumeTopics("jobs"), kgo.DisableAutoCommit())
		harness.Check(t, client.PollFetches(harness.Context(t)).Err())
		client.Close()
	}
	for range 5 {
		visit()
	}
	says(t, o.run(doctor("--grace", "300ms")...), "Nothing wrong") // it has stopped
	p := o.spawn(doctor()...)
	awaitOutput(t, p, "whether this passes")
	visit()
	equal(t, "exit status", exitStatus(p), exitTrouble)
	says(t, p.Stdout(), "rebalancing-group: group workers keeps rebalancing: 6 times", `Client "restless" on 127.0.0.1 has left and joined again 5 times`, "1 finding")
	o.run("group", "delete", "--yes", "workers")

	// The first member never asks for its assignment.
	join := kmsg.NewPtrJoinGroupRequest()
	join.Version, join.Group, join.ProtocolType, join.Protocols = 3, "stalled", "other", []kmsg.JoinGroupRequestProtocol{{Name: "any"}}
	join.SessionTimeoutMillis, join.RebalanceTimeoutMillis = 300_000, 300_000
	conn := wire.New(o.Brokers[0].Addr(), harness.Patience)
	defer conn.Close()
	_, err := conn.Do(join)
	harness.Check(t, err)
	says(t, o.finds("--grace 0", "stuck-rebalance")[0], "group stalled", "CompletingRebalance")
}

func hangingTransaction(t *testing.T, shared clusters) {
	options := klamms(1)
	options.Settings = map[string]string{"transaction.partition.verification.enable": "false"}
	o := shared.start(t, options)
	o.CreateTopic("ledger", 1, 1)
	o.Produce("ledger", 0, "before")
	conn := wire.New(o.Brokers[0].Addr(), harness.Patience)
	defer conn.Close()
	producer, err := conn.NewProducer()
	harness.Check(t, err)
	batch := wire.Batch(producer, 0, []byte("late"))
	batch[22] |= 0x10 // transactional
	binary.BigEndian.PutUint32(batch[17:], crc32.Checksum(batch[21:], crc32.MakeTable(crc32.Castagnoli)))
	request := wire.Produce("ledger", 0, -1, time.Minute, batch)
	request.TransactionID = new("forgotten")
	response, err := conn.Do(request)
	harness.Check(t, err)
	equal(t, "error code", wire.Produced(response).ErrorCode, 0)
	o.Produce("ledger", 0, "after")

	found := o.finds("--grace 0", "hanging-transaction")[0]
	says(t, found, "ledger-0 at offset 1", "keeps 2 records")
	_, cure, _ := strings.Cut(found, "kafka-transactions.sh ")
	harness.Kafka39.Run(t, "kafka-transactions", strings.Fields(cure)...)
	o.healthy()
	equal(t, "after the cure", o.run("consume", "ledger", "-e"), "before\nafter\n")
}

func nearlyFullDisk(t *testing.T, shared clusters) {
	o := shared.start(t, harness.Options{})
	b := o.Add(harness.Klamm)
	b.Settings["log.dirs"] = harness.SmallFilesystem(t, "6400k")
	b.Start()
	o.CreateTopic("bulk", 1, 1)
	says(t, o.run("doctor"), "Nothing wrong")
	o.fill("bulk", 0)
	says(t, o.finds("--disk-limit 90", "disk-nearly-full")[0], "broker 1 is 9", "bulk (6.0 MB)", "retention")
}

func offlineLogDir(t *testing.T, shared clusters) {
	o := shared.start(t, harness.Options{})
	b := o.Add(harness.Klamm)
	broken := filepath.Join(o.Dir, "broken")
	b.Settings["log.dirs"] += "," + broken
	b.Start()
	b.Stop()
	harness.Check(t, os.RemoveAll(broken))
	harness.Check(t, os.WriteFile(broken, nil, 0o644))
	b.Start()
	o.WaitForBrokers()
	says(t, o.finds("", "offline-log-dir")[0], broken)
}

func wrongZooKeeper(t *testing.T, shared clusters) {
	o := shared.start(t, klamms(1))
	says(t, o.run(doctor("-z", "")...), "Nothing wrong in 1 broker") // the broker tells where it is
	o.refuses("is the chroot right?", doctor("-z", o.servers())...)
	t.Run("other", func(t *testing.T) {
		o.in(t).refuses("holds cluster", doctor("-z", shared.start(t, klamms(1)).ZooKeeper.Connect())...)
	})
	nobody := fmt.Sprint("127.0.0.1:", harness.FreePort(t))
	o.refuses("unchecked: the brokers were not compared with ZooKeeper", doctor("-z", nobody, "--timeout", "6s")...)
}
