package coordinator

import (
	"context"

	"github.com/klamm/klamm/coordinator/internal/session"
	"github.com/klamm/klamm/coordinator/internal/znode"
)

// Brokers returns the registered brokers of both kinds. It leaves out a malformed registration.
func (c *Client) Brokers(ctx context.Context) (brokers []Broker, err error) {
	err = c.retry(ctx, func(s *session.Session) error {
		brokers = nil
		return eachChild(ctx, s, znode.BrokersPath, func(name string, node session.Node) {
			id, valid := znode.ParseID(name)
			if registration, malformed := znode.DecodeBroker(node.Data); valid && malformed == nil {
				brokers = append(brokers, brokerOf(id, registration))
			}
		})
	})
	return brokers, err
}

func brokerOf(id int32, registration znode.Broker) Broker {
	b := Broker{ID: id, Rack: registration.Rack}
	for _, e := range registration.Endpoints {
		b.Endpoints = append(b.Endpoints, Endpoint(e))
	}
	return b
}
