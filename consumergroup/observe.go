package consumergroup

import (
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/consumergroup/internal/reconcile"
	"github.com/klamm/klamm/log"
)

const (
	// keptRebalances is how many of each group's rebalances a shard remembers.
	keptRebalances = 10
	// maxRebalanceText bounds what a client has a say in.
	maxRebalanceText = 256
)

// Rebalance is one rebalance of a group of either protocol.
type Rebalance struct {
	Began time.Time
	// Seconds is how long it took. It is -1 under the consumer protocol, where each member moves by itself.
	Seconds float64
	// Generation is the group's epoch under the consumer protocol.
	Generation int32
	Reason     string
	// ClientReason is the one that the member sent, if any (KIP-800).
	ClientReason, Member, Host string
}

// rememberRebalance needs the shard's lock.
func (s *shard) rememberRebalance(group string, r Rebalance) {
	for _, text := range []*string{&r.ClientReason, &r.Member} {
		*text = strings.Clone((*text)[:min(len(*text), maxRebalanceText)])
	}
	if s.rebalances == nil {
		s.rebalances = map[string][]Rebalance{}
	}
	earlier := s.rebalances[group]
	if len(earlier) == keptRebalances {
		earlier = slices.Delete(earlier, 0, 1)
	}
	s.rebalances[group] = append(earlier, r)
}

// Rebalances returns a group's last rebalances since this broker became its coordinator, the oldest first. It
// reports false if this broker is not that.
func (c *Coordinator) Rebalances(group string) ([]Rebalance, bool) {
	s, code := c.lockIfLoaded(group)
	if code != 0 {
		return nil, false
	}
	defer s.mu.Unlock()
	return slices.Clone(s.rebalances[group]), true
}

// Journalled visits each partition of a commit with the offset that the journal holds, or -1, and the commit's.
// It never waits. It reports false if the journal does not tell the group's offsets. visit must not call back.
func (c *Coordinator) Journalled(req *kmsg.OffsetCommitRequest, visit func(id log.TopicPartition, old, next int64)) (known bool) {
	s, code := c.lockIfLoaded(req.Group)
	if code != 0 {
		return false
	}
	s.mu.Unlock()
	s.offsets.Inspect(func(state *reconcile.State) {
		if known = state.KnowsAllOffsets(req.Group); !known {
			return
		}
		for _, topic := range req.Topics {
			for _, p := range topic.Partitions {
				id := log.TopicPartition{Topic: topic.Topic, Partition: p.Partition}
				visit(id, state.Offset(req.Group, id), p.Offset)
			}
		}
	})
	return known
}
