package monitor

import (
	"cmp"
	"context"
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
	// groupsPerRequest bounds what is lost if a request times out. A broker reads a request's groups together.
	groupsPerRequest = 500
	parallelRequests = 2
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
		describing.Go(func() error {
			var err error
			if found[i], err = m.describeGroups(ctx, broker, chunk); err != nil {
				for _, g := range chunk {
					found[i] = append(found[i], status.UnreadGroup(validUTF8(g.Group), err.Error()))
				}
			}
			return nil
		})
	}
	_ = describing.Wait() // each failure is in its groups
	return slices.Concat(found...), kerr.ErrorForCode(listed.ErrorCode)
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
	fetched, fetchErr := m.fetchOffsets(ctx, broker, describe.Groups)
	var groups []status.Group
	for _, d := range described.Groups {
		g := status.Group{
			Name: validUTF8(d.Group), State: d.State, Coordinator: broker, Type: validUTF8(d.ProtocolType), Protocol: status.Classic, Assignor: validUTF8(d.Protocol),
		}
		for _, m := range d.Members {
			g.Members = append(g.Members, memberOf(m, d.ProtocolType))
		}
		code := d.ErrorCode
		if c, asked := consumers[d.Group]; asked && !g.Exists() {
			if code = c.ErrorCode; code == kerr.GroupIDNotFound.Code {
				continue // it has just changed or gone
			}
			g.SetConsumerGroup(c, validUTF8)
		}
		if code != 0 {
			groups = append(groups, status.UnreadGroup(g.Name, kerr.ErrorForCode(code).Error()))
			continue
		}
		offsets, answered := fetched[d.Group]
		committed, err := committedOffsets(offsets)
		if !answered {
			err = fetchErr
		}
		if err != nil {
			g.Problem = "its offsets cannot be read: " + err.Error()
		}
		g.SetCommitted(committed)
		groups = append(groups, g)
	}
	return groups, nil
}

// DeadGroups returns those of the names that a coordinator says it has no classic group of.
func (m *Monitor) DeadGroups(ctx context.Context, names []string) map[string]bool {
	var ids []string
	for _, name := range names {
		ids = append(ids, GroupID(name))
	}
	answers, _ := fromEach(ctx, LiveBrokers(m.Metadata.Image()), func(ctx context.Context, broker int32) (dead []string, _ error) {
		for chunk := range slices.Chunk(ids, groupsPerRequest) {
			described, err := send[*kmsg.DescribeGroupsResponse](ctx, m, broker, &kmsg.DescribeGroupsRequest{Version: 5, Groups: chunk})
			if err != nil {
				return dead, err
			}
			for _, d := range described.Groups {
				if d.ErrorCode == 0 && !(status.Group{State: d.State}).Exists() {
					dead = append(dead, validUTF8(d.Group))
				}
			}
		}
		return dead, nil
	})
	dead := map[string]bool{}
	for _, name := range slices.Concat(answers...) {
		dead[name] = true
	}
	return dead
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
func (m *Monitor) fetchOffsets(ctx context.Context, broker int32, groups []string) (map[string]kmsg.OffsetFetchResponseGroup, error) {
	const manyGroupsVersion = 8
	byName := map[string]kmsg.OffsetFetchResponseGroup{}
	request := &kmsg.OffsetFetchRequest{Version: manyGroupsVersion}
	for _, name := range groups {
		request.Groups = append(request.Groups, kmsg.OffsetFetchRequestGroup{Group: name})
	}
	for len(groups) > 0 {
		request.Group = groups[0] // which is all that counts once the version has been lowered
		fetched, err := send[*kmsg.OffsetFetchResponse](ctx, m, broker, request)
		if err != nil {
			return byName, err
		}
		if request.Version >= manyGroupsVersion {
			groups = nil
		} else {
			fetched.Groups, groups = []kmsg.OffsetFetchResponseGroup{onlyGroup(groups[0], fetched)}, groups[1:]
		}
		for _, g := range fetched.Groups {
			byName[g.Group] = g
		}
	}
	return byName, nil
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

// GroupID returns the id of the group that Groups gives this name.
func GroupID(name string) string {
	if id, err := strconv.Unquote(name); err == nil && !utf8.ValidString(id) {
		return id
	}
	return name
}

// Groups returns the groups that these brokers coordinate, ordered by name. Their strings are valid UTF-8,
// and one that cannot be read has a Problem. unlisted names the brokers that may have more groups, and
// lagErr the leaders that did not tell their offsets.
func (m *Monitor) Groups(ctx context.Context, coordinators []int32) (groups []status.Group, unlisted, lagErr error) {
	answers, unlisted := fromEach(ctx, coordinators, m.groupsOf)
	groups = slices.Concat(answers...)
	// While a group moves, two brokers may claim it. The one that could read it comes first.
	slices.SortFunc(groups, func(a, b status.Group) int {
		return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.Problem, b.Problem))
	})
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
	return groups, unlisted, cmp.Or(endErr, startErr)
}

// committedOffsets returns the offsets that could be read, and an error if that is not all of them.
func committedOffsets(g kmsg.OffsetFetchResponseGroup) (status.Offsets, error) {
	committed, code := status.Offsets{}, g.ErrorCode
	for _, topic := range g.Topics {
		for _, p := range topic.Partitions {
			code = cmp.Or(code, p.ErrorCode)
			if p.ErrorCode == 0 {
				committed[status.ID{Topic: validUTF8(topic.Topic), Index: p.Partition}] = p.Offset
			}
		}
	}
	return committed, kerr.ErrorForCode(code)
}

func memberOf(m kmsg.DescribeGroupsResponseGroupMember, protocolType string) status.Member {
	member := status.Member{ID: validUTF8(m.MemberID), Client: validUTF8(m.ClientID), Host: m.ClientHost}
	if m.InstanceID != nil {
		member.Instance = validUTF8(*m.InstanceID)
	}
	var assignment kmsg.ConsumerMemberAssignment
	if protocolType == "consumer" && assignment.ReadFrom(m.MemberAssignment) == nil {
		for i, topic := range assignment.Topics {
			assignment.Topics[i].Topic = validUTF8(topic.Topic)
		}
		member.Assigned = status.Assigned(&assignment)
	}
	return member
}
