package deleted

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"time"

	"github.com/klamm/klamm/coordinator"
	"github.com/klamm/klamm/coordinator/internal/session"
	"github.com/klamm/klamm/coordinator/internal/znode"
)

// ErrGone means that a deleted topic's record has been removed.
var ErrGone = errors.New("it has just been purged or brought back")

// Attempt is one attempt to bring a topic back: Begin, and then Finish or Abandon.
//
// Begin writes the topic's config and an Undeleted, and raises the version of the record. Finish checks all
// three. So it fails if the attempt was abandoned, if another has begun, if the topic was purged, or if a
// topic of that name was created meanwhile, even one that is gone again.
type Attempt struct {
	Undeleted
	// ID is the new topic's.
	ID ID
	// MarkerEpoch is a leader epoch for what this attempt appends to the logs. No leader and no other attempt has had it.
	MarkerEpoch int32

	from                         Topic
	recordVersion, configVersion int32
}

// Partition is where a partition comes back.
type Partition struct {
	// Replicas is in order of preference. The first of ISR leads.
	Replicas, ISR []int32
	// Unclean lets followers drop committed records that the leader lacks.
	Unclean bool
}

// Progress returns how many partitions an earlier attempt has brought back under that name before it
// was interrupted, which is usually none. It fails if the name is not free for the rest.
func (s *Store) Progress(ctx context.Context, from Topic, name string) (partitions int, err error) {
	err = s.client.Retry(ctx, func(zk *session.Session) error {
		begun, err := interrupted(ctx, zk, from, name)
		partitions = len(begun.Partitions)
		return err
	})
	return partitions, err
}

func interrupted(ctx context.Context, zk *session.Session, from Topic, name string) (begun znode.Topic, _ error) {
	if err := zk.Sync(ctx); err != nil {
		return begun, err
	}
	nodes, err := zk.GetAll(ctx, []string{znode.TopicPath(name), znode.DeletionPath(name)})
	switch {
	case err != nil:
		return begun, err
	case nodes[1].Exists:
		return begun, coordinator.ErrTopicDeleting
	case !nodes[0].Exists:
		return begun, nil
	}
	existing, _ := znode.DecodeTopic(nodes[0].Data)
	attempt, err := zk.Get(ctx, ID(existing.ID).Below(znode.UndeletedRoot))
	if err != nil && !errors.Is(err, session.ErrNoNode) {
		return begun, err
	}
	if content, _ := znode.DecodeUndeleted(attempt.Data); content.From != from.ID || len(existing.Partitions) >= len(from.Replicas) {
		return begun, coordinator.ErrTopicExists
	}
	return existing, nil
}

// Begin starts an attempt, or goes on with one that was interrupted.
func (s *Store) Begin(ctx context.Context, from Topic, name string, heldUntil time.Time) (*Attempt, error) {
	id, err := znode.NewID(rand.Reader)
	if err != nil {
		return nil, err
	}
	a := &Attempt{ID: id, from: from, Undeleted: Undeleted{Topic: name, From: from.ID, HeldUntil: heldUntil.UnixMilli(), RetentionMs: from.Config["retention.ms"]}}
	return a, s.client.Retry(ctx, func(zk *session.Session) error { return a.begin(ctx, zk) })
}

func (a *Attempt) begin(ctx context.Context, zk *session.Session) error {
	if err := zk.EnsurePaths(ctx, znode.UndeletedRoot); err != nil {
		return err
	}
	// The config is read before the topic, since a creation writes both.
	nodes, err := zk.GetAll(ctx, []string{a.recordPath(), a.configPath(), a.path()})
	if err != nil {
		return err
	}
	record, config, own := nodes[0], nodes[1], nodes[2]
	begun, err := interrupted(ctx, zk, a.from, a.Topic)
	switch {
	case err != nil:
		return err
	case !record.Exists:
		return ErrGone
	}
	a.recordVersion = record.Stat.Version + 1
	a.MarkerEpoch = a.from.LeaderEpoch + a.recordVersion
	ops := []session.Op{session.Set(a.recordPath(), record.Data, record.Stat.Version)}
	switch {
	case len(begun.Partitions) > 0:
		a.ID = begun.ID
	case own.Exists: // the reply to an earlier try was lost
		a.configVersion = config.Stat.Version
	default:
		release, err := zk.Reserve(ctx, znode.UndeletedRoot, a.ID.String())
		if err != nil {
			return err
		}
		defer release()
		a.configVersion = 0
		if config.Exists {
			a.configVersion = config.Stat.Version + 1
		}
		// A record and a config can each be as large as a request.
		if _, err := zk.Multi(ctx, ops...); err != nil {
			return err
		}
		ops = []session.Op{session.Put(a.configPath(), znode.EncodeConfig(a.from.Config), config), session.Create(a.path(), a.Encode())}
	}
	_, err = zk.Multi(ctx, ops...)
	return err
}

func (a *Attempt) path() string       { return a.ID.Below(znode.UndeletedRoot) }
func (a *Attempt) recordPath() string { return a.From.Below(znode.DeletedRoot) }
func (a *Attempt) configPath() string { return znode.ConfigPath("topics", a.Topic) }

// Finish creates the topic, and removes the record unless keepRecord is set. A topic of more than some
// thousand partitions takes several writes, and grows with each.
func (s *Store) Finish(ctx context.Context, a *Attempt, partitions []Partition, keepRecord bool) error {
	return s.client.Retry(ctx, func(zk *session.Session) error {
		release, err := zk.Reserve(ctx, znode.TopicsPath, a.Topic)
		if err != nil {
			return err
		}
		defer release()
		for {
			ops, err := a.nextWrite(ctx, zk, partitions, keepRecord)
			if err != nil || len(ops) == 0 {
				return err
			}
			if _, err := zk.Multi(ctx, ops...); session.IsConflict(err) {
				return fmt.Errorf("a topic of that name was created meanwhile, or the deleted one was purged: %w", err)
			} else if err != nil {
				return err
			}
		}
	})
}

// nextWrite returns no operations once the topic has all its partitions.
func (a *Attempt) nextWrite(ctx context.Context, zk *session.Session, partitions []Partition, keepRecord bool) ([]session.Op, error) {
	if err := zk.Sync(ctx); err != nil {
		return nil, err
	}
	node, err := zk.Get(ctx, znode.TopicPath(a.Topic))
	if err != nil && !errors.Is(err, session.ErrNoNode) {
		return nil, err
	}
	topic, ops := znode.Topic{ID: a.ID}, []session.Op{session.Check(a.recordPath(), a.recordVersion)}
	if !node.Exists {
		ops = append(ops, session.Check(a.configPath(), a.configVersion), session.Set(a.path(), a.Encode(), 0), session.Create(znode.PartitionsPath(a.Topic), nil))
	} else if topic, _ = znode.DecodeTopic(node.Data); topic.ID != a.ID {
		return nil, coordinator.ErrTopicExists
	}
	if len(topic.Partitions) >= len(partitions) {
		return nil, nil
	}
	room := min(session.BatchBytes, znode.MaxTopicBytes-len(node.Data))
	for first := true; len(topic.Partitions) < len(partitions) && (first || room > 0); first = false {
		index := int32(len(topic.Partitions))
		p := partitions[index]
		state := znode.State{Leader: p.ISR[0], ISR: p.ISR, LeaderEpoch: a.MarkerEpoch + 1, ControllerEpoch: a.from.ControllerEpoch}
		if p.Unclean {
			state.UncleanEpoch = state.LeaderEpoch
		}
		assignment := znode.Assignment{Replicas: p.Replicas}
		parent, child := session.Create(znode.PartitionPath(a.Topic, index), nil), session.Create(znode.StatePath(a.Topic, index), state.Encode())
		topic.Partitions, ops = append(topic.Partitions, assignment), append(ops, parent, child)
		room -= zk.Size(parent) + zk.Size(child) + assignment.EncodedBytes(index)
	}
	if len(topic.Partitions) == len(partitions) && !keepRecord {
		ops = append(ops, session.Delete(a.recordPath(), a.recordVersion))
	}
	return append([]session.Op{session.Put(znode.TopicPath(a.Topic), topic.Encode(), node)}, ops...), nil
}

// Abandon ends an attempt so that it can never finish. It returns false if the attempt has made its topic.
func (s *Store) Abandon(ctx context.Context, id ID, topic string) (abandoned bool, err error) {
	path, configPath := id.Below(znode.UndeletedRoot), znode.ConfigPath("topics", topic)
	err = s.client.Retry(ctx, func(zk *session.Session) error {
		for {
			if err := zk.Sync(ctx); err != nil {
				return err
			}
			nodes, err := zk.GetAll(ctx, []string{path, configPath})
			if err != nil {
				return err
			}
			attempt, config := nodes[0], nodes[1]
			abandoned = attempt.Stat.Version == 0
			if !attempt.Exists || !abandoned {
				return nil
			}
			ops := []session.Op{session.Delete(path, 0)}
			if config.Exists && config.Stat.Mzxid == attempt.Stat.Czxid { // no new topic has taken it over
				ops = append(ops, session.Delete(configPath, config.Stat.Version))
			}
			if _, err := zk.Multi(ctx, ops...); !session.IsConflict(err) {
				return err
			}
		}
	})
	return abandoned && err == nil, err
}
