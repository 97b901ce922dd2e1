package ensemble

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/go-zookeeper/zk"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm/klamm/integration/internal/harness"
	"github.com/klamm/klamm/integration/internal/ledger"
	"github.com/klamm/klamm/integration/internal/logfile"
)

// written is a cluster with every record that it has acknowledged.
type written struct {
	*harness.Cluster
	t      *testing.T
	values map[string]map[int32][]string
}

func startForRewind(t *testing.T, brokers ...harness.Kind) *written {
	t.Parallel()
	c := harness.Start(t, harness.Options{Brokers: brokers, Settings: map[string]string{
		"zookeeper.session.timeout.ms": "3000", "zookeeper.connection.timeout.ms": "60000", "replica.fetch.backoff.ms": "100",
		"log.retention.check.interval.ms": "50", "log.cleaner.backoff.ms": "50", "log.initial.task.delay.ms": "0", "auto.leader.rebalance.enable": "false",
	}})
	return &written{c, t, map[string]map[int32][]string{}}
}

func threeForRewind(t *testing.T) *written {
	return startForRewind(t, harness.Brokers(3, harness.Klamm)...)
}

func (w *written) write(topic string, partition int32, count int) {
	w.writeAged(topic, partition, count, 0)
}

func (w *written) writeAged(topic string, partition int32, count int, age time.Duration) {
	w.t.Helper()
	if w.values[topic] == nil {
		w.values[topic] = map[int32][]string{}
	}
	client := w.Client(kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.UnknownTopicRetries(-1))
	defer client.Close()
	ctx := harness.Context(w.t)
	defer context.AfterFunc(ctx, client.Close)()
	var records []*kgo.Record
	for _, value := range harness.Numbered(fmt.Sprint("after-", len(w.values[topic][partition])), count) {
		records = append(records, &kgo.Record{Topic: topic, Partition: partition, Key: []byte(value), Value: []byte(value), Timestamp: time.Now().Add(-age)})
		w.values[topic][partition] = append(w.values[topic][partition], value)
	}
	harness.Check(w.t, client.ProduceSync(ctx, records...).FirstErr())
}

// verify writes once more, since a reused epoch or producer id shows only then.
func (w *written) verify() {
	w.t.Helper()
	for topic, partitions := range w.values {
		w.WaitForPartitions(topic, len(partitions))
	}
	w.WaitHealthy()
	for topic, partitions := range w.values {
		for partition := range partitions {
			w.write(topic, partition, 1)
		}
		read := w.ReadAll(topic)
		for partition, want := range partitions {
			if got := harness.Values(read[partition]); !slices.Equal(got, want) {
				w.t.Fatalf("%s-%d holds %d records, of %d that were acknowledged; the last are %q", topic, partition, len(got), len(want), got[max(0, len(got)-3):])
			}
		}
		ledger.CompareReplicas(w.t, w.Cluster, topic)
	}
}

// waitForStatus returns the exit code. It waits because a broker's copy of the rewind's record trails the znode.
func (w *written) waitForStatus(parts ...string) (code int) {
	w.t.Helper()
	harness.Eventually(w.t, fmt.Sprintf("status says %q", parts), func() error {
		var status string
		status, code = w.Klamm("status")
		if slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(status, part) }) {
			return errors.New(status)
		}
		return nil
	})
	return code
}

func (w *written) stopAll() {
	for _, b := range w.Running() {
		b.Stop()
	}
}

// start starts the brokers one after the other.
func (w *written) start(ids ...int32) {
	for _, id := range ids {
		w.Broker(id).Start()
	}
}

func (w *written) setAside(b *harness.Broker, topic string) (records int) {
	folders, err := filepath.Glob(b.PartitionDir(topic, 0) + ".*-stray")
	harness.Check(w.t, err)
	for _, folder := range folders {
		batches, err := logfile.Read(folder)
		harness.Check(w.t, err)
		if len(batches) > 0 {
			records += int(logfile.End(batches) - batches[0].FirstOffset())
		}
	}
	return records
}

// leaveBrokerOneBehind stops the leader, writes on without it, and takes ZooKeeper back to when it led.
func (w *written) leaveBrokerOneBehind() {
	w.CreateTopicOn("t", [][]int32{{1, 2, 3}})
	w.write("t", 0, 1000)
	before := w.ZooKeeper.Copy()
	w.Broker(1).Kill()
	w.write("t", 0, 1000)
	w.stopAll()
	w.ZooKeeper.Rewind(before)
}

func TestAfterARewindTheMostCompleteLogLeads(t *testing.T) {
	w := threeForRewind(t)
	w.leaveBrokerOneBehind()
	w.start(1, 2, 3)
	w.verify()
}

func TestBrokersThatRememberNothingNoticeARewindByTheirLogs(t *testing.T) {
	w := threeForRewind(t)
	w.CreateTopicOn("t", [][]int32{{1, 2, 3}})
	w.write("t", 0, 10)
	before := w.ZooKeeper.Copy()
	for range 2 {
		for _, b := range w.Brokers {
			b.Restart()
			w.WaitHealthy()
		}
	}
	w.Broker(1).Stop()
	w.write("t", 0, 10)
	w.stopAll()
	for _, b := range w.Brokers {
		harness.Check(t, os.RemoveAll(filepath.Join(b.DataDir, "klamm.history")))
	}
	w.ZooKeeper.Rewind(before)
	w.start(1, 2, 3)
	w.verify()
}

func TestWhatABrokerTookUnawareOfARewindIsKeptAside(t *testing.T) {
	w := threeForRewind(t)
	w.leaveBrokerOneBehind()
	w.start(1)
	w.WaitForISR("t", 0, w.Broker(1))
	w.Produce("t", 0, "in", "another", "past")
	w.start(2, 3)
	w.verify()
	if kept := w.setAside(w.Broker(1), "t"); kept != 3 {
		t.Errorf("broker 1 has set aside %d records", kept)
	}
}

func TestProducerIDsAreNotHandedOutAgainAfterARewind(t *testing.T) {
	w := threeForRewind(t)
	w.CreateTopicOn("t", [][]int32{{1, 2, 3}})
	before := w.ZooKeeper.Copy()
	for range 30 {
		w.write("t", 0, 1)
	}
	for _, b := range w.Brokers {
		b.Kill() // so that nothing else differs
	}
	w.ZooKeeper.Rewind(before)
	w.start(1, 2, 3)
	for range 30 {
		w.write("t", 0, 1)
	}
	w.verify()
}

func TestWhatZooKeeperForgotIsServedAgainAndNothingIsDeleted(t *testing.T) {
	w := startForRewind(t, harness.Brokers(4, harness.Klamm)...)
	admin, ctx, week := w.Admin(), harness.Context(t), 8*24*time.Hour
	w.CreateTopicOn("again", [][]int32{{1, 2}, {2, 3}, {3, 1}})
	w.CreateTopicOn("longer", [][]int32{{1, 2, 3}})
	w.CreateTopicOn("grown", [][]int32{{2, 3}})
	w.CreateTopicOn("moved", [][]int32{{1, 2}})
	w.CreateTopicOn("untouched", [][]int32{{1, 2}}, "retention.ms=3600000")
	w.Produce("again", 0, "of the first topic of this name")
	w.write("moved", 0, 5)
	w.write("untouched", 0, 5)
	w.CreateTopicOn("mistaken", [][]int32{{1, 2}})
	w.Produce("mistaken", 0, "the only copy")
	before := w.ZooKeeper.Copy()

	w.CreateTopicOn("newer", [][]int32{{1, 2, 3}, {2, 3, 4}}, "cleanup.policy=compact", "retention.ms=-1")
	_, err := admin.DeleteTopic(ctx, "mistaken")
	harness.Check(t, err)
	w.WaitForFolders("mistaken", 0)
	_, err = admin.DeleteTopic(ctx, "again")
	harness.Check(t, err)
	harness.Eventually(t, "the topic is gone", func() error {
		if _, err := w.ZooKeeper.Get("/brokers/topics/again"); !errors.Is(err, harness.ErrNoNode) {
			return errors.New("its znode is there")
		}
		return nil
	})
	w.CreateTopicOn("again", [][]int32{{2, 4}})
	_, err = admin.AlterTopicConfigs(ctx, []kadm.AlterConfig{{Name: "retention.ms", Value: new("31536000000")}}, "longer")
	harness.Check(t, err)
	_, err = admin.UpdatePartitions(ctx, 2, "grown")
	harness.Check(t, err)
	w.WaitForPartitions("grown", 2)
	var move kadm.AlterPartitionAssignmentsReq
	move.Assign("moved", 0, []int32{3, 4})
	_, err = admin.AlterPartitionAssignments(ctx, move)
	harness.Check(t, err)
	w.WaitForFolders("moved", 0, 3, 4)
	w.writeAged("newer", 0, 5, week)
	w.writeAged("newer", 1, 5, week)
	w.writeAged("longer", 0, 5, week)
	for _, topic := range []string{"again", "grown", "moved"} {
		w.write(topic, 0, 5)
	}
	w.write("grown", 1, 5)
	var offsets kadm.Offsets
	offsets.AddOffset("newer", 1, 3, -1)
	harness.Check(t, admin.CommitAllOffsets(ctx, "readers", offsets))

	w.stopAll()
	w.ZooKeeper.Rewind(before)
	w.start(1, 2, 3, 4)
	w.verify()
	for topic, want := range map[string]string{"newer": "-1", "again": "-1", "longer": "-1", "untouched": "3600000"} {
		config, err := w.ZooKeeper.Get("/config/topics/" + topic)
		harness.Check(t, err)
		wantAll(t, "the config of "+topic, config, `"retention.ms":"`+want+`"`)
	}
	for topic, want := range map[string][]int32{"moved": {3, 4}, "newer": {1, 2, 3}, "again": {2, 4}} {
		w.WaitForFolders(topic, 0, want...)
	}
	harness.Eventually(t, "the group's offset is back in ZooKeeper", func() error {
		if offset, _ := w.ZooKeeper.Get("/consumers/readers/offsets/newer/1"); offset != "3" {
			return fmt.Errorf("it is %q", offset)
		}
		return nil
	})
	w.waitForStatus("no retention or compaction", "again", "longer", "newer")

	// A topic whose deletion was forgotten is back empty. Its records come back once it is deleted again.
	for _, args := range [][]string{{"topic", "delete", "mistaken", "--yes"}, {"topic", "undelete", "mistaken"}} {
		if output, code := w.Klamm(args...); code != 0 {
			t.Fatalf("klamm %v: %s", args, output)
		}
	}
	if got := harness.Values(w.ReadAll("mistaken")[0]); !slices.Equal(got, []string{"the only copy"}) {
		t.Errorf("the undeleted topic holds %q", got)
	}

	// Retention is back once it is set.
	_, err = w.Admin().AlterTopicConfigs(harness.Context(t), []kadm.AlterConfig{{Name: "retention.ms", Value: new("1")}}, "longer")
	harness.Check(t, err)
	harness.Eventually(t, "old records go", func() error {
		if start := w.StartOffsets("longer")[0]; start < 5 {
			return fmt.Errorf("the log starts at %d", start)
		}
		return nil
	})
}

func TestRunningBrokersRecoverFromARewindAndSaySo(t *testing.T) {
	w := threeForRewind(t)
	metrics := withHTTP(t, w.Broker(3))
	w.CreateTopic("t", 3, 3, "min.insync.replicas=2")
	load := ledger.Start(t, w.Cluster, "t")
	before := w.ZooKeeper.Copy()
	for range 2 {
		for _, b := range w.Brokers {
			b.Restart()
			w.WaitHealthy()
		}
	}
	w.CreateTopicOn("newer", [][]int32{{1, 2, 3}}, "retention.ms=-1")
	w.writeAged("newer", 0, 5, 8*24*time.Hour)
	wantAll(t, "the metrics", metrics(), "\nklamm_zookeeper_rewound 0\n")

	w.ZooKeeper.Rewind(before)
	for _, b := range w.Brokers {
		b.WaitForLog("ZooKeeper has gone back in time")
	}
	load.WaitForProgress()
	w.verify()
	load.Verify()
	wantAll(t, "the metrics", metrics(), "\nklamm_zookeeper_rewound 1\n")
	w.waitForStatus("ZooKeeper went back in time", "configs, ACLs, users", "newer")
	report, code := w.Klamm("doctor")
	if wantAll(t, "the doctor", report, "zookeeper-rewound", "configs, ACLs, users", "klamm zk dismiss"); code == 0 {
		t.Error("the doctor finds no fault")
	}

	dismissed, _ := w.Klamm("zk", "dismiss")
	wantAll(t, "dismiss", dismissed, "Dismissed")
	harness.Eventually(t, "nothing reports it any more", func() error {
		status, _ := w.Klamm("status")
		if strings.Contains(status, "back in time") || !strings.Contains(metrics(), "\nklamm_zookeeper_rewound 0\n") {
			return errors.New(status)
		}
		return nil
	})
	if report, code := w.Klamm("doctor"); code != 0 {
		t.Errorf("the doctor says:\n%s", report)
	}
}

func TestARewindThatLosesOnlyAConfigIsNoticed(t *testing.T) {
	w := threeForRewind(t)
	w.CreateTopicOn("t", [][]int32{{1, 2, 3}})
	w.write("t", 0, 1)
	w.WaitHealthy()
	before := w.ZooKeeper.Copy()
	_, err := w.Admin().AlterTopicConfigs(harness.Context(t), []kadm.AlterConfig{{Name: "retention.bytes", Value: new("-1")}, {Name: "retention.ms", Value: new("31536000000")}}, "t")
	harness.Check(t, err)
	harness.Eventually(t, "a broker has noted the change", func() error {
		if note, _ := os.ReadFile(filepath.Join(w.Broker(1).DataDir, "klamm.cluster")); !strings.Contains(string(note), "31536000000") {
			return fmt.Errorf("its note is %s", note)
		}
		return nil
	})
	w.ZooKeeper.Rewind(before)
	harness.Eventually(t, "the topic has no retention", func() error {
		if config, _ := w.ZooKeeper.Get("/config/topics/t"); !strings.Contains(config, `"retention.ms":"-1"`) {
			return fmt.Errorf("its config is %s", config)
		}
		return nil
	})
	w.verify()
}

func TestAnOperatorCanEndTheWaitForABrokerAfterARewind(t *testing.T) {
	w := threeForRewind(t)
	w.CreateTopicOn("t", [][]int32{{3, 1, 2}})
	w.CreateTopicOn("elsewhere", [][]int32{{1, 2}})
	w.write("t", 0, 10)
	w.write("elsewhere", 0, 10)
	before := w.ZooKeeper.Copy()
	w.Broker(1).Stop()
	w.Broker(2).Stop()
	w.Produce("t", 0, "only", "on", "broker", "3")
	w.Broker(3).Stop()
	w.ZooKeeper.Rewind(before)
	w.start(1, 2)
	w.write("elsewhere", 0, 1)
	report, _ := w.Klamm("doctor", "--grace", "0s")
	wantAll(t, "the doctor", report, "offline-partition", "Start broker 3", "--election-type unclean")

	_, err := w.Admin().ElectLeaders(harness.Context(t), kadm.ElectLiveReplica, kadm.TopicsSet{"t": {0: {}}})
	harness.Check(t, err)
	w.write("t", 0, 10)
	w.start(3)
	w.verify()
	if kept := w.setAside(w.Broker(3), "t"); kept != 14 {
		t.Errorf("broker 3 has set aside %d records", kept)
	}
}

func TestARewindIsRecoveredFromBesideAJavaController(t *testing.T) {
	w := startForRewind(t, harness.Java)
	w.Add(harness.Klamm).Start()
	w.Add(harness.Klamm).Start()
	w.WaitForBrokers()
	w.CreateTopicOn("t", [][]int32{{2, 1, 3}})
	w.write("t", 0, 10)
	before := w.ZooKeeper.Copy()
	w.Broker(2).Stop()
	w.write("t", 0, 10)
	w.Broker(3).Restart()
	w.WaitForISR("t", 0, w.Broker(1), w.Broker(3))
	w.Broker(3).Stop()
	w.Broker(1).Stop()
	w.ZooKeeper.Rewind(before)
	w.start(3)
	w.Broker(1).WaitUnregistered()
	w.start(1, 2)
	w.verify()
}

func TestATopicsIDComesFromItsReplicas(t *testing.T) {
	for name, edit := range map[string]func(conn *zk.Conn) error{
		"the id is dropped": func(conn *zk.Conn) error {
			_, err := conn.Set("/brokers/topics/t", []byte(`{"version":1,"partitions":{"0":[1,2,3]}}`), -1)
			return err
		},
		"the znode is made anew": func(conn *zk.Conn) error {
			var ops []any
			for _, below := range []string{"/partitions/0/state", "/partitions/0", "/partitions", ""} {
				ops = append(ops, &zk.DeleteRequest{Path: "/brokers/topics/t" + below, Version: -1})
			}
			_, err := conn.Multi(append(ops, &zk.CreateRequest{Path: "/brokers/topics/t", Data: []byte(`{"version":1,"partitions":{"0":[1,2,3]}}`), Acl: zk.WorldACL(zk.PermAll)})...)
			return err
		},
	} {
		t.Run(name, func(t *testing.T) {
			w := startForRewind(t, harness.Brokers(4, harness.Klamm)...)
			w.CreateTopicOn("t", [][]int32{{1, 2, 3}})
			w.write("t", 0, 10)
			w.Broker(1).Stop()
			w.write("t", 0, 10)
			w.stopAll()
			harness.Check(t, w.ZooKeeper.Do(edit))
			w.start(4, 1, 2, 3)
			w.verify()
		})
	}
}
