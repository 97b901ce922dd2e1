package preflight

import (
	"slices"

	"github.com/klamm/klamm/broker/internal/settings"
	"github.com/klamm/klamm/coordinator"
	"github.com/klamm/klamm/log"
)

// CheckDirs checks the log dirs, and determines the broker's id.
func (r *Report) CheckDirs(s *settings.Settings) (dirs []log.InspectedDir) {
	r.BrokerID = int32(s.Int(settings.BrokerID))
	homes := map[log.TopicPartition]string{}
	for _, path := range s.LogDirs() {
		d := log.Inspect(path)
		dirs, r.Replicas = append(dirs, d), r.Replicas+len(d.Replicas)
		if d.Used && r.BrokerID < 0 {
			r.BrokerID = d.BrokerID
		}
		switch {
		case d.Refusal != nil:
			r.Block(LogDirs, "%v", d.Refusal)
		case d.Used && d.BrokerID != r.BrokerID:
			r.Block(LogDirs, "log dir %s belongs to broker %d, but this is broker %d: correct broker.id or log.dirs", path, d.BrokerID, r.BrokerID)
		case !d.Used && d.Failure == nil:
			r.Note(LogDirs, "%s has not been used by a broker, and starts empty", path)
		}
		var twins []string
		for _, tp := range d.Replicas {
			if other := homes[tp]; other != "" {
				twins = append(twins, tp.String()+" (also in "+other+")")
			}
			homes[tp] = path
		}
		if len(twins) > 0 {
			r.Block(LogDirs, "%s holds %s: remove the stale copy", path, some(twins))
		}
		if foreign := slices.DeleteFunc(slices.Clone(d.Foreign), func(name string) bool { return name == "remote-log-index-cache" }); len(foreign) > 0 {
			r.Note(LogDirs, "%s holds folders that klamm skips, but that stop Kafka from starting: %s", path, some(foreign))
		}
	}
	add := r.Block
	if slices.ContainsFunc(dirs, func(d log.InspectedDir) bool { return d.Failure == nil }) {
		add = r.Note
	}
	for _, d := range dirs {
		if d.Failure != nil {
			add(LogDirs, "log dir %s cannot be used, and would be offline (%v): mend it, or run klamm as the user who owns it", d.Path, d.Failure)
		}
	}
	return dirs
}

// CheckAssignments compares the logs with the replicas assigned to this broker. Call it after CheckCluster.
func (r *Report) CheckAssignments(dirs []log.InspectedDir, assigned coordinator.Assigned) {
	r.checkMissing(dirs, assigned)
	var orphans []string
	for _, d := range dirs {
		for _, tp := range d.Replicas {
			if !assigned.Has(tp.Topic, tp.Partition) {
				orphans = append(orphans, tp.String())
			}
		}
	}
	if len(orphans) > 0 {
		r.Note(LogDirs, "ZooKeeper does not assign these logs to this broker, so they are kept but not served, unless it turns out to have gone back in time: %s", some(orphans))
	}
}

func (r *Report) checkMissing(dirs []log.InspectedDir, assigned coordinator.Assigned) {
	found := map[log.TopicPartition]bool{}
	for _, d := range dirs {
		for _, tp := range d.Replicas {
			found[tp] = true
		}
	}
	var missing []string
	for topic, partitions := range assigned {
		for _, partition := range partitions {
			if tp := (log.TopicPartition{Topic: topic, Partition: partition}); !found[tp] {
				missing = append(missing, tp.String())
			}
		}
	}
	slices.Sort(missing)
	// A running broker has marked each of its dirs.
	unused := slices.IndexFunc(dirs, func(d log.InspectedDir) bool { return !d.Used && d.Failure == nil && d.Refusal == nil })
	switch {
	case len(missing) == 0:
	case r.running && unused >= 0:
		r.Block(LogDirs, "broker %d is running, but not on %s, and no log dir holds %s: correct log.dirs, or run this on the broker's machine",
			r.BrokerID, dirs[unused].Path, some(missing))
	default:
		r.Note(LogDirs, "no log dir holds these replicas of this broker, so they start empty: %s", some(missing))
	}
}
