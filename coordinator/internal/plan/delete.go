package plan

import (
	"slices"

	"github.com/klamm/klamm/coordinator/internal/znode"
)

// beginDeletion hides a topic and tells its replicas to delete their logs. Its
// znodes stay until all have confirmed, however long one of them is away, so
// that the name cannot be reused over old data.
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
	}
}

func (p *Planner) scheduleDeletion(part *partition, replicas []int32) {
	part.pendingDeletion = union(part.pendingDeletion, replicas)
	pending := p.pendingFor(part)
	pending.stopped = union(pending.stopped, replicas)
}

func (p *Planner) finishDeletion(t *topic) {
	unconfirmed := func(part *partition) bool { return overlaps(part.pendingDeletion, part.Replicas) }
	if t.deleting && p.topics[t.name] == t && !slices.ContainsFunc(t.partitions, unconfirmed) {
		p.removeTopic(t)
		p.step.Writes.DeletedTopics = append(p.step.Writes.DeletedTopics, t.name)
	}
}
