package consumers

import (
	"context"
	"errors"
	"path"
	"slices"

	"github.com/klamm/klamm/coordinator"
	"github.com/klamm/klamm/coordinator/internal/session"
	"github.com/klamm/klamm/coordinator/internal/znode"
)

// OversizedSession is a broker's session that ZooKeeper may not be able to end
// safely. Only a broker of format 1 has one: it keeps all ids and owners there.
type OversizedSession struct {
	Broker int32
	// Znodes is how many ids and owners it holds, and Bytes the size of their paths.
	Znodes, Bytes int
	// excess are those that must go for the rest to fit.
	excess []string
}

// Trim deletes owners, and if need be ids, until no session is oversized. It returns those that were.
func Trim(ctx context.Context, client *coordinator.Client) (trimmed []OversizedSession, err error) {
	err = client.Handle().Retry(ctx, func(s *session.Session) error {
		trimmed, err = trim(ctx, s)
		return err
	})
	return trimmed, err
}

func trim(ctx context.Context, s *session.Session) (trimmed []OversizedSession, _ error) {
	if _, err := s.Stat(ctx, znode.ClusterIDPath); errors.Is(err, session.ErrNoNode) {
		return nil, errors.New("ZooKeeper holds no cluster here; check the address and its chroot")
	}
	for {
		found, err := findOversized(ctx, s)
		if err != nil || len(found) == 0 {
			return trimmed, err
		}
		var deletes [][]session.Op
		for _, oversized := range found {
			if !slices.ContainsFunc(trimmed, func(o OversizedSession) bool { return o.Broker == oversized.Broker }) {
				trimmed = append(trimmed, oversized)
			}
			for _, at := range oversized.excess {
				deletes = append(deletes, []session.Op{session.Delete(at, session.AnyVersion)})
			}
		}
		if err := s.Batch(ctx, nil, deletes); err != nil && !errors.Is(err, session.ErrNoNode) {
			return trimmed, err
		}
	}
}

// FindOversized finds the brokers whose stop or crash could bring ZooKeeper down (ZOOKEEPER-4306).
func FindOversized(ctx context.Context, client *coordinator.Client) (found []OversizedSession, err error) {
	err = client.Handle().Retry(ctx, func(s *session.Session) error {
		found, err = findOversized(ctx, s)
		return err
	})
	return found, err
}

func findOversized(ctx context.Context, s *session.Session) (found []OversizedSession, _ error) {
	brokers, err := formatOneSessions(ctx, s)
	if err != nil || len(brokers) == 0 {
		return nil, err
	}
	paths, err := listEntries(ctx, s)
	if err != nil {
		return nil, err
	}
	total := 0
	for _, at := range paths {
		total += s.EphemeralBytes(at)
	}
	if total <= session.MaxEphemeralBytes {
		return nil, nil
	}
	nodes, err := s.GetAll(ctx, paths)
	if err != nil {
		return nil, err
	}
	for i, node := range nodes {
		if o := brokers[node.Stat.EphemeralOwner]; o != nil {
			o.Znodes, o.Bytes = o.Znodes+1, o.Bytes+s.EphemeralBytes(paths[i])
			if o.Bytes > session.MaxEphemeralBytes {
				o.excess = append(o.excess, paths[i])
			}
		}
	}
	for _, o := range brokers {
		if len(o.excess) > 0 {
			found = append(found, *o)
		}
	}
	slices.SortFunc(found, func(a, b OversizedSession) int { return int(a.Broker - b.Broker) })
	return found, nil
}

// formatOneSessions returns, by session id, the brokers that keep ids and owners in the session of their registration.
func formatOneSessions(ctx context.Context, s *session.Session) (map[int64]*OversizedSession, error) {
	if err := s.Sync(ctx); err != nil {
		return nil, err
	}
	nodes, err := s.GetChildren(ctx, znode.IncarnationsPath)
	brokers := map[int64]*OversizedSession{}
	for at, node := range nodes {
		id, valid := znode.ParseID(path.Base(at))
		if incarnation, malformed := znode.DecodeIncarnation(node.Data); valid && malformed == nil && incarnation.Format < 2 {
			brokers[node.Stat.EphemeralOwner] = &OversizedSession{Broker: id}
		}
	}
	return brokers, err
}

// listEntries returns the paths of every group's ids, and then of their owners.
func listEntries(ctx context.Context, s *session.Session) ([]string, error) {
	groups, err := listBelow(ctx, s, []string{znode.ConsumersPath})
	if err != nil {
		return nil, err
	}
	var idFolders, ownerFolders []string
	for _, group := range groups {
		idFolders, ownerFolders = append(idFolders, group+"/ids"), append(ownerFolders, group+"/owners")
	}
	topicFolders, err := listBelow(ctx, s, ownerFolders)
	if err != nil {
		return nil, err
	}
	return listBelow(ctx, s, slices.Concat(idFolders, topicFolders))
}

// listBelow returns the paths of the parents' children.
func listBelow(ctx context.Context, s *session.Session, parents []string) ([]string, error) {
	paths := make([][]string, len(parents))
	err := session.Each(ctx, len(parents), func(ctx context.Context, i int) error {
		names, err := s.ChildrenIfAny(ctx, parents[i])
		for _, name := range names {
			paths[i] = append(paths[i], parents[i]+"/"+name)
		}
		return err
	})
	return slices.Concat(paths...), err
}
