package controller

import (
	"context"
	"errors"
	"slices"

	"github.com/klamm/klamm/coordinator/internal/plan"
	"github.com/klamm/klamm/coordinator/internal/session"
	"github.com/klamm/klamm/coordinator/internal/znode"
)

// readDropped adds them to the topics of a first load. It removes the records that belong to none of those.
func (r *reader) readDropped(ctx context.Context, topics, unidentified []plan.Topic) error {
	names, err := r.session.Children(ctx, znode.DroppedRoot)
	if errors.Is(err, session.ErrNoNode) {
		return r.session.EnsurePaths(ctx, znode.DroppedRoot)
	}
	if err != nil {
		return err
	}
	byName := make(map[string]*plan.Topic, len(topics))
	for _, list := range [][]plan.Topic{topics, unidentified} {
		for i := range list {
			byName[list[i].Name] = &list[i]
		}
	}
	noID := znode.FormatID([16]byte{}) // in a record from before the topic had one
	removals := make([][][]session.Op, len(names))
	err = session.Each(ctx, len(names), func(ctx context.Context, i int) error {
		path := znode.DroppedPath(names[i])
		node, err := r.session.Get(ctx, path)
		if errors.Is(err, session.ErrNoNode) {
			return nil
		} else if err != nil {
			return err
		}
		if record, malformed := znode.DecodeDropped(node.Data); malformed != nil {
			r.reportMalformed(path, malformed)
		} else if t := byName[names[i]]; t != nil && (record.TopicID == znode.FormatID(t.ID) || record.TopicID == noID) {
			t.Dropped = record.Brokers
			return nil
		}
		removals[i], err = r.removal(ctx, path)
		return err
	})
	if err != nil {
		return err
	}
	return r.write(ctx, slices.Concat(removals...))
}

// translateDropped looks at each znode first, since an operator may have removed it.
func (s store) translateDropped(ctx context.Context, writes []plan.DroppedWrite) ([][]session.Op, error) {
	groups := make([][][]session.Op, len(writes))
	err := session.Each(ctx, len(writes), func(ctx context.Context, i int) (err error) {
		path := znode.DroppedPath(writes[i].Topic)
		if len(writes[i].Brokers) == 0 {
			groups[i], err = s.removal(ctx, path)
			return err
		}
		stat, err := s.session.Stat(ctx, path)
		if err != nil && !errors.Is(err, session.ErrNoNode) {
			return err
		}
		groups[i] = [][]session.Op{{session.Put(path, writes[i].Encode(), session.Node{Exists: err == nil, Stat: stat})}}
		return nil
	})
	return slices.Concat(groups...), err
}
