package replica

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/internal/liveconfig"
	"github.com/klamm/klamm/broker/internal/partition"
	"github.com/klamm/klamm/coordinator/rewind"
	"github.com/klamm/klamm/log"
)

// maxEpochsReported bounds the leader epochs that an inventory reads and reports for one log.
const maxEpochsReported = 256

// reportInventory answers a rewind.Query with a description of every log. If the query starts a new
// generation it first closes all replicas, so that the logs do not change after they are reported.
func (m *Manager) reportInventory(ctx context.Context, request *kmsg.LeaderAndISRRequest, query rewind.Query) (*kmsg.LeaderAndISRResponse, error) {
	if len(m.options.Logs.StalledDirs()) > 0 {
		return nil, fmt.Errorf("cannot report the logs: %w", log.ErrStalled)
	}
	reverted, err := m.revertedTopics(ctx)
	if err != nil {
		return nil, err
	}
	m.stateChangeMu.Lock()
	defer m.stateChangeMu.Unlock()
	response, origin := kmsg.NewPtrLeaderAndISRResponse(), rewind.PositionOf(&request.UnknownTags)
	inventory := rewind.Inventory{Reverted: reverted}
	requestErr := m.checkAndUpdateEpochs(request.ControllerID, request.ControllerEpoch, request.BrokerEpoch, &request.UnknownTags, func() (allowed bool) {
		if origin != nil {
			allowed, inventory.Ahead, inventory.Moved = m.options.LastSeen.Detector.AcceptQuery(*origin)
		}
		return allowed
	})
	if requestErr != nil {
		response.ErrorCode = requestErr.Code
		return response, nil
	}
	if m.lastRequestEpoch < origin.Generation {
		m.closeAll()
	}
	for _, truncation := range query.Truncations {
		if err := m.truncateAfterRewind(log.TopicPartition{Topic: truncation.Topic, Partition: truncation.Partition}, truncation.Offset); err != nil {
			return nil, err
		}
	}
	for _, l := range m.options.Logs.Logs() {
		inventory.Logs = append(inventory.Logs, m.describe(l))
	}
	brokers, since := m.options.LastSeen.Brokers()
	inventory.Brokers, inventory.BrokersAhead = brokers, inventory.Ahead && !origin.History.Covers(since)
	inventory.Incomplete = m.options.Logs.HasOfflineDir()
	rewind.SetInventory(&response.UnknownTags, inventory)
	return response, nil
}

// revertedTopics returns the topics whose settings in ZooKeeper would delete records that their last
// seen settings keep.
func (m *Manager) revertedTopics(ctx context.Context) ([]string, error) {
	if m.options.TrustsZooKeeper() {
		return nil, nil
	}
	var names []string
	for _, l := range m.options.Logs.Logs() {
		names = append(names, l.TopicPartition().Topic)
	}
	names = slices.Compact(names)
	err := errors.Join(
		m.options.Configs.Refresh(ctx, liveconfig.Brokers, liveconfig.DefaultEntity, strconv.Itoa(int(m.options.Broker.BrokerID))),
		m.options.Configs.Refresh(ctx, liveconfig.Topics, names...))
	if err != nil {
		return nil, fmt.Errorf("cannot read the topics' settings: %w", err)
	}
	return slices.DeleteFunc(names, func(name string) bool {
		return !m.options.LastSeen.DiscardsMore(name, m.options.Configs.Topic(name).Log)
	}), nil
}

func (m *Manager) closeAll() {
	var closed []*partition.Partition
	for _, l := range m.options.Logs.Logs() {
		if p := m.remove(l.TopicPartition(), kerr.NotLeaderForPartition); p != nil {
			closed = append(closed, p)
		}
	}
	m.options.Followers.Update(closed)
	m.mu.Lock()
	defer m.mu.Unlock()
	m.inventoryReported = true
}

// awaitsRecovery reports whether a log was reported in an inventory and has had no leader since. The
// controller may have changed its topic's settings in between.
func (m *Manager) awaitsRecovery(id log.TopicPartition) bool {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return m.inventoryReported && !m.hasHadLeader[id]
}

// truncateAfterRewind copies a log's records from offset on to a stray folder, and then truncates the log there.
func (m *Manager) truncateAfterRewind(id log.TopicPartition, offset int64) error {
	const afterRewind = "ZooKeeper went back in time, and another replica was more complete"
	if m.HasHadLeader(id) {
		return nil
	}
	l := m.options.Logs.Get(id)
	if l == nil || offset >= l.EndOffset() {
		return nil
	}
	folder, err := m.options.Logs.CopyTail(id, offset)
	if err != nil {
		m.options.Logger.Warn().Err(err).Stringer("partition", id).Msg("cannot copy the end of a log, so all of it is set aside")
		return m.setAside(l, afterRewind)
	}
	m.options.Incidents.SetAside(l, offset, folder, afterRewind)
	m.options.Broker.ReachedEpochs.LowerOffset(l, offset)
	return l.TruncateTo(offset)
}

func (m *Manager) describe(l *log.Log) rewind.Log {
	id := l.TopicPartition()
	described := rewind.Log{
		Topic: id.Topic, Partition: id.Partition, TopicID: l.TopicID(),
		HighWatermark: l.HighWatermark(), End: l.EndOffset(), LatestEpoch: max(l.LatestEpoch(), m.options.Broker.ReachedEpochs.Epoch(l)),
	}
	if !m.HasHadLeader(id) {
		for _, start := range l.EpochStarts(maxEpochsReported) {
			described.Epochs = append(described.Epochs, rewind.Epoch{Number: start.Epoch, Offset: start.Offset, Checksum: start.Checksum})
		}
	}
	return described
}

// setAsideIfOlderThanRewind moves a log to a stray folder if it predates the rewind and the election
// did not consider it. It may hold the only copy of some records, and its epochs cannot be trusted to
// show where it diverges from the leader's.
func (m *Manager) setAsideIfOlderThanRewind(id log.TopicPartition) error {
	l := m.options.Logs.Get(id)
	if l == nil || m.HasHadLeader(id) || l.EndOffset() == 0 || l.LatestEpoch() >= m.options.LastSeen.Detector.Seen().Generation {
		return nil
	}
	return m.setAside(l, "ZooKeeper went back in time, and the leader was elected without comparing this replica's log")
}

func (m *Manager) setAside(l *log.Log, why string) error {
	m.remove(l.TopicPartition(), kerr.NotLeaderForPartition)
	folder, err := m.options.Logs.MarkStray(l.TopicPartition())
	if err == nil {
		m.options.Incidents.SetAside(l, 0, folder, why)
	}
	return err
}
