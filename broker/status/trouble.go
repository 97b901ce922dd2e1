package status

import (
	"fmt"

	"github.com/klamm/klamm/broker/show"
)

// The states of a broker. One that is Down has replicas and is not registered. One that is Unreachable is
// registered and does not answer.
const (
	Up          = "up"
	Down        = "down"
	Unreachable = "unreachable"
)

// Trouble is one reason why a cluster is not healthy.
type Trouble struct {
	Text string `json:"text"`
	// Rank is lower for worse trouble.
	Rank int `json:"rank"`
	// Critical is false while clients are served as usual.
	Critical bool `json:"critical"`
}

// The ranks, the worst first. Those before rankBroker are critical.
const (
	rankOffline = iota
	rankRecords
	rankMinISR
	rankZooKeeper
	rankController
	rankLogDir
	rankBroker
	rankReplicas
	rankGroups
)

func trouble(rank int, format string, args ...any) Trouble {
	return Trouble{fmt.Sprintf(format, args...), rank, rank < rankBroker}
}

// Broker is what a broker that is live, or has replicas, adds to the cluster's health.
type Broker struct {
	ID    int32
	State string
	// AheadOfZooKeeper is set while it has seen what ZooKeeper has forgotten.
	NoZooKeeper, AheadOfZooKeeper bool
	StalledDirs, OfflineDirs      []string
}

// Cluster holds what decides whether a cluster is healthy, apart from its groups.
type Cluster struct {
	// Controller is negative if there is none.
	Controller int32
	Brokers    []Broker
	// Partitions counts the partitions by their Health.Problem.
	Partitions map[string]int
	// Damage describes each kind of harm to records.
	Damage []string
	// Awaited are the brokers that a recovery from a rewind waits for.
	Awaited []int32
}

// Troubles lists causes before their effects. A cluster is healthy if this and GroupTroubles find none.
func (c Cluster) Troubles() (found []Trouble) {
	for _, text := range c.Damage {
		found = append(found, trouble(rankRecords, "%s", text))
	}
	for _, b := range c.Brokers {
		found = append(found, b.troubles()...)
	}
	if c.Controller < 0 {
		found = append(found, trouble(rankController, "there is no controller"))
	}
	ranks := map[string]int{offline: rankOffline, underMinISR: rankMinISR, underReplicated: rankReplicas}
	for _, problem := range Problems {
		if count := c.Partitions[problem]; count > 0 {
			found = append(found, trouble(ranks[problem], "%s %s", show.Count(count, "partition"), problem))
		}
	}
	if len(c.Awaited) > 0 {
		found = append(found, trouble(rankController, "the recovery from a rewind waits for brokers %s", show.IDs(c.Awaited)))
	}
	return found
}

func (b Broker) troubles() (found []Trouble) {
	if b.State != Up {
		found = append(found, trouble(rankBroker, "broker %d is %s", b.ID, b.State))
	}
	if b.NoZooKeeper {
		found = append(found, trouble(rankZooKeeper, "broker %d cannot reach ZooKeeper", b.ID))
	}
	if b.AheadOfZooKeeper {
		found = append(found, trouble(rankZooKeeper, "broker %d has seen what ZooKeeper has forgotten, and waits for the controller", b.ID))
	}
	for _, path := range b.StalledDirs {
		found = append(found, trouble(rankLogDir, "log dir %s of broker %d does not answer", path, b.ID))
	}
	for _, path := range b.OfflineDirs {
		found = append(found, trouble(rankLogDir, "log dir %s of broker %d is offline", path, b.ID))
	}
	return found
}

// GroupTroubles takes the groups that were found, and the error that may have hidden others. Lag is no trouble.
func GroupTroubles(groups []Group, unlisted error) (found []Trouble) {
	if unlisted != nil {
		found = append(found, trouble(rankGroups, "%v", unlisted))
	}
	unread := 0
	for _, g := range groups {
		if g.Problem != "" {
			unread++
		}
	}
	if unread > 0 {
		found = append(found, trouble(rankGroups, "%s cannot be read", show.Count(unread, "group")))
	}
	return found
}
