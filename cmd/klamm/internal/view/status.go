// Package view implements the commands status, topic and group. Each function does a command's work
// and returns one value that is printed as either JSON or tables, so the two never disagree. It keeps
// no state, so it is safe for concurrent use.
package view

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm/klamm/broker/cluster"
	"github.com/klamm/klamm/broker/show"
	"github.com/klamm/klamm/coordinator/rewind"

	"github.com/klamm/klamm/broker/status"
)

// statusRows keeps the status on one screen; its JSON has everything.
const statusRows = 10

// Status is the cluster at a glance.
type Status struct {
	Cluster    string         `json:"cluster"`
	Healthy    bool           `json:"healthy"`
	Controller int32          `json:"controller"`
	Topics     int            `json:"topics"`
	Partitions int            `json:"partitions"`
	Moving     int            `json:"moving"`
	Brokers    []BrokerStatus `json:"brokers"`
	Unhealthy  []Unhealthy    `json:"unhealthy_partitions"`
	Groups     Groups         `json:"groups"`
	Problems   []string       `json:"problems"`
	Damage     cluster.Damage `json:"damage"`
	// Features is empty unless a broker that has them gave its account.
	Features []cluster.Feature `json:"features"`
	// Rewind is set if ZooKeeper went back in time and no operator has dismissed that.
	Rewind *rewind.Record `json:"zookeeper_rewind,omitempty"`
}

// BrokerStatus is a broker that is live or has replicas. Numbers that are unknown are -1.
type BrokerStatus struct {
	cluster.Broker
	// State is "up", "down" or "unreachable".
	State    string    `json:"state"`
	Leaders  int       `json:"leaders"`
	Replicas int       `json:"replicas"`
	Bytes    show.Size `json:"bytes"`
	DiskUsed int       `json:"disk_used_percent"`
	// Maintenance is set while the controller keeps leadership away from it.
	Maintenance bool `json:"maintenance"`
}

// Unhealthy is a partition that is "offline", "under min ISR" or "under-replicated".
type Unhealthy struct {
	cluster.Partition
	Problem string `json:"problem"`
}

// ReadStatus asks every broker. One that does not answer is part of the status, not an error.
func ReadStatus(ctx context.Context, client *kgo.Client) (Status, error) {
	snapshot, err := cluster.Read(ctx, client)
	if err != nil {
		return Status{}, err
	}
	s := Status{
		Cluster: snapshot.ClusterID, Controller: snapshot.Controller, Problems: []string{},
		Topics: len(snapshot.Topics), Partitions: len(snapshot.Partitions()),
	}
	health, up := s.addBrokers(ctx, client, snapshot) // only these are queried below; any other would cost a timeout
	moves := map[status.ID]cluster.Move{}
	if slices.Contains(up, s.Controller) {
		moves, _ = cluster.ReadMoves(ctx, client) // without them a new replica counts as missing
	}
	s.Moving, s.Unhealthy = len(moves), findUnhealthy(ctx, client, snapshot.Partitions(), moves)
	for _, p := range s.Unhealthy {
		health.Partitions[p.Problem]++
	}
	names, unlisted := cluster.GroupNames(ctx, client, up)
	s.Groups = cluster.ReadGroups(ctx, client, names)
	cluster.AddLag(ctx, client, cluster.LedBy(up, snapshot.Partitions()), s.Groups)
	for _, trouble := range append(health.Troubles(), status.GroupTroubles(s.Groups, unlisted)...) {
		s.Problems = append(s.Problems, trouble.Text)
	}
	s.Healthy = len(s.Problems) == 0
	return s, ctx.Err()
}

func (s *Status) addBrokers(ctx context.Context, client *kgo.Client, snapshot cluster.Snapshot) (health status.Cluster, up []int32) {
	disks, failures := cluster.ReadDisks(ctx, client, snapshot.BrokerIDs())
	s.Damage, s.Features, s.Rewind = disks.Damage(), disks.FeatureReports().Features(), disks.Rewind()
	replicas, leaders := map[int32]int{}, map[int32]int{}
	for _, p := range snapshot.Partitions() {
		leaders[p.Leader]++
		for _, id := range p.Replicas {
			replicas[id]++
		}
	}
	health = disks.Health(failures, snapshot.Controller, slices.Collect(maps.Keys(replicas)))
	for _, found := range health.Brokers {
		id := found.ID
		b := BrokerStatus{Broker: cluster.Broker{ID: id}, State: found.State, Leaders: leaders[id], Replicas: replicas[id], Bytes: -1, DiskUsed: -1}
		if i := slices.IndexFunc(snapshot.Brokers, func(live cluster.Broker) bool { return live.ID == id }); i >= 0 {
			b.Broker = snapshot.Brokers[i]
		}
		b.Maintenance = slices.Contains(disks.InMaintenance(snapshot.Controller), id)
		if b.State == status.Up {
			up = append(up, id)
		}
		for _, dir := range disks[id].Dirs {
			b.Bytes, b.DiskUsed = 0, max(b.DiskUsed, dir.UsedPercent())
		}
		for _, size := range disks[id].Sizes {
			b.Bytes += show.Size(size)
		}
		s.Brokers = append(s.Brokers, b)
	}
	return health, up
}

func findUnhealthy(ctx context.Context, client *kgo.Client, partitions []cluster.Partition, moves map[status.ID]cluster.Move) []Unhealthy {
	unhealthy := []Unhealthy{}
	var topics []string
	for _, p := range partitions {
		if p.Health(moves).Problem() != "" {
			unhealthy, topics = append(unhealthy, Unhealthy{Partition: p}), append(topics, p.Topic)
		}
	}
	minimum := cluster.MinISRs(ctx, client, slices.Compact(topics)...)
	for i, p := range unhealthy {
		unhealthy[i].Problem = p.Health(moves).WithMinISR(minimum[p.Topic]).Problem()
	}
	slices.SortStableFunc(unhealthy, func(a, b Unhealthy) int {
		return cmp.Or(slices.Index(status.Problems, a.Problem)-slices.Index(status.Problems, b.Problem), cluster.UsersFirst(a.Topic, b.Topic))
	})
	return unhealthy
}

// Print writes the tables, and then the overall result.
func (s Status) Print(out io.Writer) {
	fmt.Fprintf(out, "Cluster %s: %s, %s", show.Text(s.Cluster), show.Count(s.Topics, "topic"), show.Count(s.Partitions, "partition"))
	if s.Moving > 0 {
		fmt.Fprintf(out, ", %d being moved", s.Moving)
	}
	fmt.Fprint(out, "\n\n")
	brokers := show.NewTable("BROKER", "STATE", "ADDRESS", "RACK", "LEADERS", "REPLICAS", "SIZE", "DISK USED")
	for _, b := range s.Brokers {
		var used any
		if b.DiskUsed >= 0 {
			used = show.Percent(b.DiskUsed)
		}
		if b.ID == s.Controller {
			b.State += ", controller"
		}
		if b.Maintenance {
			b.State += ", maintenance"
		}
		brokers.Row(b.ID, b.State, b.Address, b.Rack, b.Leaders, b.Replicas, b.Bytes, used)
	}
	brokers.Write(out)

	if len(s.Unhealthy) > 0 {
		partitions := show.NewTable("PARTITION", "PROBLEM", "LEADER", "REPLICAS", "IN SYNC")
		for _, p := range s.Unhealthy[:min(len(s.Unhealthy), statusRows)] {
			partitions.Row(p.ID, p.Problem, show.Known(p.Leader), p.Replicas, p.ISR)
		}
		fmt.Fprintln(out)
		partitions.Write(out)
		printRest(out, len(s.Unhealthy), "--json lists them")
	}
	if incidents := s.Damage.Incidents; len(incidents) > 0 {
		table := show.NewTable("PARTITION", "BROKER", "RECORDS", "OFFSETS")
		for _, i := range incidents[:min(len(incidents), statusRows)] {
			table.Row(i.ID(), i.Broker, i.Kind, i.Offsets())
		}
		fmt.Fprintln(out)
		table.Write(out)
		printRest(out, len(incidents), "'klamm damage' lists them")
	}
	if len(s.Groups) > 0 {
		groups := slices.SortedStableFunc(slices.Values(s.Groups), func(a, b status.Group) int { return cmp.Compare(b.Lag, a.Lag) })
		fmt.Fprintln(out)
		Groups(groups[:min(len(groups), statusRows)]).Print(out)
		printRest(out, len(groups), "'klamm group list' lists them")
	}
	for _, sentence := range cluster.DescribeOff(s.Features) {
		fmt.Fprintf(out, "\n%s.\n", show.Text(sentence))
	}
	if s.Rewind != nil {
		fmt.Fprintf(out, "\nZooKeeper went back in time. %s\n%s.\n", show.Text(s.Rewind.Describe()), rewind.Advice)
	}
	if s.Healthy {
		fmt.Fprintln(out, "\nHealthy.")
		return
	}
	fmt.Fprintf(out, "\nNot healthy: %s.\n'klamm doctor' gives cause and cure.\n", show.Text(show.Some(s.Problems)))
}

func printRest(out io.Writer, rows int, where string) {
	if rows > statusRows {
		fmt.Fprintf(out, "and %d more; %s\n", rows-statusRows, where)
	}
}
