package api

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/internal/acl"
	"github.com/klamm/klamm/broker/internal/errcode"
	"github.com/klamm/klamm/broker/internal/metadata"
	"github.com/klamm/klamm/log"
)

func describeProducersAPI(p *parts) descriptor {
	return descriptor{
		key: kmsg.DescribeProducers, maxVersion: 0, maxBytes: maxDefaultRequestBytes,
		charge:    chargeFullTime,
		authorize: around(authorizeDescribeProducers),
		serve:     atOnce(describeProducers{p.Replicas}.serve),
	}
}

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

func authorizeDescribeProducers(caller acl.Caller, request *kmsg.DescribeProducersRequest, serve func() *kmsg.DescribeProducersResponse) *kmsg.DescribeProducersResponse {
	denied := removeUnauthorized(&request.Topics, func(t kmsg.DescribeProducersRequestTopic) bool {
		return metadata.CheckTopicName(t.Topic) != nil || caller.May(acl.Read, acl.Topic(t.Topic))
	})
	response := serve()
	for _, t := range denied {
		out := kmsg.DescribeProducersResponseTopic{Topic: t.Topic}
		for _, index := range t.Partitions {
			out.Partitions = append(out.Partitions, kmsg.DescribeProducersResponseTopicPartition{Partition: index, ErrorCode: topicDenied})
		}
		response.Topics = append(response.Topics, out)
	}
	return response
}
