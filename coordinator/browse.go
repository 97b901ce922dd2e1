package coordinator

import (
	"context"
	"errors"
	"time"

	"github.com/klamm/klamm/coordinator/internal/session"
	"github.com/klamm/klamm/coordinator/internal/znode"
)

// Errors of the calls that browse.
var (
	ErrNoZnode   = session.ErrNoNode
	ErrZnodePath = session.ErrInvalidPath
)

// Znode is a znode made fit for people to see. It never holds a secret.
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

// Znode reads one znode, or fails with ErrNoZnode.
func (c *Client) Znode(ctx context.Context, path string) (found Znode, err error) {
	err = c.retry(ctx, func(s *session.Session) error {
		found, err = c.browse(ctx, s, path, true)
		return err
	})
	return found, err
}

// nodeReader is a session, or a watcher that also learns of the next change.
type nodeReader interface {
	Get(ctx context.Context, path string) (session.Node, error)
	Children(ctx context.Context, path string) ([]string, error)
}

// browse spends no call on a leaf's children if skipLeaf is set; a watcher must ask all the same.
func (c *Client) browse(ctx context.Context, from nodeReader, path string, skipLeaf bool) (Znode, error) {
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
	found.Content, found.Meaning = znode.Present(c.keeper.Chroot()+path, node.Data)
	found.Ephemeral, found.Version, found.Bytes = node.Stat.EphemeralOwner != 0, node.Stat.Version, node.Stat.DataLength
	found.Modified, found.written = time.UnixMilli(node.Stat.Mtime), node.Stat.Mzxid
	if skipLeaf && node.Stat.NumChildren == 0 {
		return found, nil
	}
	children, err := from.Children(ctx, path)
	found.Children = append(found.Children, children...)
	return found, err
}
