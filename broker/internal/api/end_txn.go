package api

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/internal/acl"
	"github.com/klamm/klamm/broker/internal/server"
	"github.com/klamm/klamm/broker/internal/txn"
	"github.com/klamm/klamm/broker/internal/txnstate"
	"github.com/klamm/klamm/coordinator/feature"
)

func endTxnAPI(p *parts) descriptor {
	h := &endTxn{transactions: p.Transactions}
	p.Features.OnChange(feature.Transaction, h.featureChanged)
	return descriptor{
		key: kmsg.EndTxn, maxVersion: 5, maxBytes: maxSmallRequestBytes,
		authorize: authorizeEndTxn,
		serve:     h.serve,
	}
}

// endTxnV2Version is the first that raises the producer's epoch (KIP-890 part 2).
const endTxnV2Version = 5

var errFeatureWentOff = errors.New("transaction.version has gone off, which the producer learns on a new connection")

// endTxn serves EndTxn. Where it closes the connection instead, a client that still wants the request retries it on a new one.
type endTxn struct {
	transactions *txn.Coordinator
	// offSince is when version 2 went off, or nil.
	offSince atomic.Pointer[time.Time]
}

func (h *endTxn) featureChanged(on bool) {
	if on {
		h.offSince.Store(nil)
	} else {
		h.offSince.Store(new(time.Now()))
	}
}

func (h *endTxn) serve(ctx context.Context, call *server.Call) server.Reply {
	request := call.Request.(*kmsg.EndTxnRequest)
	caller := callerOf(call, request.TransactionalID, request.ProducerID, request.ProducerEpoch)
	if request.Version < endTxnV2Version {
		err := h.transactions.End(ctx, caller, request.Commit)
		if errors.Is(err, txn.ErrSuperseded) {
			return server.Reply{Disconnect: err}
		}
		return endTxnReply(txnstate.NoProducer, transactionCode(err, request.Version >= 2, true))
	}
	if since := h.offSince.Load(); since != nil && call.Accepted.Before(*since) {
		return server.Reply{Disconnect: errFeatureWentOff}
	}
	next, err := h.transactions.EndV2(ctx, caller, request.Commit)
	return endTxnReply(next, transactionCode(err, true, true))
}

func endTxnReply(next txnstate.Producer, code int16) server.Reply {
	return server.Reply{Response: &kmsg.EndTxnResponse{ErrorCode: code, ProducerID: next.ID, ProducerEpoch: next.Epoch}}
}

func authorizeEndTxn(ctx context.Context, call *server.Call, caller acl.Caller, serve handler) server.Reply {
	if caller.May(acl.Write, acl.TransactionalID(call.Request.(*kmsg.EndTxnRequest).TransactionalID)) {
		return serve(ctx, call)
	}
	return endTxnReply(txnstate.NoProducer, transactionDenied)
}
