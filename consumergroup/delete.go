package consumergroup

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/consumergroup/internal/offsets"
	"github.com/klamm/klamm/consumergroup/internal/reconcile"
	"github.com/klamm/klamm/log"
)

// DeleteGroups deletes groups that have no members (KIP-229). It responds once they are gone from both
// the journal and ZooKeeper.
func (c *Coordinator) DeleteGroups(ctx context.Context, req *kmsg.DeleteGroupsRequest) *kmsg.DeleteGroupsResponse {
	resp := &kmsg.DeleteGroupsResponse{Version: req.Version}
	for _, id := range req.Groups {
		writes, code := c.deleteGroup(ctx, id)
		if code == 0 {
			code = storageCode(writes.Wait(ctx))
		}
		resp.Groups = append(resp.Groups, kmsg.DeleteGroupsResponseGroup{Group: id, ErrorCode: code})
	}
	return resp
}

func (c *Coordinator) deleteGroup(ctx context.Context, id string) (offsets.Writes, int16) {
	s, toDelete, code := c.lockForDeletion(ctx, id)
	if code != 0 {
		return nil, code
	}
	defer s.mu.Unlock()
	if !s.empty(id) {
		return nil, kerr.NonEmptyGroup.Code
	}
	return append(s.offsets.Delete(id, toDelete), s.removeGroup(id)...), 0
}

// lockForDeletion is lock for a group that must exist and must have no ZooKeeper-era consumer. It also
// returns the partitions for which the group has an offset in either store.
func (c *Coordinator) lockForDeletion(ctx context.Context, id string) (*shard, []log.TopicPartition, int16) {
	s, code := c.lockIfLoaded(id)
	if code != 0 {
		return nil, nil, code
	}
	s.mu.Unlock()
	ctx, cancel := context.WithTimeout(ctx, c.options.Config.CommitTimeout)
	defer cancel()
	if inUse, err := c.znodes.HasLegacyMembers(ctx, id); err != nil {
		return nil, nil, storageCode(err)
	} else if inUse {
		return nil, nil, kerr.NonEmptyGroup.Code
	}
	found, err := s.offsets.Fetch(ctx, id, nil, false)
	if err != nil {
		return nil, nil, storageCode(err)
	}

	if code := s.lockIfLoaded(); code != 0 {
		return nil, nil, code
	}
	for _, tp := range s.offsets.Partitions(id) {
		found[tp] = reconcile.Fetched{Found: true}
	}
	partitions := withOffsets(found)
	if len(partitions) == 0 && s.groups[id] == nil && s.consumerGroups[id] == nil {
		s.mu.Unlock()
		return nil, nil, kerr.GroupIDNotFound.Code
	}
	return s, partitions, 0
}

// OffsetDelete deletes a group's offsets for topics that it does not subscribe to (KIP-496).
func (c *Coordinator) OffsetDelete(ctx context.Context, req *kmsg.OffsetDeleteRequest) *kmsg.OffsetDeleteResponse {
	resp := &kmsg.OffsetDeleteResponse{Version: req.Version}
	topics, writes, code := c.deleteOffsets(ctx, req)
	if code == 0 {
		code = storageCode(writes.Wait(ctx))
	}
	resp.ErrorCode = code
	if code == 0 {
		resp.Topics = topics
	}
	return resp
}

func (c *Coordinator) deleteOffsets(ctx context.Context, req *kmsg.OffsetDeleteRequest) ([]kmsg.OffsetDeleteResponseTopic, offsets.Writes, int16) {
	if req.Group == "" {
		return nil, nil, kerr.InvalidGroupID.Code
	}
	s, held, code := c.lockForDeletion(ctx, req.Group)
	if code != 0 {
		return nil, nil, code
	}
	defer s.mu.Unlock()
	subscribed := func(string) bool { return false }
	if g := s.consumerGroups[req.Group]; g != nil {
		subscribed = g.state.Subscribed()
	} else if !s.empty(req.Group) {
		core := s.groups[req.Group].state
		if core.ProtocolType() != consumerProtocol {
			return nil, nil, kerr.NonEmptyGroup.Code
		}
		subscribed = subscriptions(core)
	}

	var topics []kmsg.OffsetDeleteResponseTopic
	asked := map[log.TopicPartition]bool{}
	for _, topic := range req.Topics {
		replies, count := make([]kmsg.OffsetDeleteResponseTopicPartition, len(topic.Partitions)), c.options.Topics.PartitionCount(topic.Topic)
		for i, p := range topic.Partitions {
			replies[i].Partition = p.Partition
			switch {
			case p.Partition < 0 || p.Partition >= count:
				replies[i].ErrorCode = kerr.UnknownTopicOrPartition.Code
			case subscribed(topic.Topic):
				replies[i].ErrorCode = kerr.GroupSubscribedToTopic.Code
			default:
				asked[log.TopicPartition{Topic: topic.Topic, Partition: p.Partition}] = true
			}
		}
		topics = append(topics, kmsg.OffsetDeleteResponseTopic{Topic: topic.Topic, Partitions: replies})
	}
	var toDelete []log.TopicPartition
	for _, tp := range held {
		if asked[tp] {
			toDelete = append(toDelete, tp)
		}
	}
	return topics, s.offsets.Delete(req.Group, toDelete), 0
}
