package follower

import (
	"math"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/internal/partition"
	"github.com/klamm/klamm/coordinator/tagged"
	"github.com/klamm/klamm/log"
)

// The Fetch versions that Kafka 3.9 itself sends, with and without topic ids.
const (
	fetchByID   = 17
	fetchByName = 12
)

// partitionState is the fetch state of one partition.
type partitionState struct {
	partition *partition.Partition
	id        log.TopicPartition
	topicID   [16]byte
	// asked is the position that the leader holds for us, if inSession.
	asked     partition.Position
	inSession bool
	inChanged bool // in session.changed
	removed   bool
	// behind says that it had not reached the high watermark when last throttled.
	behind bool

	backoff   time.Duration
	suspended bool
	resumeAt  time.Time
}

type idKey struct {
	topicID   [16]byte
	partition int32
}

// session is the follower's end of a fetch session (KIP-227). After the first request it
// sends only the partitions whose position has changed.
type session struct {
	id, epoch int32
	byName    map[log.TopicPartition]*partitionState
	byID      map[idKey]*partitionState
	// version is that of the requests since the last full one.
	version   int16
	changed   []*partitionState
	suspended []*partitionState
}

func newSession() session {
	return session{byName: map[log.TopicPartition]*partitionState{}, byID: map[idKey]*partitionState{}}
}

func (s *session) add(p *partition.Partition) {
	if old := s.byName[p.ID()]; old != nil {
		s.remove(old.partition)
	}
	c := &partitionState{partition: p, id: p.ID(), topicID: p.Log().TopicID()}
	s.byName[c.id] = c
	if c.topicID != [16]byte{} {
		s.byID[idKey{c.topicID, c.id.Partition}] = c
	}
	s.restart()
}

func (s *session) remove(p *partition.Partition) {
	c := s.byName[p.ID()]
	if c == nil || c.partition != p {
		return
	}
	delete(s.byName, c.id)
	delete(s.byID, idKey{c.topicID, c.id.Partition})
	c.removed = true
	s.markChanged(c)
}

// restart makes the next request a full one, which also closes the old session.
func (s *session) restart() { s.epoch = 0 }

func (s *session) markChanged(c *partitionState) {
	if !c.inChanged {
		c.inChanged = true
		s.changed = append(s.changed, c)
	}
}

// suspend takes a partition out of the fetches for a while, or its error would end every long poll.
func (s *session) suspend(c *partitionState, until time.Time) {
	if !c.suspended {
		s.suspended = append(s.suspended, c)
	}
	c.suspended, c.resumeAt = true, until
	s.markChanged(c)
}

// resume brings back the partitions whose time has come, and returns how long until the next.
func (s *session) resume(now time.Time) time.Duration {
	next := time.Duration(math.MaxInt64)
	s.suspended = slices.DeleteFunc(s.suspended, func(c *partitionState) bool {
		if left := c.resumeAt.Sub(now); left > 0 && !c.removed {
			next = min(next, left)
			return false
		}
		c.suspended = false
		s.markChanged(c)
		return true
	})
	return next
}

// idle reports, after resume, whether there is nothing to fetch.
func (s *session) idle() bool { return len(s.suspended) == len(s.byName) }

func (s *session) nextRequest(partitionMaxBytes int32) *kmsg.FetchRequest {
	if s.epoch == 0 {
		s.listAll()
	}
	request := kmsg.NewPtrFetchRequest()
	request.Version, request.SessionID, request.SessionEpoch = s.version, s.id, s.epoch
	for _, c := range s.changed {
		c.inChanged = false
		if c.removed || c.suspended {
			if c.inSession {
				c.inSession = false
				request.ForgottenTopics = append(request.ForgottenTopics,
					kmsg.FetchRequestForgottenTopic{Topic: c.id.Topic, TopicID: c.topicID, Partitions: []int32{c.id.Partition}})
			}
		} else if at := c.partition.Position(); !c.inSession || at != c.asked {
			c.inSession, c.asked = true, at
			addPartition(request, c, partitionMaxBytes)
		}
	}
	clear(s.changed)
	s.changed = s.changed[:0]
	return request
}

// listAll lists every partition. Map order varies, so none starves on a leader that grants no session.
func (s *session) listAll() {
	s.changed = s.changed[:0]
	for _, c := range s.byName {
		c.inSession, c.inChanged = false, false
		s.markChanged(c)
	}
	s.version = fetchByID
	if len(s.byID) < len(s.byName) {
		s.version = fetchByName
	}
}

func addPartition(request *kmsg.FetchRequest, c *partitionState, maxBytes int32) {
	p := kmsg.NewFetchRequestTopicPartition()
	p.Partition, p.PartitionMaxBytes = c.id.Partition, maxBytes
	p.CurrentLeaderEpoch, p.LastFetchedEpoch = c.asked.LeaderEpoch, c.asked.LastEpoch
	p.FetchOffset, p.LogStartOffset = c.asked.Offset, c.asked.StartOffset
	if c.asked.CatchingUp {
		tagged.EpochStart.Set(&p.UnknownTags)
	}
	last := len(request.Topics) - 1
	if last < 0 || request.Topics[last].Topic != c.id.Topic {
		request.Topics = append(request.Topics, kmsg.FetchRequestTopic{Topic: c.id.Topic, TopicID: c.topicID})
		last++
	}
	request.Topics[last].Partitions = append(request.Topics[last].Partitions, p)
}

// answered moves to the next epoch, unless the leader keeps no session for us.
func (s *session) answered(id int32) {
	if s.id = id; id == 0 {
		s.restart()
	} else {
		s.epoch = s.epoch%math.MaxInt32 + 1
	}
}

// find returns the partitionState that a part of a response answers, or nil.
func (s *session) find(topic kmsg.FetchResponseTopic, index int32) *partitionState {
	c := s.byID[idKey{topic.TopicID, index}]
	if s.version == fetchByName {
		c = s.byName[log.TopicPartition{Topic: topic.Topic, Partition: index}]
	}
	if c == nil || !c.inSession {
		return nil
	}
	return c
}
