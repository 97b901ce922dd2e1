package compat

import (
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/integration/internal/wire"
)

// reassign with nil replicas cancels.
func reassign(topic string, partition int32, replicas []int32) *kmsg.AlterPartitionAssignmentsRequest {
	return &kmsg.AlterPartitionAssignmentsRequest{TimeoutMillis: patient, Topics: []kmsg.AlterPartitionAssignmentsRequestTopic{
		{Topic: topic, Partitions: []kmsg.AlterPartitionAssignmentsRequestTopicPartition{{Partition: partition, Replicas: replicas}}},
	}}
}

func reassignments(topic string, partitions ...int32) kmsg.Request {
	return &kmsg.ListPartitionReassignmentsRequest{TimeoutMillis: patient, Topics: []kmsg.ListPartitionReassignmentsRequestTopic{{Topic: topic, Partitions: partitions}}}
}

func elect(kind int8, topic string, partitions ...int32) kmsg.Request {
	return &kmsg.ElectLeadersRequest{ElectionType: kind, TimeoutMillis: patient, Topics: []kmsg.ElectLeadersRequestTopic{{Topic: topic, Partitions: partitions}}}
}

// awaitReplicas waits until both brokers show partition 0 settled on these replicas, and then compares it.
func (s *side) awaitReplicas(topic string, leader int32, replicas ...int32) {
	s.t.Helper()
	for _, end := range []*side{s, s.second} {
		await(end, wire.Metadata(topic), func(r *kmsg.MetadataResponse) bool {
			p := r.Topics[0].Partitions[0]
			return p.Leader == leader && slices.Equal(p.Replicas, replicas) && len(p.ISR) == len(replicas)
		})
	}
	await(s, reassignments(topic, 0), func(r *kmsg.ListPartitionReassignmentsResponse) bool { return len(r.Topics) == 0 })
	s.latest(fmt.Sprint("settled on ", replicas), metadataOf(topic))
}

func reassignAndElect(s *side) {
	name := s.topic("moving", onFirst)
	s.fill(name, 0, 2)
	all := &kmsg.ListPartitionReassignmentsRequest{TimeoutMillis: patient}
	refusals := table[kmsg.Request]{
		"an unknown topic": reassign("absent", 0, []int32{1}), "an unknown partition": reassign(name, 9, []int32{1}), "no replicas": reassign(name, 0, []int32{}),
		"a broker twice": reassign(name, 0, []int32{1, 1}), "a negative broker": reassign(name, 0, []int32{-1}), "an absent broker": reassign(name, 0, []int32{1, 9}),
		"cancelling nothing": reassign(name, 0, nil), "cancelling the unknown": reassign("absent", 0, nil), "moving nothing": &kmsg.AlterPartitionAssignmentsRequest{},
		"listing all": all, "listing some": reassignments(name, 0, 9), "listing the unknown": reassignments("absent", 0),
		"electing the leader": elect(0, name, 0, 0, 9), "electing uncleanly": elect(1, name, 0), "electing in the unknown": elect(0, "absent", 0),
		"electing nowhere": elect(0, name), "electing in no topic": &kmsg.ElectLeadersRequest{Topics: []kmsg.ElectLeadersRequestTopic{}},
	}
	s.eachOf(0, refusals)
	s.since(1, "an unknown election", elect(9, name, 0))
	s.since(1, "electing everywhere", &kmsg.ElectLeadersRequest{TimeoutMillis: patient})
	for _, request := range []kmsg.Request{reassign(name, 0, []int32{2}), all, elect(0, name, 0)} {
		s.second.each("not the controller", request)
	}

	s.latest("one more replica", reassign(name, 0, []int32{2, 1}))
	s.awaitReplicas(name, 1, 2, 1)
	s.latest("the preferred leader", elect(0, name, 0))
	s.awaitReplicas(name, 2, 2, 1)
	s.latest("away from the leader", reassign(name, 0, []int32{1}))
	s.awaitReplicas(name, 1, 1)
	s.fill(name, 0, 1)
	s.latest("through several epochs", s.fetch(name, from(0, 0)))
	s.each("the first epoch", epochEnd(name, -1, 0, 0))
	s.each("an epoch without records", epochEnd(name, -1, 1, 0))
	s.each("from an old epoch", epochEnd(name, 0, 0, 0))
	s.since(9, "from an old epoch", s.fetch(name, *changed(new(from(0, 0)), func(p *position) { p.CurrentLeaderEpoch = 0 })))
}

// stopReplica has Kafka's layout of version 4, in which kmsg has two fields swapped.
type stopReplica struct{ *kmsg.StopReplicaRequest }

func (r stopReplica) AppendTo(dst []byte) []byte {
	body := r.StopReplicaRequest.AppendTo(nil)
	if r.Version >= 4 {
		body = slices.Concat(body[:4], body[8:9], body[4:8], body[9:])
	}
	return append(dst, body...)
}

// order is what a controller says of partition 0 of a topic, in every version's layout.
type order struct {
	topic                        string
	controllerEpoch, leaderEpoch int32
	brokerEpoch                  int64
	leader                       int32
}

func (o order) id() (id [16]byte) {
	copy(id[:], o.topic)
	return id
}

func (o order) lead() kmsg.Request {
	states := []kmsg.LeaderAndISRRequestTopicPartition{{
		Topic: o.topic, ControllerEpoch: o.controllerEpoch, Leader: o.leader, LeaderEpoch: o.leaderEpoch, ISR: []int32{o.leader}, Replicas: []int32{o.leader},
	}}
	return &kmsg.LeaderAndISRRequest{ControllerID: 1, ControllerEpoch: o.controllerEpoch, BrokerEpoch: o.brokerEpoch, PartitionStates: states,
		TopicStates: []kmsg.LeaderAndISRRequestTopicState{{Topic: o.topic, TopicID: o.id(), PartitionStates: states}}}
}

func (o order) stop() kmsg.Request {
	return stopReplica{&kmsg.StopReplicaRequest{ControllerID: 1, ControllerEpoch: o.controllerEpoch, BrokerEpoch: o.brokerEpoch, DeletePartitions: true,
		Topics: []kmsg.StopReplicaRequestTopic{{Topic: o.topic, Partitions: []int32{0},
			PartitionStates: []kmsg.StopReplicaRequestTopicPartitionState{{LeaderEpoch: o.leaderEpoch, Delete: true}}}}}}
}

// sendControlRequests plays a controller, with topics that ZooKeeper does not hold, and then a broker.
func sendControlRequests(s *side) {
	epoch := s.cluster.Broker(1).Epoch()
	for _, v := range s.versions(kmsg.LeaderAndISR) {
		o, capped := order{fmt.Sprint("ghost-", v), 1, 5, epoch, 1}, min(v, 4)
		s.ids[o.id()] = o.topic
		with := func(change func(*order)) order { return *changed(new(o), change) }
		oldController, oldBroker := with(func(o *order) { o.controllerEpoch = 0 }), with(func(o *order) { o.brokerEpoch = 1 })
		oldLeader := with(func(o *order) { o.leaderEpoch = 4 })
		s.ask("an old controller", v, oldController.lead())
		s.ask("leading", v, o.lead())
		s.ask("the same epoch", v, o.lead())
		s.ask("an old epoch", v, oldLeader.lead())
		s.ask("an old broker epoch", v, oldBroker.lead())
		s.ask("not a replica", v, with(func(o *order) { o.leaderEpoch, o.leader = 6, 2 }).lead())
		s.ask("an old controller", capped, oldController.stop())
		s.ask("an old broker epoch", max(capped, 1), oldBroker.stop())
		s.ask("an old epoch", max(capped, 3), oldLeader.stop())
		s.ask("stopping", capped, o.stop())
		s.ask("stopping again", capped, o.stop())
	}
	s.each("an old controller", &kmsg.UpdateMetadataRequest{ControllerID: 1, BrokerEpoch: epoch})
	s.since(5, "an old broker epoch", &kmsg.UpdateMetadataRequest{ControllerID: 1, ControllerEpoch: 1, BrokerEpoch: 1})
	s.each("an absent broker", &kmsg.ControlledShutdownRequest{BrokerID: 9, BrokerEpoch: -1})
	s.since(2, "an old broker epoch", &kmsg.ControlledShutdownRequest{BrokerID: 2, BrokerEpoch: 1})
	s.second.each("not the controller", &kmsg.ControlledShutdownRequest{BrokerID: 9, BrokerEpoch: -1})

	name := s.topic("proposed", [][]int32{{1, 2}})
	propose := func(topic string, brokerEpoch int64, change func(*kmsg.AlterPartitionRequestTopicPartition), isr ...int32) kmsg.Request {
		p := kmsg.AlterPartitionRequestTopicPartition{NewISR: isr}
		for _, id := range isr {
			p.NewEpochISR = append(p.NewEpochISR, kmsg.AlterPartitionRequestTopicPartitionNewEpochISR{BrokerID: id, BrokerEpoch: -1})
		}
		change(&p)
		return &kmsg.AlterPartitionRequest{BrokerID: 1, BrokerEpoch: brokerEpoch, Topics: []kmsg.AlterPartitionRequestTopic{
			{Topic: topic, TopicID: s.fetch(topic).Topics[0].TopicID, Partitions: []kmsg.AlterPartitionRequestTopicPartition{p}},
		}}
	}
	type proposal = *kmsg.AlterPartitionRequestTopicPartition
	asIs := func(proposal) {}
	s.eachOf(0, table[kmsg.Request]{
		"the same ISR": propose(name, epoch, asIs, 1, 2), "an old broker epoch": propose(name, 1, asIs, 1), "an unknown topic": propose("absent", epoch, asIs, 1),
		"an unknown partition": propose(name, epoch, func(p proposal) { p.Partition = 9 }, 1), "a later epoch": propose(name, epoch, func(p proposal) { p.LeaderEpoch = 1 }, 1),
		"an old epoch": propose(name, epoch, func(p proposal) { p.LeaderEpoch = -1 }, 1), "an old state": propose(name, epoch, func(p proposal) { p.PartitionEpoch = -1 }, 1),
		"a later state": propose(name, epoch, func(p proposal) { p.PartitionEpoch = 1 }, 1), "no proposal": &kmsg.AlterPartitionRequest{BrokerID: 1, BrokerEpoch: epoch},

		"a block": &kmsg.AllocateProducerIDsRequest{BrokerID: 1, BrokerEpoch: epoch}, "a block for an old broker": &kmsg.AllocateProducerIDsRequest{BrokerID: 1, BrokerEpoch: 1},
		"a block for an absent broker": &kmsg.AllocateProducerIDsRequest{BrokerID: 9},
	})
	s.since(1, "recovering again", propose(name, epoch, func(p proposal) { p.LeaderRecoveryState = 1 }, 1))
	s.second.each("not the controller", propose(name, epoch, asIs, 1))
	s.second.each("not the controller", &kmsg.AllocateProducerIDsRequest{BrokerID: 1, BrokerEpoch: epoch})
}
