package view

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/cluster"
	"github.com/klamm/klamm/broker/show"
	"github.com/klamm/klamm/broker/undo"
	"github.com/klamm/klamm/coordinator/tagged"
)

// orderTimeout is how long the controller may work on an order. Restoring a large topic takes minutes.
const orderTimeout = 30 * time.Minute

var errKeepsNothing = errors.New("the controller is a Java broker or an earlier klamm, which keeps no deleted topics")

// sendOrder looks for the controller until the timeout ends. It never repeats an order that may have been carried out.
func sendOrder(ctx context.Context, client *kgo.Client, order undo.Order, timeout time.Duration) (undo.Outcome, error) {
	var outcome *undo.Outcome
	var failure error
	err := cluster.Await(ctx, timeout, func() error {
		snapshot, err := cluster.Read(ctx, client)
		if err == nil && snapshot.Controller < 0 {
			err = errors.New("the cluster has no controller")
		}
		if err == nil { // a dead controller is still named for a moment
			_, err = kmsg.NewPtrApiVersionsRequest().RequestWith(ctx, client.Broker(int(snapshot.Controller)))
		}
		if err != nil {
			return err
		}
		request := &kmsg.CreateTopicsRequest{TimeoutMillis: int32(orderTimeout.Milliseconds())}
		tagged.UndeleteOrder.SetJSON(&request.UnknownTags, order)
		response, err := request.RequestWith(ctx, client.Broker(int(snapshot.Controller)))
		if err != nil {
			failure = fmt.Errorf("the controller did not answer, so the outcome is unknown: %w", err)
			return nil
		}
		switch outcome = tagged.JSON[undo.Outcome](tagged.UndeleteOrder, &response.UnknownTags); {
		case outcome == nil:
			failure = errKeepsNothing
		case outcome.NotController:
			return errors.New("the controller is changing")
		case outcome.Error != "":
			failure = errors.New(outcome.Error)
		}
		return nil
	})
	if err := errors.Join(err, failure); err != nil {
		return undo.Outcome{}, err
	}
	return *outcome, nil
}

// DeletedTopics are those that can be brought back, newest first.
type DeletedTopics []undo.Deleted

// ListDeleted lists them. With namesOnly it is quick, and leaves out what is left of each.
func ListDeleted(ctx context.Context, client *kgo.Client, namesOnly bool, timeout time.Duration) (DeletedTopics, error) {
	outcome, err := sendOrder(ctx, client, undo.Order{Action: undo.List, NamesOnly: namesOnly}, timeout)
	return append(DeletedTopics{}, outcome.Topics...), err
}

// Print writes the table.
func (d DeletedTopics) Print(out io.Writer) {
	if len(d) == 0 {
		fmt.Fprintln(out, "No deleted topic is kept.")
		return
	}
	table := show.NewTable("TOPIC", "ID", "DELETED", "KEPT FOR", "PARTITIONS", "OFFSETS", "SIZE", "STATE")
	for _, t := range d {
		state := "whole"
		if t.Incomplete > 0 {
			state = show.Count(t.Incomplete, "partition") + " incomplete"
		}
		table.Row(t.Topic, t.ID.String(), show.Age(time.Since(t.DeletedAt))+" ago", show.Age(time.Until(t.KeptUntil)), t.Partitions, t.Offsets, show.Size(t.Bytes), state)
	}
	table.Write(out)
}

// Undeleted is a topic that has come back.
type Undeleted struct{ undo.Undeleted }

// Undelete returns once the brokers know the leaders, so the next command can use them.
func Undelete(ctx context.Context, client *kgo.Client, order undo.Order, timeout time.Duration) (Undeleted, error) {
	order.Action = undo.Undelete
	outcome, err := sendOrder(ctx, client, order, timeout)
	if err == nil && outcome.Undeleted == nil {
		err = errors.New("the controller's answer is empty")
	}
	if err != nil {
		return Undeleted{}, fmt.Errorf("cannot undelete topic %s: %w", show.Text(order.Topic), err)
	}
	result := Undeleted{*outcome.Undeleted}
	if !order.DryRun {
		if err := cluster.Await(ctx, timeout, func() error { return checkLeaders(ctx, client, result.Topic) }); err != nil {
			return result, fmt.Errorf("topic %s is back, but not all its partitions have a leader yet: %w", result.Topic, err)
		}
	}
	return result, nil
}

// Print says what came back, and what did not.
func (u Undeleted) Print(out io.Writer) {
	verb, as := "Brought back", ""
	if !u.Applied {
		verb = "Would bring back"
	}
	if u.Topic != u.From.Topic {
		as = " as " + u.Topic
	}
	fmt.Fprintf(out, "%s topic %s%s: %s, %s, its settings, and the offsets of %s.\n",
		verb, u.From.Topic, as, show.Count(u.From.Partitions, "partition"), show.Size(u.From.Bytes), show.Count(u.Groups, "group"))
	if u.From.Incomplete > 0 {
		fmt.Fprintf(out, "Committed records may be missing from %s:\n", show.Count(u.From.Incomplete, "partition"))
	}
	for _, loss := range u.From.Losses {
		fmt.Fprintf(out, "  partition %d: %s\n", loss.Partition, loss.Reason)
	}
	if len(u.WithoutOffsets) > 0 {
		fmt.Fprintf(out, "Groups in %s of %s get no offsets back, since no current klamm coordinates them.\n", show.Count(len(u.WithoutOffsets), "partition"), cluster.OffsetsTopic)
	}
	if u.AbortedTransactions > 0 {
		fmt.Fprintf(out, "Transactions that were open at the deletion count as aborted in this topic, whatever their outcome elsewhere: %d.\n", u.AbortedTransactions)
	}
	if len(u.Absent) > 0 {
		fmt.Fprintf(out, "Brokers that did not answer copy their replicas anew: %s.\n", show.IDs(u.Absent))
	}
	fmt.Fprintf(out, "No record expires by age before %s, unless you change retention.ms.\n", show.Time(u.HeldUntil))
	if !u.Applied {
		fmt.Fprintln(out, "\nThis was a dry run. Nothing has changed.")
	}
}

// Purged are deleted topics that can no longer be brought back.
type Purged struct {
	Topics DeletedTopics `json:"topics"`
	// Unconfirmed are the brokers that have yet to erase their replicas.
	Unconfirmed []int32 `json:"unconfirmed"`
	Applied     bool    `json:"applied"`
}

// Purge erases the deleted topics of a name, or the one with the order's id.
func Purge(ctx context.Context, client *kgo.Client, order undo.Order, timeout time.Duration) (Purged, error) {
	order.Action = undo.Purge
	outcome, err := sendOrder(ctx, client, order, timeout)
	if err == nil && len(outcome.Topics) == 0 {
		err = errors.New("no such deleted topic is kept")
	}
	if err != nil {
		return Purged{}, fmt.Errorf("cannot purge topic %s: %w", show.Text(order.Topic), err)
	}
	return Purged{outcome.Topics, append([]int32{}, outcome.Unconfirmed...), !order.DryRun}, nil
}

// Print lists them.
func (p Purged) Print(out io.Writer) {
	if !p.Applied {
		p.Topics.Print(out)
		fmt.Fprintln(out, "\nThis was a dry run. Nothing has changed.")
		return
	}
	for _, t := range p.Topics {
		fmt.Fprintf(out, "Purged topic %s, deleted %s ago.\n", t.Topic, show.Age(time.Since(t.DeletedAt)))
	}
	if len(p.Unconfirmed) > 0 {
		fmt.Fprintln(out, unconfirmed(p.Unconfirmed))
	}
}

func unconfirmed(brokers []int32) string {
	return fmt.Sprintf("These brokers erase their replicas only when they and their disks answer again: %s.", show.IDs(brokers))
}

// DeleteAndPurge deletes topics for good. It leaves earlier deleted topics of those names alone.
func DeleteAndPurge(ctx context.Context, client *kgo.Client, names []string, timeout time.Duration) (Changes, error) {
	before, err := cluster.Read(ctx, client)
	if err != nil {
		return nil, err
	}
	ids := map[string][16]byte{}
	for _, topic := range before.Topics {
		ids[topic.Name] = topic.ID
	}
	deleted, err := DeleteTopics(ctx, client, names)
	var changes Changes
	for _, change := range deleted {
		if change.Error != "" || ids[change.Name] == [16]byte{} { // a topic without an id is never kept
			changes = append(changes, change)
			continue
		}
		outcome, err := sendOrder(ctx, client, undo.Order{Action: undo.Purge, Topic: change.Name, ID: ids[change.Name]}, timeout)
		if errors.Is(err, errKeepsNothing) { // the brokers remove its files after file.delete.delay.ms
			changes = append(changes, change)
			continue
		}
		message := "Deleted and purged topic " + change.Name + "."
		if err != nil {
			err = fmt.Errorf("%w; it is deleted, so run 'klamm topic purge %s'", err, change.Name)
		}
		if len(outcome.Unconfirmed) > 0 {
			message += " " + unconfirmed(outcome.Unconfirmed)
		}
		changes.add("topic", change.Name, "purged", message, err)
	}
	return changes, err
}
