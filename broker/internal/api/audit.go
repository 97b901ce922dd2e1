package api

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/internal/audit"
	"github.com/klamm/klamm/broker/internal/server"
)

// audited lets a handler record changes in the name of the request's sender. That takes an allocation, which
// the busiest APIs are spared.
func (p *parts) audited(d descriptor) descriptor {
	if serve := d.serve; !d.pipelined && d.key != kmsg.Fetch {
		d.serve = func(ctx context.Context, call *server.Call) server.Reply { return serve(p.asSender(ctx, call), call) }
	}
	return d
}

func (p *parts) asSender(ctx context.Context, call *server.Call) context.Context {
	return audit.With(ctx, audit.Actor{Logger: &p.Logger, Principal: call.Principal, Address: call.Host, ClientID: call.ClientID, Listener: call.Listener})
}
