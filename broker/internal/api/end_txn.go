package api

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/internal/txn"
	"github.com/klamm/klamm/broker/internal/txnstate"
)

type endTxn struct {
	transactions *txn.Coordinator
}

func (h endTxn) serve(ctx context.Context, request *kmsg.EndTxnRequest) *kmsg.EndTxnResponse {
	err := h.transactions.End(ctx, request.TransactionalID, txnstate.Producer{ID: request.ProducerID, Epoch: request.ProducerEpoch}, request.Commit)
	return &kmsg.EndTxnResponse{ErrorCode: transactionCode(err, request.Version >= 2, true)}
}
