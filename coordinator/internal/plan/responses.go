package plan

import (
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// OnResponse takes a broker's response to a message's Request.
func (p *Planner) OnResponse(now time.Time, m Message, response kmsg.Response) Effects {
	if !p.isCurrent(m) {
		return Effects{}
	}
	switch response := response.(type) {
	case *kmsg.LeaderAndISRResponse:
		if request, ok := m.Request.(*kmsg.LeaderAndISRRequest); ok && len(request.TopicStates) == 0 {
			p.onInventory(now, m.Broker, response)
		}
		p.onLeaderAndISRResponse(m.Broker, response)
	case *kmsg.StopReplicaResponse:
		if request, ok := m.Request.(*kmsg.StopReplicaRequest); ok && response.ErrorCode == 0 {
			p.onStopReplicaResponse(m.Broker, request, response)
		}
	}
	return p.finish(now)
}

func (p *Planner) isCurrent(m Message) bool {
	return p.brokers[m.Broker] != nil && p.brokers[m.Broker].Epoch == m.BrokerEpoch
}

// onLeaderAndISRResponse marks replicas offline that are on a failed disk (KIP-112), or whose folder
// holds another topic's log (KIP-516).
func (p *Planner) onLeaderAndISRResponse(broker int32, response *kmsg.LeaderAndISRResponse) {
	var failed []*partition
	onResult := func(t *topic, result kmsg.LeaderAndISRResponseTopicPartition) {
		switch part := t.partition(result.Partition); result.ErrorCode {
		case 0, kerr.StaleControllerEpoch.Code:
			if response.ErrorCode == 0 {
				p.markReplicaOnline(part, broker)
			}
		case kerr.KafkaStorageError.Code, kerr.InconsistentTopicID.Code:
			if part != nil && p.online(part, broker) {
				part.offlineReplicas = append(part.offlineReplicas, broker)
				p.pendingFor(part).metadata = true
				p.updateLeaderAndISR(part, updateOptions{})
				failed = append(failed, part)
			}
		}
	}
	for _, t := range response.Topics {
		for _, result := range t.Partitions {
			onResult(p.topicsByID[t.TopicID], result)
		}
	}
	if !p.hasTopicIDs() { // up to version 4 the response is one list, by name
		for _, result := range response.Partitions {
			onResult(p.topics[result.Topic], result)
		}
	}
	if len(failed) > 0 {
		p.warn("broker %d cannot use %d of its replicas, among them %s; they are offline until their disk answers or it restarts", broker, len(failed), failed[0])
	}
}

// markReplicaOnline brings back a replica whose disk had only stalled.
func (p *Planner) markReplicaOnline(part *partition, broker int32) {
	if part != nil && slices.Contains(part.offlineReplicas, broker) && p.brokers[broker].ReportsInventory {
		part.offlineReplicas = difference(part.offlineReplicas, []int32{broker})
		p.pendingFor(part).metadata = true
		p.updateLeaderAndISR(part, updateOptions{})
	}
}

func (p *Planner) onStopReplicaResponse(broker int32, request *kmsg.StopReplicaRequest, response *kmsg.StopReplicaResponse) {
	// Count only responses to the deletion that is pending now. An earlier request may have been a plain
	// stop, or for a reassignment.
	deleting := map[*partition]bool{}
	for _, t := range request.Topics {
		for _, stop := range t.PartitionStates {
			if part := p.topics[t.Topic].partition(stop.Partition); part != nil {
				deleting[part] = stop.Delete && part.topic.deleting == (stop.LeaderEpoch == epochDuringDelete)
			}
		}
	}
	var topics []*topic
	for _, result := range response.Partitions {
		part := p.topics[result.Topic].partition(result.Partition)
		if !deleting[part] {
			continue
		}
		if result.ErrorCode != 0 {
			p.warn("broker %d could not delete %s (%v); it will be asked again when it restarts", broker, part, kerr.ErrorForCode(result.ErrorCode))
			continue
		}
		part.pendingDeletion = difference(part.pendingDeletion, []int32{broker})
		delete(part.droppedIn, broker)
		if !slices.Contains(topics, part.topic) {
			topics = append(topics, part.topic)
		}
	}
	for _, t := range topics {
		p.markDroppedDirty(t)
		p.finishDeletion(t)
	}
}
