package coordinator

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync"

	"github.com/klamm/klamm/coordinator/internal/session"
	"github.com/klamm/klamm/coordinator/internal/znode"
)

// maxConflicts is how often one write starts over because someone else changed
// the same znodes, before it reports ZooKeeper as unavailable.
const maxConflicts = 8

// OffsetChange sets or deletes one offset znode.
type OffsetChange struct {
	Group, Topic string
	Partition    int32
	Offset       int64
	Delete       bool
}

// offsetFence supplies the operations that lead each multi of a write.
type offsetFence interface {
	// guard is told whether the multi is the write's last.
	guard(last bool) []session.Op
	// passed reports that the multi was applied.
	passed(last bool)
	// recheck follows a failed guard. It returns nil if another try may succeed.
	recheck(context.Context, *session.Session) error
}

type noFence struct{}

func (noFence) guard(bool) []session.Op                         { return nil }
func (noFence) passed(bool)                                     {}
func (noFence) recheck(context.Context, *session.Session) error { return nil }

// offsetWriter turns changes into creates, sets and deletes. A multi has no
// "create or set", so it remembers which znodes exist and looks again only
// when ZooKeeper proves it wrong. It serves one write at a time.
type offsetWriter struct {
	consumers *Consumers
	folders   map[folderKey]*offsetFolder
}

type folderKey struct{ group, topic string }

// offsetFolder is /consumers/<group>/offsets/<topic>.
type offsetFolder struct {
	path   string
	exists bool
	nodes  map[int32]string // the paths of the znodes in it
}

func (c OffsetChange) folder() folderKey { return folderKey{c.Group, c.Topic} }

// finder returns a lookup in folders, good until they change. It is quick
// for changes to one folder in a row, which is how they mostly come.
func (w *offsetWriter) finder() func(*OffsetChange) *offsetFolder {
	var key folderKey
	var found *offsetFolder
	return func(c *OffsetChange) *offsetFolder {
		if found == nil || c.folder() != key {
			key, found = c.folder(), w.folders[c.folder()]
		}
		return found
	}
}

func (w *offsetWriter) write(ctx context.Context, changes []OffsetChange, fence offsetFence) (map[int]error, error) {
	s, err := w.consumers.client.keeper.Session(ctx)
	if err != nil {
		return nil, err
	}
	for _, c := range changes {
		if c.Delete { // deleting what is wrongly thought absent would fail silently
			delete(w.folders, c.folder())
		}
	}
	refused, p := map[int]error{}, multiPlans.Get().(*multiPlan)
	for next, conflicts := 0, 0; ; {
		if err := w.survey(ctx, s, changes, next, refused); err != nil {
			return nil, err
		}
		end := w.plan(p, s, changes, next, refused)
		last := end == len(changes)
		guard := fence.guard(last)
		err := w.consumers.writes.apply(ctx, s, guard, p.ops)
		culprit, blamed := errors.AsType[*session.OpError](err)
		switch {
		case err == nil:
			fence.passed(last)
			w.remember(changes, p)
			if next = end; last {
				multiPlans.Put(p) // after a failure the multi may still be on its way
				return refused, nil
			}
			continue
		case !blamed:
			return nil, err
		case culprit.Index < len(guard):
			if err := fence.recheck(ctx, s); err != nil {
				return nil, err
			}
		case errors.Is(err, session.ErrNoNode), errors.Is(err, session.ErrNodeExists):
			for _, i := range p.sources {
				delete(w.folders, changes[i].folder())
			}
		default: // one znode that cannot be written must not hold up the others
			w.refuse(changes, p.sources[culprit.Index-len(guard)], err, refused)
			continue
		}
		if conflicts++; conflicts > maxConflicts {
			return nil, fmt.Errorf("%w: too many conflicts, the last being %w", ErrUnavailable, err)
		}
	}
}

// refuse gives up a change. Whether znodes may be created or deleted is up to
// their folder, so the like changes after it go too, sparing a multi for each.
func (w *offsetWriter) refuse(changes []OffsetChange, at int, why error, refused map[int]error) {
	refused[at] = why
	culprit := changes[at]
	nodes := w.folders[culprit.folder()].nodes
	sets := func(c OffsetChange) bool { return !c.Delete && nodes[c.Partition] != "" }
	if sets(culprit) || !errors.Is(why, session.ErrRefused) {
		return
	}
	for i := at + 1; i < len(changes); i++ {
		if c := changes[i]; c.folder() == culprit.folder() && c.Delete == culprit.Delete && !sets(c) {
			refused[i] = why
		}
	}
}

// survey lists the folders it does not know, and creates those that are needed.
func (w *offsetWriter) survey(ctx context.Context, s *session.Session, changes []OffsetChange, from int, refused map[int]error) error {
	var keys []folderKey
	var needed map[folderKey]bool
	folder := w.finder()
	for i := from; i < len(changes); i++ {
		c := &changes[i]
		if f := folder(c); refused[i] != nil || (f != nil && (f.exists || c.Delete)) {
			continue
		}
		if needed == nil {
			needed = map[folderKey]bool{}
		}
		if _, seen := needed[c.folder()]; !seen {
			keys = append(keys, c.folder())
		}
		needed[c.folder()] = needed[c.folder()] || !c.Delete
	}
	if len(keys) == 0 {
		return nil
	}
	folders, failures := make([]*offsetFolder, len(keys)), make([]error, len(keys))
	err := w.consumers.read(ctx, func(*session.Session) error {
		return session.Each(ctx, len(keys), func(ctx context.Context, i int) error {
			if folders[i], failures[i] = openFolder(ctx, s, keys[i], needed[keys[i]]); errors.Is(failures[i], ErrUnavailable) {
				return failures[i]
			}
			return nil
		})
	})
	if err != nil {
		return err
	}
	if w.folders == nil {
		w.folders = map[folderKey]*offsetFolder{}
	}
	for i, key := range keys {
		if failures[i] == nil {
			w.folders[key] = folders[i]
			continue
		}
		for j := from; j < len(changes); j++ {
			if changes[j].folder() == key {
				refused[j] = failures[i]
			}
		}
	}
	return nil
}

func openFolder(ctx context.Context, s *session.Session, key folderKey, create bool) (*offsetFolder, error) {
	f := &offsetFolder{path: topicOffsetsPath(key.group, key.topic), exists: true, nodes: map[int32]string{}}
	names, err := s.Children(ctx, f.path)
	if errors.Is(err, session.ErrNoNode) {
		if f.exists, err = create, nil; create {
			err = s.EnsurePaths(ctx, f.path)
		}
	}
	for _, name := range names {
		if partition, ok := znode.ParseID(name); ok {
			f.nodes[partition] = f.path + "/" + name
		}
	}
	return f, err
}

// multiPlan is the operations of one multi, the index of the change behind each, and their data.
type multiPlan struct {
	ops     []session.Op
	sources []int
	digits  []byte
}

var multiPlans = sync.Pool{New: func() any { return new(multiPlan) }}

// plan fills p with changes[from:end], which fit one multi.
func (w *offsetWriter) plan(p *multiPlan, s *session.Session, changes []OffsetChange, from int, refused map[int]error) (end int) {
	ops, sources, digits := p.ops[:0], p.sources[:0], p.digits[:0]
	bytes, folder := 0, w.finder()
	for end = from; end < len(changes) && len(ops) < maxMultiOps && bytes < session.BatchBytes; end++ {
		if refused[end] != nil {
			continue
		}
		c := &changes[end]
		f := folder(c)
		path, exists := f.nodes[c.Partition]
		start := len(digits)
		digits = strconv.AppendInt(digits, c.Offset, 10)
		var op session.Op
		switch {
		case c.Delete && !exists:
			continue
		case c.Delete:
			op = session.Delete(path, session.AnyVersion)
		case exists:
			op = session.Set(path, digits[start:], session.AnyVersion)
		default:
			op = session.Create(numberedPath(f.path, c.Partition), digits[start:])
		}
		ops, sources, bytes = append(ops, op), append(sources, end), bytes+s.Size(op)
	}
	*p = multiPlan{ops, sources, digits}
	return end
}

func (w *offsetWriter) remember(changes []OffsetChange, p *multiPlan) {
	for i, source := range p.sources {
		if c := &changes[source]; c.Delete {
			delete(w.folders[c.folder()].nodes, c.Partition)
		} else if p.ops[i].Creates() {
			w.folders[c.folder()].nodes[c.Partition] = p.ops[i].Path
		}
	}
}

// prune removes the parents that deletions left empty, and returns the groups
// that have no offset znode left.
func (w *offsetWriter) prune(ctx context.Context, s *session.Session, changes []OffsetChange) (emptied []string) {
	var groups []string
	var folders map[string][]string
	for _, c := range changes {
		if !c.Delete {
			continue
		}
		if f := w.folders[c.folder()]; f != nil && len(f.nodes) == 0 {
			delete(w.folders, c.folder())
			if folders == nil {
				folders = map[string][]string{}
			}
			if folders[c.Group] == nil {
				groups = append(groups, c.Group)
			}
			folders[c.Group] = append(folders[c.Group], f.path)
		}
	}
	if len(groups) == 0 {
		return nil
	}
	gone := make([]bool, len(groups))
	_ = session.Each(ctx, len(groups), func(ctx context.Context, i int) error {
		for _, path := range folders[groups[i]] {
			removeIfEmpty(ctx, s, path)
		}
		if gone[i] = removeIfEmpty(ctx, s, offsetsPath(groups[i])); gone[i] {
			removeIfEmpty(ctx, s, groupPath(groups[i]))
		}
		return nil
	})
	for i, group := range groups {
		if gone[i] {
			emptied = append(emptied, group)
		}
	}
	return emptied
}
