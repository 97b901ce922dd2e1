package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/coordinator/pause"
)

// Group is a group with its members. Lag and Partitions are set by AddLag.
type Group struct {
	Name        string   `json:"group"`
	State       string   `json:"state"`
	Coordinator int32    `json:"coordinator"`
	Type        string   `json:"type"`
	Assignor    string   `json:"assignor"`
	Members     []Member `json:"members"`
	// Lag sums that of the partitions. It is -1 if it is known for none.
	Lag        int64      `json:"lag"`
	Partitions []Progress `json:"partitions"`
	// Problem says why the rest is missing.
	Problem string `json:"problem,omitempty"`
}

// Member is one client in a group.
type Member struct {
	ID       string `json:"id"`
	Instance string `json:"instance,omitempty"`
	Client   string `json:"client"`
	Host     string `json:"host"`
	Assigned []ID   `json:"assigned"`
}

// Progress is a group's place in one partition. Numbers that are unknown are -1.
type Progress struct {
	ID
	Committed int64  `json:"committed"`
	End       int64  `json:"end"`
	Lag       int64  `json:"lag"`
	Member    string `json:"member,omitempty"`
}

// Exists is false for a group that its coordinator has never heard of.
func (g Group) Exists() bool { return g.State != "Dead" }

// Topics lists those that the group reads or has read.
func (g Group) Topics() (names []string) {
	for _, p := range g.Partitions {
		names = append(names, p.Topic)
	}
	return slices.Compact(names)
}

// GroupNames lists the groups that those brokers coordinate. With an error it still returns those it found.
func GroupNames(ctx context.Context, client *kgo.Client, brokers []int32) (names []string, err error) {
	listed, failures := AskEach(client, brokers, func(_ int32, broker kmsg.Requestor) (*kmsg.ListGroupsResponse, error) {
		response, err := kmsg.NewPtrListGroupsRequest().RequestWith(ctx, broker)
		// A new coordinator loads its groups in a moment.
		for tries := 0; err == nil && response.ErrorCode == kerr.CoordinatorLoadInProgress.Code && tries < 20 && pause.For(ctx, 100*time.Millisecond); tries++ {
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
func ReadGroups(ctx context.Context, client *kgo.Client, names []string) []Group {
	groups := []Group{}
	if len(names) == 0 {
		return groups
	}
	described, err := kadm.NewClient(client).DescribeGroups(ctx, names...)
	for _, name := range names {
		d, found := described[name]
		g := Group{
			Name: name, State: d.State, Coordinator: d.Coordinator.NodeID, Type: d.ProtocolType, Assignor: d.Protocol,
			Members: []Member{}, Lag: -1, Partitions: []Progress{},
		}
		if !found || d.Err != nil {
			g.Coordinator, g.Problem = -1, cmp.Or(d.Err, err, errors.New("its coordinator did not answer")).Error()
		}
		for _, m := range d.Members {
			g.Members = append(g.Members, memberOf(m))
		}
		groups = append(groups, g)
	}
	return groups
}

func memberOf(m kadm.DescribedGroupMember) Member {
	member := Member{m.MemberID, Text(m.InstanceID), m.ClientID, m.ClientHost, []ID{}}
	if assignment, isConsumer := m.Assigned.AsConsumer(); isConsumer {
		for _, t := range assignment.Topics {
			for _, index := range t.Partitions {
				member.Assigned = append(member.Assigned, ID{t.Topic, index})
			}
		}
	}
	slices.SortFunc(member.Assigned, ID.Compare)
	return member
}

// AddLag fills in each group's place in the partitions that it owns or has committed to.
func AddLag(ctx context.Context, client *kgo.Client, partitions []Partition, groups []Group) {
	var names []string
	for _, g := range groups {
		if g.Problem == "" {
			names = append(names, g.Name)
		}
	}
	fetched := kadm.NewClient(client).FetchManyOffsets(ctx, names...)
	wanted := map[ID]bool{}
	for i := range groups {
		groups[i].place(fetched[groups[i].Name])
		for _, p := range groups[i].Partitions {
			wanted[p.ID] = true
		}
	}
	partitions = slices.DeleteFunc(slices.Clone(partitions), func(p Partition) bool { return !wanted[p.ID] })
	bounds, _ := ReadBounds(ctx, client, partitions, End) // what is missing shows as unknown
	for i := range groups {
		groups[i].measure(bounds)
	}
}

func (g *Group) place(fetched kadm.FetchOffsetsResponse) {
	places := map[ID]Progress{}
	failure := fetched.Err
	fetched.Fetched.Each(func(o kadm.OffsetResponse) {
		if id := (ID{o.Topic, o.Partition}); o.Err != nil {
			failure = fmt.Errorf("%s: %w", id, o.Err)
		} else if o.At >= 0 {
			places[id] = Progress{ID: id, Committed: o.At}
		}
	})
	if failure != nil {
		g.Problem = "its offsets cannot be read: " + failure.Error()
	}
	for _, m := range g.Members {
		for _, id := range m.Assigned {
			p, found := places[id]
			if !found {
				p = Progress{ID: id, Committed: -1}
			}
			p.Member = m.ID
			places[id] = p
		}
	}
	for _, id := range Sorted(places) {
		g.Partitions = append(g.Partitions, places[id])
	}
}

// measure counts only what is still there to be read.
func (g *Group) measure(bounds Bounds) {
	for i := range g.Partitions {
		p := &g.Partitions[i]
		p.End, p.Lag = bounds.End.Of(p.ID), -1
		if p.End >= 0 && p.Committed >= 0 {
			p.Lag = max(0, p.End-max(p.Committed, bounds.Start.Of(p.ID)))
			g.Lag = max(g.Lag, 0) + p.Lag
		}
	}
}
