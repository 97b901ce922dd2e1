package api

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/internal/partition"
	"github.com/klamm/klamm/log"
)

type noReplicas struct{}

func (noReplicas) Get(log.TopicPartition) (*partition.Partition, error) {
	return nil, kerr.UnknownTopicOrPartition
}

func TestMarkersOfOneProducerGetOneAnswer(t *testing.T) {
	marker := func(producer int64, topic string) kmsg.WriteTxnMarkersRequestMarker {
		return kmsg.WriteTxnMarkersRequestMarker{ProducerID: producer, Topics: []kmsg.WriteTxnMarkersRequestMarkerTopic{{Topic: topic, Partitions: []int32{0}}}}
	}
	request := &kmsg.WriteTxnMarkersRequest{Markers: []kmsg.WriteTxnMarkersRequestMarker{marker(7, "a"), marker(8, "a"), marker(7, "b")}}
	got := writeTxnMarkers{replicas: noReplicas{}}.serve(t.Context(), request).Markers
	if len(got) != 2 || got[0].ProducerID != 7 || len(got[0].Topics) != 2 || len(got[1].Topics) != 1 {
		t.Errorf("the answers are %+v", got)
	}
}
