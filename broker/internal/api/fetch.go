package api

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/internal/fetch"
	"github.com/klamm/klamm/broker/internal/server"
)

func fetchRecords(fetches *fetch.Service) handler {
	return func(ctx context.Context, call *server.Call) server.Reply {
		return fetches.Fetch(ctx, call.Listener, call.Request.(*kmsg.FetchRequest))
	}
}
