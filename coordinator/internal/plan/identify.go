package plan

import (
	"maps"
	"slices"
	"time"

	"github.com/klamm/klamm/coordinator/internal/znode"
)

// unidentifiedTopic is a topic that waits for its id, with what has happened to it meanwhile.
type unidentifiedTopic struct {
	Topic
	brokersWithLostWrites []int32
	deleting, rewound     bool
}

func (t *unidentifiedTopic) replicas() (brokers []int32) {
	for _, a := range t.Partitions {
		brokers = union(brokers, a.Replicas)
	}
	return brokers
}

// deleteHandledLosses keeps a record of lost writes while a waiting topic has yet to act on it, so that the
// next controller finds it too.
func (p *Planner) deleteHandledLosses() {
	p.observedLosses = slices.DeleteFunc(p.observedLosses, func(loss LostWritesRecord) bool {
		for _, waiting := range p.unidentified {
			if slices.Contains(waiting.brokersWithLostWrites, loss.Broker) {
				return false
			}
		}
		p.step.Writes.HandledLosses = append(p.step.Writes.HandledLosses, loss)
		return true
	})
}

// deferUnidentified holds back a topic whose znode has no topic id (KIP-516), as when an old tool wrote
// it, until its replicas have reported theirs. With a new id every replica would set its log aside, and
// the topic would be served empty.
func (p *Planner) deferUnidentified(seen Topic) {
	if t := p.topics[seen.Name]; t != nil {
		p.dropVanishedTopic(t)
	}
	if p.unidentified[seen.Name] == nil {
		p.unidentified[seen.Name] = &unidentifiedTopic{}
		maps.DeleteFunc(p.inventories, func(_ int32, i *inventory) bool { return i.answered }) // they may be older than the logs
	}
	p.unidentified[seen.Name].Topic, p.unreadable[seen.Name] = seen, true
}

func (p *Planner) identifyTopics(now time.Time) {
	for _, name := range slices.Sorted(maps.Keys(p.unidentified)) {
		seen := p.unidentified[name]
		replicas := seen.replicas()
		logs := slices.DeleteFunc(p.reportedLogs(name), func(h reportedLog) bool { return !slices.Contains(replicas, h.broker) })
		awaited := filter(replicas, p.awaitsInventory)
		id := p.likeliestTopicID(name, [16]byte{})
		switch {
		case slices.ContainsFunc(awaited, func(id int32) bool { return p.brokers[id] != nil }):
			continue
		case slices.ContainsFunc(logs, func(h reportedLog) bool { return h.TopicID == id }) && id != [16]byte{}:
			p.warn("%s has no topic_id, and gets back the one in its replicas' logs", znode.TopicPath(name))
			seen.ID = id
		case len(logs) == 0 && len(awaited) > 0 && (len(seen.States) > 0 || len(awaited) == len(replicas)):
			p.warn("%s has no topic_id; the topic is offline until one of brokers %v reports its logs", znode.TopicPath(name), awaited)
			continue
		}
		p.identify(now, seen, len(logs) > 0)
	}
}

func (p *Planner) identify(now time.Time, seen *unidentifiedTopic, hasLogs bool) {
	delete(p.unidentified, seen.Name)
	delete(p.unreadable, seen.Name)
	changed := map[*partition]bool{}
	p.observeTopic(seen.Topic, changed)
	t := p.topics[seen.Name]
	p.writeAdoption(t, len(t.partitions))
	if seen.deleting {
		p.beginDeletion(seen.Name)
		return
	}
	ofThisStep := p.step.brokersWithLostWrites
	p.step.brokersWithLostWrites = seen.brokersWithLostWrites
	for _, part := range t.partitions {
		if seen.rewound || hasLogs && len(seen.States) == 0 { // nothing says which replica was in sync
			p.resetLeadership(now, part, false)
		}
		p.updateLeaderAndISR(part, updateOptions{bumpEpoch: changed[part]})
	}
	p.step.brokersWithLostWrites = ofThisStep
}
