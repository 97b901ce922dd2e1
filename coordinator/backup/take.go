package backup

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"time"

	"github.com/klamm/klamm/coordinator/internal/session"
	"github.com/klamm/klamm/coordinator/internal/znode"
)

// take reads the tree of a cluster, which may be running. It also returns the
// top-level znodes that it left out because they are not a cluster's.
func take(ctx context.Context, s *session.Session, now time.Time) (b *snapshot, foreign []string, err error) {
	if err := s.Sync(ctx); err != nil {
		return nil, nil, err
	}
	if foreign, err = topLevel(ctx, s); err != nil {
		return nil, nil, err
	}
	if slices.Contains(foreign, path.Base(znode.MigrationPath)) {
		return nil, nil, fmt.Errorf("ZooKeeper holds %s: KRaft has the cluster's metadata, and this copy could not be restored", znode.MigrationPath)
	}
	b = &snapshot{Format: format, Taken: now}
	for _, root := range roots {
		if err := b.add(ctx, s, "/"+root); err != nil {
			return nil, nil, fmt.Errorf("reading %w", err)
		}
	}
	if _, err := b.clusterID(); err != nil {
		return nil, nil, fmt.Errorf("ZooKeeper holds no cluster here (%w); check the address and its chroot", err)
	}
	schemes, err := s.Guardians(ctx, znode.TopicsPath)
	if err != nil {
		return nil, nil, err
	}
	b.Protected = schemes != nil
	return b, slices.DeleteFunc(foreign, func(name string) bool { return slices.Contains(roots, name) }), nil
}

func (b *snapshot) add(ctx context.Context, s *session.Session, root string) error {
	paths, err := s.Tree(ctx, root)
	if err != nil {
		return err
	}
	slices.Sort(paths)
	nodes, err := s.GetAll(ctx, paths)
	if err != nil {
		return err
	}
	kept := map[string]bool{"/": true}
	for i, node := range nodes {
		// A parent can go and come back between two reads.
		if !node.Exists || node.Stat.EphemeralOwner != 0 || !kept[path.Dir(paths[i])] {
			continue
		}
		kept[paths[i]] = true
		b.Nodes = append(b.Nodes, newNode(paths[i], node.Data))
		if paths[i] == znode.BrokerSequencePath {
			b.BrokerSequence = node.Stat.Version
		}
	}
	return nil
}

// topLevel lists the root's children but for ZooKeeper's own. A missing chroot has none.
func topLevel(ctx context.Context, s *session.Session) ([]string, error) {
	names, err := s.Children(ctx, "/")
	if errors.Is(err, session.ErrNoNode) {
		return nil, nil
	}
	return slices.DeleteFunc(names, func(name string) bool { return name == "zookeeper" }), err
}
