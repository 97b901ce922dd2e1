// Package consumers owns the /consumers tree: each group's offsets, members and partition owners, in
// the layout of the ZooKeeper-era consumer (Kafka 0.8).
//
// A deposed group coordinator writes nothing, a write that timed out never lands after a later one,
// and a ZooKeeper-era consumer's ids and owners are never touched. One goroutine, the batcher, makes
// all writes of offsets. "The journal" is the topic __consumer_offsets.
//
// Everything exported is safe for concurrent use unless it says otherwise. This package is not a
// public API.
package consumers

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/klamm/klamm/coordinator"
	"github.com/klamm/klamm/coordinator/internal/session"
	"github.com/klamm/klamm/coordinator/internal/znode"
	"github.com/klamm/klamm/coordinator/sched"
)

const (
	// maxReads bounds the pipelined reads under way, leaving the session room for the controller and for writes.
	maxReads = 6
	// maxSharedReads bounds the calls of ReadTogether under way, and sharedReadDepth the groups that each reads at a time.
	maxSharedReads, sharedReadDepth = 2, 32
	// maxSharedCalls bounds the calls to ZooKeeper that all those have in flight, however many partitions the groups have.
	maxSharedCalls = 64
	// maxConflicts is how often a write starts over because someone else changed
	// the same znodes, before it reports ZooKeeper as unavailable.
	maxConflicts = 8
)

// Tree is one broker's access to /consumers.
type Tree struct {
	client      coordinator.Handle
	keeper      *session.Keeper
	reads       chan struct{}
	shared      chan struct{}
	sharedCalls sched.Semaphore
	batcher     *batcher
	unchanged   unchangedCache
}

// Open returns a Tree that works until the client closes. A broker opens only one, so that all its
// commits share multis.
func Open(c *coordinator.Client) *Tree {
	handle := c.Handle()
	t := &Tree{
		client: handle, keeper: handle.Keeper, reads: make(chan struct{}, maxReads),
		shared: make(chan struct{}, maxSharedReads), sharedCalls: sched.NewSemaphore(maxSharedCalls),
	}
	t.batcher = &batcher{tree: t, wake: make(chan struct{}, 1), isReady: map[Source]bool{}}
	handle.Go(t.batcher.run)
	return t
}

// Unavailable reports whether ZooKeeper has stopped answering.
func (t *Tree) Unavailable() bool {
	answering, _ := t.keeper.Outage()
	return answering.Err() != nil
}

// OnOutage calls begun at the start of each outage, until ctx ends.
func (t *Tree) OnOutage(ctx context.Context, begun func()) {
	for {
		answering, over := t.keeper.Outage()
		select {
		case <-answering.Done():
			begun()
		case <-ctx.Done():
			return
		}
		select {
		case <-over:
		case <-ctx.Done():
			return
		}
	}
}

// Key names an offset znode.
type Key struct {
	Group, Topic string
	Partition    int32
}

func (k Key) path() string { return numberedPath(topicOffsetsPath(k.Group, k.Topic), k.Partition) }

// Stored is what an offset znode holds.
type Stored struct {
	Topic     string
	Partition int32
	Offset    int64
	// Err names the znode if it does not hold a number.
	Err error
}

// Offsets reads a group's offset znodes after a sync with the ensemble's leader:
// those listed in only by topic, or all if only is nil. A missing znode is left out.
func (t *Tree) Offsets(ctx context.Context, group string, only map[string][]int32) (found []Stored, err error) {
	read := func(ctx context.Context, s *session.Session) error {
		keys, err := listOffsets(ctx, s, group, only)
		if err != nil {
			return err
		}
		paths := make([]string, len(keys))
		for i, key := range keys {
			paths[i] = key.path()
		}
		nodes, err := s.GetAll(ctx, paths)
		if err != nil {
			return err
		}
		for i, key := range keys {
			if nodes[i].Exists {
				offset, malformed := parseOffset(paths[i], nodes[i].Data)
				found = append(found, Stored{key.Topic, key.Partition, offset, malformed})
			}
		}
		return nil
	}
	if synced, ok := ctx.Value(syncedSession{}).(*session.Session); ok {
		ctx, cancel := t.keeper.UntilUnavailable(ctx)
		defer cancel()
		err = read(ctx, synced)
	} else {
		err = t.read(ctx, read)
	}
	return found, err
}

// syncedSession is the key under which the contexts of ReadTogether carry their session.
type syncedSession struct{}

// ReadTogether calls do for 0 to n-1, several at a time. Their calls of Offsets share one sync, and are
// pipelined, so that no group waits for another's round trip. If that sync fails, each tries for itself.
func (t *Tree) ReadTogether(ctx context.Context, n int, do func(ctx context.Context, i int)) {
	if n > 1 {
		select {
		case t.shared <- struct{}{}:
			defer func() { <-t.shared }()
			_ = t.read(ctx, func(_ context.Context, s *session.Session) error {
				ctx = session.WithCallLimit(context.WithValue(ctx, syncedSession{}, s), t.sharedCalls)
				return nil
			})
		default: // Without a slot each group takes its turn in Offsets.
		}
	}
	_ = sched.Each(ctx, n, sharedReadDepth, func(ctx context.Context, i int) error { do(ctx, i); return nil })
}

func parseOffset(path string, data []byte) (int64, error) {
	offset, err := strconv.ParseInt(strings.TrimSpace(string(data)), 10, 64)
	if err != nil {
		return -1, fmt.Errorf("znode %s holds %.64q, which is not a number", path, data)
	}
	return offset, nil
}

// listOffsets names the offset znodes that exist.
func listOffsets(ctx context.Context, s *session.Session, group string, only map[string][]int32) ([]Key, error) {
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
	byTopic := make([][]Key, len(topics))
	err = session.Each(ctx, len(topics), func(ctx context.Context, i int) error {
		names, err := s.ChildrenIfAny(ctx, topicOffsetsPath(group, topics[i]))
		wanted := slices.Sorted(slices.Values(only[topics[i]]))
		for _, name := range names {
			partition, ok := znode.ParseID(name)
			if _, asked := slices.BinarySearch(wanted, partition); ok && (only == nil || asked) {
				byTopic[i] = append(byTopic[i], Key{group, topics[i], partition})
			}
		}
		return err
	})
	return slices.Concat(byTopic...), err
}

// Groups lists the groups that pass keep and have offset znodes. It cannot
// name a group whose id was too long for a znode name.
func (t *Tree) Groups(ctx context.Context, keep func(group string) bool) (groups []string, err error) {
	err = t.read(ctx, func(ctx context.Context, s *session.Session) error {
		names, err := s.ChildrenIfAny(ctx, znode.ConsumersPath)
		if err != nil {
			return err
		}
		var candidates []string
		for _, name := range names {
			if group, ok := unescapeNodeName(name); ok && keep(group) {
				candidates = append(candidates, group)
			}
		}
		hasOffsets := make([]bool, len(candidates))
		err = session.Each(ctx, len(candidates), func(ctx context.Context, i int) error {
			count, err := countChildren(ctx, s, offsetsPath(candidates[i]))
			hasOffsets[i] = count > 0
			return err
		})
		for i, group := range candidates {
			if hasOffsets[i] {
				groups = append(groups, group)
			}
		}
		return err
	})
	return groups, err
}

// read syncs with the ensemble's leader and then runs do. It gives up as soon as ZooKeeper is
// unavailable.
func (t *Tree) read(ctx context.Context, do func(context.Context, *session.Session) error) error {
	ctx, cancel := t.keeper.UntilUnavailable(ctx)
	defer cancel()
	select {
	case t.reads <- struct{}{}:
		defer func() { <-t.reads }()
	case <-ctx.Done():
		return session.GaveUp(ctx)
	}
	s, err := t.keeper.Session(ctx)
	if err != nil {
		return err
	}
	if err := s.Sync(ctx); err != nil {
		return err
	}
	return do(ctx, s)
}

// countChildren returns -1 for a znode that does not exist.
func countChildren(ctx context.Context, s *session.Session, path string) (int32, error) {
	stat, err := s.Stat(ctx, path)
	if errors.Is(err, session.ErrNoNode) {
		return -1, nil
	}
	return stat.NumChildren, err
}

// removeIfEmpty tries to delete a znode, and reports whether it is gone.
func removeIfEmpty(ctx context.Context, s *session.Session, path string) bool {
	_, err := s.Multi(ctx, session.Delete(path, session.AnyVersion))
	return err == nil || errors.Is(err, session.ErrNoNode)
}
