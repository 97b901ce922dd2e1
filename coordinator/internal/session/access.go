package session

import (
	"context"
	"errors"
	"slices"

	"github.com/go-zookeeper/zk"
)

// EnsureChroot creates the chroot, for a session that was opened with LeaveChroot.
func (s *Session) EnsureChroot(ctx context.Context) error { return s.createChroot(ctx) }

// RestrictsNodes reports whether the znodes that it creates are closed to strangers.
func (s *Session) RestrictsNodes() bool { return s.security.RestrictNodes }

// Guardians lists the ACL schemes, such as "digest" or "sasl", that may create
// children of a znode. It is nil if anyone may.
func (s *Session) Guardians(ctx context.Context, path string) ([]string, error) {
	return read(ctx, s, path, func(full string) ([]string, error) {
		acl, _, err := s.conn.GetACL(full)
		schemes := []string{}
		for _, entry := range acl {
			if entry.Perms&zk.PermCreate != 0 && !slices.Contains(schemes, entry.Scheme) {
				schemes = append(schemes, entry.Scheme)
			}
		}
		if slices.Contains(schemes, "world") {
			return nil, nil
		}
		return schemes, err
	})
}

// MayCreate reports whether this session may create a znode. It creates nothing.
func (s *Session) MayCreate(ctx context.Context, path string) (bool, error) {
	switch err := s.Try(ctx, Create(path, nil)); {
	case err == nil, IsConflict(err):
		return true, nil
	case errors.Is(err, ErrRefused):
		return false, nil
	default:
		return false, err
	}
}
