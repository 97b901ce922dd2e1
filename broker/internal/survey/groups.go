package survey

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strconv"
	"unicode/utf8"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"

	"github.com/klamm/klamm/broker/internal/partition"
	"github.com/klamm/klamm/log"
)

const (
	// groupsPerRequest is small, because a broker reads the groups of a request one by one.
	groupsPerRequest = 20
	// parallelRequests lets reads of ZooKeeper overlap.
	parallelRequests = 4
)

// Unknown stands for an offset or a lag that nobody could tell.
const Unknown = -1

// Coordinator is this broker's group coordinator.
type Coordinator interface {
	ListGroups(context.Context, *kmsg.ListGroupsRequest) *kmsg.ListGroupsResponse
	DescribeGroups(context.Context, *kmsg.DescribeGroupsRequest) *kmsg.DescribeGroupsResponse
	OffsetFetch(context.Context, *kmsg.OffsetFetchRequest) *kmsg.OffsetFetchResponse
}

func (s *Survey) answerHere(ctx context.Context, request kmsg.Request) kmsg.Response {
	switch request := request.(type) {
	case *kmsg.ListGroupsRequest:
		return s.Coordinator.ListGroups(ctx, request)
	case *kmsg.DescribeGroupsRequest:
		return s.Coordinator.DescribeGroups(ctx, request)
	default:
		return s.Coordinator.OffsetFetch(ctx, request.(*kmsg.OffsetFetchRequest))
	}
}

// Group is a group with its members and its progress. Its texts are valid UTF-8.
type Group struct {
	ID          string     `json:"id"`
	State       string     `json:"state"`
	Protocol    string     `json:"protocol"`
	Coordinator int32      `json:"coordinator"`
	Members     []Member   `json:"members"`
	Progress    []Progress `json:"progress"`
}

// Member is one client in a group.
type Member struct {
	ID       string `json:"id"`
	ClientID string `json:"clientId"`
	Host     string `json:"host"`
	// Owns holds the partitions assigned to it, by topic.
	Owns map[string][]int32 `json:"owns"`
}

// Progress is how far a group has read one partition. End and Lag may be Unknown.
type Progress struct {
	Topic     string `json:"topic"`
	Partition int32  `json:"partition"`
	Committed int64  `json:"committed"`
	End       int64  `json:"end"`
	Lag       int64  `json:"lag"`
}

func (p Progress) id() log.TopicPartition {
	return log.TopicPartition{Topic: p.Topic, Partition: p.Partition}
}

// Groups returns, by id, the groups that these brokers coordinate. With an error it
// still returns all that it could find.
func (s *Survey) Groups(ctx context.Context, coordinators []int32) ([]Group, error) {
	answers, err := fromEach(ctx, coordinators, s.groupsOf)
	groups := slices.Concat(answers...)
	slices.SortFunc(groups, func(a, b Group) int { return cmp.Compare(a.ID, b.ID) })
	// While a group moves, two brokers may claim it.
	groups = slices.CompactFunc(groups, func(a, b Group) bool { return a.ID == b.ID })

	read := map[log.TopicPartition]bool{}
	for _, g := range groups {
		for _, p := range g.Progress {
			read[p.id()] = true
		}
	}
	// The ends are read after the commits, so only a commit beyond the end could make a lag negative.
	ends, endErr := s.Offsets(ctx, slices.Collect(maps.Keys(read)), partition.Latest)
	for _, g := range groups {
		for i := range g.Progress {
			p := &g.Progress[i]
			if end, known := ends[p.id()]; known {
				p.End, p.Lag = end, max(0, end-p.Committed)
			}
		}
	}
	return groups, errors.Join(err, endErr)
}

func (s *Survey) groupsOf(ctx context.Context, broker int32) ([]Group, error) {
	listed, err := ask[*kmsg.ListGroupsResponse](ctx, s, broker, &kmsg.ListGroupsRequest{Version: 4})
	if err != nil {
		return nil, err
	}
	chunks := slices.Collect(slices.Chunk(listed.Groups, groupsPerRequest))
	found := make([][]Group, len(chunks))
	var describing errgroup.Group
	describing.SetLimit(parallelRequests)
	for i, chunk := range chunks {
		describing.Go(func() (err error) {
			found[i], err = s.describeGroups(ctx, broker, chunk)
			return err
		})
	}
	err = cmp.Or(describing.Wait(), kerr.ErrorForCode(listed.ErrorCode))
	return slices.Concat(found...), err
}

func (s *Survey) describeGroups(ctx context.Context, broker int32, listed []kmsg.ListGroupsResponseGroup) ([]Group, error) {
	describe, fetch := &kmsg.DescribeGroupsRequest{Version: 5}, &kmsg.OffsetFetchRequest{Version: 8}
	for _, g := range listed {
		describe.Groups = append(describe.Groups, g.Group)
		fetch.Groups = append(fetch.Groups, kmsg.OffsetFetchRequestGroup{Group: g.Group})
	}
	described, err := ask[*kmsg.DescribeGroupsResponse](ctx, s, broker, describe)
	if err != nil {
		return nil, err
	}
	progress := map[string][]Progress{}
	fetched, err := ask[*kmsg.OffsetFetchResponse](ctx, s, broker, fetch)
	if err == nil {
		for _, g := range fetched.Groups {
			progress[g.Group], err = progressOf(g), cmp.Or(err, kerr.ErrorForCode(g.ErrorCode))
		}
	}
	var groups []Group
	for _, d := range described.Groups {
		if d.ErrorCode != 0 {
			err = cmp.Or(err, kerr.ErrorForCode(d.ErrorCode))
			continue
		}
		g := Group{ID: readable(d.Group), State: d.State, Protocol: readable(d.Protocol), Coordinator: broker, Progress: progress[d.Group]}
		for _, m := range d.Members {
			g.Members = append(g.Members, memberOf(m, d.ProtocolType))
		}
		groups = append(groups, g)
	}
	return groups, err
}

func progressOf(g kmsg.OffsetFetchResponseGroup) (progress []Progress) {
	for _, topic := range g.Topics {
		for _, p := range topic.Partitions {
			if p.ErrorCode == 0 && p.Offset >= 0 {
				progress = append(progress, Progress{readable(topic.Topic), p.Partition, p.Offset, Unknown, Unknown})
			}
		}
	}
	slices.SortFunc(progress, func(a, b Progress) int {
		return cmp.Or(cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Partition, b.Partition))
	})
	return progress
}

func memberOf(m kmsg.DescribeGroupsResponseGroupMember, protocolType string) Member {
	member := Member{ID: readable(m.MemberID), ClientID: readable(m.ClientID), Host: m.ClientHost, Owns: map[string][]int32{}}
	var assignment kmsg.ConsumerMemberAssignment
	if protocolType == "consumer" && assignment.ReadFrom(m.MemberAssignment) == nil {
		for _, topic := range assignment.Topics {
			member.Owns[readable(topic.Topic)] = slices.Sorted(slices.Values(topic.Partitions))
		}
	}
	return member
}

// readable quotes a client's text if it is not UTF-8. One such label would make
// Prometheus drop the whole scrape, and replacing the bytes could merge two ids.
func readable(text string) string {
	if utf8.ValidString(text) {
		return text
	}
	return strconv.Quote(text)
}
