package coordinator

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/klamm/klamm/coordinator/interbroker"
	"github.com/klamm/klamm/coordinator/internal/session"
	"github.com/klamm/klamm/coordinator/internal/znode"
)

// ErrNeedsNewerProtocol refuses a write that the cluster's old Kafka release could not read.
var ErrNeedsNewerProtocol = errors.New("the cluster's Kafka release could not read that; run 'klamm migration end' first")

// Protocol returns the cluster's inter-broker protocol. It follows ZooKeeper from SettleProtocol and Join on.
func (c *Client) Protocol() interbroker.Protocol {
	if record := c.protocol.Load(); record != nil {
		return record.Protocol
	}
	return interbroker.Latest
}

// readProtocolEvidence returns the part of the evidence that ZooKeeper holds.
func readProtocolEvidence(ctx context.Context, s *session.Session) (e interbroker.Evidence, err error) {
	// A broker creates IncarnationsPath after the record, so this order cannot miss a record that is there.
	nodes, err := s.GetAll(ctx, []string{znode.IncarnationsPath, znode.RunsPath, znode.ControllerEpochPath, znode.FeaturePath})
	if err != nil {
		return e, err
	}
	onlyFormat1, hadController, features := nodes[0].Exists && !nodes[1].Exists, nodes[2].Exists, nodes[3]
	record, err := s.GetAll(ctx, []string{znode.ProtocolPath})
	if err != nil {
		return e, err
	}
	e.Recorded = decodeProtocol(record[0])
	switch version := znode.FeatureVersion(features.Data); {
	case !hadController: // a new cluster
	case onlyFormat1 && !record[0].Exists && (version > 1 || !features.Exists): // format 1 had only the latest protocol
	case version == 0:
		e.AtLeast, e.AtMost = interbroker.Oldest, interbroker.Kafka26
	case version > 1:
		e.AtLeast = interbroker.Kafka33
	case e.Recorded != nil && e.Recorded.Protocol.Has(interbroker.TopicIDs):
		e.AtLeast, e.AtMost = interbroker.Kafka27, interbroker.Kafka32
	default:
		e.AtLeast, e.AtMost, err = protocolsByTopicIDs(ctx, s)
	}
	return e, err
}

// protocolsByTopicIDs tells 2.7 from 2.8 to 3.2, which all write the same /feature.
func protocolsByTopicIDs(ctx context.Context, s *session.Session) (atLeast, atMost interbroker.Protocol, err error) {
	topics, err := s.GetChildren(ctx, znode.TopicsPath)
	for _, node := range topics {
		if topic, _ := znode.DecodeTopic(node.Data); topic.ID != [16]byte{} {
			return interbroker.Kafka28, interbroker.Kafka32, err
		}
	}
	if len(topics) > 0 {
		return interbroker.Kafka27, interbroker.Kafka27, err
	}
	return interbroker.Kafka27, interbroker.Kafka32, err
}

// decodeProtocol returns nil for a znode that is missing or malformed.
func decodeProtocol(node session.Node) *interbroker.Record {
	record, malformed := znode.DecodeProtocol(node.Data)
	if malformed != nil {
		return nil
	}
	return &record
}

// SettleProtocol decides the cluster's protocol and records it. Call it before Prepare.
func (c *Client) SettleProtocol(ctx context.Context, evidence interbroker.Evidence) error {
	err := c.retry(ctx, func(s *session.Session) error {
		if err := s.EnsureChroot(ctx); err != nil {
			return err
		}
		if err := s.EnsurePaths(ctx, znode.KlammPath); err != nil {
			return err
		}
		return readAndEdit(ctx, s, []string{znode.ProtocolPath}, func(nodes []session.Node) error {
			evidence.Recorded = decodeProtocol(nodes[0]) // another broker may have been first
			record := evidence.Decide()
			c.protocol.Store(&record)
			if evidence.Recorded != nil && record == *evidence.Recorded {
				return nil
			}
			_, err := s.Multi(ctx, session.Put(znode.ProtocolPath, znode.EncodeProtocol(record), nodes[0]))
			return err
		})
	})
	if err != nil {
		return fmt.Errorf("recording the inter-broker protocol in %s: %w", znode.ProtocolPath, err)
	}
	return nil
}

// followProtocol reads the record and watches it. It puts back one that is gone, as after a rewind.
func (c *Client) followProtocol(ctx context.Context, s *session.Session, w *session.Watcher) error {
	known := c.protocol.Load()
	if known == nil {
		return nil
	}
	node, err := w.Get(ctx, znode.ProtocolPath)
	if record := decodeProtocol(node); record != nil {
		if c.protocol.Store(record); record.Protocol != known.Protocol {
			c.logger.Info().Stringer("from", known.Protocol).Stringer("to", record.Protocol).Msg("the inter-broker protocol has changed")
		}
	} else if err == nil {
		if err = s.EnsurePaths(ctx, znode.KlammPath); err == nil {
			_, err = s.Multi(ctx, session.Put(znode.ProtocolPath, znode.EncodeProtocol(*known), node))
		}
	}
	if session.IsPermanent(err) || session.IsConflict(err) { // neither must keep the broker from registering
		return nil
	}
	return err
}

// Migration is how far a cluster has come from Kafka.
type Migration struct {
	// Protocol is what the next klamm broker would take it to be, going by ZooKeeper alone.
	Protocol interbroker.Protocol `json:"protocol"`
	// Recorded is false until a klamm broker has recorded the protocol.
	Recorded bool `json:"recorded"`
	// Klamm and Java are the running brokers. Down ones have replicas, and may be of either kind.
	Klamm []int32 `json:"klamm_brokers"`
	Java  []int32 `json:"java_brokers"`
	Down  []int32 `json:"down_brokers"`
}

// Migration reads the cluster's protocol and the kinds of its brokers.
func (c *Client) Migration(ctx context.Context) (m Migration, err error) {
	topology, err := c.Topology(ctx)
	if err != nil {
		return m, err
	}
	if topology.ClusterID == "" {
		return m, errors.New("ZooKeeper holds no cluster; is the chroot right?")
	}
	m = Migration{Protocol: topology.Protocol, Recorded: topology.ProtocolRecorded, Klamm: []int32{}, Java: []int32{}, Down: []int32{}}
	for _, id := range slices.Sorted(maps.Keys(topology.Brokers)) {
		if slices.Contains(topology.JavaBrokers, id) {
			m.Java = append(m.Java, id)
		} else {
			m.Klamm = append(m.Klamm, id)
		}
	}
	for _, p := range topology.Partitions {
		for _, id := range p.Replicas {
			if _, live := topology.Brokers[id]; !live && !slices.Contains(m.Down, id) {
				m.Down = append(m.Down, id)
			}
		}
	}
	slices.Sort(m.Down)
	return m, nil
}

// EndMigration raises the protocol to the latest, for good. The brokers follow at once, and the next
// controller gives every topic an id.
func (c *Client) EndMigration(ctx context.Context) error {
	return c.retry(ctx, func(s *session.Session) error {
		return readAndEdit(ctx, s, []string{znode.ProtocolPath}, func(nodes []session.Node) error {
			if !nodes[0].Exists {
				return errors.New("no klamm broker has started in this cluster")
			}
			_, err := s.Multi(ctx, session.Put(znode.ProtocolPath, znode.EncodeProtocol(interbroker.Record{}), nodes[0]))
			return err
		})
	})
}
