package plan

import (
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/coordinator/internal/znode"
	"github.com/klamm/klamm/coordinator/rewind"
	"github.com/klamm/klamm/coordinator/tagged"
)

const (
	leaderDuringDelete int32 = -2
	epochDuringDelete  int32 = -2
)

// updateSet is the partitions to send to a broker: the step's changes, or the full state.
type updateSet struct {
	full       bool
	partitions []*partition // grouped by topic
	metadata   []kmsg.UpdateMetadataRequestTopicState
}

// queueRequest queues a request. For a klamm broker it adds a sequence number, so that the broker can reject a
// request that timed out and then arrives after its successors. Such a request would bring back old
// metadata, or delete the log of a new topic with the same name.
func (p *Planner) queueRequest(b *Broker, request kmsg.Request, tags *kmsg.Tags) {
	if b.Klamm {
		p.sequence++
		tagged.Sequence.SetInt64(tags, int64(p.sequence))
	}
	p.step.Messages = append(p.step.Messages, Message{Broker: b.ID, BrokerEpoch: b.Epoch, Request: request})
}

func (p *Planner) liveBrokers() []kmsg.UpdateMetadataRequestLiveBroker {
	var live []kmsg.UpdateMetadataRequestLiveBroker
	for _, id := range slices.Sorted(maps.Keys(p.brokers)) {
		b := p.brokers[id]
		entry := kmsg.UpdateMetadataRequestLiveBroker{ID: id}
		if b.Rack != "" {
			entry.Rack = &b.Rack
		}
		for _, e := range b.Endpoints {
			protocol, _ := znode.SecurityProtocolID(e.Protocol)
			entry.Endpoints = append(entry.Endpoints, kmsg.UpdateMetadataRequestLiveBrokerEndpoint{
				Host: e.Host, Port: e.Port, ListenerName: e.Listener, SecurityProtocol: protocol,
			})
		}
		live = append(live, entry)
	}
	return live
}

func (p *Planner) topicStates(updates updateSet) []kmsg.UpdateMetadataRequestTopicState {
	var topics []kmsg.UpdateMetadataRequestTopicState
	for _, part := range updates.partitions {
		wanted := updates.full || part.pending.metadata || part.pending.leaderAndISR
		if !wanted || (!part.hasState && !part.topic.deleting) {
			continue
		}
		if len(topics) == 0 || topics[len(topics)-1].Topic != part.topic.name {
			topics = append(topics, kmsg.UpdateMetadataRequestTopicState{Topic: part.topic.name, TopicID: part.topic.id})
		}
		last := &topics[len(topics)-1]
		last.PartitionStates = append(last.PartitionStates, p.partitionState(part, part.topic.deleting))
	}
	return topics
}

func (p *Planner) partitionState(part *partition, deleted bool) kmsg.UpdateMetadataRequestTopicPartition {
	entry := kmsg.UpdateMetadataRequestTopicPartition{
		Partition: part.index, ControllerEpoch: part.state.ControllerEpoch, Leader: part.state.Leader, LeaderEpoch: part.state.LeaderEpoch,
		ISR: part.state.ISR, ZKVersion: part.state.PartitionEpoch, Replicas: part.Replicas,
		OfflineReplicas: filter(part.Replicas, func(id int32) bool { return !p.online(part, id) }),
	}
	if deleted {
		entry.Leader = leaderDuringDelete
	}
	return entry
}

func (p *Planner) newUpdateMetadata(b *Broker, live []kmsg.UpdateMetadataRequestLiveBroker) *kmsg.UpdateMetadataRequest {
	return &kmsg.UpdateMetadataRequest{
		Version: p.requestsFor(b).UpdateMetadata, ControllerID: p.config.ControllerID, ControllerEpoch: p.config.ControllerEpoch,
		BrokerEpoch: b.Epoch, LiveBrokers: live,
	}
}

func (p *Planner) queueUpdateMetadata(b *Broker, updates updateSet, live []kmsg.UpdateMetadataRequestLiveBroker) {
	if !updates.full && len(updates.metadata) == 0 && !p.step.brokersChanged {
		return
	}
	request := p.newUpdateMetadata(b, live)
	request.TopicStates = updates.metadata
	// This lets a broker drop topics whose deletion it missed. Java expects it from KRaft only.
	if updates.full && b.Klamm && len(p.unreadable) == 0 {
		tagged.SetFullMetadata(request)
	}
	p.queueRequest(b, request, &request.UnknownTags)
}

// queueVanishedTopics sends withdrawn topics as deleted. It uses a separate request, because a new topic of
// the same name may follow in this step.
func (p *Planner) queueVanishedTopics(b *Broker, live []kmsg.UpdateMetadataRequestLiveBroker) {
	if len(p.step.vanished) == 0 {
		return
	}
	request := p.newUpdateMetadata(b, live)
	for _, t := range p.step.vanished {
		entry := kmsg.UpdateMetadataRequestTopicState{Topic: t.name, TopicID: t.id}
		for _, part := range t.partitions {
			entry.PartitionStates = append(entry.PartitionStates, p.partitionState(part, true))
		}
		request.TopicStates = append(request.TopicStates, entry)
	}
	p.queueRequest(b, request, &request.UnknownTags)
}

func (p *Planner) queueLeaderAndISR(b *Broker, updates updateSet) {
	var topics []kmsg.LeaderAndISRRequestTopicState
	leaders := map[int32]bool{}
	for _, part := range updates.partitions {
		wanted := updates.full || part.pending.leaderAndISR
		if !wanted || !part.active() || !slices.Contains(part.Replicas, b.ID) {
			continue
		}
		if p.electsByInventory(part) {
			continue // the broker would create an empty log, or set aside another topic's
		}
		if p.isShuttingDown(b.ID) && part.state.Leader != b.ID && !slices.Contains(part.pending.formerLeaders, b.ID) && !updates.full {
			continue // it would start fetching again
		}
		if len(topics) == 0 || topics[len(topics)-1].Topic != part.topic.name {
			topics = append(topics, kmsg.LeaderAndISRRequestTopicState{Topic: part.topic.name, TopicID: part.topic.id})
		}
		last := &topics[len(topics)-1]
		last.PartitionStates = append(last.PartitionStates, kmsg.LeaderAndISRRequestTopicPartition{
			Partition: part.index, ControllerEpoch: part.state.ControllerEpoch, Leader: part.state.Leader, LeaderEpoch: part.state.LeaderEpoch,
			ISR: part.state.ISR, ZKVersion: part.state.PartitionEpoch, LeaderRecoveryState: part.state.RecoveryState(),
			Replicas: part.Replicas, AddingReplicas: part.Adding, RemovingReplicas: part.Removing,
			IsNew: part.pending.created || slices.Contains(part.pending.added, b.ID),
		})
		if b.ReportsInventory && slices.Contains(part.state.UnverifiedSinceRewind, b.ID) {
			rewind.SetUnverifiedSinceRewind(&last.PartitionStates[len(last.PartitionStates)-1].UnknownTags)
		}
		leaders[part.state.Leader] = true
	}
	if len(topics) == 0 {
		return
	}
	request := &kmsg.LeaderAndISRRequest{
		Version: p.requestsFor(b).LeaderAndISR, ControllerID: p.config.ControllerID, ControllerEpoch: p.config.ControllerEpoch,
		BrokerEpoch: b.Epoch, TopicStates: topics,
	}
	for _, id := range slices.Sorted(maps.Keys(leaders)) {
		if leader := p.brokers[id]; leader != nil {
			e, _ := leader.Endpoint(p.config.Listener)
			request.LiveLeaders = append(request.LiveLeaders, kmsg.LeaderAndISRRequestLiveLeader{BrokerID: id, Host: e.Host, Port: e.Port})
		}
	}
	p.queueRequest(b, request, &request.UnknownTags)
}

// repeatDeletions tells a broker that has just been given groups of the topics that are being deleted. It drops
// a deleted topic's offsets only from the groups that it has, and a new topic of the name would inherit the rest.
func (p *Planner) repeatDeletions(b *Broker, updates updateSet, live []kmsg.UpdateMetadataRequestLiveBroker) {
	coordinates := func(part *partition) bool {
		return part.topic.name == offsetsTopic && (updates.full || part.pending.leaderAndISR) && part.active() && part.state.Leader == b.ID
	}
	if !b.Klamm || !slices.ContainsFunc(updates.partitions, coordinates) {
		return
	}
	deleting := updateSet{full: true}
	for _, t := range p.step.deleted { // A deletion may have waited for nothing but this coordinator.
		deleting.partitions = append(deleting.partitions, t.partitions...)
	}
	for _, name := range slices.Sorted(maps.Keys(p.topics)) {
		if t := p.topics[name]; t.deleting {
			deleting.partitions = append(deleting.partitions, t.partitions...)
		}
	}
	if len(deleting.partitions) > 0 {
		request := p.newUpdateMetadata(b, live)
		request.TopicStates = p.topicStates(deleting)
		p.queueRequest(b, request, &request.UnknownTags)
	}
}

func (p *Planner) queueStopReplica(b *Broker, updates updateSet) {
	var topics []kmsg.StopReplicaRequestTopic
	for _, part := range updates.partitions {
		stop := kmsg.StopReplicaRequestTopicPartitionState{
			Partition: part.index, LeaderEpoch: part.state.LeaderEpoch, Delete: slices.Contains(part.pendingDeletion, b.ID),
		}
		if !slices.Contains(part.pending.stopped, b.ID) && (!updates.full || !stop.Delete) {
			continue
		}
		if part.topic.deleting {
			stop.LeaderEpoch = epochDuringDelete
		} else if stop.Delete {
			stop.LeaderEpoch = part.droppedIn[b.ID]
		}
		if stop.Delete && slices.Contains(part.droppedBeforeTakeover, b.ID) && !slices.Contains(part.Replicas, b.ID) {
			if b.Klamm {
				tagged.Inherited.Set(&stop.UnknownTags)
			} else {
				stop.Delete = false // Java would delete whatever it has under that name
			}
		}
		if len(topics) == 0 || topics[len(topics)-1].Topic != part.topic.name {
			entry := kmsg.StopReplicaRequestTopic{Topic: part.topic.name}
			if b.Klamm {
				tagged.TopicID.SetBytes(&entry.UnknownTags, part.topic.id[:])
			}
			if b.Klamm && part.topic.deleting && p.keeps(part.topic) {
				tagged.Keep.Set(&entry.UnknownTags)
			}
			topics = append(topics, entry)
		}
		last := &topics[len(topics)-1]
		last.PartitionStates = append(last.PartitionStates, stop)
	}
	if len(topics) == 0 {
		return
	}
	for _, request := range splitStopReplica(&kmsg.StopReplicaRequest{
		Version: p.requestsFor(b).StopReplica, ControllerID: p.config.ControllerID, ControllerEpoch: p.config.ControllerEpoch,
		BrokerEpoch: b.Epoch, Topics: topics,
	}) {
		p.queueRequest(b, request, &request.UnknownTags)
	}
}

func (p *Planner) queueLogEndQueries(b *Broker) {
	m := Message{Broker: b.ID, BrokerEpoch: b.Epoch}
	for _, part := range p.step.changed {
		if slices.Contains(part.pending.probed, b.ID) && part.logEndPoll[b.ID] != nil {
			m.LogEndQueries = append(m.LogEndQueries, LogEndQuery{part.topic.name, part.index, part.state.LeaderEpoch})
		}
	}
	if len(m.LogEndQueries) > 0 {
		p.step.Messages = append(p.step.Messages, m)
	}
}
