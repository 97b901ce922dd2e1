package api

import (
	"context"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/internal/acl"
	"github.com/klamm/klamm/broker/internal/errcode"
	"github.com/klamm/klamm/broker/internal/server"
	"github.com/klamm/klamm/broker/internal/wire"
)

func guardProduce(ctx context.Context, call *server.Call, who acl.Caller, serve handler) server.Reply {
	request := call.Request.(*kmsg.ProduceRequest)
	var refusal error
	if request.TransactionID != nil && slices.ContainsFunc(request.Topics, hasTransactionalBatch) {
		refusal = require(who, acl.Write, acl.TransactionalID(*request.TransactionID))
	}
	denied := takeDenied(&request.Topics, func(t kmsg.ProduceRequestTopic) bool {
		return len(t.Partitions) == 0 || refusal == nil && who.May(acl.Write, acl.Topic(t.Topic))
	})
	if len(denied) == 0 {
		return serve(ctx, call)
	}
	if refusal == nil {
		refusal = errDenied(acl.Write, kmsg.ACLResourceTypeTopic)
	}
	code, message := errcode.Explain(refusal)
	refused := each(denied, func(t kmsg.ProduceRequestTopic) kmsg.ProduceResponseTopic {
		return kmsg.ProduceResponseTopic{Topic: t.Topic, Partitions: each(t.Partitions, func(p kmsg.ProduceRequestTopicPartition) kmsg.ProduceResponseTopicPartition {
			out := kmsg.NewProduceResponseTopicPartition()
			out.Partition, out.BaseOffset, out.ErrorCode, out.ErrorMessage = p.Partition, -1, code, message
			return out
		})}
	})
	acks := request.Acks
	reply := serve(ctx, call)
	if acks == 0 {
		return server.Reply{HangUp: fmt.Errorf("a produce with acks=0 failed: %w", refusal)}
	}
	return amend(reply, func(response *kmsg.ProduceResponse) { response.Topics = append(response.Topics, refused...) })
}

// hasTransactionalBatch looks at first batches only, since the log refuses a second.
func hasTransactionalBatch(t kmsg.ProduceRequestTopic) bool {
	return slices.ContainsFunc(t.Partitions, func(p kmsg.ProduceRequestTopicPartition) bool { return wire.BatchIsTransactional(p.Records) })
}
