package plan

import (
	"maps"
	"slices"

	"github.com/klamm/klamm/coordinator/internal/znode"
	"github.com/klamm/klamm/coordinator/rewind"
)

const offsetsTopic = "__consumer_offsets"

// KeptTopic is a topic whose deletion begins, and whose replicas are told to keep their logs for a while.
// The caller adds its config and the times.
type KeptTopic struct {
	ID znode.TopicID
	znode.Deleted
}

// MissedDeletion is a deletion that has finished without a broker that holds replicas.
type MissedDeletion struct {
	Broker int32
	Topic  string
	ID     znode.TopicID
}

// beginDeletion hides a topic and tells its replicas to delete their logs. Its znodes stay until
// finishDeletion, so that the name cannot be reused over old data.
func (p *Planner) beginDeletion(name string) {
	t := p.topics[name]
	switch {
	case t != nil && t.deleting:
	case p.unidentified[name] != nil && p.config.DeleteTopics:
		p.unidentified[name].deleting = true
	case !p.config.DeleteTopics:
		p.warn("%s is removed and the topic kept, because delete.topic.enable is false", znode.DeletionPath(name))
		fallthrough
	case t == nil:
		p.step.Writes.RefusedDeletions = append(p.step.Writes.RefusedDeletions, name)
	default:
		t.deleting = true
		for _, part := range t.partitions {
			p.scheduleDeletion(part, part.Replicas)
			p.pendingFor(part).metadata = true
		}
		if p.keeps(t) {
			p.step.Writes.Kept = append(p.step.Writes.Kept, p.describeKept(t))
		}
	}
}

// keeps reports whether a topic can be brought back after its deletion. Only an id tells its logs from a later topic's.
func (p *Planner) keeps(t *topic) bool {
	return p.config.KeepsDeleted && p.hasTopicIDs() && t.id != [16]byte{} && !rewind.IsInternal(t.name)
}

func (p *Planner) describeKept(t *topic) KeptTopic {
	kept := KeptTopic{t.id, znode.Deleted{Topic: t.name, ControllerEpoch: p.config.ControllerEpoch}}
	for _, part := range t.partitions {
		// A reassignment is cancelled, unless only the new replicas are in sync.
		replicas := difference(part.Replicas, part.Adding)
		if !overlaps(replicas, part.state.ISR) {
			replicas = part.Replicas
		}
		kept.Replicas, kept.ISR = append(kept.Replicas, replicas), append(kept.ISR, intersection(part.state.ISR, replicas))
		kept.LeaderEpoch, kept.Unclean = max(kept.LeaderEpoch, part.state.LeaderEpoch), kept.Unclean || part.state.UncleanEpoch > 0
	}
	return kept
}

func (p *Planner) scheduleDeletion(part *partition, replicas []int32) {
	part.pendingDeletion = union(part.pendingDeletion, replicas)
	pending := p.pendingFor(part)
	pending.stopped = union(pending.stopped, replicas)
}

// finishDeletion frees a topic's name once every replica has confirmed. Kafka waits however long one of
// them is away. Where each broker reads its missed deletions, those that are down are not waited for.
func (p *Planner) finishDeletion(t *topic) {
	if !t.deleting || p.topics[t.name] != t {
		return
	}
	var absent []int32
	mayLeaveOut := p.mayFinishWithoutAbsent(t)
	for _, part := range t.partitions {
		for _, id := range part.pendingDeletion {
			if mayLeaveOut && p.brokers[id] == nil {
				absent = union(absent, []int32{id})
			} else if slices.Contains(part.Replicas, id) {
				return
			}
		}
	}
	for _, id := range absent {
		p.step.Writes.Missed = append(p.step.Writes.Missed, MissedDeletion{id, t.name, t.id})
	}
	p.removeTopic(t)
	p.step.deleted = append(p.step.deleted, t)
	p.step.Writes.DeletedTopics = append(p.step.Writes.DeletedTopics, t.name)
}

// mayFinishWithoutAbsent is false while some groups have no coordinator, which must hear of the deletion to drop their offsets.
func (p *Planner) mayFinishWithoutAbsent(t *topic) bool {
	if !p.keeps(t) || p.config.AllReadMissedDeletions == nil || !p.config.AllReadMissedDeletions() {
		return false
	}
	offsets := p.topics[offsetsTopic]
	return offsets == nil || !slices.ContainsFunc(offsets.partitions, func(part *partition) bool { return part.state.Leader == znode.NoLeader })
}

// finishDeletions looks at the deletions that have just begun, and at all of them if brokers have come or gone.
func (p *Planner) finishDeletions(begun []string, brokersChanged bool) {
	if brokersChanged {
		begun = slices.Collect(maps.Keys(p.topics))
	}
	for _, name := range slices.Sorted(slices.Values(begun)) {
		if t := p.topics[name]; t != nil {
			p.finishDeletion(t)
		}
	}
}
