package plan

import (
	"maps"
	"slices"
	"time"

	"github.com/klamm/klamm/coordinator/internal/znode"
)

// maxAdoptedPartitions is more partitions than a topic's znode can hold.
const maxAdoptedPartitions = 100_000

// adoptTopics recreates the topics and partitions that brokers have logs for and that ZooKeeper has lost.
func (p *Planner) adoptTopics(now time.Time) {
	names := map[string]bool{}
	for _, i := range p.inventories {
		for name := range i.logs {
			names[name] = true
		}
	}
	for _, name := range slices.Sorted(maps.Keys(names)) {
		t := p.topics[name]
		switch {
		case p.unreadable[name], znode.CheckTopicName(name) != nil, t != nil && (t.deleting || p.writeDenied(t, znode.WholeTopic)):
		case t == nil:
			p.adoptTopic(now, name)
		case p.competingTopicID(t) == nil:
			had := len(t.partitions)
			p.adoptPartitions(now, t)
			if len(t.partitions) > had {
				p.writeAdoption(t, had)
			}
		case !slices.ContainsFunc(t.partitions, func(part *partition) bool {
			return part.hasState && slices.ContainsFunc(part.Replicas, p.awaitsInventory)
		}):
			p.replaceTopic(now, t)
		}
	}
}

// likeliestTopicID chooses among the topic ids in the reported logs of one topic name, or returns zero.
// It prefers a non-empty log on a broker that is ahead of ZooKeeper, then ZooKeeper's id, then any.
func (p *Planner) likeliestTopicID(name string, known [16]byte) (id [16]byte) {
	best := 0
	for _, h := range p.reportedLogs(name) {
		rank := 1
		if h.End > 0 && slices.Contains(p.rewind.Ahead, h.broker) {
			rank += 2
		}
		if h.TopicID == known {
			rank++
		}
		sameID := p.topicsByID[h.TopicID]
		if rank > best && h.TopicID != [16]byte{} && h.Partition < maxAdoptedPartitions && (sameID == nil || sameID.name == name) {
			id, best = h.TopicID, rank
		}
	}
	return id
}

// awaitsElection reports whether no partition of a topic has served since the rewind.
func (*Planner) awaitsElection(t *topic) bool {
	return !slices.ContainsFunc(t.partitions, func(part *partition) bool { return part.unreadable || part.hasState && !part.state.Restored })
}

// competingTopicID returns the id of another topic with the same name that should replace t, or nil.
// Only a topic that has had no leader since the rewind can be replaced.
func (p *Planner) competingTopicID(t *topic) *[16]byte {
	if p.rewind.Generation == 0 || len(p.inventories) == 0 || t.id == [16]byte{} {
		return nil
	}
	id, known := p.step.competingIDs[t]
	if !known {
		id = t.id
		if p.awaitsElection(t) {
			id = p.likeliestTopicID(t.name, t.id)
		}
		if p.step.competingIDs == nil {
			p.step.competingIDs = map[*topic][16]byte{}
		}
		p.step.competingIDs[t] = id
	}
	if id == t.id || id == [16]byte{} {
		return nil
	}
	return &id
}

func (p *Planner) adoptTopic(now time.Time, name string) {
	t, id := &topic{name: name, version: NoVersion}, p.likeliestTopicID(name, [16]byte{})
	if id == [16]byte{} && (p.hasTopicIDs() || len(p.brokersByPartition(t)) == 0) {
		return
	}
	p.warn("ZooKeeper has forgotten the topic %s. It is brought back with no retention or compaction; give it its settings and ACLs again", name)
	p.topics[name] = t
	p.setTopicID(t, id)
	p.disableCleanup(name)
	p.adoptPartitions(now, t)
	p.writeAdoption(t, 0)
}

// replaceTopic switches to the newer topic id, when ZooKeeper was rewound to before a topic was deleted
// and recreated.
func (p *Planner) replaceTopic(now time.Time, t *topic) {
	p.warn("ZooKeeper holds an earlier topic named %s than the logs. The later one is brought back with no retention or compaction; give it its settings again", t.name)
	id, had := *p.competingTopicID(t), len(t.partitions)
	p.setTopicID(t, id)
	p.disableCleanup(t.name)
	held := p.brokersByPartition(t)
	for _, part := range t.partitions[min(had, len(held)):] {
		t.bytes -= part.EncodedBytes(part.index)
		part.pending = pendingUpdates{}
	}
	t.partitions = t.partitions[:min(had, len(held))]
	for _, part := range t.partitions {
		if brokers := held[part.index]; brokers != nil {
			part.setAssignment(rotatedAssignment(brokers, part.index))
		}
		p.resetLeadership(now, part, true)
	}
	p.adoptPartitions(now, t)
	p.writeAdoption(t, had)
}

// brokersByPartition returns the brokers that hold each partition, up to the last that any does.
func (p *Planner) brokersByPartition(t *topic) (held [][]int32) {
	for _, h := range p.reportedLogs(t.name) {
		if h.belongsTo(t.id) && h.Partition >= 0 && h.Partition < maxAdoptedPartitions {
			held = append(held, make([][]int32, int(h.Partition)+1-len(held))...)
			held[h.Partition] = append(held[h.Partition], h.broker)
		}
	}
	return held
}

// rotatedAssignment rotates the brokers, so that each is the preferred leader of some partitions.
func rotatedAssignment(brokers []int32, index int32) znode.Assignment {
	turn := int(index) % len(brokers)
	return znode.Assignment{Replicas: slices.Concat(brokers[turn:], brokers[:turn])}
}

// adoptPartitions adds the partitions that have logs but are not in the assignment.
func (p *Planner) adoptPartitions(now time.Time, t *topic) {
	held := p.brokersByPartition(t)
	for len(t.partitions) < len(held) {
		part := &partition{topic: t, index: int32(len(t.partitions))}
		brokers := held[part.index]
		if brokers == nil { // whoever holds it has yet to answer
			brokers = held[len(held)-1]
		}
		part.setAssignment(rotatedAssignment(brokers, part.index))
		t.partitions = append(t.partitions, part)
	}
	if slices.ContainsFunc(t.partitions[:len(held)], func(part *partition) bool { return !part.hasState }) {
		for _, part := range t.partitions {
			if !part.hasState {
				p.resetLeadership(now, part, true)
			}
		}
	}
}

func (p *Planner) writeAdoption(t *topic, had int) {
	p.step.Writes.Adopted = append(p.step.Writes.Adopted, Adoption{t.toZnode(), max(0, had-len(t.partitions))})
	t.version++
}
