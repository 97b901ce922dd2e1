// Package monitor collects the state of this broker and its cluster for the metrics, the health checks
// and the console. Package status defines the figures.
//
// It reads no record. It queries other brokers with Kafka's own requests, so Java brokers are covered
// too, and a broker that does not answer only leaves its own part missing. A Monitor is safe for
// concurrent use.
package monitor

import (
	"cmp"
	"slices"
	"sync"

	"github.com/klamm/klamm/broker/damage"
	"github.com/klamm/klamm/broker/internal/accounting"
	"github.com/klamm/klamm/broker/internal/liveconfig"
	"github.com/klamm/klamm/broker/internal/metadata"
	"github.com/klamm/klamm/broker/internal/partition"
	"github.com/klamm/klamm/broker/internal/replica"
	"github.com/klamm/klamm/log"

	"github.com/klamm/klamm/broker/status"
)

// Monitor must have its exported fields set before first use.
type Monitor struct {
	BrokerID    int32
	Metadata    *metadata.Cache
	Settings    *liveconfig.Store
	Logs        *log.Manager
	Replicas    *replica.Manager
	Coordinator Coordinator
	Ledger      *accounting.Ledger
	Damage      func() damage.Report
	// Listener is the one on which Dial reaches other brokers.
	Listener string
	Dial     func(address string) Peer

	// queries carries what Broker sends. Requests about groups may wait for ZooKeeper, and on the same
	// connection they would make a broker seem unreachable.
	peers, queries peers

	draining sync.Mutex
	traffic  map[string]*partition.Traffic
}

// Partition is a partition's state as this broker best knows it.
type Partition struct {
	metadata.Partition
	// MinISR is min.insync.replicas, but no more than there are replicas.
	MinISR int
	// Local is the replica on this broker, or nil.
	Local *partition.Partition
	// Adding is set by TopicsWithMoves alone.
	Adding []int32
	adding int
}

// Topic is a topic with its partitions in order.
type Topic struct {
	Name       string
	Partitions []Partition
}

// Leaderless reports whether the partition can be neither read nor written.
func (p *Partition) Leaderless() bool { return p.Leader == metadata.NoBroker }

// Health returns the partition's health. Unless the partition is led here or came from TopicsWithMoves,
// the replicas that a reassignment is adding count as out of sync.
func (p *Partition) Health() status.Health {
	return status.Health{Offline: p.Leaderless(), Replicas: len(p.Replicas), Adding: p.adding, ISR: len(p.ISR), MinISR: p.MinISR}
}

// Topics returns the image's topics by name.
func (m *Monitor) Topics(image *metadata.Image) []Topic {
	var topics []Topic
	for _, t := range image.Topics() {
		topics = append(topics, m.Topic(image, t))
	}
	return topics
}

// Topic returns one of the image's topics.
func (m *Monitor) Topic(image *metadata.Image, t *metadata.Topic) Topic {
	topic := Topic{Name: t.Name, Partitions: make([]Partition, len(t.Partitions))}
	minISR := m.Settings.Topic(t.Name).MinInsyncReplicas
	for i, state := range t.Partitions {
		p := Partition{Partition: state, MinISR: minISR.For(len(state.Replicas), 0)}
		if image.Broker(p.Leader) == nil {
			p.Leader = metadata.NoBroker
		}
		if slices.Contains(p.Replicas, m.BrokerID) {
			p.Local, _ = m.Replicas.Get(log.TopicPartition{Topic: t.Name, Partition: p.Index})
		}
		// A leader knows of a change to its ISR before the image does.
		if p.Local != nil && p.Leader == m.BrokerID {
			if isr := p.Local.ISR(); isr != nil {
				p.ISR, p.MinISR, p.adding = isr, cmp.Or(p.Local.MinISR(), p.MinISR), p.Local.AddingReplicaCount()
			}
		}
		topic.Partitions[i] = p
	}
	return topic
}

// Traffic returns this broker's counters for each topic of which it has a replica. The counters do not
// fall when one of a topic's replicas moves away.
func (m *Monitor) Traffic() map[string]partition.Traffic {
	m.draining.Lock()
	defer m.draining.Unlock()
	hosted := make(map[string]*partition.Traffic, len(m.traffic))
	for _, p := range m.Replicas.All() {
		topic := p.ID().Topic
		if hosted[topic] == nil {
			hosted[topic] = m.traffic[topic]
			if hosted[topic] == nil {
				hosted[topic] = new(partition.Traffic)
			}
		}
		p.DrainTraffic(hosted[topic])
	}
	m.traffic = hosted
	totals := make(map[string]partition.Traffic, len(hosted))
	for topic, total := range hosted {
		totals[topic] = *total
	}
	return totals
}
