package consumergroup

import (
	"context"
	"iter"
	"math"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/consumergroup/internal/incremental"
	"github.com/klamm/klamm/consumergroup/internal/offsets"
	"github.com/klamm/klamm/consumergroup/internal/rebalance"
	"github.com/klamm/klamm/consumergroup/internal/reconcile"
	"github.com/klamm/klamm/coordinator/consumers"
	"github.com/klamm/klamm/log"
)

// maxCommitBytes bounds the strings in one commit's records. Each record repeats
// the group id and the topic, so a small request can stand for gigabytes.
const maxCommitBytes = 32 << 20

// commit is the valid part of a request to store offsets.
type commit struct {
	group   string
	changes []reconcile.Change
	// codes points, for each change, at its error code in the response.
	codes []*int16
}

// validateAndAdd validates a change and appends it to the commit, or sets its error code.
func (c *Coordinator) validateAndAdd(to *commit, change reconcile.Change, metadata *string, partitions int32, code *int16) {
	if metadata != nil {
		change.Metadata = *metadata
	}
	switch {
	case change.Partition < 0 || change.Partition >= partitions:
		*code = kerr.UnknownTopicOrPartition.Code
	case len(change.Metadata) > math.MaxInt16 || javaLength(change.Metadata) > c.options.Config.MaxMetadataBytes:
		*code = kerr.OffsetMetadataTooLarge.Code
	default:
		to.changes, to.codes = append(to.changes, change), append(to.codes, code)
	}
}

// javaLength counts UTF-16 code units, which is what Kafka compares with offset.metadata.max.bytes.
func javaLength(s string) int {
	n := 0
	for _, r := range s {
		n++
		if r > 0xFFFF {
			n++
		}
	}
	return n
}

// rejectIfTooLarge fails a commit that is too large to encode.
func (c *commit) rejectIfTooLarge() (rejected bool) {
	bytes := 0
	for _, change := range c.changes {
		bytes += len(c.group) + len(change.Topic) + len(change.Metadata)
		if bytes > maxCommitBytes {
			c.fail(kerr.InvalidCommitOffsetSize.Code)
			return true
		}
	}
	return false
}

func (c *commit) fail(code int16) {
	for _, at := range c.codes {
		*at = code
	}
}

// dropOutdated refuses the offsets that may be those of a deleted topic, as if it had not been made again.
func (c *commit) dropOutdated(g *incremental.Group, catalog *Catalog, memberID string) {
	outdated := g.Outdated(catalog, memberID)
	if outdated == nil {
		return
	}
	changes, codes := c.changes, c.codes
	c.changes, c.codes = nil, nil
	for i, change := range changes {
		if p, _ := catalog.Partition(change.Topic, change.Partition); outdated(p) {
			*codes[i] = kerr.UnknownTopicOrPartition.Code
		} else {
			c.changes, c.codes = append(c.changes, change), append(c.codes, codes[i])
		}
	}
}

// await fills in the outcome of the commit's write.
func (c *commit) await(ctx context.Context, write *reconcile.Write) {
	if err := offsets.Wait(ctx, write); err != nil {
		c.fail(storageCode(err))
		return
	}
	for i, change := range c.changes {
		*c.codes[i] = storageCode(write.Refused()[change.TopicPartition])
	}
}

// OffsetCommit queues the commit without blocking, so that a connection can pipeline commits, and
// returns a function that waits for the response. Call the waits of one connection in order.
// Version 0 is written only when wait is called.
func (c *Coordinator) OffsetCommit(req *kmsg.OffsetCommitRequest) (wait func(context.Context) *kmsg.OffsetCommitResponse) {
	return c.OffsetCommitFrom(Client{}, req)
}

// OffsetCommitFrom is OffsetCommit for a known client, whose commit can be undone if it is a reset.
func (c *Coordinator) OffsetCommitFrom(client Client, req *kmsg.OffsetCommitRequest) (wait func(context.Context) *kmsg.OffsetCommitResponse) {
	resp, accepted := c.parseCommit(req)
	respondNow := func(context.Context) *kmsg.OffsetCommitResponse { return resp }
	rejected := accepted.rejectIfTooLarge()
	if rejected || len(accepted.changes) == 0 {
		return respondNow
	}
	if req.Version == 0 {
		return func(ctx context.Context) *kmsg.OffsetCommitResponse {
			c.commitV0ToZooKeeper(ctx, accepted)
			return resp
		}
	}
	write := &reconcile.Write{Kind: reconcile.Commit, Group: req.Group, Changes: accepted.changes}
	if req.Generation < 0 {
		write.Outsider = asOutsider(client)
	}
	who := rebalance.Committer{Generation: req.Generation, MemberID: req.MemberID, InstanceID: req.InstanceID}
	if code := c.submit(accepted, who, req.Version, write); code != 0 {
		accepted.fail(code)
		return respondNow
	}
	return func(ctx context.Context) *kmsg.OffsetCommitResponse {
		accepted.await(ctx, write)
		return resp
	}
}

func (c *Coordinator) parseCommit(req *kmsg.OffsetCommitRequest) (*kmsg.OffsetCommitResponse, *commit) {
	resp := &kmsg.OffsetCommitResponse{Version: req.Version, Topics: make([]kmsg.OffsetCommitResponseTopic, len(req.Topics))}
	count := 0
	for _, topic := range req.Topics {
		count += len(topic.Partitions)
	}
	accepted := &commit{group: req.Group, changes: make([]reconcile.Change, 0, count), codes: make([]*int16, 0, count)}
	now, expires := time.Now().UnixMilli(), int64(-1)
	if req.Version >= 2 && req.Version <= 4 && req.RetentionTimeMillis != -1 {
		expires = now + min(max(req.RetentionTimeMillis, 0), math.MaxInt64-now)
	}
	for i, topic := range req.Topics {
		replies := make([]kmsg.OffsetCommitResponseTopicPartition, len(topic.Partitions))
		resp.Topics[i] = kmsg.OffsetCommitResponseTopic{Topic: topic.Topic, Partitions: replies}
		partitions := c.options.Topics.PartitionCount(topic.Topic)
		for j, p := range topic.Partitions {
			replies[j].Partition = p.Partition
			change := reconcile.Change{
				TopicPartition: log.TopicPartition{Topic: topic.Topic, Partition: p.Partition},
				Value:          reconcile.Value{Offset: p.Offset, LeaderEpoch: -1, CommitTime: now, ExpireTime: expires},
			}
			if req.Version == 1 && p.Timestamp != -1 {
				change.CommitTime = p.Timestamp
			}
			if req.Version >= 6 {
				change.LeaderEpoch = p.LeaderEpoch
			}
			c.validateAndAdd(accepted, change, p.Metadata, partitions, &replies[j].ErrorCode)
		}
	}
	return resp, accepted
}

// submit validates the sender's membership and queues the commit's write. version is the request's.
func (c *Coordinator) submit(accepted *commit, who rebalance.Committer, version int16, write *reconcile.Write) int16 {
	group := accepted.group
	s, code := c.lockIfLoaded(group)
	if code != 0 {
		return code
	}
	defer s.mu.Unlock()
	switch g := s.groups[group]; {
	case g != nil:
		code = g.state.ValidateCommit(time.Now(), who)
	case s.consumerGroups[group] != nil:
		state := s.consumerGroups[group].state
		accepted.dropOutdated(state, c.options.Consumers.Catalog(), who.MemberID)
		if write.Changes = accepted.changes; len(write.Changes) == 0 {
			return kerr.UnknownTopicOrPartition.Code
		}
		code = state.ValidateCommit(incremental.Committer{
			Epoch: who.Generation, MemberID: who.MemberID, InstanceID: who.InstanceID,
			Transactional: who.Transactional, KnowsEpochs: version >= memberEpochVersion,
		}, c.partitionsOf(write.Changes))
	case who.Generation >= 0 && s.offsets.Has(group):
		code = kerr.UnknownMemberID.Code
	case who.Generation >= 0:
		code = kerr.IllegalGeneration.Code
	}
	if code == 0 {
		s.offsets.Submit(write)
	}
	return code
}

// memberEpochVersion is the first OffsetCommit and OffsetFetch to carry a member epoch (KIP-848).
const memberEpochVersion = 9

// partitionsOf yields the zero Partition, which nobody holds, for one that has just been deleted.
func (c *Coordinator) partitionsOf(changes []reconcile.Change) iter.Seq[incremental.Partition] {
	return func(yield func(incremental.Partition) bool) {
		catalog := c.options.Consumers.Catalog()
		for _, change := range changes {
			if p, _ := catalog.Partition(change.Topic, change.Partition); !yield(p) {
				return
			}
		}
	}
}

// commitV0ToZooKeeper serves OffsetCommit v0, which any broker accepts and which names no member. It writes
// the znodes directly, and the group's coordinator sees that as an external edit.
func (c *Coordinator) commitV0ToZooKeeper(ctx context.Context, accepted *commit) {
	indexOf := map[log.TopicPartition]int{}
	var changes []consumers.Change
	for _, change := range accepted.changes {
		if _, repeated := indexOf[change.TopicPartition]; !repeated {
			indexOf[change.TopicPartition] = len(changes)
			changes = append(changes, consumers.Change{Key: consumers.Key{Group: accepted.group, Topic: change.Topic, Partition: change.Partition}})
		}
		changes[indexOf[change.TopicPartition]].Offset = change.Offset
	}
	ctx, cancel := context.WithTimeout(ctx, c.options.Config.CommitTimeout)
	defer cancel()
	refused, err := c.znodes.SetOffsets(ctx, changes)
	if err != nil {
		accepted.fail(storageCode(err))
		return
	}
	for i, change := range accepted.changes {
		*accepted.codes[i] = storageCode(refused[indexOf[change.TopicPartition]])
	}
}
