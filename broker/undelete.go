package broker

import (
	"context"
	"slices"
	"time"

	"github.com/klamm/klamm/broker/internal/api"
	"github.com/klamm/klamm/broker/internal/tocontroller"
	"github.com/klamm/klamm/broker/internal/undelete"
	"github.com/klamm/klamm/coordinator/feature"
)

func (a *builder) startUndelete(ctx context.Context, link tocontroller.Config, parts *api.Parts) (err error) {
	parts.Undelete, err = undelete.Start(ctx, undelete.Options{
		Link: link, ZooKeeper: a.zooKeeper, Member: a.member, Logs: a.logs, Replicas: parts.Replicas, Groups: parts.Groups,
		Configs: a.live, Topics: parts.Topics, Logger: a.logger,
	})
	if err == nil {
		a.undelete.Store(parts.Undelete)
		a.background(parts.Undelete.Run)
	}
	return err
}

// justUndeleted reports whether a topic's old records must stay for now.
func (a *builder) justUndeleted(topicID [16]byte) bool {
	service := a.undelete.Load()
	return service != nil && service.Holds(topicID)
}

// keepDeleted is how long a topic with those settings of its own can be brought back.
func (a *builder) keepDeleted(config map[string]string) time.Duration {
	topic, _ := a.live.Broker().Topic(config)
	return topic.KeepDeleted
}

// allReadMissedDeletions goes by the features, since one is on only while every broker, running
// or not, is a klamm that has it, and no klamm with features lacks undelete.
func (a *builder) allReadMissedDeletions() bool {
	service := a.undelete.Load() // The controller may run before the features are known, but not once this is set.
	return service != nil && slices.ContainsFunc(feature.All, a.features.Gate().On)
}
