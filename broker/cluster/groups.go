package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/coordinator/sched"

	"github.com/klamm/klamm/broker/status"
)

// GroupNames lists the groups that those brokers coordinate. With an error it still returns those it found.
func GroupNames(ctx context.Context, client *kgo.Client, brokers []int32) (names []string, err error) {
	listed, failures := AskEach(client, brokers, func(_ int32, broker kmsg.Requestor) (*kmsg.ListGroupsResponse, error) {
		response, err := kmsg.NewPtrListGroupsRequest().RequestWith(ctx, broker)
		// A new coordinator loads its groups in a moment.
		for tries := 0; err == nil && response.ErrorCode == kerr.CoordinatorLoadInProgress.Code && tries < 20 && sched.Sleep(ctx, 100*time.Millisecond); tries++ {
			response, err = kmsg.NewPtrListGroupsRequest().RequestWith(ctx, broker)
		}
		if err != nil {
			return nil, err
		}
		return response, kerr.ErrorForCode(response.ErrorCode)
	})
	for _, id := range brokers {
		if failures[id] != nil {
			err = fmt.Errorf("broker %d does not list its groups: %w", id, failures[id])
			continue
		}
		for _, g := range listed[id].Groups {
			names = append(names, g.Group)
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(names))), err
}

// ReadGroups describes those groups. One that cannot be read has a Problem.
func ReadGroups(ctx context.Context, client *kgo.Client, names []string) []status.Group {
	groups := []status.Group{}
	if len(names) == 0 {
		return groups
	}
	described, err := kadm.NewClient(client).DescribeGroups(ctx, names...)
	notClassic := map[string]int{}
	for i, name := range names {
		d, found := described[name]
		g := status.Group{
			Name: name, State: d.State, Coordinator: d.Coordinator.NodeID, Type: d.ProtocolType, Protocol: status.Classic, Assignor: d.Protocol,
			Members: []status.Member{}, Lag: status.Unknown, LagSeconds: status.Unknown, Partitions: []status.Progress{},
		}
		if errors.Is(d.Err, kerr.GroupIDNotFound) { // only a broker that has the consumer protocol says so
			notClassic[name] = i
		} else if !found || d.Err != nil {
			g.Coordinator, g.Problem = -1, cmp.Or(d.Err, err, errors.New("its coordinator did not answer")).Error()
		}
		for _, m := range d.Members {
			g.Members = append(g.Members, memberOf(m))
		}
		groups = append(groups, g)
	}
	if len(notClassic) > 0 {
		readConsumerGroups(ctx, client, groups, notClassic)
	}
	return groups
}

// readConsumerGroups fills in those of the dead groups that turn out to use the consumer protocol
// (KIP-848). dead holds their indexes by name.
func readConsumerGroups(ctx context.Context, client *kgo.Client, groups []status.Group, dead map[string]int) {
	request := &kmsg.ConsumerGroupDescribeRequest{Groups: slices.Sorted(maps.Keys(dead))}
	failures := map[string]error{}
	unanswered := errors.New("its coordinator did not answer")
	for _, shard := range client.RequestSharded(ctx, request) {
		if shard.Err != nil {
			unanswered = shard.Err
			continue
		}
		for _, d := range shard.Resp.(*kmsg.ConsumerGroupDescribeResponse).Groups {
			i, asked := dead[d.Group]
			failures[d.Group] = nil
			switch {
			case !asked, d.ErrorCode == kerr.GroupIDNotFound.Code, d.ErrorCode == kerr.UnsupportedVersion.Code:
			case d.ErrorCode == 0:
				groups[i].SetConsumerGroup(d, strings.Clone)
			default:
				failures[d.Group] = kerr.ErrorForCode(d.ErrorCode)
			}
		}
	}
	for name, i := range dead {
		err, answered := failures[name]
		if !answered {
			err = unanswered
		}
		if err != nil {
			groups[i].State, groups[i].Coordinator, groups[i].Problem = "", -1, err.Error()
		}
	}
}

func memberOf(m kadm.DescribedGroupMember) status.Member {
	assignment, _ := m.Assigned.AsConsumer() // nil for other protocols
	return status.Member{ID: m.MemberID, Instance: Text(m.InstanceID), Client: m.ClientID, Host: m.ClientHost, Assigned: status.Assigned(assignment)}
}

// AddLag fills in the groups' committed offsets and lag. It asks only the leaders of those partitions.
func AddLag(ctx context.Context, client *kgo.Client, partitions []Partition, groups []status.Group) {
	var names []string
	for _, g := range groups {
		if g.Problem == "" {
			names = append(names, g.Name)
		}
	}
	fetched := kadm.NewClient(client).FetchManyOffsets(ctx, names...)
	for i := range groups {
		committed, err := committedOffsets(fetched[groups[i].Name])
		if err != nil {
			groups[i].Problem = "its offsets cannot be read: " + err.Error()
		}
		groups[i].SetCommitted(committed)
	}
	wanted := status.PartitionsOf(groups)
	partitions = slices.DeleteFunc(slices.Clone(partitions), func(p Partition) bool { return !wanted[p.ID] })
	bounds, _ := ReadBounds(ctx, client, partitions, End) // what is missing shows as unknown
	for i := range groups {
		groups[i].SetLag(bounds.Start, bounds.End)
	}
}

// committedOffsets returns the offsets that could be read, and an error if that is not all of them.
func committedOffsets(fetched kadm.FetchOffsetsResponse) (status.Offsets, error) {
	committed, err := status.Offsets{}, fetched.Err
	fetched.Fetched.Each(func(o kadm.OffsetResponse) {
		if id := (status.ID{Topic: o.Topic, Index: o.Partition}); o.Err != nil {
			err = fmt.Errorf("%s: %w", id, o.Err)
		} else {
			committed[id] = o.At
		}
	})
	return committed, err
}
