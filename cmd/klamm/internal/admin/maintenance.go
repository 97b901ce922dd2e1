package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/cluster"
	"github.com/klamm/klamm/broker/show"
	"github.com/klamm/klamm/broker/status"
	"github.com/klamm/klamm/coordinator/maintenance"
	"github.com/klamm/klamm/coordinator/tagged"
)

// ErrNoMaintenance is wrapped when the controller does not know maintenance.
var ErrNoMaintenance = errors.New("is Java or an older klamm, and keeps leaders away from no broker")

// Maintenance lists the brokers that are in maintenance.
type Maintenance struct {
	Brokers   []Drained `json:"brokers"`
	IgnoredBy Ignoring  `json:"ignored_by"`
}

// Ignoring are the running brokers that would ignore maintenance if one of them became the controller.
type Ignoring []int32

func (ids Ignoring) print(out io.Writer) {
	if len(ids) > 0 {
		fmt.Fprintf(out, "That holds only while the controller stays. If it passes to a Java broker or an older klamm (%s), leadership can return.\n", show.IDs(ids))
	}
}

// Drained is a broker in maintenance.
type Drained struct {
	Broker int32 `json:"broker"`
	Live   bool  `json:"live"`
	// Leads are the partitions that it still leads, because no other replica can.
	Leads []status.ID `json:"still_leads"`
}

// Trouble reports whether any of the brokers leads a partition, or may come to.
func (m Maintenance) Trouble() bool {
	return len(m.IgnoredBy) > 0 || slices.ContainsFunc(m.Brokers, func(b Drained) bool { return len(b.Leads) > 0 })
}

// Print writes a line for each broker.
func (m Maintenance) Print(out io.Writer) {
	if len(m.Brokers) == 0 {
		fmt.Fprintln(out, "No broker is in maintenance.")
	}
	for _, b := range m.Brokers {
		switch {
		case !b.Live:
			fmt.Fprintf(out, "Broker %d is in maintenance, and down.\n", b.Broker)
		case len(b.Leads) == 0:
			fmt.Fprintf(out, "Broker %d is in maintenance, and leads nothing.\n", b.Broker)
		default:
			fmt.Fprintf(out, "Broker %d is in maintenance, but leads %s.\n", b.Broker, describeStuck(b.Leads))
		}
	}
	m.IgnoredBy.print(out)
}

func describeStuck(ids []status.ID) string {
	var names []string
	for _, id := range ids {
		names = append(names, id.String())
	}
	return fmt.Sprintf("%s with no in-sync replica outside maintenance: %s", show.Count(len(ids), "partition"), show.Some(names))
}

// maintenanceView is the controller's own account, so its leaders and its list agree.
type maintenanceView struct {
	cluster.Snapshot
	brokers []int32
}

// canHandOver reports whether another replica can lead the partition.
func (v maintenanceView) canHandOver(p cluster.Partition) bool {
	return slices.ContainsFunc(p.ISR, func(id int32) bool { return id != p.Leader && !slices.Contains(v.brokers, id) })
}

func (v maintenanceView) drained(id int32) Drained {
	d := Drained{id, slices.Contains(v.BrokerIDs(), id), []status.ID{}}
	for _, p := range cluster.LedBy([]int32{id}, v.Partitions()) {
		d.Leads = append(d.Leads, p.ID)
	}
	return d
}

// awaitMaintenance reads the controller's view until check passes. It waits out an election.
func (a Admin) awaitMaintenance(ctx context.Context, check func(maintenanceView) error) (v maintenanceView, err error) {
	_ = cluster.Await(ctx, a.Timeout, func() error {
		if v, err = a.readMaintenance(ctx); err == nil {
			err = check(v)
		}
		if errors.Is(err, ErrNoMaintenance) || errors.Is(err, kerr.ClusterAuthorizationFailed) {
			return nil
		}
		return err
	})
	return v, err
}

func (a Admin) readMaintenance(ctx context.Context) (v maintenanceView, err error) {
	if v.Snapshot, err = cluster.Read(ctx, a.Client); err != nil {
		return v, err
	}
	id := v.Controller
	if id < 0 {
		return v, errors.New("there is no controller")
	}
	switch report, err := askForReport(ctx, a.Client.Broker(int(id))); {
	case err != nil:
		return v, fmt.Errorf("asking the controller, broker %d: %w", id, err)
	case report == nil:
		return v, fmt.Errorf("the controller, broker %d, %w", id, ErrNoMaintenance)
	case !report.InForce:
		return v, fmt.Errorf("broker %d is not at work as the controller", id)
	default:
		v.brokers = report.Brokers
	}
	v.Snapshot, err = cluster.Read(ctx, a.Client.Broker(int(id)))
	return v, err
}

// askForReport returns nil for a broker that does not know maintenance.
func askForReport(ctx context.Context, broker kmsg.Requestor) (*maintenance.Report, error) {
	request := &kmsg.DescribeLogDirsRequest{Topics: []kmsg.DescribeLogDirsRequestTopic{}}
	tagged.MaintenanceReport.Set(&request.UnknownTags)
	response, err := request.RequestWith(ctx, broker)
	if err != nil {
		return nil, err
	}
	return tagged.JSON[maintenance.Report](tagged.MaintenanceReport, &response.UnknownTags), kerr.ErrorForCode(response.ErrorCode)
}

// ignoring leaves out the brokers that do not answer.
func (a Admin) ignoring(ctx context.Context, live []int32) Ignoring {
	reports, failures := cluster.AskEach(a.Client, live, func(_ int32, broker kmsg.Requestor) (*maintenance.Report, error) { return askForReport(ctx, broker) })
	return slices.DeleteFunc(append(Ignoring{}, live...), func(id int32) bool { return failures[id] != nil || reports[id] != nil })
}

// checkDrained passes once the brokers in maintenance lead only what no other can.
func (v maintenanceView) checkDrained() error {
	for _, p := range cluster.LedBy(v.brokers, v.Partitions()) {
		if v.canHandOver(p) {
			return fmt.Errorf("broker %d is in maintenance and still leads %s, although another replica could", p.Leader, p.ID)
		}
	}
	return nil
}

func anyView(maintenanceView) error { return nil }

// ReadMaintenance asks the controller.
func (a Admin) ReadMaintenance(ctx context.Context) (Maintenance, error) {
	v, err := a.awaitMaintenance(ctx, maintenanceView.checkDrained)
	m := Maintenance{[]Drained{}, Ignoring{}}
	if err == nil && len(v.brokers) > 0 {
		m.IgnoredBy = a.ignoring(ctx, v.BrokerIDs())
	}
	for _, id := range v.brokers {
		m.Brokers = append(m.Brokers, v.drained(id))
	}
	return m, err
}

// MaintenanceChange is a Change that starts or ends a broker's maintenance.
type MaintenanceChange struct {
	steps
	Broker int32 `json:"broker"`
	On     bool  `json:"maintenance"`
	// Moved counts the leaderships that it gives up, or gets back.
	Moved int `json:"leaders_moved"`
	// Leads are the partitions that it must go on leading in maintenance.
	Leads     []status.ID `json:"still_leads"`
	IgnoredBy Ignoring    `json:"ignored_by"`
}

// Print says what becomes of the broker's leaderships.
func (c *MaintenanceChange) Print(out io.Writer) {
	verb := "would be"
	if c.Applied {
		verb = "is"
	}
	switch moved := show.Count(c.Moved, "partition"); {
	case !c.On:
		fmt.Fprintf(out, "Broker %d %s out of maintenance, with %s back under its lead.\n", c.Broker, verb, moved)
	case len(c.Leads) == 0:
		fmt.Fprintf(out, "Broker %d %s in maintenance, with %s handed over. It leads nothing.\n", c.Broker, verb, moved)
	default:
		fmt.Fprintf(out, "Broker %d %s in maintenance, with %s handed over.\nIt still leads %s.\n", c.Broker, verb, moved, describeStuck(c.Leads))
	}
	c.IgnoredBy.print(out)
}

// SetMaintenance plans to start a broker's maintenance, or to end it.
func (a Admin) SetMaintenance(ctx context.Context, order maintenance.Order) (*MaintenanceChange, error) {
	id := order.Broker
	c := &MaintenanceChange{Broker: id, On: order.On, Leads: []status.ID{}, IgnoredBy: Ignoring{}}
	v, err := a.awaitMaintenance(ctx, anyView)
	if errors.Is(err, ErrNoMaintenance) && !order.On { // or it would come back with the next klamm controller
		c.add("ending the maintenance", func(ctx context.Context) error { return a.sendOrder(ctx, order, v.BrokerIDs()) })
		return c, nil
	} else if err != nil {
		return nil, err
	}
	known := slices.Contains(v.BrokerIDs(), id) || slices.Contains(v.brokers, id)
	for _, p := range v.Partitions() {
		known = known || slices.Contains(p.Replicas, id)
		switch {
		case !order.On && mayTakeBack(p, id), order.On && p.Leader == id && v.canHandOver(p):
			c.Moved++
		case order.On && p.Leader == id:
			c.Leads = append(c.Leads, p.ID)
		}
	}
	if !known {
		return nil, fmt.Errorf("there is no broker %d: it is not running and holds no replica", id)
	}
	if order.On {
		c.IgnoredBy = a.ignoring(ctx, v.BrokerIDs())
	}
	c.add(fmt.Sprint("the maintenance of broker ", id), func(ctx context.Context) error {
		if err := a.sendOrder(ctx, order, append([]int32{v.Controller}, cluster.Without(v.BrokerIDs(), []int32{v.Controller})...)); err != nil {
			return err
		}
		after, err := a.awaitMaintenance(ctx, func(now maintenanceView) error { return a.checkOrder(ctx, order, now) })
		if err != nil {
			return fmt.Errorf("it is recorded, but %w", err)
		}
		if order.On {
			c.Leads = after.drained(id).Leads
			c.Moved = max(0, len(v.drained(id).Leads)-len(c.Leads))
		}
		return nil
	})
	return c, nil
}

func mayTakeBack(p cluster.Partition, id int32) bool {
	return p.Leader >= 0 && p.Leader != id && p.Replicas[0] == id && slices.Contains(p.ISR, id)
}

// sendOrder tries the brokers in turn, until one takes it or refuses it.
func (a Admin) sendOrder(ctx context.Context, order maintenance.Order, brokers []int32) error {
	failure := errors.New("no running broker is a klamm that knows maintenance")
	for _, id := range brokers {
		request := kmsg.NewPtrAlterReplicaLogDirsRequest()
		tagged.MaintenanceOrder.SetJSON(&request.UnknownTags, order)
		response, err := request.RequestWith(ctx, a.Client.Broker(int(id)))
		if err != nil {
			failure = fmt.Errorf("broker %d does not answer, and may or may not have recorded it: %w", id, err)
			continue
		}
		switch outcome := tagged.JSON[maintenance.Outcome](tagged.MaintenanceOrder, &response.UnknownTags); {
		case outcome == nil:
		case outcome.NotController:
			failure = errors.New("the controller does not answer, or is changing; try again")
		case outcome.Error != "":
			return errors.New(show.Text(outcome.Error))
		default:
			return nil
		}
	}
	return failure
}

// checkOrder passes once the leaders are where the order wants them. The controller drains a broker by
// itself, but gives leadership back only at its next automatic rebalance, so that is asked for here.
func (a Admin) checkOrder(ctx context.Context, order maintenance.Order, v maintenanceView) error {
	if slices.Contains(v.brokers, order.Broker) != order.On {
		return errors.New("the controller has not heard of it yet")
	}
	if order.On {
		return v.checkDrained()
	}
	var back kadm.TopicsSet
	for _, p := range v.Partitions() {
		if mayTakeBack(p, order.Broker) {
			back.Add(p.Topic, p.Index)
		}
	}
	if len(back) == 0 {
		return nil
	}
	_, err := kadm.NewClient(a.Client).ElectLeaders(ctx, kadm.ElectPreferredReplica, back)
	return cmp.Or(err, fmt.Errorf("the broker does not lead its partitions of %s yet", back.Topics()[0]))
}
