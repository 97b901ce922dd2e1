package api

import (
	"context"
	"errors"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/internal/acl"
	"github.com/klamm/klamm/broker/internal/server"
	"github.com/klamm/klamm/broker/internal/txn"
)

func endTxnAPI(p *parts) descriptor {
	return descriptor{
		key: kmsg.EndTxn, maxVersion: 4, maxBytes: maxSmallRequestBytes,
		authorize: authorizeEndTxn,
		serve:     endTxn{p.Transactions}.serve,
	}
}

// endTxn serves EndTxn. It closes the connection of a superseded request instead of answering it.
type endTxn struct {
	transactions *txn.Coordinator
}

func (h endTxn) serve(ctx context.Context, call *server.Call) server.Reply {
	request := call.Request.(*kmsg.EndTxnRequest)
	err := h.transactions.End(ctx, callerOf(call, request.TransactionalID, request.ProducerID, request.ProducerEpoch), request.Commit)
	if errors.Is(err, txn.ErrSuperseded) {
		// A client that still wants this request retries it on a new connection.
		return server.Reply{Disconnect: err}
	}
	return server.Reply{Response: &kmsg.EndTxnResponse{ErrorCode: transactionCode(err, request.Version >= 2, true)}}
}

func authorizeEndTxn(ctx context.Context, call *server.Call, caller acl.Caller, serve handler) server.Reply {
	if caller.May(acl.Write, acl.TransactionalID(call.Request.(*kmsg.EndTxnRequest).TransactionalID)) {
		return serve(ctx, call)
	}
	return server.Reply{Response: &kmsg.EndTxnResponse{ErrorCode: transactionDenied}}
}
