package consumers

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/klamm/klamm/coordinator/internal/session"
	"github.com/klamm/klamm/coordinator/internal/znode"
)

var (
	// ErrDeposed means that ZooKeeper does not show this broker as the leader of a Lease's partition in the Lease's epoch.
	ErrDeposed = errors.New("no longer the leader of the journal partition")
	// ErrRewound means that ZooKeeper lacks a write of this Lease. A new one must bring the znodes up to date.
	ErrRewound = errors.New("ZooKeeper has forgotten offsets that it had stored")
)

// Leadership names a broker's term as the leader of one journal partition.
type Leadership struct {
	Topic                       string
	Partition, Broker           int32
	LeaderEpoch, PartitionEpoch int32
}

// Lease is the right to write the znodes of the groups in one journal partition.
//
// Each multi checks the version of the partition's state znode, which any
// controller, Kafka's included, changes in the very write that deposes a leader.
// Each also sets the progress znode by version, so a multi given up for lost
// can never land after a later one, and a ZooKeeper that has gone back in time is noticed.
type Lease struct {
	tree                    *Tree
	statePath, progressPath string

	mu       sync.Mutex
	term     Leadership
	progress progressNode

	// These are filled by Begin, and then belong to the batcher.
	folders folders
	// adopted is the children of the progress znode: the groups whose offsets klamm has written.
	adopted map[string]bool
}

// Lease returns the lease of a term. It must Begin before it copies offsets.
func (t *Tree) Lease(term Leadership) *Lease {
	return &Lease{
		tree: t, term: term, folders: folders{},
		statePath: znode.StatePath(term.Topic, term.Partition), progressPath: numberedPath(progressRoot, term.Partition),
	}
}

// Standing is what earlier terms have left in ZooKeeper.
type Standing struct {
	Progress Progress
	// Continues says that an earlier term left the progress in this very tree. If not, the znodes may lack what they once held.
	Continues bool
	// Adopted reports whether klamm has written a group's offsets.
	Adopted func(group string) bool
}

// Begin reads where the znodes stand. rewound says that an earlier lease ended with ErrRewound.
func (l *Lease) Begin(ctx context.Context, rewound bool) (Standing, error) {
	var node session.Node
	var names []string
	err := l.tree.read(ctx, func(ctx context.Context, s *session.Session) (err error) {
		if node, err = s.Get(ctx, l.progressPath); err != nil && !errors.Is(err, session.ErrNoNode) {
			return err
		}
		record, err := s.Stat(ctx, znode.RewindPath)
		if err != nil && !errors.Is(err, session.ErrNoNode) {
			return err
		}
		rewound = rewound || node.Stat.Mzxid < record.Czxid
		names, err = s.ChildrenIfAny(ctx, l.progressPath)
		return err
	})
	if err != nil {
		return Standing{}, err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.progress, l.adopted = newProgressNode(node, rewound), make(map[string]bool, len(names))
	for _, name := range names {
		l.adopted[name] = true
	}
	standing := Standing{Progress: Progress{Start, Start}, Adopted: func(group string) bool {
		_, found := slices.BinarySearch(names, escapeNodeName(group))
		return found
	}}
	switch record, err := l.progress.decode(); {
	case err != nil:
		l.tree.client.Logger.Warn().Err(err).Str("znode", l.progressPath).Msg("unreadable progress; the journal will overwrite the offset znodes")
	case record.progress().Commits.LeaderEpoch > l.term.LeaderEpoch:
		// Left by a journal topic since deleted, or by a successor, whose fence will stop this term.
	default:
		standing.Progress, standing.Continues = record.progress(), len(l.progress.data) > 0 && !record.Restored
	}
	return standing, nil
}

// Renew follows a rise of the leader epoch under the same leader.
func (l *Lease) Renew(leaderEpoch, partitionEpoch int32) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if leaderEpoch > l.term.LeaderEpoch {
		l.term.LeaderEpoch, l.term.PartitionEpoch = leaderEpoch, partitionEpoch
	}
}

// Verify fails with ErrRewound if ZooKeeper lacks a write of this lease. Call it after
// reading offsets, before one that differs is taken for an operator's edit.
func (l *Lease) Verify(ctx context.Context) error {
	return l.tree.read(ctx, func(ctx context.Context, s *session.Session) error {
		_, err := l.readProgress(ctx, s)
		return err
	})
}

func (l *Lease) readProgress(ctx context.Context, s *session.Session) (session.Node, error) {
	l.mu.Lock()
	known := l.progress
	l.mu.Unlock()
	node, err := s.Get(ctx, l.progressPath)
	if err != nil && !errors.Is(err, session.ErrNoNode) {
		return node, err
	}
	if known.exists && (!node.Exists || known.version-node.Stat.Version > 0) {
		return node, fmt.Errorf("%s: %w", l.progressPath, ErrRewound)
	}
	return node, nil
}

func (l *Lease) fence() session.Op {
	l.mu.Lock()
	defer l.mu.Unlock()
	return session.Check(l.statePath, l.term.PartitionEpoch)
}

// guard leads a multi. next is the new progress, or nil if more of the same copy is to follow.
func (l *Lease) guard(next []byte) []session.Op {
	fence := l.fence()
	l.mu.Lock()
	defer l.mu.Unlock()
	if next == nil {
		next = l.progress.data
	}
	return []session.Op{fence, session.Set(l.progressPath, next, l.progress.version)}
}

// passed follows the success of a multi that guard led.
func (l *Lease) passed(next []byte) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.progress.exists = true
	if l.progress.version++; next != nil {
		l.progress.data = next
	}
}

// recheck follows a failed guard. It returns nil if another try may succeed.
func (l *Lease) recheck(ctx context.Context, s *session.Session) error {
	if err := l.confirm(ctx, s); err != nil {
		return err
	}
	node, err := l.readProgress(ctx, s)
	if err != nil {
		return err
	}
	l.mu.Lock()
	l.progress.exists, l.progress.version = node.Exists, node.Stat.Version
	l.mu.Unlock()
	if !node.Exists {
		return s.EnsurePaths(ctx, l.progressPath)
	}
	return nil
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

// Orphans returns the offset znodes that the journal must once have known and, by
// journalled, no longer does: those of groups klamm has written, unchanged since the
// progress that Begin found. Call it before any copy.
func (l *Lease) Orphans(ctx context.Context, journalled func(Key) bool) ([]Key, error) {
	names := slices.Collect(maps.Keys(l.adopted))
	orphans := make([][]Key, len(names))
	err := l.tree.read(ctx, func(ctx context.Context, s *session.Session) error {
		return session.Each(ctx, len(names), func(ctx context.Context, i int) error {
			group, ok := unescapeNodeName(names[i])
			if !ok {
				return nil
			}
			keys, err := listOffsets(ctx, s, group, nil)
			for _, key := range slices.DeleteFunc(keys, journalled) {
				stat, err := s.Stat(ctx, key.path())
				if err != nil && !errors.Is(err, session.ErrNoNode) {
					return err
				}
				if err == nil && stat.Mzxid <= l.progress.zxid {
					orphans[i] = append(orphans[i], key)
				}
			}
			return err
		})
	})
	return slices.Concat(orphans...), err
}
