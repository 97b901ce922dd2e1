package ensemble

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/integration/internal/harness"
)

func fourForRewind(t *testing.T) *written {
	return startForRewind(t, harness.Brokers(4, harness.Klamm)...)
}

// autoCreate has a broker create a topic, as it does for a producer.
func (w *written) autoCreate(b *harness.Broker, topic string) {
	harness.Eventually(w.t, topic+" is in ZooKeeper", func() error {
		_, _ = b.Request(harness.Context(w.t), &kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{{Topic: &topic}}, AllowAutoTopicCreation: true})
		_, err := w.ZooKeeper.Get("/brokers/topics/" + topic)
		return err
	})
}

func TestANewTopicDoesNotTakeTheNameOfOneThatARewindForgot(t *testing.T) {
	w := fourForRewind(t)
	w.CreateTopicOn("t", [][]int32{{1, 2}})
	before := w.ZooKeeper.Copy()
	w.CreateTopicOn("newer", [][]int32{{3, 4}})
	w.write("newer", 0, 100)
	w.stopAll()
	w.ZooKeeper.Rewind(before)
	w.start(1, 2)
	w.write("t", 0, 1)
	w.autoCreate(w.Broker(1), "newer")
	if w.waitForStatus("waits for brokers 3,4") == 0 {
		t.Error("status finds the cluster healthy")
	}
	if said, code := w.Klamm("zk", "dismiss"); code == 0 {
		t.Errorf("dismiss says %s", said)
	}
	w.start(3, 4)
	w.verify()
}

func TestGivingUpOnABrokerAfterARewindLetsNewTopicsStart(t *testing.T) {
	w := fourForRewind(t)
	w.CreateTopicOn("t", [][]int32{{1, 2}})
	before := w.ZooKeeper.Copy()
	w.CreateTopicOn("newer", [][]int32{{4}})
	w.stopAll()
	w.ZooKeeper.Rewind(before)
	w.start(1, 2, 3)
	w.autoCreate(w.Broker(1), "other")
	if said, code := w.Klamm("zk", "dismiss", "--give-up"); code != 0 {
		t.Fatalf("dismiss says %s", said)
	}
	w.write("other", 0, 1)
	w.verify()
}

func TestATransactionWaitsForATopicThatARewindForgot(t *testing.T) {
	w := fourForRewind(t)
	w.CreateTopicOn("t", [][]int32{{1, 2}})
	w.CreateTopicOn("__transaction_state", [][]int32{{1, 2, 3}, {1, 2, 3}, {1, 2, 3}}, "cleanup.policy=compact")
	before := w.ZooKeeper.Copy()
	w.CreateTopicOn("newer", [][]int32{{4}})
	producer, ctx := w.Client(kgo.TransactionalID("x")), harness.Context(t)
	harness.Check(t, producer.BeginTransaction())
	harness.Check(t, producer.ProduceSync(ctx, &kgo.Record{Topic: "t"}, &kgo.Record{Topic: "newer"}).FirstErr())
	w.stopAll()
	w.ZooKeeper.Rewind(before)
	w.start(1, 2, 3)
	harness.Check(t, producer.EndTransaction(ctx, kgo.TryCommit))
	<-time.After(4 * time.Second) // the fault is this absence: it outlasts the coordinator's patience with a missing topic
	w.start(4)
	consumer := w.Client(kgo.ConsumeTopics("newer"), kgo.FetchIsolationLevel(kgo.ReadCommitted()))
	for consumer.PollFetches(ctx).NumRecords() == 0 {
		harness.Check(t, ctx.Err())
	}
}

func TestARewindDoesNotUndoAnEarlierUncleanElection(t *testing.T) {
	w := threeForRewind(t)
	w.CreateTopicOn("t", [][]int32{{1, 2, 3}}, "unclean.leader.election.enable=true")
	w.write("t", 0, 5)
	w.Broker(2).Stop()
	w.Broker(3).Stop()
	w.Produce("t", 0, harness.Numbered("abandoned", 50)...)
	w.Broker(1).Stop()
	w.start(2, 3)
	w.WaitForISR("t", 0, w.Broker(2), w.Broker(3))
	w.write("t", 0, 20)
	before := w.ZooKeeper.Copy()
	w.CreateTopicOn("newer", [][]int32{{2}})
	w.stopAll()
	w.ZooKeeper.Rewind(before)
	w.start(1, 2, 3)
	w.verify()
	w.waitForStatus("set records aside")
}

func TestARewindDoesNotWaitForABrokerThatWasDrainedSince(t *testing.T) {
	w := fourForRewind(t)
	w.CreateTopicOn("moved", [][]int32{{4, 1, 2}})
	w.CreateTopicOn("still", [][]int32{{1, 2, 3}})
	w.write("moved", 0, 5)
	w.write("still", 0, 5)
	before := w.ZooKeeper.Copy()
	var move kadm.AlterPartitionAssignmentsReq
	move.Assign("moved", 0, []int32{3, 1, 2})
	_, err := w.Admin().AlterPartitionAssignments(harness.Context(t), move)
	harness.Check(t, err)
	w.WaitForFolders("moved", 0, 1, 2, 3)
	w.WaitHealthy()
	w.stopAll()
	w.ZooKeeper.Rewind(before)
	w.start(1, 2, 3)
	w.verify()
	w.WaitForISR("moved", 0, w.Broker(1), w.Broker(2), w.Broker(3))
}

func TestARewindFindsNoDifferenceInAReplicaThatCopiedACompactedLog(t *testing.T) {
	w := threeForRewind(t)
	w.CreateTopicOn("t", [][]int32{{1, 2, 3}}, "cleanup.policy=compact", "segment.bytes=400", "min.cleanable.dirty.ratio=0")
	producer := w.Client(kgo.DisableIdempotentWrite(), kgo.DefaultProduceTopic("t"))
	write := func(keys ...string) {
		for _, key := range keys {
			harness.Check(t, producer.ProduceSync(harness.Context(t), kgo.KeyStringRecord(key, key)).FirstErr())
		}
	}
	write("first", "second")
	w.Broker(3).Stop()
	write("again", "again", "a", "b", "c", "d", "e", "f", "g", "h", "i", "j", "k")
	harness.Eventually(t, "the topic is compacted", func() error {
		if values := harness.Values(w.ReadAll("t")[0]); values[3] != "a" {
			return fmt.Errorf("it holds %q", values)
		}
		return nil
	})
	w.start(3)
	w.WaitHealthy()
	before := w.ZooKeeper.Copy()
	w.CreateTopicOn("newer", [][]int32{{2}})
	w.stopAll()
	w.ZooKeeper.Rewind(before)
	w.start(1, 2, 3)
	w.WaitHealthy()
	if i := slices.IndexFunc(w.Brokers, func(b *harness.Broker) bool { return w.setAside(b, "t") > 0 }); i >= 0 {
		t.Errorf("%s has set records aside", w.Brokers[i])
	}
}
