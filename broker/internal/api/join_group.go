package api

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/internal/server"
	"github.com/klamm/klamm/consumergroup"
)

func joinGroup(groups *consumergroup.Coordinator) func(context.Context, *server.Call, *kmsg.JoinGroupRequest) *kmsg.JoinGroupResponse {
	return func(ctx context.Context, call *server.Call, request *kmsg.JoinGroupRequest) *kmsg.JoinGroupResponse {
		return groups.JoinGroup(ctx, consumergroup.Client{ID: call.ClientID, Host: "/" + call.Host}, request)
	}
}
