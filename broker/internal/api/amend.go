package api

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/internal/server"
)

// editResponse edits a reply's response, now or when it is ready.
func editResponse[R any](reply server.Reply, edit func(R)) server.Reply {
	if reply.Pending != nil {
		reply.Pending = amended[R]{reply.Pending, edit}
	} else if response, ok := reply.Response.(R); ok {
		edit(response)
	}
	return reply
}

type amended[R any] struct {
	server.Pending
	edit func(R)
}

func (a amended[R]) Wait(ctx context.Context) kmsg.Response {
	return editResponse(server.Reply{Response: a.Pending.Wait(ctx)}, a.edit).Response
}
