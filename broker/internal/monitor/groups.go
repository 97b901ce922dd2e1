package monitor

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"unicode/utf8"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"

	"github.com/klamm/klamm/broker/internal/partition"

	"github.com/klamm/klamm/broker/status"
)

const (
	// groupsPerRequest is small, because a broker reads the groups of a request one by one.
	groupsPerRequest = 20
	// parallelRequests lets reads of ZooKeeper overlap.
	parallelRequests = 4
)

// Coordinator is this broker's group coordinator.
type Coordinator interface {
	ListGroups(context.Context, *kmsg.ListGroupsRequest) *kmsg.ListGroupsResponse
	DescribeGroups(context.Context, *kmsg.DescribeGroupsRequest) *kmsg.DescribeGroupsResponse
	ConsumerGroupDescribe(context.Context, *kmsg.ConsumerGroupDescribeRequest) *kmsg.ConsumerGroupDescribeResponse
	OffsetFetch(context.Context, *kmsg.OffsetFetchRequest) *kmsg.OffsetFetchResponse
}

func (m *Monitor) requestLocally(ctx context.Context, request kmsg.Request) kmsg.Response {
	switch request := request.(type) {
	case *kmsg.ListGroupsRequest:
		return m.Coordinator.ListGroups(ctx, request)
	case *kmsg.DescribeGroupsRequest:
		return m.Coordinator.DescribeGroups(ctx, request)
	case *kmsg.ConsumerGroupDescribeRequest:
		return m.Coordinator.ConsumerGroupDescribe(ctx, request)
	default:
		return m.Coordinator.OffsetFetch(ctx, request.(*kmsg.OffsetFetchRequest))
	}
}

func (m *Monitor) groupsOf(ctx context.Context, broker int32) ([]status.Group, error) {
	listed, err := send[*kmsg.ListGroupsResponse](ctx, m, broker, &kmsg.ListGroupsRequest{Version: 5})
	if err != nil {
		return nil, err
	}
	chunks := slices.Collect(slices.Chunk(listed.Groups, groupsPerRequest))
	found := make([][]status.Group, len(chunks))
	var describing errgroup.Group
	describing.SetLimit(parallelRequests)
	for i, chunk := range chunks {
		describing.Go(func() (err error) {
			found[i], err = m.describeGroups(ctx, broker, chunk)
			return err
		})
	}
	err = cmp.Or(describing.Wait(), kerr.ErrorForCode(listed.ErrorCode))
	return slices.Concat(found...), err
}

func (m *Monitor) describeGroups(ctx context.Context, broker int32, listed []kmsg.ListGroupsResponseGroup) ([]status.Group, error) {
	describe := &kmsg.DescribeGroupsRequest{Version: 5}
	var consumerGroups []string
	for _, g := range listed {
		describe.Groups = append(describe.Groups, g.Group)
		if strings.EqualFold(g.GroupType, status.Consumer) {
			consumerGroups = append(consumerGroups, g.Group)
		}
	}
	described, err := send[*kmsg.DescribeGroupsResponse](ctx, m, broker, describe)
	if err != nil {
		return nil, err
	}
	consumers, err := m.describeConsumerGroups(ctx, broker, consumerGroups)
	if err != nil {
		return nil, err
	}
	committed, err := m.fetchOffsets(ctx, broker, describe.Groups)
	var groups []status.Group
	for _, d := range described.Groups {
		if d.ErrorCode != 0 {
			err = cmp.Or(err, kerr.ErrorForCode(d.ErrorCode))
			continue
		}
		g := status.Group{Name: validUTF8(d.Group), State: d.State, Protocol: status.Classic, Assignor: validUTF8(d.Protocol), Coordinator: broker}
		for _, m := range d.Members {
			g.Members = append(g.Members, memberOf(m, d.ProtocolType))
		}
		if c, asked := consumers[d.Group]; asked && !g.Exists() {
			if c.ErrorCode != 0 {
				if c.ErrorCode != kerr.GroupIDNotFound.Code { // which means that it has just changed or gone
					err = cmp.Or(err, kerr.ErrorForCode(c.ErrorCode))
				}
				continue
			}
			g.SetConsumerGroup(c, validUTF8)
		}
		g.SetCommitted(committed[d.Group])
		groups = append(groups, g.OnlyCommitted())
	}
	return groups, err
}

// describeConsumerGroups asks about groups of the consumer protocol (KIP-848), which DescribeGroups calls dead.
func (m *Monitor) describeConsumerGroups(ctx context.Context, broker int32, groups []string) (map[string]kmsg.ConsumerGroupDescribeResponseGroup, error) {
	if len(groups) == 0 {
		return nil, nil
	}
	described, err := send[*kmsg.ConsumerGroupDescribeResponse](ctx, m, broker, &kmsg.ConsumerGroupDescribeRequest{Groups: groups})
	if err != nil {
		return nil, err
	}
	byName := map[string]kmsg.ConsumerGroupDescribeResponseGroup{}
	for _, d := range described.Groups {
		byName[d.Group] = d
	}
	return byName, nil
}

// fetchOffsets asks about all the groups at once, or one by one of a broker before KIP-709.
func (m *Monitor) fetchOffsets(ctx context.Context, broker int32, groups []string) (committed map[string]status.Offsets, refusal error) {
	const manyGroupsVersion = 8
	committed = map[string]status.Offsets{}
	request := &kmsg.OffsetFetchRequest{Version: manyGroupsVersion}
	for _, name := range groups {
		request.Groups = append(request.Groups, kmsg.OffsetFetchRequestGroup{Group: name})
	}
	for len(groups) > 0 {
		request.Group = groups[0] // which is all that counts once the version has been lowered
		fetched, err := send[*kmsg.OffsetFetchResponse](ctx, m, broker, request)
		if err != nil {
			return committed, err
		}
		if request.Version >= manyGroupsVersion {
			groups = nil
		} else {
			fetched.Groups, groups = []kmsg.OffsetFetchResponseGroup{onlyGroup(groups[0], fetched)}, groups[1:]
		}
		for _, g := range fetched.Groups {
			committed[g.Group], refusal = committedOffsets(g), cmp.Or(refusal, kerr.ErrorForCode(g.ErrorCode))
		}
	}
	return committed, refusal
}

func onlyGroup(name string, fetched *kmsg.OffsetFetchResponse) kmsg.OffsetFetchResponseGroup {
	group := kmsg.OffsetFetchResponseGroup{Group: name, ErrorCode: fetched.ErrorCode}
	for _, t := range fetched.Topics {
		topic := kmsg.OffsetFetchResponseGroupTopic{Topic: t.Topic}
		for _, p := range t.Partitions {
			topic.Partitions = append(topic.Partitions, kmsg.OffsetFetchResponseGroupTopicPartition(p))
		}
		group.Topics = append(group.Topics, topic)
	}
	return group
}

// validUTF8 quotes a client's text if it is not UTF-8. One such label would make
// Prometheus drop the whole scrape, and replacing the bytes could merge two ids.
func validUTF8(text string) string {
	if utf8.ValidString(text) {
		return text
	}
	return strconv.Quote(text)
}

// Groups returns the groups that these brokers coordinate, ordered by name, with only the partitions
// that have a committed offset. Their strings are valid UTF-8. With an error it still returns
// all that it could find.
func (m *Monitor) Groups(ctx context.Context, coordinators []int32) ([]status.Group, error) {
	answers, err := fromEach(ctx, coordinators, m.groupsOf)
	groups := slices.Concat(answers...)
	slices.SortFunc(groups, func(a, b status.Group) int { return cmp.Compare(a.Name, b.Name) })
	// While a group moves, two brokers may claim it.
	groups = slices.CompactFunc(groups, func(a, b status.Group) bool { return a.Name == b.Name })

	// Both offsets are read at once, so that a broker that does not answer costs one timeout.
	ids := slices.Collect(maps.Keys(status.PartitionsOf(groups)))
	var starts status.Offsets
	var startErr error
	var reading sync.WaitGroup
	reading.Go(func() { starts, startErr = m.Offsets(ctx, ids, partition.Earliest) })
	ends, endErr := m.Offsets(ctx, ids, partition.Latest)
	reading.Wait()
	for i := range groups {
		groups[i].SetLag(starts, ends)
	}
	return groups, errors.Join(err, cmp.Or(endErr, startErr))
}

func committedOffsets(g kmsg.OffsetFetchResponseGroup) status.Offsets {
	committed := status.Offsets{}
	for _, topic := range g.Topics {
		for _, p := range topic.Partitions {
			if p.ErrorCode == 0 {
				committed[status.ID{Topic: validUTF8(topic.Topic), Index: p.Partition}] = p.Offset
			}
		}
	}
	return committed
}

func memberOf(m kmsg.DescribeGroupsResponseGroupMember, protocolType string) status.Member {
	member := status.Member{ID: validUTF8(m.MemberID), Client: validUTF8(m.ClientID), Host: m.ClientHost}
	var assignment kmsg.ConsumerMemberAssignment
	if protocolType == "consumer" && assignment.ReadFrom(m.MemberAssignment) == nil {
		for i, topic := range assignment.Topics {
			assignment.Topics[i].Topic = validUTF8(topic.Topic)
		}
		member.Assigned = status.Assigned(&assignment)
	}
	return member
}
