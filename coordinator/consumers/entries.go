package consumers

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

// memberRecord is the content of ids/<member>.
type memberRecord struct {
	Version      int            `json:"version"`
	Subscription map[string]int `json:"subscription"`
	Pattern      string         `json:"pattern"`
	Timestamp    string         `json:"timestamp"`
	// Klamm distinguishes a broker's entries from those of a ZooKeeper-era consumer.
	Klamm bool `json:"klamm"`
}

// decodeMember returns the zero record for content it cannot read.
func decodeMember(node session.Node) memberRecord {
	var record memberRecord
	if json.Unmarshal(node.Data, &record) != nil {
		return memberRecord{}
	}
	return record
}

// entries is a group's ids and owners as they stand in ZooKeeper.
type entries struct {
	group string
	// version is that of the ids znode, or -1. Every change sets that znode by
	// version, so two brokers never act on the same reading.
	version     int32
	ids, owners map[string]session.Node // by path
	topics      []string                // the paths of the folders under owners
	// own holds the ids of this broker's sessions, and brokers those of klamm sessions whose entries
	// it may replace.
	own, brokers map[int64]bool
}

// readEntries reads the list of klamm's sessions before the owners. In the other order a session could
// end in between, and its owners would look like a ZooKeeper-era consumer's.
func readEntries(ctx context.Context, s *session.Session, group string) (*entries, error) {
	e := &entries{group: group, version: -1, owners: map[string]session.Node{}, brokers: map[int64]bool{}}
	stat, err := s.Stat(ctx, idsPath(group))
	if err == nil {
		e.version = stat.Version
	} else if !errors.Is(err, session.ErrNoNode) {
		return nil, err
	}
	sessions, err := s.ChildrenIfAny(ctx, groupSessionsPath)
	if err != nil {
		return nil, err
	}
	for _, name := range sessions {
		if id, err := strconv.ParseUint(name, 0, 64); err == nil && id != 0 {
			e.brokers[int64(id)] = true
		}
	}
	if e.ids, err = s.GetChildren(ctx, idsPath(group)); err != nil {
		return nil, err
	}
	for _, node := range e.ids {
		// A broker of format 1 keeps its entries in the session of its registration.
		if decodeMember(node).Klamm && node.Stat.EphemeralOwner != 0 {
			e.brokers[node.Stat.EphemeralOwner] = true
		}
	}
	topics, err := s.ChildrenIfAny(ctx, ownersPath(group))
	for _, topic := range topics {
		folder := ownersPath(group) + "/" + topic
		owners, err := s.GetChildren(ctx, folder)
		if err != nil {
			return nil, err
		}
		e.topics = append(e.topics, folder)
		maps.Copy(e.owners, owners)
	}
	return e, err
}

// usage is what the entries cost, by the id of their session.
func (e *entries) usage(s *session.Session) map[int64]usage {
	held := map[int64]usage{}
	for _, nodes := range []map[string]session.Node{e.ids, e.owners} {
		for at, node := range nodes {
			owner := node.Stat.EphemeralOwner
			held[owner] = held[owner].plus(usageOf(s, at, node.Data))
		}
	}
	return held
}

// applied updates the entries after a successful multi in that session.
func (e *entries) applied(ops []session.Op, sessionID int64) {
	ids := idsPath(e.group)
	for _, op := range ops {
		nodes := e.owners
		if path.Dir(op.Path) == ids {
			nodes = e.ids
		}
		if op.Creates() {
			nodes[op.Path] = session.Node{Exists: true, Data: op.Data(), Stat: session.Stat{EphemeralOwner: sessionID}}
		} else {
			delete(nodes, op.Path)
		}
	}
}

// wanted encodes members as znodes, by path. full is set if some had to be left out.
func (e *entries) wanted(members []Member) (ids, owners map[string][]byte, full error) {
	ids, owners = map[string][]byte{}, map[string][]byte{}
	now, listBytes := strconv.FormatInt(time.Now().UnixMilli(), 10), 0
	for _, m := range members {
		name, streams := escapeNodeName(m.ID), map[string]int{}
		for _, topic := range m.Topics {
			streams[topic] = 1
		}
		data, _ := json.Marshal(memberRecord{Version: 1, Subscription: streams, Pattern: "static", Timestamp: now, Klamm: true})
		if len(data) > session.BatchBytes {
			full = fmt.Errorf("%w: the subscription of %s takes over %d bytes", ErrRegistryFull, name, session.BatchBytes)
			continue
		}
		listBytes += session.ChildBytes(name)
		if listBytes > session.MaxChildListBytes {
			return ids, owners, fmt.Errorf("%w: the members' names take over %d bytes", ErrRegistryFull, session.MaxChildListBytes)
		}
		ids[idsPath(e.group)+"/"+name] = data
		for topic, partitions := range m.Owns {
			folder := ownersPath(e.group) + "/" + escapeNodeName(topic)
			for _, partition := range partitions {
				owners[numberedPath(folder, partition)] = []byte(name + "-0")
			}
		}
	}
	return ids, owners, full
}

// changes returns the operations that make the entries show members, and the parents that must exist.
// Ids are created first and deleted last, because a broker of format 1 uses them to tell who created
// the owners.
func (e *entries) changes(members []Member) (ops []session.Op, parents []string, full error) {
	ids, owners, full := e.wanted(members)
	// keepOrDelete keeps a znode that is right, or not ours to change, and deletes any other.
	keepOrDelete := func(wanted map[string][]byte, at string, node session.Node, right bool) {
		owner := node.Stat.EphemeralOwner
		if keep := e.own[owner] && right || !e.own[owner] && !e.brokers[owner]; keep {
			delete(wanted, at)
		} else {
			ops = append(ops, session.Delete(at, session.AnyVersion))
		}
	}
	for at, node := range e.owners {
		keepOrDelete(owners, at, node, string(owners[at]) == string(node.Data))
	}
	for at, node := range e.ids {
		wanted := decodeMember(session.Node{Data: ids[at]})
		keepOrDelete(ids, at, node, wanted.Klamm && maps.Equal(wanted.Subscription, decodeMember(node).Subscription))
	}

	for at, data := range ids {
		ops = append(ops, session.CreateEphemeral(at, data))
	}
	folders := map[string]bool{}
	for at, data := range owners {
		ops = append(ops, session.CreateEphemeral(at, data))
		folders[path.Dir(at)] = true
	}
	for _, folder := range e.topics {
		delete(folders, folder)
	}
	if e.version < 0 {
		folders[idsPath(e.group)] = true
	}
	return ops, slices.Collect(maps.Keys(folders)), full
}

// prune removes the folders that members do not need, if they are empty.
func (e *entries) prune(ctx context.Context, s *session.Session, members []Member) {
	needed := map[string]bool{}
	for _, m := range members {
		for topic := range m.Owns {
			needed[escapeNodeName(topic)] = true
		}
	}
	for _, node := range e.ids {
		if !decodeMember(node).Klamm {
			return // a ZooKeeper-era consumer needs the folders
		}
	}
	for _, folder := range e.topics {
		if !needed[path.Base(folder)] {
			removeIfEmpty(ctx, s, folder)
		}
	}
	if len(members) == 0 && len(e.ids) == 0 && removeIfEmpty(ctx, s, idsPath(e.group)) && removeIfEmpty(ctx, s, ownersPath(e.group)) {
		removeIfEmpty(ctx, s, GroupPath(e.group))
	}
}
