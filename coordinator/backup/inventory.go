package backup

import (
	"fmt"
	"slices"

	"github.com/klamm/klamm/coordinator/internal/znode"
)

// maxPartitions is more than a topic's znode can list.
const maxPartitions = 200_000

// Inventory is what one broker has on its disks.
type Inventory struct {
	ClusterID string    `json:"cluster_id"`
	Broker    int32     `json:"broker"`
	Replicas  []Replica `json:"replicas"`
}

// Replica is one log.
type Replica struct {
	Topic     string `json:"topic"`
	Partition int32  `json:"partition"`
	// TopicID is empty if the log has none, and LeaderEpoch -1.
	TopicID     string `json:"topic_id"`
	LeaderEpoch int32  `json:"leader_epoch"`
}

// disks is all the inventories.
type disks struct {
	brokers []int32
	topics  map[string][]localLog
}

type localLog struct {
	Replica
	broker int32
}

func indexInventories(inventories []Inventory, clusterID string) (disks, error) {
	d := disks{topics: map[string][]localLog{}}
	for _, inventory := range inventories {
		switch id := inventory.Broker; {
		case inventory.ClusterID != clusterID:
			return d, fmt.Errorf("the inventory of broker %d is from cluster %q, and the backup from %q", id, inventory.ClusterID, clusterID)
		case id < 0 || slices.Contains(d.brokers, id):
			return d, fmt.Errorf("the inventory of broker %d is given twice, or its id is negative", id)
		}
		d.brokers = append(d.brokers, inventory.Broker)
		for _, r := range inventory.Replicas {
			if znode.CheckTopicName(r.Topic) != nil || r.Partition < 0 || r.Partition >= maxPartitions {
				return d, fmt.Errorf("the inventory of broker %d lists partition %d of %.250q, which cannot be", inventory.Broker, r.Partition, r.Topic)
			}
			d.topics[r.Topic] = append(d.topics[r.Topic], localLog{r, inventory.Broker})
		}
	}
	return d, nil
}

// ids lists the topic ids that logs of that name carry.
func (d disks) ids(topic string) (ids []string) {
	for _, h := range d.topics[topic] {
		if h.TopicID != "" && !slices.Contains(ids, h.TopicID) {
			ids = append(ids, h.TopicID)
		}
	}
	return ids
}

// partitionLogs lists the brokers that have a log of one partition, and the highest leader epoch in
// those logs.
type partitionLogs struct {
	brokers []int32
	epoch   int32
}

// logsOf has an entry for each partition up to the last that anyone holds. An empty id matches every log of the name.
func (d disks) logsOf(topic, id string) (seen []partitionLogs) {
	for _, h := range d.topics[topic] {
		if h.TopicID != id && h.TopicID != "" && id != "" {
			continue
		}
		seen = append(seen, make([]partitionLogs, max(0, int(h.Partition)+1-len(seen)))...)
		s := &seen[h.Partition]
		s.epoch = max(s.epoch, h.LeaderEpoch)
		if !slices.Contains(s.brokers, h.broker) {
			s.brokers = append(s.brokers, h.broker)
		}
	}
	return seen
}

// reassignToLogs changes an assignment to the brokers that now have the partition's logs. A replica is
// removed only if its broker's inventory shows no such log.
func (d disks) reassignToLogs(a znode.Assignment, holders []int32) znode.Assignment {
	replicas := slices.Clone(a.Replicas)
	for _, id := range holders {
		if slices.Contains(replicas, id) {
			continue
		}
		vacated := slices.IndexFunc(replicas, func(id int32) bool { return slices.Contains(d.brokers, id) && !slices.Contains(holders, id) })
		if vacated >= 0 {
			replicas[vacated] = id
		} else {
			replicas = append(replicas, id)
		}
	}
	if slices.Equal(replicas, a.Replicas) {
		return a
	}
	return znode.Assignment{Replicas: replicas}
}
