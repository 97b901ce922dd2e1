package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	mathrand "math/rand/v2"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/coordinator/sched"
	"github.com/klamm/klamm/integration/internal/harness"
	"github.com/klamm/klamm/integration/internal/wire"
)

const (
	membersTopic                       = "members"
	memberGroupCount, membersInEach    = 2, 3
	memberPartitions                   = 6
	memberPause, memberRevocationDelay = 100 * time.Millisecond, 300 * time.Millisecond
)

// members keeps groups of KIP-848 rebalancing: each member leaves or vanishes after a few seconds, and a new
// one joins. A member commits all that it holds between heartbeats, and is slow to give a partition up, so
// that owners sees a partition that is handed over too early.
type members struct {
	t       harness.T
	cluster *harness.Cluster
	topicID [16]byte
	groups  []*memberGroup
	stop    func()
}

type memberGroup struct {
	owners
	id     string
	offset atomic.Int64
	// committed has the last offset that was acknowledged for each partition.
	committed     [memberPartitions]atomic.Int64
	joins, fenced atomic.Int64
}

// allKlamm reports whether every broker has Kafka 4's features.
func allKlamm(c *harness.Cluster) bool {
	return !slices.ContainsFunc(c.Brokers, func(b *harness.Broker) bool { return b.Kind != harness.Klamm })
}

// startMembers starts no group beside other kinds of broker.
func startMembers(t harness.T, c *harness.Cluster) workload {
	w := &members{t: t, cluster: c}
	if !allKlamm(c) {
		return w
	}
	c.WaitFeatures(true)
	c.CreateTopic(membersTopic, memberPartitions, 1)
	metadata, err := c.Broker(1).Metadata(membersTopic)
	harness.Check(t, err)
	w.topicID = metadata.Topics[0].TopicID
	var loops []func(context.Context)
	for i := range memberGroupCount {
		g := &memberGroup{id: fmt.Sprint("members-", i), owners: owners{newest: map[int32]claim{}}}
		w.groups = append(w.groups, g)
		for range membersInEach {
			loops = append(loops, func(ctx context.Context) { w.keepJoining(ctx, g) })
		}
	}
	w.stop = spawn(t, loops...)
	w.WaitForProgress()
	return w
}

// keepJoining stays with a broker for as long as that answers as coordinator, and otherwise tries the next.
func (w *members) keepJoining(ctx context.Context, g *memberGroup) {
	m := w.newMember(g)
	for turn := 0; ctx.Err() == nil; turn++ {
		conn := wire.New(w.cluster.Brokers[turn%len(w.cluster.Brokers)].Addr(), groupTimeout)
		var err error
		for err == nil && sched.Sleep(ctx, memberPause) {
			err = m.step(conn)
			if removed := errors.Is(err, kerr.UnknownMemberID) || errors.Is(err, kerr.FencedMemberEpoch); removed || errors.Is(err, errGone) {
				if m, err = w.newMember(g), nil; removed {
					g.fenced.Add(1)
				}
			}
		}
		if conn.Close(); err != nil && inexplicable.MatchString(err.Error()) || errors.Is(err, kerr.UnsupportedVersion) {
			w.t.Errorf("a member of %s was told: %v", g.id, err)
			return
		}
	}
}

var errGone = errors.New("the member has left or vanished")

type member struct {
	*members
	group  *memberGroup
	id     string
	epoch  int32
	claims map[int32]claim
	// revokeAt is when it gives up the partitions that are no longer assigned, and goneAt when it goes.
	assigned         []int32
	revokeAt, goneAt time.Time
}

func (w *members) newMember(g *memberGroup) *member {
	return &member{members: w, group: g, id: rand.Text(), claims: map[int32]claim{}, goneAt: time.Now().Add(2*time.Second + mathrand.N(6*time.Second))}
}

func (m *member) step(conn *wire.Conn) error {
	if time.Now().After(m.goneAt) {
		if mathrand.IntN(4) > 0 {
			_, _ = conn.Do(m.heartbeatRequest(-1)) // if that fails, it has vanished
		}
		return errGone
	}
	if err := m.commit(conn); err != nil && !errors.Is(err, kerr.StaleMemberEpoch) { // the heartbeat brings the epoch
		return err
	}
	if time.Now().After(m.revokeAt) {
		maps.DeleteFunc(m.claims, func(partition int32, _ claim) bool { return !slices.Contains(m.assigned, partition) })
	}
	return m.heartbeat(conn)
}

// heartbeatRequest sets every field, so that a lost reply needs no care.
func (m *member) heartbeatRequest(epoch int32) *kmsg.ConsumerGroupHeartbeatRequest {
	request := &kmsg.ConsumerGroupHeartbeatRequest{
		Version: 1, Group: m.group.id, MemberID: m.id, MemberEpoch: epoch, RebalanceTimeoutMillis: 60_000,
		SubscribedTopicNames: []string{membersTopic}, Topics: []kmsg.ConsumerGroupHeartbeatRequestTopic{},
	}
	if len(m.claims) > 0 {
		request.Topics = append(request.Topics, kmsg.ConsumerGroupHeartbeatRequestTopic{TopicID: m.topicID, Partitions: slices.Collect(maps.Keys(m.claims))})
	}
	return request
}

func (m *member) heartbeat(conn *wire.Conn) error {
	reply, err := conn.Do(m.heartbeatRequest(m.epoch))
	if err != nil {
		return err
	}
	response := reply.(*kmsg.ConsumerGroupHeartbeatResponse)
	if err := kerr.ErrorForCode(response.ErrorCode); err != nil {
		return err
	}
	if m.epoch == 0 {
		m.group.joins.Add(1)
	}
	if m.epoch = response.MemberEpoch; response.Assignment == nil {
		return nil
	}
	var assigned []int32
	for _, topic := range response.Assignment.Topics {
		assigned = append(assigned, topic.Partitions...)
	}
	if slices.Sort(assigned); !slices.Equal(assigned, m.assigned) {
		m.assigned, m.revokeAt = assigned, time.Now().Add(memberRevocationDelay)
	}
	for _, partition := range assigned {
		if _, held := m.claims[partition]; !held {
			m.claims[partition] = claim{m.id, m.epoch}
			m.report(m.group.grant(partition, m.claims[partition]))
		}
	}
	return nil
}

func (m *member) commit(conn *wire.Conn) error {
	if len(m.claims) == 0 {
		return nil
	}
	offset, topic := m.group.offset.Add(1), kmsg.OffsetCommitRequestTopic{Topic: membersTopic}
	for partition := range m.claims {
		topic.Partitions = append(topic.Partitions, kmsg.OffsetCommitRequestTopicPartition{Partition: partition, Offset: offset, LeaderEpoch: -1})
	}
	superseded := m.group.superseded(m.claims)
	reply, err := conn.Do(&kmsg.OffsetCommitRequest{Version: 9, Group: m.group.id, MemberID: m.id, Generation: m.epoch, Topics: []kmsg.OffsetCommitRequestTopic{topic}})
	if err != nil {
		return err
	}
	for _, p := range reply.(*kmsg.OffsetCommitResponse).Topics[0].Partitions {
		if err := kerr.ErrorForCode(p.ErrorCode); err != nil {
			return err
		}
		m.group.committed[p.Partition].Store(offset)
	}
	m.report(superseded)
	return nil
}

func (m *member) report(twoOwners error) {
	if twoOwners != nil {
		m.t.Errorf("%s %s has two owners: %v", time.Now().Format("15:04:05.000"), m.group.id, twoOwners)
	}
}

// WaitForProgress waits until every partition has had an owner who could commit.
func (w *members) WaitForProgress() {
	var before []int64
	for _, g := range w.groups {
		before = append(before, g.offset.Load())
	}
	harness.Eventually(w.t, "every partition has an owner", func() error {
		for i, g := range w.groups {
			for partition := range g.committed {
				if g.committed[partition].Load() <= before[i] && !w.t.Failed() {
					return fmt.Errorf("no member of %s commits partition %d", g.id, partition)
				}
			}
		}
		return nil
	})
}

func (w *members) Verify() {
	if len(w.groups) == 0 {
		w.cluster.WaitFeatures(allKlamm(w.cluster))
		return
	}
	w.WaitForProgress()
	for _, g := range w.groups {
		harness.Eventually(w.t, "a partition of "+g.id+" changes hands", func() error {
			if g.handedOver() == 0 {
				return errors.New("none has")
			}
			return nil
		})
	}
	w.stop()
	for _, g := range w.groups {
		w.t.Logf("%s: %d members joined, %d were removed, and partitions changed hands %d times", g.id, g.joins.Load(), g.fenced.Load(), g.handedOver())
	}
	for _, b := range w.cluster.Brokers {
		log, err := os.ReadFile(b.LogPath())
		if harness.Check(w.t, err); strings.Contains(string(log), "the feature has gone off") {
			w.t.Errorf("a fault switched a feature off at %s", b)
		}
	}
}
