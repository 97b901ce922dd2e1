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
	// The versions that a Kafka 3.9 controller sends without asking.
	leaderAndISRVersion   = 7
	updateMetadataVersion = 8
	stopReplicaVersion    = 4

	leaderOfDeleted int32 = -2
	epochOfDeletion int32 = -2
)

// updateSet is the partitions to send to a broker: the step's changes, or the full state.
type updateSet struct {
	full       bool
	partitions []*partition // grouped by topic
	metadata   []kmsg.UpdateMetadataRequestTopicState
}

// send queues a request. For a klamm broker it adds a sequence number, so that the broker can reject a
// request that timed out and then arrives after its successors. Such a request would bring back old
// metadata, or delete the log of a new topic with the same name.
func (p *Planner) send(b *Broker, request kmsg.Request, tags *kmsg.Tags) {
	if b.Klamm {
		p.sequence++
		tagged.Sequence.SetInt64(tags, int64(p.sequence))
	}
	p.step.Messages = append(p.step.Messages, Message{Broker: b.ID, BrokerEpoch: b.Epoch, Request: request})
}

func (p *Planner) describeBrokers() []kmsg.UpdateMetadataRequestLiveBroker {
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

func (p *Planner) describeTopics(l updateSet) []kmsg.UpdateMetadataRequestTopicState {
	var topics []kmsg.UpdateMetadataRequestTopicState
	for _, r := range l.partitions {
		wanted := l.full || r.pending.metadata || r.pending.leaderAndISR
		if !wanted || (!r.hasState && !r.topic.deleting) {
			continue
		}
		if len(topics) == 0 || topics[len(topics)-1].Topic != r.topic.name {
			topics = append(topics, kmsg.UpdateMetadataRequestTopicState{Topic: r.topic.name, TopicID: r.topic.id})
		}
		last := &topics[len(topics)-1]
		last.PartitionStates = append(last.PartitionStates, p.describe(r, r.topic.deleting))
	}
	return topics
}

func (p *Planner) describe(r *partition, deleted bool) kmsg.UpdateMetadataRequestTopicPartition {
	entry := kmsg.UpdateMetadataRequestTopicPartition{
		Partition: r.index, ControllerEpoch: r.state.ControllerEpoch, Leader: r.state.Leader, LeaderEpoch: r.state.LeaderEpoch,
		ISR: r.state.ISR, ZKVersion: r.state.PartitionEpoch, Replicas: r.Replicas,
		OfflineReplicas: filter(r.Replicas, func(id int32) bool { return !p.online(r, id) }),
	}
	if deleted {
		entry.Leader = leaderOfDeleted
	}
	return entry
}

func (p *Planner) newUpdateMetadata(b *Broker, live []kmsg.UpdateMetadataRequestLiveBroker) *kmsg.UpdateMetadataRequest {
	return &kmsg.UpdateMetadataRequest{
		Version: updateMetadataVersion, ControllerID: p.config.ControllerID, ControllerEpoch: p.config.ControllerEpoch,
		BrokerEpoch: b.Epoch, LiveBrokers: live,
	}
}

func (p *Planner) sendUpdateMetadata(b *Broker, l updateSet, live []kmsg.UpdateMetadataRequestLiveBroker) {
	if !l.full && len(l.metadata) == 0 && !p.step.brokersChanged {
		return
	}
	request := p.newUpdateMetadata(b, live)
	request.TopicStates = l.metadata
	// This lets a broker drop topics whose deletion it missed. Java expects it from KRaft only.
	if l.full && b.Klamm && len(p.unreadable) == 0 {
		tagged.SetFullMetadata(request)
	}
	p.send(b, request, &request.UnknownTags)
}

// sendWithdrawn sends withdrawn topics as deleted. It uses a separate request, because a new topic of
// the same name may follow in this step.
func (p *Planner) sendWithdrawn(b *Broker, live []kmsg.UpdateMetadataRequestLiveBroker) {
	if len(p.step.withdrawn) == 0 {
		return
	}
	request := p.newUpdateMetadata(b, live)
	for _, t := range p.step.withdrawn {
		entry := kmsg.UpdateMetadataRequestTopicState{Topic: t.name, TopicID: t.id}
		for _, r := range t.partitions {
			entry.PartitionStates = append(entry.PartitionStates, p.describe(r, true))
		}
		request.TopicStates = append(request.TopicStates, entry)
	}
	p.send(b, request, &request.UnknownTags)
}

func (p *Planner) sendLeaderAndISR(b *Broker, l updateSet) {
	var topics []kmsg.LeaderAndISRRequestTopicState
	leaders := map[int32]bool{}
	for _, r := range l.partitions {
		wanted := l.full || r.pending.leaderAndISR
		if !wanted || !r.active() || !slices.Contains(r.Replicas, b.ID) {
			continue
		}
		if p.electsByInventory(r) {
			continue // the broker would create an empty log, or set aside another topic's
		}
		if p.isShuttingDown(b.ID) && r.state.Leader != b.ID && !slices.Contains(r.pending.formerLeaders, b.ID) && !l.full {
			continue // it would start fetching again
		}
		if len(topics) == 0 || topics[len(topics)-1].Topic != r.topic.name {
			topics = append(topics, kmsg.LeaderAndISRRequestTopicState{Topic: r.topic.name, TopicID: r.topic.id})
		}
		last := &topics[len(topics)-1]
		last.PartitionStates = append(last.PartitionStates, kmsg.LeaderAndISRRequestTopicPartition{
			Partition: r.index, ControllerEpoch: r.state.ControllerEpoch, Leader: r.state.Leader, LeaderEpoch: r.state.LeaderEpoch,
			ISR: r.state.ISR, ZKVersion: r.state.PartitionEpoch, LeaderRecoveryState: r.state.RecoveryState(),
			Replicas: r.Replicas, AddingReplicas: r.Adding, RemovingReplicas: r.Removing,
			IsNew: r.pending.created || slices.Contains(r.pending.added, b.ID),
		})
		if b.ReportsInventory && slices.Contains(r.state.Unchecked, b.ID) {
			rewind.SetUnchecked(&last.PartitionStates[len(last.PartitionStates)-1].UnknownTags)
		}
		leaders[r.state.Leader] = true
	}
	if len(topics) == 0 {
		return
	}
	request := &kmsg.LeaderAndISRRequest{
		Version: leaderAndISRVersion, ControllerID: p.config.ControllerID, ControllerEpoch: p.config.ControllerEpoch,
		BrokerEpoch: b.Epoch, TopicStates: topics,
	}
	for _, id := range slices.Sorted(maps.Keys(leaders)) {
		if leader := p.brokers[id]; leader != nil {
			e, _ := leader.Endpoint(p.config.Listener)
			request.LiveLeaders = append(request.LiveLeaders, kmsg.LeaderAndISRRequestLiveLeader{BrokerID: id, Host: e.Host, Port: e.Port})
		}
	}
	p.send(b, request, &request.UnknownTags)
}

func (p *Planner) sendStopReplica(b *Broker, l updateSet) {
	var topics []kmsg.StopReplicaRequestTopic
	for _, r := range l.partitions {
		stop := kmsg.StopReplicaRequestTopicPartitionState{
			Partition: r.index, LeaderEpoch: r.state.LeaderEpoch, Delete: slices.Contains(r.pendingDeletion, b.ID),
		}
		if !slices.Contains(r.pending.stopped, b.ID) && (!l.full || !stop.Delete) {
			continue
		}
		if r.topic.deleting {
			stop.LeaderEpoch = epochOfDeletion
		} else if stop.Delete {
			stop.LeaderEpoch = r.droppedIn[b.ID]
		}
		if stop.Delete && slices.Contains(r.droppedBeforeTakeover, b.ID) && !slices.Contains(r.Replicas, b.ID) {
			if b.Klamm {
				tagged.Inherited.Set(&stop.UnknownTags)
			} else {
				stop.Delete = false // Java would delete whatever it has under that name
			}
		}
		if len(topics) == 0 || topics[len(topics)-1].Topic != r.topic.name {
			entry := kmsg.StopReplicaRequestTopic{Topic: r.topic.name}
			if b.Klamm {
				tagged.TopicID.SetBytes(&entry.UnknownTags, r.topic.id[:])
			}
			topics = append(topics, entry)
		}
		last := &topics[len(topics)-1]
		last.PartitionStates = append(last.PartitionStates, stop)
	}
	if len(topics) > 0 {
		request := &kmsg.StopReplicaRequest{
			Version: stopReplicaVersion, ControllerID: p.config.ControllerID, ControllerEpoch: p.config.ControllerEpoch,
			BrokerEpoch: b.Epoch, Topics: topics,
		}
		p.send(b, request, &request.UnknownTags)
	}
}

func (p *Planner) sendProbes(b *Broker) {
	m := Message{Broker: b.ID, BrokerEpoch: b.Epoch}
	for _, r := range p.step.changed {
		if slices.Contains(r.pending.probed, b.ID) && r.logEndPoll[b.ID] != nil {
			m.Probes = append(m.Probes, Probe{r.topic.name, r.index, r.state.LeaderEpoch})
		}
	}
	if len(m.Probes) > 0 {
		p.step.Messages = append(p.step.Messages, m)
	}
}
