package api

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/internal/acl"
	"github.com/klamm/klamm/broker/internal/admin"
	"github.com/klamm/klamm/broker/internal/metadata"
	"github.com/klamm/klamm/broker/internal/server"
	"github.com/klamm/klamm/broker/internal/txn"
	"github.com/klamm/klamm/log"
	"github.com/klamm/klamm/log/journal"
)

func addOffsetsToTxnAPI(p *parts) descriptor {
	return descriptor{
		key: kmsg.AddOffsetsToTxn, maxVersion: 4, maxBytes: 2 * maxSmallRequestBytes,
		authorize: around(authorizeAddOffsetsToTxn),
		serve:     withCall(addOffsetsToTxn{p.Transactions, p.Topics}.serve),
	}
}

// addOffsetsToTxn adds the group's partition of __consumer_offsets to the transaction.
type addOffsetsToTxn struct {
	transactions *txn.Coordinator
	topics       *admin.Topics
}

func (h addOffsetsToTxn) serve(ctx context.Context, call *server.Call, request *kmsg.AddOffsetsToTxnRequest) *kmsg.AddOffsetsToTxnResponse {
	ensure, cancel := context.WithTimeout(ctx, autoCreateWait)
	defer cancel()
	offsets, err := h.topics.Internal(ensure, metadata.OffsetsTopic)
	if err != nil {
		return &kmsg.AddOffsetsToTxnResponse{ErrorCode: kerr.CoordinatorNotAvailable.Code}
	}
	id := log.TopicPartition{Topic: offsets.Name, Partition: journal.PartitionFor(request.Group, int32(len(offsets.Partitions)))}
	err = h.transactions.Add(ctx, callerOf(call, request.TransactionalID, request.ProducerID, request.ProducerEpoch), []log.TopicPartition{id})
	return &kmsg.AddOffsetsToTxnResponse{ErrorCode: transactionCode(err, request.Version >= 2, true)}
}

func authorizeAddOffsetsToTxn(caller acl.Caller, request *kmsg.AddOffsetsToTxnRequest, serve func() *kmsg.AddOffsetsToTxnResponse) *kmsg.AddOffsetsToTxnResponse {
	if code := offsetsRefusal(caller, request.TransactionalID, request.Group); code != 0 {
		return &kmsg.AddOffsetsToTxnResponse{ErrorCode: code}
	}
	return serve()
}

// offsetsRefusal returns the code with which to refuse a transaction a group's offsets, or 0.
func offsetsRefusal(caller acl.Caller, transactionalID, group string) int16 {
	switch {
	case !caller.May(acl.Write, acl.TransactionalID(transactionalID)):
		return transactionDenied
	case !caller.May(acl.Read, acl.Group(group)):
		return groupDenied
	}
	return 0
}
