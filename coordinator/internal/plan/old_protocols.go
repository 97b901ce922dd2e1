package plan

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/coordinator/interbroker"
	"github.com/klamm/klamm/coordinator/internal/znode"
)

// stopReplicaStatesVersion is the first StopReplica with a leader epoch and a delete flag for each partition (KIP-570).
const stopReplicaStatesVersion = 3

// requestsFor returns the versions to send to a broker. A klamm broker gets the newest that the cluster's
// topics allow: without topic ids it too needs the versions that go by name.
func (p *Planner) requestsFor(b *Broker) interbroker.Requests {
	requests, latest := p.config.Protocol.Describe().Requests, interbroker.Latest.Describe().Requests
	if b.Klamm && p.hasTopicIDs() {
		return latest
	}
	if b.Klamm {
		requests.StopReplica = latest.StopReplica
	}
	return requests
}

func (p *Planner) hasTopicIDs() bool { return p.config.Protocol.Has(interbroker.TopicIDs) }

// takesRefusals is false for the AlterPartition of Kafka 2.7 to 3.1. Once refused, such a leader may propose
// nothing more until the next leader epoch, so it is answered with the ISR as it stands, and adopts that.
func takesRefusals(request *kmsg.AlterPartitionRequest) bool { return request.Version > 0 }

// setTopicID indexes a topic by its id, unless that is zero.
func (p *Planner) setTopicID(t *topic, id [16]byte) {
	delete(p.topicsByID, t.id)
	if t.id = id; id != [16]byte{} {
		p.topicsByID[id] = t
	}
}

// splitStopReplica returns the request as it is, or for an early version one that stops and one that deletes.
func splitStopReplica(request *kmsg.StopReplicaRequest) (requests []*kmsg.StopReplicaRequest) {
	if request.Version >= stopReplicaStatesVersion {
		return []*kmsg.StopReplicaRequest{request}
	}
	for _, deletes := range []bool{false, true} {
		part := *request
		part.DeletePartitions, part.Topics = deletes, nil
		for _, t := range request.Topics {
			t.PartitionStates = slices.DeleteFunc(slices.Clone(t.PartitionStates), func(s kmsg.StopReplicaRequestTopicPartitionState) bool { return s.Delete != deletes })
			for _, state := range t.PartitionStates {
				t.Partitions = append(t.Partitions, state.Partition)
			}
			if len(t.Partitions) > 0 {
				part.Topics = append(part.Topics, t)
			}
		}
		if len(part.Topics) > 0 {
			requests = append(requests, &part)
		}
	}
	return requests
}

// MayHaveLeaderWrites returns the partitions whose leaders write their own ISR, as Java brokers do before
// KIP-497. Such a leader posts its notice up to a minute later, so the controller reads these states again
// before it moves leadership.
func (p *Planner) MayHaveLeaderWrites() (partitions []znode.PartitionRequest) {
	if p.config.Protocol.Has(interbroker.ControllerWritesISR) {
		return nil
	}
	for part := range p.partitions() {
		if leader := p.brokers[part.state.Leader]; part.active() && len(part.Replicas) > 1 && leader != nil && !leader.Klamm {
			partitions = append(partitions, znode.PartitionRequest{Topic: part.topic.name, Partition: part.index})
		}
	}
	return partitions
}

// observeLeaderWrites adopts the ISRs that leaders have written, and adds their partitions to those to
// reconcile. Any other writer's change shows when the controller's next write fails, and is read then.
func (p *Planner) observeLeaderWrites(states []ObservedState, toReconcile map[*partition]bool) {
	for _, seen := range states {
		part := p.topics[seen.Topic].partition(seen.Partition)
		if part == nil || !part.active() || seen.State.PartitionEpoch <= part.state.PartitionEpoch ||
			seen.State.LeaderEpoch != part.state.LeaderEpoch || seen.State.Leader != part.state.Leader {
			continue
		}
		part.state.ISR, part.state.Recovering, part.state.PartitionEpoch = seen.State.ISR, seen.State.Recovering, seen.State.PartitionEpoch
		p.pendingFor(part).metadata = true
		if _, listed := toReconcile[part]; !listed {
			toReconcile[part] = false
		}
	}
}
