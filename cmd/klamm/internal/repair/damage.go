// Package repair implements the commands damage and verify. Each function does a command's work and
// returns one value that is printed as either JSON or tables. It keeps no state, so it is safe for
// concurrent use.
package repair

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/cluster"
	"github.com/klamm/klamm/broker/damage"
	"github.com/klamm/klamm/broker/show"
	"github.com/klamm/klamm/coordinator/tagged"

	"github.com/klamm/klamm/broker/status"
)

// OrderTimeout bounds a broker's work on one order, which reads whole segments.
const OrderTimeout = 10 * time.Minute

// Listing is incidents, with the brokers that could not be asked for theirs.
type Listing struct {
	cluster.Damage
	Unasked []string `json:"unasked"`

	none string
}

// clusterState is the cluster's metadata and its brokers' log dirs.
type clusterState struct {
	cluster.Snapshot
	disks cluster.Disks
	// unreachable holds the error of each broker that has replicas and did not answer.
	unreachable map[int32]error
}

func readClusterState(ctx context.Context, client *kgo.Client, timeout time.Duration, topics ...string) (s clusterState, err error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	if s.Snapshot, err = cluster.Read(ctx, client, topics...); err != nil {
		return s, err
	}
	live := s.BrokerIDs()
	s.disks, s.unreachable = cluster.ReadDisks(ctx, client, live)
	for _, p := range s.Partitions() {
		for _, id := range cluster.Without(p.Replicas, live) {
			s.unreachable[id] = errors.New("it is down")
		}
	}
	return s, nil
}

// reportingBrokers returns the brokers that report damage, which Java brokers do not.
func (s clusterState) reportingBrokers() []int32 {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(s.disks)), func(id int32) bool { return s.disks[id].Damage == nil })
}

func describeFailures(failures map[int32]error) []string {
	lines := []string{}
	for _, id := range slices.Sorted(maps.Keys(failures)) {
		lines = append(lines, fmt.Sprintf("broker %d: %v", id, failures[id]))
	}
	return lines
}

// List asks every broker for its incidents.
func List(ctx context.Context, client *kgo.Client, timeout time.Duration) (Listing, error) {
	s, err := readClusterState(ctx, client, timeout)
	return Listing{s.disks.Damage(), describeFailures(s.unreachable), "No damage is known."}, err
}

// Acknowledge has every broker forget the incidents that are over, and lists those.
func Acknowledge(ctx context.Context, client *kgo.Client, timeout time.Duration) (Listing, error) {
	s, err := readClusterState(ctx, client, timeout)
	if err != nil {
		return Listing{}, err
	}
	reports, failures := cluster.AskEach(client, s.reportingBrokers(), func(_ int32, broker kmsg.Requestor) (damage.Report, error) {
		outcome, err := send(ctx, broker, damage.Order{Action: damage.Acknowledge})
		return outcome.Report, err
	})
	maps.Copy(failures, s.unreachable)
	return Listing{cluster.MergeDamage(reports), describeFailures(failures), "There is nothing to acknowledge."}, nil
}

// Skip gives up a partition's damaged records that cannot be repaired now, once confirm has seen them.
func Skip(ctx context.Context, client *kgo.Client, timeout time.Duration, topic string, index int32, confirm func(Listing) error) (Listing, error) {
	s, err := readClusterState(ctx, client, timeout, topic)
	if err != nil {
		return Listing{}, err
	}
	if _, err := s.Topics[0].Only([]int32{index}); err != nil {
		return Listing{}, err
	}
	id := status.ID{Topic: topic, Index: index}
	stuck := Listing{Unasked: describeFailures(s.unreachable)}
	stuck.Incidents = slices.DeleteFunc(s.disks.Damage().Incidents, func(i cluster.Incident) bool {
		return i.ID() != id || i.Kind != damage.NoCopy && i.Kind != damage.Damaged
	})
	if len(stuck.Incidents) == 0 {
		return Listing{}, fmt.Errorf("no broker knows of damage in %s; 'klamm verify %s' looks for it", id, show.Word(topic))
	}
	if err := confirm(stuck); err != nil {
		return Listing{}, err
	}
	// One broker at a time, so that each can copy the records that the earlier ones salvaged.
	reports, failures := map[int32]damage.Report{}, map[int32]error{}
	for _, i := range stuck.Incidents {
		if _, asked := reports[i.Broker]; !asked {
			outcome, err := send(ctx, client.Broker(int(i.Broker)), damage.Order{Action: damage.Skip, Topic: topic, Partition: index})
			reports[i.Broker] = outcome.Report
			if err != nil {
				failures[i.Broker] = err
			}
		}
	}
	return Listing{cluster.MergeDamage(reports), describeFailures(failures), "Nothing was skipped."}, nil
}

func send(ctx context.Context, broker kmsg.Requestor, order damage.Order) (damage.Outcome, error) {
	request := kmsg.NewPtrAlterReplicaLogDirsRequest()
	tagged.DamageOrder.SetJSON(&request.UnknownTags, order)
	response, err := request.RequestWith(ctx, broker)
	if err != nil {
		return damage.Outcome{}, err
	}
	switch outcome := tagged.JSON[damage.Outcome](tagged.DamageOrder, &response.UnknownTags); {
	case outcome == nil:
		return damage.Outcome{}, errors.New("it does not support this request")
	case outcome.Error != "":
		return *outcome, errors.New(outcome.Error)
	default:
		return *outcome, nil
	}
}

// Err names the brokers that could not be asked.
func (l Listing) Err() error {
	if len(l.Unasked) == 0 {
		return nil
	}
	return fmt.Errorf("this leaves out %s", show.Text(show.Some(l.Unasked)))
}

// Print writes one row for each incident.
func (l Listing) Print(out io.Writer) {
	if len(l.Incidents) == 0 {
		fmt.Fprintln(out, l.none)
		return
	}
	table := show.NewTable("PARTITION", "BROKER", "RECORDS", "OFFSETS", "SINCE", "DETAIL")
	for _, i := range l.Incidents {
		table.Row(i.ID(), i.Broker, i.Kind, i.Offsets(), i.At.Local().Format(time.RFC3339), i.Detail)
	}
	table.Write(out)
	total := 0
	for _, count := range l.Counts {
		total += count
	}
	if total > len(l.Incidents) {
		fmt.Fprintf(out, "and %d more, which the brokers' logs name\n", total-len(l.Incidents))
	}
}
