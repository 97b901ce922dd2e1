package consumergroup

import (
	"errors"
	"slices"
	"sync"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/coordinator"
	"github.com/klamm/klamm/coordinator/consumers"
	"github.com/klamm/klamm/coordinator/sched"
)

// maxRegistryWriters bounds the groups whose entries are being written at once.
const maxRegistryWriters = 6

var errNotServing = errors.New("the group is loading, or may have moved")

// registry keeps /consumers/<group>/ids and owners in step with the broker's groups. It writes in the
// background, so a rebalance never waits for it.
type registry struct {
	owner  *Coordinator
	znodes *consumers.Registry

	mu sync.Mutex
	// stale holds the groups whose entries need rewriting, and writing those that a writer is working
	// on.
	stale, writing map[string]bool
	writers        int
	closed         bool
}

func newRegistry(owner *Coordinator) *registry {
	r := &registry{owner: owner, stale: map[string]bool{}, writing: map[string]bool{}}
	r.znodes = owner.znodes.NewRegistry(r.changed)
	return r
}

// changed schedules a rewrite of a group's entries. If the group has moved they are removed, because a
// Java coordinator would not remove them. It never blocks.
func (r *registry) changed(group string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.stale[group] = true
	if r.writers < min(len(r.stale), maxRegistryWriters) && !r.closed {
		r.writers++
		r.owner.shards.Go(r.run)
	}
}

// close starts no more writers. The entries go when their sessions do.
func (r *registry) close() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.closed = true
}

func (r *registry) run() {
	c, failures := r.owner, 0
	for group, ok := r.next(); ok; group, ok = r.next() {
		err := r.write(group)
		retry := isAny(err, coordinator.ErrUnavailable, consumers.ErrNotLeader, errNotServing)
		if err != nil && c.shards.Context().Err() == nil && (!retry || failures%64 == 63) {
			c.sampled.Warn().Err(err).Str("group", group).Msg("cannot show all of a group's members in ZooKeeper")
		}
		if retry {
			sched.Sleep(c.shards.Context(), retryDelay(failures))
			failures++
		} else {
			failures = 0
		}
		r.done(group, retry)
	}
}

func (r *registry) write(group string) error {
	c := r.owner
	s := c.shards.Get(c.offsetsPartitionFor(group))
	if s == nil || s.ctx.Err() != nil {
		return r.znodes.Withdraw(c.shards.Context(), group)
	}
	if s.lockIfLoaded() != 0 {
		return errNotServing
	}
	var members []kmsg.DescribeGroupsResponseGroupMember
	var ownsPartitions bool
	if g := s.groups[group]; g != nil {
		members, ownsPartitions = g.state.Members(), g.state.ProtocolType() == consumerProtocol
	}
	registered := make([]consumers.Member, len(members))
	if g := s.consumerGroups[group]; g != nil {
		for _, m := range g.state.Members(c.options.Consumers.Catalog()) {
			registered = append(registered, consumers.Member(m))
		}
	}
	s.mu.Unlock()

	for i, m := range members {
		registered[i].ID = m.MemberID
		if ownsPartitions {
			registered[i].Topics, _ = subscribedTopics(m.ProtocolMetadata)
			registered[i].Owns = c.existing(assignedPartitions(m.MemberAssignment))
		}
	}
	return r.znodes.Register(c.shards.Context(), s.offsets.Lease(), group, registered)
}

// next returns a stale group for a writer. If there is none, the writer must exit.
func (r *registry) next() (group string, ok bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for group := range r.stale {
		if !r.writing[group] && !r.closed {
			delete(r.stale, group)
			r.writing[group] = true
			return group, true
		}
	}
	r.writers--
	return "", false
}

func (r *registry) done(group string, retry bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.writing, group)
	if retry {
		r.stale[group] = true
	}
}

// existing drops the partitions that do not exist, so that no client can fill
// ZooKeeper with made-up assignments.
func (c *Coordinator) existing(owned map[string][]int32) map[string][]int32 {
	for topic, partitions := range owned {
		count := c.options.Topics.PartitionCount(topic)
		owned[topic] = slices.DeleteFunc(partitions, func(p int32) bool { return p < 0 || p >= count })
		if len(owned[topic]) == 0 {
			delete(owned, topic)
		}
	}
	return owned
}
