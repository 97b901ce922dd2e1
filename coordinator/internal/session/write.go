package session

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/go-zookeeper/zk"
)

const (
	// AnyVersion makes a set, delete or check unconditional.
	AnyVersion int32 = -1
	// BatchBytes is the size at which callers should split their multis.
	BatchBytes = 512 << 10
	// MaxEphemeralBytes bounds the paths of one session's ephemeral znodes. A server logs them all in
	// the transaction that ends the session, and cannot read one of over 2 MiB back: the ensemble
	// then loses its quorum and fails to restart (ZOOKEEPER-4306).
	MaxEphemeralBytes = 1_000_000
	// maxRequestBytes stays below the 1 MiB at which a server drops the connection without a word.
	maxRequestBytes = 1_000_000
	// opOverhead covers the framing of the largest operation, a create with the open ACL.
	opOverhead = 48
)

type opKind int8

const (
	opCreate opKind = iota
	opSet
	opDelete
	opCheck
)

// Op is one operation of a multi.
type Op struct {
	Path    string
	kind    opKind
	data    []byte
	version int32
	flags   int32
}

// Create makes a persistent znode whose parent exists.
func Create(path string, data []byte) Op { return Op{Path: path, kind: opCreate, data: data} }

// CreateEphemeral makes a znode that goes with the session.
func CreateEphemeral(path string, data []byte) Op {
	return Op{Path: path, kind: opCreate, data: data, flags: zk.FlagEphemeral}
}

// CreateSequential makes a persistent znode named prefix plus ten digits.
func CreateSequential(prefix string, data []byte) Op {
	return Op{Path: prefix, kind: opCreate, data: data, flags: zk.FlagSequence}
}

// Set replaces a znode's data if it has that version.
func Set(path string, data []byte, version int32) Op {
	return Op{Path: path, kind: opSet, data: data, version: version}
}

// Put replaces the znode that was read as seen, or creates it if it was missing.
func Put(path string, data []byte, seen Node) Op {
	if seen.Exists {
		return Set(path, data, seen.Stat.Version)
	}
	return Create(path, data)
}

// Delete removes a childless znode if it has that version.
func Delete(path string, version int32) Op { return Op{Path: path, kind: opDelete, version: version} }

// Check fails the multi unless the znode exists with that version.
func Check(path string, version int32) Op { return Op{Path: path, kind: opCheck, version: version} }

// Creates reports whether op makes a znode.
func (op Op) Creates() bool { return op.kind == opCreate }

// Deletes reports whether op removes a znode.
func (op Op) Deletes() bool { return op.kind == opDelete }

// Data is what op writes.
func (op Op) Data() []byte { return op.data }

// Size is an upper bound on the bytes that op adds to a request.
func (s *Session) Size(op Op) int {
	size := opOverhead + len(s.chroot) + len(op.Path) + len(op.data)
	if s.security.RestrictNodes && op.kind == opCreate {
		size += restrictedOverhead
	}
	return size
}

// EphemeralBytes is what a znode counts towards MaxEphemeralBytes.
func (s *Session) EphemeralBytes(path string) int { return 4 + len(s.chroot) + len(path) }

// Result is the outcome of one operation: Path for a create, Stat for a set.
type Result struct {
	Path string
	Stat Stat
}

// Multi applies all of ops or none. If one is to blame the error is an *OpError.
func (s *Session) Multi(ctx context.Context, ops ...Op) ([]Result, error) {
	if len(ops) == 0 {
		return nil, nil
	}
	requests, err := s.encode(ops)
	if err != nil {
		return nil, err
	}
	replies, err := call(ctx, s, func() ([]zk.MultiResponse, error) { return s.conn.Multi(requests...) })
	if err != nil {
		return nil, blame(ops, replies, err)
	}
	if len(replies) != len(ops) {
		return nil, fmt.Errorf("%w: %d results for %d operations", ErrUnavailable, len(replies), len(ops))
	}
	results := make([]Result, len(replies))
	for i, reply := range replies {
		if reply.String != "" {
			results[i].Path = s.relative(reply.String)
		}
		if reply.Stat != nil {
			results[i].Stat = *reply.Stat
		}
	}
	return results, nil
}

// blame names the operation behind a multi's failure, if one is.
func blame(ops []Op, replies []zk.MultiResponse, err error) error {
	for i, reply := range replies {
		if reply.Error != nil && i < len(ops) {
			return &OpError{Index: i, Path: ops[i].Path, Err: translate(reply.Error)}
		}
	}
	return err
}

func (s *Session) encode(ops []Op) ([]any, error) {
	requests := make([]any, len(ops))
	size := 0
	for i, op := range ops {
		if err := s.checkRequest(op.Path, len(op.data)); err != nil {
			return nil, &OpError{Index: i, Path: op.Path, Err: err}
		}
		size += s.Size(op)
		path := s.absolute(op.Path)
		switch op.kind {
		case opCreate:
			requests[i] = &zk.CreateRequest{Path: path, Data: op.data, Acl: s.aclFor(op.Path), Flags: op.flags}
		case opSet:
			requests[i] = &zk.SetDataRequest{Path: path, Data: op.data, Version: op.version}
		case opDelete:
			requests[i] = &zk.DeleteRequest{Path: path, Version: op.version}
		case opCheck:
			requests[i] = &zk.CheckVersionRequest{Path: path, Version: op.version}
		}
	}
	if size > maxRequestBytes {
		return nil, fmt.Errorf("%d bytes are %w", size, ErrTooLarge)
	}
	return requests, nil
}

func (s *Session) checkRequest(path string, dataBytes int) error {
	if size := opOverhead + len(s.chroot) + len(path) + dataBytes; size > maxRequestBytes {
		return fmt.Errorf("%d bytes are %w", size, ErrTooLarge)
	}
	return checkPath(path)
}

// EnsurePaths creates those of the paths and their ancestors that are missing, without data.
func (s *Session) EnsurePaths(ctx context.Context, paths ...string) error {
	var all []string // parents before their children
	seen := map[string]bool{}
	for _, path := range paths {
		for _, p := range lineage(path) {
			if !seen[p] {
				seen[p] = true
				all = append(all, p)
			}
		}
	}
	for {
		missing := make([]bool, len(all))
		err := Each(ctx, len(all), func(ctx context.Context, i int) error {
			_, err := s.Stat(ctx, all[i])
			if missing[i] = errors.Is(err, ErrNoNode); missing[i] {
				return nil
			}
			return err
		})
		if err != nil {
			return err
		}
		var creates [][]Op
		for i, path := range all {
			if missing[i] {
				creates = append(creates, []Op{Create(path, nil)})
			}
		}
		err = s.Batch(ctx, nil, creates)
		if !errors.Is(err, ErrNodeExists) && !errors.Is(err, ErrNoNode) {
			return err
		}
		if _, err := s.Stat(ctx, "/"); err != nil { // unless the chroot is gone, someone else is at work on the same paths
			return err
		}
	}
}

// Batch applies groups in order, in as few multis as fit, each led by guard. A
// group is never split. After an error, earlier multis stay applied.
func (s *Session) Batch(ctx context.Context, guard []Op, groups [][]Op) error {
	for len(groups) > 0 {
		n := s.Fit(groups)
		if _, err := s.Multi(ctx, append(slices.Clone(guard), slices.Concat(groups[:n]...)...)...); err != nil {
			return err
		}
		groups = groups[n:]
	}
	return nil
}

// Fit returns how many of the first groups go into one multi, which is at least one.
func (s *Session) Fit(groups [][]Op) int {
	size := 0
	for n, group := range groups {
		for _, op := range group {
			size += s.Size(op)
		}
		if size > BatchBytes && n > 0 {
			return n
		}
	}
	return len(groups)
}

// Try returns the error that ops would fail with, or nil. It changes nothing: its multi ends in a check that cannot hold.
func (s *Session) Try(ctx context.Context, ops ...Op) error {
	_, err := s.Multi(ctx, append(slices.Clone(ops), Check("/klamm-never-created", 0))...)
	if failed, ok := errors.AsType[*OpError](err); ok && failed.Index == len(ops) {
		return nil
	}
	return err
}

// Tree lists a znode and all below it, children before their parents, which is
// the order to delete them in. It is empty if the znode is missing.
func (s *Session) Tree(ctx context.Context, root string) ([]string, error) {
	var tree []string
	for level := []string{root}; len(level) > 0; {
		children := make([][]string, len(level))
		exists := make([]bool, len(level))
		err := Each(ctx, len(level), func(ctx context.Context, i int) (err error) {
			children[i], err = s.Children(ctx, level[i])
			if exists[i] = err == nil; errors.Is(err, ErrNoNode) {
				return nil
			}
			return err
		})
		if err != nil {
			return nil, err
		}
		var found, next []string
		for i, path := range level {
			if exists[i] {
				found = append(found, path)
			}
			for _, name := range children[i] {
				next = append(next, path+"/"+name)
			}
		}
		tree, level = append(found, tree...), next
	}
	return tree, nil
}

// lineage of "/a/b" is "/a", "/a/b".
func lineage(path string) []string {
	var paths []string
	for i := 1; i < len(path); i++ {
		if path[i] == '/' {
			paths = append(paths, path[:i])
		}
	}
	return append(paths, path)
}
