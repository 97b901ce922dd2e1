package broker

import (
	"github.com/klamm/klamm/broker/internal/replica"
	"github.com/klamm/klamm/broker/internal/settings"
	"github.com/klamm/klamm/consumergroup"
	"github.com/klamm/klamm/log"
)

func (a *builder) coordinateGroups(replicas *replica.Manager) *consumergroup.Coordinator {
	s := a.settings
	upgrade, downgrade := s.ConsumerMigration()
	groups := consumergroup.New(consumergroup.Options{
		BrokerID: a.id, Topics: a.metadata, ZooKeeper: a.zooKeeper, Features: a.features.Gate(), Logger: a.logger,
		Consumers: &consumerEnv{settings: s, assignors: s.ConsumerAssignors(), configs: a.groupConfigs, metadata: a.metadata, acls: a.acls},
		Journal:   replica.Journal{Topic: consumergroup.OffsetsTopic, Replicas: replicas},
		Config: consumergroup.Config{
			MinSessionTimeout:      s.Duration(settings.GroupMinSessionTimeout),
			MaxSessionTimeout:      s.Duration(settings.GroupMaxSessionTimeout),
			InitialRebalanceDelay:  s.Duration(settings.GroupInitialRebalanceDelay),
			OffsetsRetention:       s.Duration(settings.OffsetsRetentionMinutes),
			RetentionCheckInterval: s.Duration(settings.OffsetsRetentionCheckInterval),
			CommitTimeout:          s.Duration(settings.OffsetsCommitTimeout),
			MaxGroupSize:           s.Int(settings.GroupMaxSize),
			MaxMetadataBytes:       s.Int(settings.OffsetMetadataMaxBytes),
			Migration:              consumergroup.Migration{Upgrade: upgrade, Downgrade: downgrade},
		},
	})
	a.onClose(groups.Close)
	replicas.Observe(groupObserver{groups})
	return groups
}

// groupObserver makes the leader of each journal partition the coordinator of its groups.
type groupObserver struct {
	groups *consumergroup.Coordinator
}

func (o groupObserver) Elected(id log.TopicPartition, leaderEpoch, partitionEpoch int32) {
	if id.Topic == consumergroup.OffsetsTopic {
		o.groups.OnElection(id.Partition, leaderEpoch, partitionEpoch)
	}
}

func (o groupObserver) Resigned(id log.TopicPartition) {
	if id.Topic == consumergroup.OffsetsTopic {
		o.groups.OnResignation(id.Partition)
	}
}

func (o groupObserver) Deleted(ids []log.TopicPartition) { o.groups.PartitionsDeleted(ids) }
