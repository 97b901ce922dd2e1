package controller

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/klamm/klamm/coordinator/internal/plan"
	"github.com/klamm/klamm/coordinator/internal/session"
	"github.com/klamm/klamm/coordinator/internal/znode"
	"github.com/klamm/klamm/coordinator/rewind"
	"github.com/klamm/klamm/coordinator/sched"
)

// maxListedIDs keeps a list of topic ids within the 1 MB that ZooKeeper's own client reads.
const maxListedIDs = 35_000

// recordDeletions writes what undelete needs, before any replica hears of a deletion and before a topic's znodes
// go. A deletion goes on without a record that ZooKeeper will never take.
func (s store) recordDeletions(ctx context.Context, w plan.Writes, keepFor func(config map[string]string) time.Duration) error {
	ops := make([]*session.Op, len(w.Kept))
	err := session.Each(ctx, len(w.Kept), func(ctx context.Context, i int) (err error) {
		ops[i], err = s.translateKept(ctx, w.Kept[i], keepFor)
		if session.IsPermanent(err) {
			s.logger.Error().Err(err).Str("topic", w.Kept[i].Topic).Msg("a deleted topic cannot be kept for undelete")
			return nil
		}
		return err
	})
	if err == nil {
		err = s.writeBelow(ctx, znode.DeletedRoot, ops, "deleted topics cannot be kept for undelete")
	}
	byBroker := map[int32][]*session.Op{}
	for _, missed := range w.Missed {
		if err != nil {
			return err
		}
		path := missed.ID.Below(znode.MissedDeletionsPath(missed.Broker))
		if _, err = s.session.Stat(ctx, path); errors.Is(err, session.ErrNoNode) || session.IsPermanent(err) {
			byBroker[missed.Broker], err = append(byBroker[missed.Broker], new(session.Create(path, []byte(missed.Topic)))), nil
		}
	}
	for _, missed := range w.Missed {
		if ops := byBroker[missed.Broker]; err == nil && len(ops) > 0 {
			delete(byBroker, missed.Broker)
			err = s.writeBelow(ctx, znode.MissedDeletionsPath(missed.Broker), ops,
				fmt.Sprintf("broker %d will not learn of deletions that it has missed; remove the logs that klamm preflight names there", missed.Broker))
		}
	}
	return err
}

// translateKept returns nil if the topic is not to be kept, or if an earlier controller has recorded this deletion.
func (s store) translateKept(ctx context.Context, kept plan.KeptTopic, keepFor func(map[string]string) time.Duration) (*session.Op, error) {
	path := kept.ID.Below(znode.DeletedRoot)
	nodes, err := s.session.GetAll(ctx, []string{path, znode.ConfigPath("topics", kept.Topic), znode.DeletionPath(kept.Topic)})
	if err != nil {
		return nil, err
	}
	record, config, request := nodes[0], nodes[1], nodes[2]
	if record.Exists && record.Stat.Mzxid > request.Stat.Czxid || bytes.Equal(request.Data, kept.ID.PurgeMark()) {
		return nil, nil
	}
	if config.Exists {
		var malformed error
		if kept.Config, malformed = znode.DecodeConfig(config.Data); malformed != nil {
			kept.Config = rewind.KeepAllConfig(kept.Topic)
		}
	}
	now, duration := sched.Now(ctx), keepFor(kept.Config)
	if duration <= 0 {
		return nil, nil
	}
	kept.DeletedAt, kept.KeptUntil = now.UnixMilli(), now.Add(duration).UnixMilli()
	data := kept.Encode()
	if len(data) > znode.MaxTopicBytes {
		s.logger.Error().Str("topic", kept.Topic).Int("bytes", len(data)).Msg("a deleted topic has too many partitions to be kept for undelete")
		return nil, nil
	}
	return new(session.Put(path, data, record)), nil
}

// writeBelow writes the children of parent that are not nil. If ZooKeeper refuses or has no room, it only logs the consequence.
func (s store) writeBelow(ctx context.Context, parent string, ops []*session.Op, consequence string) error {
	var groups [][]session.Op
	for _, op := range ops {
		if op != nil {
			groups = append(groups, []session.Op{*op})
		}
	}
	if len(groups) == 0 {
		return nil
	}
	stat, err := s.session.Stat(ctx, parent)
	if errors.Is(err, session.ErrNoNode) {
		err = s.session.EnsurePaths(ctx, parent)
	}
	if room := max(maxListedIDs-int(stat.NumChildren), 0); len(groups) > room {
		s.logger.Error().Str("path", parent).Int("left_out", len(groups)-room).Msg("a list in ZooKeeper is full, so " + consequence)
		groups = groups[:room]
	}
	if err == nil {
		err = s.write(ctx, groups)
	}
	if isPermanent(err) {
		s.logger.Error().Err(err).Msg("ZooKeeper refuses a write, so " + consequence)
		return nil
	}
	return err
}
