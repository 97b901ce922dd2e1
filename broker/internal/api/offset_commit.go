package api

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/internal/server"
	"github.com/klamm/klamm/consumergroup"
)

func offsetCommit(groups *consumergroup.Coordinator) handler {
	return func(_ context.Context, call *server.Call) server.Reply {
		return server.Reply{Pending: pendingCommit(groups.OffsetCommit(call.Request.(*kmsg.OffsetCommitRequest)))}
	}
}

type pendingCommit func(context.Context) *kmsg.OffsetCommitResponse

func (pendingCommit) Ready() bool { return false }

func (wait pendingCommit) Wait(ctx context.Context) kmsg.Response { return wait(ctx) }
