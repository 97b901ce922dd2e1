package compat

import (
	"fmt"
	"math"

	"github.com/twmb/franz-go/pkg/kmsg"
)

type position = kmsg.FetchRequestTopicPartition

func from(partition int32, offset int64) position {
	p := kmsg.NewFetchRequestTopicPartition()
	p.Partition, p.FetchOffset, p.PartitionMaxBytes = partition, offset, 1<<20
	return p
}

// fetch names the topic both ways, so that it can be sent in any version.
func (s *side) fetch(topic string, positions ...position) *kmsg.FetchRequest {
	request := kmsg.NewPtrFetchRequest()
	id, known := s.topicIDs[topic]
	if !known {
		id = unknownID
	}
	request.ReplicaID, request.Topics = -1, []kmsg.FetchRequestTopic{{Topic: topic, TopicID: id, Partitions: positions}}
	return request
}

func changed[T any](value T, change func(T)) T {
	change(value)
	return value
}

// replicated creates a topic on spread whose first three partitions hold nine records, known to every replica as committed.
func (s *side) replicated(name string) string {
	s.topic(name, spread)
	s.fill(name, 0, 3)
	s.fill(name, 1, 3)
	s.second.fill(name, 2, 3)
	request := s.fetch(name, from(1, 0), from(2, 0))
	request.Version = 12
	for _, end := range []*side{s, s.second} {
		await(end, request, func(r *kmsg.FetchResponse) bool {
			return r.Topics[0].Partitions[0].HighWatermark == 9 && r.Topics[0].Partitions[1].HighWatermark == 9
		})
	}
	return name
}

func fetchFromEdges(s *side) {
	name := s.replicated("fetched")
	type request = *kmsg.FetchRequest
	with := func(change func(request), positions ...position) kmsg.Request {
		return changed(s.fetch(name, positions...), change)
	}
	at := func(change func(*position)) kmsg.Request { return s.fetch(name, *changed(new(from(0, 3)), change)) }
	for _, v := range s.versions(kmsg.Fetch)[4:] {
		for _, replica := range []int32{-2, -4, 7} {
			s.ask(fmt.Sprint("as replica ", replica), v, with(func(r request) {
				if r.ReplicaID = replica; v >= 15 {
					r.ReplicaState.ID = replica
				}
			}, from(1, 6), from(2, 6)))
		}
	}
	s.eachOf(0, table[kmsg.Request]{
		"every kind of partition": s.fetch(name, from(0, 0), from(1, 0), from(2, 0), from(3, 0), from(9, 0), from(-1, 0)),
		"inside a batch":          s.fetch(name, from(0, 4)), "at the end": s.fetch(name, from(0, 9)), "past the end": s.fetch(name, from(0, 10)),
		"a negative offset": s.fetch(name, from(0, -1)), "the largest offset": s.fetch(name, from(0, math.MaxInt64)), "a partition twice": s.fetch(name, from(0, 0), from(0, 6)),
		"an unknown topic": s.fetch("absent", from(0, 0)), "no partition": s.fetch(name), "no topic": with(func(r request) { r.Topics = nil }),
		"a short wait":             with(func(r request) { r.MinBytes, r.MaxWaitMillis = 1, 5 }, from(0, 9)),
		"a negative wait":          with(func(r request) { r.MinBytes, r.MaxWaitMillis = 1, -1 }, from(0, 9)),
		"too few bytes":            with(func(r request) { r.MinBytes, r.MaxWaitMillis = 1<<20, 5 }, from(0, 6)),
		"read committed":           with(func(r request) { r.IsolationLevel = 1 }, from(0, 6), from(1, 9), from(9, 0)),
		"a partition limit of one": at(func(p *position) { p.PartitionMaxBytes = 1 }),
	})
	s.eachOf(4, table[kmsg.Request]{
		"a limit of one":             with(func(r request) { r.MaxBytes = 1 }, from(0, 9), from(1, 0), from(2, 0)),
		"a limit of zero":            with(func(r request) { r.MaxBytes = 0 }, from(0, 0), from(1, 0)),
		"a negative limit":           with(func(r request) { r.MaxBytes = -1 }, from(0, 0)),
		"a limit inside a batch":     at(func(p *position) { p.PartitionMaxBytes = 150 }),
		"a partition limit of zero":  at(func(p *position) { p.PartitionMaxBytes = 0 }),
		"a negative partition limit": at(func(p *position) { p.PartitionMaxBytes = -1 }),
		"an unknown isolation":       with(func(r request) { r.IsolationLevel = 2 }, from(0, 6)),
	})
	s.eachOf(9, table[kmsg.Request]{
		"the leader's epoch": at(func(p *position) { p.CurrentLeaderEpoch = 0 }), "a later epoch": at(func(p *position) { p.CurrentLeaderEpoch = 1 }),
		"an earlier epoch": at(func(p *position) { p.CurrentLeaderEpoch = -2 }), "the last epoch": at(func(p *position) { p.LastFetchedEpoch = 0 }),
		"an epoch that never was": at(func(p *position) { p.LastFetchedEpoch = 5 }), "a longer log": at(func(p *position) { p.LastFetchedEpoch, p.FetchOffset = 0, 20 }),
	})
	for _, rack := range []string{"east", "west", "north"} {
		s.since(11, "from rack "+rack, with(func(r request) { r.Rack = rack }, from(0, 6), from(1, 6), from(2, 6)))
		s.since(11, "past the end from rack "+rack, with(func(r request) { r.Rack = rack }, from(1, 10)))
	}
}

func fetchInSessions(s *side) {
	name := s.topic("sessions", twoOnOne)
	for _, v := range s.versions(kmsg.Fetch)[7:] {
		s.fill(name, 0, 1)
		end := 3 * int64(v-6)
		var id int32
		step := func(label string, epoch int32, request *kmsg.FetchRequest) {
			request.SessionID, request.SessionEpoch = id, epoch
			if reply, ok := s.ask(label, v, request).(*kmsg.FetchResponse); ok && epoch == 0 {
				id = reply.SessionID
			}
		}
		step("an epoch without a session", 1, s.fetch(name, from(0, end)))
		step("opening", 0, s.fetch(name, from(0, end-3), from(1, 0)))
		step("moving on", 1, s.fetch(name, from(0, end)))
		step("nothing new", 2, s.fetch(name))
		step("an old epoch", 2, s.fetch(name))
		step("an unknown partition", 3, s.fetch(name, from(9, 0)))
		step("the error again", 4, s.fetch(name))
		step("forgetting", 5, changed(s.fetch(name), func(r *kmsg.FetchRequest) {
			r.ForgottenTopics = []kmsg.FetchRequestForgottenTopic{{Topic: name, TopicID: s.topicIDs[name], Partitions: []int32{9, 8}}}
		}))
		step("going back", 6, s.fetch(name, from(0, end-3)))
		step("forgetting all", 7, changed(s.fetch(name), func(r *kmsg.FetchRequest) {
			r.ForgottenTopics = []kmsg.FetchRequestForgottenTopic{{Topic: name, TopicID: s.topicIDs[name], Partitions: []int32{0, 1}}}
		}))
		step("after forgetting all", 8, s.fetch(name))
		step("opening again", 0, s.fetch(name, from(1, 0)))
		step("closing", -1, s.fetch(name, from(1, 0)))
		step("after closing", 1, s.fetch(name))
		step("opening with nothing", 0, s.fetch(name))
	}
}

func offsetsAt(topic string, timestamp int64, partitions ...int32) *kmsg.ListOffsetsRequest {
	asked := kmsg.ListOffsetsRequestTopic{Topic: topic}
	for _, index := range partitions {
		asked.Partitions = append(asked.Partitions, kmsg.ListOffsetsRequestTopicPartition{Partition: index, CurrentLeaderEpoch: -1, Timestamp: timestamp, MaxNumOffsets: 5})
	}
	return &kmsg.ListOffsetsRequest{ReplicaID: -1, Topics: []kmsg.ListOffsetsRequestTopic{asked}}
}

func epochEnd(topic string, current, epoch int32, partitions ...int32) *kmsg.OffsetForLeaderEpochRequest {
	asked := kmsg.OffsetForLeaderEpochRequestTopic{Topic: topic}
	for _, index := range partitions {
		asked.Partitions = append(asked.Partitions, kmsg.OffsetForLeaderEpochRequestTopicPartition{Partition: index, CurrentLeaderEpoch: current, LeaderEpoch: epoch})
	}
	return &kmsg.OffsetForLeaderEpochRequest{ReplicaID: -1, Topics: []kmsg.OffsetForLeaderEpochRequestTopic{asked}}
}

func listOffsets(s *side) {
	name, empty := s.replicated("listed"), s.topic("never-written", onFirst)
	for _, timestamp := range []int64{-1, -2, -3, -4, -5, -6, 0, past, past + 1, past + 110, past + 220, past + 221, math.MaxInt64} {
		label := "at " + s.number("", timestamp)
		s.each(label, offsetsAt(name, timestamp, 0, 1, 2, 3, 9, -1))
		s.each("an empty log "+label, offsetsAt(empty, timestamp, 0))
	}
	with := func(change func(*kmsg.ListOffsetsRequest)) kmsg.Request {
		return changed(offsetsAt(name, -1, 0, 2), change)
	}
	s.eachOf(0, table[kmsg.Request]{
		"twice": offsetsAt(name, -1, 0, 0, 1), "an unknown topic": offsetsAt("absent", -1, 0), "no partition": offsetsAt(name, -1), "no topic": &kmsg.ListOffsetsRequest{ReplicaID: -1},
		"as a debugger": with(func(r *kmsg.ListOffsetsRequest) { r.ReplicaID = -2 }), "as a follower": with(func(r *kmsg.ListOffsetsRequest) { r.ReplicaID = 2 }),
		"read committed": with(func(r *kmsg.ListOffsetsRequest) { r.IsolationLevel = 1 }),
		"a later epoch":  with(func(r *kmsg.ListOffsetsRequest) { r.Topics[0].Partitions[0].CurrentLeaderEpoch = 1 }),
		"one offset":     with(func(r *kmsg.ListOffsetsRequest) { r.Topics[0].Partitions[0].MaxNumOffsets = 1 }),
		"no offset":      with(func(r *kmsg.ListOffsetsRequest) { r.Topics[0].Partitions[0].MaxNumOffsets = 0 }),

		"the end of an epoch": epochEnd(name, -1, 0, 0, 0, 1, 2, 3, 9, -1), "of a later epoch": epochEnd(name, 0, 1, 0), "of no epoch": epochEnd(name, 0, -1, 0),
		"from a later epoch": epochEnd(name, 1, 0, 0, 2), "in an empty log": epochEnd(empty, -1, 0, 0), "in an unknown topic": epochEnd("absent", -1, 0, 0),
		"in no partition": epochEnd(name, -1, 0), "in no topic": &kmsg.OffsetForLeaderEpochRequest{},
	})
}

func deleteBefore(topic string, offset int64, partitions ...int32) *kmsg.DeleteRecordsRequest {
	asked := kmsg.DeleteRecordsRequestTopic{Topic: topic}
	for _, index := range partitions {
		asked.Partitions = append(asked.Partitions, kmsg.DeleteRecordsRequestTopicPartition{Partition: index, Offset: offset})
	}
	return &kmsg.DeleteRecordsRequest{TimeoutMillis: patient, Topics: []kmsg.DeleteRecordsRequestTopic{asked}}
}

func deleteRecords(s *side) {
	name := s.replicated("trimmed")
	s.eachOf(0, table[kmsg.Request]{
		"an unknown topic": deleteBefore("absent", 0, 0), "internal": deleteBefore("__consumer_offsets", 0, 0), "twice": deleteBefore(name, 0, 0, 0),
		"no partition": deleteBefore(name, 0), "no topic": &kmsg.DeleteRecordsRequest{},
		"compacted": deleteBefore(s.topic("untrimmable", onFirst, "cleanup.policy=compact"), 0, 0),
	})
	for _, offset := range []int64{0, 4, 2, 10, -2, -1} {
		label := fmt.Sprint("before ", offset)
		s.each(label, deleteBefore(name, offset, 0, 1, 2, 3, 9))
		s.since(1, "the start, "+label, offsetsAt(name, -2, 0, 1))
		s.since(1, "the first time, "+label, offsetsAt(name, 0, 0))
		s.since(4, label, s.fetch(name, from(0, 3), from(1, 4)))
	}
}
