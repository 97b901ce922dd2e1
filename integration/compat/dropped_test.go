package compat

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/klamm/klamm/integration/internal/harness"
)

// A broker is away while it loses replicas. The second time, the controller dies before it returns,
// and the next one cannot know that ZooKeeper has not gone back in time.
func TestALateOrderDeletesOnlyTheLogThatItMeant(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Options{Brokers: harness.Brokers(3, harness.Klamm), Settings: map[string]string{"zookeeper.session.timeout.ms": "6000"}})
	controller := c.Controller()
	stays, leaves := c.Others(controller)[0], c.Others(controller)[1]
	setAside := map[string]int{"moved": 0, "namesake": 1, "inherited": 1}
	awaitRecords := func(want int) {
		harness.Eventually(t, fmt.Sprint(want, " topics have dropped replicas"), func() error {
			topics, err := c.ZooKeeper.Children("/klamm/dropped")
			if err == nil && len(topics) != want {
				return fmt.Errorf("these have: %v", topics)
			}
			return err
		})
	}
	dropWhileAway := func(topics ...string) {
		leaves.Stop()
		for _, topic := range topics {
			startMoves(t, c, topic, [][]int32{{stays.ID}})
		}
		awaitRecords(len(topics))
	}
	for topic := range setAside {
		c.CreateTopicOn(topic, [][]int32{{stays.ID, leaves.ID}})
		c.Produce(topic, 0, "v")
	}

	dropWhileAway("moved", "namesake")
	// Without its manifest, which would put the id right, this is another topic's log.
	manifests, err := filepath.Glob(filepath.Join(leaves.PartitionDir("namesake", 0), "*.klamm.deleted"))
	harness.Check(t, err)
	for _, manifest := range manifests {
		harness.Check(t, os.Remove(manifest))
	}
	otherID := []byte("version: 0\ntopic_id: pG0opMeWTD-Tqe85AocslQ")
	harness.Check(t, os.WriteFile(filepath.Join(leaves.PartitionDir("namesake", 0), "partition.metadata"), otherID, 0o600))
	leaves.Start()
	awaitRecords(0)

	dropWhileAway("inherited")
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
