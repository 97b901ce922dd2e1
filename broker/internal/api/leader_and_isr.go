package api

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/internal/replica"
	"github.com/klamm/klamm/broker/internal/server"
)

// leaderAndISR hangs up on an error, because a controller resends only after a disconnect.
func leaderAndISR(replicas *replica.Manager) handler {
	return func(ctx context.Context, call *server.Call) server.Reply {
		response, err := replicas.LeaderAndISR(ctx, call.Request.(*kmsg.LeaderAndISRRequest))
		if err != nil {
			return server.Reply{HangUp: err}
		}
		return server.Reply{Response: response}
	}
}
