package api

import (
	"context"
	"fmt"
	"time"

	"github.com/klamm/klamm/broker/internal/audit"
	"github.com/klamm/klamm/coordinator/maintenance"
)

// maintenanceTimeout is less than a command waits for an answer by default.
const maintenanceTimeout = 4 * time.Second

// orderMaintenance serves tagged.MaintenanceOrder.
func (p *parts) orderMaintenance(ctx context.Context, order maintenance.Order) maintenance.Outcome {
	if order.On && !p.Member.IsController() {
		return maintenance.Outcome{Error: "this broker is not the controller", NotController: true}
	}
	ctx, cancel := context.WithTimeout(ctx, maintenanceTimeout)
	defer cancel()
	wrote, err := p.SetMaintenance(ctx, order)
	if wrote {
		audit.Record(ctx, audit.Change{Action: "maintenance.alter", Resource: fmt.Sprint("brokers/", order.Broker), Old: !order.On, New: order.On}, err)
	}
	if err != nil {
		return maintenance.Outcome{Error: err.Error()}
	}
	return maintenance.Outcome{}
}
