package consumers

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/klamm/klamm/coordinator/internal/session"
)

const (
	// maxMultiOps bounds how long one multi holds up the session's pings and other work: some milliseconds.
	maxMultiOps = 2000
	// cleanupsPerRound is how many deletions that nobody waits for join one round, and so bounds how long they delay a commit.
	cleanupsPerRound = 256
)

// Change sets or deletes one offset znode.
type Change struct {
	Key
	Offset int64
	Delete bool
}

// Copy is changes, no two of them to one znode, and the progress that they bring. It may take several multis.
type Copy struct {
	// Lease is nil for OffsetCommit v0, which is not fenced.
	Lease    *Lease
	Changes  []Change
	Progress Progress
	// Emptied names znodes that someone else has deleted, so that their parents may go too.
	Emptied []Key

	// Refused gives, by index, the changes that ZooKeeper will never take, such as one to a znode with a foreign ACL.
	Refused map[int]error
	// After Err some changes may have been applied. Copy them again, or their successors, before any later progress.
	Err error
}

// Source has offsets to copy. Only the batcher's goroutine calls it, and it must not block.
type Source interface {
	// NextCopy may include up to that many deletions that nobody waits for, and says how many it did. It may return nil.
	NextCopy(maxCleanups int) (c *Copy, cleanups int)
	// Copied follows each copy, before the next is asked for.
	Copied(*Copy)
}

// Ready has the batcher ask a source for a copy, once any that is under way has ended. It never blocks.
func (t *Tree) Ready(source Source) {
	b := t.batcher
	b.mu.Lock()
	defer b.mu.Unlock()
	if !b.isReady[source] {
		b.isReady[source], b.ready = true, append(b.ready, source)
	}
	select {
	case b.wake <- struct{}{}:
	default:
	}
}

// batcher merges the copies of all sources into one multi at a time. ZooKeeper's cost is mostly
// per request. Whatever becomes ready during a multi shares the next, so a lone commit never waits.
type batcher struct {
	tree *Tree
	wake chan struct{}

	mu      sync.Mutex
	ready   []Source // each once at most, which bounds it
	isReady map[Source]bool

	// jobs are the copies under way. They belong to the goroutine.
	jobs []*job
}

func (b *batcher) run() {
	for life := b.tree.client.Life; life.Err() == nil; {
		if b.collect(); len(b.jobs) == 0 {
			select {
			case <-b.wake:
			case <-life.Done():
			}
			continue
		}
		s, err := b.tree.keeper.Session(life)
		if err == nil {
			err = b.round(life, s)
		}
		b.finish(life, s, err)
	}
}

// collect takes a copy from each source that is ready and has none under way.
func (b *batcher) collect() {
	b.mu.Lock()
	var sources []Source
	b.ready = slices.DeleteFunc(b.ready, func(source Source) bool {
		if slices.ContainsFunc(b.jobs, func(j *job) bool { return j.source == source }) {
			return false
		}
		delete(b.isReady, source)
		sources = append(sources, source)
		return true
	})
	b.mu.Unlock()
	budget := cleanupsPerRound
	for _, source := range sources {
		if c, cleanups := source.NextCopy(budget); c != nil {
			b.jobs, budget = append(b.jobs, newJob(source, c)), budget-cleanups
		}
	}
}

// round sends one multi. If a job spoils it, the others go without that one, which has its turn again in the next round.
func (b *batcher) round(ctx context.Context, s *session.Session) error {
	jobs := b.choose()
	if err := openFolders(ctx, s, jobs); err != nil {
		return err
	}
	for len(jobs) > 0 {
		var ops []session.Op
		size := 0
		for i, j := range jobs {
			if size >= session.BatchBytes {
				jobs = jobs[:i]
				break
			}
			ops, size = j.plan(s, ops, size)
		}
		_, err := s.Multi(ctx, ops...)
		if err == nil {
			for _, j := range jobs {
				j.applied(ops)
			}
			return nil
		}
		failed, blamed := errors.AsType[*session.OpError](err)
		if !blamed {
			return err
		}
		culprit := slices.IndexFunc(jobs, func(j *job) bool { return failed.Index < j.firstOp+j.guards+len(j.planned) })
		if failed.Index < jobs[culprit].firstOp+jobs[culprit].guards && session.IsConflict(err) {
			jobs[culprit].conflict(err)
			return recheck(ctx, s, jobs[culprit:])
		}
		jobs[culprit].failed(failed)
		jobs = slices.Delete(jobs, culprit, culprit+1)
	}
	return nil
}

// choose shares out one multi's operations. A large copy takes what the small ones leave, so that it never holds them up.
func (b *batcher) choose() (chosen []*job) {
	slices.SortStableFunc(b.jobs, func(x, y *job) int { return min(x.left(), maxMultiOps) - min(y.left(), maxMultiOps) })
	slices.SortStableFunc(b.jobs, func(x, y *job) int { return y.passedOver - x.passedOver })
	room := maxMultiOps
	for _, j := range b.jobs {
		if j.passedOver++; room > 0 {
			j.end, j.passedOver = j.next+min(j.left(), room), 0
			chosen, room = append(chosen, j), room-(j.end-j.next)
		}
	}
	return chosen
}

// recheck looks at many leases at once: ZooKeeper names only the first culprit, and an ISR change makes many.
func recheck(ctx context.Context, s *session.Session, jobs []*job) error {
	return session.Each(ctx, len(jobs), func(ctx context.Context, i int) error {
		if j := jobs[i]; j.Lease != nil && j.Err == nil {
			j.Err = j.Lease.recheck(ctx, s)
		}
		return nil
	})
}

// finish hands back the copies that are complete or have failed. Those that deleted nothing do not wait for the pruning.
func (b *batcher) finish(ctx context.Context, s *session.Session, err error) {
	var pruning []*job
	b.jobs = slices.DeleteFunc(b.jobs, func(j *job) bool {
		if j.Err == nil {
			j.Err = err
		}
		switch {
		case j.Err == nil && !j.complete:
			return false
		case j.Err == nil && j.deletes():
			pruning = append(pruning, j)
		default:
			j.source.Copied(j.Copy)
		}
		return true
	})
	if len(pruning) > 0 {
		prune(ctx, s, pruning)
	}
	for _, j := range pruning {
		j.source.Copied(j.Copy)
	}
}

// SetOffsets writes offset znodes with no fence, as any broker does for OffsetCommit v0.
func (t *Tree) SetOffsets(ctx context.Context, changes []Change) (refused map[int]error, err error) {
	ctx, cancel := t.keeper.UntilAway(ctx)
	defer cancel()
	if ctx.Err() != nil { // nothing is queued during an outage
		return nil, session.GaveUp(ctx)
	}
	source := &loneCopy{ctx: ctx, copy: &Copy{Changes: changes}, done: make(chan struct{})}
	t.Ready(source)
	select {
	case <-source.done:
		return source.copy.Refused, source.copy.Err
	case <-ctx.Done():
		return nil, session.GaveUp(ctx)
	}
}

// loneCopy is a source of one copy, which is dropped if its caller has given up.
type loneCopy struct {
	ctx  context.Context
	copy *Copy
	done chan struct{}
}

func (c *loneCopy) NextCopy(int) (*Copy, int) {
	if c.ctx.Err() != nil {
		return nil, 0
	}
	return c.copy, 0
}

func (c *loneCopy) Copied(*Copy) { close(c.done) }

func tooManyConflicts(last error) error {
	return fmt.Errorf("%w: too many conflicts, the last being %w", session.ErrUnavailable, last)
}
