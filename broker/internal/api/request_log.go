package api

import (
	"context"

	"github.com/klamm/klamm/broker/clients"
	"github.com/klamm/klamm/broker/internal/audit"
)

// orderRequestLog serves tagged.RequestLogOrder.
func (p *parts) orderRequestLog(ctx context.Context, order clients.LogOrder) clients.LogOutcome {
	if err := order.Check(); err != nil {
		return clients.LogOutcome{Error: err.Error()}
	}
	if before, after := p.Clients.OrderLog(order); before != nil || after != nil {
		audit.Record(ctx, audit.Change{Action: "request-log.alter", Resource: "broker", Old: before, New: after}, nil)
	}
	return clients.LogOutcome{}
}
