package consumergroup

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/consumergroup/internal/reconcile"
	"github.com/klamm/klamm/log"
)

// OffsetFetch returns committed offsets from their znodes, or from the journal while ZooKeeper is
// unavailable. With RequireStable, an offset that a pending commit may change gets
// UNSTABLE_OFFSET_COMMIT (KIP-447).
func (c *Coordinator) OffsetFetch(ctx context.Context, req *kmsg.OffsetFetchRequest) *kmsg.OffsetFetchResponse {
	resp := &kmsg.OffsetFetchResponse{Version: req.Version}
	if req.Version >= 8 {
		resp.Groups = make([]kmsg.OffsetFetchResponseGroup, len(req.Groups))
		c.znodes.ReadTogether(ctx, len(req.Groups), func(ctx context.Context, i int) { resp.Groups[i] = c.fetchGroup(ctx, req, req.Groups[i]) })
		return resp
	}

	asked := kmsg.OffsetFetchRequestGroup{Group: req.Group}
	if req.Topics != nil || req.Version < 2 { // from version 2, nil asks for all
		asked.Topics = make([]kmsg.OffsetFetchRequestGroupTopic, len(req.Topics))
		for i, topic := range req.Topics {
			asked.Topics[i] = kmsg.OffsetFetchRequestGroupTopic{Topic: topic.Topic, Partitions: topic.Partitions}
		}
	}
	answer := c.fetchGroup(ctx, req, asked)
	resp.ErrorCode = answer.ErrorCode
	for _, topic := range answer.Topics {
		flat := kmsg.OffsetFetchResponseTopic{Topic: topic.Topic}
		for _, p := range topic.Partitions {
			flat.Partitions = append(flat.Partitions, kmsg.OffsetFetchResponseTopicPartition(p))
		}
		resp.Topics = append(resp.Topics, flat)
	}
	return resp
}

func (c *Coordinator) fetchGroup(ctx context.Context, req *kmsg.OffsetFetchRequest, asked kmsg.OffsetFetchRequestGroup) kmsg.OffsetFetchResponseGroup {
	var only map[string][]int32
	if asked.Topics != nil {
		only = make(map[string][]int32, len(asked.Topics))
		for _, topic := range asked.Topics {
			only[topic.Topic] = append(only[topic.Topic], topic.Partitions...)
		}
	}
	read := c.readOffsets
	if req.Version == 0 {
		read = c.readZnodes
	}
	if req.Version < memberEpochVersion {
		asked.MemberID, asked.MemberEpoch = nil, -1
	}
	found, code := read(ctx, asked, only)
	answer := kmsg.OffsetFetchResponseGroup{Group: asked.Group, ErrorCode: code}
	if code != 0 && req.Version >= 2 {
		return answer
	}
	c.logUnreadable(asked.Group, found)
	if asked.Topics == nil {
		asked.Topics = topicsWithOffsets(found)
	}
	for _, topic := range asked.Topics {
		replies := make([]kmsg.OffsetFetchResponseGroupTopicPartition, len(topic.Partitions))
		for i, partition := range topic.Partitions {
			reply := kmsg.OffsetFetchResponseGroupTopicPartition{Partition: partition, Offset: -1, LeaderEpoch: -1, Metadata: new("")}
			switch f := found[log.TopicPartition{Topic: topic.Topic, Partition: partition}]; {
			case code != 0: // versions 0 and 1 have no other place for it
				reply.ErrorCode = code
			case f.Unstable && req.RequireStable:
				reply.ErrorCode = kerr.UnstableOffsetCommit.Code
			case f.Err != nil:
				reply.ErrorCode = kerr.UnknownServerError.Code
			case f.Found:
				reply.Offset, reply.LeaderEpoch, *reply.Metadata = f.Offset, f.LeaderEpoch, f.Metadata
			case req.Version == 0:
				reply.ErrorCode = kerr.UnknownTopicOrPartition.Code
			}
			replies[i] = reply
		}
		answer.Topics = append(answer.Topics, kmsg.OffsetFetchResponseGroupTopic{Topic: topic.Topic, Partitions: replies})
	}
	return answer
}

// readOffsets reads a group's offsets as its coordinator.
func (c *Coordinator) readOffsets(ctx context.Context, asked kmsg.OffsetFetchRequestGroup, only map[string][]int32) (reconcile.Answers, int16) {
	group := asked.Group
	s, code := c.lockIfLoaded(group)
	if code != 0 {
		return nil, code
	}
	joined := !s.empty(group)
	if g := s.consumerGroups[group]; g != nil {
		code = g.state.ValidateFetch(asked.MemberID, asked.MemberEpoch)
	}
	s.mu.Unlock()
	if code != 0 {
		return nil, code
	}
	found, err := s.offsets.FetchWithFallback(ctx, group, only, joined)
	return found, fetchCode(err)
}

// readZnodes reads a group's offsets as any broker does for version 0.
func (c *Coordinator) readZnodes(ctx context.Context, asked kmsg.OffsetFetchRequestGroup, only map[string][]int32) (reconcile.Answers, int16) {
	ctx, cancel := context.WithTimeout(ctx, c.options.Config.CommitTimeout)
	defer cancel()
	stored, err := c.znodes.Offsets(ctx, asked.Group, only)
	if err != nil {
		return nil, fetchCode(err)
	}
	return reconcile.FromZnodes(stored, time.Now()), 0
}

func (c *Coordinator) logUnreadable(group string, found reconcile.Answers) {
	for _, f := range found {
		if f.Err != nil {
			c.sampled.Error().Err(f.Err).Str("group", group).Msg("cannot serve an offset; set its znode to a number, or delete it")
		}
	}
}

// withOffsets lists, in order, the partitions that have a znode.
func withOffsets(found reconcile.Answers) []log.TopicPartition {
	var partitions []log.TopicPartition
	for tp, f := range found {
		if f.Found || f.Err != nil {
			partitions = append(partitions, tp)
		}
	}
	slices.SortFunc(partitions, func(a, b log.TopicPartition) int {
		return cmp.Or(cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Partition, b.Partition))
	})
	return partitions
}

func topicsWithOffsets(found reconcile.Answers) (topics []kmsg.OffsetFetchRequestGroupTopic) {
	for _, tp := range withOffsets(found) {
		if len(topics) == 0 || topics[len(topics)-1].Topic != tp.Topic {
			topics = append(topics, kmsg.OffsetFetchRequestGroupTopic{Topic: tp.Topic})
		}
		last := &topics[len(topics)-1]
		last.Partitions = append(last.Partitions, tp.Partition)
	}
	return topics
}
