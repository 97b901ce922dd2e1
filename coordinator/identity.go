package coordinator

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"math"

	"github.com/klamm/klamm/coordinator/internal/session"
	"github.com/klamm/klamm/coordinator/internal/znode"
)

// ClusterID returns the cluster's id, and generates one if there is none yet. From then on the Client
// treats a ZooKeeper with another id, or with none, as unavailable.
func (c *Client) ClusterID(ctx context.Context) (id string, err error) {
	err = c.retry(ctx, func(s *session.Session) error {
		node, err := s.Get(ctx, znode.ClusterIDPath)
		if errors.Is(err, session.ErrNoNode) {
			if err = createClusterID(ctx, s); err == nil {
				node, err = s.Get(ctx, znode.ClusterIDPath)
			}
		}
		if err != nil {
			return err
		}
		if id, err = znode.DecodeClusterID(node.Data); err != nil {
			return fmt.Errorf("%s is malformed: %w", znode.ClusterIDPath, err)
		}
		c.keeper.Pin(znode.ClusterIDPath, node.Data)
		return nil
	})
	return id, err
}

func createClusterID(ctx context.Context, s *session.Session) error {
	id, err := znode.NewID(rand.Reader)
	if err != nil {
		return err
	}
	_, err = s.Multi(ctx, session.Create(znode.ClusterIDPath, znode.EncodeClusterID(znode.FormatID(id))))
	if errors.Is(err, session.ErrNodeExists) {
		return s.Sync(ctx)
	}
	return err
}

// GenerateBrokerID returns an id above reservedMax that no broker of the cluster has been given
// before.
func (c *Client) GenerateBrokerID(ctx context.Context, reservedMax int32) (id int32, err error) {
	err = c.retry(ctx, func(s *session.Session) error {
		results, err := s.Multi(ctx, session.Set(znode.BrokerSequencePath, nil, session.AnyVersion))
		if err != nil {
			return err
		}
		if sequence := results[0].Stat.Version; reservedMax <= math.MaxInt32-sequence {
			id = reservedMax + sequence
			return nil
		}
		return fmt.Errorf("no broker id is left above reserved.broker.max.id %d", reservedMax)
	})
	return id, err
}
