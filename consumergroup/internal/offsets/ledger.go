// Package offsets keeps the committed offsets of the groups in one partition of
// __consumer_offsets, in two stores at once: that journal, and a znode each.
//
// A Write goes through three steps, in the order of submission: it is appended
// to the journal, replicated, and copied to the znodes together with the
// journal position reached. What stays true:
//
//   - a commit succeeds only once both stores hold it;
//   - what was appended is never given up, even if its waiter was told of a
//     failure, so memory always agrees with a replay of the journal;
//   - records past the position in ZooKeeper overrule the znodes, but those that
//     were read from a znode do so only if the tree may have lost them; in every
//     other case the znode is the offset, whoever wrote it.
//
// A Ledger is safe for concurrent use. Its lock is never held over I/O, and it
// runs goroutines only while it has work.
package offsets

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/rs/zerolog"

	"github.com/klamm/klamm/coordinator"
	"github.com/klamm/klamm/log"
)

// ErrClosed fails the writes of a ledger whose term has ended.
var ErrClosed = errors.New("the journal partition is no longer led here")

// Journal is __consumer_offsets on this broker.
type Journal interface {
	Append(partition, leaderEpoch int32, records []log.Record) (lastOffset int64, err error)
	AwaitReplicated(ctx context.Context, partition, leaderEpoch int32, lastOffset int64) error
	Scan(partition int32, visit func(log.Record) error) error
}

// Options is what a Ledger needs.
type Options struct {
	Term    coordinator.Leadership
	Journal Journal
	Znodes  *coordinator.Consumers
	// Timeout is how long a Write is waited for.
	Timeout time.Duration
	Logger  zerolog.Logger
}

// Value is a committed offset with what the journal adds to it.
type Value struct {
	Offset      int64
	LeaderEpoch int32
	Metadata    string
	// CommitTime and ExpireTime are Unix milliseconds. ExpireTime is -1 unless
	// the client chose its own retention.
	CommitTime, ExpireTime int64
}

// Change sets or deletes the offset of one partition.
type Change struct {
	log.TopicPartition
	Value
	Delete bool
}

// Ledger holds one journal partition's offsets for one term of leadership.
type Ledger struct {
	options Options
	lease   *coordinator.Lease
	life    context.Context
	stop    context.CancelFunc
	workers sync.WaitGroup

	mu    sync.Mutex
	epoch int32
	books map[string]*book
	// open holds the replicated offsets of unfinished transactions, by producer id.
	open map[int64][]pendingChange
	// clock counts the moments at which a reading of the znodes may have gone stale.
	clock uint64

	// queue waits to be appended. backlog is the size of all unfinished writes.
	queue       []*Write
	backlog     int
	replicating bool
	crowd       crowd
	stirred     chan struct{}
	latest      sharedDeadline

	// dirty waits to be copied to the znodes, which will then be current up to
	// reached. That ends the writes in waiting.
	dirty      []*entry
	reached    coordinator.Progress
	waiting    []*Write
	behind     bool // there is something to copy, if only the position
	publishing bool
	spare      []coordinator.OffsetChange
	// stalled is why the last copy failed, or nil if it succeeded.
	stalled error
}

// book is one group's offsets.
type book struct {
	group   string
	entries map[log.TopicPartition]*entry
	// recent is the entries of the last write, which the next mostly repeats. It is never changed in place.
	recent []*entry
	// readers counts the Fetch calls under way. They need deleted entries to
	// stay, to tell a deletion from a znode never seen before.
	readers int
}

type entry struct {
	book *book
	tp   log.TopicPartition

	value   Value
	present bool
	order   int64 // the journal offset of the record behind value

	// pending counts submitted changes that have not taken effect: those not yet
	// replicated, and those of open transactions.
	pending        int
	dirty, writing bool
	// changed and mirrored are on the ledger's clock: when memory was last ahead of
	// the znode, and when it last took over a value that the znode had held.
	changed, mirrored uint64
	// owed says that the znode lacks a value that was acknowledged without it, by
	// Kafka or by a marker. If ZooKeeper refuses it, the difference is not an edit.
	owed bool
}

// Lease returns the ledger's right to write its groups' znodes.
func (l *Ledger) Lease() *coordinator.Lease { return l.lease }

// Renew follows a rise of the leader epoch with no other leader in between.
func (l *Ledger) Renew(leaderEpoch, partitionEpoch int32) {
	l.lease.Renew(leaderEpoch, partitionEpoch)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.epoch = leaderEpoch
	if errors.Is(l.stalled, coordinator.ErrDeposed) {
		l.stalled = nil
	}
}

// Deposed reports whether ZooKeeper has shown that another term has begun.
func (l *Ledger) Deposed() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.stalled != nil && errors.Is(l.stalled, coordinator.ErrDeposed)
}

// Close fails every unfinished write and waits for the ledger's goroutines.
func (l *Ledger) Close() {
	l.mu.Lock()
	l.stop()
	l.mu.Unlock()
	l.workers.Wait()
	l.mu.Lock()
	defer l.mu.Unlock()
	l.finishAll(l.queue, ErrClosed)
	l.finishAll(l.waiting, ErrClosed)
	l.queue, l.waiting = nil, nil
}

// Groups lists the groups that have offsets, or are about to.
func (l *Ledger) Groups() []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	groups := make([]string, 0, len(l.books))
	for group, b := range l.books {
		if b.inUse() {
			groups = append(groups, group)
		}
	}
	return groups
}

// Has reports whether a group has offsets, or is about to.
func (l *Ledger) Has(group string) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	b := l.books[group]
	return b != nil && b.inUse()
}

// Partitions lists where a group has an offset, or is about to.
func (l *Ledger) Partitions(group string) []log.TopicPartition {
	return l.selectEntries(group, (*entry).inUse)
}

// Settled lists a group's offsets that pass test and have no change under way.
func (l *Ledger) Settled(group string, test func(log.TopicPartition, Value) bool) []log.TopicPartition {
	return l.selectEntries(group, func(e *entry) bool { return e.present && e.pending == 0 && test(e.tp, e.value) })
}

func (l *Ledger) selectEntries(group string, test func(*entry) bool) (found []log.TopicPartition) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if b := l.books[group]; b != nil {
		for tp, e := range b.entries {
			if test(e) {
				found = append(found, tp)
			}
		}
	}
	return found
}

func (e *entry) inUse() bool { return e.present || e.pending > 0 }

func (b *book) inUse() bool {
	for _, e := range b.entries {
		if e.inUse() {
			return true
		}
	}
	return false
}

func (l *Ledger) book(group string) *book {
	b := l.books[group]
	if b == nil {
		b = &book{group: group, entries: map[log.TopicPartition]*entry{}}
		l.books[group] = b
	}
	return b
}

func (b *book) entry(tp log.TopicPartition) *entry {
	e := b.entries[tp]
	if e == nil {
		e = &entry{book: b, tp: tp, order: -1}
		b.entries[tp] = e
	}
	return e
}

func (b *book) entriesFor(changes []Change) []*entry {
	if !slices.EqualFunc(b.recent, changes, func(e *entry, c Change) bool { return e.tp == c.TopicPartition }) {
		b.recent = make([]*entry, len(changes))
		for i := range changes {
			b.recent[i] = b.entry(changes[i].TopicPartition)
		}
	}
	return b.recent
}

// apply makes a replicated change take effect, unless a later record already has.
func (l *Ledger) apply(e *entry, c Change, order int64, copyToZnode bool) {
	if order > e.order {
		e.value, e.present, e.order = c.Value, !c.Delete, order
		l.clock++
		if copyToZnode {
			e.changed = l.clock
			l.markDirty(e)
		} else {
			e.mirrored = l.clock
		}
	}
	l.forgetIfUnused(e)
}

func (l *Ledger) markDirty(e *entry) {
	if !e.dirty {
		e.dirty = true
		l.dirty = append(l.dirty, e)
	}
}

func (l *Ledger) forgetIfUnused(e *entry) {
	if b := e.book; !e.inUse() && !e.dirty && !e.writing && b.readers == 0 {
		b.recent = nil
		if delete(b.entries, e.tp); len(b.entries) == 0 {
			delete(l.books, b.group)
		}
	}
}

// pause waits before the next of a series of failed attempts, counted from 0.
// It returns false if the ledger closed meanwhile.
func (l *Ledger) pause(attempt int) bool {
	select {
	case <-time.After(10 * time.Millisecond << min(attempt, 6)):
		return true
	case <-l.life.Done():
		return false
	}
}
