package api

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/internal/acl"
	"github.com/klamm/klamm/broker/internal/metadata"
	"github.com/klamm/klamm/broker/internal/txn"
	"github.com/klamm/klamm/broker/internal/txnstate"
	"github.com/klamm/klamm/consumergroup"
	"github.com/klamm/klamm/log"
	"github.com/klamm/klamm/log/journal"
)

func txnOffsetCommitAPI(p *parts) descriptor {
	return descriptor{
		key: kmsg.TxnOffsetCommit, maxVersion: 5, maxBytes: maxDefaultRequestBytes,
		authorize: around(authorizeTxnOffsetCommit),
		serve:     answer(txnOffsetCommit{p.Groups, p.Replicas, p.Metadata, p.verifier, p.producerLocks}.serve),
	}
}

// txnOffsetCommitV2Version is the first that adds the group's partition to the transaction (KIP-890 part 2).
const txnOffsetCommitV2Version = 5

type txnOffsetCommit struct {
	groups   *consumergroup.Coordinator
	replicas replicas
	metadata *metadata.Cache
	verifier verifier
	locks    *producerLocks
}

func (h txnOffsetCommit) serve(ctx context.Context, request *kmsg.TxnOffsetCommitRequest) *kmsg.TxnOffsetCommitResponse {
	response, err := h.commit(ctx, request)
	if err == nil {
		return response
	}
	response, code := kmsg.NewPtrTxnOffsetCommitResponse(), transactionCode(err, false, request.Version >= 4)
	for _, topic := range request.Topics {
		out := kmsg.TxnOffsetCommitResponseTopic{Topic: topic.Topic}
		for _, p := range topic.Partitions {
			answer := kmsg.TxnOffsetCommitResponseTopicPartition{Partition: p.Partition, ErrorCode: code}
			if h.metadata.Image().Partition(topic.Topic, p.Partition) == nil {
				answer.ErrorCode = kerr.UnknownTopicOrPartition.Code
			}
			out.Partitions = append(out.Partitions, answer)
		}
		response.Topics = append(response.Topics, out)
	}
	return response
}

func (h txnOffsetCommit) commit(ctx context.Context, request *kmsg.TxnOffsetCommitRequest) (*kmsg.TxnOffsetCommitResponse, error) {
	count := h.metadata.PartitionCount(metadata.OffsetsTopic)
	if count == 0 {
		return nil, kerr.NotCoordinator
	}
	id := log.TopicPartition{Topic: metadata.OffsetsTopic, Partition: journal.PartitionFor(request.Group, count)}
	journalPartition, err := h.replicas.Get(id)
	if err != nil || !journalPartition.Leading() {
		return nil, kerr.NotCoordinator
	}
	_, epoch := journalPartition.Leader()
	write := txn.Write{ID: request.TransactionalID, Producer: txnstate.Producer{ID: request.ProducerID, Epoch: request.ProducerEpoch}, Partitions: []log.TopicPartition{id}}
	verify := h.verifier.verify
	if request.Version >= txnOffsetCommitV2Version {
		// This may wait for the previous transaction's marker, which needs the lock.
		if err := h.verifier.transactions.AddImplicitly(ctx, write); err != nil {
			return nil, err
		}
		verify = h.verifier.transactions.Verify
	}
	release, err := h.locks.lock(ctx, producerLockKey{request.ProducerID, id.Partition})
	if err != nil {
		return nil, kerr.CoordinatorNotAvailable
	}
	defer release()
	if err := verify(ctx, write); err != nil {
		return nil, err
	}
	if _, now := journalPartition.Leader(); now != epoch {
		return nil, kerr.NotCoordinator // another leader may have taken the marker meanwhile
	}
	return h.groups.TxnOffsetCommit(ctx, request), nil
}

func authorizeTxnOffsetCommit(caller acl.Caller, request *kmsg.TxnOffsetCommitRequest, serve func() *kmsg.TxnOffsetCommitResponse) *kmsg.TxnOffsetCommitResponse {
	code := offsetsRefusal(caller, request.TransactionalID, request.Group)
	denied := removeUnauthorized(&request.Topics, func(t kmsg.TxnOffsetCommitRequestTopic) bool {
		return code == 0 && caller.May(acl.Read, acl.Topic(t.Topic))
	})
	if code == 0 {
		code = topicDenied
	}
	response := kmsg.NewPtrTxnOffsetCommitResponse()
	if len(request.Topics) > 0 {
		response = serve()
	}
	for _, t := range denied {
		out := kmsg.TxnOffsetCommitResponseTopic{Topic: t.Topic}
		for _, p := range t.Partitions {
			out.Partitions = append(out.Partitions, kmsg.TxnOffsetCommitResponseTopicPartition{Partition: p.Partition, ErrorCode: code})
		}
		response.Topics = append(response.Topics, out)
	}
	return response
}
