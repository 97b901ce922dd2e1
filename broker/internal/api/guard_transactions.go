package api

import (
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/internal/acl"
	"github.com/klamm/klamm/broker/internal/server"
)

func guardInitProducerID(who acl.Caller, request *kmsg.InitProducerIDRequest, serve func() *kmsg.InitProducerIDResponse) *kmsg.InitProducerIDResponse {
	code := clusterDenied
	if request.TransactionalID != nil {
		if code = transactionDenied; who.May(acl.Write, acl.TransactionalID(*request.TransactionalID)) {
			return serve()
		}
	} else if who.CouldWriteSomeTopic() || who.May(acl.IdempotentWrite, acl.Cluster) {
		return serve()
	}
	return &kmsg.InitProducerIDResponse{ErrorCode: code, ProducerID: -1, ProducerEpoch: -1}
}

// guardAddPartitionsToTxn leaves the topics to the handler, which adds all or none.
func guardAddPartitionsToTxn(who acl.Caller, request *kmsg.AddPartitionsToTxnRequest, serve func() *kmsg.AddPartitionsToTxnResponse) *kmsg.AddPartitionsToTxnResponse {
	if request.Version >= manyTransactionsVersion {
		if who.May(acl.ClusterAction, acl.Cluster) {
			return serve()
		}
		return &kmsg.AddPartitionsToTxnResponse{ErrorCode: clusterDenied}
	}
	if who.May(acl.Write, acl.TransactionalID(request.TransactionalID)) {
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

// offsetsRefusal returns the code with which to refuse a transaction a group's offsets, or 0.
func offsetsRefusal(who acl.Caller, transactionalID, group string) int16 {
	switch {
	case !who.May(acl.Write, acl.TransactionalID(transactionalID)):
		return transactionDenied
	case !who.May(acl.Read, acl.Group(group)):
		return groupDenied
	}
	return 0
}

func guardAddOffsetsToTxn(who acl.Caller, request *kmsg.AddOffsetsToTxnRequest, serve func() *kmsg.AddOffsetsToTxnResponse) *kmsg.AddOffsetsToTxnResponse {
	if code := offsetsRefusal(who, request.TransactionalID, request.Group); code != 0 {
		return &kmsg.AddOffsetsToTxnResponse{ErrorCode: code}
	}
	return serve()
}

func guardEndTxn(ctx context.Context, call *server.Call, who acl.Caller, serve handler) server.Reply {
	if who.May(acl.Write, acl.TransactionalID(call.Request.(*kmsg.EndTxnRequest).TransactionalID)) {
		return serve(ctx, call)
	}
	return server.Reply{Response: &kmsg.EndTxnResponse{ErrorCode: transactionDenied}}
}

func guardTxnOffsetCommit(who acl.Caller, request *kmsg.TxnOffsetCommitRequest, serve func() *kmsg.TxnOffsetCommitResponse) *kmsg.TxnOffsetCommitResponse {
	code := offsetsRefusal(who, request.TransactionalID, request.Group)
	denied := takeDenied(&request.Topics, func(t kmsg.TxnOffsetCommitRequestTopic) bool {
		return code == 0 && who.May(acl.Read, acl.Topic(t.Topic))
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

// guardWriteTxnMarkers also lets in an operator, who may have to abort a hanging transaction.
func guardWriteTxnMarkers(who acl.Caller, request *kmsg.WriteTxnMarkersRequest, serve func() *kmsg.WriteTxnMarkersResponse) *kmsg.WriteTxnMarkersResponse {
	if who.Could(acl.Alter, acl.Cluster) || who.May(acl.ClusterAction, acl.Cluster) {
		return serve()
	}
	response := kmsg.NewPtrWriteTxnMarkersResponse()
	for _, marker := range request.Markers {
		answer := kmsg.WriteTxnMarkersResponseMarker{ProducerID: marker.ProducerID}
		for _, t := range marker.Topics {
			out := kmsg.WriteTxnMarkersResponseMarkerTopic{Topic: t.Topic}
			for _, index := range t.Partitions {
				out.Partitions = append(out.Partitions, kmsg.WriteTxnMarkersResponseMarkerTopicPartition{Partition: index, ErrorCode: clusterDenied})
			}
			answer.Topics = append(answer.Topics, out)
		}
		response.Markers = append(response.Markers, answer)
	}
	return response
}

func guardDescribeTransactions(who acl.Caller, request *kmsg.DescribeTransactionsRequest, serve func() *kmsg.DescribeTransactionsResponse) *kmsg.DescribeTransactionsResponse {
	denied := takeDenied(&request.TransactionalIDs, func(id string) bool { return who.May(acl.Describe, acl.TransactionalID(id)) })
	response := serve()
	for i, state := range response.TransactionStates {
		response.TransactionStates[i].Topics = slices.DeleteFunc(state.Topics, func(t kmsg.DescribeTransactionsResponseTransactionStateTopic) bool {
			return !who.Could(acl.Describe, acl.Topic(t.Topic))
		})
	}
	for _, id := range denied {
		response.TransactionStates = append(response.TransactionStates, kmsg.DescribeTransactionsResponseTransactionState{TransactionalID: id, ErrorCode: transactionDenied})
	}
	return response
}

func guardListTransactions(who acl.Caller, _ *kmsg.ListTransactionsRequest, serve func() *kmsg.ListTransactionsResponse) *kmsg.ListTransactionsResponse {
	response := serve()
	response.TransactionStates = slices.DeleteFunc(response.TransactionStates, func(t kmsg.ListTransactionsResponseTransactionState) bool {
		return !who.Could(acl.Describe, acl.TransactionalID(t.TransactionalID))
	})
	return response
}
