package consumers

import (
	"context"

	"github.com/klamm/klamm/coordinator/internal/session"
)

// emptiedGroup is a group that may have no offsets left in some folders.
type emptiedGroup struct {
	fence   *Fence
	group   string
	folders map[string]bool
	// removals are the znodes found empty, children first. shared is true if the group also has ids or
	// owners.
	removals []string
	shared   bool
	// unadopted is true if removals includes the group's child of the progress znode.
	unadopted bool
}

// prune deletes the parents that the jobs' deletions left empty. Errors are ignored, since an empty
// parent is harmless.
func prune(ctx context.Context, s *session.Session, jobs []*job) {
	var groups []*emptiedGroup
	for _, j := range jobs {
		groups = append(groups, j.emptiedGroups()...)
	}
	if session.Each(ctx, len(groups), func(ctx context.Context, i int) error { return groups[i].inspect(ctx, s) }) != nil {
		return
	}
	var ops [][]session.Op
	for _, e := range groups {
		for _, path := range e.removals {
			ops = append(ops, []session.Op{session.Delete(path, session.AnyVersion)})
		}
		if e.unadopted { // if the deletion fails, the next write tolerates the existing znode
			delete(e.fence.writtenGroups, escapeNodeName(e.group))
		}
	}
	together := s.Batch(ctx, nil, ops) == nil
	_ = session.Each(ctx, len(groups), func(ctx context.Context, i int) error {
		for _, path := range groups[i].removals {
			if !together && !removeIfEmpty(ctx, s, path) {
				break
			}
		}
		if groups[i].shared {
			removeIfEmpty(ctx, s, GroupPath(groups[i].group))
		}
		return nil
	})
}

// emptiedGroups also drops the returned folders from the cache.
func (j *job) emptiedGroups() (groups []*emptiedGroup) {
	byName := map[string]*emptiedGroup{}
	add := func(key Key) {
		e := byName[key.Group]
		if e == nil {
			e = &emptiedGroup{fence: j.Lease, group: key.Group, folders: map[string]bool{}}
			byName[key.Group], groups = e, append(groups, e)
		}
		e.folders[topicOffsetsPath(key.Group, key.Topic)] = true
		delete(j.cache, key.folder())
	}
	for _, c := range j.Changes {
		if f := j.cache[c.folder()]; c.Delete && f != nil && len(f.nodes) == 0 {
			add(c.Key)
		}
	}
	for _, key := range j.Emptied {
		add(key)
	}
	return groups
}

func (e *emptiedGroup) inspect(ctx context.Context, s *session.Session) error {
	for path := range e.folders {
		switch count, err := countChildren(ctx, s, path); {
		case err != nil:
			return err
		case count == 0:
			e.removals = append(e.removals, path)
		}
	}
	topics, err := countChildren(ctx, s, offsetsPath(e.group))
	if err != nil || int(topics) > len(e.removals) {
		return err
	}
	if topics >= 0 {
		e.removals = append(e.removals, offsetsPath(e.group))
	}
	if name := escapeNodeName(e.group); e.fence != nil && e.fence.writtenGroups[name] {
		e.unadopted = true
		e.removals = append(e.removals, e.fence.progressPath+"/"+name)
	}
	children, err := countChildren(ctx, s, GroupPath(e.group))
	e.shared = children > 1 || children == 1 && topics < 0
	if children >= 0 && !e.shared {
		e.removals = append(e.removals, GroupPath(e.group))
	}
	return err
}
