package preflight

import (
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/klamm/klamm/broker/internal/liveconfig"
	"github.com/klamm/klamm/broker/internal/settings"
	"github.com/klamm/klamm/coordinator"
	"github.com/klamm/klamm/coordinator/ensemble"
	"github.com/klamm/klamm/log"
)

// CheckCluster checks what ZooKeeper holds. Call it after CheckDirs.
func (r *Report) CheckCluster(cluster coordinator.ClusterInfo, dirs []log.InspectedDir) {
	r.ClusterID = cluster.ClusterID
	r.running = slices.ContainsFunc(cluster.JavaBrokers, func(b coordinator.Broker) bool { return b.ID == r.BrokerID })
	if cluster.Restoring {
		r.Block(ZooKeeper, "a restore of ZooKeeper has not finished: let it, or run klamm zk restore again")
		return
	}
	r.checkLocks(cluster.Locked)
	if cluster.ClusterID != "" || len(cluster.Locked) == 0 { // or else it may only be unreadable
		r.checkIdentity(dirs)
	}
	if cluster.Migrating {
		r.Block(ZooKeeper, "ZooKeeper holds /migration: this cluster is migrating or has migrated to KRaft, which klamm cannot join; revert the migration first")
	}
	if len(cluster.Features) > 0 {
		r.Block(ZooKeeper, "/feature requires features that klamm lacks, so no controller would count it as live: %s; turn them off with kafka-features", some(cluster.Features))
	}
	for _, name := range []string{liveconfig.DefaultEntity, strconv.Itoa(int(r.BrokerID))} {
		for _, problem := range settings.BrokerRefusals(cluster.BrokerConfigs[name]) {
			r.Block(ZooKeeper, "/config/brokers/%s: %s", name, problem)
		}
	}
	topics := map[string][]string{}
	for name, config := range cluster.TopicConfigs {
		for _, problem := range settings.TopicRefusals(config) {
			topics[problem] = append(topics[problem], name)
		}
	}
	for _, problem := range slices.Sorted(maps.Keys(topics)) {
		r.Block(ZooKeeper, "/config/topics of %s: %s", some(topics[problem]), problem)
	}
}

// CheckServers notes what is wrong with ZooKeeper's servers, and what they do not tell.
func (r *Report) CheckServers(servers []ensemble.Server) {
	faults, toCheck := ensemble.Assess(servers)
	for _, f := range faults {
		r.Note(ZooKeeper, "%s. %s %s", f.Problem, f.Cause, f.Cure)
	}
	for _, text := range toCheck {
		r.Note(ZooKeeper, "%s", text)
	}
}

func (r *Report) checkLocks(locked map[string][]string) {
	paths := slices.Collect(maps.Keys(locked))
	schemes := slices.Compact(slices.Sorted(slices.Values(slices.Concat(slices.Collect(maps.Values(locked))...))))
	if len(paths) > 0 {
		r.Block(ZooKeeper, "ZooKeeper's ACLs (%s) keep this broker from writing to %s: give it the identity that the other brokers have", strings.Join(schemes, ", "), some(paths))
	}
}

func (r *Report) checkIdentity(dirs []log.InspectedDir) {
	for _, d := range dirs {
		switch {
		case d.ClusterID == "" || d.ClusterID == r.ClusterID:
		case r.ClusterID == "":
			r.Block(ZooKeeper, "log dir %s belongs to cluster %s, but ZooKeeper holds no cluster: either zookeeper.connect names another ensemble or chroot, "+
				"or ZooKeeper has lost its data and needs klamm zk restore; do not edit meta.properties, which would lose the topics", d.Path, d.ClusterID)
		default:
			r.Block(ZooKeeper, "log dir %s belongs to cluster %s, but ZooKeeper holds cluster %s: either zookeeper.connect names another ensemble or chroot, "+
				"or ZooKeeper has lost its data; do not edit meta.properties, which would lose the topics", d.Path, d.ClusterID, r.ClusterID)
		}
	}
}
