package txnstate

import (
	"cmp"
	"maps"
	"slices"
)

// Now is the time in milliseconds. Wall goes into the journal. Steady is monotonic and drives timeouts,
// so that a jump of the wall clock aborts nothing.
type Now struct{ Wall, Steady int64 }

type entry struct {
	Transaction
	// exists is false until the id's first record is replicated.
	exists  bool
	pending *Transaction
	// connection is the newest on which the producer has been heard.
	connection uint64
	// startedAt and updatedAt are on the steady clock.
	startedAt, updatedAt int64
}

// Table holds the transactional ids of one journal partition.
type Table struct {
	entries map[string]*entry
}

// NewTable returns an empty table.
func NewTable() *Table { return &Table{entries: map[string]*entry{}} }

// Restore replays one journal record.
func (t *Table) Restore(now Now, txn Transaction) {
	if txn.State == Dead {
		delete(t.entries, txn.ID)
		return
	}
	steady := func(wall int64) int64 { return now.Steady - max(now.Wall-wall, 0) }
	t.entries[txn.ID] = &entry{Transaction: txn, exists: true, startedAt: steady(txn.Started), updatedAt: steady(txn.Updated)}
}

// Get returns the replicated state of an id.
func (t *Table) Get(id string) (Transaction, bool) {
	if e := t.entries[id]; e != nil && e.exists {
		return e.Transaction, true
	}
	return Transaction{}, false
}

// All returns the replicated state of every id, in order.
func (t *Table) All() []Transaction {
	var all []Transaction
	for _, id := range slices.Sorted(maps.Keys(t.entries)) {
		if txn, ok := t.Get(id); ok {
			all = append(all, txn)
		}
	}
	return all
}

// propose holds next as the id's record in flight. Written or NotWritten must follow.
func (e *entry) propose(now Now, next Transaction) *Transaction {
	next.Updated = now.Wall
	e.pending = &next
	return e.pending
}

// Written puts a record into effect once it is replicated. If it is Prepared, the caller sends its
// markers and then calls Complete.
func (t *Table) Written(now Now, written *Transaction) {
	e := t.entries[written.ID]
	if written.State == Dead {
		delete(t.entries, written.ID)
		return
	}
	if written.State == Ongoing && e.State != Ongoing {
		e.startedAt = now.Steady
	}
	if written.State == Empty {
		e.connection = 0 // a new producer may have connected long ago
	}
	e.Transaction, e.exists, e.pending, e.updatedAt = *written, true, nil, now.Steady
}

// NotWritten withdraws a record that certainly is not in the journal.
func (t *Table) NotWritten(withdrawn *Transaction) {
	e := t.entries[withdrawn.ID]
	e.pending = nil
	if !e.exists {
		delete(t.entries, withdrawn.ID)
	}
}

// Complete completes a prepared transaction whose markers are all replicated.
func (t *Table) Complete(now Now, id string) *Transaction {
	e := t.entries[id]
	next := e.Transaction
	next.State, next.Partitions = CompleteAbort, nil
	if e.State == PrepareCommit {
		next.State = CompleteCommit
	}
	return e.propose(now, next)
}

// TimedOut aborts the transactions that have been open too long, and fences their producers.
func (t *Table) TimedOut(now Now) []*Transaction {
	return t.sweep(func(e *entry) *Transaction {
		if e.State != Ongoing || now.Steady-e.startedAt <= int64(e.TimeoutMillis) {
			return nil
		}
		return e.fence(now, true)
	})
}

// Expired forgets the ids that have had no transaction for that many milliseconds.
func (t *Table) Expired(now Now, afterMillis int64) []*Transaction {
	return t.sweep(func(e *entry) *Transaction {
		if e.State == Ongoing || e.State.Prepared() || now.Steady-e.updatedAt < afterMillis {
			return nil
		}
		return e.propose(now, Transaction{ID: e.ID, State: Dead})
	})
}

func (t *Table) sweep(decide func(*entry) *Transaction) (writes []*Transaction) {
	for _, e := range t.entries {
		if e.pending != nil {
			continue
		}
		if write := decide(e); write != nil {
			writes = append(writes, write)
		}
	}
	slices.SortFunc(writes, func(a, b *Transaction) int { return cmp.Compare(a.ID, b.ID) })
	return writes
}
