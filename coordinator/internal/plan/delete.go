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
	case !p.config.DeleteTopics:
		p.warn("%s is removed and the topic kept, because delete.topic.enable is false", znode.DeletionPath(name))
		fallthrough
	case t == nil:
		p.step.Writes.RefusedDeletions = append(p.step.Writes.RefusedDeletions, name)
	default:
		t.deleting = true
		for _, r := range t.partitions {
			p.scheduleDeletion(r, r.Replicas)
			p.pendingFor(r).metadata = true
		}
	}
}

func (p *Planner) scheduleDeletion(r *partition, replicas []int32) {
	r.pendingDeletion = union(r.pendingDeletion, replicas)
	pending := p.pendingFor(r)
	pending.stopped = union(pending.stopped, replicas)
}

func (p *Planner) finishDeletion(t *topic) {
	unconfirmed := func(r *partition) bool { return overlaps(r.pendingDeletion, r.Replicas) }
	if t.deleting && p.topics[t.name] == t && !slices.ContainsFunc(t.partitions, unconfirmed) {
		p.removeTopic(t)
		p.step.Writes.DeletedTopics = append(p.step.Writes.DeletedTopics, t.name)
	}
}
