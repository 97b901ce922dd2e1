package plan

import (
	"fmt"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/coordinator/interbroker"
	"github.com/klamm/klamm/coordinator/internal/znode"
	"github.com/klamm/klamm/coordinator/leaderchange"
	"github.com/klamm/klamm/coordinator/rewind"
	"github.com/klamm/klamm/coordinator/tagged"
)

// newOldStory is newStory in a cluster of Kafka 2.4, whose topic has no id.
func newOldStory(t *testing.T, klamm bool, replicas ...int32) *story {
	s := newStory(t, replicas...)
	config := s.config
	config.Protocol = interbroker.Oldest
	s.Planner, s.klamm = New(config, s.now), klamm
	return s.observe(Observation{Topics: []Topic{{Name: "t", Topic: znode.Topic{Partitions: []znode.Assignment{{Replicas: replicas}}}}}})
}

func (s *story) versions(broker int32) (versions []int16) {
	for _, m := range s.last.Messages {
		if m.Broker == broker {
			versions = append(versions, m.Request.GetVersion())
		}
	}
	return versions
}

func TestEachBrokerGetsVersionsThatItReads(t *testing.T) {
	for _, c := range []struct {
		protocol interbroker.Protocol
		klamm    bool
		want     string
	}{
		{interbroker.Oldest, false, "[4 6 2]"}, {interbroker.Oldest, true, "[4 6 4]"},
		{interbroker.Kafka28, false, "[5 7 3]"}, {interbroker.Kafka28, true, "[7 8 4]"}, {interbroker.Latest, false, "[7 8 4]"},
	} {
		s := newOldStory(t, c.klamm, 1, 2)
		s.config.Protocol = c.protocol
		s.shutDown(1)
		s.told(1, "LeaderAndISR UpdateMetadata stop").equal(s.versions(1), c.want)
	}
}

func TestAnEarlyStopReplicaHasOneDeleteFlag(t *testing.T) {
	type state = kmsg.StopReplicaRequestTopicPartitionState
	var got string
	for _, request := range splitStopReplica(&kmsg.StopReplicaRequest{Version: 2, Topics: []kmsg.StopReplicaRequestTopic{
		{Topic: "a", PartitionStates: []state{{Partition: 0, Delete: true}, {Partition: 1}}}, {Topic: "b", PartitionStates: []state{{Partition: 2, Delete: true}}},
	}}) {
		got += fmt.Sprint(request.DeletePartitions, ":")
		for _, topic := range request.Topics {
			got += fmt.Sprint(topic.Topic, topic.Partitions)
		}
	}
	if want := "false:a[1]true:a[0]b[2]"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestALeadersOwnISRDecidesTheNextElection(t *testing.T) {
	s := newOldStory(t, false, 1, 2, 3)
	s.equal(s.MayHaveLeaderWrites(), "[{t 0 []}]")
	written := func(partitionEpoch int32, isr ...int32) Observation {
		return Observation{LeaderWrites: []ObservedState{{"t", 0, znode.State{Leader: 1, ISR: isr, PartitionEpoch: partitionEpoch}}}}
	}
	s.observe(written(1, 1)).wrote("").told(4, "UpdateMetadata")
	delete(s.epochs, 1)
	s.observe(written(2, 1, 3)).wrote("leader 3 epoch 1 isr [3]").equal(s.state().PartitionEpoch, 3)
	s.observe(written(2, 1, 3)).wrote("").told(4, "")
	s.equal(newOldStory(t, true, 1, 2).MayHaveLeaderWrites(), "[]")
}

func TestKlammsOwnChecksGoByNameWithoutTopicIDs(t *testing.T) {
	s := newOldStory(t, true, 1, 2, 3)
	s.last = s.OnResponse(s.now, Message{Broker: 3, BrokerEpoch: 30}, &kmsg.LeaderAndISRResponse{
		Partitions: []kmsg.LeaderAndISRResponseTopicPartition{{Topic: "t", ErrorCode: kerr.KafkaStorageError.Code}},
	})
	s.wrote("leader 1 epoch 1 isr [1 2]").register(3)

	stale := s.proposal(1, 2, 3)
	proposal := &stale.Topics[0].Partitions[0]
	stale.Version, proposal.NewEpochISR = 1, nil
	tagged.BrokerEpochs.SetJSON(&proposal.UnknownTags, map[int32]int64{3: 30})
	response, _ := s.AlterPartition(s.now, stale)
	s.equal(response.Topics[0].Partitions[0].ErrorCode, kerr.OperationNotAttempted.Code)

	s.equal(s.changeLeader(s.now, 1, leaderchange.Request{Topic: "t", LeaderEpoch: 1, Successors: []int32{2}}), leaderchange.Granted)
}

func TestALeaderThatCannotTakeARefusalIsToldTheISRAsItIs(t *testing.T) {
	s := newStory(t, 1, 2, 3)
	s.shutDown(3)
	request := s.proposal(1, 2, 3)
	request.Version, request.Topics[0].Topic = 0, "t"
	before := s.state().PartitionEpoch
	for range 2 { // the first reply is lost
		response, _ := s.AlterPartition(s.now, request)
		got := response.Topics[0].Partitions[0]
		s.equal(fmt.Sprint(got.ErrorCode, got.ISR, got.PartitionEpoch), fmt.Sprint(0, []int32{1, 2}, before+1))
	}
	request.Topics[0].Partitions[0].LeaderEpoch++
	response, _ := s.AlterPartition(s.now, request)
	s.equal(response.ErrorCode, kerr.NotController.Code)
}

// afterTheMigration is a controller that has found t without an id. Broker 1 was the last in sync, and broker 2 is down.
func afterTheMigration(t *testing.T) *story {
	s := newStory(t, 1, 2)
	s.Planner = New(s.config, s.now)
	delete(s.epochs, 1)
	delete(s.epochs, 2)
	return s.observe(Observation{Unidentified: []Topic{{
		Name: "t", Topic: znode.Topic{ID: topicID, Partitions: []znode.Assignment{{Replicas: []int32{1, 2}}}},
		States: map[int32]*znode.State{0: {Leader: znode.NoLeader, LeaderEpoch: 2, ISR: []int32{1}}},
	}}})
}

func TestLostWritesCountForATopicThatWaitsForItsID(t *testing.T) {
	s := afterTheMigration(t).register(1, LostWritesRecord{Broker: 1})
	s.equal(s.last.Writes.HandledLosses, "[]")
	s.observe(Observation{Unidentified: []Topic{s.unidentified["t"].Topic}}).register(2)
	s.equal(s.observedLosses, "[]")
	s.equal(s.state().Leader, znode.NoLeader)
	s.equal(s.state().ISR, "[]")
}

func TestADeletionCountsForATopicThatWaitsForItsID(t *testing.T) {
	s := afterTheMigration(t).observe(Observation{Deletions: []string{"t"}})
	s.equal(s.last.Writes.RefusedDeletions, "[]")
	s.register(1).register(2).told(2, "UpdateMetadata delete")
}

func TestARewindCountsForATopicThatWaitsForItsID(t *testing.T) {
	s := afterTheMigration(t).observe(Observation{Rewind: &Rewind{Record: rewind.Record{Generation: 100, Pending: true}}})
	s.register(1).register(2)
	s.equal(s.state().LeaderEpoch >= 100, true)
}
