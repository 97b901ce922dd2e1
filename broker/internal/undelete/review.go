package undelete

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/klamm/klamm/coordinator"
	"github.com/klamm/klamm/coordinator/deleted"
	"github.com/klamm/klamm/log"
)

// review brings this broker's replicas of deleted topics in line with ZooKeeper.
func (s *Service) review(ctx context.Context) (deleted.Lists, error) {
	s.replicasMu.Lock()
	defer s.replicasMu.Unlock()
	return s.reviewLocked(ctx)
}

func (s *Service) reviewLocked(ctx context.Context) (deleted.Lists, error) {
	// A record is written before its replicas are kept. So only those that were kept before the
	// lists are read can be judged by them.
	keptBefore := s.Logs.Kept()
	lists, err := s.store.Lists(ctx)
	if err == nil {
		err = s.readAttempts(ctx, lists.Undeleted)
	}
	if err != nil {
		return lists, err
	}
	err = s.deleteMissed(ctx, lists.Missed)
	if !s.Member.TrustsZooKeeper() {
		return lists, errors.Join(err, errUntrusted)
	}
	err = errors.Join(err, s.unrestoreAbandoned(ctx, lists.Undeleted))
	justKept := slices.DeleteFunc(s.Logs.Kept(), func(k log.Kept) bool { return !lists.Missed[k.TopicID] })
	return lists, errors.Join(err, s.eraseUnrecorded(ctx, slices.Concat(keptBefore, justKept), lists.Deleted))
}

// eraseUnrecorded erases those of the replicas whose topic has no record. If the topic itself exists, ZooKeeper has
// forgotten the deletion. Nobody has purged such replicas, and they may be the only copy, so they stay for their time.
func (s *Service) eraseUnrecorded(ctx context.Context, replicas []log.Kept, recorded map[deleted.ID]bool) error {
	unwanted := map[deleted.ID]bool{}
	for _, k := range replicas {
		if _, judged := unwanted[k.TopicID]; judged || recorded[k.TopicID] {
			continue
		}
		topic, err := s.topicOf(ctx, k.Topic, k.TopicID)
		if err != nil {
			return err
		}
		unwanted[k.TopicID] = topic.ID != k.TopicID || topic.Deleting
	}
	return s.Logs.Erase("its topic was purged, or has come back without it", func(k log.Kept) bool { return unwanted[k.TopicID] })
}

func (s *Service) readAttempts(ctx context.Context, listed map[deleted.ID]bool) error {
	known := *s.attempts.Load()
	attempts, _, err := s.store.Undeletions(ctx, notIn(known, listed)...)
	if err != nil {
		return err
	}
	for id, a := range known {
		if listed[id] {
			attempts[id] = a
		}
	}
	s.attempts.Store(&attempts)
	return nil
}

// notIn returns the listed ids that a cache lacks.
func notIn[V any](cache map[deleted.ID]V, listed map[deleted.ID]bool) (ids []deleted.ID) {
	for id := range listed {
		if _, cached := cache[id]; !cached {
			ids = append(ids, id)
		}
	}
	return ids
}

// logsByTopic returns the logs that match, by topic id.
func (s *Service) logsByTopic(match func(*log.Log) bool) map[deleted.ID][]*log.Log {
	logs := map[deleted.ID][]*log.Log{}
	for _, l := range s.Logs.Logs() {
		if match(l) {
			logs[l.TopicID()] = append(logs[l.TopicID()], l)
		}
	}
	return logs
}

// topicOf reads the topic with that name and id. It is zero if the name is free, or another topic's.
func (s *Service) topicOf(ctx context.Context, name string, id deleted.ID) (coordinator.Topic, error) {
	topic, err := s.ZooKeeper.Topic(ctx, name)
	if errors.Is(err, coordinator.ErrNoTopic) || err == nil && topic.ID != id {
		return coordinator.Topic{}, nil
	}
	return topic, err
}

func (s *Service) deleteMissed(ctx context.Context, missed map[deleted.ID]bool) error {
	if len(missed) == 0 {
		return nil
	}
	logs := s.logsByTopic(func(l *log.Log) bool { return missed[l.TopicID()] })
	var done []deleted.ID
	var errs []error
	for id := range missed {
		err := s.deleteLogs(ctx, id, logs[id])
		if errs = append(errs, err); err == nil && !s.Logs.HasOfflineDir() { // such a dir may hold more
			done = append(done, id)
		}
	}
	return errors.Join(append(errs, s.store.ForgetMissed(ctx, done...))...)
}

func (s *Service) deleteLogs(ctx context.Context, id deleted.ID, logs []*log.Log) error {
	if len(logs) == 0 {
		return nil
	}
	// A recovery from a rewind can bring a deleted topic back.
	if topic, err := s.topicOf(ctx, logs[0].TopicPartition().Topic, id); err != nil || topic.ID == id && !topic.Deleting {
		return err
	}
	records, err := s.store.Topics(ctx, id)
	if err != nil {
		return err
	}
	var keepFor time.Duration
	if len(records) > 0 {
		keepFor = max(time.Until(time.UnixMilli(records[0].KeptUntil)), 0)
	}
	for _, l := range logs {
		err = errors.Join(err, s.Replicas.DeleteMissed(l, keepFor))
	}
	return err
}

// unrestoreAbandoned keeps again the logs that were restored for an attempt that is over, and that no topic has taken.
func (s *Service) unrestoreAbandoned(ctx context.Context, attempts map[deleted.ID]bool) (err error) {
	for id, logs := range s.logsByTopic(func(l *log.Log) bool { return l.RestoredFrom() != nil && !attempts[l.TopicID()] }) {
		topic, readErr := s.topicOf(ctx, logs[0].TopicPartition().Topic, id)
		err = errors.Join(err, readErr)
		for _, l := range logs {
			// A replica that a reassignment was adding at the deletion is restored, but not assigned.
			index := int(l.TopicPartition().Partition)
			if readErr == nil && (index >= len(topic.Assignment) || !slices.Contains(topic.Assignment[index], s.Link.BrokerID)) {
				err = errors.Join(err, s.Replicas.Unrestore(l))
			}
		}
	}
	return err
}
