package coordinator

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/coordinator/interbroker"
	"github.com/klamm/klamm/coordinator/internal/session"
	"github.com/klamm/klamm/coordinator/internal/znode"
)

type (
	// ACLResource is a name of some type, or all names with a prefix.
	ACLResource = znode.ACLResource
	// ACL allows or denies one operation to a principal at a host.
	ACL = znode.ACL
)

// ResourceACLs is what ZooKeeper holds for a resource.
type ResourceACLs struct {
	Resource ACLResource
	ACLs     []ACL
	// Malformed, if set, says why its znode cannot be read.
	Malformed error
}

var aclNoticeFolders = []string{znode.LiteralACLChangesPath, znode.PrefixedACLChangesPath}

// WatchACLs calls apply with all existing ACLs, if there are any, before it returns. After that, until
// Close, one goroutine calls apply with the resources whose ACLs have changed. ctx bounds the first
// load only.
func (c *Client) WatchACLs(ctx context.Context, apply func([]ResourceACLs)) (CatchUp, error) {
	folders, roots := znode.ACLFolders(), map[string]int{}
	for folder := range folders {
		roots[folder] = 1
	}
	err := c.retry(ctx, func(s *session.Session) error {
		return s.EnsurePaths(ctx, append(slices.Sorted(maps.Keys(folders)), aclNoticeFolders...)...)
	})
	if err != nil {
		return nil, err
	}
	return c.watchTrees(ctx, roots, func(nodes map[string]session.Node) {
		changes := make([]ResourceACLs, 0, len(nodes))
		for at, node := range nodes {
			change := ResourceACLs{Resource: folders[path.Dir(at)]}
			change.Resource.Name = path.Base(at)
			change.ACLs, change.Malformed = decodeACLs(at, node)
			changes = append(changes, change)
		}
		apply(changes)
	})
}

func decodeACLs(path string, node session.Node) ([]ACL, error) {
	acls, err := znode.DecodeACLs(node.Data)
	if err != nil {
		return nil, fmt.Errorf("%s is malformed: %w", path, err)
	}
	return acls, nil
}

// UpdateACLs replaces each resource's ACLs with the result of edit, and writes the change notification
// for Java brokers in the same multi. It returns an error for each resource. Different resources are
// edited concurrently, and edit is called again after a version conflict.
func (c *Client) UpdateACLs(ctx context.Context, resources []ACLResource, edit func(i int, current []ACL) []ACL) []error {
	errs := make([]error, len(resources))
	_ = session.Each(ctx, len(resources), func(ctx context.Context, i int) error {
		r := resources[i]
		if strings.Contains(r.Name, "/") {
			errs[i] = fmt.Errorf("the name %q holds a slash: %w", r.Name, ErrInvalidPath)
			return nil
		}
		errs[i] = c.retry(ctx, func(s *session.Session) error {
			return readAndEdit(ctx, s, []string{r.Path()}, func(nodes []session.Node) error {
				return c.editACLs(ctx, s, r, nodes[0], func(current []ACL) []ACL { return edit(i, current) })
			})
		})
		return nil
	})
	if s, err := c.keeper.Session(ctx); err == nil && slices.Contains(errs, nil) {
		for _, folder := range aclNoticeFolders {
			c.purgeNotices(ctx, s, folder, noticesPerPurge+min(len(resources), maxPurge), time.Now().Add(-noticeLifetime))
		}
	}
	return errs
}

func (c *Client) editACLs(ctx context.Context, s *session.Session, r ACLResource, node session.Node, edit func([]ACL) []ACL) error {
	current, err := decodeACLs(r.Path(), node)
	if err != nil {
		return err
	}
	next := edit(slices.Clone(current))
	if slices.Equal(current, next) {
		return nil
	}
	needsUserACLs := func(a ACL) bool {
		return r.Type == kmsg.ACLResourceTypeUser || a.Operation >= kmsg.ACLOperationCreateTokens
	}
	if !c.Protocol().Has(interbroker.UserACLs) && slices.ContainsFunc(next, func(a ACL) bool { return needsUserACLs(a) && !slices.Contains(current, a) }) {
		return fmt.Errorf("an ACL on a user or on delegation tokens needs Kafka 3.3: %w", ErrNeedsNewerProtocol)
	}
	write := session.Put(r.Path(), znode.EncodeACLs(next), node)
	if len(next) == 0 && node.Stat.NumChildren == 0 {
		write = session.Delete(r.Path(), node.Stat.Version)
	}
	if !node.Exists {
		release, err := s.Reserve(ctx, r.Folder(), r.Name)
		if err != nil {
			return err
		}
		defer release()
	}
	prefix, notice := r.Notice()
	release, err := c.reserveNotice(ctx, s, prefix)
	if err != nil {
		return err
	}
	defer release()
	_, err = s.Multi(ctx, write, session.CreateSequential(prefix, notice))
	if errors.Is(err, session.ErrNoNode) {
		if err := s.EnsurePaths(ctx, append([]string{r.Folder()}, aclNoticeFolders...)...); err != nil {
			return err
		}
	}
	return err
}
