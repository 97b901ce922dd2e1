package broker

import (
	"time"

	"github.com/klamm/klamm/broker/internal/settings"
	"github.com/klamm/klamm/broker/internal/throttle"
	"github.com/klamm/klamm/log"
)

const rackAwareSelector = "org.apache.kafka.common.replica.RackAwareReplicaSelector"

func (a *builder) fetchByRack() bool {
	class := a.settings.String(settings.ReplicaSelectorClass)
	if class != "" && class != rackAwareSelector {
		a.logger.Warn().Str("class", class).Msg("replica.selector.class has no effect unless it is " + rackAwareSelector)
	}
	return class == rackAwareSelector
}

// throttles are the two replication throttles.
type throttles struct{ leader, follower *throttle.Throttle }

func (a *builder) newThrottles() throttles {
	return throttles{
		throttle.New(func(id log.TopicPartition) bool {
			return a.live.Topic(id.Topic).LeaderThrottled.Has(id.Partition, a.id)
		}),
		throttle.New(func(id log.TopicPartition) bool {
			return a.live.Topic(id.Topic).FollowerThrottled.Has(id.Partition, a.id)
		}),
	}
}

func (t throttles) setRates(s *settings.Settings) {
	rate := func(key settings.Number) int64 {
		if !s.IsSet(key) {
			return throttle.Off
		}
		return s.Int64(key)
	}
	t.leader.SetRate(time.Now(), rate(settings.LeaderReplicationThrottledRate))
	t.follower.SetRate(time.Now(), rate(settings.FollowerReplicationThrottledRate))
}
