package offsets

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm/klamm/coordinator"
)

// replicate moves the queue into the journal, a round at a time, until it is empty.
func (l *Ledger) replicate() {
	for {
		l.mu.Lock()
		l.gather()
		round := l.queue
		if len(round) == 0 || l.life.Err() != nil {
			l.replicating = false
			l.mu.Unlock()
			return
		}
		l.queue = nil
		l.mu.Unlock()

		appended := make([]*Write, 0, len(round))
		for len(round) > 0 {
			n := shareable(round)
			if n > 1 && l.append(round[:n]) == nil {
				appended, round = append(appended, round[:n]...), round[n:]
				continue
			}
			for _, w := range round[:n] { // each is judged by itself
				if err := l.appendAlone(w); err != nil {
					l.drop(w, err)
				} else {
					appended = append(appended, w)
				}
			}
			round = round[n:]
		}
		if len(appended) > 0 && l.awaitReplicated(appended) {
			l.takeEffect(appended)
		}
	}
}

func (l *Ledger) currentEpoch() int32 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.epoch
}

// shareable returns how many of the first writes can be one batch, at least one.
func shareable(writes []*Write) int {
	n := 0
	for bytes := 0; n < len(writes); n++ {
		w := writes[n]
		if bytes += w.bytes; w.kind != kindChange || bytes > maxOwnBatch || w.overdue() != nil {
			break
		}
	}
	return max(n, 1)
}

func (l *Ledger) append(writes []*Write) error {
	d, epoch := newDraft(writes), l.currentEpoch()
	defer d.release()
	last, err := l.options.Journal.Append(l.options.Term.Partition, epoch, d.records)
	if err != nil {
		return err
	}
	for _, w := range slices.Backward(writes) {
		w.position = coordinator.Progress{LeaderEpoch: epoch, Offset: last}
		last -= int64(len(w.changes)) // a write of another kind is appended alone
	}
	return nil
}

func (l *Ledger) appendAlone(w *Write) error {
	if err := w.overdue(); err != nil && w.kind != kindCleanup {
		return err
	}
	for attempt := 0; ; attempt++ {
		err := l.append([]*Write{w})
		if err == nil || w.kind != kindCleanup || !kerr.IsRetriable(err) || !l.pause(attempt) {
			return err
		}
	}
}

// drop undoes the submission of a write that never reached the journal.
func (l *Ledger) drop(w *Write, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, e := range w.entries {
		e.pending--
		l.forgetIfUnused(e)
	}
	l.finish(w, err)
}

// awaitReplicated gives up only when the ledger closes. The records are in the
// log either way, and a replay would apply them.
func (l *Ledger) awaitReplicated(writes []*Write) bool {
	last := writes[len(writes)-1].position.Offset
	for attempt := 0; ; attempt++ {
		l.mu.Lock()
		ctx, epoch := l.deadline(), l.epoch
		l.mu.Unlock()
		err := l.options.Journal.AwaitReplicated(ctx, l.options.Term.Partition, epoch, last)
		if err == nil {
			return true
		}
		l.mu.Lock()
		if l.life.Err() != nil {
			err = ErrClosed
		}
		l.finishAll(writes, err)
		l.mu.Unlock()
		if !l.pause(attempt) {
			return false
		}
	}
}

func (l *Ledger) takeEffect(writes []*Write) {
	l.mu.Lock()
	defer l.mu.Unlock()
	count := 0
	for _, w := range writes {
		count += len(w.entries)
	}
	l.dirty, l.waiting = slices.Grow(l.dirty, count), slices.Grow(l.waiting, len(writes))
	for _, w := range writes {
		first := w.position.Offset - int64(len(w.changes)) + 1
		for i, e := range w.entries {
			if w.kind == kindTransaction {
				l.hold(w.producer.ID, e, w.changes[i], first+int64(i))
				continue
			}
			e.pending--
			l.apply(e, w.changes[i], first+int64(i), w.kind != kindMirror)
		}
		if w.kind == kindMarker {
			l.endTransaction(w.producer.ID, w.commit, true)
		}
		l.reached = w.position
		if w.kind >= kindMembership {
			l.finish(w, nil)
		} else if !w.finished {
			l.waiting = append(l.waiting, w)
		}
	}
	l.wakePublisher()
}
