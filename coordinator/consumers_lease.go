package coordinator

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync"

	"github.com/klamm/klamm/coordinator/internal/session"
	"github.com/klamm/klamm/coordinator/internal/znode"
)

// ErrDeposed means that ZooKeeper does not show this broker as the leader of a
// Lease's partition in the Lease's epoch.
var ErrDeposed = errors.New("no longer the leader of the journal partition")

// Leadership names a broker's term as the leader of one journal partition.
type Leadership struct {
	Topic                       string
	Partition, Broker           int32
	LeaderEpoch, PartitionEpoch int32
}

// Lease writes the znodes of the groups in one journal partition.
//
// Each multi checks the version of the partition's state znode, which any
// controller, Kafka's included, changes in the very write that deposes a leader.
// Each also sets the progress znode by version, so a multi given up for lost
// can never land after a later one.
//
// Write and Orphans serve one caller at a time; the rest is safe for concurrent use.
type Lease struct {
	consumers               *Consumers
	statePath, progressPath string
	continues               bool

	mu   sync.Mutex
	term Leadership

	writer   offsetWriter
	progress progressNode
	// adopted is the children of the progress znode.
	adopted map[string]bool
	// next is the content that the write under way will leave there.
	next []byte
}

// Lease begins a term and returns the progress that earlier ones left, which is
// before every record if there was none.
func (c *Consumers) Lease(ctx context.Context, term Leadership) (*Lease, Progress, error) {
	l := &Lease{
		consumers: c, term: term, writer: offsetWriter{consumers: c}, adopted: map[string]bool{},
		statePath: znode.StatePath(term.Topic, term.Partition), progressPath: numberedPath(progressRoot, term.Partition),
	}
	err := c.read(ctx, func(s *session.Session) error {
		if err := l.readProgress(ctx, s); err != nil || !l.progress.exists {
			return err
		}
		names, err := s.ChildrenIfAny(ctx, l.progressPath)
		for _, name := range names {
			l.adopted[name] = true
		}
		return err
	})
	if err != nil {
		return nil, Progress{}, err
	}
	record, err := l.progress.decode()
	if err != nil {
		c.client.logger.Warn().Err(err).Str("znode", l.progressPath).Msg("unreadable progress; the journal will overwrite the offset znodes")
		return l, noProgress, nil
	}
	if record.LeaderEpoch > term.LeaderEpoch {
		// Left by a journal topic since deleted, or by a successor, whose fence will stop this term.
		return l, noProgress, nil
	}
	l.continues = len(l.progress.data) > 0 && !record.Restored
	return l, record.Progress, nil
}

// Continues reports whether an earlier term left the progress in this very tree.
// If not, the znodes may lack what they once held.
func (l *Lease) Continues() bool { return l.continues }

func (l *Lease) readProgress(ctx context.Context, s *session.Session) error {
	node, err := s.Get(ctx, l.progressPath)
	switch {
	case errors.Is(err, session.ErrNoNode):
		l.progress = progressNode{}
		clear(l.adopted)
	case err != nil:
		return err
	default:
		l.progress = newProgressNode(node)
	}
	return nil
}

// Renew follows a rise of the leader epoch under the same leader.
func (l *Lease) Renew(leaderEpoch, partitionEpoch int32) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if leaderEpoch > l.term.LeaderEpoch {
		l.term.LeaderEpoch, l.term.PartitionEpoch = leaderEpoch, partitionEpoch
	}
}

// Write applies changes, no two of them to one znode, and then records
// progress. It reports by index those that ZooKeeper will never take, such as
// one to a znode with a foreign ACL. After an error some changes may have been
// applied; write them again, or their successors, before any later progress.
func (l *Lease) Write(ctx context.Context, changes []OffsetChange, progress Progress) (refused map[int]error, err error) {
	s, err := l.consumers.client.keeper.Session(ctx)
	if err != nil {
		return nil, err
	}
	if err := l.adopt(ctx, s, changes); err != nil {
		return nil, err
	}
	l.next = progressRecord{Progress: progress}.encode()
	if refused, err = l.writer.write(ctx, changes, l); err != nil {
		return nil, err
	}
	for _, group := range l.writer.prune(ctx, s, changes) {
		name := escapeNodeName(group)
		delete(l.adopted, name)
		removeIfEmpty(ctx, s, l.progressPath+"/"+name)
	}
	return refused, nil
}

// adopt makes sure of the progress znode, and of a child of it for each group.
func (l *Lease) adopt(ctx context.Context, s *session.Session, changes []OffsetChange) error {
	var names, paths []string
	for i, c := range changes {
		if c.Delete || (i > 0 && c.Group == changes[i-1].Group) {
			continue
		}
		if name := escapeNodeName(c.Group); !l.adopted[name] {
			names, paths = append(names, name), append(paths, l.progressPath+"/"+name)
		}
	}
	if len(paths) == 0 && l.progress.exists {
		return nil
	}
	if err := s.EnsurePaths(ctx, append(paths, l.progressPath)...); err != nil {
		return err
	}
	for _, name := range names {
		l.adopted[name] = true
	}
	l.progress.exists = true
	return nil
}

func (l *Lease) fence() session.Op {
	l.mu.Lock()
	defer l.mu.Unlock()
	return session.Check(l.statePath, l.term.PartitionEpoch)
}

func (l *Lease) guard(last bool) []session.Op {
	data := l.progress.data
	if last {
		data = l.next
	}
	return []session.Op{l.fence(), session.Set(l.progressPath, data, l.progress.version)}
}

func (l *Lease) passed(last bool) {
	if l.progress.version++; last {
		l.progress.data = l.next
	}
}

func (l *Lease) recheck(ctx context.Context, s *session.Session) error {
	if err := l.confirm(ctx, s); err != nil {
		return err
	}
	if err := l.readProgress(ctx, s); err != nil {
		return err
	}
	return l.adopt(ctx, s, nil)
}

// confirm tells an ISR change, which also moves the fence, from the end of the term.
func (l *Lease) confirm(ctx context.Context, s *session.Session) error {
	if err := s.Sync(ctx); err != nil {
		return err
	}
	node, err := s.Get(ctx, l.statePath)
	if errors.Is(err, session.ErrNoNode) {
		return fmt.Errorf("%w: %w", ErrDeposed, err)
	} else if err != nil {
		return err
	}
	var state struct {
		Leader      int32 `json:"leader"`
		LeaderEpoch int32 `json:"leader_epoch"`
	}
	if err := json.Unmarshal(node.Data, &state); err != nil {
		return fmt.Errorf("%s: %w", l.statePath, err)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if state.Leader != l.term.Broker || state.LeaderEpoch != l.term.LeaderEpoch {
		return fmt.Errorf("%w: broker %d leads in epoch %d", ErrDeposed, state.Leader, state.LeaderEpoch)
	}
	l.term.PartitionEpoch = node.Stat.Version
	return nil
}

// Orphans returns deletions for the offset znodes that the journal must once
// have known and, by journalled, no longer does: those of groups klamm has
// written, unchanged since the progress it found. Call it before any Write.
func (l *Lease) Orphans(ctx context.Context, journalled func(group, topic string, partition int32) bool) (orphans []OffsetChange, err error) {
	err = l.consumers.read(ctx, func(s *session.Session) error {
		for name := range l.adopted {
			group, ok := unescapeNodeName(name)
			if !ok {
				continue
			}
			listed, err := listOffsets(ctx, s, group, nil)
			if err != nil {
				return err
			}
			for _, o := range listed {
				if journalled(group, o.Topic, o.Partition) {
					continue
				}
				stat, err := s.Stat(ctx, numberedPath(topicOffsetsPath(group, o.Topic), o.Partition))
				if err != nil && !errors.Is(err, session.ErrNoNode) {
					return err
				}
				if err == nil && stat.Mzxid <= l.progress.zxid {
					orphans = append(orphans, OffsetChange{Group: group, Topic: o.Topic, Partition: o.Partition, Delete: true})
				}
			}
		}
		return nil
	})
	return orphans, err
}
