package coordinatortest

import (
	"path"

	"github.com/go-zookeeper/zk"

	"github.com/klamm/klamm/coordinator/internal/membership"
	"github.com/klamm/klamm/coordinator/internal/znode"
	"github.com/klamm/klamm/coordinator/rewind"
)

// What the simulator needs of the coordinator's internal packages.
type (
	// State is a partition's leader and ISR.
	State = znode.State
	// Assignment is a partition's replicas.
	Assignment = znode.Assignment
	// Reachability is the outcome of a connection to a broker.
	Reachability = membership.Reachability
)

// The values of Reachability.
const (
	Unknown  = membership.Unknown
	Accepted = membership.Accepted
	Refused  = membership.ConnectionRefused
)

// Observer hears of writes, once their whole multi is applied.
type Observer interface {
	StateWritten(topic string, partition int32, old, next State)
	AssignmentWritten(topic string)
	// RecoveryStarted follows a broker's finding that ZooKeeper has gone back in time.
	RecoveryStarted(generation int32)
	RegistrationChanged(broker int32, registered bool)
}

func (e *Ensemble) observe(event zk.Event, before *node) {
	now := e.nodes[event.Path]
	topic, partition, isTopic := znode.ParseTopicPath(event.Path)
	switch {
	case event.Type == zk.EventNodeChildrenChanged:
	case path.Dir(event.Path) == znode.BrokersPath:
		if id, _ := znode.ParseID(path.Base(event.Path)); event.Type != zk.EventNodeDataChanged {
			e.RegistrationChanged(id, event.Type == zk.EventNodeCreated)
		}
	case now == nil:
	case isTopic && partition == znode.WholeTopic:
		e.AssignmentWritten(topic)
	case isTopic:
		e.StateWritten(topic, partition, stateOf(before), stateOf(now))
	case event.Path == znode.RewindPath && event.Type == zk.EventNodeCreated:
		e.RecoveryStarted(decoded(now, znode.DecodeRewind).Generation)
	}
}

// decoded gives the zero value for a znode that is missing or malformed.
func decoded[T any](n *node, decode func([]byte) (T, error)) (value T) {
	if n == nil {
		return value
	}
	if n.decoded == nil {
		n.decoded, _ = decode(n.data)
	}
	return n.decoded.(T)
}

func stateOf(n *node) State {
	return decoded(n, func(data []byte) (State, error) { return znode.DecodeState(data, n.stat.Version) })
}

// Znodes reads a cluster's state, outside any session.
type Znodes struct{ nodes tree }

// Znodes returns the present ones.
func (e *Ensemble) Znodes() Znodes { return Znodes{e.nodes} }

// State returns a partition's state, if it has one.
func (z Znodes) State(topic string, partition int32) (State, bool) {
	n := z.nodes[znode.StatePath(topic, partition)]
	return stateOf(n), n != nil
}

// Topic returns a topic's id and assignments, which are nil if there is none.
func (z Znodes) Topic(name string) (id [16]byte, partitions []Assignment) {
	t := decoded(z.nodes[znode.TopicPath(name)], znode.DecodeTopic)
	return t.ID, t.Partitions
}

// Controller returns the broker that /controller names, if any.
func (z Znodes) Controller() (broker int32, exists bool) {
	n := z.nodes[znode.ControllerPath]
	return decoded(n, znode.DecodeController), n != nil
}

// ControllerEpoch returns that of the last election.
func (z Znodes) ControllerEpoch() int32 {
	return decoded(z.nodes[znode.ControllerEpochPath], znode.DecodeControllerEpoch)
}

// HasLoss reports whether the controller has yet to act on a broker's lost writes.
func (z Znodes) HasLoss(broker int32) bool { return z.nodes[znode.LossPath(broker)] != nil }

// Losses counts the brokers for which HasLoss holds.
func (z Znodes) Losses() int { return len(z.nodes[znode.LossesPath].children) }

// History returns that of the controllers' writes.
func (z Znodes) History() rewind.History {
	terms, count := z.nodes[znode.HistoryPath], z.nodes[znode.WriteCountPath]
	if terms == nil || count == nil {
		return rewind.History{}
	}
	return znode.DecodeHistory(terms.data, count.stat.Version)
}

// create makes a znode and its ancestors, and leaves alone those that exist.
func (e *Ensemble) create(name string, data []byte) {
	if e.nodes[name] == nil {
		e.create(path.Dir(name), nil)
		_, _ = e.multi(0, &zk.CreateRequest{Path: name, Data: data}) // its parent exists, and it does not
	}
}

// CreateTopic writes a topic's znode, unless there is one.
func (e *Ensemble) CreateTopic(name string, id [16]byte, partitions []Assignment) {
	e.create(znode.TopicPath(name), znode.Topic{ID: id, Partitions: partitions}.Encode())
}

// DeleteTopic asks the controller to delete a topic.
func (e *Ensemble) DeleteTopic(name string) { e.create(znode.DeletionPath(name), nil) }

// ExpireSession ends the session that holds a broker's registration, and reports whether there was one.
func (e *Ensemble) ExpireSession(broker int32) bool {
	registration := e.nodes[znode.BrokerPath(broker)]
	for _, s := range e.sessions {
		if registration != nil && s.id == registration.stat.EphemeralOwner {
			e.expire(s)
			return true
		}
	}
	return false
}

// Evict removes a broker's ephemeral znodes as its peers would, and reports whether it had any. Its session lives on.
func (e *Ensemble) Evict(broker int32) bool {
	registration := e.nodes[znode.BrokerPath(broker)]
	if registration != nil {
		e.removeEphemerals(registration.stat.EphemeralOwner)
	}
	return registration != nil
}
