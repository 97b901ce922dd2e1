package status

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/coordinator/tagged"
)

const (
	// MaxTimeLookUps bounds the records whose time is asked for in one round.
	MaxTimeLookUps = 20_000
	// TimeLookUpBudget bounds how long a leader looks them up.
	TimeLookUpBudget = time.Second
	// NothingToRead is the time of an offset that only transaction markers follow.
	NothingToRead = -2
	// maxClockSkew is how far in the future a record may lie and count as new.
	maxClockSkew = time.Minute
)

// Position is an offset in a partition.
type Position struct {
	ID
	Offset int64
}

// Next is the position of the oldest record that the group has yet to read. It holds only while Lag is above 0.
func (p Progress) Next() Position { return Position{p.ID, p.End - p.Lag} }

// Times holds the timestamp of the first record at or after each position, or NothingToRead.
type Times map[Position]int64

// TimeQuery lists offsets by partition.
type TimeQuery map[ID][]int64

// WantedTimes returns the positions, up to MaxTimeLookUps, whose times the groups' lag in seconds still needs.
// Half of that bound goes to the groups that are furthest behind, and the rest to others by lot.
func WantedTimes(groups []Group, known Times) TimeQuery {
	order := make([]*Group, len(groups))
	for i := range groups {
		order[i] = &groups[i]
	}
	slices.SortFunc(order, func(a, b *Group) int { return cmp.Compare(b.Lag, a.Lag) })
	query, wanted, drawn := TimeQuery{}, map[Position]bool{}, false
	for i := range order {
		if rest := order[i:]; !drawn && len(wanted) >= MaxTimeLookUps/2 {
			drawn = true
			rand.Shuffle(len(rest), func(a, b int) { rest[a], rest[b] = rest[b], rest[a] })
		}
		for _, p := range order[i].Partitions {
			at := p.Next()
			if _, found := known[at]; p.Lag > 0 && !found && !wanted[at] && len(wanted) < MaxTimeLookUps {
				wanted[at], query[p.ID] = true, append(query[p.ID], at.Offset)
			}
		}
	}
	return query
}

// Request asks the partitions' leaders. Those that are not klamm answer without times.
func (q TimeQuery) Request() *kmsg.ListOffsetsRequest {
	const earliest = -2
	request := &kmsg.ListOffsetsRequest{Version: 6, ReplicaID: -1}
	for _, id := range SortedIDs(q) {
		if n := len(request.Topics); n == 0 || request.Topics[n-1].Topic != id.Topic {
			request.Topics = append(request.Topics, kmsg.ListOffsetsRequestTopic{Topic: id.Topic})
		}
		asked := kmsg.ListOffsetsRequestTopicPartition{Partition: id.Index, CurrentLeaderEpoch: -1, Timestamp: earliest}
		tagged.RecordTimes.SetJSON(&asked.UnknownTags, q[id])
		topic := &request.Topics[len(request.Topics)-1]
		topic.Partitions = append(topic.Partitions, asked)
	}
	return request
}

// ReadResponse adds the times in a response to the query.
func (t Times) ReadResponse(q TimeQuery, response *kmsg.ListOffsetsResponse) {
	for _, topic := range response.Topics {
		for _, p := range topic.Partitions {
			if times := tagged.JSON[[]int64](tagged.RecordTimes, &p.UnknownTags); times != nil {
				t.Add(q, ID{topic.Topic, p.Partition}, *times)
			}
		}
	}
}

// Add adds the times of a partition's first offsets in the query.
func (t Times) Add(q TimeQuery, id ID, times []int64) {
	for i, offset := range q[id][:min(len(q[id]), len(times))] {
		if times[i] != Unknown {
			t[Position{id, offset}] = times[i]
		}
	}
}

// SetLagSeconds follows SetLag. The lag in seconds is the age, by its timestamp, of the oldest record that is
// still to be read. A group's is that of its slowest partition, and unknown if that of any with a commit is.
func (g *Group) SetLagSeconds(times Times, now time.Time) {
	complete := g.Problem == ""
	g.LagSeconds = Unknown
	for i := range g.Partitions {
		p := &g.Partitions[i]
		p.LagSeconds = Unknown
		timestamp, found := times[p.Next()]
		switch age := now.UnixMilli() - timestamp; {
		case p.Lag == 0, p.Lag > 0 && found && timestamp == NothingToRead:
			p.LagSeconds = 0
		case p.Lag > 0 && found && age >= -maxClockSkew.Milliseconds():
			p.LagSeconds = float64(max(age, 0)) / 1000
		case p.Committed != Unknown:
			complete = false
		}
		g.LagSeconds = max(g.LagSeconds, p.LagSeconds)
	}
	if !complete {
		g.LagSeconds = Unknown
	}
}

// Rebalance is one of a group's last rebalances.
type Rebalance struct {
	Began time.Time `json:"began"`
	// Seconds is how long it took, or Unknown.
	Seconds      float64 `json:"seconds"`
	Generation   int32   `json:"generation"`
	Reason       string  `json:"reason"`
	ClientReason string  `json:"client_reason,omitempty"`
	Member       string  `json:"member,omitempty"`
	Host         string  `json:"host,omitempty"`
}
