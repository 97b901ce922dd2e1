package api

import (
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/internal/acl"
	"github.com/klamm/klamm/broker/internal/errcode"
	"github.com/klamm/klamm/broker/internal/partition"
	"github.com/klamm/klamm/broker/status"
	"github.com/klamm/klamm/coordinator/tagged"
	"github.com/klamm/klamm/log"
)

func listOffsetsAPI(p *parts) descriptor {
	return descriptor{
		key: kmsg.ListOffsets, maxVersion: 9, maxBytes: maxDefaultRequestBytes,
		charge:    chargeFullTime,
		authorize: around(authorizeListOffsets),
		serve:     atOnce(listOffsets{p.Replicas}.serve),
	}
}

// offsetNotAvailableVersion is the first whose clients know that error.
const offsetNotAvailableVersion = 5

// specialTimestamps maps each negative timestamp to the first version that has it.
var specialTimestamps = map[int64]int16{
	partition.Latest: 0, partition.Earliest: 0, partition.MaxTimestamp: 7, partition.EarliestLocal: 8, partition.LatestTiered: 9,
}

type listOffsets struct {
	replicas replicas
}

func (h listOffsets) serve(request *kmsg.ListOffsetsRequest) *kmsg.ListOffsetsResponse {
	asked := map[log.TopicPartition]int{}
	for _, topic := range request.Topics {
		for _, query := range topic.Partitions {
			asked[log.TopicPartition{Topic: topic.Topic, Partition: query.Partition}]++
		}
	}
	response, began := kmsg.NewPtrListOffsetsResponse(), time.Now()
	for _, topic := range request.Topics {
		outs := make([]kmsg.ListOffsetsResponseTopicPartition, len(topic.Partitions))
		for i, query := range topic.Partitions {
			id := log.TopicPartition{Topic: topic.Topic, Partition: query.Partition}
			outs[i].Default()
			outs[i].Partition = id.Partition
			var err error = kerr.InvalidRequest
			if asked[id] == 1 || request.Version == 0 {
				err = h.lookUp(request, id, query, &outs[i])
			}
			if errors.Is(err, kerr.OffsetNotAvailable) && request.Version < offsetNotAvailableVersion {
				err = kerr.LeaderNotAvailable
			}
			outs[i].ErrorCode = errcode.Of(err)
			if err == nil {
				h.addRecordTimes(id, query, began, &outs[i])
			}
		}
		response.Topics = append(response.Topics, kmsg.ListOffsetsResponseTopic{Topic: topic.Topic, Partitions: outs})
	}
	return response
}

func (h listOffsets) lookUp(request *kmsg.ListOffsetsRequest, id log.TopicPartition, query kmsg.ListOffsetsRequestTopicPartition, out *kmsg.ListOffsetsResponseTopicPartition) error {
	if since, known := specialTimestamps[query.Timestamp]; query.Timestamp < 0 && (!known || request.Version < since) {
		return kerr.UnsupportedVersion
	}
	p, err := h.replicas.Get(id)
	if err != nil {
		return err
	}
	reader := partition.FetchParams{Replica: request.ReplicaID, ReadCommitted: request.IsolationLevel == 1}
	if request.Version == 0 {
		out.OldStyleOffsets, err = offsetsBefore(p, reader, query)
		return err
	}
	found, err := p.ListOffset(reader, query.CurrentLeaderEpoch, query.Timestamp)
	if reader.IsFollower() && query.Timestamp == partition.Earliest {
		tagged.DeletedBefore.SetInt64(&out.UnknownTags, p.Log().DeletedBefore())
	}
	out.Timestamp, out.Offset, out.LeaderEpoch = found.Timestamp, found.Offset, found.LeaderEpoch
	return err
}

// addRecordTimes serves tagged.RecordTimes, for the lag in seconds.
func (h listOffsets) addRecordTimes(id log.TopicPartition, query kmsg.ListOffsetsRequestTopicPartition, began time.Time, out *kmsg.ListOffsetsResponseTopicPartition) {
	offsets := tagged.JSON[[]int64](tagged.RecordTimes, &query.UnknownTags)
	if offsets == nil {
		return
	}
	if p, err := h.replicas.Get(id); err == nil {
		tagged.RecordTimes.SetJSON(&out.UnknownTags, p.RecordTimes(*offsets, func() bool { return time.Since(began) < status.TimeLookUpBudget }))
	}
}

// offsetsBefore serves version 0, which asks for offsets to start from to miss
// nothing after a time, newest first. Kafka gives segment boundaries; we give the
// exact offset, then the log start.
func offsetsBefore(p *partition.Partition, reader partition.FetchParams, query kmsg.ListOffsetsRequestTopicPartition) ([]int64, error) {
	// The end is read first: one read after the search could lie past a record that it missed.
	end, endErr := p.ListOffset(reader, partition.NoEpoch, partition.Latest)
	found, err := p.ListOffset(reader, partition.NoEpoch, query.Timestamp)
	if err == nil && found == partition.NotFound {
		found, err = end, endErr
	}
	if err != nil {
		return nil, err
	}
	offsets := []int64{found.Offset}
	if start := p.Log().StartOffset(); start < found.Offset {
		offsets = append(offsets, start)
	}
	return offsets[:min(len(offsets), max(int(query.MaxNumOffsets), 0))], nil
}

func authorizeListOffsets(caller acl.Caller, request *kmsg.ListOffsetsRequest, serve func() *kmsg.ListOffsetsResponse) *kmsg.ListOffsetsResponse {
	denied := removeUnauthorized(&request.Topics, func(t kmsg.ListOffsetsRequestTopic) bool { return caller.May(acl.Describe, acl.Topic(t.Topic)) })
	response := serve()
	for _, t := range denied {
		out := kmsg.ListOffsetsResponseTopic{Topic: t.Topic}
		for _, p := range t.Partitions {
			out.Partitions = append(out.Partitions,
				kmsg.ListOffsetsResponseTopicPartition{Partition: p.Partition, ErrorCode: topicDenied, Timestamp: -1, Offset: -1, LeaderEpoch: partition.NoEpoch})
		}
		response.Topics = append(response.Topics, out)
	}
	return response
}
