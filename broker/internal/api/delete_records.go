package api

import (
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/internal/acl"
	"github.com/klamm/klamm/broker/internal/audit"
	"github.com/klamm/klamm/broker/internal/errcode"
	"github.com/klamm/klamm/broker/internal/liveconfig"
	"github.com/klamm/klamm/broker/internal/metadata"
	"github.com/klamm/klamm/broker/internal/partition"
	"github.com/klamm/klamm/log"
)

func deleteRecordsAPI(p *parts) descriptor {
	return descriptor{
		key: kmsg.DeleteRecords, maxVersion: 2, maxBytes: maxDefaultRequestBytes,
		authorize: around(authorizeDeleteRecords),
		serve:     answer(deleteRecords{p.Replicas, p.Settings}.serve),
	}
}

// deleteRecords moves log starts on the leader, then waits for the live followers to do the same.
type deleteRecords struct {
	replicas replicas
	settings *liveconfig.Store
}

func (h deleteRecords) serve(ctx context.Context, request *kmsg.DeleteRecordsRequest) *kmsg.DeleteRecordsResponse {
	ctx, cancel := context.WithTimeout(ctx, millis(request.TimeoutMillis))
	defer cancel()
	type wait struct {
		partition *partition.Partition
		offset    int64
		out       *kmsg.DeleteRecordsResponseTopicPartition
	}
	var waits []wait
	var trimmed audit.Partitions
	response := kmsg.NewPtrDeleteRecordsResponse()
	for _, topic := range request.Topics {
		if len(topic.Partitions) == 0 {
			continue
		}
		slices.Reverse(topic.Partitions) // the last mention counts
		topic.Partitions = distinct(topic.Partitions, func(p kmsg.DeleteRecordsRequestTopicPartition) int32 { return p.Partition })
		slices.Reverse(topic.Partitions)
		outs := make([]kmsg.DeleteRecordsResponseTopicPartition, len(topic.Partitions))
		for i, asked := range topic.Partitions {
			p, offset, err := h.delete(log.TopicPartition{Topic: topic.Topic, Partition: asked.Partition}, asked.Offset, &trimmed)
			outs[i] = kmsg.DeleteRecordsResponseTopicPartition{Partition: asked.Partition, LowWatermark: -1, ErrorCode: errcode.Of(err)}
			if err == nil {
				waits = append(waits, wait{p, offset, &outs[i]})
			}
		}
		response.Topics = append(response.Topics, kmsg.DeleteRecordsResponseTopic{Topic: topic.Topic, Partitions: outs})
	}
	trimmed.Record(ctx, "topic.trim", "", nil)
	for _, w := range waits {
		lowWatermark, err := w.partition.AwaitDeleted(ctx, w.offset)
		w.out.ErrorCode = errcode.Of(err)
		if err == nil {
			w.out.LowWatermark = lowWatermark
		}
	}
	return response
}

func (h deleteRecords) delete(id log.TopicPartition, offset int64, trimmed *audit.Partitions) (*partition.Partition, int64, error) {
	p, err := h.replicas.Get(id)
	switch {
	case metadata.IsInternal(id.Topic):
		err = kerr.InvalidTopicException
	case err != nil:
	case p.Leading() && !h.settings.Topic(id.Topic).Log.Delete:
		err = kerr.PolicyViolation
	default:
		old := p.Log().StartOffset()
		offset, err = p.DeleteRecords(offset)
		if start := min(p.Log().StartOffset(), offset); start > old {
			trimmed.Add(id.Topic, id.Partition, old, start)
		}
	}
	return p, offset, err
}

func authorizeDeleteRecords(caller acl.Caller, request *kmsg.DeleteRecordsRequest, serve func() *kmsg.DeleteRecordsResponse) *kmsg.DeleteRecordsResponse {
	denied := removeUnauthorized(&request.Topics, func(t kmsg.DeleteRecordsRequestTopic) bool {
		return len(t.Partitions) == 0 || caller.May(acl.Delete, acl.Topic(t.Topic))
	})
	response := serve()
	for _, t := range denied {
		out := kmsg.DeleteRecordsResponseTopic{Topic: t.Topic}
		for _, p := range t.Partitions {
			out.Partitions = append(out.Partitions, kmsg.DeleteRecordsResponseTopicPartition{Partition: p.Partition, ErrorCode: topicDenied, LowWatermark: -1})
		}
		response.Topics = append(response.Topics, out)
	}
	return response
}
