package api

import (
	"context"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"

	"github.com/klamm/klamm/broker/internal/acl"
	"github.com/klamm/klamm/broker/internal/errcode"
	"github.com/klamm/klamm/broker/internal/metadata"
	"github.com/klamm/klamm/broker/internal/partition"
	"github.com/klamm/klamm/consumergroup"
	"github.com/klamm/klamm/log"
)

func writeTxnMarkersAPI(p *parts) descriptor {
	return descriptor{
		key: kmsg.WriteTxnMarkers, maxVersion: 2, maxBytes: maxLargeRequestBytes,
		fromBroker: always,
		authorize:  around(authorizeWriteTxnMarkers),
		serve:      answer(writeTxnMarkers{p.Replicas, p.Groups, p.producerLocks}.serve),
	}
}

const (
	// markerTimeout is how long markers may take to replicate before the sender is told to retry.
	markerTimeout = 10 * time.Second
	// parallelMarkers bounds those of one request that wait at once.
	parallelMarkers = 256
)

type writeTxnMarkers struct {
	replicas replicas
	groups   *consumergroup.Coordinator
	locks    *producerLocks
}

func (h writeTxnMarkers) serve(ctx context.Context, request *kmsg.WriteTxnMarkersRequest) *kmsg.WriteTxnMarkersResponse {
	ctx, cancel := context.WithTimeout(ctx, markerTimeout)
	defer cancel()
	var writes errgroup.Group
	writes.SetLimit(parallelMarkers)
	response := kmsg.NewPtrWriteTxnMarkersResponse()
	// A Java coordinator that retries can send several markers of one producer. It reads only the
	// last answer for each producer, and would wait for ever for the partitions in the others.
	answerOf := map[int64]int{}
	for _, asked := range request.Markers {
		marker := partition.Marker{
			ProducerID: asked.ProducerID, ProducerEpoch: asked.ProducerEpoch, CoordinatorEpoch: asked.CoordinatorEpoch, Commit: asked.Committed,
			TransactionV2: asked.TransactionVersion >= 2, // KIP-1228
		}
		if _, found := answerOf[asked.ProducerID]; !found {
			answerOf[asked.ProducerID] = len(response.Markers)
			response.Markers = append(response.Markers, kmsg.WriteTxnMarkersResponseMarker{ProducerID: asked.ProducerID})
		}
		answer := &response.Markers[answerOf[asked.ProducerID]]
		for _, topic := range asked.Topics {
			outs := make([]kmsg.WriteTxnMarkersResponseMarkerTopicPartition, len(topic.Partitions))
			for i, index := range topic.Partitions {
				writes.Go(func() error {
					outs[i].Partition = index
					outs[i].ErrorCode = errcode.Of(h.write(ctx, log.TopicPartition{Topic: topic.Topic, Partition: index}, marker))
					return nil
				})
			}
			answer.Topics = append(answer.Topics, kmsg.WriteTxnMarkersResponseMarkerTopic{Topic: topic.Topic, Partitions: outs})
		}
	}
	_ = writes.Wait()
	return response
}

func (h writeTxnMarkers) write(ctx context.Context, id log.TopicPartition, marker partition.Marker) error {
	p, err := h.replicas.Get(id)
	switch {
	case errors.Is(err, kerr.NotLeaderForPartition):
		return kerr.UnknownTopicOrPartition // as in Kafka, for a replica that is not here; senders retry both
	case err != nil:
		return err
	case marker.ProducerID < 0 || marker.ProducerEpoch < 0:
		return kerr.InvalidRequest
	case id.Topic == metadata.OffsetsTopic:
		return h.writeToJournal(ctx, id.Partition, marker)
	}
	written, err := p.AppendMarker(marker, time.Now())
	if err != nil {
		return err
	}
	return p.AwaitReplicated(ctx, nil, written.LeaderEpoch, written.LastOffset)
}

// writeToJournal goes through the group coordinator, which then copies committed offsets to their znodes.
func (h writeTxnMarkers) writeToJournal(ctx context.Context, index int32, marker partition.Marker) error {
	release, err := h.locks.lock(ctx, producerLockKey{marker.ProducerID, index})
	if err != nil {
		return err
	}
	defer release()
	if refusal := h.groups.WriteMarker(ctx, index, consumergroup.Marker(marker)); refusal != nil {
		return refusal
	}
	return nil
}

// authorizeWriteTxnMarkers also lets in an operator, who may have to abort a hanging transaction.
func authorizeWriteTxnMarkers(caller acl.Caller, request *kmsg.WriteTxnMarkersRequest, serve func() *kmsg.WriteTxnMarkersResponse) *kmsg.WriteTxnMarkersResponse {
	if caller.Could(acl.Alter, acl.Cluster) || caller.May(acl.ClusterAction, acl.Cluster) {
		return serve()
	}
	response := kmsg.NewPtrWriteTxnMarkersResponse()
	for _, marker := range request.Markers {
		answer := kmsg.WriteTxnMarkersResponseMarker{ProducerID: marker.ProducerID}
		for _, t := range marker.Topics {
			out := kmsg.WriteTxnMarkersResponseMarkerTopic{Topic: t.Topic}
			for _, index := range t.Partitions {
				out.Partitions = append(out.Partitions, kmsg.WriteTxnMarkersResponseMarkerTopicPartition{Partition: index, ErrorCode: clusterDenied})
			}
			answer.Topics = append(answer.Topics, out)
		}
		response.Markers = append(response.Markers, answer)
	}
	return response
}
