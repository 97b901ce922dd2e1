package offsets

import (
	"context"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/coordinator"
	"github.com/klamm/klamm/log"
)

const (
	// maxBacklog bounds the unfinished writes of one journal partition, in bytes.
	maxBacklog = 4 << 20
	// recordOverhead stands for the memory a record takes beyond its key and value.
	recordOverhead = 200
	// maxOwnBatch is where batches of our own making are cut, well below max.message.bytes.
	maxOwnBatch = 256 << 10
)

var (
	errBacklog = fmt.Errorf("too many commits are waiting: %w", kerr.CoordinatorNotAvailable)
	errTimeout = fmt.Errorf("offsets.commit.timeout.ms passed: %w", context.DeadlineExceeded)
)

type writeKind int8

// The first three end once the znodes are current, the others once replicated.
const (
	kindChange writeKind = iota
	// kindCleanup is a change that nobody would send again, and so is never refused.
	kindCleanup
	// kindMirror tells the journal what the znodes already hold.
	kindMirror
	kindMembership
	kindTransaction
	kindMarker
)

// Write is records on their way to the journal. They stay together in one batch.
type Write struct {
	kind  writeKind
	group string
	// It has either changes, each with its entry and a record of its own, or one record.
	changes []Change
	entries []*entry
	record  *log.Record

	producer Producer
	commit   bool // of a marker

	bytes    int
	deadline context.Context
	position coordinator.Progress // of the last record, once appended

	done     chan struct{}
	finished bool
	err      error
	refused  map[log.TopicPartition]error
}

// Wait returns the outcome. After an error the write may still take effect.
func (w *Write) Wait(ctx context.Context) error {
	select {
	case <-w.done:
		return w.err
	default:
	}
	select {
	case <-w.done:
		return w.err
	case <-w.deadline.Done():
		return w.overdue()
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Refused says why ZooKeeper would not take one change of a write for which Wait returned nil.
func (w *Write) Refused(tp log.TopicPartition) error { return w.refused[tp] }

// Writes is several batches that serve one purpose.
type Writes []*Write

// Wait returns the first failure, be it of one change only.
func (ws Writes) Wait(ctx context.Context) error {
	for _, w := range ws {
		if err := w.Wait(ctx); err != nil {
			return err
		}
		for _, err := range w.refused {
			return err
		}
	}
	return nil
}

// Prepare makes a commit for Submit.
func Prepare(group string, changes []Change) *Write {
	return &Write{kind: kindChange, group: group, changes: changes}
}

// Submit gives a prepared write its place in the order. It never blocks.
func (l *Ledger) Submit(w *Write) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.submit(w)
}

// Delete removes offsets from both stores.
func (l *Ledger) Delete(group string, partitions []log.TopicPartition) Writes {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.submitSplit(group, kindChange, deletions(partitions))
}

// Clean is Delete for when nobody waits: it is kept until it has succeeded.
func (l *Ledger) Clean(group string, partitions []log.TopicPartition) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.submitSplit(group, kindCleanup, deletions(partitions))
}

// StoreGroup journals a group's membership, or with nil its end.
func (l *Ledger) StoreGroup(group string, value *kmsg.GroupMetadataValue) *Write {
	w := &Write{kind: kindMembership, record: groupRecord(group, value)}
	l.Submit(w)
	return w
}

func deletions(partitions []log.TopicPartition) []Change {
	changes := make([]Change, len(partitions))
	for i, tp := range partitions {
		changes[i] = Change{TopicPartition: tp, Delete: true}
	}
	return changes
}

func (l *Ledger) submitSplit(group string, kind writeKind, changes []Change) (writes Writes) {
	for len(changes) > 0 {
		n := 0
		for bytes := 0; n < len(changes) && bytes < maxOwnBatch; n++ {
			bytes += changes[n].recordBytes(group)
		}
		w := Prepare(group, changes[:n])
		w.kind, changes = kind, changes[n:]
		// Admitted as a whole: the parts are bounded by what the group holds.
		if len(writes) > 0 && !writes[0].finished {
			l.enqueue(w)
		} else {
			l.submit(w)
		}
		writes = append(writes, w)
	}
	return writes
}

func (l *Ledger) submit(w *Write) {
	var refusal error
	switch {
	case l.life.Err() != nil:
		refusal = ErrClosed
	case w.kind == kindCleanup:
	case l.stalled != nil && w.kind < kindMembership:
		refusal = l.stalled
	case l.backlog > maxBacklog && (w.kind != kindMembership || l.backlog > 2*maxBacklog):
		refusal = errBacklog // a flood of commits leaves room for rebalances
	}
	if refusal == nil {
		l.enqueue(w)
		return
	}
	w.done = make(chan struct{})
	l.finish(w, refusal)
}

func (l *Ledger) enqueue(w *Write) {
	l.begin(w)
	if len(w.changes) > 0 {
		w.entries = l.book(w.group).entriesFor(w.changes)
		for _, e := range w.entries {
			e.pending++
		}
	}
	if l.queue = append(l.queue, w); w.urgent() || !l.publishing && len(l.queue) >= l.crowd.size {
		l.stir()
	}
	if !l.replicating {
		l.replicating = true
		l.workers.Go(l.replicate)
	}
}

// begin starts a write's clock and counts it in the backlog.
func (l *Ledger) begin(w *Write) {
	w.done, w.deadline = make(chan struct{}), l.deadline()
	w.bytes = recordOverhead
	for i := range w.changes {
		w.bytes += w.changes[i].recordBytes(w.group) + recordOverhead
	}
	if w.record != nil {
		w.bytes += len(w.record.Key) + len(w.record.Value) + recordOverhead
	}
	l.backlog += w.bytes
}

// finish answers a write's waiter, the first time it is called.
func (l *Ledger) finish(w *Write, err error) {
	if !w.finished {
		w.finished, w.err = true, err
		l.backlog -= w.bytes
		close(w.done)
	}
}

func (l *Ledger) finishAll(writes []*Write, err error) {
	for _, w := range writes {
		l.finish(w, err)
	}
}
