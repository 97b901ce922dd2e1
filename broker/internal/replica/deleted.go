package replica

import (
	"context"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/internal/metadata"
	"github.com/klamm/klamm/broker/internal/partition"
	"github.com/klamm/klamm/log"
)

// Deletions hears of what undelete needs to know. Package undelete has the protocol.
type Deletions interface {
	// CatchUp deals with the deletions that this broker has missed. It may call the Manager.
	CatchUp(context.Context) error
	// Deleting gives the ids of topics, by name, before any Observer hears that they are deleted. It must not block.
	Deleting(ids map[string][16]byte)
}

// SetDeletions must be called before the first request.
func (m *Manager) SetDeletions(d Deletions) { m.deletions = d }

// catchUpOnDeletions runs before a new topic replaces a log, which would become a stray folder if its deletion were not known.
func (m *Manager) catchUpOnDeletions(ctx context.Context, topics []kmsg.LeaderAndISRRequestTopicState) {
	replacesLog := func(topic kmsg.LeaderAndISRRequestTopicState) bool {
		return slices.ContainsFunc(topic.PartitionStates, func(state kmsg.LeaderAndISRRequestTopicPartition) bool {
			l := m.options.Logs.Get(log.TopicPartition{Topic: topic.Topic, Partition: state.Partition})
			return l != nil && !mayBeOf(l, topic.TopicID)
		})
	}
	if m.deletions != nil && slices.ContainsFunc(topics, replacesLog) {
		if err := m.deletions.CatchUp(ctx); err != nil {
			m.options.Logger.Warn().Err(err).Msg("cannot tell whether the logs that new topics replace are of deleted topics")
		}
	}
}

// announceDeletions tells Deletions of the topics that an UpdateMetadata has removed.
func (m *Manager) announceDeletions(request *kmsg.UpdateMetadataRequest) {
	ids := map[string][16]byte{}
	for _, topic := range request.TopicStates {
		if topic.TopicID != [16]byte{} && len(topic.PartitionStates) > 0 && topic.PartitionStates[0].Leader == metadata.LeaderDuringDelete {
			ids[topic.Topic] = topic.TopicID
		}
	}
	if m.deletions != nil && len(ids) > 0 {
		m.deletions.Deleting(ids)
	}
}

// AwaitRequest returns once the controller's request that is being applied, if any, has taken full effect.
func (m *Manager) AwaitRequest() {
	m.stateChangeMu.Lock()
	defer m.stateChangeMu.Unlock()
}

// mayLackWrites reports whether a replica may have lost writes, and the controller has yet to act on that.
func (m *Manager) mayLackWrites(id log.TopicPartition) bool {
	return m.options.MayHaveLostWrites && !m.HasHadLeader(id)
}

// DeleteMissed stops a replica whose topic was deleted without this broker, and keeps its log for that long.
func (m *Manager) DeleteMissed(l *log.Log, keepFor time.Duration) error {
	m.stateChangeMu.Lock()
	defer m.stateChangeMu.Unlock()
	id := l.TopicPartition()
	if m.options.Logs.Get(id) != l {
		return nil
	}
	mayLackWrites := m.mayLackWrites(id)
	if p := m.remove(id, kerr.NotLeaderForPartition); p != nil {
		m.options.Followers.Update([]*partition.Partition{p})
	}
	m.setOffline(id, false)
	delete(m.missingAtStart, id)
	m.options.Logger.Info().Stringer("partition", id).Msg("deleting a replica whose topic was deleted while this broker was away")
	return m.options.Logs.Keep(id, keepFor, mayLackWrites)
}

// Unrestore is log.Manager.Unrestore, unless the controller has given the replica a role meanwhile.
func (m *Manager) Unrestore(l *log.Log) error {
	m.stateChangeMu.Lock()
	defer m.stateChangeMu.Unlock()
	if p, _ := m.Get(l.TopicPartition()); p != nil {
		return nil
	}
	return m.options.Logs.Unrestore(l)
}

// removeEarlierLog takes the log of another topic of the same name out of a new topic's way.
func (m *Manager) removeEarlierLog(id log.TopicPartition, mismatch error) error {
	if l := m.options.Logs.Get(id); l != nil && l.RestoredFrom() != nil {
		return m.options.Logs.Unrestore(l)
	}
	m.options.Logger.Warn().Err(mismatch).Stringer("partition", id).Msg("marking the log of an earlier topic of this name as stray")
	_, err := m.options.Logs.MarkStray(id)
	return err
}
