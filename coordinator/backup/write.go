package backup

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/klamm/klamm/coordinator/internal/session"
	"github.com/klamm/klamm/coordinator/internal/znode"
)

// ErrNotEmpty refuses a restore over anything but an earlier one that did not finish.
var ErrNotEmpty = errors.New("the tree is not empty, and nothing was written")

// Check fails where Write would refuse.
func (p *restorePlan) Check(ctx context.Context, s *session.Session) error {
	_, err := p.checkTarget(ctx, s)
	return err
}

// checkTarget fails unless the tree is empty or holds an unfinished restore. It returns the marker
// znode of that restore, which does not exist in an empty tree.
func (p *restorePlan) checkTarget(ctx context.Context, s *session.Session) (session.Node, error) {
	if p.protected && !s.RestrictsNodes() {
		return session.Node{}, errors.New("ZooKeeper ACLs guarded these znodes, and they would come back open to all: connect with the brokers' identity and zookeeper.set.acl=true")
	}
	if err := s.Sync(ctx); err != nil {
		return session.Node{}, err
	}
	names, err := topLevel(ctx, s)
	if err != nil {
		return session.Node{}, err
	}
	nodes, err := s.GetAll(ctx, []string{znode.RestoringPath, znode.ClusterIDPath})
	if err != nil {
		return session.Node{}, err
	}
	if len(names) > 0 && (!nodes[0].Exists || nodes[1].Exists) {
		return session.Node{}, fmt.Errorf("%w: it holds /%s", ErrNotEmpty, strings.Join(names[:min(len(names), 20)], ", /"))
	}
	return nodes[0], nil
}

// Write builds the tree. Until its last multi, which adds the cluster id, a marker
// keeps brokers out and lets another Write start over. The marker's version fences
// the Write that is taken over.
func (p *restorePlan) Write(ctx context.Context, s *session.Session) error {
	marker, err := p.checkTarget(ctx, s)
	if err != nil {
		return err
	}
	version, err := takeMarker(ctx, s, marker)
	if err != nil {
		return err
	}
	if err := p.writeTree(ctx, s, version); err != nil {
		return fmt.Errorf("the restore did not finish, and can be run again: %w", err)
	}
	return nil
}

func takeMarker(ctx context.Context, s *session.Session, marker session.Node) (version int32, err error) {
	if marker.Exists {
		_, err = s.Multi(ctx, session.Set(znode.RestoringPath, nil, marker.Stat.Version))
		return marker.Stat.Version + 1, err
	}
	if err = s.EnsureChroot(ctx); err == nil {
		_, err = s.Multi(ctx, session.Create(znode.KlammPath, nil), session.Create(znode.RestoringPath, nil))
	}
	return 0, err
}

func (p *restorePlan) writeTree(ctx context.Context, s *session.Session, version int32) error {
	var leftovers, own, rest [][]session.Op
	for _, root := range roots {
		tree, err := s.Tree(ctx, "/"+root)
		if err != nil {
			return err
		}
		for _, at := range tree {
			if at != znode.KlammPath && at != znode.RestoringPath {
				leftovers = append(leftovers, []session.Op{session.Delete(at, session.AnyVersion)})
			}
		}
	}
	for _, at := range p.paths() {
		create := []session.Op{session.Create(at, p.nodes[at])}
		if below(at, znode.KlammPath) {
			own = append(own, create)
		} else if at != znode.KlammPath && at != znode.ClusterIDPath {
			rest = append(rest, create)
		}
	}
	rest = append(rest, slices.Repeat([][]session.Op{{session.Set(znode.BrokerSequencePath, nil, session.AnyVersion)}}, int(p.brokerSequence))...)
	rest = append(rest, []session.Op{
		session.Create(znode.ClusterIDPath, p.nodes[znode.ClusterIDPath]), session.Delete(znode.RestoringPath, version),
	})
	// The offsets come in a later multi than their progress, or one that was set by hand could pass for an orphan.
	for _, groups := range [][][]session.Op{leftovers, own, rest} {
		if err := s.Batch(ctx, []session.Op{session.Check(znode.RestoringPath, version)}, groups); err != nil {
			return err
		}
	}
	return nil
}
