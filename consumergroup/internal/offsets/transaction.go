package offsets

import "github.com/klamm/klamm/log"

// Producer identifies a transactional producer.
type Producer struct {
	ID    int64
	Epoch int16
}

// pendingChange is an offset of an open transaction. It keeps its entry pending.
type pendingChange struct {
	entry  *entry
	change Change
	order  int64
}

// PrepareTransactional is Prepare for a commit that takes effect, and touches a
// znode, only when its producer's transaction commits.
func PrepareTransactional(group string, producer Producer, changes []Change) *Write {
	w := Prepare(group, changes)
	w.kind, w.producer = kindTransaction, producer
	return w
}

// EndTransaction journals a transaction marker. It passes through the same
// queue as every commit, so the position in ZooKeeper cannot overtake a marker
// whose offsets have not been copied.
func (l *Ledger) EndTransaction(producer Producer, coordinatorEpoch int32, commit bool) *Write {
	w := &Write{kind: kindMarker, record: markerRecord(coordinatorEpoch, commit), producer: producer, commit: commit}
	l.Submit(w)
	return w
}

func (p Producer) sign(records []log.Record) {
	for i := range records {
		records[i].Transactional, records[i].ProducerID, records[i].ProducerEpoch = true, p.ID, p.Epoch
	}
}

func (l *Ledger) hold(producerID int64, e *entry, c Change, order int64) {
	l.open[producerID] = append(l.open[producerID], pendingChange{e, c, order})
}

// endTransaction applies each offset in the place of its record, not of the
// marker: a plain commit made in between stays.
func (l *Ledger) endTransaction(producerID int64, commit, copyToZnode bool) {
	for _, p := range l.open[producerID] {
		p.entry.pending--
		if commit {
			l.apply(p.entry, p.change, p.order, copyToZnode)
			p.entry.owed = p.entry.owed || p.entry.dirty
		} else {
			l.forgetIfUnused(p.entry)
		}
	}
	delete(l.open, producerID)
}
