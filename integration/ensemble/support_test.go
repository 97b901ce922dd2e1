package ensemble

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/integration/internal/harness"
)

// joinAlone makes a group of one member that owns the first partitions of a topic, and
// that needs no heartbeat. It returns the member's id.
func joinAlone(t testing.TB, client *kgo.Client, group, topic string, partitions int) string {
	t.Helper()
	subscription := kmsg.ConsumerMemberMetadata{Topics: []string{topic}}
	join := &kmsg.JoinGroupRequest{
		Group: group, InstanceID: new("worker"), SessionTimeoutMillis: 1_800_000, RebalanceTimeoutMillis: 60_000, ProtocolType: "consumer",
		Protocols: []kmsg.JoinGroupRequestProtocol{{Name: "range", Metadata: subscription.AppendTo(nil)}},
	}
	var joined *kmsg.JoinGroupResponse
	harness.Eventually(t, "the coordinator has loaded", func() (err error) {
		joined, err = join.RequestWith(harness.Context(t), client)
		harness.Check(t, err)
		if err = kerr.ErrorForCode(joined.ErrorCode); !kerr.IsRetriable(err) {
			harness.Check(t, err)
		}
		return err
	})
	owned := kmsg.ConsumerMemberAssignmentTopic{Topic: topic}
	for partition := range int32(partitions) {
		owned.Partitions = append(owned.Partitions, partition)
	}
	assignment := kmsg.ConsumerMemberAssignment{Topics: []kmsg.ConsumerMemberAssignmentTopic{owned}}
	sync := &kmsg.SyncGroupRequest{
		Group: group, Generation: joined.Generation, MemberID: joined.MemberID, InstanceID: join.InstanceID,
		ProtocolType: joined.ProtocolType, Protocol: joined.Protocol,
		GroupAssignment: []kmsg.SyncGroupRequestGroupAssignment{{MemberID: joined.MemberID, MemberAssignment: assignment.AppendTo(nil)}},
	}
	synced, err := sync.RequestWith(harness.Context(t), client)
	harness.Check(t, err)
	harness.Check(t, kerr.ErrorForCode(synced.ErrorCode))
	return joined.MemberID
}
