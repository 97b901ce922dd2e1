package plan

import (
	"testing"

	"github.com/klamm/klamm/coordinator/internal/znode"
)

func TestADeletionWaitsForADeadBrokerUnlessAllReadTheirMissedDeletions(t *testing.T) {
	for _, test := range []struct {
		allRead, offsetsOffline bool
		deleted                 string
		missed                  int
	}{{true, false, "[t]", 2}, {false, false, "[]", 0}, {true, true, "[]", 0}} {
		s := newStory(t, 1, 2)
		s.config.KeepsDeleted, s.config.AllReadMissedDeletions = true, func() bool { return test.allRead }
		journalOn := int32(3)
		if test.offsetsOffline {
			journalOn = 2
		}
		s.observe(Observation{Topics: []Topic{{Name: offsetsTopic, Topic: znode.Topic{ID: [16]byte{7}, Partitions: []znode.Assignment{{Replicas: []int32{journalOn}}}}}}})
		s.die(2).observe(Observation{Deletions: []string{"t"}})
		s.equal(s.last.Writes.Kept[0].ISR, "[[1]]")
		s.equal(s.last.Writes.DeletedTopics, "[]")
		s.die(1)
		s.equal(s.last.Writes.DeletedTopics, test.deleted)
		s.equal(len(s.last.Writes.Missed), test.missed)
	}
}

func TestACoordinatorHearsOfTheDeletionThatItsReturnEnds(t *testing.T) {
	s := newStory(t, 1)
	s.klamm = true
	s.config.KeepsDeleted, s.config.AllReadMissedDeletions = true, func() bool { return true }
	s.observe(Observation{Topics: []Topic{{Name: offsetsTopic, Topic: znode.Topic{ID: [16]byte{7}, Partitions: []znode.Assignment{{Replicas: []int32{2}}}}}}})
	s.die(1, 2).observe(Observation{Deletions: []string{"t"}})
	s.register(2).told(2, "UpdateMetadata LeaderAndISR UpdateMetadata")
	s.equal(s.last.Writes.DeletedTopics, "[t]")
}
