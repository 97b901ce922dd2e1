package api

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/internal/errcode"
	"github.com/klamm/klamm/broker/internal/metadata"
	"github.com/klamm/klamm/log"
)

// describeProducers answers from any replica, as Kafka does.
type describeProducers struct {
	replicas replicas
}

func (h describeProducers) serve(request *kmsg.DescribeProducersRequest) *kmsg.DescribeProducersResponse {
	response := kmsg.NewPtrDescribeProducersResponse()
	for _, topic := range request.Topics {
		outs := make([]kmsg.DescribeProducersResponseTopicPartition, len(topic.Partitions))
		for i, index := range topic.Partitions {
			outs[i].Partition = index
			outs[i].ErrorCode, outs[i].ErrorMessage = errcode.Explain(h.describe(log.TopicPartition{Topic: topic.Topic, Partition: index}, &outs[i]))
		}
		response.Topics = append(response.Topics, kmsg.DescribeProducersResponseTopic{Topic: topic.Topic, Partitions: outs})
	}
	return response
}

func (h describeProducers) describe(id log.TopicPartition, out *kmsg.DescribeProducersResponseTopicPartition) error {
	if err := metadata.CheckTopicName(id.Topic); err != nil {
		return err
	}
	p, err := h.replicas.Get(id)
	if err != nil {
		return err
	}
	for _, producer := range p.Log().Producers() {
		out.ActiveProducers = append(out.ActiveProducers, kmsg.DescribeProducersResponseTopicPartitionActiveProducer{
			ProducerID: producer.ID, ProducerEpoch: int32(producer.Epoch), LastSequence: producer.LastSequence, LastTimestamp: producer.LastTimestamp,
			CoordinatorEpoch: producer.CoordinatorEpoch, CurrentTxnStartOffset: producer.TransactionStart,
		})
	}
	return nil
}
