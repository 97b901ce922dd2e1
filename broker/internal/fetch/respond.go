package fetch

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/internal/errcode"
	"github.com/klamm/klamm/broker/internal/metadata"
	"github.com/klamm/klamm/broker/internal/server"
	"github.com/klamm/klamm/coordinator/tagged"
)

// respond fills in the response and hands the spans over to the returned records.
// An incremental response leaves out the partitions with nothing new.
func (f *delayedFetch) respond(response *kmsg.FetchResponse, incremental bool) []server.Records {
	records := make([]server.Records, 0, len(f.session.active))
	for _, e := range f.session.active {
		if e.partition != nil {
			e.partition.CountFetch(f.reader, e.result.Len(), e.err)
		}
		out, data := f.partitionResponse(e)
		current := offsets{out.HighWatermark, out.LastStableOffset, out.LogStartOffset}
		if incremental && data == nil && out.ErrorCode == 0 && e.result.DivergingEpoch == nil && e.result.EpochStart == nil && e.preferred == metadata.NoBroker && current == e.sent {
			continue
		}
		e.sent = current
		last := len(response.Topics) - 1
		if last < 0 || response.Topics[last].Topic != e.topic || response.Topics[last].TopicID != e.topicID {
			response.Topics = append(response.Topics, kmsg.FetchResponseTopic{Topic: e.topic, TopicID: e.topicID})
			last++
		}
		response.Topics[last].Partitions = append(response.Topics[last].Partitions, out)
		records = append(records, data)
	}
	f.session.finish()
	return records
}

func (f *delayedFetch) partitionResponse(e *cachedPartition) (kmsg.FetchResponseTopicPartition, server.Records) {
	out := kmsg.NewFetchResponseTopicPartition()
	out.Partition = e.index
	if e.err != nil {
		out.ErrorCode, out.HighWatermark = errcode.Of(e.err), -1
		switch out.ErrorCode {
		case kerr.UnknownTopicOrPartition.Code, kerr.UnknownTopicID.Code, kerr.UnsupportedCompressionType.Code:
			out.AbortedTransactions = []kmsg.FetchResponseTopicPartitionAbortedTransaction{} // not null, as in Kafka
		}
		if out.ErrorCode == kerr.KafkaStorageError.Code && f.request.Version < storageErrorVersion {
			out.ErrorCode = kerr.NotLeaderForPartition.Code
		}
		return out, nil
	}
	result := &e.result
	out.HighWatermark, out.LastStableOffset, out.LogStartOffset = result.HighWatermark, result.LastStableOffset, result.StartOffset
	out.PreferredReadReplica = e.preferred
	if result.DivergingEpoch != nil {
		out.DivergingEpoch.Epoch, out.DivergingEpoch.EndOffset = result.DivergingEpoch.Epoch, result.DivergingEpoch.EndOffset
	}
	if result.EpochStart != nil {
		tagged.EpochStart.SetInt64(&out.UnknownTags, *result.EpochStart)
	}
	if f.reader.ReadCommitted {
		out.AbortedTransactions = make([]kmsg.FetchResponseTopicPartitionAbortedTransaction, len(result.Aborted))
		for i, aborted := range result.Aborted {
			out.AbortedTransactions[i].ProducerID, out.AbortedTransactions[i].FirstOffset = aborted.ProducerID, aborted.FirstOffset
		}
	}
	if result.Span.Len() > 0 {
		return out, result.Span
	}
	result.Span.Release()
	if len(result.Converted) > 0 {
		return out, server.InMemory(result.Converted)
	}
	return out, nil
}

// hintLeaders adds the current leader to partitions that failed for a stale one, which saves the client
// a Metadata request (KIP-951).
func hintLeaders(response *kmsg.FetchResponse, image *metadata.Image, listener string) {
	for _, t := range response.Topics {
		for i := range t.Partitions {
			out := &t.Partitions[i]
			if out.ErrorCode != kerr.NotLeaderForPartition.Code && out.ErrorCode != kerr.FencedLeaderEpoch.Code {
				continue
			}
			topic := image.TopicByID(t.TopicID)
			if topic == nil {
				continue
			}
			leader, ok := image.Leader(topic.Name, out.Partition, listener)
			if !ok {
				continue
			}
			out.CurrentLeader.LeaderID, out.CurrentLeader.LeaderEpoch = leader.ID, leader.Epoch
			if !slices.ContainsFunc(response.Brokers, func(b kmsg.FetchResponseBroker) bool { return b.NodeID == leader.ID }) {
				response.Brokers = append(response.Brokers, kmsg.FetchResponseBroker{NodeID: leader.ID, Host: leader.Host, Port: leader.Port, Rack: leader.Rack})
			}
		}
	}
}
