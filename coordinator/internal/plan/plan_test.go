package plan

import (
	"cmp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/coordinator/internal/znode"
	"github.com/klamm/klamm/coordinator/leaderchange"
)

func TestFailover(t *testing.T) {
	s := newStory(t, 3, 1, 2).wrote("leader 3 epoch 0 isr [3 1 2]")
	s.die(4).wrote("").told(1, "UpdateMetadata")
	s.die(3).wrote("leader 1 epoch 1 isr [1 2]").told(2, "LeaderAndISR UpdateMetadata")
	s.die(1, 2).wrote("leader -1 epoch 2 isr [1 2]")
	s.register(3).wrote("").told(3, "UpdateMetadata LeaderAndISR")
	s.register(2).wrote("leader 2 epoch 3 isr [2]").told(3, "UpdateMetadata LeaderAndISR")
}

func TestPartitionStartsWhenAReplicaIsThere(t *testing.T) {
	newStory(t, 5, 6).wrote("").register(6).wrote("leader 6 epoch 0 isr [6]")
}

func TestBrokerThatRegistersAnewLeavesTheISRAndHearsEverything(t *testing.T) {
	s := newStory(t, 1, 2)
	s.register(1).wrote("leader 2 epoch 1 isr [2]").told(1, "UpdateMetadata LeaderAndISR")
	s.register(2).wrote("leader 2 epoch 2 isr [2]")
}

func TestUncleanElectionOnlyWhenAsked(t *testing.T) {
	s := newStory(t, 1, 2).propose(1).die(1).wrote("leader -1 epoch 1 isr [1]").wait(time.Hour).wrote("")
	s.unclean = true
	s.wait(time.Second).wrote("leader 2 epoch 2 isr [2] recovering")

	s.register(1)
	request := s.proposal(2, 1)
	request.Topics[0].Partitions[0].LeaderRecoveryState = 1
	response, _ := s.AlterPartition(s.now, request)
	s.equal(response.Topics[0].Partitions[0].ErrorCode, kerr.InvalidRequest.Code)
	s.propose(2).wrote("leader 2 epoch 2 isr [2]")
}

func TestAlterPartitionFences(t *testing.T) {
	type (
		request  = kmsg.AlterPartitionRequest
		proposal = kmsg.AlterPartitionRequestTopicPartition
	)
	for name, c := range map[string]struct {
		isr    []int32
		change func(*request, *proposal)
		want   *kerr.Error
	}{
		"valid":                          {[]int32{1, 2}, func(*request, *proposal) {}, nil},
		"from a Java leader":             {[]int32{1, 2}, func(_ *request, p *proposal) { p.NewEpochISR[1].BrokerEpoch = -1 }, nil},
		"by topic name":                  {[]int32{1, 2}, func(r *request, _ *proposal) { r.Version, r.Topics[0].TopicID = 1, [16]byte{} }, nil},
		"stale sender":                   {[]int32{1, 2}, func(r *request, _ *proposal) { r.BrokerEpoch-- }, kerr.StaleBrokerEpoch},
		"unknown topic id":               {[]int32{1, 2}, func(r *request, _ *proposal) { r.Topics[0].TopicID[0]++ }, kerr.UnknownTopicID},
		"unknown partition":              {[]int32{1, 2}, func(_ *request, p *proposal) { p.Partition = -1 }, kerr.UnknownTopicOrPartition},
		"later leader epoch":             {[]int32{1, 2}, func(_ *request, p *proposal) { p.LeaderEpoch++ }, kerr.NotController},
		"later partition epoch":          {[]int32{1, 2}, func(_ *request, p *proposal) { p.PartitionEpoch++ }, kerr.NotController},
		"earlier leader epoch":           {[]int32{1, 2}, func(_ *request, p *proposal) { p.LeaderEpoch-- }, kerr.FencedLeaderEpoch},
		"earlier partition epoch":        {[]int32{1, 2}, func(_ *request, p *proposal) { p.PartitionEpoch-- }, kerr.InvalidUpdateVersion},
		"not the leader":                 {[]int32{1, 2}, func(r *request, _ *proposal) { r.BrokerID, r.BrokerEpoch = 2, 20 }, kerr.InvalidRequest},
		"without the leader":             {[]int32{2}, func(*request, *proposal) {}, kerr.InvalidRequest},
		"not a replica":                  {[]int32{1, 4}, func(*request, *proposal) {}, kerr.InvalidRequest},
		"a member twice":                 {[]int32{1, 1}, func(*request, *proposal) {}, kerr.InvalidRequest},
		"back to recovering":             {[]int32{1}, func(_ *request, p *proposal) { p.LeaderRecoveryState = 1 }, kerr.InvalidRequest},
		"dead follower":                  {[]int32{1, 3}, func(*request, *proposal) {}, kerr.IneligibleReplica},
		"dead follower, old version":     {[]int32{1, 3}, func(r *request, _ *proposal) { r.Version = 1 }, kerr.OperationNotAttempted},
		"follower's earlier incarnation": {[]int32{1, 2}, func(_ *request, p *proposal) { p.NewEpochISR[1].BrokerEpoch-- }, kerr.IneligibleReplica},
	} {
		t.Run(name, func(t *testing.T) {
			s := newStory(t, 1, 2, 3).die(3).propose(1)
			request := s.proposal(c.isr...)
			c.change(request, &request.Topics[0].Partitions[0])
			var response *kmsg.AlterPartitionResponse
			response, s.last = s.AlterPartition(s.now, request)
			code := response.ErrorCode
			if code == 0 {
				code = response.Topics[0].Partitions[0].ErrorCode
			}
			if c.want != nil {
				s.wrote("").equal(code, c.want.Code)
				return
			}
			s.wrote("leader 1 epoch 1 isr [1 2]").told(2, "UpdateMetadata").equal(code, 0)
			var again *kmsg.AlterPartitionResponse
			again, s.last = s.AlterPartition(s.now, request)
			s.wrote("").equal(*again, *response)
		})
	}
}

func TestControlledShutdown(t *testing.T) {
	s := newStory(t, 1, 2, 3)
	s.equal(s.shutDown(3), 0)
	s.wrote("leader 1 epoch 1 isr [1 2]").told(3, "UpdateMetadata stop")
	s.propose(1, 2, 3).wrote("")
	s.equal(s.shutDown(1), 0)
	s.wrote("leader 2 epoch 2 isr [2]").told(1, "LeaderAndISR UpdateMetadata stop").told(3, "UpdateMetadata")
	s.equal(s.shutDown(2), 1)
	s.wrote("").register(3).propose(2, 3).wrote("leader 2 epoch 2 isr [2 3]; leader 3 epoch 3 isr [3]")

	stale, _ := s.ControlledShutdown(s.now, &kmsg.ControlledShutdownRequest{Version: 3, BrokerID: 3, BrokerEpoch: 30})
	s.equal(stale.ErrorCode, kerr.StaleBrokerEpoch.Code)
	absent, _ := s.ControlledShutdown(s.now, &kmsg.ControlledShutdownRequest{BrokerID: 9})
	s.equal(absent.ErrorCode, kerr.BrokerNotAvailable.Code)
}

func TestRebalanceWaitsForThePreferredReplicaToBeInSync(t *testing.T) {
	s := newStory(t, 1, 2).register(1).wait(time.Minute).wrote("")
	s.propose(2, 1).wait(time.Minute - time.Second).wrote("").wait(time.Second).wrote("leader 1 epoch 2 isr [2 1]")
}

func TestElectLeaders(t *testing.T) {
	s := newStory(t, 1, 2)
	elect := func(kind int8, partition int32) error {
		response, effects := s.ElectLeaders(s.now, &kmsg.ElectLeadersRequest{ElectionType: kind, Topics: []kmsg.ElectLeadersRequestTopic{{Topic: "t", Partitions: []int32{partition}}}})
		s.last = effects
		return kerr.ErrorForCode(response.Topics[0].Partitions[0].ErrorCode)
	}
	s.equal(elect(preferredElection, 0), kerr.ElectionNotNeeded)
	s.equal(elect(uncleanElection, 0), kerr.ElectionNotNeeded)
	s.equal(elect(preferredElection, 1), kerr.UnknownTopicOrPartition)
	s.equal(elect(7, 0), kerr.InvalidRequest)
	all, _ := s.ElectLeaders(s.now, &kmsg.ElectLeadersRequest{})
	s.equal(len(all.Topics), 0)
	s.register(1)
	s.equal(elect(preferredElection, 0), kerr.PreferredLeaderNotAvailable)
	s.propose(2, 1).equal(elect(preferredElection, 0), nil)
	s.wrote("leader 1 epoch 2 isr [2 1]").propose(1).die(1, 2)
	s.equal(elect(uncleanElection, 0), kerr.EligibleLeadersNotAvailable)
	s.register(2).equal(elect(uncleanElection, 0), nil)
	s.wrote("leader 2 epoch 4 isr [2] recovering")
}

func TestLossVoidsProposalsInFlight(t *testing.T) {
	s := newStory(t, 1, 2).propose(1)
	delayed := s.proposal(1, 2)
	delayed.Topics[0].Partitions[0].NewEpochISR[1].BrokerEpoch = -1
	s.register(2, LostWritesRecord{Broker: 2}).wrote("leader 1 epoch 1 isr [1]").equal(s.last.Writes.HandledLosses, []LostWritesRecord{{Broker: 2}})
	response, _ := s.AlterPartition(s.now, delayed)
	s.equal(response.Topics[0].Partitions[0].ErrorCode, kerr.FencedLeaderEpoch.Code)
}

func TestLastReplicaStanding(t *testing.T) {
	s := newStory(t, 1, 2, 3).die(1, 2, 3)
	s.register(1, LostWritesRecord{Broker: 1}).wrote("leader -1 epoch 2 isr [2 3]")
	s.register(2, LostWritesRecord{Broker: 2}).wrote("leader -1 epoch 3 isr [3]")
	s.register(3, LostWritesRecord{Broker: 3}).wrote("leader -1 epoch 4 isr []").told(1, "UpdateMetadata LeaderAndISR probe")
	s.show(1, LogEnd{true, 0, 99}).show(2, LogEnd{}).show(3, LogEnd{true, 1, 5}).wrote("")
	s.wait(time.Second).told(1, "").told(2, "probe")
	s.register(3).told(3, "UpdateMetadata LeaderAndISR probe")
	s.show(2, LogEnd{true, 1, 7}).wrote("")
	s.show(3, LogEnd{true, 1, 5}).wrote("leader 2 epoch 5 isr [2]")
}

func TestProbeIsRepeatedAtABrokersNewAddress(t *testing.T) {
	s := newStory(t, 1, 2).propose(1).register(1, LostWritesRecord{Broker: 1}).show(1, LogEnd{true, -1, 0})
	s.wait(time.Second).told(2, "")
	moved := znode.Broker{Endpoints: []znode.Endpoint{{Host: "elsewhere"}}}
	s.Observe(s.now, Observation{BrokersRead: true, Brokers: []Broker{{ID: 1, Epoch: s.epochs[1]}, {ID: 2, Epoch: s.epochs[2], Broker: moved}}})
	s.wait(time.Second).told(1, "").told(2, "probe")
}

// Broker 2 led epoch 1 with nobody copying. Under broker 1 a record of epoch 0 was then committed, which only 3 has left.
func TestWitnessOutweighsAnEpochThatCommittedNothing(t *testing.T) {
	for lostToo, want := range map[int32]string{4: "leader 3 epoch 4 isr [3]", 3: "leader 2 epoch 4 isr [2]"} {
		s := newStory(t, 1, 2, 3).die(1).register(1).propose(2, 3, 1).die(2).propose(1)
		s.equal(s.state().LastISRMembers, znode.LastISRMembers{Brokers: []int32{3}, LeaderEpoch: 2})
		s.register(2).register(1, LostWritesRecord{Broker: 1}, LostWritesRecord{Broker: lostToo})
		s.show(1, LogEnd{true, -1, 0}).show(2, LogEnd{true, 1, 8}).show(3, LogEnd{true, 0, 6}).wrote(want)
		s.propose(2, 3).equal(s.state().LastISRMembers.Exist(), false)
	}
}

func TestTheListOfWitnessesIsBounded(t *testing.T) {
	s, topic := newStory(t, 1, 2, 3), Topic{Name: strings.Repeat("x", 240)}
	topic.ID, topic.Partitions = [16]byte{2}, slices.Repeat([]znode.Assignment{{Replicas: []int32{1, 2, 3}}}, 5000)
	s.observe(Observation{Topics: []Topic{topic}}).die(2, 3)
	bytes := 0
	for r := range s.partitions() {
		bytes += r.lastISRBytes()
	}
	if bytes < 900_000 || bytes > 1_000_000 {
		t.Errorf("the list takes %d bytes", bytes)
	}
}

func TestABrokerThatKeepsGoingWaitsLongerForItsLeadership(t *testing.T) {
	s := newStory(t, 1, 2)
	for _, intervals := range []int{1, 1, 3, 7, 15, 31, 31} {
		s.die(1).register(1).propose(2, 1)
		waited := 0
		for ; s.state().Leader != 1; waited++ {
			s.wait(time.Minute)
		}
		s.equal(waited, intervals)
	}
	s.wait(time.Hour).die(1).register(1).propose(2, 1).wait(time.Minute).equal(s.state().Leader, int32(1))
}

func TestAppeals(t *testing.T) {
	hear := func(s *story, broker int32, a leaderchange.Request) leaderchange.Result {
		a.TopicID, a.LeaderEpoch = s.topics["t"].id, cmp.Or(a.LeaderEpoch, s.state().LeaderEpoch)
		request := &kmsg.AlterPartitionRequest{Version: 3, BrokerID: broker, BrokerEpoch: s.epochs[broker]}
		leaderchange.SetRequests(request, []leaderchange.Request{a})
		response, effects := s.AlterPartition(s.now, request)
		s.last = effects
		return leaderchange.Results(response, 1)[0]
	}
	s := newStory(t, 1, 2, 3).propose(1, 2)
	s.equal(hear(s, 1, leaderchange.Request{Successors: []int32{3}}), leaderchange.Denied)
	s.equal(hear(s, 1, leaderchange.Request{Successors: []int32{3, 2}, LeaderEpoch: 9}), leaderchange.Outdated)
	s.equal(hear(s, 4, leaderchange.Request{}), leaderchange.Outdated)
	s.equal(hear(s, 1, leaderchange.Request{Successors: []int32{3, 2}}), leaderchange.Granted)
	s.wrote("leader 2 epoch 1 isr [1 2]")

	// An in-sync follower holds everything, so it takes over. For another, all logs are compared.
	s.equal(hear(s, 1, leaderchange.Request{}), leaderchange.Granted)
	s.wrote("leader 1 epoch 2 isr [1]")
	s.equal(hear(s, 3, leaderchange.Request{}), leaderchange.Granted)
	s.show(1, LogEnd{true, 2, 9}).show(2, LogEnd{true, 1, 7}).show(3, LogEnd{true, 0, 6}).wrote("leader 2 epoch 4 isr [2]")

	s.unclean = true
	s.die(2).wrote("leader 1 epoch 5 isr [1] recovering")
	s.equal(hear(s, 3, leaderchange.Request{RecordEpoch: 4}), leaderchange.Denied)
}

func TestUncleanElectionAfterALossTakesTheBestLiveLog(t *testing.T) {
	s := newStory(t, 1, 2, 3).propose(1).die(3).register(1, LostWritesRecord{Broker: 1})
	s.show(1, LogEnd{true, -1, 0}).show(2, LogEnd{true, 0, 7}).wait(time.Hour).wrote("")
	s.unclean = true
	s.wait(time.Second).wrote("leader 2 epoch 2 isr [2] recovering")
}

func TestLoneReplicaCarriesOnAfterALoss(t *testing.T) {
	newStory(t, 1).register(1, LostWritesRecord{Broker: 1}).wrote("leader 1 epoch 1 isr [1]")
}

func TestReassignment(t *testing.T) {
	s := newStory(t, 1, 2)
	s.equal(s.move(nil), kerr.NoReassignmentInProgress.Code)
	for _, target := range [][]int32{{}, {1, 1}, {-1}, {9}} {
		s.equal(s.move(target), kerr.InvalidReplicaAssignment.Code)
	}
	s.move([]int32{2, 1})
	s.wrote("leader 1 epoch 1 isr [1 2]; assignment {[2 1] [] []}")
	s.move([]int32{3, 4})
	s.wrote("leader 1 epoch 2 isr [1 2]; assignment {[3 4 2 1] [3 4] [2 1]}").propose(1, 2, 3)
	s.move(nil)
	s.wrote("leader 1 epoch 3 isr [1 2]; assignment {[2 1] [] []}").told(3, "UpdateMetadata delete")
	s.move([]int32{3, 2})
	s.told(3, "LeaderAndISR UpdateMetadata").propose(1, 2, 3)
	s.wrote("leader 1 epoch 4 isr [1 2 3]; leader 3 epoch 5 isr [2 3]; assignment {[3 2] [] []}").told(1, "UpdateMetadata delete")
	s.register(1).told(1, "UpdateMetadata delete")
}

func TestADroppedReplicaIsOnRecordUntilItIsDeletedOrGivenBack(t *testing.T) {
	s := newStory(t, 1, 2, 3)
	s.move([]int32{1})
	s.recorded("map[2:map[0:1] 3:map[0:1]]")
	order := s.Resend(s.now, 3)[1]
	answer := func(code int16) *story {
		s.last = s.OnResponse(s.now, order, &kmsg.StopReplicaResponse{Partitions: []kmsg.StopReplicaResponsePartition{{Topic: "t", ErrorCode: code}}})
		return s
	}
	answer(kerr.KafkaStorageError.Code).recorded("")
	answer(0).recorded("map[2:map[0:1]]")
	s.move([]int32{1, 2})
	s.recorded("map[]")
}

func successor(t *testing.T, klamm bool) *story {
	s := newStory(t, 1)
	s.Planner, s.klamm = s.ResetForReload(s.now), klamm
	return s.observe(Observation{Topics: []Topic{{
		Name: "t", Topic: znode.Topic{ID: topicID, Partitions: []znode.Assignment{{Replicas: []int32{1, 2}}}},
		States:  map[int32]*znode.State{0: {Leader: 1, LeaderEpoch: 9, ISR: []int32{1, 4}}},
		Dropped: znode.Drops{2: {0: 5}, 3: {-1: 5, 0: 5, 7: 5}, 4: {0: 5}},
	}}})
}

func TestASuccessorDeletesOnlyWhatIsStillDropped(t *testing.T) {
	s := successor(t, true)
	s.told(2, "UpdateMetadata LeaderAndISR").told(3, "UpdateMetadata delete").told(4, "UpdateMetadata").recorded("map[3:map[0:5]]")
	order := func() kmsg.StopReplicaRequestTopicPartitionState {
		return s.Resend(s.now, 3)[1].Request.(*kmsg.StopReplicaRequest).Topics[0].PartitionStates[0]
	}
	inherited := order()
	s.equal(inherited.LeaderEpoch, 5)
	s.equal(inherited.UnknownTags.Len(), 1)

	s.move([]int32{1, 3})
	s.move([]int32{1})
	own := order()
	s.equal(own.Delete, true)
	s.equal(own.UnknownTags.Len(), 0)
}

func TestASuccessorOnlyStopsTheDroppedReplicaOfAJavaBroker(t *testing.T) {
	s := successor(t, false).told(3, "UpdateMetadata stop").recorded("map[3:map[0:5]]")
	s.observe(Observation{Deletions: []string{"t"}}).told(1, "UpdateMetadata delete")
	s.register(3).told(3, "UpdateMetadata stop")

	givenBack := successor(t, false)
	givenBack.move([]int32{1, 3})
	givenBack.observe(Observation{Deletions: []string{"t"}}).told(3, "UpdateMetadata delete")
}

func TestTheRecordOfDroppedReplicasIsBounded(t *testing.T) {
	wide := &topic{}
	for i := range int32(maxDropped + 1) {
		wide.partitions = append(wide.partitions, &partition{index: i, pendingDeletion: []int32{3}})
	}
	if got := len(wide.unconfirmedDrops()[3]); got != maxDropped {
		t.Errorf("%d replicas are on record", got)
	}
}

func TestReassigningAnUnknownPartition(t *testing.T) {
	s := newStory(t, 1).observe(Observation{Vanished: []string{"t"}})
	s.equal(s.move([]int32{2}), kerr.UnknownTopicOrPartition.Code)
	s.equal(s.move(nil), kerr.NoReassignmentInProgress.Code)
}

func TestCancellingKeepsTheOnlyReplicaInSync(t *testing.T) {
	s := newStory(t, 1)
	s.move([]int32{2, 3})
	s.propose(1, 2).die(1).move(nil)
	s.wrote("leader 2 epoch 3 isr [2]; assignment {[1 2 3] [2 3] [2 3]}").told(2, "LeaderAndISR UpdateMetadata")
	s.register(1).propose(2, 1).wrote("leader 2 epoch 3 isr [2 1]; leader 1 epoch 4 isr [1]; assignment {[1] [] []}")
}

func TestDeletion(t *testing.T) {
	s := newStory(t, 1, 2)
	s.shutDown(2)
	stop := s.last.Messages[len(s.last.Messages)-3]
	s.observe(Observation{Deletions: []string{"t"}}).told(1, "UpdateMetadata delete").told(3, "UpdateMetadata")
	orders := s.last.Messages
	answer := func(m Message, code int16) []string {
		s.equal(m.Request.Key(), kmsg.StopReplica.Int16())
		return s.OnResponse(s.now, m, &kmsg.StopReplicaResponse{Partitions: []kmsg.StopReplicaResponsePartition{{Topic: "t", ErrorCode: code}}}).Writes.DeletedTopics
	}
	s.equal(answer(orders[1], 0), "[]")
	s.equal(answer(stop, 0), "[]")
	s.equal(answer(orders[3], kerr.KafkaStorageError.Code), "[]")
	s.register(2).told(2, "UpdateMetadata delete")
	s.equal(answer(orders[3], 0), "[]")
	s.equal(answer(s.last.Messages[2], 0), "[t]")
}

func TestDeletionCanBeDisabled(t *testing.T) {
	s := newStory(t, 1)
	s.config.DeleteTopics = false
	s.observe(Observation{Deletions: []string{"t"}}).told(1, "").equal(s.last.Writes.RefusedDeletions, "[t]")
}

func TestVanishedTopicKeepsItsData(t *testing.T) {
	newStory(t, 1).observe(Observation{Vanished: []string{"t"}}).told(1, "UpdateMetadata")
}

func TestAssignmentRewrittenFromOutsideElectsNoEmptyReplica(t *testing.T) {
	rewritten := Topic{Name: "t", Version: 1, Topic: znode.Topic{ID: topicID, Partitions: []znode.Assignment{{Replicas: []int32{3, 4}}}}}
	newStory(t, 1, 2).observe(Observation{Topics: []Topic{rewritten}}).wrote("leader -1 epoch 1 isr [1 2]").told(1, "UpdateMetadata")
}

func TestResendHoldsTheWholeState(t *testing.T) {
	s := newStory(t, 1, 2)
	s.last = Effects{Messages: s.Resend(s.now, 2)}
	s.told(2, "UpdateMetadata LeaderAndISR").told(1, "")
}

func TestALeaderThatRestartedWithNoControllerGetsANewEpoch(t *testing.T) {
	for sinceRegistration, want := range map[int64]int32{-1: 10, 1: 9} {
		s := newStory(t, 1, 2)
		s.Planner = New(s.config, s.now)
		s.observe(Observation{Topics: []Topic{{
			Name: "t", Topic: znode.Topic{ID: topicID, Partitions: []znode.Assignment{{Replicas: []int32{1, 2}}}},
			States:     map[int32]*znode.State{0: {Leader: 1, LeaderEpoch: 9, ISR: []int32{1, 2}}},
			StateZxids: map[int32]int64{0: s.epochs[1] + sinceRegistration},
		}}})
		s.equal(s.state().Leader, 1)
		s.equal(s.state().LeaderEpoch, want)
	}
}
