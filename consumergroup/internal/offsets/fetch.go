package offsets

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"time"

	"github.com/klamm/klamm/consumergroup/internal/reconcile"
	"github.com/klamm/klamm/coordinator"
	"github.com/klamm/klamm/coordinator/consumers"
)

var errNotAttached = fmt.Errorf("%w: the progress of the offset znodes is yet to be read", coordinator.ErrUnavailable)

// Fetch answers from the znodes, for the partitions listed in only by topic, or for
// all if only is nil. joined says that the group has members.
func (s *Store) Fetch(ctx context.Context, group string, only map[string][]int32, joined bool) (reconcile.Answers, error) {
	ctx, cancel := context.WithTimeout(ctx, s.options.Timeout)
	defer cancel()
	var read reconcile.Read
	var attached bool
	s.with(func(state *reconcile.State) { read, attached = state.BeginRead(group, only), state.Attached() })
	defer s.with(func(state *reconcile.State) { state.EndRead(read) })
	if !attached {
		return nil, errNotAttached
	}
	stored, err := s.options.Znodes.Offsets(ctx, group, only)
	if err != nil {
		return nil, err
	}
	answers := reconcile.FromZnodes(stored, time.Now())
	if query(s, func(state *reconcile.State) bool { return state.Differs(read, answers) }) {
		if err := s.lease.Verify(ctx); err != nil {
			if errors.Is(err, consumers.ErrRewound) {
				s.options.OnRewind()
			}
			return nil, err
		}
	}
	var writes Writes
	s.with(func(state *reconcile.State) { writes = state.Answer(read, answers, joined, s.deadline()) })
	for _, w := range writes {
		if w.Kind == reconcile.Mirror {
			s.options.Logger.Info().Str("group", group).Int("partitions", len(w.Changes)).Msg("taking over offsets that were changed in ZooKeeper")
		}
		// The znode's word stands even if the journal cannot be told just now.
		if err := Wait(ctx, w); err != nil && w.Kind != reconcile.Mirror {
			return nil, err
		}
	}
	return answers, nil
}

// noGroup names a group that nobody has, so that its tombstone changes nothing, for Kafka either.
var noGroup = "klamm.leader.check." + rand.Text()

// FetchOrRecall is Fetch, but answers from the journal while ZooKeeper is away. This broker may then have
// been replaced without hearing of it, so it first has a record replicated, which only a leader can.
func (s *Store) FetchOrRecall(ctx context.Context, group string, only map[string][]int32, joined bool) (answers reconcile.Answers, err error) {
	answers, err = s.Fetch(ctx, group, only, joined)
	if !errors.Is(err, coordinator.ErrUnavailable) || !s.options.Znodes.Away() {
		return answers, err
	}
	if err := s.StoreGroup(noGroup, nil).Wait(ctx); err != nil {
		return nil, err
	}
	s.with(func(state *reconcile.State) {
		read := state.BeginRead(group, only)
		defer state.EndRead(read)
		answers, err = state.AnswerFromJournal(read)
	})
	return answers, err
}
