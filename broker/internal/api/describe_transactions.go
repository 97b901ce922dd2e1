package api

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/internal/acl"
	"github.com/klamm/klamm/broker/internal/errcode"
	"github.com/klamm/klamm/broker/internal/txn"
	"github.com/klamm/klamm/broker/internal/txnstate"
)

func describeTransactionsAPI(p *parts) descriptor {
	return descriptor{
		key: kmsg.DescribeTransactions, maxVersion: 0, maxBytes: maxDefaultRequestBytes,
		charge:    chargeFullTime,
		authorize: around(authorizeDescribeTransactions),
		serve:     atOnce(describeTransactions{p.Transactions}.serve),
	}
}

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

func authorizeDescribeTransactions(caller acl.Caller, request *kmsg.DescribeTransactionsRequest, serve func() *kmsg.DescribeTransactionsResponse) *kmsg.DescribeTransactionsResponse {
	denied := removeUnauthorized(&request.TransactionalIDs, func(id string) bool { return caller.May(acl.Describe, acl.TransactionalID(id)) })
	response := serve()
	for i, state := range response.TransactionStates {
		response.TransactionStates[i].Topics = slices.DeleteFunc(state.Topics, func(t kmsg.DescribeTransactionsResponseTransactionStateTopic) bool {
			return !caller.Could(acl.Describe, acl.Topic(t.Topic))
		})
	}
	for _, id := range denied {
		response.TransactionStates = append(response.TransactionStates, kmsg.DescribeTransactionsResponseTransactionState{TransactionalID: id, ErrorCode: transactionDenied})
	}
	return response
}
