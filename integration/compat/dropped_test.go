package compat

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/go-zookeeper/zk"

	"github.com/klamm/klamm/integration/internal/harness"
)

// A broker is away while it loses three replicas, and the controller dies before it returns.
// For two of them the order is of the kind that a ZooKeeper brings up when it goes back in time.
func TestALateOrderDeletesOnlyTheLogThatItMeant(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Options{Brokers: harness.Brokers(3, harness.Klamm), Settings: map[string]string{"zookeeper.session.timeout.ms": "6000"}})
	controller := c.Controller()
	stays, leaves := c.Others(controller)[0], c.Others(controller)[1]
	setAside := map[string]int{"moved": 0, "newer": 1, "namesake": 1}
	awaitRecords := func(want int) {
		harness.Eventually(t, fmt.Sprint(want, " topics have dropped replicas"), func() error {
			topics, err := c.ZooKeeper.Children("/klamm/dropped")
			if err == nil && len(topics) != want {
				return fmt.Errorf("these have: %v", topics)
			}
			return err
		})
	}
	for topic := range setAside {
		c.CreateTopicOn(topic, [][]int32{{stays.ID, leaves.ID}})
	}
	startMoves(t, c, "newer", [][]int32{{leaves.ID, stays.ID}}) // raises the leader epoch to 1
	harness.Eventually(t, "the leader has that epoch", func() error {
		epochs, err := c.Admin().ListEndOffsets(harness.Context(t), "newer")
		if end, _ := epochs.Lookup("newer", 0); err == nil && end.LeaderEpoch < 1 {
			return fmt.Errorf("it answers %+v", end)
		}
		return err
	})
	for topic := range setAside {
		c.Produce(topic, 0, "v")
	}
	leaves.Stop()
	for topic := range setAside {
		startMoves(t, c, topic, [][]int32{{stays.ID}})
	}
	awaitRecords(3)

	var record map[string]any
	harness.Check(t, c.ZooKeeper.GetJSON("/klamm/dropped/newer", &record))
	harness.Check(t, c.ZooKeeper.Do(func(conn *zk.Conn) error {
		_, err := conn.Set("/klamm/dropped/newer", fmt.Appendf(nil, `{"brokers":{"%d":{"0":0}},"topic_id":%q,"version":1}`, leaves.ID, record["topic_id"]), -1)
		return err
	}))
	otherID := []byte("version: 0\ntopic_id: pG0opMeWTD-Tqe85AocslQ")
	harness.Check(t, os.WriteFile(filepath.Join(leaves.PartitionDir("namesake", 0), "partition.metadata"), otherID, 0o600))
	controller.Kill()
	leaves.Start()

	awaitRecords(0)
	for topic, want := range setAside {
		dir := leaves.PartitionDir(topic, 0)
		kept, err := filepath.Glob(dir + ".*-stray/*.log")
		harness.Check(t, err)
		if _, err := os.Stat(dir); !os.IsNotExist(err) || len(kept) != want {
			t.Errorf("%s: looking at its folder gives %v, and %v are set aside", topic, err, kept)
		}
	}
}
