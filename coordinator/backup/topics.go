package backup

import (
	"encoding/base64"
	"fmt"
	"maps"
	"path"
	"slices"

	"github.com/klamm/klamm/coordinator/internal/znode"
	"github.com/klamm/klamm/coordinator/rewind"
)

func (p *restorePlan) advanceTopics(d disks) error {
	known := map[string]bool{}
	for _, at := range p.paths() {
		if path.Dir(at) != znode.TopicsPath {
			continue
		}
		name := path.Base(at)
		known[name] = true
		topic, err := znode.DecodeTopic(p.nodes[at])
		if err != nil {
			p.note("%s is malformed (%v), and is restored as it was.", at, err)
			continue
		}
		if err := p.advanceKnown(name, topic, d); err != nil {
			return err
		}
	}
	for _, name := range slices.Sorted(maps.Keys(d.topics)) {
		if !known[name] {
			if err := p.addTopicFromDisks(name, d); err != nil {
				return err
			}
		}
	}
	return nil
}

func (p *restorePlan) advanceKnown(name string, topic znode.Topic, d disks) error {
	id := znode.FormatID(topic.ID)
	if topic.ID == [16]byte{} {
		id = ""
	} else if slices.ContainsFunc(d.ids(name), func(other string) bool { return other != id }) {
		p.note("The disks hold another topic named %s than the backup's. The controller serves the later of the two.", name)
	}
	seen, had, moved := d.logsOf(name, id), len(topic.Partitions), 0
	for i := range min(had, len(seen)) {
		if next := d.reassignToLogs(topic.Partitions[i], seen[i].brokers); !next.Equal(topic.Partitions[i]) {
			topic.Partitions[i] = next
			moved++
		}
	}
	if moved > 0 {
		p.note("%s has had %d of its partitions moved since the backup. They stay where their logs are.", name, moved)
	}
	if len(seen) > had {
		p.note("%s has grown from %d to %d partitions since the backup, and keeps them all.", name, had, len(seen))
	}
	return p.putTopic(name, topic, seen)
}

// addTopicFromDisks adds a topic that is in the inventories but not in the backup.
func (p *restorePlan) addTopicFromDisks(name string, d disks) error {
	ids := d.ids(name)
	if len(ids) > 1 {
		p.note("%s is not in the backup, and its logs name several topic ids. The controller brings back the latest.", name)
		return nil
	}
	var topic znode.Topic
	if len(ids) == 1 { // logs from before Kafka 2.8 have none
		id, err := base64.RawURLEncoding.DecodeString(ids[0])
		if err != nil || len(id) != len(topic.ID) {
			return fmt.Errorf("an inventory gives %s the topic id %.60q, which is not one", name, ids[0])
		}
		topic.ID = [16]byte(id)
	}
	if rewind.IsInternal(name) {
		p.note("%s is newer than the backup, and is brought back.", name)
	} else {
		p.note("%s is newer than the backup. It is brought back with no retention or compaction; give it its settings and ACLs again.", name)
	}
	p.put(znode.ConfigPath("topics", name), znode.EncodeConfig(rewind.KeepAllConfig(name)))
	p.Topics++
	return p.putTopic(name, topic, d.logsOf(name, ""))
}

// putTopic adds the partitions that only the disks know, and leaves them all without a leader.
func (p *restorePlan) putTopic(name string, topic znode.Topic, seen []partitionLogs) error {
	for i := len(topic.Partitions); i < len(seen); i++ {
		holders := seen[i].brokers
		if holders == nil {
			holders = seen[len(seen)-1].brokers
			p.note("No inventory lists %s-%d, which starts empty.", name, i)
		}
		// The rotation spreads the preferred leaders.
		turn := i % len(holders)
		topic.Partitions = append(topic.Partitions, znode.Assignment{Replicas: slices.Concat(holders[turn:], holders[:turn])})
	}
	p.put(znode.TopicPath(name), topic.Encode())
	for i, a := range topic.Partitions {
		at := znode.StatePath(name, int32(i))
		old, _ := znode.DecodeState(p.nodes[at], 0) // without one, the clock alone must do
		var onDisk int32
		if i < len(seen) {
			onDisk = seen[i].epoch
		}
		epoch, err := p.nextEpoch(old.LeaderEpoch, onDisk)
		if err != nil {
			return fmt.Errorf("%s: %w", at, err)
		}
		// An empty ISR has the controller compare the logs, and elect the most complete.
		state := znode.State{Leader: znode.NoLeader, LeaderEpoch: epoch, ControllerEpoch: p.controllerEpoch, Restored: true}
		if len(a.Replicas) == 1 {
			state.ISR, state.Restored = a.Replicas, false
		}
		p.put(at, state.Encode())
	}
	return nil
}
