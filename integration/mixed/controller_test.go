package mixed

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/klamm/klamm/integration/internal/harness"
)

// One Java broker serves all these stories, since it is slow to start.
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

	// Only klamm keeps the replicas of a deleted topic.
	if output, code := c.Klamm("topic", "undelete", topic); code == 0 || !strings.Contains(output, "would come back empty") {
		t.Errorf("undeleting what only the Java broker had: %s", output)
	}
	c.CreateTopicOn(topic, [][]int32{{java.ID, last.ID}})
	c.Produce(topic, 0, values...)
	c.WaitHealthy(topic)
	for _, args := range [][]string{{"topic", "purge", topic, "--yes"}, {"topic", "delete", topic, "--yes"}, {"topic", "undelete", topic}} {
		if output, code := c.Klamm(args...); code != 0 {
			t.Fatalf("klamm %v: %s", args, output)
		}
	}
	c.WaitForISR(topic, 0, java, last)
	last.Stop()
	if got := harness.Values(c.ReadAll(topic)[0]); !slices.Equal(got, values) {
		t.Errorf("the Java broker has copied %q of the undeleted topic", got)
	}
}
