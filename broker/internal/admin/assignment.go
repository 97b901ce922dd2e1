package admin

import (
	"maps"
	"math/rand/v2"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm/klamm/broker/internal/errcode"
	"github.com/klamm/klamm/broker/internal/metadata"
	"github.com/klamm/klamm/broker/internal/settings"
	"github.com/klamm/klamm/coordinator"
)

// maxPartitions keeps a topic's assignment well inside one znode.
const maxPartitions = 20_000

func randomStart(brokers []coordinator.Broker) int { return rand.IntN(len(brokers) * len(brokers)) }

// place spreads count partitions, numbered from first, over the live brokers.
func place(image *metadata.Image, first, count int32, replicationFactor int, start func([]coordinator.Broker) int) ([][]int32, error) {
	switch {
	case count <= 0 || count > maxPartitions-first:
		return nil, errcode.New(kerr.InvalidPartitions, "a topic has from 1 to %d partitions, not %d", maxPartitions, int64(first)+int64(count))
	case replicationFactor <= 0:
		return nil, errcode.New(kerr.InvalidReplicationFactor, "the replication factor must be at least 1, not %d", replicationFactor)
	case replicationFactor > len(image.Brokers):
		return nil, errcode.New(kerr.InvalidReplicationFactor, "replication factor %d needs that many live brokers, and there are %d", replicationFactor, len(image.Brokers))
	}
	brokers := make([]coordinator.Broker, len(image.Brokers))
	for i, b := range image.Brokers {
		brokers[i].ID = b.ID
		if b.Rack != nil {
			brokers[i].Rack = *b.Rack
		}
	}
	return coordinator.PlaceReplicas(brokers, first, count, replicationFactor, start(brokers))
}

// downBrokers returns those that have replicas and are not live.
func downBrokers(image *metadata.Image) []int32 {
	down := map[int32]bool{}
	for _, t := range image.Topics() {
		for _, p := range t.Partitions {
			for _, id := range p.Offline {
				if image.Broker(id) == nil {
					down[id] = true
				}
			}
		}
	}
	return slices.Sorted(maps.Keys(down))
}

// defaultReplicationFactor is what an unset default.replication.factor comes to. A broker that is down counts.
func defaultReplicationFactor(image *metadata.Image, defaults *settings.Settings) int {
	wanted := defaults.Int(settings.DefaultReplicationFactor)
	if len(image.Brokers) >= wanted {
		return wanted
	}
	return max(1, min(wanted, len(image.Brokers)+len(downBrokers(image))))
}

// placeByDefault also assigns brokers that are down if too few are live. A topic created during a
// restart must not end up with fewer replicas, nor be rejected for a replication factor that nobody
// chose.
func placeByDefault(image *metadata.Image, count int32, replicationFactor int) ([][]int32, error) {
	live := max(1, min(replicationFactor, len(image.Brokers)))
	assignment, err := place(image, 0, count, live, randomStart)
	if err != nil || live == replicationFactor {
		return assignment, err
	}
	down := downBrokers(image)
	for i := range assignment {
		for n := range replicationFactor - live {
			assignment[i] = append(assignment[i], down[(i+n)%len(down)])
		}
	}
	return assignment, nil
}

// checkAssignment checks replicas given by hand for the partitions from first on.
func checkAssignment(assignment [][]int32, first int32, replicationFactor int) error {
	if total := int(first) + len(assignment); total > maxPartitions {
		return errcode.New(kerr.InvalidPartitions, "a topic has from 1 to %d partitions, not %d", maxPartitions, total)
	}
	for i, replicas := range assignment {
		index, sorted := int(first)+i, slices.Sorted(slices.Values(replicas))
		switch {
		case len(replicas) == 0:
			return errcode.New(kerr.InvalidReplicaAssignment, "partition %d has no replicas", index)
		case len(replicas) != replicationFactor:
			return errcode.New(kerr.InvalidReplicaAssignment, "partition %d has %d replicas, but partition 0 has %d", index, len(replicas), replicationFactor)
		case sorted[0] < 0:
			return errcode.New(kerr.InvalidReplicaAssignment, "partition %d names broker %d, and ids are never negative", index, sorted[0])
		case len(slices.Compact(sorted)) < len(replicas):
			return errcode.New(kerr.InvalidReplicaAssignment, "partition %d names a broker twice: %v", index, replicas)
		}
	}
	return nil
}

func checkLive(image *metadata.Image, assignment [][]int32) error {
	for _, replicas := range assignment {
		for _, id := range replicas {
			if image.Broker(id) == nil {
				return errcode.New(kerr.InvalidReplicaAssignment, "broker %d is not live", id)
			}
		}
	}
	return nil
}
