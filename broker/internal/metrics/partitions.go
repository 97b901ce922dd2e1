package metrics

import (
	"github.com/klamm/klamm/broker/internal/monitor"
)

// series is a partition with its labels, which many families share.
type series struct {
	*monitor.Partition
	labels labels
}

func ledByPreferred(p *monitor.Partition) bool {
	return len(p.Replicas) > 0 && p.Leader == p.Replicas[0]
}

func writePartitions(p *page, topics []monitor.Topic, self int32, controller bool) {
	// Each partition is reported by its leader, or by the controller if it has none.
	var hosted, led, reported []series
	for _, topic := range topics {
		name := label("topic", topic.Name)
		for i := range topic.Partitions {
			state := &topic.Partitions[i]
			leads, offline := state.Local != nil && state.Leader == self, controller && state.Leaderless()
			if state.Local == nil && !offline {
				continue
			}
			s := series{state, partitionLabels(name, state.Index)}
			if state.Local != nil {
				hosted = append(hosted, s)
			}
			if leads {
				led = append(led, s)
			}
			if leads || offline {
				reported = append(reported, s)
			}
		}
	}
	each := func(among []series, name, help string, value func(series) int64) {
		p.gauge(name, help)
		for _, s := range among {
			p.int(s.labels, value(s))
		}
	}
	total := func(name, help string, value func(series) int64) {
		var sum int64
		for _, s := range led {
			sum += value(s)
		}
		p.gauge("kafka_server_replicamanager_"+name, help).int("", sum)
	}
	replicas := func(s series) int64 { return int64(len(s.Replicas)) }
	inSync := func(s series) int64 { return int64(s.Health().InSync()) }
	underReplicated := func(s series) int64 { return oneIf(s.Health().UnderReplicated()) }
	underMin := func(s series) int64 { return oneIf(s.Health().UnderMinISR()) }
	atMin := func(s series) int64 { return oneIf(s.Health().AtMinISR()) }

	p.gauge("kafka_server_replicamanager_partitioncount", "Replicas on this broker.").int("", int64(len(hosted)))
	total("leadercount", "Partitions that this broker leads.", func(series) int64 { return 1 })
	total("underreplicatedpartitions", "Partitions led here with a replica out of sync.", underReplicated)
	total("underminisrpartitioncount", "Partitions led here that refuse writes with acks=all.", underMin)
	total("atminisrpartitioncount", "Partitions led here that cannot spare an in-sync replica.", atMin)

	each(hosted, "kafka_log_log_size", "Bytes of this broker's replica.", func(s series) int64 { return s.Local.Log().Size() })
	each(hosted, "kafka_log_log_logendoffset", "The next offset of this broker's replica.", func(s series) int64 { return s.Local.Log().EndOffset() })
	each(led, "kafka_topic_partition_current_offset", "The high watermark.", func(s series) int64 { return s.Local.Log().HighWatermark() })
	each(led, "kafka_topic_partition_oldest_offset", "The first readable offset.", func(s series) int64 { return s.Local.Log().StartOffset() })
	each(led, "kafka_cluster_partition_laststableoffsetlag", "Offsets that open transactions keep from read_committed consumers.", func(s series) int64 {
		highWatermark, lastStable := s.Local.Log().Watermarks()
		return highWatermark - lastStable
	})
	each(reported, "kafka_cluster_partition_replicascount", "Replicas.", replicas)
	each(reported, "kafka_cluster_partition_atminisr", "1 if no in-sync replica can be spared.", atMin)
	each(reported, "kafka_cluster_partition_underminisr", "1 if writes with acks=all are refused.", underMin)
	each(reported, "kafka_topic_partition_replicas", "Replicas.", replicas)
	each(reported, "kafka_topic_partition_in_sync_replica", "In-sync replicas.", inSync)
	each(reported, "kafka_topic_partition_under_replicated_partition", "1 if a replica is out of sync.", underReplicated)
	each(reported, "kafka_topic_partition_leader", "The leader's id, or -1.", func(s series) int64 { return int64(s.Leader) })
	each(reported, "kafka_topic_partition_leader_is_preferred", "1 if the first replica leads.", func(s series) int64 { return oneIf(ledByPreferred(s.Partition)) })
}
