package fetch

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/internal/metadata"
	"github.com/klamm/klamm/broker/internal/partition"
	"github.com/klamm/klamm/coordinator/tagged"
)

// key names a partition by topic name or by topic id, as the session's version does.
type key struct {
	topic   string
	topicID [16]byte
	index   int32
}

// offsets are the positions that a response reports for a partition.
type offsets struct{ highWatermark, lastStable, start int64 }

// cachedPartition is one partition of a session. Apart from queued, it belongs to the request being served.
type cachedPartition struct {
	key
	session   *session
	partition *partition.Partition // the replica watched, or nil
	position  partition.FetchPosition
	maxBytes  int32
	sent      offsets

	queued    atomic.Bool // in session.changed
	active    bool        // in session.active
	forgotten bool
	result    partition.FetchResult
	err       error
	// preferred is the follower that a consumer is sent to instead, or NoBroker.
	preferred int32
}

// session is a fetch session (KIP-227): the partitions that one client fetches, and what it was last
// told about each. A sessionless fetch gets a temporary one with id 0.
//
// Each entry watches its partition. When the partition changes, the entry adds itself to changed and
// may signal wake. The request being served moves changed entries to active, reads those, and at its
// end queues again the ones that may have more to send. One request uses a session at a time, and only
// changed, wake and closed are touched by other goroutines.
type session struct {
	id       int32
	follower bool
	// wakeOnHighWatermark is set for a follower that serves consumers (KIP-392), since they wait for its
	// high watermark.
	wakeOnHighWatermark bool
	topicIDs            bool
	entries             map[key]*cachedPartition
	// uncacheable is set if the request had a topic name longer than any valid one.
	uncacheable bool
	// active holds the entries that the current request reports on.
	active []*cachedPartition
	wake   chan struct{}

	mu      sync.Mutex
	changed []*cachedPartition

	closed atomic.Bool
	// These belong to the cache's lock.
	nextEpoch int32
	lastUsed  time.Time
	busy      bool
	// counted is how many of its partitions the cache has counted towards its bound.
	counted int
}

func newSession(request *kmsg.FetchRequest, follower, wakeOnHighWatermark bool) *session {
	return &session{
		follower:            follower,
		wakeOnHighWatermark: follower && wakeOnHighWatermark,
		topicIDs:            request.Version >= topicIDVersion,
		entries:             map[key]*cachedPartition{},
		wake:                make(chan struct{}, 1),
	}
}

// Notify queues the entry, and wakes the fetch if the change can end its wait. Unless
// wakeOnHighWatermark is set, a follower learns of a new high watermark with the next records: waking
// it for that alone would double the round trips of every write.
func (e *cachedPartition) Notify(change partition.Change) {
	s := e.session
	if change == partition.Appended && !s.follower || change == partition.Flushed || change == partition.FlushFailed {
		return
	}
	e.enqueue()
	if change != partition.HighWatermarkAdvanced || !s.follower || s.wakeOnHighWatermark {
		s.signal()
	}
}

func (e *cachedPartition) enqueue() {
	if e.queued.CompareAndSwap(false, true) {
		e.session.mu.Lock()
		defer e.session.mu.Unlock()
		e.session.changed = append(e.session.changed, e)
	}
}

func (s *session) signal() {
	select {
	case s.wake <- struct{}{}:
	default:
	}
}

// attach watches p, which may be nil, in place of the replica watched so far.
func (e *cachedPartition) attach(p *partition.Partition) {
	e.unwatch()
	if p != nil {
		e.partition = p
		p.Watch(e)
	}
}

func (e *cachedPartition) unwatch() {
	if e.partition != nil {
		e.partition.Unwatch(e)
		e.partition = nil
	}
}

// merge takes in the partitions that a request adds, moves or forgets.
func (s *session) merge(request *kmsg.FetchRequest) {
	for _, t := range request.Topics {
		for _, p := range t.Partitions {
			s.uncacheable = s.uncacheable || len(t.Topic) > metadata.MaxTopicName
			k := key{t.Topic, t.TopicID, p.Partition}
			e := s.entries[k]
			if e == nil {
				e = &cachedPartition{key: k, session: s, sent: offsets{-1, -1, -1}}
				s.entries[k] = e
			}
			e.maxBytes = p.PartitionMaxBytes
			e.position = partition.FetchPosition{
				LeaderEpoch: max(p.CurrentLeaderEpoch, partition.NoEpoch), Offset: p.FetchOffset, LastFetchedEpoch: p.LastFetchedEpoch, LogStartOffset: p.LogStartOffset,
				EpochStartUnrecorded: tagged.EpochStart.IsSet(&p.UnknownTags),
			}
			e.enqueue()
		}
	}
}

func (s *session) forget(topics []kmsg.FetchRequestForgottenTopic) {
	for _, t := range topics {
		for _, index := range t.Partitions {
			if e := s.entries[key{t.Topic, t.TopicID, index}]; e != nil {
				e.unwatch()
				e.forgotten = true
				delete(s.entries, e.key)
			}
		}
	}
}

// collectChanged moves the changed entries to active and returns it. The flags are cleared before the
// partitions are read, so a change during the read queues the entry again.
func (s *session) collectChanged() []*cachedPartition {
	select {
	case <-s.wake:
	default:
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, e := range s.changed {
		e.queued.Store(false)
		if !e.active && !e.forgotten {
			e.active = true
			s.active = append(s.active, e)
		}
	}
	clear(s.changed)
	s.changed = s.changed[:0]
	return s.active
}

// finish ends a request. Partitions that did not fit in the response go first in the next one, and
// those that were served go last, so that none starves (KIP-74).
func (s *session) finish() {
	var starved []*cachedPartition
	for _, e := range s.active {
		served := e.result.Len() > 0
		switch {
		case s.id == 0:
		case e.result.More && !served:
			starved = append(starved, e)
		case served || e.err != nil || e.result.DivergingEpoch != nil || e.result.OutOfSync || e.result.EpochStart != nil:
			e.enqueue()
		}
		e.active, e.result, e.err = false, partition.FetchResult{}, nil
	}
	clear(s.active)
	s.active = s.active[:0]
	if len(starved) > 0 {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.changed = slices.Insert(s.changed, 0, starved...) // collectChanged ignores duplicates
	}
}

func (s *session) detach() {
	for _, e := range s.entries {
		e.unwatch()
	}
}
