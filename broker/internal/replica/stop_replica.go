package replica

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/internal/errcode"
	"github.com/klamm/klamm/broker/internal/partition"
	"github.com/klamm/klamm/coordinator/tagged"
	"github.com/klamm/klamm/log"
)

// StopReplica stops replicas, and deletes those that the controller says to.
func (m *Manager) StopReplica(request *kmsg.StopReplicaRequest) *kmsg.StopReplicaResponse {
	m.stateChangeMu.Lock()
	defer m.stateChangeMu.Unlock()
	response := kmsg.NewPtrStopReplicaResponse()
	requestErr := m.checkAndRecordRequest(request.ControllerID, request.ControllerEpoch, request.BrokerEpoch, &request.UnknownTags, false)
	if requestErr != nil {
		response.ErrorCode = requestErr.Code
		return response
	}
	var stopped []*partition.Partition
	for _, topic := range request.Topics {
		for _, state := range stopStates(request, topic) {
			id := log.TopicPartition{Topic: topic.Topic, Partition: state.Partition}
			p, err := m.stop(id, &topic.UnknownTags, state)
			if p != nil {
				stopped = append(stopped, p)
			}
			if err != nil {
				m.options.Logger.Warn().Err(err).Stringer("partition", id).Bool("delete", state.Delete).Msg("did not stop a replica")
			}
			response.Partitions = append(response.Partitions,
				kmsg.StopReplicaResponsePartition{Topic: id.Topic, Partition: id.Partition, ErrorCode: errcode.Of(err)})
		}
	}
	m.options.Followers.Update(stopped)
	return response
}

// stopStates converts the partitions of any request version to the form of version 3.
func stopStates(request *kmsg.StopReplicaRequest, topic kmsg.StopReplicaRequestTopic) []kmsg.StopReplicaRequestTopicPartitionState {
	states, indexes := topic.PartitionStates, topic.Partitions
	if request.Version == 0 {
		indexes = []int32{topic.Partition}
	}
	for _, index := range indexes {
		states = append(states, kmsg.StopReplicaRequestTopicPartitionState{Partition: index, LeaderEpoch: partition.NoEpoch, Delete: request.DeletePartitions})
	}
	return states
}

// stop stops one replica, deletes it if asked to, and returns it if it was hosted here. A stale leader
// epoch is fenced (KIP-570), and a negative one is not checked.
func (m *Manager) stop(id log.TopicPartition, topicTags *kmsg.Tags, state kmsg.StopReplicaRequestTopicPartitionState) (*partition.Partition, error) {
	p, err := m.Get(id)
	if errcode.Of(err) == kerr.KafkaStorageError.Code && m.options.Logs.HasOfflineDir() { // a stalled dir may answer again
		return nil, err
	}
	if p != nil {
		if _, epoch := p.Leader(); state.LeaderEpoch >= 0 && state.LeaderEpoch < epoch {
			return nil, kerr.FencedLeaderEpoch
		}
		p.Stop()
		m.notifyResigned(id)
	}
	if !state.Delete {
		return p, nil
	}
	mayLackWrites := m.mayLackWrites(id)
	m.remove(id, kerr.NotLeaderForPartition)
	m.setOffline(id, false)
	if l := m.options.Logs.Get(id); l != nil {
		if reason := staleDeleteReason(topicIDOf(topicTags), state, localLog{l.TopicID(), l.LatestEpoch(), p != nil}); reason != "" {
			m.options.Logger.Warn().Stringer("partition", id).Str("reason", reason).Msg("keeping a log that the controller asked to delete")
			_, err := m.options.Logs.MarkStray(id)
			return p, err
		}
		m.options.Logger.Info().Stringer("partition", id).Msg("deleting a replica at the controller's request")
	}
	if keepFor := m.options.Configs.Topic(id.Topic).KeepDeleted; keepFor > 0 && tagged.Keep.IsSet(topicTags) {
		return p, m.options.Logs.Keep(id, keepFor, mayLackWrites)
	}
	return p, m.options.Logs.Delete(id)
}
