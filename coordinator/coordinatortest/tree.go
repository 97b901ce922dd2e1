package coordinatortest

import (
	"fmt"
	"path"
	"slices"

	"github.com/go-zookeeper/zk"
)

// node never changes once it is in a tree, so that copies of a tree can share it.
type node struct {
	data     []byte
	stat     zk.Stat
	children []string
	// decoded caches the meaning of data.
	decoded any
}

// tree holds the znodes by path.
type tree map[string]*node

func (t tree) ephemerals() (paths []string) {
	for path, n := range t {
		if n.stat.EphemeralOwner != 0 {
			paths = append(paths, path)
		}
	}
	slices.Sort(paths)
	return paths
}

// transaction is one multi.
type transaction struct {
	tree        tree
	zxid, owner int64
	// before holds each changed znode as it was, or nil if there was none.
	before tree
	events []zk.Event
}

func (t *transaction) put(path string, n *node, event zk.EventType) {
	if _, changed := t.before[path]; !changed {
		t.before[path] = t.tree[path]
	}
	t.tree.set(path, n)
	t.events = append(t.events, zk.Event{Type: event, Path: path})
}

func (t tree) set(path string, n *node) {
	if n == nil {
		delete(t, path)
	} else {
		t[path] = n
	}
}

func (t *transaction) undo() {
	for path, n := range t.before {
		t.tree.set(path, n)
	}
}

func (t *transaction) apply(op any) (reply zk.MultiResponse) {
	switch op := op.(type) {
	case *zk.CreateRequest:
		reply.String, reply.Error = t.create(op)
	case *zk.CheckVersionRequest:
		reply.Error = t.check(op.Path, op.Version)
	case *zk.SetDataRequest:
		if reply.Error = t.check(op.Path, op.Version); reply.Error == nil {
			old := t.tree[op.Path]
			n := &node{data: op.Data, stat: old.stat, children: old.children}
			n.stat.Version, n.stat.Mzxid = n.stat.Version+1, t.zxid
			t.put(op.Path, n, zk.EventNodeDataChanged)
			reply.Stat = &n.stat
		}
	case *zk.DeleteRequest:
		reply.Error = t.delete(op)
	}
	return reply
}

func (t *transaction) check(path string, version int32) error {
	switch n := t.tree[path]; {
	case n == nil:
		return zk.ErrNoNode
	case version != -1 && version != n.stat.Version:
		return zk.ErrBadVersion
	}
	return nil
}

func (t *transaction) create(op *zk.CreateRequest) (string, error) {
	name, parent := op.Path, t.tree[path.Dir(op.Path)]
	if parent == nil {
		return "", zk.ErrNoNode
	}
	if op.Flags&zk.FlagSequence != 0 {
		name += fmt.Sprintf("%010d", parent.stat.Cversion)
	}
	if t.tree[name] != nil {
		return "", zk.ErrNodeExists
	}
	n := &node{data: op.Data, stat: zk.Stat{Czxid: t.zxid, Mzxid: t.zxid}}
	if op.Flags&zk.FlagEphemeral != 0 {
		n.stat.EphemeralOwner = t.owner
	}
	t.put(name, n, zk.EventNodeCreated)
	t.setChildren(path.Dir(name), append(slices.Clone(parent.children), path.Base(name)))
	return name, nil
}

func (t *transaction) delete(op *zk.DeleteRequest) error {
	if err := t.check(op.Path, op.Version); err != nil {
		return err
	}
	if len(t.tree[op.Path].children) > 0 {
		return zk.ErrNotEmpty
	}
	t.put(op.Path, nil, zk.EventNodeDeleted)
	parent := path.Dir(op.Path)
	t.setChildren(parent, slices.DeleteFunc(slices.Clone(t.tree[parent].children), func(name string) bool { return name == path.Base(op.Path) }))
	return nil
}

func (t *transaction) setChildren(path string, children []string) {
	n := *t.tree[path]
	n.children, n.stat.NumChildren, n.stat.Cversion = children, int32(len(children)), n.stat.Cversion+1
	t.put(path, &n, zk.EventNodeChildrenChanged)
}
