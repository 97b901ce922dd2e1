package undelete

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/klamm/klamm/consumergroup"
	"github.com/klamm/klamm/coordinator/deleted"
)

// The records that ZooKeeper holds at most. Beyond either bound the oldest go.
const (
	maxRecords     = 20_000
	maxRecordBytes = 32 << 20
)

// cleanUpIfController leaves the work to an order that is under way.
func (s *Service) cleanUpIfController(ctx context.Context) error {
	select {
	case s.ordering <- struct{}{}:
		defer func() { <-s.ordering }()
	default:
		return nil
	}
	if !s.Member.IsController() {
		s.records = nil
		return nil
	}
	_, err := s.cleanUp(ctx)
	return err
}

// cleanUp removes the znodes that have had their time, and returns the records that are left, newest first.
// The caller holds ordering, so an unfinished attempt is nobody's, or a deposed controller's.
func (s *Service) cleanUp(ctx context.Context) ([]deleted.Topic, error) {
	if !s.Member.TrustsZooKeeper() {
		return nil, errUntrusted
	}
	lists, err := s.store.Lists(ctx)
	if err != nil {
		return nil, err
	}
	if err := s.cleanUpAttempts(ctx, slices.Collect(maps.Keys(lists.Undeleted))); err != nil {
		return nil, err
	}
	added, err := s.store.Topics(ctx, notIn(s.records, lists.Deleted)...)
	if err != nil {
		return nil, err
	}
	all := slices.DeleteFunc(slices.AppendSeq(added, maps.Values(s.records)), func(t deleted.Topic) bool { return !lists.Deleted[t.ID] })
	image := s.Link.Metadata.Image()
	left, over := sift(all, time.Now())
	s.records = map[deleted.ID]deleted.Topic{}
	for _, t := range left {
		// A topic that a rewind has brought back gets a new record when it is deleted again.
		if image.TopicByID(t.ID) == nil {
			s.records[t.ID] = t
		}
	}
	return left, s.store.Forget(ctx, over...)
}

// sift sorts records, newest first, and parts those to keep from those that have expired or exceed the bounds.
func sift(all []deleted.Topic, now time.Time) (left []deleted.Topic, over []deleted.ID) {
	slices.SortFunc(all, func(a, b deleted.Topic) int {
		return cmp.Or(cmp.Compare(b.DeletedAt, a.DeletedAt), cmp.Compare(a.Topic, b.Topic))
	})
	bytes := 0
	for _, t := range all {
		if t.KeptUntil <= now.UnixMilli() || len(left) == maxRecords || bytes+t.Bytes > maxRecordBytes {
			over = append(over, t.ID)
		} else {
			left, bytes = append(left, t), bytes+t.Bytes
		}
	}
	return left, over
}

func (s *Service) cleanUpAttempts(ctx context.Context, ids []deleted.ID) error {
	attempts, unfinished, err := s.store.Undeletions(ctx, ids...)
	if err != nil {
		return err
	}
	for _, id := range unfinished {
		_, abandonErr := s.abandon(ctx, id, attempts[id])
		err = errors.Join(err, abandonErr)
		delete(attempts, id)
	}
	maps.DeleteFunc(attempts, func(_ deleted.ID, a deleted.Undeleted) bool { return time.Now().UnixMilli() < a.HeldUntil })
	return errors.Join(err, s.store.ForgetUndeleted(ctx, slices.Collect(maps.Keys(attempts))...))
}

// abandon ends an attempt, and takes back the offsets that it has committed, since another topic may get the
// name. Each broker keeps its restored replicas again by itself.
func (s *Service) abandon(ctx context.Context, id deleted.ID, a deleted.Undeleted) (abandoned bool, err error) {
	if abandoned, err = s.store.Abandon(ctx, id, a.Topic); abandoned {
		s.Logger.Warn().Str("topic", a.Topic).Msg("gave up an attempt to undelete a topic; it stays deleted")
		s.askAll(ctx, Step{Kind: restoreOffsets, From: a.From, Topic: a.Topic, Offsets: consumergroup.WithdrawNoted})
	}
	return abandoned, err
}
