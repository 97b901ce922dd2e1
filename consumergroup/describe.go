package consumergroup

import (
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/consumergroup/internal/rebalance"
)

const (
	// stateDead is how DescribeGroups says that there is no such group.
	stateDead    = "Dead"
	typeClassic  = "classic"
	typeConsumer = "consumer"
	// notFoundVersion is the first DescribeGroups to give an error for a dead group (KIP-1043).
	notFoundVersion = 6
)

// DescribeGroups returns each group's state and members. It leaves the
// authorized operations unset.
func (c *Coordinator) DescribeGroups(ctx context.Context, req *kmsg.DescribeGroupsRequest) *kmsg.DescribeGroupsResponse {
	resp := &kmsg.DescribeGroupsResponse{Version: req.Version}
	for _, id := range req.Groups {
		described := c.describe(ctx, id)
		described.Group = id
		if described.State == stateDead && req.Version >= notFoundVersion {
			described.ErrorCode, described.ErrorMessage = kerr.GroupIDNotFound.Code, new("there is no classic group with this id")
		}
		resp.Groups = append(resp.Groups, described)
	}
	return resp
}

func (c *Coordinator) describe(ctx context.Context, id string) kmsg.DescribeGroupsResponseGroup {
	described := kmsg.NewDescribeGroupsResponseGroup()
	s, code := c.lockIfLoaded(id)
	if code != 0 {
		described.ErrorCode = code
		return described
	}
	if g := s.groups[id]; g != nil {
		defer s.mu.Unlock()
		return g.state.Describe()
	}
	if g := s.consumerGroups[id]; g != nil {
		defer s.mu.Unlock()
		if !c.consumerProtocolOn() { // ConsumerGroupDescribe is refused then
			return g.state.DescribeClassic(c.env(id))
		}
		described.State = stateDead
		return described
	}
	s.mu.Unlock()
	switch exists, code := s.hasOffsets(ctx, id); {
	case code != 0:
		described.ErrorCode = code
	case exists:
		described.State = rebalance.Empty.String()
	default:
		described.State = stateDead
	}
	return described
}

// hasOffsets also finds a group that exists in ZooKeeper alone.
func (s *shard) hasOffsets(ctx context.Context, id string) (bool, int16) {
	if s.offsets.Has(id) {
		return true, 0
	}
	found, err := s.offsets.FetchWithFallback(ctx, id, nil, false)
	return len(withOffsets(found)) > 0, storageCode(err)
}

// ListGroups returns the groups this broker coordinates, among them those that
// only have offsets in ZooKeeper.
func (c *Coordinator) ListGroups(ctx context.Context, req *kmsg.ListGroupsRequest) *kmsg.ListGroupsResponse {
	resp := &kmsg.ListGroupsResponse{Version: req.Version}
	listed, serving := map[string]kmsg.ListGroupsResponseGroup{}, map[int32]bool{}
	list := func(id, protocolType string, state rebalance.State) {
		listed[id] = kmsg.ListGroupsResponseGroup{Group: id, ProtocolType: protocolType, GroupState: state.String(), GroupType: typeClassic}
	}
	for _, s := range c.shards.All() {
		if code := s.lockIfLoaded(); code != 0 {
			if code == kerr.CoordinatorLoadInProgress.Code {
				resp.ErrorCode = code
			}
			continue
		}
		serving[s.leadership.Partition] = true
		for _, id := range s.offsets.Groups() {
			list(id, "", rebalance.Empty)
		}
		for id, g := range s.groups {
			if !c.hasMoved(id, s.leadership.Partition) {
				list(id, g.state.ProtocolType(), g.state.State())
			}
		}
		for id, g := range s.consumerGroups {
			if !c.hasMoved(id, s.leadership.Partition) {
				listed[id] = kmsg.ListGroupsResponseGroup{Group: id, ProtocolType: consumerProtocol, GroupState: g.state.State(), GroupType: typeConsumer}
			}
		}
		s.mu.Unlock()
	}
	if len(serving) > 0 {
		for _, id := range c.groupsInZooKeeper(ctx, func(id string) bool {
			_, known := listed[id]
			return !known && serving[c.offsetsPartitionFor(id)]
		}) {
			list(id, "", rebalance.Empty)
		}
	}
	for _, id := range slices.Sorted(maps.Keys(listed)) {
		if g := listed[id]; matchesFilter(req.StatesFilter, g.GroupState) && matchesFilter(req.TypesFilter, g.GroupType) {
			resp.Groups = append(resp.Groups, g)
		}
	}
	return resp
}

// groupsInZooKeeper returns nothing, rather than an error, while ZooKeeper is unavailable, so that
// ListGroups still returns the other groups.
func (c *Coordinator) groupsInZooKeeper(ctx context.Context, keep func(string) bool) []string {
	ctx, cancel := context.WithTimeout(ctx, c.options.Config.CommitTimeout)
	defer cancel()
	groups, err := c.znodes.Groups(ctx, keep)
	if err != nil {
		c.options.Logger.Warn().Err(err).Msg("listing groups without those known to ZooKeeper alone")
	}
	return groups
}

func matchesFilter(filter []string, value string) bool {
	return len(filter) == 0 || slices.ContainsFunc(filter, func(wanted string) bool {
		return strings.EqualFold(strings.TrimSpace(wanted), value)
	})
}
