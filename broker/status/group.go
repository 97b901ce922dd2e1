package status

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// Group is a consumer group. Fill in its members, then call SetCommitted, then SetLag.
type Group struct {
	Name        string `json:"group"`
	State       string `json:"state"`
	Coordinator int32  `json:"coordinator"`
	Type        string `json:"type"`
	// Protocol is Classic, or Consumer for that of KIP-848.
	Protocol string   `json:"protocol"`
	Assignor string   `json:"assignor"`
	Members  []Member `json:"members"`
	// Lag is the sum over the partitions whose lag is known, or Unknown if there is none.
	Lag int64 `json:"lag"`
	// LagPartial says that there may be more lag than that sum.
	LagPartial bool `json:"lag_partial"`
	// LagSeconds is Unknown until SetLagSeconds.
	LagSeconds float64 `json:"lag_seconds"`
	// Partitions are those that are assigned or have a committed offset, in order.
	Partitions []Progress `json:"partitions"`
	// Problem says why the group could not be read in full.
	Problem string `json:"problem,omitempty"`
}

// The protocols of a group.
const (
	Classic  = "classic"
	Consumer = "consumer"
)

// Member is one client in a group.
type Member struct {
	ID       string `json:"id"`
	Instance string `json:"instance,omitempty"`
	Client   string `json:"client"`
	Host     string `json:"host"`
	Assigned []ID   `json:"assigned"`
}

// Progress is a group's position in one partition. Each of its numbers may be Unknown.
type Progress struct {
	ID
	Committed int64 `json:"committed"`
	// End is the high watermark.
	End        int64   `json:"end"`
	Lag        int64   `json:"lag"`
	LagSeconds float64 `json:"lag_seconds"`
	// Member is the id of the member that the partition is assigned to, if any.
	Member string `json:"member,omitempty"`
}

// Assigned lists the partitions of a member's assignment in order. A nil assignment has none.
func Assigned(assignment *kmsg.ConsumerMemberAssignment) []ID {
	ids := []ID{}
	if assignment == nil {
		return ids
	}
	for _, t := range assignment.Topics {
		for _, index := range t.Partitions {
			ids = append(ids, ID{t.Topic, index})
		}
	}
	slices.SortFunc(ids, ID.Compare)
	return ids
}

// SetConsumerGroup fills in a group of the consumer protocol. clean is applied to what clients chose.
func (g *Group) SetConsumerGroup(d kmsg.ConsumerGroupDescribeResponseGroup, clean func(string) string) {
	g.State, g.Type, g.Protocol, g.Assignor = d.State, Consumer, Consumer, d.AssignorName
	for _, m := range d.Members {
		var assignment kmsg.ConsumerMemberAssignment
		for _, t := range m.Assignment.TopicPartitions {
			assignment.Topics = append(assignment.Topics, kmsg.ConsumerMemberAssignmentTopic{Topic: t.Topic, Partitions: t.Partitions})
		}
		member := Member{ID: clean(m.MemberID), Client: clean(m.ClientID), Host: m.ClientHost, Assigned: Assigned(&assignment)}
		if m.InstanceID != nil {
			member.Instance = clean(*m.InstanceID)
		}
		g.Members = append(g.Members, member)
	}
}

// UnreadGroup is a group of which only the name is known. Its State is empty.
func UnreadGroup(name, problem string) Group {
	return Group{Name: name, Coordinator: Unknown, Lag: Unknown, LagPartial: true, LagSeconds: Unknown, Problem: problem}
}

// Exists is false for a group that its coordinator does not know.
func (g Group) Exists() bool { return g.State != "Dead" }

// Topics lists the topics of the group's partitions.
func (g Group) Topics() (names []string) {
	for _, p := range g.Partitions {
		names = append(names, p.Topic)
	}
	return slices.Compact(names)
}

// OnlyCommitted returns the group without the partitions that are assigned but have no offset.
func (g Group) OnlyCommitted() Group {
	g.Partitions = slices.DeleteFunc(slices.Clone(g.Partitions), func(p Progress) bool { return p.Committed == Unknown })
	return g
}

// SetCommitted builds Partitions from the committed offsets and the members' assignments.
// A negative offset means that nothing is committed, as in an OffsetFetch response.
func (g *Group) SetCommitted(committed Offsets) {
	byID := map[ID]Progress{}
	for id, offset := range committed {
		if offset >= 0 {
			byID[id] = Progress{ID: id, Committed: offset, End: Unknown, Lag: Unknown, LagSeconds: Unknown}
		}
	}
	for _, m := range g.Members {
		for _, id := range m.Assigned {
			p, found := byID[id]
			if !found {
				p = Progress{ID: id, Committed: Unknown, End: Unknown, Lag: Unknown, LagSeconds: Unknown}
			}
			p.Member = m.ID
			byID[id] = p
		}
	}
	g.Lag, g.LagSeconds, g.Partitions = Unknown, Unknown, make([]Progress, 0, len(byID))
	for _, id := range SortedIDs(byID) {
		g.Partitions = append(g.Partitions, byID[id])
	}
}

// SetLag computes the lag from the partitions' log start offsets and high watermarks.
//
// Lag counts the offsets that are still there to be read, so it leaves out those that retention
// has deleted. It is unknown without a commit, since a member then starts wherever it likes.
// Read the high watermarks after the commits, or a busy group's lag comes out too low.
func (g *Group) SetLag(starts, ends Offsets) {
	g.Lag, g.LagPartial = Unknown, g.Problem != ""
	for i := range g.Partitions {
		p := &g.Partitions[i]
		start := starts.Of(p.ID)
		p.End, p.Lag = ends.Of(p.ID), Unknown
		switch {
		case p.End >= 0 && p.Committed >= 0 && (start >= 0 || p.Committed >= p.End):
			p.Lag = max(0, p.End-max(p.Committed, start))
			g.Lag = max(g.Lag, 0) + p.Lag
		case p.End < 0 || start < p.End: // an empty partition adds nothing, wherever a member starts
			g.LagPartial = true
		}
	}
}

// PartitionsOf returns the set of the groups' partitions.
func PartitionsOf(groups []Group) map[ID]bool {
	ids := map[ID]bool{}
	for _, g := range groups {
		for _, p := range g.Partitions {
			ids[p.ID] = true
		}
	}
	return ids
}
