package api

import (
	"cmp"
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/internal/acl"
	"github.com/klamm/klamm/broker/internal/metadata"
	"github.com/klamm/klamm/broker/internal/server"
	"github.com/klamm/klamm/broker/internal/txn"
	"github.com/klamm/klamm/log"
)

func addPartitionsToTxnAPI(p *parts) descriptor {
	return descriptor{
		key: kmsg.AddPartitionsToTxn, maxVersion: 5, maxBytes: maxDefaultRequestBytes,
		fromBroker: when(func(r *kmsg.AddPartitionsToTxnRequest) bool { return r.Version >= manyTransactionsVersion }),
		authorize:  around(authorizeAddPartitionsToTxn),
		serve:      withCall(addPartitionsToTxn{p.Transactions, p.Metadata, p.ACLs}.serve),
	}
}

// manyTransactionsVersion is the first that brokers send, to verify writes or to add their partitions.
const manyTransactionsVersion = 4

type addPartitionsToTxn struct {
	transactions *txn.Coordinator
	metadata     *metadata.Cache
	acls         *acl.Authorizer
}

func (h addPartitionsToTxn) serve(ctx context.Context, call *server.Call, request *kmsg.AddPartitionsToTxnRequest) *kmsg.AddPartitionsToTxnResponse {
	response := kmsg.NewPtrAddPartitionsToTxnResponse()
	if request.Version >= manyTransactionsVersion {
		for _, asked := range request.Transactions {
			response.Transactions = append(response.Transactions, h.one(ctx, call, request.Version, asked))
		}
		return response
	}
	asked := kmsg.AddPartitionsToTxnRequestTransaction{TransactionalID: request.TransactionalID, ProducerID: request.ProducerID, ProducerEpoch: request.ProducerEpoch}
	for _, topic := range request.Topics {
		asked.Topics = append(asked.Topics, kmsg.AddPartitionsToTxnRequestTransactionTopic(topic))
	}
	for _, topic := range h.one(ctx, call, request.Version, asked).Topics {
		out := kmsg.AddPartitionsToTxnResponseTopic{Topic: topic.Topic}
		for _, p := range topic.Partitions {
			out.Partitions = append(out.Partitions, kmsg.AddPartitionsToTxnResponseTopicPartition(p))
		}
		response.Topics = append(response.Topics, out)
	}
	return response
}

// one adds all of a transaction's partitions or none.
func (h addPartitionsToTxn) one(ctx context.Context, call *server.Call, version int16, asked kmsg.AddPartitionsToTxnRequestTransaction) kmsg.AddPartitionsToTxnResponseTransaction {
	var ids []log.TopicPartition
	for _, topic := range asked.Topics {
		for _, index := range topic.Partitions {
			ids = append(ids, log.TopicPartition{Topic: topic.Topic, Partition: index})
		}
	}
	image, denied := h.metadata.Image(), map[string]bool{}
	if version < manyTransactionsVersion { // later ones come from brokers, which have checked
		caller := principalOf(h.acls, call)
		for _, topic := range asked.Topics {
			if metadata.IsInternal(topic.Topic) || !caller.May(acl.Write, acl.Topic(topic.Topic)) {
				denied[topic.Topic] = true
			}
		}
	}
	refusal := func(id log.TopicPartition) error {
		switch {
		case denied[id.Topic]:
			return kerr.TopicAuthorizationFailed
		case image.Partition(id.Topic, id.Partition) == nil:
			return kerr.UnknownTopicOrPartition
		}
		return nil
	}
	caller := callerOf(call, asked.TransactionalID, asked.ProducerID, asked.ProducerEpoch)
	var outcome error
	switch {
	case slices.ContainsFunc(ids, func(id log.TopicPartition) bool { return refusal(id) != nil }):
		outcome = kerr.OperationNotAttempted
	case version < manyTransactionsVersion:
		outcome = h.transactions.Add(ctx, caller, ids)
	case !asked.VerifyOnly:
		outcome = h.transactions.AddImplicitlyLocal(ctx, txn.Write{ID: caller.ID, Producer: caller.Producer, Partitions: ids})
	}

	answer := kmsg.AddPartitionsToTxnResponseTransaction{TransactionalID: asked.TransactionalID}
	for _, topic := range asked.Topics {
		out := kmsg.AddPartitionsToTxnResponseTransactionTopic{Topic: topic.Topic}
		for _, index := range topic.Partitions {
			id := log.TopicPartition{Topic: topic.Topic, Partition: index}
			err := cmp.Or(refusal(id), outcome)
			if err == nil && asked.VerifyOnly {
				err = h.transactions.VerifyLocal(ctx, caller.ID, caller.Producer, id)
			}
			out.Partitions = append(out.Partitions,
				kmsg.AddPartitionsToTxnResponseTransactionTopicPartition{Partition: index, ErrorCode: transactionCode(err, version >= 2, version >= 5)})
		}
		answer.Topics = append(answer.Topics, out)
	}
	return answer
}

// authorizeAddPartitionsToTxn leaves the topics to the handler, which adds all or none.
func authorizeAddPartitionsToTxn(caller acl.Caller, request *kmsg.AddPartitionsToTxnRequest, serve func() *kmsg.AddPartitionsToTxnResponse) *kmsg.AddPartitionsToTxnResponse {
	if request.Version >= manyTransactionsVersion {
		if caller.May(acl.ClusterAction, acl.Cluster) {
			return serve()
		}
		return &kmsg.AddPartitionsToTxnResponse{ErrorCode: clusterDenied}
	}
	if caller.May(acl.Write, acl.TransactionalID(request.TransactionalID)) {
		return serve()
	}
	response := kmsg.NewPtrAddPartitionsToTxnResponse()
	for _, t := range request.Topics {
		out := kmsg.AddPartitionsToTxnResponseTopic{Topic: t.Topic}
		for _, index := range t.Partitions {
			out.Partitions = append(out.Partitions, kmsg.AddPartitionsToTxnResponseTopicPartition{Partition: index, ErrorCode: transactionDenied})
		}
		response.Topics = append(response.Topics, out)
	}
	return response
}
