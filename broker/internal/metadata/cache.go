package metadata

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/tidwall/btree"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/coordinator/sched"
	"github.com/klamm/klamm/coordinator/tagged"
	"github.com/klamm/klamm/log"
)

// LeaderDuringDelete is the leader by which the controller removes a partition.
const LeaderDuringDelete = -2

// Cache holds the current image.
type Cache struct {
	image atomic.Pointer[Image]

	updating sync.Mutex
	// Each image has a copy of these trees that shares their nodes, so an update costs what it changes.
	topics, byID btree.Map[string, *Topic]
}

// NewCache returns a cache that knows no broker yet.
func NewCache() *Cache {
	c := new(Cache)
	c.image.Store(&Image{Controller: NoBroker, topics: c.topics.Copy(), byID: c.byID.Copy(), superseded: make(chan struct{})})
	return c
}

// Image returns the current image.
func (c *Cache) Image() *Image { return c.image.Load() }

// Alive reports whether a broker is live.
func (c *Cache) Alive(broker int32) bool { return c.Image().Broker(broker) != nil }

// PartitionCount returns how many partitions a topic has, 0 if it is unknown.
func (c *Cache) PartitionCount(topic string) int32 {
	if t := c.Image().Topic(topic); t != nil {
		return int32(len(t.Partitions))
	}
	return 0
}

// Await returns the first image that satisfies done, or the latest with ctx's error.
func (c *Cache) Await(ctx context.Context, done func(*Image) bool) (*Image, error) {
	for {
		image := c.Image()
		if done(image) {
			return image, nil
		}
		if sched.Wait(ctx, sched.Forever, image.superseded) == sched.Canceled {
			return image, ctx.Err()
		}
	}
}

// Until returns a context that also ends with the first image that satisfies done.
func (c *Cache) Until(ctx context.Context, done func(*Image) bool) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	go func() {
		_, _ = c.Await(ctx, done)
		cancel()
	}()
	return ctx, cancel
}

// Update replaces the brokers, merges the partitions, and returns those deleted.
func (c *Cache) Update(request *kmsg.UpdateMetadataRequest) (deleted []log.TopicPartition) {
	c.updating.Lock()
	defer c.updating.Unlock()
	old := c.Image()
	next := &Image{Controller: request.ControllerID, Brokers: brokersOf(request), superseded: make(chan struct{})}
	if next.Broker(next.Controller) == nil {
		next.Controller = NoBroker
	}
	if tagged.IsFullMetadata(request) {
		c.topics.Clear()
		c.byID.Clear()
	}
	for _, topic := range topicsOf(request) {
		deleted = append(deleted, c.merge(topic)...)
	}
	next.topics, next.byID = c.topics.Copy(), c.byID.Copy()
	c.image.Store(next)
	close(old.superseded)
	return deleted
}

// merge replaces a topic in the trees. The old Topic is left as it is, for the images that have it.
func (c *Cache) merge(update kmsg.UpdateMetadataRequestTopicState) (deleted []log.TopicPartition) {
	var noID [16]byte
	topic := &Topic{Name: update.Topic, ID: update.TopicID}
	if old, existed := c.topics.Delete(topic.Name); existed {
		c.byID.Delete(string(old.ID[:]))
		if topic.ID == noID {
			topic.ID = old.ID
		}
		// A different topic id means that the topic was recreated (KIP-516), so the old partitions go.
		if old.ID == topic.ID || old.ID == noID {
			topic.Partitions = slices.Clone(old.Partitions)
		}
	}
	for _, s := range update.PartitionStates {
		i, known := topic.find(s.Partition)
		state := Partition{s.Partition, s.Leader, s.LeaderEpoch, s.Replicas, s.ISR, s.OfflineReplicas}
		switch {
		case s.Leader == LeaderDuringDelete:
			deleted = append(deleted, log.TopicPartition{Topic: topic.Name, Partition: s.Partition})
			if known {
				topic.Partitions = slices.Delete(topic.Partitions, i, i+1)
			}
		case known:
			topic.Partitions[i] = state
		default:
			topic.Partitions = slices.Insert(topic.Partitions, i, state)
		}
	}
	if len(topic.Partitions) > 0 {
		c.topics.Set(topic.Name, topic)
		if topic.ID != noID {
			c.byID.Set(string(topic.ID[:]), topic)
		}
	}
	return deleted
}

// topicsOf groups the flat partition list of versions before 5.
func topicsOf(request *kmsg.UpdateMetadataRequest) []kmsg.UpdateMetadataRequestTopicState {
	topics := request.TopicStates
	for _, state := range request.PartitionStates {
		if len(topics) == 0 || topics[len(topics)-1].Topic != state.Topic {
			topics = append(topics, kmsg.UpdateMetadataRequestTopicState{Topic: state.Topic})
		}
		last := &topics[len(topics)-1]
		last.PartitionStates = append(last.PartitionStates, state)
	}
	return topics
}

// protocolNames double as listener names before version 3.
var protocolNames = map[int16]string{0: "PLAINTEXT", 1: "SSL", 2: "SASL_PLAINTEXT", 3: "SASL_SSL"}

func brokersOf(request *kmsg.UpdateMetadataRequest) []Broker {
	brokers := make([]Broker, 0, len(request.LiveBrokers))
	for _, live := range request.LiveBrokers {
		broker := Broker{ID: live.ID, Rack: live.Rack, Endpoints: map[string]Endpoint{}}
		if request.Version == 0 {
			broker.Endpoints[protocolNames[0]] = Endpoint{live.Host, live.Port}
		}
		for _, e := range live.Endpoints {
			broker.Endpoints[cmp.Or(e.ListenerName, protocolNames[e.SecurityProtocol])] = Endpoint{e.Host, e.Port}
		}
		brokers = append(brokers, broker)
	}
	slices.SortFunc(brokers, func(a, b Broker) int { return cmp.Compare(a.ID, b.ID) })
	return brokers
}
