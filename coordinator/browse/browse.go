// Package browse reads znodes for people to look at, in 'klamm zk' and the console.
//
// It never writes, and every credential is replaced before a znode leaves the package. It keeps no
// state, so it is safe for concurrent use. It is not a public API.
package browse

import (
	"context"
	"errors"
	"time"

	"github.com/klamm/klamm/coordinator"
	"github.com/klamm/klamm/coordinator/internal/session"
	"github.com/klamm/klamm/coordinator/internal/znode"
)

// Errors for a path that does not exist, or is not valid.
var (
	ErrNoZnode   = session.ErrNoNode
	ErrZnodePath = session.ErrInvalidPath
)

// Znode is a znode decoded for display. It never holds a secret.
type Znode struct {
	Path string `json:"path"`
	// Content is the data with every credential replaced by "[hidden]". Binary data is in hex.
	Content string `json:"content"`
	// Meaning says in one line what the data means, if the path is one of Kafka's or klamm's.
	Meaning   string    `json:"meaning,omitempty"`
	Children  []string  `json:"children"`
	Ephemeral bool      `json:"ephemeral"`
	Version   int32     `json:"version"`
	Bytes     int32     `json:"bytes"`
	Modified  time.Time `json:"modified"`
	// Denied is set if the znode's ACL keeps its data and children from this session.
	Denied bool `json:"denied,omitempty"`

	written int64 // the zxid of the last change
}

// Get reads one znode, or fails with ErrNoZnode.
func Get(ctx context.Context, client *coordinator.Client, path string) (found Znode, err error) {
	zooKeeper := client.Handle()
	err = zooKeeper.Retry(ctx, func(s *session.Session) error {
		found, err = readZnode(ctx, zooKeeper.Keeper.Chroot(), s, path, true)
		return err
	})
	return found, err
}

// nodeReader is a session, or a watcher that also learns of the next change.
type nodeReader interface {
	Get(ctx context.Context, path string) (session.Node, error)
	Children(ctx context.Context, path string) ([]string, error)
}

// readZnode skips listing the children of a leaf if skipLeaf is set. A watcher must list them anyway,
// to set its watch.
func readZnode(ctx context.Context, chroot string, from nodeReader, path string, skipLeaf bool) (Znode, error) {
	found := Znode{Path: path, Children: []string{}}
	node, err := from.Get(ctx, path)
	switch {
	case errors.Is(err, session.ErrRefused):
		found.Denied, found.Meaning = true, "its ACL does not let this session read it"
		return found, nil
	case err != nil:
		return found, err
	case !node.Exists:
		return found, ErrNoZnode
	}
	found.Content, found.Meaning = znode.Present(chroot+path, node.Data)
	found.Ephemeral, found.Version, found.Bytes = node.Stat.EphemeralOwner != 0, node.Stat.Version, node.Stat.DataLength
	found.Modified, found.written = time.UnixMilli(node.Stat.Mtime), node.Stat.Mzxid
	if skipLeaf && node.Stat.NumChildren == 0 {
		return found, nil
	}
	children, err := from.Children(ctx, path)
	found.Children = append(found.Children, children...)
	return found, err
}
