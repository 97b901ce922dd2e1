// Package producer tracks the idempotent and transactional producers of one
// log (KIP-98): their epochs, last five batches and open transactions. The state is a
// function of the batches applied to it, so every replica derives the same.
//
// It does no I/O and reads no clock. A State is not safe for concurrent use.
package producer

import (
	"fmt"
	"math"
	"slices"

	"github.com/klamm/klamm/log/internal/batch"
)

// retainedBatches is how many batches a producer may have in flight.
const retainedBatches = 5

// Written is a batch that a producer wrote.
type Written struct {
	LastOffset, Timestamp     int64
	LastSequence, OffsetDelta int32
}

// Producer is what a log knows of one producer id.
type Producer struct {
	ID, LastTimestamp int64
	// TransactionStart is the first offset of the open transaction, or -1.
	TransactionStart int64
	recent           [retainedBatches]Written // Newest first.
	CoordinatorEpoch int32
	Epoch            int16
	count            int8
}

// Last returns the newest batch of the current epoch; its offset and sequence are -1 if there is none.
func (p *Producer) Last() Written {
	if p.count == 0 {
		return Written{LastOffset: -1, LastSequence: -1}
	}
	return p.recent[0]
}

// Ended describes a transaction that a marker has just ended.
type Ended struct {
	ProducerID, FirstOffset, MarkerOffset int64
	// LastStableOffset is where the oldest transaction still open begins, or else just past the marker.
	LastStableOffset int64
	Aborted          bool
}

// State is the producers of one log. The zero value is empty.
type State struct {
	producers map[int64]*Producer
	open      []int64 // First offsets of the open transactions, ascending.
	// appliedTo is above the offset of every batch that affected the state.
	appliedTo int64
}

// Check says whether a leader may append the batch. For a client's retry it
// returns the original with duplicate set.
//
// Under version 2 of transactions (KIP-890 part 2), each has an epoch of its own. So its
// sequences start at 0, and its marker has the epoch of the transaction after it.
func (s *State) Check(h *batch.Header, marker batch.Marker, fromClient, transactionV2 bool) (original Written, duplicate bool, err error) {
	p := s.producers[h.ProducerID]
	if p == nil {
		if transactionV2 && fromClient && h.BaseSequence != 0 {
			err = fmt.Errorf("%w: producer %d (epoch %d) began a transaction at %d", ErrOutOfOrderSequence, h.ProducerID, h.ProducerEpoch, h.BaseSequence)
		}
		// Otherwise its state may have expired, so any sequence is accepted.
		return original, false, err
	}
	if h.ProducerEpoch < p.Epoch {
		return original, false, fmt.Errorf("%w: producer %d sent epoch %d after %d", ErrStaleEpoch, p.ID, h.ProducerEpoch, p.Epoch)
	}
	if fromClient {
		expected := int32(0)
		if h.ProducerEpoch == p.Epoch {
			for _, w := range p.recent[:p.count] {
				if w.LastSequence == h.LastSequence() && int64(w.OffsetDelta) == h.LastOffset-h.BaseOffset {
					return w, true, nil
				}
			}
			expected = int32((int64(p.Last().LastSequence) + 1) & math.MaxInt32)
		}
		if h.BaseSequence != expected {
			return original, false, fmt.Errorf("%w: producer %d (epoch %d) sent %d, expected %d",
				ErrOutOfOrderSequence, p.ID, h.ProducerEpoch, h.BaseSequence, expected)
		}
	}
	switch {
	case transactionV2 && marker.Present && h.ProducerEpoch == p.Epoch && p.TransactionStart >= 0:
		// KAFKA-19446. With nothing open, a repeated marker does no harm and is taken (KAFKA-19999).
		err = fmt.Errorf("%w: producer %d has begun epoch %d, and the marker ends the one before", ErrStaleEpoch, p.ID, p.Epoch)
	case marker.Present && marker.CoordinatorEpoch < p.CoordinatorEpoch:
		err = fmt.Errorf("%w: coordinator epoch %d after %d for producer %d", ErrCoordinatorFenced, marker.CoordinatorEpoch, p.CoordinatorEpoch, p.ID)
	case p.TransactionStart >= 0 && !h.Has(batch.FlagTransactional):
		err = fmt.Errorf("%w: producer %d wrote outside its open transaction", ErrInvalidTransactionState, p.ID)
	}
	return original, false, err
}

// Apply records a batch that is in the log. It checks nothing, because a
// replica must accept whatever its leader did.
func (s *State) Apply(h *batch.Header, marker batch.Marker) (ended Ended, ok bool) {
	if h.ProducerID < 0 || h.Has(batch.FlagControl) && !marker.Present {
		return ended, false
	}
	p := s.producers[h.ProducerID]
	if p == nil {
		p = &Producer{ID: h.ProducerID, Epoch: h.ProducerEpoch, TransactionStart: -1, CoordinatorEpoch: -1}
		s.add(p)
	}
	if p.Epoch != h.ProducerEpoch {
		p.Epoch, p.count = h.ProducerEpoch, 0
	}
	p.LastTimestamp, s.appliedTo = h.MaxTimestamp, h.LastOffset+1
	if !marker.Present {
		copy(p.recent[1:], p.recent[:])
		p.recent[0] = Written{h.LastOffset, h.MaxTimestamp, h.LastSequence(), int32(h.LastOffset - h.BaseOffset)}
		p.count = min(p.count+1, retainedBatches)
		if h.Has(batch.FlagTransactional) && p.TransactionStart < 0 {
			p.TransactionStart = h.BaseOffset
			s.open = append(s.open, h.BaseOffset)
		}
		return ended, false
	}
	p.CoordinatorEpoch = marker.CoordinatorEpoch
	if p.TransactionStart < 0 {
		return ended, false
	}
	if i, found := slices.BinarySearch(s.open, p.TransactionStart); found {
		s.open = slices.Delete(s.open, i, i+1)
	}
	ended = Ended{p.ID, p.TransactionStart, h.LastOffset, min(s.FirstOpen(), h.LastOffset+1), !marker.Commit}
	p.TransactionStart = -1
	return ended, true
}

func (s *State) add(p *Producer) {
	if s.producers == nil {
		s.producers = map[int64]*Producer{}
	}
	s.producers[p.ID] = p
}

// InTransaction reports whether a producer has an open transaction in that epoch.
func (s *State) InTransaction(id int64, epoch int16) bool {
	p := s.producers[id]
	return p != nil && p.Epoch == epoch && p.TransactionStart >= 0
}

// FirstOpen returns where the oldest open transaction begins, or math.MaxInt64.
func (s *State) FirstOpen() int64 {
	if len(s.open) == 0 {
		return math.MaxInt64
	}
	return s.open[0]
}

// DependsOn reports whether a batch at or after offset may have affected the state.
func (s *State) DependsOn(offset int64) bool { return s.appliedTo > offset }

// Expire forgets producers that have no open transaction and last wrote at or before the timestamp.
func (s *State) Expire(timestamp int64) {
	for id, p := range s.producers {
		if p.TransactionStart < 0 && p.LastTimestamp <= timestamp {
			delete(s.producers, id)
		}
	}
	if len(s.producers) == 0 {
		s.producers = nil
	}
}

// All returns a copy of every producer, ordered by id.
func (s *State) All() []Producer {
	all := make([]Producer, 0, len(s.producers))
	for _, id := range s.idsWith(0) {
		all = append(all, *s.producers[id])
	}
	return all
}

// idsWith returns, in order, the ids of the producers with at least that many batches retained.
func (s *State) idsWith(batches int8) (ids []int64) {
	for id, p := range s.producers {
		if p.count >= batches {
			ids = append(ids, id)
		}
	}
	slices.Sort(ids)
	return ids
}
