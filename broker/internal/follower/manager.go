// Package follower copies partitions from their leaders, with num.replica.fetchers
// goroutines and connections for each leader, however many partitions it leads.
//
// It only carries requests and responses. What they do to a log is decided by the partition,
// which rejects a response if the epoch or offset changed since the request. A Manager is safe for
// concurrent use.
package follower

import (
	"context"
	"hash/crc32"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/rs/zerolog"

	"github.com/klamm/klamm/broker/internal/metadata"
	"github.com/klamm/klamm/broker/internal/partition"
	"github.com/klamm/klamm/broker/internal/reachedepoch"
	"github.com/klamm/klamm/broker/internal/throttle"
	"github.com/klamm/klamm/coordinator/interbroker"
	"github.com/klamm/klamm/coordinator/sched"
	"github.com/klamm/klamm/log"
)

// Config holds the replica.fetch.* settings and what a fetcher needs of its broker.
type Config struct {
	BrokerID      int32
	BrokerEpoch   func() int64
	Metadata      *metadata.Cache
	ReachedEpochs *reachedepoch.Store
	// Protocol returns the cluster's. It must not block.
	Protocol func() interbroker.Protocol
	// Listener is the inter-broker listener's name.
	Listener string
	// Connect must not block.
	Connect  func(clientID string) Connection
	Fetchers int
	// Throttle limits what replicas that are out of sync fetch. It may be nil.
	Throttle *throttle.Throttle

	MaxWait, Backoff                      time.Duration
	MinBytes, MaxBytes, PartitionMaxBytes int32
	Logger                                zerolog.Logger
}

// fetcherID names one of the connections to a leader.
type fetcherID struct {
	leader int32
	index  uint32
}

// Manager assigns partitions to fetchers.
type Manager struct {
	config  Config
	ctx     context.Context
	cancel  context.CancelFunc
	running sched.Group

	mu        sync.Mutex
	fetchers  map[fetcherID]*fetcher
	following map[*partition.Partition]*fetcher
}

// NewManager returns a manager that follows nothing.
func NewManager(ctx context.Context, config Config) *Manager {
	ctx, cancel := context.WithCancel(ctx)
	return &Manager{
		config: config, ctx: ctx, cancel: cancel,
		fetchers: map[fetcherID]*fetcher{}, following: map[*partition.Partition]*fetcher{},
	}
}

// Update makes the fetchers match the roles that the partitions now have.
func (m *Manager) Update(partitions []*partition.Partition) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.update(partitions)
}

// Restart replaces every fetcher, since one that hangs on a stalled disk also carries partitions of other disks.
func (m *Manager) Restart() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.restart()
}

// SetFetchers spreads the partitions of each leader over that many fetchers. After Close it does nothing.
func (m *Manager) SetFetchers(count int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if count != m.config.Fetchers && m.ctx.Err() == nil {
		m.config.Fetchers = count
		m.restart()
	}
}

func (m *Manager) restart() {
	for _, f := range m.fetchers {
		f.stop()
	}
	partitions := slices.SortedFunc(maps.Keys(m.following), func(a, b *partition.Partition) int { return log.CompareNames(a.ID(), b.ID()) })
	clear(m.fetchers)
	clear(m.following)
	m.update(partitions)
}

// TickAndListSilent counts one more tick of waiting, and returns the partitions whose leaders have sent nothing for so many.
func (m *Manager) TickAndListSilent(ticks int32) (partitions []*partition.Partition) {
	m.mu.Lock()
	defer m.mu.Unlock()
	silent := map[*fetcher]bool{}
	for _, f := range m.fetchers {
		if f.conn.Receiving() || f.flushing.Load() {
			continue
		}
		waited := f.ticksWithoutResponse.Add(1)
		if waited > ticks {
			silent[f] = true
		}
	}
	if len(silent) == 0 {
		return nil
	}
	for p, f := range m.following {
		if silent[f] {
			partitions = append(partitions, p)
		}
	}
	return partitions
}

func (m *Manager) update(partitions []*partition.Partition) {
	for _, p := range partitions {
		if old := m.following[p]; old != nil {
			delete(m.following, p)
			old.assigned--
			old.removePartition(p)
		}
		if leader, _ := p.Leader(); leader >= 0 && leader != m.config.BrokerID {
			f := m.fetcherFor(fetcherID{leader, m.fetcherIndex(p.ID())})
			m.following[p] = f
			f.assigned++
			f.addPartition(p)
		}
	}
	for id, f := range m.fetchers {
		if f.assigned == 0 {
			f.stop()
			delete(m.fetchers, id)
		}
	}
}

func (m *Manager) fetcherIndex(id log.TopicPartition) uint32 {
	return (crc32.ChecksumIEEE([]byte(id.Topic)) + uint32(id.Partition)) % uint32(m.config.Fetchers)
}

func (m *Manager) fetcherFor(id fetcherID) *fetcher {
	f := m.fetchers[id]
	if f == nil {
		ctx, stop := context.WithCancel(m.ctx)
		f = newFetcher(sched.Of(ctx), &m.config, id, stop)
		m.fetchers[id] = f
		m.running.Go(ctx, func() { f.run(ctx) })
	}
	return f
}

// Close stops every fetcher and waits for them. Update must not follow.
func (m *Manager) Close() {
	m.mu.Lock()
	m.cancel()
	m.mu.Unlock()
	m.running.Wait(m.ctx)
}
