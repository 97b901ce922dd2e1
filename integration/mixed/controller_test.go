package mixed

import (
	"fmt"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/klamm/klamm/integration/internal/harness"
)

// One Java broker serves all three stories, since it is slow to start.
func TestKlammControllerRecoversFromMovesAndDeletesAJavaReplica(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Options{Brokers: harness.Brokers(3, harness.Klamm), Settings: map[string]string{
		"replica.fetch.backoff.ms": "100", "auto.leader.rebalance.enable": "false"}})
	controller := c.Controller()
	last, behind := c.Others(controller)[0], c.Others(controller)[1]
	java := c.Add(harness.Java)
	java.Start()
	c.WaitForBrokers()
	c.CreateTopicOn(topic, [][]int32{{last.ID, behind.ID, java.ID}})
	c.CreateTopicOn("empty", [][]int32{{last.ID, java.ID}})
	values := harness.Numbered("v", 5)
	wantValues := func() {
		t.Helper()
		c.WaitHealthy()
		if got := harness.Values(c.ReadAll(topic)[0]); !slices.Equal(got, values) {
			t.Fatalf("the partition holds %q, want %q", got, values)
		}
	}

	// The last replica in sync loses its disk, and only the Java follower has everything.
	c.Produce(topic, 0, values[:2]...)
	behind.Stop()
	c.Produce(topic, 0, values[2:]...)
	java.Stop()
	c.WaitForISR(topic, 0, last)
	last.Kill()
	last.LoseDisk()
	last.Start()
	behind.Start()
	java.Start()
	controller.WaitForLog(fmt.Sprintf("broker %d has the most complete log of %s-0, ending at offset 5", java.ID, topic))
	wantValues()

	// The partition moves off the Java broker, which leads it, and back.
	for _, target := range [][]int32{{controller.ID, last.ID}, {java.ID}} {
		var move kadm.AlterPartitionAssignmentsReq
		move.Assign(topic, 0, target)
		results, err := c.Admin().AlterPartitionAssignments(harness.Context(t), move)
		harness.Check(t, err)
		harness.Check(t, results.Error())
		c.WaitForFolders(topic, 0, target...)
		wantValues()
	}

	_, err := c.Admin().DeleteTopic(harness.Context(t), topic)
	harness.Check(t, err)
	c.WaitForFolders(topic, 0)
}
