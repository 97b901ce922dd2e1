package api

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/internal/acl"
	"github.com/klamm/klamm/broker/internal/tocontroller"
	"github.com/klamm/klamm/broker/internal/txn"
	"github.com/klamm/klamm/broker/internal/txnstate"
)

func initProducerIDAPI(p *parts) descriptor {
	return descriptor{
		key: kmsg.InitProducerID, maxVersion: 5, maxBytes: maxSmallRequestBytes,
		authorize: around(authorizeInitProducerID),
		serve:     answer(initProducerID{p.ProducerIDs, p.Transactions}.serve),
	}
}

// initProducerID gives an idempotent producer a new id, whatever it had before, and
// a transactional one the next epoch of its id.
type initProducerID struct {
	ids          *tocontroller.ProducerIDs
	transactions *txn.Coordinator
}

func (h initProducerID) serve(ctx context.Context, request *kmsg.InitProducerIDRequest) *kmsg.InitProducerIDResponse {
	var producer txnstate.Producer
	var err error
	switch {
	case (request.ProducerID == -1) != (request.ProducerEpoch == -1):
		err = kerr.InvalidRequest
	case request.TransactionalID == nil:
		producer.ID, err = h.ids.Next(ctx)
	default:
		current := txnstate.Producer{ID: request.ProducerID, Epoch: request.ProducerEpoch}
		producer, err = h.transactions.Init(ctx, *request.TransactionalID, request.TransactionTimeoutMillis, current)
	}
	if err != nil {
		producer = txnstate.NoProducer
	}
	return &kmsg.InitProducerIDResponse{ErrorCode: transactionCode(err, request.Version >= 4, true), ProducerID: producer.ID, ProducerEpoch: producer.Epoch}
}

func authorizeInitProducerID(caller acl.Caller, request *kmsg.InitProducerIDRequest, serve func() *kmsg.InitProducerIDResponse) *kmsg.InitProducerIDResponse {
	code := clusterDenied
	if request.TransactionalID != nil {
		code = transactionDenied
		if caller.May(acl.Write, acl.TransactionalID(*request.TransactionalID)) {
			return serve()
		}
	} else if caller.CouldWriteSomeTopic() || caller.May(acl.IdempotentWrite, acl.Cluster) {
		return serve()
	}
	return &kmsg.InitProducerIDResponse{ErrorCode: code, ProducerID: -1, ProducerEpoch: -1}
}
