package cluster

import (
	"errors"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm/klamm/broker/status"
	"github.com/klamm/klamm/coordinator/rewind"
)

// Health turns the live brokers' answers to ReadDisk, and their failures, into the cluster's health. assigned
// are the brokers that have replicas. The caller counts the partitions.
func (d Disks) Health(failures map[int32]error, controller int32, assigned []int32) status.Cluster {
	c := status.Cluster{Controller: controller, Damage: d.Damage().Troubles(), Partitions: map[string]int{}}
	ids := slices.Concat(assigned, slices.Collect(maps.Keys(d)), slices.Collect(maps.Keys(failures)))
	slices.Sort(ids)
	for _, id := range slices.Compact(ids) {
		b := status.Broker{ID: id, State: status.Down}
		disk, answered := d[id]
		if _, refused := errors.AsType[*kerr.Error](failures[id]); answered || refused {
			b.State = status.Up
		} else if failures[id] != nil {
			b.State = status.Unreachable
		}
		if disk.ZooKeeper != nil {
			b.NoZooKeeper, b.AheadOfZooKeeper = !disk.ZooKeeper.Connected, disk.ZooKeeper.Ahead
		}
		for _, dir := range disk.Dirs {
			if dir.Stalled {
				b.StalledDirs = append(b.StalledDirs, dir.Path)
			} else if dir.Offline {
				b.OfflineDirs = append(b.OfflineDirs, dir.Path)
			}
		}
		c.Brokers = append(c.Brokers, b)
	}
	if record := d.Rewind(); record != nil {
		c.Awaited = record.Awaited()
	}
	return c
}

// Rewind returns the last time that ZooKeeper went back, unless there is none or an operator has dismissed it.
func (d Disks) Rewind() (last *rewind.Record) {
	for _, id := range slices.Sorted(maps.Keys(d)) {
		if health := d[id].ZooKeeper; health != nil && health.Record.NeedsAttention() && (last == nil || health.Record.Generation > last.Generation) {
			last = &health.Record
		}
	}
	return last
}
