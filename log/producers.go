package log

import (
	"math"

	"github.com/klamm/klamm/log/internal/snapshot"

	"github.com/klamm/klamm/log/internal/producer"
	"github.com/klamm/klamm/log/internal/segment"
)

// ProducerState is what a log knows of one idempotent or transactional producer.
type ProducerState struct {
	ID, LastTimestamp int64
	// TransactionStart is the first offset of its open transaction, or -1.
	TransactionStart               int64
	LastSequence, CoordinatorEpoch int32
	Epoch                          int16
}

// Producers returns the producers that have not expired, ordered by id.
func (l *Log) Producers() []ProducerState {
	all := logHandle{l}.LiveProducers()
	states := make([]ProducerState, len(all))
	for i, p := range all {
		states[i] = ProducerState{p.ID, p.LastTimestamp, p.TransactionStart, p.Last().LastSequence, p.CoordinatorEpoch, p.Epoch}
	}
	return states
}

// InTransaction reports whether a producer has an open transaction here in that epoch.
func (l *Log) InTransaction(producerID int64, epoch int16) bool {
	l.appendMu.Lock()
	defer l.appendMu.Unlock()
	return l.producers.InTransaction(producerID, epoch)
}

// ProducersIncomplete reports whether the producer state was built without some damaged batches, which are yet to be repaired.
func (l *Log) ProducersIncomplete() bool {
	return l.manifest.HasFaults.Load() && l.currentSegments().HasFault(segment.ReplayIncomplete)
}

// saveSnapshots writes the snapshots up to offset. The caller holds maintenanceMu.
func (l *Log) saveSnapshots(offset int64) error {
	l.appendMu.Lock()
	unsaved := l.snapshots.Unsaved()
	l.appendMu.Unlock()
	for _, s := range unsaved {
		if s.Offset > offset {
			break
		}
		if err := s.Write(l.folder); err != nil {
			return err
		}
		l.appendMu.Lock()
		l.snapshots.MarkSaved(s.Offset)
		l.appendMu.Unlock()
	}
	return nil
}

// replayProducers rebuilds the producer state from the last snapshot at or below validTo. The segments
// that begin above that offset get new transaction indexes. It runs inside withIOBlocked.
func (l *Log) replayProducers(validTo int64) error {
	unstable := producer.Unstable{FirstOpen: math.MaxInt64}
	from, err := l.snapshots.Restore(l.folder, &l.producers, l.segments[0].Base, validTo)
	if err != nil {
		return err
	}
	for _, s := range l.segments.From(from) {
		if s.Base > from {
			l.snapshots.Take(&l.producers, s.Base)
		}
		if s.Base > validTo {
			if err := s.DropAborts(); err != nil {
				return err
			}
		}
		err := s.WalkIntact(func(c *segment.Cursor) error {
			if c.LastOffset < from {
				return nil
			}
			ended, aborted, err := snapshot.Replay(c, &l.producers, &unstable, l.highWatermark.Load())
			if aborted && s.Base > validTo {
				s.AddAbort(ended.AbortEntry())
			}
			return err
		})
		if err != nil {
			return err
		}
		s.MarkReplayed()
	}
	unstable.FirstOpen = l.producers.FirstOpen()
	l.stateMu.Lock()
	defer l.stateMu.Unlock()
	l.unstable = unstable
	l.setHighWatermark(l.highWatermark.Load())
	return nil
}

func (l *Log) expireProducers(timestamp int64) {
	l.appendMu.Lock()
	defer l.appendMu.Unlock()
	l.producers.Expire(timestamp)
}
