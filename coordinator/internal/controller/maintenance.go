package controller

import (
	"context"
	"errors"

	"github.com/klamm/klamm/coordinator/internal/plan"
	"github.com/klamm/klamm/coordinator/internal/session"
	"github.com/klamm/klamm/coordinator/internal/znode"
)

// Maintenance returns the brokers in maintenance whose leaderships have been moved as far as they can be.
// It knows none until it has read the cluster, and a nil Controller never does.
func (c *Controller) Maintenance() (brokers []int32, known bool) {
	if c == nil {
		return nil, false
	}
	if applied := c.maintenance.Load(); applied != nil {
		return applied.Brokers, true
	}
	return nil, false
}

// readMaintenance takes a znode that cannot be read for an empty one, so that it never stops the controller.
func (r *reader) readMaintenance(ctx context.Context, o *plan.Observation) error {
	if !r.dataStale(znode.MaintenancePath) {
		return nil
	}
	o.Maintenance = &plan.Maintenance{}
	node, err := r.watcher.Get(ctx, znode.MaintenancePath)
	if err != nil && !errors.Is(err, session.ErrRefused) {
		return err
	}
	if err == nil && node.Exists {
		o.Maintenance.Brokers, err = znode.DecodeMaintenance(node.Data)
	}
	if err != nil {
		r.reportMalformed(znode.MaintenancePath, err)
	}
	return nil
}
