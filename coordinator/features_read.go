package coordinator

import (
	"context"
	"slices"

	"github.com/klamm/klamm/coordinator/feature"
	"github.com/klamm/klamm/coordinator/internal/session"
	"github.com/klamm/klamm/coordinator/internal/znode"
)

// topicsPerRead is how many topics are read before asking whether the rest matter.
const topicsPerRead = 256

// readFeatureCluster returns all of a feature.Cluster but Assigned.
func (c *Client) readFeatureCluster(ctx context.Context, s *session.Session) (feature.Cluster, error) {
	nodes, err := s.GetAll(ctx, []string{znode.ProtocolPath, znode.RewindPath})
	if err != nil {
		return feature.Cluster{}, err
	}
	rewound, _ := znode.DecodeRewind(nodes[1].Data)
	cluster := feature.Cluster{Protocol: c.Protocol(), Generation: rewound.Generation}
	if record := decodeProtocol(nodes[0]); record != nil {
		cluster.Protocol = record.Protocol
	}
	for consistent := false; !consistent && err == nil; {
		consistent, err = readRegistered(ctx, s, &cluster)
	}
	return cluster, err
}

// readRegistered reports false if a broker came or went while it read.
func readRegistered(ctx context.Context, s *session.Session, cluster *feature.Cluster) (consistent bool, _ error) {
	before, err := s.Stat(ctx, znode.BrokersPath)
	if err != nil {
		return false, err
	}
	brokers, err := s.GetChildren(ctx, znode.BrokersPath)
	if err != nil {
		return false, err
	}
	incarnations, err := s.GetChildren(ctx, znode.IncarnationsPath)
	if err != nil {
		return false, err
	}
	counted, err := s.Stat(ctx, znode.IncarnationsPath)
	if err != nil {
		return false, err
	}
	// Cversion counts creations and deletions. Brokers that know of features count their own registrations.
	cluster.OtherRegistrations = (before.Cversion+before.NumChildren)/2 - counted.Version
	cluster.Registered = map[int32]feature.Broker{}
	for path, broker := range brokers {
		id, valid := znode.ParseID(path[len(znode.BrokersPath)+1:])
		if !valid {
			continue
		}
		cluster.Registered[id] = feature.Broker{Java: true}
		if node := incarnations[znode.IncarnationPath(id)]; node.Stat.Czxid == broker.Stat.Czxid {
			incarnation, _ := znode.DecodeIncarnation(node.Data)
			cluster.Registered[id] = feature.Broker{Supported: incarnation.Features}
		}
	}
	after, err := s.Stat(ctx, znode.BrokersPath)
	return after.Cversion == before.Cversion, err
}

// findBlockingTopic fills in cluster.Assigned as far as the record needs it. It returns a topic whose change
// could let a feature come on, or "". It tries suspect first, which mostly saves reading the others.
func findBlockingTopic(ctx context.Context, s *session.Session, record feature.Record, cluster *feature.Cluster, suspect string) (blocking string, _ error) {
	if !record.NeedsAssigned(*cluster) {
		return "", nil
	}
	err := eachAssignment(ctx, s, suspect, func(topic string, brokers []int32) bool {
		for _, id := range brokers {
			if slices.Contains(cluster.Assigned, id) {
				continue
			}
			cluster.Assigned = append(cluster.Assigned, id)
			if !record.NeedsAssigned(*cluster) {
				blocking = topic
				return false
			}
		}
		return true
	})
	return blocking, err
}

// eachAssignment visits the brokers of each topic, beginning with first, until visit returns false. It
// leaves out the topics that are being deleted, since their deletion waits for brokers that may never return.
func eachAssignment(ctx context.Context, s *session.Session, first string, visit func(topic string, brokers []int32) bool) error {
	topics, err := s.ChildrenIfAny(ctx, znode.TopicsPath)
	if err != nil {
		return err
	}
	deleting, err := s.ChildrenIfAny(ctx, znode.DeletionsPath)
	if err != nil {
		return err
	}
	topics = slices.DeleteFunc(topics, func(topic string) bool {
		_, found := slices.BinarySearch(deleting, topic)
		return found
	})
	if i := slices.Index(topics, first); i > 0 {
		topics[0], topics[i] = topics[i], topics[0]
	}
	for names := range slices.Chunk(topics, topicsPerRead) {
		paths := make([]string, len(names))
		for i, name := range names {
			paths[i] = znode.TopicPath(name)
		}
		nodes, err := s.GetAll(ctx, paths)
		if err != nil {
			return err
		}
		for i, node := range nodes {
			topic, _ := znode.DecodeTopic(node.Data) // no controller starts a malformed one
			var brokers []int32
			for _, partition := range topic.Partitions {
				brokers = append(brokers, partition.Replicas...)
			}
			if !visit(names[i], brokers) {
				return nil
			}
		}
	}
	return nil
}
