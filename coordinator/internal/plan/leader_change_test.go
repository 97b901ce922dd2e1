package plan

import (
	"testing"

	"github.com/klamm/klamm/coordinator/leaderchange"
)

// Broker 1 resumes epoch 1 on an older copy of its disk, and broker 2, which left the ISR in that epoch, notices.
func TestALogCountsIfItGoesFurtherThanThatOfADeposedLeader(t *testing.T) {
	for thirdEnds, want := range map[int64]int32{24: 3, 4: 2} {
		s := newStory(t, 1, 2, 3)
		s.shutDown(2)
		s.register(2)
		s.changeLeader(s.now, 2, leaderchange.Request{TopicID: topicID, LeaderEpoch: 1})
		s.finish(s.now)
		s.show(1, LogEnd{Known: true, Epoch: 1, Offset: 4}).show(2, LogEnd{Known: true, Offset: 13}).show(3, LogEnd{Known: true, Epoch: 1, Offset: thirdEnds})
		s.equal(s.state().Leader, want)
	}
}
