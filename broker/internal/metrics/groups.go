package metrics

import (
	"github.com/klamm/klamm/broker/status"
)

func writeGroups(p *page, groups []status.Group) {
	names := make([]labels, len(groups))
	p.gauge("kafka_consumergroup_members", "Members of a group.")
	for i, g := range groups {
		names[i] = label("consumergroup", g.Name)
		p.int(names[i], int64(len(g.Members)))
	}
	for _, family := range []struct {
		name, help string
		value      func(status.Progress) int64
	}{
		{"kafka_consumergroup_current_offset", "The committed offset", func(at status.Progress) int64 { return at.Committed }},
		{"kafka_consumergroup_lag", "Offsets that the group has yet to read, up to the high watermark", func(at status.Progress) int64 { return at.Lag }},
	} {
		p.gauge(family.name, family.help+".")
		for i, g := range groups {
			for _, at := range g.Partitions {
				if value := family.value(at); value != status.Unknown {
					p.int(partitionLabels(names[i].and("topic", at.Topic), at.Index), value)
				}
			}
		}
		p.untyped(family.name+"_sum", family.help+", summed over a topic.")
		for i, g := range groups {
			sumByTopic(g.Partitions, family.value, func(topic string, sum int64) { p.int(names[i].and("topic", topic), sum) })
		}
	}
	var unknown int64
	p.gauge("kafka_consumergroup_lag_seconds", "The age of the oldest record of a topic that the group has yet to read.")
	for i, g := range groups {
		var age worst
		for j, at := range g.Partitions {
			age.add(at.LagSeconds, at.LagSeconds != status.Unknown)
			if j+1 == len(g.Partitions) || g.Partitions[j+1].Topic != at.Topic {
				age.write(p, names[i].and("topic", at.Topic))
				unknown, age = unknown+oneIf(age.unknown), worst{}
			}
		}
	}
	p.gauge("klamm_group_lag_seconds_unknown", "Pairs of group and topic whose lag in seconds is left out.").int("", unknown)
}

// sumByTopic skips a topic if any partition's value is unknown: too low a lag would silence an alert.
func sumByTopic(progress []status.Progress, value func(status.Progress) int64, report func(topic string, sum int64)) {
	sum, known := int64(0), true
	for i, at := range progress {
		sum, known = sum+value(at), known && value(at) != status.Unknown
		if i+1 < len(progress) && progress[i+1].Topic == at.Topic {
			continue
		}
		if known {
			report(at.Topic, sum)
		}
		sum, known = 0, true
	}
}
