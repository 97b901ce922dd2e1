package metrics

import (
	"maps"
	"slices"
	"strconv"

	"github.com/klamm/klamm/broker/internal/isr"
	"github.com/klamm/klamm/broker/internal/monitor"
	"github.com/klamm/klamm/broker/internal/partition"
)

func writeReplicationEvents(p *page, events *partition.Events) {
	const prefix = "kafka_server_replicamanager_"
	p.counter(prefix+"isrshrinks_total", "Times that the ISR of a partition led here lost a replica.").int("", events.ISRShrinks.Load())
	p.counter(prefix+"isrexpands_total", "Times that it gained one.").int("", events.ISRExpands.Load())
	p.counter(prefix+"failedisrupdates_total", "Changes to an ISR that the controller refused.").int("", events.FailedISRUpdates.Load())
	p.untyped("kafka_controller_controllerstats_leaderelectionrateandtimems_count", "Times that a replica here took over as leader.").int("", events.Elections.Load())
}

// worst is the greatest of some figures, or unknown if any is.
type worst struct {
	value   float64
	unknown bool
}

func (w *worst) add(value float64, known bool) {
	w.value, w.unknown = max(w.value, value), w.unknown || !known
}

func (w *worst) write(p *page, l labels) {
	if !w.unknown {
		p.real("", l, w.value)
	}
}

// writeReplicaLag gives the follower's view, as Kafka does, and the leader's, which also shows a follower that has stopped.
func writeReplicaLag(p *page, topics []monitor.Topic, self int32) {
	type lags struct{ offsets, seconds worst }
	byFollower := map[int32]*lags{}
	var own worst
	for _, topic := range topics {
		for _, state := range topic.Partitions {
			if state.Local == nil || state.Leaderless() {
				continue
			}
			if state.Leader != self {
				behind, known := state.Local.BehindLeader()
				own.add(float64(behind), known && (behind > 0 || slices.Contains(state.ISR, self)))
				continue
			}
			for _, lag := range state.Local.FollowerLags() {
				if byFollower[lag.Replica] == nil {
					byFollower[lag.Replica] = new(lags)
				}
				byFollower[lag.Replica].offsets.add(float64(lag.Offsets), lag.Offsets != isr.Unknown)
				byFollower[lag.Replica].seconds.add(lag.Time.Seconds(), lag.Time != isr.Unknown)
			}
		}
	}
	p.gauge("kafka_server_replicafetchermanager_maxlag", "The most offsets by which a replica here trailed its leader at its last fetch.")
	own.write(p, "")
	followers := slices.Sorted(maps.Keys(byFollower))
	p.gauge("klamm_replica_lag_offsets", "The most offsets by which a follower trails a partition led here.")
	for _, id := range followers {
		byFollower[id].offsets.write(p, label("follower", strconv.Itoa(int(id))))
	}
	p.gauge("klamm_replica_lag_seconds", "The longest time since a follower had all of a partition led here.")
	for _, id := range followers {
		byFollower[id].seconds.write(p, label("follower", strconv.Itoa(int(id))))
	}
}
