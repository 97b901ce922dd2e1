package coordinator

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/klamm/klamm/coordinator/internal/session"
	"github.com/klamm/klamm/coordinator/internal/znode"
)

// maxConsumerReads bounds the pipelined reads under way, leaving the session
// room for the controller and for writes.
const maxConsumerReads = 6

// Consumers is the /consumers tree: each group's offsets, members and partition
// owners, in the layout of the ZooKeeper-era consumer. It is safe for
// concurrent use.
type Consumers struct {
	client *Client
	writes *multiMerger
	reads  chan struct{}
}

// NewConsumers opens the tree. A broker needs one: the writes that pass through
// it share multis.
func NewConsumers(client *Client) *Consumers {
	return &Consumers{client: client, writes: newMultiMerger(client.life), reads: make(chan struct{}, maxConsumerReads)}
}

// StoredOffset is what an offset znode holds.
type StoredOffset struct {
	Topic     string
	Partition int32
	Offset    int64
	// Err names the znode if it does not hold a number.
	Err error
}

// Offsets reads a group's offset znodes after a sync with the ensemble's leader:
// those listed in only by topic, or all if only is nil. A missing znode is left out.
func (c *Consumers) Offsets(ctx context.Context, group string, only map[string][]int32) (found []StoredOffset, err error) {
	err = c.read(ctx, func(s *session.Session) error {
		if found, err = listOffsets(ctx, s, group, only); err != nil {
			return err
		}
		paths := make([]string, len(found))
		for i, o := range found {
			paths[i] = numberedPath(topicOffsetsPath(group, o.Topic), o.Partition)
		}
		nodes, err := s.GetAll(ctx, paths)
		if err != nil {
			return err
		}
		listed := found
		found = found[:0]
		for i, o := range listed {
			if nodes[i].Exists {
				o.Offset, o.Err = parseOffset(paths[i], nodes[i].Data)
				found = append(found, o)
			}
		}
		return nil
	})
	return found, err
}

func parseOffset(path string, data []byte) (int64, error) {
	offset, err := strconv.ParseInt(strings.TrimSpace(string(data)), 10, 64)
	if err != nil {
		return -1, fmt.Errorf("znode %s holds %.64q, which is not a number", path, data)
	}
	return offset, nil
}

// listOffsets names the offset znodes that exist, without their values.
func listOffsets(ctx context.Context, s *session.Session, group string, only map[string][]int32) ([]StoredOffset, error) {
	names, err := s.ChildrenIfAny(ctx, offsetsPath(group))
	if err != nil {
		return nil, err
	}
	var topics []string
	for _, name := range names {
		if topic, ok := unescapeNodeName(name); ok && (only == nil || len(only[topic]) > 0) {
			topics = append(topics, topic)
		}
	}
	byTopic := make([][]StoredOffset, len(topics))
	err = session.Each(ctx, len(topics), func(ctx context.Context, i int) error {
		names, err := s.ChildrenIfAny(ctx, topicOffsetsPath(group, topics[i]))
		wanted := slices.Sorted(slices.Values(only[topics[i]]))
		for _, name := range names {
			partition, ok := znode.ParseID(name)
			if _, asked := slices.BinarySearch(wanted, partition); ok && (only == nil || asked) {
				byTopic[i] = append(byTopic[i], StoredOffset{Topic: topics[i], Partition: partition})
			}
		}
		return err
	})
	return slices.Concat(byTopic...), err
}

// Groups lists the groups that pass keep and have offset znodes. It cannot
// name a group whose id was too long for a znode name.
func (c *Consumers) Groups(ctx context.Context, keep func(group string) bool) (groups []string, err error) {
	err = c.read(ctx, func(s *session.Session) error {
		names, err := s.ChildrenIfAny(ctx, consumersPath)
		if err != nil {
			return err
		}
		var candidates []string
		for _, name := range names {
			if group, ok := unescapeNodeName(name); ok && keep(group) {
				candidates = append(candidates, group)
			}
		}
		topics := make([][]string, len(candidates))
		err = session.Each(ctx, len(candidates), func(ctx context.Context, i int) (err error) {
			topics[i], err = s.ChildrenIfAny(ctx, offsetsPath(candidates[i]))
			return err
		})
		for i, group := range candidates {
			if len(topics[i]) > 0 {
				groups = append(groups, group)
			}
		}
		return err
	})
	return groups, err
}

// SetOffsets writes offset znodes with no fence, as any broker does for
// OffsetCommit v0. Its arguments and results are those of Lease.Write.
func (c *Consumers) SetOffsets(ctx context.Context, changes []OffsetChange) (refused map[int]error, err error) {
	writer := offsetWriter{consumers: c}
	return writer.write(ctx, changes, noFence{})
}

// read runs do once the session has caught up with the ensemble's leader.
func (c *Consumers) read(ctx context.Context, do func(*session.Session) error) error {
	select {
	case c.reads <- struct{}{}:
		defer func() { <-c.reads }()
	case <-ctx.Done():
		return fmt.Errorf("%w: %w", ErrUnavailable, ctx.Err())
	}
	s, err := c.client.keeper.Session(ctx)
	if err != nil {
		return err
	}
	if err := s.Sync(ctx); err != nil {
		return err
	}
	return do(s)
}

// removeIfEmpty reports whether the znode is gone. A parent that stays behind
// does no harm, so any failure just means no.
func removeIfEmpty(ctx context.Context, s *session.Session, path string) bool {
	_, err := s.Multi(ctx, session.Delete(path, session.AnyVersion))
	return err == nil || errors.Is(err, session.ErrNoNode)
}
