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

// The Fetch versions that Kafka 3.9 itself sends, with and without topic ids. The latter is also the
// first in which the leader finds where a follower's log diverges (KIP-595).
const (
	fetchByID   = 17
	fetchByName = 12
	// replicaStateVersion is the first with the follower's broker epoch (KIP-903).
	replicaStateVersion = 15
)

// partitionState is the fetch state of one partition.
type partitionState struct {
	partition *partition.Partition
	id        log.TopicPartition
	topicID   [16]byte
	// sentPosition is the position that the leader holds for us, if inSession.
	sentPosition partition.FetchPosition
	inSession    bool
	inChanged    bool // in session.changed
	removed      bool
	// truncated says that an old leader has confirmed that the log does not diverge from its own.
	truncated bool
	// behind says that it had not reached the high watermark when last throttled.
	behind bool

	backoff  time.Duration
	delayed  bool
	resumeAt time.Time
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
	version int16
	// forgetting says that the next request takes a removed partition out of the session.
	forgetting bool
	changed    []*partitionState
	delayed    []*partitionState
}

func newSession() session {
	return session{byName: map[log.TopicPartition]*partitionState{}, byID: map[idKey]*partitionState{}}
}

func (s *session) add(p *partition.Partition) {
	if old := s.byName[p.ID()]; old != nil {
		s.remove(old.partition)
	}
	state := &partitionState{partition: p, id: p.ID(), topicID: p.Log().TopicID()}
	s.byName[state.id] = state
	if state.topicID != [16]byte{} {
		s.byID[idKey{state.topicID, state.id.Partition}] = state
	}
	s.markChanged(state)
	// A leader forgets after it adds, so one request cannot do both to a partition.
	if s.forgetting || state.topicID == [16]byte{} && s.version > fetchByName {
		s.restart()
	}
}

func (s *session) remove(p *partition.Partition) {
	state := s.byName[p.ID()]
	if state == nil || state.partition != p {
		return
	}
	delete(s.byName, state.id)
	delete(s.byID, idKey{state.topicID, state.id.Partition})
	state.removed, s.forgetting = true, s.forgetting || state.inSession
	s.markChanged(state)
}

// restart makes the next request a full one, which also closes the old session.
func (s *session) restart() { s.epoch = 0 }

func (s *session) markChanged(state *partitionState) {
	if !state.inChanged {
		state.inChanged = true
		s.changed = append(s.changed, state)
	}
}

// delay takes a partition out of the fetches for a while, or its error would end every long poll.
func (s *session) delay(state *partitionState, until time.Time) {
	if !state.delayed {
		s.delayed = append(s.delayed, state)
	}
	state.delayed, state.resumeAt = true, until
	s.markChanged(state)
}

// resumeDuePartitions brings back the partitions whose time has come.
func (s *session) resumeDuePartitions(now time.Time) {
	s.delayed = slices.DeleteFunc(s.delayed, func(state *partitionState) bool {
		if state.resumeAt.After(now) && !state.removed {
			return false
		}
		state.delayed = false
		s.markChanged(state)
		return true
	})
}

func (s *session) untilNextResume(now time.Time) time.Duration {
	next := time.Duration(math.MaxInt64)
	for _, state := range s.delayed {
		next = min(next, max(state.resumeAt.Sub(now), 0))
	}
	return next
}

// idle reports, after resume, whether there is nothing to fetch.
func (s *session) idle() bool { return len(s.delayed) == len(s.byName) }

// nextRequest uses at most maxVersion.
func (s *session) nextRequest(maxVersion int16, partitionMaxBytes int32) *kmsg.FetchRequest {
	if s.epoch == 0 || s.version > maxVersion {
		s.restart()
		s.listAll(maxVersion)
	}
	request := kmsg.NewPtrFetchRequest()
	request.Version, request.SessionID, request.SessionEpoch = s.version, s.id, s.epoch
	var unflushed []*partitionState
	for _, state := range s.changed {
		state.inChanged = false
		if state.removed || state.delayed {
			if state.inSession {
				state.inSession = false
				request.ForgottenTopics = append(request.ForgottenTopics,
					kmsg.FetchRequestForgottenTopic{Topic: state.id.Topic, TopicID: state.topicID, Partitions: []int32{state.id.Partition}})
			}
		} else if at := state.partition.FetchPosition(); state.partition.Log().FlushDue() {
			unflushed = append(unflushed, state) // a fetcher that this one replaces has appended since the flush
		} else if !state.inSession || at != state.sentPosition {
			state.inSession, state.sentPosition = true, at
			addPartition(request, state, partitionMaxBytes)
		}
	}
	clear(s.changed)
	s.changed, s.forgetting = s.changed[:0], false
	for _, state := range unflushed {
		s.markChanged(state)
	}
	return request
}

// listAll lists every partition. Map order varies, so none starves on a leader that grants no session.
func (s *session) listAll(maxVersion int16) {
	s.changed = s.changed[:0]
	for _, state := range s.byName {
		state.inSession, state.inChanged = false, false
		s.markChanged(state)
	}
	s.version = min(fetchByID, maxVersion)
	if len(s.byID) < len(s.byName) {
		s.version = min(fetchByName, maxVersion)
	}
}

func addPartition(request *kmsg.FetchRequest, state *partitionState, maxBytes int32) {
	p := kmsg.NewFetchRequestTopicPartition()
	p.Partition, p.PartitionMaxBytes = state.id.Partition, maxBytes
	p.CurrentLeaderEpoch, p.LastFetchedEpoch = state.sentPosition.LeaderEpoch, state.sentPosition.LastFetchedEpoch
	p.FetchOffset, p.LogStartOffset = state.sentPosition.Offset, state.sentPosition.LogStartOffset
	if state.sentPosition.EpochStartUnrecorded {
		tagged.EpochStart.Set(&p.UnknownTags)
	}
	last := len(request.Topics) - 1
	if last < 0 || request.Topics[last].Topic != state.id.Topic {
		request.Topics = append(request.Topics, kmsg.FetchRequestTopic{Topic: state.id.Topic, TopicID: state.topicID})
		last++
	}
	request.Topics[last].Partitions = append(request.Topics[last].Partitions, p)
}

// advanceEpoch moves to the next epoch, unless the leader keeps no session for us.
func (s *session) advanceEpoch(id int32) {
	if s.id = id; id == 0 {
		s.restart()
	} else {
		s.epoch = s.epoch%math.MaxInt32 + 1
	}
}

// find returns the partitionState that a part of a response answers, or nil.
func (s *session) find(topic kmsg.FetchResponseTopic, index int32) *partitionState {
	state := s.byID[idKey{topic.TopicID, index}]
	if s.version <= fetchByName {
		state = s.byName[log.TopicPartition{Topic: topic.Topic, Partition: index}]
	}
	if state == nil || !state.inSession {
		return nil
	}
	return state
}
