// Package survey finds out how this broker and its cluster are doing, for the metrics,
// the health checks and the console.
//
// It reads no record. What other brokers know it asks for with Kafka's own requests,
// so Java brokers are covered too, and a broker that does not answer costs only its
// own part. A Survey is safe for concurrent use.
package survey

import (
	"cmp"
	"slices"
	"sync"

	"github.com/klamm/klamm/broker/damage"
	"github.com/klamm/klamm/broker/internal/liveconfig"
	"github.com/klamm/klamm/broker/internal/metadata"
	"github.com/klamm/klamm/broker/internal/partition"
	"github.com/klamm/klamm/broker/internal/replica"
	"github.com/klamm/klamm/log"
)

// Survey is given its exported fields before first use.
type Survey struct {
	BrokerID    int32
	Metadata    *metadata.Cache
	Settings    *liveconfig.Store
	Logs        *log.Manager
	Replicas    *replica.Manager
	Coordinator Coordinator
	Damage      func() damage.Report
	// Listener is the one on which Dial reaches other brokers.
	Listener string
	Dial     func(address string) Peer

	peers peers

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
}

// Topic is a topic with its partitions in order.
type Topic struct {
	Name       string
	Partitions []Partition
}

// Leaderless reports whether the partition can be neither read nor written.
func (p *Partition) Leaderless() bool { return p.Leader == metadata.NoBroker }

// UnderReplicated reports whether a replica is out of sync.
func (p *Partition) UnderReplicated() bool { return len(p.ISR) < len(p.Replicas) }

// UnderMinISR reports whether writes with acks=all are refused.
func (p *Partition) UnderMinISR() bool { return len(p.ISR) < p.MinISR }

// Topics returns the image's topics by name.
func (s *Survey) Topics(image *metadata.Image) []Topic {
	var topics []Topic
	for _, t := range image.Topics() {
		topics = append(topics, s.Topic(image, t))
	}
	return topics
}

// Topic returns one of the image's topics.
func (s *Survey) Topic(image *metadata.Image, t *metadata.Topic) Topic {
	topic := Topic{Name: t.Name, Partitions: make([]Partition, len(t.Partitions))}
	minISR := s.Settings.Topic(t.Name).MinInsyncReplicas
	for i, state := range t.Partitions {
		p := Partition{Partition: state, MinISR: minISR.For(len(state.Replicas), 0)}
		if image.Broker(p.Leader) == nil {
			p.Leader = metadata.NoBroker
		}
		if slices.Contains(p.Replicas, s.BrokerID) {
			p.Local, _ = s.Replicas.Get(log.TopicPartition{Topic: t.Name, Partition: p.Index})
		}
		// A leader knows of a change to its ISR before the image does.
		if p.Local != nil && p.Leader == s.BrokerID {
			if isr := p.Local.ISR(); isr != nil {
				p.ISR, p.MinISR = isr, cmp.Or(p.Local.MinISR(), p.MinISR)
			}
		}
		topic.Partitions[i] = p
	}
	return topic
}

// Traffic returns what this broker has carried for each topic of which it has a
// replica. No count falls when one of a topic's replicas moves away.
func (s *Survey) Traffic() map[string]partition.Traffic {
	s.draining.Lock()
	defer s.draining.Unlock()
	hosted := make(map[string]*partition.Traffic, len(s.traffic))
	for _, p := range s.Replicas.All() {
		topic := p.ID().Topic
		if hosted[topic] == nil {
			if hosted[topic] = s.traffic[topic]; hosted[topic] == nil {
				hosted[topic] = new(partition.Traffic)
			}
		}
		p.DrainTraffic(hosted[topic])
	}
	s.traffic = hosted
	totals := make(map[string]partition.Traffic, len(hosted))
	for topic, total := range hosted {
		totals[topic] = *total
	}
	return totals
}
