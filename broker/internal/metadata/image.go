// Package metadata owns this broker's metadata cache, which is built from the controller's
// UpdateMetadata requests.
//
// An Image never changes once published, so any goroutine may read one without a lock. A Cache is safe
// for concurrent use.
package metadata

import (
	"cmp"
	"maps"
	"net"
	"slices"
	"strconv"

	"github.com/tidwall/btree"
)

// NoBroker is the controller, or the leader, when there is none.
const NoBroker = -1

// Endpoint is an advertised address.
type Endpoint struct {
	Host string
	Port int32
}

// Address returns host:port.
func (e Endpoint) Address() string { return net.JoinHostPort(e.Host, strconv.Itoa(int(e.Port))) }

// Broker is a live broker.
type Broker struct {
	ID   int32
	Rack *string
	// Endpoints are by listener name.
	Endpoints map[string]Endpoint
}

// Partition is the state of one partition.
type Partition struct {
	Index                  int32
	Leader, LeaderEpoch    int32
	Replicas, ISR, Offline []int32
}

// Topic is a topic with its partitions in order.
type Topic struct {
	Name       string
	ID         [16]byte
	Partitions []Partition
}

// Image is the cluster at one moment.
type Image struct {
	// Controller is a live broker's id, or NoBroker.
	Controller int32
	// Brokers are ordered by id.
	Brokers []Broker

	topics, byID *btree.Map[string, *Topic]
	// superseded is closed when the next image is published.
	superseded chan struct{}
}

// Broker returns a live broker, or nil.
func (m *Image) Broker(id int32) *Broker {
	i, ok := slices.BinarySearchFunc(m.Brokers, id, func(b Broker, id int32) int { return cmp.Compare(b.ID, id) })
	if !ok {
		return nil
	}
	return &m.Brokers[i]
}

// Endpoint returns where a live broker is reached on a listener.
func (m *Image) Endpoint(id int32, listener string) (Endpoint, bool) {
	broker := m.Broker(id)
	if broker == nil {
		return Endpoint{}, false
	}
	endpoint, ok := broker.Endpoints[listener]
	return endpoint, ok
}

// Topic returns a topic, or nil.
func (m *Image) Topic(name string) *Topic {
	topic, _ := m.topics.Get(name)
	return topic
}

// TopicByID returns a topic, or nil.
func (m *Image) TopicByID(id [16]byte) *Topic {
	topic, _ := m.byID.Get(string(id[:]))
	return topic
}

// Topics returns every topic, ordered by name.
func (m *Image) Topics() []*Topic { return m.topics.Values() }

// Partition returns a partition, or nil.
func (m *Image) Partition(topic string, index int32) *Partition {
	t := m.Topic(topic)
	if t == nil {
		return nil
	}
	i, ok := t.find(index)
	if !ok {
		return nil
	}
	return &t.Partitions[i]
}

func (t *Topic) find(index int32) (int, bool) {
	return slices.BinarySearchFunc(t.Partitions, index, func(p Partition, index int32) int { return cmp.Compare(p.Index, index) })
}

// Leader is the live leader of a partition, as reached on one listener.
type Leader struct {
	ID, Epoch int32
	Endpoint
	Rack *string
}

// Leader returns a partition's leader, if it has one that serves the listener.
func (m *Image) Leader(topic string, index int32, listener string) (Leader, bool) {
	p := m.Partition(topic, index)
	if p == nil {
		return Leader{}, false
	}
	endpoint, ok := m.Endpoint(p.Leader, listener)
	if !ok {
		return Leader{}, false
	}
	return Leader{p.Leader, p.LeaderEpoch, endpoint, m.Broker(p.Leader).Rack}, true
}

// Assigned returns the brokers that have replicas, live or not, in no order.
func (m *Image) Assigned() []int32 {
	assigned := map[int32]bool{}
	for _, t := range m.Topics() {
		for _, p := range t.Partitions {
			for _, id := range p.Replicas {
				assigned[id] = true
			}
		}
	}
	return slices.Collect(maps.Keys(assigned))
}
