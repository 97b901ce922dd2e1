package session

import (
	"context"
	"errors"
	"fmt"
	"net"

	"github.com/go-zookeeper/zk"
)

// Every error but ErrUnavailable means that nothing was written.
var (
	// ErrUnavailable means that ZooKeeper is away. A write that failed with it may
	// have been applied, or may yet be while the session lasts.
	ErrUnavailable = errors.New("ZooKeeper is unavailable")
	ErrNoNode      = errors.New("no such znode")
	ErrNodeExists  = errors.New("the znode exists")
	ErrBadVersion  = errors.New("the znode has changed")
	ErrNotEmpty    = errors.New("the znode has children")
	ErrInvalidPath = errors.New("not a valid znode path")
	ErrTooLarge    = errors.New("too large for one ZooKeeper request")
	ErrRefused     = errors.New("ZooKeeper refused the request")
)

// OpError names the operation that made a multi fail.
type OpError struct {
	Index int
	Path  string
	Err   error
}

func (e *OpError) Error() string { return e.Path + ": " + e.Err.Error() }
func (e *OpError) Unwrap() error { return e.Err }

func translate(err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, zk.ErrNoNode):
		return ErrNoNode
	case errors.Is(err, zk.ErrNodeExists):
		return ErrNodeExists
	case errors.Is(err, zk.ErrBadVersion):
		return ErrBadVersion
	case errors.Is(err, zk.ErrNotEmpty):
		return ErrNotEmpty
	case errors.Is(err, zk.ErrInvalidPath), errors.Is(err, zk.ErrBadArguments):
		return ErrInvalidPath
	case errors.Is(err, zk.ErrNoAuth):
		return fmt.Errorf("%w: %w; the znode's ACL does not admit this identity, so check the ZooKeeper user, password or certificate", ErrRefused, err)
	case errors.Is(err, zk.ErrInvalidACL), errors.Is(err, zk.ErrNoChildrenForEphemerals):
		return fmt.Errorf("%w: %w", ErrRefused, err)
	case err.Error() == "unknown error: -125": // the library has no name for QUOTAEXCEEDED
		return fmt.Errorf("%w: a hard quota is used up", ErrRefused)
	default:
		return fmt.Errorf("%w: %w", ErrUnavailable, err)
	}
}

// unanswered reports whether the library's error comes from the connection, not from a server.
func unanswered(err error) bool {
	_, broken := errors.AsType[net.Error](err)
	return broken || errors.Is(err, zk.ErrConnectionClosed) || errors.Is(err, zk.ErrNoServer) || errors.Is(err, zk.ErrClosing) || errors.Is(err, zk.ErrSessionExpired)
}

func at(path string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w", path, err)
}

// IsConflict reports whether a write failed because someone else wrote first.
func IsConflict(err error) bool {
	return errors.Is(err, ErrBadVersion) || errors.Is(err, ErrNodeExists) || errors.Is(err, ErrNoNode) || errors.Is(err, ErrNotEmpty)
}

// IsPermanent reports whether a request will fail however often it is sent, until an operator steps in.
func IsPermanent(err error) bool {
	return errors.Is(err, ErrRefused) || errors.Is(err, ErrTooLarge) || errors.Is(err, ErrInvalidPath) || errors.Is(err, ErrListFull)
}

// GaveUp is the error of a call whose context has ended.
func GaveUp(ctx context.Context) error {
	if cause := context.Cause(ctx); errors.Is(cause, errOutage) {
		return cause
	}
	return fmt.Errorf("%w: %w", ErrUnavailable, ctx.Err())
}
