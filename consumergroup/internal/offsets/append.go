package offsets

import (
	"context"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm/klamm/consumergroup/internal/reconcile"
	"github.com/klamm/klamm/coordinator/consumers"
)

// appendQueued moves the queue into the journal, a round at a time, until it is empty.
func (s *Store) appendQueued() {
	for {
		var writes []*reconcile.Write
		s.update(func(state *reconcile.State) {
			if s.life.Err() == nil {
				writes = state.NextAppend(time.Now())
			}
			s.appending = len(writes) > 0
		})
		if len(writes) == 0 {
			return
		}
		last := int64(-1)
		for len(writes) > 0 {
			n := batchLength(writes)
			last, writes = max(last, s.appendTogether(writes[:n])), writes[n:]
		}
		if last < 0 || s.awaitReplicated(last) {
			s.update((*reconcile.State).Replicated)
		}
	}
}

// batchLength returns how many of the first writes fit in one record batch, at least one.
func batchLength(writes []*reconcile.Write) int {
	n := 0
	for bytes := 0; n < len(writes); n++ {
		w := writes[n]
		bytes += w.Bytes()
		if w.Kind > reconcile.Cleanup || bytes > reconcile.MaxBatchBytes {
			break
		}
	}
	return max(n, 1)
}

// appendTogether appends the writes as one batch, and returns the last offset appended, or -1. If the
// batch is rejected it tries each write separately.
func (s *Store) appendTogether(writes []*reconcile.Write) int64 {
	last, err := s.append(writes)
	if err == nil {
		return last
	}
	if len(writes) > 1 {
		last = -1
		for i := range writes {
			last = max(last, s.appendTogether(writes[i:i+1]))
		}
		return last
	}
	for attempt := 0; writes[0].Kind == reconcile.Cleanup && kerr.IsRetriable(err) && s.pause(attempt); attempt++ {
		if last, err = s.append(writes); err == nil {
			return last
		}
	}
	s.update(func(state *reconcile.State) { state.Dropped(writes[0], err) })
	return -1
}

func (s *Store) currentEpoch() int32 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.epoch
}

func (s *Store) append(writes []*reconcile.Write) (int64, error) {
	d, epoch := newRecordBuffer(writes), s.currentEpoch()
	defer d.release()
	last, err := s.options.Journal.Append(s.options.Term.Partition, epoch, d.records)
	if err != nil {
		return -1, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	offset := last
	for _, w := range slices.Backward(writes) {
		s.state.Appended(w, consumers.Position{LeaderEpoch: epoch, Offset: offset})
		offset -= int64(len(w.Changes)) // a write of one Record is appended alone
	}
	return last, nil
}

// awaitReplicated gives up only when the Store closes. The records are in the
// log either way, and a replay would apply them.
func (s *Store) awaitReplicated(last int64) bool {
	for attempt := 0; ; attempt++ {
		ctx, cancel := context.WithTimeout(s.life, s.options.Timeout)
		err := s.options.Journal.AwaitReplicated(ctx, s.options.Term.Partition, s.currentEpoch(), last)
		cancel()
		if err == nil {
			return true
		}
		if s.life.Err() == nil {
			s.update(func(state *reconcile.State) { state.NotReplicated(err) })
		}
		if !s.pause(attempt) {
			return false
		}
	}
}
