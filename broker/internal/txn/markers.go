package txn

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/rs/zerolog"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/internal/metadata"
	"github.com/klamm/klamm/broker/internal/txnstate"
	"github.com/klamm/klamm/coordinator/sched"
	"github.com/klamm/klamm/log"
)

const (
	writeTxnMarkersVersion = 2
	// maxMarkers bounds the transactions of one request.
	maxMarkers = 500
	// deletedAfter is how long a partition must be missing from the metadata to count as deleted. Before
	// that, this broker's metadata may just be behind.
	deletedAfter = 3 * time.Second
	// stuckAfter is when a transaction that cannot finish is logged.
	stuckAfter = 30 * time.Second
)

// markerSender writes markers through the partitions' leaders. Those for one broker
// share a request while an earlier one is in flight.
type markerSender struct {
	ctx           context.Context
	metadata      *metadata.Cache
	peers         transport
	logger        zerolog.Logger
	spawn         func(func())
	mayLackTopics func() bool

	mu sync.Mutex
	// queues has an entry, perhaps empty, for each broker that a goroutine is sending to.
	queues map[int32][]*delivery
}

// transport carries requests to brokers.
type transport interface {
	request(ctx context.Context, broker int32, request kmsg.Request) (kmsg.Response, error)
	close()
}

// delivery is one transaction's marker for one broker.
type delivery struct {
	ctx    context.Context
	marker kmsg.WriteTxnMarkersRequestMarker
	// written is set before done is closed.
	written []log.TopicPartition
	done    chan struct{}
}

func newMarkerSender(ctx context.Context, options Options, spawn func(func())) *markerSender {
	return &markerSender{
		ctx: ctx, metadata: options.Metadata, peers: newPeers(options, "txn-marker-sender"), logger: options.Logger,
		spawn: spawn, mayLackTopics: options.MayLackTopics, queues: map[int32][]*delivery{},
	}
}

// writeMarkers returns once every partition that still exists has the marker, or false if ctx ended first.
func (m *markerSender) writeMarkers(ctx context.Context, txn *txnstate.Transaction, coordinatorEpoch int32) bool {
	// due holds the unmarked partitions, each with when it was last seen to exist.
	due, began, logged := map[log.TopicPartition]time.Time{}, time.Now(), false
	for _, id := range txn.Partitions {
		due[id] = began
	}
	for {
		var deliveries []*delivery
		for leader, partitions := range m.byLeader(txn.Partitions, due) {
			d := &delivery{ctx: ctx, done: make(chan struct{}), marker: kmsg.WriteTxnMarkersRequestMarker{
				ProducerID: txn.Producer.ID, ProducerEpoch: txn.Producer.Epoch, CoordinatorEpoch: coordinatorEpoch,
				Committed: txn.State == txnstate.PrepareCommit, TransactionVersion: txn.Version(),
				Topics: txnstate.ByTopic(partitions, func(topic string, indexes []int32) kmsg.WriteTxnMarkersRequestMarkerTopic {
					return kmsg.WriteTxnMarkersRequestMarkerTopic{Topic: topic, Partitions: indexes}
				}),
			}}
			m.enqueue(leader, d)
			deliveries = append(deliveries, d)
		}
		for _, d := range deliveries {
			select {
			case <-d.done:
			case <-ctx.Done():
				return false
			}
			for _, id := range d.written {
				delete(due, id)
			}
		}
		if len(due) == 0 {
			return true
		}
		if !logged && time.Since(began) > stuckAfter {
			logged = true
			m.logger.Warn().Str("transactional_id", txn.ID).Interface("partitions", slices.Collect(maps.Keys(due))).
				Msg("a transaction cannot finish until these partitions take writes")
		}
		if !sched.Sleep(ctx, retryBackoff) {
			return false
		}
	}
}

// byLeader groups the partitions that are due and have a leader, and drops deleted ones from due.
func (m *markerSender) byLeader(partitions []log.TopicPartition, due map[log.TopicPartition]time.Time) map[int32][]log.TopicPartition {
	image, now := m.metadata.Image(), time.Now()
	groups := map[int32][]log.TopicPartition{}
	for _, id := range partitions {
		seen, unmarked := due[id]
		p := image.Partition(id.Topic, id.Partition)
		switch {
		case !unmarked:
		case p != nil || image.Topic(metadata.TransactionsTopic) == nil || m.mayLackTopics != nil && m.mayLackTopics():
			due[id] = now
			if p != nil && p.Leader >= 0 {
				groups[p.Leader] = append(groups[p.Leader], id)
			}
		case now.Sub(seen) > deletedAfter:
			delete(due, id)
		}
	}
	return groups
}

func (m *markerSender) enqueue(broker int32, d *delivery) {
	m.mu.Lock()
	defer m.mu.Unlock()
	queue, sending := m.queues[broker]
	m.queues[broker] = append(queue, d)
	if !sending {
		m.spawn(func() {
			for batch := m.take(broker); len(batch) > 0; batch = m.take(broker) {
				m.send(broker, batch)
			}
		})
	}
}

// take removes the next request's deliveries from the queue. They are keyed by producer id, which is
// all that identifies a marker in the response.
func (m *markerSender) take(broker int32) map[int64]*delivery {
	m.mu.Lock()
	defer m.mu.Unlock()
	batch := map[int64]*delivery{}
	m.queues[broker] = slices.DeleteFunc(m.queues[broker], func(d *delivery) bool {
		if d.ctx.Err() != nil {
			return true
		}
		if len(batch) == maxMarkers || batch[d.marker.ProducerID] != nil {
			return false
		}
		batch[d.marker.ProducerID] = d
		return true
	})
	if len(batch) == 0 {
		delete(m.queues, broker)
	}
	return batch
}

func (m *markerSender) send(broker int32, batch map[int64]*delivery) {
	request := &kmsg.WriteTxnMarkersRequest{Version: writeTxnMarkersVersion}
	for _, d := range batch {
		request.Markers = append(request.Markers, d.marker)
	}
	if reply, err := m.peers.request(m.ctx, broker, request); err == nil {
		for _, marker := range reply.(*kmsg.WriteTxnMarkersResponse).Markers {
			if d := batch[marker.ProducerID]; d != nil {
				d.written = append(d.written, finishedPartitions(marker)...)
			}
		}
	}
	for _, d := range batch {
		close(d.done)
	}
}

// finishedPartitions returns the partitions that need no further marker: those that took it,
// those too old to hold a transaction, and those where a later producer has written.
func finishedPartitions(marker kmsg.WriteTxnMarkersResponseMarker) (ids []log.TopicPartition) {
	for _, topic := range marker.Topics {
		for _, p := range topic.Partitions {
			switch p.ErrorCode {
			case 0, kerr.UnsupportedForMessageFormat.Code, kerr.UnsupportedVersion.Code, kerr.InvalidProducerEpoch.Code:
				ids = append(ids, log.TopicPartition{Topic: topic.Topic, Partition: p.Partition})
			}
		}
	}
	return ids
}
