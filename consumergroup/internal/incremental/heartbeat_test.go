package incremental

import (
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

func TestAnAssignmentIsRepeatedUntilItIsAcknowledged(t *testing.T) {
	orders := Topic{"orders", [16]byte{1}, 1}
	env := Env{
		Config: Config{SessionTimeout: 3 * time.Second, HeartbeatInterval: time.Second, MaxSize: 1, Assignors: []string{"uniform"}},
		Now:    time.Unix(0, 0), Catalog: NewCatalog([]Topic{orders}, nil),
	}
	g := New(env.Now, 1)
	joined, _ := g.Heartbeat(env, Heartbeat{Request: &kmsg.ConsumerGroupHeartbeatRequest{
		MemberID: "a", SubscribedTopicNames: []string{orders.Name}, Topics: []kmsg.ConsumerGroupHeartbeatRequestTopic{},
	}})
	repeats := func(owned []kmsg.ConsumerGroupHeartbeatRequestTopic) (times int) {
		for range 6 {
			env.Now = env.Now.Add(env.HeartbeatInterval)
			resp, _ := g.Heartbeat(env, Heartbeat{Request: &kmsg.ConsumerGroupHeartbeatRequest{
				MemberID: "a", MemberEpoch: joined.MemberEpoch, RebalanceTimeoutMillis: unchangedTimeout, Topics: owned,
			}})
			if resp.Assignment != nil {
				times++
			}
			owned = nil
		}
		return times
	}
	if times := repeats(nil); times != 2 {
		t.Errorf("in two sessions it was repeated %d times", times)
	}
	if times := repeats([]kmsg.ConsumerGroupHeartbeatRequestTopic{{TopicID: orders.ID, Partitions: []int32{0}}}); times != 0 {
		t.Errorf("once acknowledged it was repeated %d times", times)
	}
}
