// Package deleted owns the znodes through which a deleted topic can be brought back. The controller
// writes a topic's record as its deletion begins, and notes the brokers that were down. This package reads
// and removes those, and makes a topic from a record.
//
// A topic id that was deleted is never used again: the topic comes back under a new one. Its znode and its
// partitions' states appear in one write, so no controller elects a leader of its own for it.
//
// A Store is safe for concurrent use. This package is not a public API.
package deleted

import (
	"context"
	"errors"
	"time"

	"github.com/klamm/klamm/coordinator"
	"github.com/klamm/klamm/coordinator/internal/session"
	"github.com/klamm/klamm/coordinator/internal/znode"
	"github.com/klamm/klamm/coordinator/sched"
)

// watchPause lets many deletions share one reading of the lists.
const watchPause = 250 * time.Millisecond

// ID is a topic id that reads and prints as in Kafka.
type ID = znode.TopicID

// Topic is the record of a deleted topic. One whose znode is malformed has only its ID.
type Topic struct {
	znode.Deleted
	ID ID
	// Bytes is the size of its znode.
	Bytes int
}

// Undeleted is an attempt to bring a topic back. One whose znode is malformed has no Topic.
type Undeleted = znode.Undeleted

// Store is one broker's access to those znodes.
type Store struct {
	client coordinator.Handle
	broker int32
}

// Open returns a Store that works until the client closes.
func Open(c *coordinator.Client, broker int32) *Store { return &Store{c.Handle(), broker} }

// Lists are the topic ids that have a Topic, that have an Undeleted, and whose deletion this broker has missed.
type Lists struct{ Deleted, Undeleted, Missed map[ID]bool }

// Empty reports whether all three are.
func (l Lists) Empty() bool { return len(l.Deleted)+len(l.Undeleted)+len(l.Missed) == 0 }

func (s *Store) parents() []string {
	return []string{znode.DeletedRoot, znode.UndeletedRoot, znode.MissedDeletionsPath(s.broker)}
}

// Lists reads them after a sync with the ensemble's leader.
func (s *Store) Lists(ctx context.Context) (Lists, error) {
	var ids [3]map[ID]bool
	err := s.client.Retry(ctx, func(zk *session.Session) error {
		if err := zk.Sync(ctx); err != nil {
			return err
		}
		return session.Each(ctx, len(ids), func(ctx context.Context, i int) error {
			names, err := zk.ChildrenIfAny(ctx, s.parents()[i])
			ids[i] = map[ID]bool{}
			for _, name := range names {
				if id := new(ID); id.UnmarshalText([]byte(name)) == nil {
					ids[i][*id] = true
				}
			}
			return err
		})
	})
	return Lists{ids[0], ids[1], ids[2]}, err
}

// Watch calls changed, which must not block, whenever the Lists may have changed. It returns when ctx ends.
func (s *Store) Watch(ctx context.Context, changed func()) {
	for ctx.Err() == nil {
		if zk, err := s.client.Keeper.Session(ctx); err == nil {
			s.watchIn(ctx, zk, changed)
		}
		sched.Sleep(ctx, time.Second)
	}
}

// watchIn returns after the session's end or an error.
func (s *Store) watchIn(ctx context.Context, zk *session.Session, changed func()) {
	ctx, cancel := zk.Bind(ctx)
	defer cancel()
	watcher := zk.NewWatcher()
	defer watcher.Close()
	for {
		watcher.TakeStale()
		for _, parent := range s.parents() {
			if watchChildren(ctx, watcher, parent) != nil {
				return
			}
		}
		changed()
		if sched.Wait(ctx, sched.Forever, watcher.Changed()) != 0 || !sched.Sleep(ctx, watchPause) {
			return
		}
	}
}

// watchChildren watches for the creation of a parent that is missing.
func watchChildren(ctx context.Context, watcher *session.Watcher, parent string) error {
	for {
		if _, err := watcher.Children(ctx, parent); !errors.Is(err, session.ErrNoNode) {
			return err
		}
		if node, err := watcher.Get(ctx, parent); err != nil || !node.Exists {
			return err
		}
	}
}

// read calls found for each of those znodes that exists.
func (s *Store) read(ctx context.Context, parent string, ids []ID, found func(ID, session.Node)) error {
	paths := make([]string, len(ids))
	for i, id := range ids {
		paths[i] = id.Below(parent)
	}
	if len(paths) == 0 {
		return nil
	}
	return s.client.Retry(ctx, func(zk *session.Session) error {
		nodes, err := zk.GetAll(ctx, paths)
		for i, node := range nodes {
			if err == nil && node.Exists {
				found(ids[i], node)
			}
		}
		return err
	})
}

// Topics reads the records that exist among those.
func (s *Store) Topics(ctx context.Context, ids ...ID) (topics []Topic, _ error) {
	err := s.read(ctx, znode.DeletedRoot, ids, func(id ID, node session.Node) {
		content, malformed := znode.DecodeDeleted(node.Data)
		if malformed != nil {
			s.client.Logger.Error().Str("path", id.Below(znode.DeletedRoot)).Err(malformed).Msg("ignoring a malformed znode")
			content = znode.Deleted{}
		}
		topics = append(topics, Topic{content, id, len(node.Data)})
	})
	return topics, err
}

// Undeletions reads the attempts that exist among those, and says which of them have not made their topic.
func (s *Store) Undeletions(ctx context.Context, ids ...ID) (all map[ID]Undeleted, unfinished []ID, _ error) {
	all = map[ID]Undeleted{}
	err := s.read(ctx, znode.UndeletedRoot, ids, func(id ID, node session.Node) {
		content, malformed := znode.DecodeUndeleted(node.Data)
		if malformed != nil {
			content = Undeleted{}
		} else if node.Stat.Version == 0 {
			unfinished = append(unfinished, id)
		}
		all[id] = content
	})
	return all, unfinished, err
}

// Forget removes records. Each broker then erases those topics' replicas.
func (s *Store) Forget(ctx context.Context, ids ...ID) error {
	return s.remove(ctx, znode.DeletedRoot, ids)
}

// Purge is Forget for a topic whose deletion may still wait for a broker. It marks the request for that
// deletion first, or the next controller would write the record again.
func (s *Store) Purge(ctx context.Context, t Topic) error {
	err := s.client.Retry(ctx, func(zk *session.Session) error {
		_, err := zk.Multi(ctx, session.Set(znode.DeletionPath(t.Topic), t.ID.PurgeMark(), session.AnyVersion))
		return err
	})
	if err != nil && !errors.Is(err, session.ErrNoNode) {
		return err
	}
	return s.Forget(ctx, t.ID)
}

// ForgetUndeleted removes the znodes of topics that have come back.
func (s *Store) ForgetUndeleted(ctx context.Context, ids ...ID) error {
	return s.remove(ctx, znode.UndeletedRoot, ids)
}

// ForgetMissed records that this broker has caught up on those deletions.
func (s *Store) ForgetMissed(ctx context.Context, ids ...ID) error {
	return s.remove(ctx, znode.MissedDeletionsPath(s.broker), ids)
}

func (s *Store) remove(ctx context.Context, parent string, ids []ID) error {
	if len(ids) == 0 {
		return nil
	}
	return s.client.Retry(ctx, func(zk *session.Session) error {
		return session.Each(ctx, len(ids), func(ctx context.Context, i int) error {
			if _, err := zk.Multi(ctx, session.Delete(ids[i].Below(parent), session.AnyVersion)); !errors.Is(err, session.ErrNoNode) {
				return err
			}
			return nil
		})
	})
}
