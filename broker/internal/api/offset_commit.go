package api

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/internal/acl"
	"github.com/klamm/klamm/broker/internal/server"
	"github.com/klamm/klamm/consumergroup"
)

func offsetCommitAPI(p *parts) descriptor {
	return descriptor{
		key: kmsg.OffsetCommit, maxVersion: 9, maxBytes: maxDefaultRequestBytes,
		pipelined: true,
		charge:    chargeFullTime,
		authorize: authorizeOffsetCommit,
		serve:     p.auditResets(offsetCommit(p.Groups)),
	}
}

func offsetCommit(groups *consumergroup.Coordinator) handler {
	return func(_ context.Context, call *server.Call) server.Reply {
		client := consumergroup.Client{ID: call.ClientID, Host: "/" + call.Host}
		return server.Reply{Pending: pendingCommit(groups.OffsetCommitFrom(client, call.Request.(*kmsg.OffsetCommitRequest)))}
	}
}

type pendingCommit func(context.Context) *kmsg.OffsetCommitResponse

func (pendingCommit) Ready() bool { return false }

func (wait pendingCommit) Wait(ctx context.Context) kmsg.Response { return wait(ctx) }

func authorizeOffsetCommit(ctx context.Context, call *server.Call, caller acl.Caller, serve handler) server.Reply {
	request := call.Request.(*kmsg.OffsetCommitRequest)
	if !caller.May(acl.Read, acl.Group(request.Group)) {
		return server.Reply{Response: &kmsg.OffsetCommitResponse{Topics: refuseCommits(request.Topics, groupDenied)}}
	}
	denied := removeUnauthorized(&request.Topics, func(t kmsg.OffsetCommitRequestTopic) bool { return caller.May(acl.Read, acl.Topic(t.Topic)) })
	if len(denied) == 0 {
		return serve(ctx, call)
	}
	reply := server.Reply{Response: kmsg.NewPtrOffsetCommitResponse()}
	if len(request.Topics) > 0 {
		reply = serve(ctx, call)
	}
	refused := refuseCommits(denied, topicDenied)
	return editResponse(reply, func(response *kmsg.OffsetCommitResponse) { response.Topics = append(response.Topics, refused...) })
}

func refuseCommits(topics []kmsg.OffsetCommitRequestTopic, code int16) (outs []kmsg.OffsetCommitResponseTopic) {
	for _, t := range topics {
		out := kmsg.OffsetCommitResponseTopic{Topic: t.Topic}
		for _, p := range t.Partitions {
			out.Partitions = append(out.Partitions, kmsg.OffsetCommitResponseTopicPartition{Partition: p.Partition, ErrorCode: code})
		}
		outs = append(outs, out)
	}
	return outs
}
