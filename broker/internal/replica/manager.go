// Package replica owns the set of replicas on this broker, like Kafka's ReplicaManager. It serves
// LeaderAndIsr, StopReplica and UpdateMetadata. Only those requests add a replica or make it leader or
// follower.
//
// A request with a stale controller epoch or broker epoch (KIP-380) changes nothing. The controller's
// requests are served one at a time, and every method is safe for concurrent use.
package replica

import (
	"maps"
	"slices"
	"sync"

	"github.com/rs/zerolog"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/internal/incident"
	"github.com/klamm/klamm/broker/internal/lastseen"
	"github.com/klamm/klamm/broker/internal/liveconfig"
	"github.com/klamm/klamm/broker/internal/metadata"
	"github.com/klamm/klamm/broker/internal/partition"
	"github.com/klamm/klamm/coordinator/rewind"
	"github.com/klamm/klamm/log"
)

// Followers keeps the fetchers in step with the partitions' roles.
type Followers interface {
	Update([]*partition.Partition)
}

// Observer is told of leadership changes and deletions, in order. The group and transaction
// coordinators are observers. It must not block.
type Observer interface {
	Elected(id log.TopicPartition, leaderEpoch, partitionEpoch int32)
	Resigned(id log.TopicPartition)
	// Deleted names partitions that are gone from the cluster, wherever they were hosted.
	Deleted(ids []log.TopicPartition)
}

// Options are a Manager's collaborators.
type Options struct {
	Broker      *partition.BrokerContext
	BrokerEpoch func() int64
	Logs        *log.Manager
	Metadata    *metadata.Cache
	Configs     *liveconfig.Store
	Followers   Followers
	LastSeen    *lastseen.Store
	Incidents   *incident.Store
	// MayHaveLostWrites is true if the broker registered as possibly having lost unsynced writes.
	MayHaveLostWrites bool
	// TrustsZooKeeper reports whether ZooKeeper is known not to have been rewound.
	TrustsZooKeeper func() bool
	Logger          zerolog.Logger
}

// Manager holds the replicas.
type Manager struct {
	options   Options
	deletions Deletions // may be nil

	// stateChangeMu is held for the whole of a controller's request, and guards the fields down to mu.
	stateChangeMu   sync.Mutex
	controllerEpoch int32
	// lastRequestEpoch is the controller epoch of the last accepted request, not counting inventory queries.
	lastRequestEpoch int32
	sequence         uint64
	observers        []Observer
	// missingAtStart holds the offsets that each replica was missing when the broker started, until its
	// partition has a leader.
	missingAtStart map[log.TopicPartition]log.Extent
	hasMetadata    bool

	mu         sync.RWMutex
	partitions map[log.TopicPartition]*partition.Partition
	// offline holds the replicas whose storage has failed.
	offline map[log.TopicPartition]struct{}
	// hasHadLeader holds the replicas that have had a leader since they were opened.
	hasHadLeader map[log.TopicPartition]bool
	// lastLeaderlessEpoch holds the last leader epoch without a leader, for replicas that lacked records at the start.
	lastLeaderlessEpoch map[log.TopicPartition]int32
	// inventoryReported is set once this process has reported its logs after a rewind.
	inventoryReported bool
}

// NewManager returns a manager that serves no replica until the controller names it.
func NewManager(options Options) *Manager {
	return &Manager{
		options:             options,
		missingAtStart:      options.Incidents.Missing(),
		partitions:          map[log.TopicPartition]*partition.Partition{},
		offline:             map[log.TopicPartition]struct{}{},
		lastLeaderlessEpoch: map[log.TopicPartition]int32{},
		hasHadLeader:        map[log.TopicPartition]bool{},
	}
}

// Observe adds an observer.
func (m *Manager) Observe(o Observer) {
	m.stateChangeMu.Lock()
	defer m.stateChangeMu.Unlock()
	m.observers = append(m.observers, o)
}

// Get returns a local replica, or the error that tells a client why there is none.
func (m *Manager) Get(id log.TopicPartition) (*partition.Partition, error) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	if p := m.partitions[id]; p != nil {
		return p, nil
	}
	if _, ok := m.offline[id]; ok {
		return nil, kerr.KafkaStorageError
	}
	if m.options.Metadata.Image().Partition(id.Topic, id.Partition) != nil {
		return nil, kerr.NotLeaderForPartition
	}
	return nil, kerr.UnknownTopicOrPartition
}

// All returns the local replicas, in no order.
func (m *Manager) All() []*partition.Partition {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return slices.Collect(maps.Values(m.partitions))
}

// HasHadLeader reports whether a LeaderAndIsr has named a leader for this replica. Until then its topic's
// settings cannot be trusted, since a rewound ZooKeeper may have lost them.
func (m *Manager) HasHadLeader(id log.TopicPartition) bool {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return m.hasHadLeader[id]
}

// Tick has every leader check for lagging followers.
func (m *Manager) Tick() {
	for _, p := range m.All() {
		p.MaybeShrinkISR()
	}
}

// Reconfigure applies a topic's current settings, or every topic's for "".
func (m *Manager) Reconfigure(topic string) {
	m.options.Logs.Reconfigure(topic)
	for _, id := range m.options.Logs.PartitionsOf(topic) {
		if p, _ := m.Get(id); p != nil {
			p.SetMinISR(m.options.Configs.Topic(id.Topic).MinInsyncReplicas)
		}
	}
}

// TakeOffline stops serving replicas whose storage has failed.
func (m *Manager) TakeOffline(ids []log.TopicPartition) {
	m.stateChangeMu.Lock()
	defer m.stateChangeMu.Unlock()
	var closed []*partition.Partition
	for _, id := range ids {
		if p := m.remove(id, kerr.KafkaStorageError); p != nil {
			closed = append(closed, p)
		}
		m.setOffline(id, true)
	}
	m.options.Followers.Update(closed)
}

// SuspendStalled stops the replicas whose disks have stalled, until the controller gives them a role again.
func (m *Manager) SuspendStalled() {
	m.stateChangeMu.Lock()
	defer m.stateChangeMu.Unlock()
	stalled := slices.DeleteFunc(m.All(), func(p *partition.Partition) bool { return !p.Log().Stalled() })
	for _, p := range stalled {
		p.Suspend()
		m.notifyResigned(p.ID())
	}
	m.options.Followers.Update(stalled)
}

func (m *Manager) setOffline(id log.TopicPartition, offline bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if offline {
		m.offline[id] = struct{}{}
	} else {
		delete(m.offline, id)
	}
}

// remove closes and forgets a replica, and returns it if there was one. Its log stays.
func (m *Manager) remove(id log.TopicPartition, cause error) *partition.Partition {
	m.mu.Lock()
	p := m.partitions[id]
	delete(m.partitions, id)
	delete(m.hasHadLeader, id)
	m.mu.Unlock()
	if p != nil {
		p.Close(cause)
		m.notifyResigned(id)
	}
	return p
}

func (m *Manager) notifyResigned(id log.TopicPartition) {
	for _, o := range m.observers {
		o.Resigned(id)
	}
}

// checkAndRecordRequest checks a request's epochs and records its ZooKeeper position for rewind detection. reassigning says
// that the request shows a reassignment in progress.
func (m *Manager) checkAndRecordRequest(controller, controllerEpoch int32, brokerEpoch int64, tags *kmsg.Tags, reassigning bool) *kerr.Error {
	requestErr := m.checkAndUpdateEpochs(controller, controllerEpoch, brokerEpoch, tags, func() bool {
		return m.options.LastSeen.Detector.AcceptRequest(controllerEpoch, rewind.PositionOf(tags), reassigning)
	})
	if requestErr == nil {
		m.lastRequestEpoch = controllerEpoch
	}
	return requestErr
}

// checkAndUpdateEpochs rejects a request with a stale broker epoch (KIP-380), controller epoch or sequence
// number, or one from a controller whose ZooKeeper was rewound. A higher broker epoch passes, because
// the controller may see this broker's new registration first.
func (m *Manager) checkAndUpdateEpochs(controller, controllerEpoch int32, brokerEpoch int64, tags *kmsg.Tags, recordPositionIfCurrent func() bool) *kerr.Error {
	sequence := sequenceOf(tags)
	var requestErr *kerr.Error
	switch {
	case brokerEpoch != -1 && brokerEpoch < m.options.BrokerEpoch():
		requestErr = kerr.StaleBrokerEpoch
	case controllerEpoch < m.controllerEpoch, controllerEpoch == m.controllerEpoch && sequence != 0 && sequence < m.sequence:
		requestErr = kerr.StaleControllerEpoch
	default:
		current := recordPositionIfCurrent()
		if current {
			m.controllerEpoch, m.sequence = controllerEpoch, sequence
			return nil
		}
		requestErr = kerr.StaleControllerEpoch
	}
	m.options.Logger.Info().Int32("controller", controller).Int32("controller_epoch", controllerEpoch).Int64("broker_epoch", brokerEpoch).
		Str("reason", requestErr.Message).Msg("ignored an outdated request from a controller")
	return requestErr
}
