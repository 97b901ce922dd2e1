package coordinator

import (
	"context"
	"fmt"
	"slices"

	"github.com/klamm/klamm/coordinator/internal/session"
	"github.com/klamm/klamm/coordinator/internal/znode"
	"github.com/klamm/klamm/coordinator/maintenance"
)

// SetMaintenance records the order for the controller to follow, and reports whether it had to write. A
// malformed record counts as empty, as it does for the controller.
func (c *Client) SetMaintenance(ctx context.Context, order maintenance.Order) (wrote bool, err error) {
	if order.Broker < 0 {
		return false, fmt.Errorf("%d is not a broker's id", order.Broker)
	}
	err = c.retry(ctx, func(s *session.Session) error {
		return readAndEdit(ctx, s, []string{znode.MaintenancePath}, func(nodes []session.Node) error {
			brokers, _ := znode.DecodeMaintenance(nodes[0].Data)
			switch {
			case slices.Contains(brokers, order.Broker) == order.On:
				return nil
			case !order.On:
				brokers = slices.DeleteFunc(brokers, func(id int32) bool { return id == order.Broker })
			case len(brokers) >= maintenance.MaxBrokers:
				return fmt.Errorf("%d brokers are in maintenance already", len(brokers))
			default:
				brokers = append(brokers, order.Broker)
			}
			slices.Sort(brokers)
			wrote = true // also if the reply is lost, and the retry finds nothing to do
			_, err := s.Multi(ctx, session.Put(znode.MaintenancePath, znode.EncodeMaintenance(brokers), nodes[0]))
			return err
		})
	})
	return wrote, err
}

// Maintenance says which brokers this one keeps leadership away from, if it is the controller.
func (m *Membership) Maintenance() maintenance.Report {
	brokers, inForce := m.controller.active().Maintenance()
	return maintenance.Report{InForce: inForce, Brokers: brokers}
}
