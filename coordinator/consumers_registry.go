package coordinator

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strconv"
	"time"

	"github.com/klamm/klamm/coordinator/internal/session"
)

// GroupMember is one member as the registry under /consumers/<group> shows it.
type GroupMember struct {
	ID     string
	Topics []string
	// Owns lists its partitions by topic.
	Owns map[string][]int32
}

// memberRecord is the content of ids/<member>.
type memberRecord struct {
	Version      int            `json:"version"`
	Subscription map[string]int `json:"subscription"`
	Pattern      string         `json:"pattern"`
	Timestamp    string         `json:"timestamp"`
	// Klamm tells a broker's entries from a ZooKeeper-era consumer's own.
	Klamm bool `json:"klamm"`
}

// registry is a group's ids and owners as they stand in ZooKeeper.
type registry struct {
	// version is that of the ids znode, or -1. Every change sets that znode by
	// version, so two brokers never act on the same reading.
	version     int32
	ids, owners map[string]session.Node // by path
	topics      []string                // the paths of the folders under owners
	// brokers holds the sessions of the klamm brokers that have entries.
	brokers map[int64]bool
}

// Register makes a group's ids and owners show these members. It replaces what
// other klamm brokers left and never touches a ZooKeeper-era consumer's znodes.
// The entries are ephemeral: register again once lost is closed.
func (l *Lease) Register(ctx context.Context, group string, members []GroupMember) (lost <-chan struct{}, err error) {
	return l.reconcile(ctx, group, members, true)
}

// Withdraw removes this broker's entries for a group, also after its term.
func (l *Lease) Withdraw(ctx context.Context, group string) error {
	_, err := l.reconcile(ctx, group, nil, false)
	return err
}

// HasOwnMembers reports whether ZooKeeper-era consumers are registered in a group.
func (c *Consumers) HasOwnMembers(ctx context.Context, group string) (found bool, err error) {
	err = c.read(ctx, func(s *session.Session) error {
		ids, err := readChildren(ctx, s, idsPath(group))
		for _, node := range ids {
			found = found || !decodeMember(node).Klamm
		}
		return err
	})
	return found, err
}

func (l *Lease) reconcile(ctx context.Context, group string, members []GroupMember, leading bool) (<-chan struct{}, error) {
	for conflicts := 0; ; {
		var s *session.Session
		var r registry
		err := l.consumers.read(ctx, func(current *session.Session) (err error) {
			s = current
			r, err = readRegistry(ctx, s, group)
			return err
		})
		if err != nil {
			return nil, err
		}
		if !leading {
			clear(r.brokers)
		}
		r.brokers[s.ID()] = true
		changes, parents := r.changes(group, members, s.ID())
		if len(changes) == 0 {
			r.prune(ctx, s, group, members)
			return s.Done(), nil
		}
		if len(parents) > 0 {
			if err := s.EnsurePaths(ctx, parents...); err != nil {
				return nil, err
			}
		}
		ops := []session.Op{session.Set(idsPath(group), nil, max(r.version, 0))}
		if leading {
			ops = append(ops, l.fence())
		}
		for bytes := 0; len(changes) > 0 && len(ops) < maxMultiOps && bytes < session.BatchBytes; changes = changes[1:] {
			ops, bytes = append(ops, changes[0]), bytes+s.Size(changes[0])
		}
		err = l.consumers.writes.apply(ctx, s, nil, ops)
		switch {
		case err == nil && len(changes) == 0:
			r.prune(ctx, s, group, members)
			return s.Done(), nil
		case err == nil:
			continue
		case !errors.Is(err, session.ErrBadVersion) && !errors.Is(err, session.ErrNoNode) && !errors.Is(err, session.ErrNodeExists):
			return nil, err
		}
		if conflicts++; conflicts > maxConflicts {
			return nil, fmt.Errorf("%w: too many conflicts, the last being %w", ErrUnavailable, err)
		}
		if leading {
			if err := l.confirm(ctx, s); err != nil {
				return nil, err
			}
		}
	}
}

func readRegistry(ctx context.Context, s *session.Session, group string) (registry, error) {
	r := registry{version: -1, owners: map[string]session.Node{}, brokers: map[int64]bool{}}
	stat, err := s.Stat(ctx, idsPath(group))
	if err == nil {
		r.version = stat.Version
	} else if !errors.Is(err, session.ErrNoNode) {
		return r, err
	}
	if r.ids, err = readChildren(ctx, s, idsPath(group)); err != nil {
		return r, err
	}
	for _, node := range r.ids {
		if decodeMember(node).Klamm && node.Stat.EphemeralOwner != 0 {
			r.brokers[node.Stat.EphemeralOwner] = true
		}
	}
	topics, err := childrenIfAny(ctx, s, ownersPath(group))
	for _, topic := range topics {
		folder := ownersPath(group) + "/" + topic
		owners, err := readChildren(ctx, s, folder)
		if err != nil {
			return r, err
		}
		r.topics = append(r.topics, folder)
		maps.Copy(r.owners, owners)
	}
	return r, err
}

func readChildren(ctx context.Context, s *session.Session, parent string) (map[string]session.Node, error) {
	paths, err := childrenIfAny(ctx, s, parent)
	if err != nil {
		return nil, err
	}
	for i, name := range paths {
		paths[i] = parent + "/" + name
	}
	nodes, err := s.GetAll(ctx, paths)
	found := make(map[string]session.Node, len(nodes))
	for i, node := range nodes {
		if node.Exists {
			found[paths[i]] = node
		}
	}
	return found, err
}

// decodeMember returns the zero record for content it cannot read.
func decodeMember(node session.Node) memberRecord {
	var record memberRecord
	if json.Unmarshal(node.Data, &record) != nil {
		return memberRecord{}
	}
	return record
}

// changes returns the operations that lead to members, and the parents they
// need. A broker's owners are recognised by its ids, so those go last and come first.
func (r registry) changes(group string, members []GroupMember, self int64) (ops []session.Op, parents []string) {
	subscriptions, owners := map[string]map[string]int{}, map[string]string{}
	for _, m := range members {
		name, streams := escapeNodeName(m.ID), map[string]int{}
		for _, topic := range m.Topics {
			streams[topic] = 1
		}
		subscriptions[idsPath(group)+"/"+name] = streams
		for topic, partitions := range m.Owns {
			for _, partition := range partitions {
				owners[numberedPath(ownersPath(group)+"/"+escapeNodeName(topic), partition)] = name + "-0"
			}
		}
	}
	// settle strikes a znode off the wanted ones if it is right, or not ours to change.
	settle := func(at string, node session.Node, right bool) (settled bool) {
		if owner := node.Stat.EphemeralOwner; !r.brokers[owner] || (owner == self && right) {
			return true
		}
		ops = append(ops, session.Delete(at, session.AnyVersion))
		return false
	}
	for at, node := range r.owners {
		if settle(at, node, owners[at] == string(node.Data)) {
			delete(owners, at)
		}
	}
	for at, node := range r.ids {
		streams, wanted := subscriptions[at]
		if settle(at, node, wanted && maps.Equal(streams, decodeMember(node).Subscription)) {
			delete(subscriptions, at)
		}
	}

	now := strconv.FormatInt(time.Now().UnixMilli(), 10)
	for at, streams := range subscriptions {
		data, _ := json.Marshal(memberRecord{Version: 1, Subscription: streams, Pattern: "static", Timestamp: now, Klamm: true})
		ops = append(ops, session.CreateEphemeral(at, data))
	}
	folders := map[string]bool{}
	for at, owner := range owners {
		ops = append(ops, session.CreateEphemeral(at, []byte(owner)))
		folders[path.Dir(at)] = true
	}
	for _, folder := range r.topics {
		delete(folders, folder)
	}
	if r.version < 0 {
		folders[idsPath(group)] = true
	}
	return ops, slices.Collect(maps.Keys(folders))
}

// prune removes the folders that members do not need, if they are empty.
func (r registry) prune(ctx context.Context, s *session.Session, group string, members []GroupMember) {
	needed := map[string]bool{}
	for _, m := range members {
		for topic := range m.Owns {
			needed[escapeNodeName(topic)] = true
		}
	}
	for _, node := range r.ids {
		if !decodeMember(node).Klamm {
			return // a ZooKeeper-era consumer counts on them
		}
	}
	for _, folder := range r.topics {
		if !needed[path.Base(folder)] {
			removeIfEmpty(ctx, s, folder)
		}
	}
	if len(members) == 0 && removeIfEmpty(ctx, s, idsPath(group)) && removeIfEmpty(ctx, s, ownersPath(group)) {
		removeIfEmpty(ctx, s, groupPath(group))
	}
}
