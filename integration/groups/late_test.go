package groups

import (
	"errors"
	"io"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/integration/internal/harness"
	"github.com/klamm/klamm/integration/internal/wire"
)

// connect returns a connection that the only broker has accepted.
func (s *scene) connect() *wire.Conn {
	conn := wire.New(s.coordinator().Addr(), time.Minute)
	s.t.Cleanup(conn.Close)
	_, err := conn.Do(&kmsg.ApiVersionsRequest{})
	harness.Check(s.t, err)
	return conn
}

func joining(member string) *kmsg.ConsumerGroupHeartbeatRequest {
	return &kmsg.ConsumerGroupHeartbeatRequest{
		Version: 1, Group: group, MemberID: member, RebalanceTimeoutMillis: 600_000,
		SubscribedTopicNames: []string{topic}, Topics: []kmsg.ConsumerGroupHeartbeatRequestTopic{},
	}
}

// beat repeats a heartbeat, which must have all its fields, until it is told of that many partitions.
func (s *scene) beat(conn *wire.Conn, req *kmsg.ConsumerGroupHeartbeatRequest, count int) {
	s.t.Helper()
	harness.Eventually(s.t, req.MemberID+" to have its assignment", func() error {
		answer, err := conn.Do(req)
		harness.Check(s.t, err)
		resp := answer.(*kmsg.ConsumerGroupHeartbeatResponse)
		if resp.ErrorCode != 0 {
			return kerr.ErrorForCode(resp.ErrorCode)
		}
		req.MemberEpoch = resp.MemberEpoch
		told, owned := 0, []kmsg.ConsumerGroupHeartbeatRequestTopic{}
		for _, t := range resp.Assignment.Topics {
			told, owned = told+len(t.Partitions), append(owned, kmsg.ConsumerGroupHeartbeatRequestTopic(t))
		}
		if told != count {
			return errors.New("it has another")
		}
		req.Topics = owned
		return nil
	})
}

// overtakenHeartbeatsFreeNothing has a member give up on requests, which then arrive after their successor.
func overtakenHeartbeatsFreeNothing(t *testing.T, options harness.Options) {
	s := newConsumerScene(t, options)
	s.commit(group, 0)
	abandoned, current := []*wire.Conn{s.connect(), s.connect(), s.connect()}, s.connect()
	first, second := joining("first"), joining("second")
	s.beat(current, first, partitions)
	s.beat(current, second, 0)

	for i, epoch := range []int32{0, first.MemberEpoch, -1} {
		late := joining("first")
		late.MemberEpoch = epoch
		if resp, err := abandoned[i].Do(late); !errors.Is(err, io.EOF) {
			t.Errorf("a late heartbeat with epoch %d got %+v and %v, and not a closed connection", epoch, resp, err)
		}
	}
	described, err := s.describeConsumerGroup()
	if err != nil || len(described.Members) != 2 {
		t.Fatalf("the group is %+v: %v", described, err)
	}
	for _, m := range described.Members {
		if m.MemberID == "first" && len(m.Assignment.TopicPartitions[0].Partitions) != partitions {
			t.Fatalf("the first member is left with %v", m.Assignment.TopicPartitions)
		}
	}

	// A client that was using such a connection after all goes on with a new one.
	s.beat(abandoned[0], first, partitions/2)
	s.beat(abandoned[0], first, partitions/2)
	s.beat(current, second, partitions/2)
}

// aDeletedTopicsOffsetIsRefused has a member commit before it hears that its topic has been made again.
func aDeletedTopicsOffsetIsRefused(t *testing.T, options harness.Options) {
	s := newConsumerScene(t, options)
	s.CreateTopic("refunds", 1, 1)
	s.commit(group, 0)
	conn, member := s.connect(), joining("member")
	member.SubscribedTopicNames = []string{topic, "refunds"}
	s.beat(conn, member, partitions+1)
	wantCodes := func(want ...int16) {
		t.Helper()
		req := &kmsg.OffsetCommitRequest{Version: 9, Group: group, MemberID: member.MemberID, Generation: member.MemberEpoch}
		for _, name := range member.SubscribedTopicNames {
			req.Topics = append(req.Topics, kmsg.OffsetCommitRequestTopic{Topic: name, Partitions: []kmsg.OffsetCommitRequestTopicPartition{{Offset: 100}}})
		}
		resp, err := conn.Do(req)
		harness.Check(t, err)
		for i, answer := range resp.(*kmsg.OffsetCommitResponse).Topics {
			if got := answer.Partitions[0].ErrorCode; got != want[i] {
				t.Fatalf("the commit for %s got error code %d, want %d", answer.Topic, got, want[i])
			}
		}
	}

	_, err := s.admin.DeleteTopic(harness.Context(t), topic)
	harness.Check(t, err)
	harness.Eventually(t, "the topic to be made again", func() error {
		_, err := s.admin.CreateTopic(harness.Context(t), 1, 1, nil, topic)
		return err
	})
	s.WaitHealthy(topic)
	wantCodes(kerr.UnknownTopicOrPartition.Code, 0)
	s.beat(conn, member, 1) // it is now revoking the deleted topic
	wantCodes(kerr.UnknownTopicOrPartition.Code, 0)
	s.beat(conn, member, 2)
	wantCodes(0, 0)
}
