package consumergroup

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/rs/zerolog"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/coordinator"
)

// withdrawTimeout bounds the removal of a finished term's entries, which the
// next term on this broker waits for.
const withdrawTimeout = 3 * time.Second

// registry keeps /consumers/<group>/ids and owners in step with a shard's
// groups. It works behind the rebalances, which never wait for it.
type registry struct {
	life    context.Context
	lease   *coordinator.Lease
	roster  func(group string) ([]coordinator.GroupMember, bool)
	logger  zerolog.Logger
	workers sync.WaitGroup

	mu      sync.Mutex
	stale   map[string]bool
	running bool
	// shown holds the groups that have entries, or may.
	shown map[string]bool
	// session closes when the entries written last are lost. unwatch stops waiting for that.
	session <-chan struct{}
	unwatch context.CancelFunc
}

func newRegistry(life context.Context, lease *coordinator.Lease, roster func(string) ([]coordinator.GroupMember, bool), logger zerolog.Logger) *registry {
	return &registry{
		life: life, lease: lease, roster: roster, logger: logger,
		stale: map[string]bool{}, shown: map[string]bool{}, unwatch: func() {},
	}
}

// changed has a group's entries rewritten soon. It never blocks.
func (r *registry) changed(group string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.markStale(group)
}

func (r *registry) markStale(group string) {
	r.stale[group] = true
	if !r.running && r.life.Err() == nil {
		r.running = true
		r.workers.Go(r.run)
	}
}

func (r *registry) run() {
	for failures := 0; ; {
		group, ok := r.next()
		if !ok {
			return
		}
		members, ok := r.roster(group)
		if !ok {
			continue
		}
		session, err := r.lease.Register(r.life, group, members)
		switch {
		case err == nil:
			failures = 0
			r.registered(group, len(members) > 0, session)
		case isAny(err, coordinator.ErrUnavailable, coordinator.ErrDeposed):
			r.changed(group)
			pause(r.life, failures)
			failures++
		default:
			r.logger.Warn().Err(err).Str("group", group).Msg("cannot show a group's members in ZooKeeper")
		}
	}
}

func (r *registry) next() (string, bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.life.Err() == nil {
		for group := range r.stale {
			delete(r.stale, group)
			r.shown[group] = true
			return group, true
		}
	}
	r.running = false
	return "", false
}

// registered arranges for the entries to be written again if their session ends.
func (r *registry) registered(group string, hasMembers bool, session <-chan struct{}) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !hasMembers {
		delete(r.shown, group)
	}
	if len(r.shown) == 0 {
		r.unwatch()
		r.session = nil
	} else if session != r.session {
		var watch context.Context
		r.session = session
		watch, r.unwatch = context.WithCancel(r.life)
		r.workers.Go(func() { r.watch(watch, session) })
	}
}

func (r *registry) watch(ctx context.Context, session <-chan struct{}) {
	select {
	case <-ctx.Done():
	case <-session:
		r.mu.Lock()
		defer r.mu.Unlock()
		for group := range r.shown {
			r.markStale(group)
		}
	}
}

// withdraw follows the end of the registry's life. The next coordinator may be
// a Kafka broker, which would leave the entries standing.
func (r *registry) withdraw(ctx context.Context) {
	r.workers.Wait()
	ctx, cancel := context.WithTimeout(ctx, withdrawTimeout)
	defer cancel()
	for group := range r.shown {
		if r.lease.Withdraw(ctx, group) != nil && ctx.Err() != nil {
			return // a klamm successor replaces what is left, and so does the session's end
		}
	}
}

// roster returns a group's members, unless the term is over.
func (s *shard) roster(id string) ([]coordinator.GroupMember, bool) {
	s.mu.Lock()
	var members []kmsg.DescribeGroupsResponseGroupMember
	var consumers bool
	if g := s.groups[id]; g != nil {
		members, consumers = g.core.Members(), g.core.ProtocolType() == consumerProtocol
	}
	resigned := s.resigned
	s.mu.Unlock()

	roster := make([]coordinator.GroupMember, len(members))
	for i, m := range members {
		if roster[i].ID = m.MemberID; !consumers {
			continue
		}
		roster[i].Topics, _ = subscribedTopics(m.ProtocolMetadata)
		roster[i].Owns = s.owner.existing(assignedPartitions(m.MemberAssignment))
	}
	return roster, !resigned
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
