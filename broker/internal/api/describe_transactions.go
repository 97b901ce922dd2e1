package api

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/internal/errcode"
	"github.com/klamm/klamm/broker/internal/txn"
	"github.com/klamm/klamm/broker/internal/txnstate"
)

type describeTransactions struct {
	transactions *txn.Coordinator
}

func (h describeTransactions) serve(request *kmsg.DescribeTransactionsRequest) *kmsg.DescribeTransactionsResponse {
	response := kmsg.NewPtrDescribeTransactionsResponse()
	for _, id := range request.TransactionalIDs {
		t, err := h.transactions.Describe(id)
		out := kmsg.DescribeTransactionsResponseTransactionState{TransactionalID: id, ErrorCode: errcode.Of(err)}
		if err == nil {
			out.State, out.TimeoutMillis, out.StartTimestamp = t.State.String(), t.TimeoutMillis, t.Started
			out.ProducerID, out.ProducerEpoch = t.Producer.ID, t.Producer.Epoch
			out.Topics = txnstate.ByTopic(t.Partitions, func(topic string, indexes []int32) kmsg.DescribeTransactionsResponseTransactionStateTopic {
				return kmsg.DescribeTransactionsResponseTransactionStateTopic{Topic: topic, Partitions: indexes}
			})
		}
		response.TransactionStates = append(response.TransactionStates, out)
	}
	return response
}
