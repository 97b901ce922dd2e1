package consumers

import (
	"context"
	"errors"
	"slices"

	"github.com/klamm/klamm/coordinator/internal/session"
	"github.com/klamm/klamm/coordinator/internal/znode"
)

// Member is one member as the registry under /consumers/<group> shows it.
type Member struct {
	ID     string
	Topics []string
	// Owns lists its partitions by topic.
	Owns map[string][]int32
}

// maxRegistryMultiBytes keeps a multi well below what one session holds, so that sessions fill evenly.
const maxRegistryMultiBytes = 128 << 10

// Registry writes the ids and owners of the groups that one broker coordinates. It
// is safe for concurrent use, but not for two calls about one group.
type Registry struct {
	tree *Tree
	pool sessionPool
}

// NewRegistry returns a Registry that holds nothing yet. The entries are ephemeral:
// lost is called, and must not block, when a group's need to be registered again.
func (t *Tree) NewRegistry(lost func(group string)) *Registry {
	return &Registry{tree: t, pool: sessionPool{client: t.client, lost: lost}}
}

// Register makes a group's ids and owners show these members. It replaces what
// other klamm brokers left and never touches a ZooKeeper-era consumer's znodes.
func (r *Registry) Register(ctx context.Context, fence *Fence, group string, members []Member) error {
	return r.reconcile(ctx, fence, group, members)
}

// Withdraw removes this broker's entries for a group that it no longer coordinates.
func (r *Registry) Withdraw(ctx context.Context, group string) error {
	if len(r.pool.sessionsOf(group)) == 0 {
		return nil
	}
	return r.reconcile(ctx, nil, group, nil)
}

// HasLegacyMembers reports whether ZooKeeper-era consumers are registered in a group.
func (t *Tree) HasLegacyMembers(ctx context.Context, group string) (found bool, err error) {
	err = t.read(ctx, func(ctx context.Context, s *session.Session) error {
		ids, err := s.GetChildren(ctx, idsPath(group))
		for _, node := range ids {
			found = found || !decodeMember(node).Klamm
		}
		return err
	})
	return found, err
}

// reconcile makes the group's entries show members. With a nil fence it only removes this broker's
// entries.
func (r *Registry) reconcile(ctx context.Context, fence *Fence, group string, members []Member) error {
	for conflicts := 0; ; conflicts++ {
		s, err := r.tree.keeper.Session(ctx)
		if err != nil {
			return err
		}
		e, err := r.read(ctx, s, group, fence != nil)
		if err != nil {
			return err
		}
		if err = r.write(ctx, s, fence, e, members); !session.IsConflict(err) {
			return err
		}
		if conflicts == maxConflicts {
			return tooManyConflicts(err)
		}
		if fence != nil {
			if err := fence.confirmLeader(ctx, s); err != nil {
				return err
			}
		}
	}
}

func (r *Registry) read(ctx context.Context, s *session.Session, group string, leading bool) (*entries, error) {
	own := map[int64]bool{}
	for _, holder := range r.pool.sessionsOf(group) {
		// After this sync, any earlier write in that session has either been applied or failed.
		if err := holder.Sync(ctx); err != nil {
			return nil, err
		}
		own[holder.ID()] = true
	}
	if err := s.Sync(ctx); err != nil {
		return nil, err
	}
	e, err := readEntries(ctx, s, group)
	if err != nil {
		return nil, err
	}
	e.own = own
	if !leading {
		clear(e.brokers)
	}
	r.pool.recount(group, e.usage(s))
	return e, nil
}

// write applies the changes in order. Those that there is no room for are left out, and reported at the end.
func (r *Registry) write(ctx context.Context, s *session.Session, fence *Fence, e *entries, members []Member) error {
	changes, parents, full := e.changes(members)
	if len(changes) > 0 {
		if err := createParents(ctx, s, e, parents); err != nil {
			return err
		}
	}
	for version := max(e.version, 0); len(changes) > 0; version++ {
		count, need := nextMulti(s, changes)
		ops, writer := changes[:count], s
		changes = changes[count:]
		if need != (usage{}) {
			switch holder, err := r.pool.reserve(ctx, e.group, need); {
			case errors.Is(err, ErrRegistryFull):
				ops, changes, full = slices.DeleteFunc(ops, session.Op.Creates), slices.DeleteFunc(changes, session.Op.Creates), err
			case err != nil:
				return err
			default:
				writer = holder.Session
			}
		}
		fenceOps := []session.Op{session.Set(idsPath(e.group), nil, version)}
		if fence != nil {
			fenceOps = append(fenceOps, fence.fence())
		}
		if _, err := writer.Multi(ctx, append(fenceOps, ops...)...); err != nil {
			return err
		}
		e.applied(ops, writer.ID())
	}
	r.pool.recount(e.group, e.usage(s))
	e.prune(ctx, s, members)
	return full
}

// nextMulti returns how many of ops go into one multi, and the room that they need.
func nextMulti(s *session.Session, ops []session.Op) (count int, need usage) {
	for bytes := 0; count < len(ops) && bytes < maxRegistryMultiBytes; count++ {
		op := ops[count]
		bytes += s.Size(op)
		if op.Creates() {
			need = need.plus(usageOf(s, op.Path, op.Data()))
		}
	}
	return count, need
}

func createParents(ctx context.Context, s *session.Session, e *entries, parents []string) error {
	if e.version < 0 {
		children, err := countChildren(ctx, s, GroupPath(e.group))
		if err != nil {
			return err
		}
		if children < 0 {
			release, err := s.Reserve(ctx, znode.ConsumersPath, escapeNodeName(e.group))
			if err != nil {
				return err
			}
			defer release()
		}
	}
	return s.EnsurePaths(ctx, parents...)
}
