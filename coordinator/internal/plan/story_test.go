package plan

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/coordinator/internal/znode"
)

var topicID = [16]byte{1}

// story drives a Planner over one partition, t-0, and compares what it does with a line of text.
type story struct {
	*Planner
	t       *testing.T
	now     time.Time
	epochs  map[int32]int64
	unclean bool
	klamm   bool
	last    Effects
}

// newStory starts with brokers 1 to 4 and the partition freshly made on replicas.
func newStory(t *testing.T, replicas ...int32) *story {
	s := &story{t: t, now: time.Unix(0, 0), epochs: map[int32]int64{1: 10, 2: 20, 3: 30, 4: 40}}
	s.Planner = New(Config{
		ControllerID: 1, ControllerEpoch: 1, DeleteTopics: true, RebalanceInterval: time.Minute, ImbalancePercent: 10,
		UncleanElection: func(string) bool { return s.unclean },
	}, s.now)
	s.observe(Observation{Topics: []Topic{{Name: "t", Topic: znode.Topic{ID: topicID, Partitions: []znode.Assignment{{Replicas: replicas}}}}}})
	return s
}

func (s *story) observe(o Observation) *story {
	o.BrokersRead = true
	for _, id := range slices.Sorted(maps.Keys(s.epochs)) {
		o.Brokers = append(o.Brokers, Broker{ID: id, Epoch: s.epochs[id], Klamm: s.klamm})
	}
	s.last = s.Observe(s.now, o)
	return s
}

func (s *story) die(ids ...int32) *story {
	for _, id := range ids {
		delete(s.epochs, id)
	}
	return s.observe(Observation{})
}

func (s *story) register(id int32, losses ...LostWritesRecord) *story {
	s.epochs[id] = max(s.epochs[id], int64(id)*10) + 1
	return s.observe(Observation{Losses: losses})
}

func (s *story) wait(d time.Duration) *story {
	s.now, s.last = s.now.Add(d), Effects{}
	if due := s.NextTick(); !due.IsZero() && !due.After(s.now) {
		s.last = s.Tick(s.now)
	}
	return s
}

func (s *story) state() znode.State { return s.topics["t"].partitions[0].state }

// proposal is a valid AlterPartition of the present leader.
func (s *story) proposal(isr ...int32) *kmsg.AlterPartitionRequest {
	state := s.state()
	p := kmsg.AlterPartitionRequestTopicPartition{LeaderEpoch: state.LeaderEpoch, PartitionEpoch: state.PartitionEpoch, NewISR: isr}
	for _, id := range isr {
		p.NewEpochISR = append(p.NewEpochISR, kmsg.AlterPartitionRequestTopicPartitionNewEpochISR{BrokerID: id, BrokerEpoch: s.epochs[id]})
	}
	return &kmsg.AlterPartitionRequest{
		Version: 3, BrokerID: state.Leader, BrokerEpoch: s.epochs[state.Leader],
		Topics: []kmsg.AlterPartitionRequestTopic{{Topic: "t", TopicID: topicID, Partitions: []kmsg.AlterPartitionRequestTopicPartition{p}}},
	}
}

func (s *story) propose(isr ...int32) *story {
	_, s.last = s.AlterPartition(s.now, s.proposal(isr...))
	return s
}

func (s *story) shutDown(id int32) (remaining int) {
	response, effects := s.ControlledShutdown(s.now, &kmsg.ControlledShutdownRequest{Version: 3, BrokerID: id, BrokerEpoch: s.epochs[id]})
	s.last = effects
	return len(response.PartitionsRemaining)
}

func (s *story) move(target []int32) (code int16) {
	response, effects := s.AlterReassignments(s.now, &kmsg.AlterPartitionAssignmentsRequest{
		Topics: []kmsg.AlterPartitionAssignmentsRequestTopic{{Topic: "t", Partitions: []kmsg.AlterPartitionAssignmentsRequestTopicPartition{{Replicas: target}}}},
	})
	s.last = effects
	return response.Topics[0].Partitions[0].ErrorCode
}

func (s *story) show(id int32, end LogEnd) *story {
	s.last = s.OnLogEnds(s.now, Message{Broker: id, BrokerEpoch: s.epochs[id], LogEndQueries: []LogEndQuery{{"t", 0, s.state().LeaderEpoch}}}, []LogEnd{end})
	return s
}

func (s *story) wrote(want string) *story {
	s.t.Helper()
	var got []string
	for _, w := range s.last.Writes.States {
		line := fmt.Sprintf("leader %d epoch %d isr %v", w.State.Leader, w.State.LeaderEpoch, w.State.ISR)
		if w.State.Recovering {
			line += " recovering"
		}
		got = append(got, line)
	}
	for _, w := range s.last.Writes.Topics {
		got = append(got, fmt.Sprint("assignment ", w.Partitions[0]))
	}
	s.equal(strings.Join(got, "; "), want)
	return s
}

func (s *story) recorded(want string) *story {
	s.t.Helper()
	var got string
	for _, w := range s.last.Writes.Dropped {
		got += fmt.Sprint(w.Brokers)
	}
	s.equal(got, want)
	return s
}

func (s *story) told(broker int32, want string) *story {
	s.t.Helper()
	var got []string
	for _, m := range s.last.Messages {
		if m.Broker != broker {
			continue
		}
		switch request := m.Request.(type) {
		case nil:
			got = append(got, "probe")
		case *kmsg.StopReplicaRequest:
			got = append(got, map[bool]string{false: "stop", true: "delete"}[request.Topics[0].PartitionStates[0].Delete])
		default:
			got = append(got, kmsg.NameForKey(request.Key()))
		}
	}
	s.equal(strings.Join(got, " "), want)
	return s
}

func (s *story) equal(got, want any) {
	s.t.Helper()
	if fmt.Sprint(got) != fmt.Sprint(want) {
		s.t.Fatalf("got %q, want %q", fmt.Sprint(got), fmt.Sprint(want))
	}
}
