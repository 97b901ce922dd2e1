package replica

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/internal/errcode"
	"github.com/klamm/klamm/broker/internal/liveconfig"
	"github.com/klamm/klamm/broker/internal/metadata"
	"github.com/klamm/klamm/broker/internal/partition"
	"github.com/klamm/klamm/coordinator/rewind"
	"github.com/klamm/klamm/log"
)

// LeaderAndISR gives replicas their roles, creating those that are new. After an
// error nothing has changed, and the controller must send the request again.
func (m *Manager) LeaderAndISR(ctx context.Context, request *kmsg.LeaderAndISRRequest) (*kmsg.LeaderAndISRResponse, error) {
	if query := rewind.QueryOf(&request.UnknownTags); query != nil {
		return m.reportInventory(ctx, request, *query)
	}
	topics := request.TopicStates
	for _, state := range request.PartitionStates { // the flat list of versions 0 and 1
		topics = append(topics, kmsg.LeaderAndISRRequestTopicState{Topic: state.Topic, PartitionStates: []kmsg.LeaderAndISRRequestTopicPartition{state}})
	}
	m.catchUpOnDeletions(ctx, topics)
	// Read the settings first, so that a new log never runs with the default retention or min.insync.replicas.
	if err := m.options.Configs.Refresh(ctx, liveconfig.Topics, m.topicsWithNewLogs(topics)...); err != nil {
		return nil, fmt.Errorf("cannot read the settings of new topics: %w", err)
	}

	m.stateChangeMu.Lock()
	defer m.stateChangeMu.Unlock()
	response := kmsg.NewPtrLeaderAndISRResponse()
	requestErr := m.checkAndRecordRequest(request.ControllerID, request.ControllerEpoch, request.BrokerEpoch, &request.UnknownTags, hasReassignment(topics))
	if requestErr != nil {
		response.ErrorCode = requestErr.Code
		return response, nil
	}
	m.recordReachedEpochs(topics)
	defer m.options.Incidents.Sync()
	var changed []*partition.Partition
	for _, topic := range topics {
		outcome := kmsg.LeaderAndISRResponseTopic{TopicID: topic.TopicID}
		for _, state := range topic.PartitionStates {
			id := log.TopicPartition{Topic: topic.Topic, Partition: state.Partition}
			err := m.applyPartitionState(id, topic.TopicID, state, &changed)
			if err != nil && !errors.Is(err, kerr.StaleControllerEpoch) && !errors.Is(err, log.ErrStalled) {
				m.options.Logger.Error().Err(err).Stringer("partition", id).Msg("cannot become leader or follower")
			}
			outcome.Partitions = append(outcome.Partitions,
				kmsg.LeaderAndISRResponseTopicPartition{Topic: id.Topic, Partition: id.Partition, ErrorCode: errcode.Of(err)})
		}
		response.Topics = append(response.Topics, outcome)
		response.Partitions = append(response.Partitions, outcome.Partitions...)
	}
	m.options.Followers.Update(changed)
	m.logRoles(request.ControllerID, changed)
	return response, nil
}

// recordReachedEpochs records the new epoch of every replica that is about to lead, with one sync for
// them all. A leader must have done so before it commits a record; see package reachedepoch.
func (m *Manager) recordReachedEpochs(topics []kmsg.LeaderAndISRRequestTopicState) {
	host := m.options.Broker
	for _, topic := range topics {
		for _, state := range topic.PartitionStates {
			if state.Leader != host.BrokerID || len(state.Replicas) < 2 {
				continue
			}
			if l := m.options.Logs.Get(log.TopicPartition{Topic: topic.Topic, Partition: state.Partition}); l != nil && mayBeOf(l, topic.TopicID) {
				host.ReachedEpochs.Set(l, state.LeaderEpoch, l.EndOffset())
			}
		}
	}
	host.ReachedEpochs.Sync()
}

// mayBeOf reports whether a log is of the topic with that id. Before Kafka 2.8 either may have none.
func mayBeOf(l *log.Log, topicID [16]byte) bool {
	return l.TopicID() == topicID || l.TopicID() == [16]byte{} || topicID == [16]byte{}
}

func hasReassignment(topics []kmsg.LeaderAndISRRequestTopicState) bool {
	return slices.ContainsFunc(topics, func(topic kmsg.LeaderAndISRRequestTopicState) bool {
		return slices.ContainsFunc(topic.PartitionStates, func(state kmsg.LeaderAndISRRequestTopicPartition) bool { return len(state.AddingReplicas) > 0 })
	})
}

func (m *Manager) topicsWithNewLogs(topics []kmsg.LeaderAndISRRequestTopicState) []string {
	names := map[string]struct{}{}
	for _, topic := range topics {
		for _, state := range topic.PartitionStates {
			id := log.TopicPartition{Topic: topic.Topic, Partition: state.Partition}
			l := m.options.Logs.Get(id)
			if (l == nil || !mayBeOf(l, topic.TopicID) || l.RestoredFrom() != nil || m.awaitsRecovery(id)) && metadata.CheckTopicName(topic.Topic) == nil {
				names[topic.Topic] = struct{}{}
			}
		}
	}
	return slices.Collect(maps.Keys(names))
}

// applyPartitionState makes one replica leader or follower, and adds it to changed if the fetchers must be updated.
func (m *Manager) applyPartitionState(id log.TopicPartition, topicID [16]byte, state kmsg.LeaderAndISRRequestTopicPartition, changed *[]*partition.Partition) error {
	if err := metadata.CheckTopicName(id.Topic); err != nil {
		return err
	}
	if id.Partition < 0 || !slices.Contains(state.Replicas, m.options.Broker.BrokerID) {
		return errcode.New(kerr.UnknownTopicOrPartition, "this broker is not among the replicas %v", state.Replicas)
	}
	if rewind.IsUnverifiedSinceRewind(&state.UnknownTags) {
		if err := m.setAsideIfOlderThanRewind(id); err != nil {
			return err
		}
	}
	if l := m.options.Logs.Get(id); l != nil && m.isLeftOver(l, topicID, state) {
		if err := m.setAside(l, "the replica is new, and without a topic id this log may be of an earlier topic of that name"); err != nil {
			return err
		}
	}
	p, err := m.getOrCreatePartition(id, topicID, state.IsNew, changed)
	m.setOffline(id, errors.Is(err, log.ErrStorage))
	if err != nil {
		return err
	}
	if latest := p.Log().LatestEpoch(); state.LeaderEpoch < latest {
		// The log is ahead of the controller. As leader this replica would reuse an epoch, and as follower it
		// would truncate newer records.
		m.options.LastSeen.Detector.ReportEpochRegression(rewind.EpochRegression{Topic: id.Topic, Partition: id.Partition, LogEpoch: latest})
		return kerr.StaleControllerEpoch
	}
	m.resolveMissingRecords(p.Log(), state)
	err = p.BecomeLeaderOrFollower(partition.State{
		Leader: state.Leader, LeaderEpoch: state.LeaderEpoch, PartitionEpoch: state.ZKVersion, Replicas: state.Replicas, ISR: state.ISR,
		AddingReplicaCount: len(state.AddingReplicas),
	})
	if errors.Is(err, kerr.StaleControllerEpoch) || errors.Is(err, log.ErrStalled) {
		return err
	}
	*changed = append(*changed, p)
	if state.Leader != partition.NoLeader {
		m.mu.Lock()
		m.hasHadLeader[id] = true
		m.mu.Unlock()
	}
	if !p.Leading() {
		m.notifyResigned(id)
		if err == nil && state.Leader != partition.NoLeader {
			err = p.TruncateIfNoEpochs()
		}
		return err
	}
	for _, o := range m.observers {
		o.Elected(id, state.LeaderEpoch, state.ZKVersion)
	}
	return nil
}

// isLeftOver reports whether a new replica has found records that no topic id vouches for. If they are a
// deleted topic's, they would pass for committed records that the leader has lost, and replace the leader's.
func (m *Manager) isLeftOver(l *log.Log, topicID [16]byte, state kmsg.LeaderAndISRRequestTopicPartition) bool {
	// IsNew is sent only once, and misses a broker that is down.
	isNew := state.IsNew || slices.Contains(state.AddingReplicas, m.options.Broker.BrokerID)
	if !isNew || l.EndOffset() == 0 || l.TopicID() != [16]byte{} && topicID != [16]byte{} {
		return false
	}
	if hosted, _ := m.Get(l.TopicPartition()); hosted != nil {
		return false
	}
	added := !slices.Contains(state.ISR, m.options.Broker.BrokerID)
	return added || state.LeaderEpoch == 0 && topicID == [16]byte{}
}

func (m *Manager) getOrCreatePartition(id log.TopicPartition, topicID [16]byte, isNew bool, changed *[]*partition.Partition) (*partition.Partition, error) {
	if !isNew && m.options.Logs.Get(id) == nil && m.options.Logs.HasOfflineDir() {
		return nil, fmt.Errorf("%w: the replica may lie in the offline log dir", log.ErrStorage)
	}
	l, err := m.options.Logs.GetOrCreate(id, topicID)
	if errors.Is(err, log.ErrInconsistentTopicID) {
		// The topic id differs (KIP-516): the topic was deleted and recreated without this broker. The old log
		// is kept, but not served.
		if old := m.remove(id, kerr.NotLeaderForPartition); old != nil {
			*changed = append(*changed, old)
		}
		err = m.removeEarlierLog(id, err)
		if err == nil {
			l, err = m.options.Logs.GetOrCreate(id, topicID)
		}
	}
	if err == nil {
		err = l.ConfirmRestore()
	}
	if err != nil {
		return nil, err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.partitions[id] == nil {
		m.partitions[id] = partition.New(m.options.Broker, l, m.options.Configs.Topic(id.Topic).MinInsyncReplicas)
	}
	return m.partitions[id], nil
}

func (m *Manager) logRoles(controller int32, changed []*partition.Partition) {
	leading := 0
	for _, p := range changed {
		leader, epoch := p.Leader()
		if p.Leading() {
			leading++
		}
		m.options.Logger.Debug().Stringer("partition", p.ID()).Int32("leader", leader).Int32("leader_epoch", epoch).
			Int64("log_end", p.Log().EndOffset()).Msg("new leader epoch")
	}
	if len(changed) > 0 {
		m.options.Logger.Info().Int32("controller", controller).Int("leader", leading).Int("not_leader", len(changed)-leading).Msg("applied LeaderAndIsr")
	}
}
