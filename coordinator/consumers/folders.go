package consumers

import (
	"context"
	"errors"

	"github.com/klamm/klamm/coordinator/internal/session"
	"github.com/klamm/klamm/coordinator/internal/znode"
)

// znodeCache caches which offset znodes exist, because a multi has no "create or set". A folder is listed
// again only after a write shows that the cache is wrong.
type znodeCache map[folderKey]*folder

type folderKey struct{ group, topic string }

// folder is /consumers/<group>/offsets/<topic>.
type folder struct {
	path   string
	exists bool
	// writable is true if it exists and its group is in Fence.writtenGroups.
	writable bool
	nodes    map[int32]string // the paths of the znodes in it
}

func (k Key) folder() folderKey { return folderKey{k.Group, k.Topic} }

// finder returns a lookup that is valid until the folders change. It caches the last result, since
// consecutive changes are mostly to one folder.
func (all znodeCache) finder() func(folderKey) *folder {
	var last folderKey
	var found *folder
	return func(key folderKey) *folder {
		if found == nil || key != last {
			last, found = key, all[key]
		}
		return found
	}
}

// folderLoad is a folder that a job needs, and that must first be listed or created.
type folderLoad struct {
	job      *job
	key      folderKey
	folder   folder
	write    bool
	newGroup bool
	err      error
}

// loadFolders lists the folders of this round that are not known, and creates those that are to be written.
func loadFolders(ctx context.Context, s *session.Session, jobs []*job) error {
	var loads []*folderLoad
	for _, j := range jobs {
		loads = append(loads, j.loads()...)
	}
	if len(loads) == 0 {
		return nil
	}
	if err := s.Sync(ctx); err != nil {
		return err
	}
	err := session.Each(ctx, len(loads), func(ctx context.Context, i int) error { return loads[i].list(ctx, s) })
	if err != nil {
		return err
	}
	if err := createFolders(ctx, s, loads); session.IsPermanent(err) {
		for _, o := range loads { // one at a time, to find which one fails
			if o.err == nil {
				o.err = createFolders(ctx, s, []*folderLoad{o})
			}
		}
	} else if err != nil {
		return err
	}
	for _, o := range loads {
		if errors.Is(o.err, session.ErrUnavailable) {
			return o.err
		}
		o.apply()
	}
	return nil
}

func (j *job) loads() (loads []*folderLoad) {
	var seen map[folderKey]*folderLoad
	find := j.cache.finder()
	for i := j.next; i < j.end; i++ {
		c := &j.Changes[i]
		key := c.folder()
		if f := find(key); j.Refused[i] != nil || f != nil && (f.writable || c.Delete) {
			continue
		}
		if seen[key] == nil {
			if seen == nil {
				seen = map[folderKey]*folderLoad{}
			}
			seen[key] = &folderLoad{job: j, key: key, folder: folder{path: topicOffsetsPath(key.group, key.topic), nodes: map[int32]string{}}}
			loads = append(loads, seen[key])
		}
		seen[key].write = seen[key].write || !c.Delete
	}
	return loads
}

func (o *folderLoad) list(ctx context.Context, s *session.Session) error {
	names, err := s.Children(ctx, o.folder.path)
	for _, name := range names {
		if partition, ok := znode.ParseID(name); ok {
			o.folder.nodes[partition] = o.folder.path + "/" + name
		}
	}
	o.folder.exists = err == nil
	if errors.Is(err, session.ErrNoNode) {
		err = nil
		if o.write {
			var children int32
			children, err = countChildren(ctx, s, GroupPath(o.key.group))
			o.newGroup = children < 0
		}
	}
	if session.IsPermanent(err) {
		o.err, err = err, nil
	}
	return err
}

// createFolders creates the missing folders and marks their groups as adopted.
func createFolders(ctx context.Context, s *session.Session, loads []*folderLoad) error {
	var newGroups, paths []string
	for _, o := range loads {
		if !o.write || o.err != nil {
			continue
		}
		name := escapeNodeName(o.key.group)
		if o.newGroup {
			newGroups = append(newGroups, name)
		}
		if !o.folder.exists {
			paths = append(paths, o.folder.path)
		}
		if l := o.job.Lease; l != nil && !l.writtenGroups[name] {
			paths = append(paths, l.progressPath+"/"+name)
		}
	}
	if len(newGroups) > 0 {
		release, err := s.Reserve(ctx, znode.ConsumersPath, newGroups...)
		if err != nil {
			return err
		}
		defer release()
	}
	return s.EnsurePaths(ctx, paths...)
}

func (o *folderLoad) apply() {
	j := o.job
	if o.err != nil {
		for i := j.next; i < len(j.Changes); i++ {
			if j.Changes[i].folder() == o.key {
				j.refuse(i, o.err)
			}
		}
		return
	}
	o.folder.writable = o.write
	j.cache[o.key] = &o.folder
	if o.write && j.Lease != nil {
		j.Lease.writtenGroups[escapeNodeName(o.key.group)] = true
	}
}
