package coordinator

import (
	"context"
	"maps"
	"path"
	"slices"
	"time"

	"github.com/klamm/klamm/coordinator/interbroker"
	"github.com/klamm/klamm/coordinator/internal/session"
	"github.com/klamm/klamm/coordinator/internal/znode"
)

// Topology is the cluster as ZooKeeper has it. It is read znode by znode, so parts
// may be a moment apart. Times are by ZooKeeper's clock.
type Topology struct {
	// ClusterID is empty if no broker has ever been here.
	ClusterID string
	// Controller is -1 if there is none.
	Controller int32
	// Brokers has the time at which each live broker registered.
	Brokers map[int32]time.Time
	// JavaBrokers are those of Brokers that are not klamm.
	JavaBrokers []int32
	// Protocol is the inter-broker protocol. Unless it is ProtocolRecorded, it is the oldest that the znodes allow.
	Protocol         interbroker.Protocol
	ProtocolRecorded bool
	// Partitions are in order of topic and number.
	Partitions []PartitionTopology
	// Deleting has the time at which each topic's deletion was asked for.
	Deleting map[string]time.Time
	// Malformed says, by path, what is wrong with the znodes that were left out.
	Malformed map[string]error
}

// PartitionTopology is a partition's assignment and state.
type PartitionTopology struct {
	Topic                      string
	Index                      int32
	Replicas, Adding, Removing []int32
	// Started is false until a controller has written the state. Leader is then -1.
	Started bool
	Leader  int32
	ISR     []int32
	// Changed is when the leader or the ISR last changed.
	Changed time.Time
}

// Topology reads every broker, topic and partition.
func (c *Client) Topology(ctx context.Context) (v Topology, err error) {
	err = c.retry(ctx, func(s *session.Session) error {
		v = Topology{Controller: -1, Brokers: map[int32]time.Time{}, Deleting: map[string]time.Time{}, Malformed: map[string]error{}}
		if err := s.Sync(ctx); err != nil {
			return err
		}
		for _, read := range []func(context.Context, *session.Session) error{v.readTopics, v.readDeletions, v.readBrokers, v.readProtocol} {
			if err := read(ctx, s); err != nil {
				return err
			}
		}
		return nil
	})
	return v, err
}

func eachChild(ctx context.Context, s *session.Session, parent string, visit func(name string, node session.Node)) error {
	nodes, err := s.GetChildren(ctx, parent)
	for _, at := range slices.Sorted(maps.Keys(nodes)) {
		if nodes[at].Exists {
			visit(path.Base(at), nodes[at])
		}
	}
	return err
}

func (v *Topology) recordMalformed(path string, err error) bool {
	if err != nil {
		v.Malformed[path] = err
	}
	return err == nil
}

func (v *Topology) readBrokers(ctx context.Context, s *session.Session) error {
	nodes, err := s.GetAll(ctx, []string{znode.ClusterIDPath, znode.ControllerPath})
	if err != nil {
		return err
	}
	if nodes[0].Exists {
		v.ClusterID, err = znode.DecodeClusterID(nodes[0].Data)
		v.recordMalformed(znode.ClusterIDPath, err)
	}
	if id, err := znode.DecodeController(nodes[1].Data); nodes[1].Exists && v.recordMalformed(znode.ControllerPath, err) {
		v.Controller = id
	}
	return eachChild(ctx, s, znode.BrokersPath, func(name string, node session.Node) {
		id, valid := znode.ParseID(name)
		if _, err := znode.DecodeBroker(node.Data); v.recordMalformed(znode.BrokersPath+"/"+name, err) && valid {
			v.Brokers[id] = time.UnixMilli(node.Stat.Ctime)
		}
	})
}

func (v *Topology) readProtocol(ctx context.Context, s *session.Session) error {
	var info ClusterInfo
	if err := info.findJavaBrokers(ctx, s); err != nil {
		return err
	}
	for _, b := range info.JavaBrokers {
		v.JavaBrokers = append(v.JavaBrokers, b.ID)
	}
	evidence, err := readProtocolEvidence(ctx, s)
	if v.Protocol, v.ProtocolRecorded = evidence.AtLeast, evidence.Recorded != nil; v.ProtocolRecorded {
		v.Protocol = evidence.Recorded.Protocol
	}
	return err
}

func (v *Topology) readDeletions(ctx context.Context, s *session.Session) error {
	return eachChild(ctx, s, znode.DeletionsPath, func(topic string, node session.Node) {
		v.Deleting[topic] = time.UnixMilli(node.Stat.Ctime)
	})
}

func (v *Topology) readTopics(ctx context.Context, s *session.Session) error {
	var assigned []PartitionTopology
	var paths []string
	err := eachChild(ctx, s, znode.TopicsPath, func(name string, node session.Node) {
		topic, err := znode.DecodeTopic(node.Data)
		if !v.recordMalformed(znode.TopicPath(name), err) {
			return
		}
		for i, a := range topic.Partitions {
			assigned = append(assigned, PartitionTopology{
				Topic: name, Index: int32(i), Replicas: a.Replicas, Adding: a.Adding, Removing: a.Removing,
				Leader: znode.NoLeader, Changed: time.UnixMilli(node.Stat.Mtime),
			})
			paths = append(paths, znode.StatePath(name, int32(i)))
		}
	})
	if err != nil {
		return err
	}
	nodes, err := s.GetAll(ctx, paths)
	for i, p := range assigned {
		if nodes[i].Exists {
			state, err := znode.DecodeState(nodes[i].Data, 0)
			if !v.recordMalformed(paths[i], err) {
				continue
			}
			p.Started, p.Leader, p.ISR, p.Changed = true, state.Leader, state.ISR, time.UnixMilli(nodes[i].Stat.Mtime)
		}
		v.Partitions = append(v.Partitions, p)
	}
	return err
}
