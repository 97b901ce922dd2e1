package storage

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm/klamm/integration/internal/harness"
	"github.com/klamm/klamm/integration/internal/logfile"
)

func describeDirs(t *testing.T, admin *kadm.Client, b *harness.Broker) kadm.DescribedLogDirs {
	dirs, err := admin.DescribeBrokerLogDirs(harness.Context(t), b.ID, nil)
	harness.Check(t, err)
	return dirs
}

func TestReplicasSpreadOverDirsMoveAndSurviveTheLossOfOne(t *testing.T) {
	c := start(t, map[string]string{"replica.high.watermark.checkpoint.interval.ms": "100"}, harness.Klamm, harness.Klamm)
	b, admin := c.Broker(1), c.Admin()
	first, second := b.DataDir, filepath.Join(c.Dir, "second")
	harness.Check(t, os.MkdirAll(filepath.Join(second, "lost+found"), 0o700))
	b.Settings["log.dirs"] = first + "," + second
	b.Restart()
	b.WaitForLog("lost+found")
	for _, topic := range []string{"moved", "lost", "kept"} {
		c.CreateTopicOn(topic, [][]int32{{1, 2}}, "segment.bytes=2000")
	}
	if output := c.Tool(harness.Kafka39, "kafka-log-dirs", "--describe", "--broker-list", "1"); !strings.Contains(output, `"partition":"lost-0"`) {
		t.Fatal(output)
	}
	if dirs := describeDirs(t, admin, b); len(dirs[first].Topics) != 2 || len(dirs[second].Topics["lost"]) != 1 {
		t.Fatalf("placement: %+v", dirs)
	}

	// There and back again, while it is written to.
	client := producer(c)
	var want []string
	write := func() {
		want = append(want, compressible(len(want)))
		send(t, client, record("moved", "", want[len(want)-1]))
	}
	for _, dir := range []string{second, first} {
		for range 50 {
			write()
		}
		replies, err := admin.AlterBrokerReplicaLogDirs(harness.Context(t), b.ID, kadm.AlterReplicaLogDirsReq{dir: {"moved": {0: {}}}})
		harness.Check(t, errors.Join(err, replies["moved"][0].Err))
		harness.Eventually(t, "the move", func() error {
			write()
			if replica, found := describeDirs(t, admin, b)[dir].Topics["moved"][0]; !found || replica.IsFuture {
				return fmt.Errorf("%s has %+v", dir, replica)
			}
			return nil
		})
	}
	wantLines(t, "moved", harness.Values(c.ReadAll("moved")[0]), want)

	// The disk is unmounted, so to speak. The broker notices at its next checkpoint.
	c.Produce("lost", 0, "before")
	harness.Check(t, os.Rename(second, second+".gone"))
	c.Produce("lost", 0, "during")
	c.WaitForISR("lost", 0, c.Broker(2))
	c.Produce("lost", 0, "after")
	wantLines(t, "lost", harness.Values(c.ReadAll("lost")[0]), []string{"before", "during", "after"})
	c.Produce("kept", 0, "still served")
	c.WaitForISR("kept", 0, c.Brokers...)
	if dirs := describeDirs(t, admin, b); c.Leader("kept", 0) != b || dirs[first].Err != nil || !errors.Is(dirs[second].Err, kerr.KafkaStorageError) {
		t.Fatalf("%s leads; dirs: %+v", c.Leader("kept", 0), dirs)
	}
}

func contentsOf(t *testing.T, dir string) map[string]string {
	contents := map[string]string{}
	harness.Check(t, filepath.WalkDir(dir, func(path string, entry os.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		content, err := os.ReadFile(path)
		contents[path] = string(content)
		return err
	}))
	return contents
}

func TestADirOfAnotherBrokerOrInUseStopsTheStart(t *testing.T) {
	c := start(t, nil, harness.Klamm)
	c.CreateTopic("events", 1, 1)
	c.Produce("events", 0, "kept")
	owner, intruder := c.Broker(1), c.Add(harness.Klamm)
	intruder.Settings["log.dirs"] = owner.DataDir
	refused := func(words ...string) {
		t.Helper()
		before := contentsOf(t, owner.DataDir)
		intruder.Launch()
		if err := intruder.WaitExit(); err == nil {
			t.Fatal("the exit status is 0")
		}
		for _, word := range append(words, owner.DataDir) {
			if !strings.Contains(intruder.Log(), word) {
				t.Errorf("the error does not name %q:\n%s", word, intruder.Log())
			}
		}
		if !maps.Equal(contentsOf(t, owner.DataDir), before) {
			t.Error("the dir was changed")
		}
	}
	owner.Freeze()
	intruder.Settings["broker.id"] = "1"
	refused("in use", fmt.Sprint(owner.Pid()))
	owner.Thaw()
	owner.Stop()
	intruder.Settings["broker.id"] = "2"
	refused("broker 1", "broker 2")

	var cluster struct{ ID string }
	harness.Check(t, c.ZooKeeper.GetJSON("/cluster/id", &cluster))
	intruder.Settings["broker.id"], intruder.Settings["zookeeper.connect"] = "1", c.ZooKeeper.Connect()+"/elsewhere"
	refused(cluster.ID, "ZooKeeper holds no cluster")

	ours := cluster.ID
	other := harness.Start(t, harness.Options{Brokers: harness.Brokers(1, harness.Klamm), ZooKeeper: c.ZooKeeper.Under("/elsewhere")})
	harness.Check(t, other.ZooKeeper.GetJSON("/cluster/id", &cluster))
	refused(ours, "ZooKeeper holds cluster "+cluster.ID)
}

func flipMiddleByte(t *testing.T, path string) {
	content, err := os.ReadFile(path)
	harness.Check(t, err)
	content[len(content)/2] ^= 0x10
	harness.Check(t, os.WriteFile(path, content, 0o600))
}

func TestDamageIsNotServedAndDoesNotSpread(t *testing.T) {
	c := start(t, nil, harness.Klamm, harness.Klamm)
	damaged, healthy := c.Broker(1), c.Broker(2)
	want := harness.Numbered(compressible(), 31)
	c.CreateTopicOn("flushed", [][]int32{{1}})
	c.CreateTopicOn("replicated", [][]int32{{1, 2}})
	for _, value := range want {
		c.Produce("flushed", 0, value)
	}
	damaged.Stop()
	flipMiddleByte(t, files(t, damaged.PartitionDir("flushed", 0), ".log")[0])
	damaged.Start()
	c.WaitHealthy()
	good, err := fetchOnce(t, damaged, "flushed", 0)
	harness.Check(t, err)
	at := logfile.End(logfile.Split(good))
	if _, err := fetchOnce(t, damaged, "flushed", at); at == 0 || !errors.Is(err, kerr.CorruptMessage) {
		t.Fatalf("a fetch at %d gave %v", at, err)
	}
	if rest, err := fetchOnce(t, damaged, "flushed", at+1); err != nil || logfile.End(logfile.Split(rest)) != 31 {
		t.Fatalf("the records after the damage: %d bytes, %v", len(rest), err)
	}

	// The leader is the last in sync when it dies, and returns with a damaged batch.
	healthy.Restart()
	c.WaitHealthy()
	for _, value := range want {
		c.Produce("replicated", 0, value)
	}
	healthy.Kill()
	c.WaitForISR("replicated", 0, damaged)
	damaged.Kill()
	flipMiddleByte(t, files(t, damaged.PartitionDir("replicated", 0), ".log")[0])
	healthy.Start()
	damaged.Start()
	c.WaitHealthy()
	wantLines(t, "replicated", harness.Values(c.ReadAll("replicated")[0]), want)
	dir := damaged.PartitionDir("replicated", 0)
	c.WaitVerified("replicated")
	harness.Check(t, logfile.Compare(batches(t, dir), batches(t, healthy.PartitionDir("replicated", 0)), 0, 31))
}

func TestFiveThousandSegmentsUnder1024Descriptors(t *testing.T) {
	const partitions, segments = 10, 500
	c := start(t, nil, harness.Klamm)
	b := c.Broker(1)
	b.Wrapper = []string{"sh", "-c", `ulimit -n 1024 && exec "$@"`, "sh"}
	b.Restart()
	c.CreateTopic("many", partitions, 1, "segment.bytes=100")
	client, want := producer(c), harness.Numbered("value", segments)
	for _, value := range want {
		var records []*kgo.Record
		for partition := range int32(partitions) {
			records = append(records, &kgo.Record{Topic: "many", Partition: partition, Value: []byte(value)})
		}
		send(t, client, records...)
	}
	b.Kill()
	b.Start()
	c.WaitHealthy()
	read := c.ReadAll("many")
	for partition := range int32(partitions) {
		wantLines(t, fmt.Sprint("partition ", partition), harness.Values(read[partition]), want)
		if n := len(files(t, b.PartitionDir("many", partition), ".log")); n != segments {
			t.Fatalf("partition %d has %d segments", partition, n)
		}
	}
}
