package plan

import (
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm/klamm/coordinator/internal/znode"
)

func (s *story) maintain(brokers ...int32) *story {
	return s.observe(Observation{Maintenance: &Maintenance{brokers}})
}

func TestMaintenanceMovesLeadershipAwayAndKeepsItAway(t *testing.T) {
	s := newStory(t, 1, 2, 3).maintain(1).wrote("leader 2 epoch 1 isr [1 2 3]")
	s.wait(time.Hour).wrote("")
	s.equal(s.elect(s.topics["t"].partitions[0], preferredElection), kerr.PreferredLeaderNotAvailable)
	s.die(2).wrote("leader 3 epoch 2 isr [1 3]")
	s.maintain().wrote("")
	s.wait(time.Hour).wrote("leader 1 epoch 3 isr [1 3]")
}

func TestABrokerInMaintenanceLeadsWhileNoOtherCan(t *testing.T) {
	s := newStory(t, 1, 2).maintain(1)
	s.die(2).wrote("leader 1 epoch 2 isr [1]")
	s.register(2).wrote("")
	s.propose(1, 2).wrote("leader 1 epoch 2 isr [1 2]; leader 2 epoch 3 isr [1 2]")
	s.maintain(1, 2).wrote("")
	s.wait(time.Hour).wrote("")
	s.maintain(2).wrote("leader 1 epoch 4 isr [1 2]")

	newStory(t, 1).maintain(1).wrote("")
}

func TestEndingOneMaintenanceRelievesAnotherBroker(t *testing.T) {
	s := newStory(t, 1, 2).maintain(1, 2).wrote("")
	s.maintain(1).wrote("leader 2 epoch 1 isr [1 2]")
}

func TestNewPartitionsAndMovesAvoidALeaderInMaintenance(t *testing.T) {
	s := newStory(t, 1).maintain(2)
	s.observe(Observation{Topics: []Topic{{Name: "u", Topic: znode.Topic{ID: [16]byte{2}, Partitions: []znode.Assignment{{Replicas: []int32{2, 3}}}}}}})
	s.wrote("leader 3 epoch 0 isr [2 3]")
	s.move([]int32{2, 3})
	s.propose(1, 2, 3)
	s.equal(s.state().Leader, int32(3))
}
