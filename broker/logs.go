package broker

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/klamm/klamm/broker/internal/heal"
	"github.com/klamm/klamm/broker/internal/incident"
	"github.com/klamm/klamm/broker/internal/lastseen"
	"github.com/klamm/klamm/broker/internal/reachedepoch"
	"github.com/klamm/klamm/broker/internal/settings"
	"github.com/klamm/klamm/coordinator/interbroker"
	"github.com/klamm/klamm/log"
)

func (a *builder) openLogs(context.Context) (err error) {
	s, dirs := a.live.Broker(), a.settings.LogDirs()
	a.dirFailures = make(chan []log.TopicPartition, len(dirs))
	a.healerWakeups, a.stalls = heal.NewWakeups(), make(chan struct{}, 1)
	var failed atomic.Int32
	a.logs, err = log.Open(log.Options{
		Dirs: dirs, ClusterID: a.clusterID, BrokerID: a.id, Logger: a.logger, MayDiscard: a.mayDiscard, OnDamage: a.healerWakeups.Damage,
		ScrubInterval:                   s.Duration(settings.ScrubInterval),
		ScrubBytesPerSecond:             float64(s.Int64(settings.ScrubMaxBytesPerSecond)),
		ConfigFor:                       func(topic string) *log.Config { return &a.live.Topic(topic).Log },
		RetentionCheckInterval:          s.Duration(settings.LogRetentionCheckInterval),
		RecoveryCheckpointInterval:      s.Duration(settings.LogFlushOffsetCheckpointInterval),
		HighWatermarkCheckpointInterval: s.Duration(settings.ReplicaHighWatermarkCheckpointInterval),
		ProducerIDExpiration:            s.Duration(settings.ProducerIDExpiration),
		CleanerEnabled:                  s.Bool(settings.LogCleanerEnable),
		Cleaner:                         cleanerConfig(s),
		AllReplicasInSync: func(tp log.TopicPartition) bool {
			p := a.metadata.Image().Partition(tp.Topic, tp.Partition)
			if p == nil || len(p.ISR) != len(p.Replicas) {
				return false
			}
			l := a.logs.Get(tp)
			return l != nil && !a.justUndeleted(l.TopicID()) // its consumers have yet to see the tombstones
		},
		SuspendsExpiry: a.justUndeleted,
		NestStrays:     func() bool { return !a.zooKeeper.Protocol().Has(interbroker.StrayFolders) },
		StallTimeout:   s.Duration(settings.DiskStallTimeout),
		OnStall: func() {
			select {
			case a.stalls <- struct{}{}:
			default:
			}
		},
		OnDirFailure: func(dir string, offline []log.TopicPartition, cause error) {
			a.dirFailures <- offline
			if int(failed.Add(1)) == len(dirs) {
				a.fail(fmt.Errorf("the last log dir, %s, has failed: %w", dir, cause))
			}
		},
	})
	if err == nil {
		a.closers = append(a.closers, a.logs.Close)
		a.lastSeen = lastseen.Open(a.logs, a.logger)
		a.onClose(a.lastSeen.Sync)
		a.reachedEpochs, a.incidents = reachedepoch.Open(a.logs, a.logger), incident.Open(a.logs, time.Now, a.logger)
		a.onClose(a.reachedEpochs.Flush)
		a.live.OnBrokerChange(func(s *settings.Settings) {
			a.logs.SetCleanerConfig(cleanerConfig(s))
			a.logs.SetProducerIDExpiration(s.Duration(settings.ProducerIDExpiration))
		})
	}
	return err
}

func cleanerConfig(s *settings.Settings) log.CleanerConfig {
	return log.CleanerConfig{
		Backoff:        s.Duration(settings.LogCleanerBackoff),
		BufferBytes:    s.Int64(settings.LogCleanerDedupeBufferSize),
		BytesPerSecond: s.Float(settings.LogCleanerIOMaxBytesPerSecond),
	}
}
