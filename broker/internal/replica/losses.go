package replica

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/damage"
	"github.com/klamm/klamm/broker/internal/partition"
	"github.com/klamm/klamm/log"
)

// findAbsentLogs finds the replicas that are assigned here and are past their first leader epoch, but
// have no log on disk. It runs on the first UpdateMetadata of a broker that may have lost writes.
func (m *Manager) findAbsentLogs() {
	for _, t := range m.options.Metadata.Image().Topics() {
		for _, p := range t.Partitions {
			id := log.TopicPartition{Topic: t.Name, Partition: p.Index}
			_, known := m.missingAtStart[id]
			if !known && p.LeaderEpoch > 0 && slices.Contains(p.Replicas, m.options.Broker.BrokerID) && m.options.Logs.Get(id) == nil {
				m.missingAtStart[id] = log.Extent{To: damage.Unknown}
			}
		}
	}
}

// resolveMissingRecords decides, once the partition has a leader, whether records that were missing at startup are
// lost. If this replica is the leader, no other has them. For a follower, package heal decides later
// with LeaderEndAtElection.
func (m *Manager) resolveMissingRecords(l *log.Log, state kmsg.LeaderAndISRRequestTopicPartition) {
	id := l.TopicPartition()
	missing, found := m.missingAtStart[id]
	if !found {
		return
	}
	if state.Leader == partition.NoLeader {
		m.mu.Lock()
		defer m.mu.Unlock()
		m.lastLeaderlessEpoch[id] = state.LeaderEpoch
		return
	}
	delete(m.missingAtStart, id)
	if state.Leader != m.options.Broker.BrokerID {
		return
	}
	m.options.Incidents.EndMissing(id)
	switch {
	case state.IsNew:
	case missing.To == damage.Unknown:
		m.options.Incidents.Add(damage.Lost, id, missing, "its folder is gone and no other replica has its records, so it starts again at offset 0")
	case l.EndOffset() < missing.To:
		missing.From = max(missing.From, l.EndOffset())
		m.options.Incidents.Add(damage.Lost, id, missing, "the log has lost its end and no other replica has it, so these offsets are used again")
	}
}

// LeaderEndAtElection returns the log end that the leader had when it was elected, for a replica that
// was missing records at startup and has since caught up. known is false if the partition was never
// without a leader.
func (m *Manager) LeaderEndAtElection(l *log.Log) (end int64, known bool) {
	m.mu.RLock()
	epoch, known := m.lastLeaderlessEpoch[l.TopicPartition()]
	m.mu.RUnlock()
	_, end = l.EndOffsetForEpoch(epoch)
	if end < 0 {
		end = l.EndOffset()
	}
	return end, known
}
