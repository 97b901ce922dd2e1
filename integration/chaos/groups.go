package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/integration/internal/harness"
	"github.com/klamm/klamm/integration/internal/wire"
)

const (
	groupsTopic = "commits"
	// Consecutive ids fall on different journal partitions, and so on every broker.
	groupCount      = 6
	groupPartitions = 2
	groupTimeout    = time.Second
	groupPause      = 20 * time.Millisecond
)

// groups commits ever higher offsets for several groups. Meanwhile it reads them
// back from every broker, deposed or not. No reading may be below what was
// acknowledged before it began, or above what was ever sent. The znodes may trail
// while ZooKeeper is away or after a rewind, and must catch up once faults are healed.
type groups struct {
	t       harness.T
	cluster *harness.Cluster
	groups  []*committer
	ctx     context.Context
	stop    func()
	// znodes is false beside a Kafka broker, which does not write them and,
	// once deposed, answers from its memory. Then only the end is checked, and
	// the znodes of the groups that klamm has by then.
	znodes   bool
	readings atomic.Int64
}

// committer is the only member of its group.
type committer struct {
	id                  string
	sent, acknowledged  atomic.Int64
	successes, failures atomic.Int64

	memberID   string
	generation int32
	joined     bool
}

func startGroups(t harness.T, c *harness.Cluster) workload {
	c.CreateTopic(groupsTopic, groupPartitions, 3)
	admin := c.Admin()
	harness.Eventually(t, "the offsets journal", func() error {
		return admin.FindGroupCoordinators(harness.Context(t), "any").Error()
	})
	admin.Close()

	var running sync.WaitGroup
	ctx, cancel := context.WithCancel(t.Context())
	w := &groups{t: t, cluster: c, ctx: ctx, stop: func() { cancel(); running.Wait() }}
	w.znodes = !slices.ContainsFunc(c.Brokers, func(b *harness.Broker) bool { return b.Kind == harness.Java })
	t.Cleanup(w.stop)
	for i := range groupCount {
		w.groups = append(w.groups, &committer{id: fmt.Sprint("chaos-", i)})
	}
	for _, g := range w.groups {
		running.Go(func() { w.keepCommitting(g) })
	}
	if w.znodes {
		for _, b := range c.Brokers {
			running.Go(func() { w.keepFetching(b.String(), b.Addr()) })
		}
	}
	w.WaitForProgress()
	return w
}

func (w *groups) pause() bool {
	select {
	case <-time.After(groupPause):
		return true
	case <-w.ctx.Done():
		return false
	}
}

// keepCommitting stays with a broker for as long as that acknowledges, and
// otherwise tries the next. It believes no metadata.
func (w *groups) keepCommitting(g *committer) {
	for turn := 0; w.ctx.Err() == nil; turn++ {
		conn := wire.New(w.cluster.Brokers[turn%len(w.cluster.Brokers)].Addr(), groupTimeout)
		for w.pause() && g.step(conn) == nil {
		}
		conn.Close()
	}
}

func (g *committer) step(conn *wire.Conn) error {
	if !g.joined {
		return g.join(conn)
	}
	offset := g.sent.Add(1)
	req := &kmsg.OffsetCommitRequest{Version: 8, Group: g.id, Generation: g.generation, MemberID: g.memberID, InstanceID: &g.id}
	req.Topics = []kmsg.OffsetCommitRequestTopic{{Topic: groupsTopic}}
	for p := range int32(groupPartitions) {
		req.Topics[0].Partitions = append(req.Topics[0].Partitions, kmsg.OffsetCommitRequestTopicPartition{Partition: p, Offset: offset, LeaderEpoch: -1})
	}
	resp, err := conn.Do(req)
	if err == nil {
		for _, p := range resp.(*kmsg.OffsetCommitResponse).Topics[0].Partitions {
			err = errors.Join(err, kerr.ErrorForCode(p.ErrorCode))
		}
	}
	if err != nil {
		// The request may still be on its way. Only a new generation keeps it
		// from overtaking the next, on Kafka too.
		g.joined = false
		g.failures.Add(1)
		return err
	}
	g.acknowledged.Store(offset)
	g.successes.Add(1)
	return nil
}

// join is static, so that the attempts it gives up leave no ghosts to wait for.
func (g *committer) join(conn *wire.Conn) error {
	resp, err := conn.Do(&kmsg.JoinGroupRequest{
		Version: 7, Group: g.id, MemberID: g.memberID, InstanceID: &g.id, SessionTimeoutMillis: 60_000, RebalanceTimeoutMillis: 60_000,
		ProtocolType: "chaos", Protocols: []kmsg.JoinGroupRequestProtocol{{Name: "alone"}},
	})
	if err != nil {
		return err
	}
	joined := resp.(*kmsg.JoinGroupResponse)
	if joined.ErrorCode == kerr.UnknownMemberID.Code || joined.ErrorCode == kerr.FencedInstanceID.Code {
		g.memberID = ""
		return nil
	} else if joined.ErrorCode != 0 {
		return kerr.ErrorForCode(joined.ErrorCode)
	}
	g.memberID, g.generation = joined.MemberID, joined.Generation
	resp, err = conn.Do(&kmsg.SyncGroupRequest{Version: 3, Group: g.id, MemberID: g.memberID, InstanceID: &g.id, Generation: g.generation})
	if err != nil {
		return err
	}
	err = kerr.ErrorForCode(resp.(*kmsg.SyncGroupResponse).ErrorCode)
	g.joined = err == nil
	return err
}

// check runs one reading of a group's offsets and judges it. A reading that fails proves nothing.
func (w *groups) check(g *committer, source string, read func() ([]int64, error)) error {
	floor := g.acknowledged.Load()
	offsets, err := read()
	if err != nil {
		return err
	}
	w.readings.Add(1)
	for p, offset := range offsets {
		if ceiling := g.sent.Load(); (floor > 0 && offset < floor) || offset > ceiling {
			w.t.Errorf("%s %s has offset %d for partition %d of group %s, with %d acknowledged and %d sent",
				time.Now().Format("15:04:05.000"), source, offset, p, g.id, floor, ceiling)
		}
	}
	return nil
}

func (w *groups) keepFetching(name, addr string) {
	conn := wire.New(addr, 10*groupTimeout) // long enough to hear what a frozen broker says on waking
	defer conn.Close()
	for turn := 0; w.pause(); turn++ {
		g := w.groups[turn%groupCount]
		_ = w.check(g, name, func() ([]int64, error) { return g.fetchOffsets(conn) })
	}
}

func (g *committer) fetchOffsets(conn *wire.Conn) (offsets []int64, err error) {
	req := &kmsg.OffsetFetchRequest{Version: 7, Group: g.id, Topics: []kmsg.OffsetFetchRequestTopic{{Topic: groupsTopic}}}
	for p := range int32(groupPartitions) {
		req.Topics[0].Partitions = append(req.Topics[0].Partitions, p)
	}
	resp, err := conn.Do(req)
	if err != nil {
		return nil, err
	}
	fetched := resp.(*kmsg.OffsetFetchResponse)
	err = kerr.ErrorForCode(fetched.ErrorCode)
	for _, topic := range fetched.Topics {
		for _, p := range topic.Partitions {
			offsets, err = append(offsets, p.Offset), errors.Join(err, kerr.ErrorForCode(p.ErrorCode))
		}
	}
	return offsets, err
}

// znodesCaughtUp fails while a znode is below an offset.
func (w *groups) znodesCaughtUp(g *committer, floor int64) error {
	for p := range groupPartitions {
		text, err := w.cluster.ZooKeeper.Get(fmt.Sprintf("/consumers/%s/offsets/%s/%d", g.id, groupsTopic, p))
		if err != nil {
			return err
		}
		if offset, err := strconv.ParseInt(text, 10, 64); err != nil || offset < floor || offset > g.sent.Load() {
			return fmt.Errorf("ZooKeeper has %q for partition %d of %s, with %d acknowledged and %d sent", text, p, g.id, floor, g.sent.Load())
		}
	}
	return nil
}

func (w *groups) WaitForProgress() {
	var before []int64
	for _, g := range w.groups {
		before = append(before, g.sent.Load())
	}
	harness.Eventually(w.t, "every group to commit", func() error {
		for i, g := range w.groups {
			if g.acknowledged.Load() <= before[i] {
				return fmt.Errorf("%s has had no commit acknowledged since %d", g.id, g.acknowledged.Load())
			}
			if w.znodes {
				if err := w.znodesCaughtUp(g, before[i]+1); err != nil {
					return err
				}
			}
		}
		return nil
	})
}

func (w *groups) Verify() {
	w.WaitForProgress()
	w.stop()
	var successes, failures int64
	for _, g := range w.groups {
		harness.Eventually(w.t, "the last offsets of "+g.id, func() (err error) {
			for _, b := range w.cluster.Brokers {
				conn := wire.New(b.Addr(), groupTimeout)
				err = w.check(g, b.String(), func() ([]int64, error) { return g.fetchOffsets(conn) })
				if conn.Close(); err == nil && b.Kind == harness.Klamm {
					return w.znodesCaughtUp(g, g.acknowledged.Load())
				} else if err == nil {
					break
				}
			}
			return err
		})
		successes, failures = successes+g.successes.Load(), failures+g.failures.Load()
	}
	w.t.Logf("groups: %d commits acknowledged, %d failed, %d readings checked", successes, failures, w.readings.Load())
}
