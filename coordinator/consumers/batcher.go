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

// OffsetWrite is a set of changes to write from the journal to the znodes, at most one for each znode, and
// the progress to record after them. It may take several multis.
type OffsetWrite struct {
	// Lease is nil for OffsetCommit v0, which is not fenced.
	Lease    *Fence
	Changes  []Change
	Progress Progress
	// Emptied lists znodes that someone else has deleted, so that their empty parents can be pruned.
	Emptied []Key

	// Refused gives, by index, the changes that ZooKeeper will never take, such as one to a znode with a foreign ACL.
	Refused map[int]error
	// After Err some changes may have been applied. Write them again, or newer values, before advancing the progress.
	Err error
}

// Source supplies offsets to copy. Only the batcher's goroutine calls it, and it must not block.
type Source interface {
	// NextCopy returns the next copy, or nil. It may include up to maxCleanups deletions that no
	// client waits for, and returns how many it did.
	NextCopy(maxCleanups int) (c *OffsetWrite, cleanups int)
	// Copied reports the outcome of each copy, before the next one is requested.
	Copied(*OffsetWrite)
}

// ScheduleWrite tells the batcher that a source has offsets to write. The batcher asks for it once the source's previous
// copy has ended. Ready never blocks.
func (t *Tree) ScheduleWrite(source Source) {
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

// batcher merges the copies of all sources into one multi at a time, because ZooKeeper's cost is
// mostly per request. Whatever becomes ready during one multi goes into the next, so a single commit
// never waits for a batch to fill.
type batcher struct {
	tree *Tree
	wake chan struct{}

	mu      sync.Mutex
	ready   []Source // no duplicates
	isReady map[Source]bool

	// jobs are the copies under way. They belong to the goroutine.
	jobs []*job
}

func (b *batcher) run() {
	for life := b.tree.client.Life; life.Err() == nil; {
		b.collect()
		if len(b.jobs) == 0 {
			select {
			case <-b.wake:
			case <-life.Done():
			}
			continue
		}
		s, err := b.tree.keeper.Session(life)
		if err == nil {
			err = b.sendMulti(life, s)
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

// sendMulti sends one multi. If a job makes it fail, the multi is sent again without that job, which is
// retried in the next round.
func (b *batcher) sendMulti(ctx context.Context, s *session.Session) error {
	jobs := b.choose()
	if err := loadFolders(ctx, s, jobs); err != nil {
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
		failed, isOpError := errors.AsType[*session.OpError](err)
		if !isOpError {
			return err
		}
		failing := slices.IndexFunc(jobs, func(j *job) bool { return failed.Index < j.firstOp+j.fenceOps+len(j.planned) })
		if failed.Index < jobs[failing].firstOp+jobs[failing].fenceOps && session.IsConflict(err) {
			jobs[failing].countConflict(err)
			return refreshFences(ctx, s, jobs[failing:])
		}
		jobs[failing].failed(failed)
		jobs = slices.Delete(jobs, failing, failing+1)
	}
	return nil
}

// choose divides one multi's operations among the jobs. Small jobs go first, so that a large one never
// delays them, and jobs that were skipped go before all others.
func (b *batcher) choose() (chosen []*job) {
	slices.SortStableFunc(b.jobs, func(x, y *job) int { return min(x.remaining(), maxMultiOps) - min(y.remaining(), maxMultiOps) })
	slices.SortStableFunc(b.jobs, func(x, y *job) int { return y.roundsSkipped - x.roundsSkipped })
	room := maxMultiOps
	for _, j := range b.jobs {
		j.roundsSkipped++
		if room > 0 {
			j.end, j.roundsSkipped = j.next+min(j.remaining(), room), 0
			chosen, room = append(chosen, j), room-(j.end-j.next)
		}
	}
	return chosen
}

// refreshFences refreshes all those jobs' fences at once. ZooKeeper reports only the first failed operation,
// and an ISR change invalidates many fences together.
func refreshFences(ctx context.Context, s *session.Session, jobs []*job) error {
	return session.Each(ctx, len(jobs), func(ctx context.Context, i int) error {
		if j := jobs[i]; j.Lease != nil && j.Err == nil {
			j.Err = j.Lease.refreshFences(ctx, s)
		}
		return nil
	})
}

// finish reports the copies that are complete or have failed to their sources. Those that deleted
// nothing are reported before the pruning.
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
			j.source.Copied(j.OffsetWrite)
		}
		return true
	})
	if len(pruning) > 0 {
		prune(ctx, s, pruning)
	}
	for _, j := range pruning {
		j.source.Copied(j.OffsetWrite)
	}
}

// SetOffsets writes offset znodes without fencing, as any broker does for OffsetCommit v0.
func (t *Tree) SetOffsets(ctx context.Context, changes []Change) (refused map[int]error, err error) {
	ctx, cancel := t.keeper.UntilUnavailable(ctx)
	defer cancel()
	if ctx.Err() != nil { // nothing is queued during an outage
		return nil, session.GaveUp(ctx)
	}
	source := &singleCopy{ctx: ctx, copy: &OffsetWrite{Changes: changes}, done: make(chan struct{})}
	t.ScheduleWrite(source)
	select {
	case <-source.done:
		return source.copy.Refused, source.copy.Err
	case <-ctx.Done():
		return nil, session.GaveUp(ctx)
	}
}

// singleCopy is a Source of one copy, which is dropped if its caller has given up.
type singleCopy struct {
	ctx  context.Context
	copy *OffsetWrite
	done chan struct{}
}

func (c *singleCopy) NextCopy(int) (*OffsetWrite, int) {
	if c.ctx.Err() != nil {
		return nil, 0
	}
	return c.copy, 0
}

func (c *singleCopy) Copied(*OffsetWrite) { close(c.done) }

func tooManyConflicts(last error) error {
	return fmt.Errorf("%w: too many conflicts, the last being %w", session.ErrUnavailable, last)
}
