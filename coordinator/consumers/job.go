package consumers

import (
	"errors"
	"slices"
	"strconv"

	"github.com/klamm/klamm/coordinator/internal/session"
)

// job turns one OffsetWrite into creates, sets and deletes, a multi's worth at a time. It belongs to the batcher.
type job struct {
	*OffsetWrite
	source Source
	cache  znodeCache
	// Changes[:next] are applied or refused, and Changes[next:end] are chosen for this round.
	next, end                int
	complete                 bool
	conflicts, roundsSkipped int

	// The job's part of the multi starts at firstOp: fenceOps fencing operations, then one for each
	// planned change.
	firstOp, fenceOps int
	planned           []int
	progress          []byte // nil unless that multi is its last
}

func newJob(source Source, c *OffsetWrite) *job {
	j := &job{OffsetWrite: c, source: source, cache: znodeCache{}}
	if c.Lease != nil {
		j.cache = c.Lease.folders
	}
	for i := range c.Changes {
		if c.Changes[i].Delete { // drop the cached listing: if it is stale, the delete would be skipped
			delete(j.cache, c.Changes[i].folder())
		}
	}
	return j
}

func (j *job) remaining() int { return len(j.Changes) - j.next }

func (j *job) deletes() bool {
	return len(j.Emptied) > 0 || slices.ContainsFunc(j.Changes, func(c Change) bool { return c.Delete })
}

// plan adds the job's operations to a multi of that size, as far as they fit.
func (j *job) plan(s *session.Session, ops []session.Op, size int) ([]session.Op, int) {
	j.firstOp, j.fenceOps, j.planned, j.progress = len(ops), 0, j.planned[:0], nil
	if j.Lease != nil {
		j.fenceOps = 2
		ops = append(ops, session.Op{}, session.Op{})
	}
	digits, find := make([]byte, 0, 12*(j.end-j.next)), j.cache.finder()
	for i := j.next; i < j.end; i++ {
		if size >= session.BatchBytes {
			j.end = i
			break
		}
		if j.Refused[i] != nil {
			continue
		}
		c := &j.Changes[i]
		f := find(c.folder())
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
		ops, j.planned, size = append(ops, op), append(j.planned, i), size+s.Size(op)
	}
	if j.Lease != nil {
		if j.end == len(j.Changes) {
			j.progress = newProgressRecord(j.Progress).encode()
		}
		for i, op := range j.Lease.fenceOps(j.progress) {
			ops[j.firstOp+i], size = op, size+s.Size(op)
		}
	}
	return ops, size
}

func (j *job) applied(ops []session.Op) {
	for n, i := range j.planned {
		if c, op := &j.Changes[i], &ops[j.firstOp+j.fenceOps+n]; c.Delete {
			delete(j.cache[c.folder()].nodes, c.Partition)
		} else if op.Creates() {
			j.cache[c.folder()].nodes[c.Partition] = op.Path
		}
	}
	if j.Lease != nil {
		j.Lease.recordWrite(j.progress)
	}
	j.next, j.complete, j.conflicts = j.end, j.end == len(j.Changes), 0
}

// failed handles a multi that failed at one of the job's operations.
func (j *job) failed(failing *session.OpError) {
	switch n := failing.Index - j.firstOp - j.fenceOps; {
	case n < 0:
		j.Err = failing
	case errors.Is(failing, session.ErrNoNode), errors.Is(failing, session.ErrNodeExists):
		for _, i := range j.planned {
			delete(j.cache, j.Changes[i].folder())
		}
		j.countConflict(failing)
	default: // one znode that cannot be written must not hold up the others
		j.refuseSimilar(j.planned[n], failing)
	}
}

func (j *job) countConflict(err error) {
	j.conflicts++
	if j.conflicts > maxConflicts {
		j.Err = tooManyConflicts(err)
	}
}

func (j *job) refuse(i int, why error) {
	if j.Refused == nil {
		j.Refused = map[int]error{}
	}
	j.Refused[i] = why
}

// refuseSimilar gives up a change. Permission to create or delete depends on the folder's ACL, so
// later changes of the same kind in that folder are refused too, which saves a failed multi for each.
func (j *job) refuseSimilar(at int, why error) {
	j.refuse(at, why)
	failing := j.Changes[at]
	nodes := j.cache[failing.folder()].nodes
	isSetData := func(c Change) bool { return !c.Delete && nodes[c.Partition] != "" }
	if isSetData(failing) || !errors.Is(why, session.ErrRefused) {
		return
	}
	for i := at + 1; i < len(j.Changes); i++ {
		if c := j.Changes[i]; c.folder() == failing.folder() && c.Delete == failing.Delete && !isSetData(c) {
			j.refuse(i, why)
		}
	}
}
