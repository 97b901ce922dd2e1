package doctor

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/klamm/klamm/broker/cluster"
	"github.com/klamm/klamm/broker/show"
	"github.com/klamm/klamm/coordinator"

	"github.com/klamm/klamm/broker/status"
)

type partitions []coordinator.PartitionTopology

func (ps partitions) String() string {
	var names []string
	for _, p := range slices.SortedStableFunc(slices.Values(ps), func(a, b coordinator.PartitionTopology) int { return cluster.UsersFirst(a.Topic, b.Topic) }) {
		names = append(names, idOf(p).String())
	}
	return show.Some(names)
}

// since returns the earliest of the partitions' last state changes.
func (ps partitions) since() time.Time {
	return slices.MinFunc(ps, func(a, b coordinator.PartitionTopology) int { return a.Changed.Compare(b.Changed) }).Changed
}

// checkPartitions makes one finding for each cause, however many partitions it affects.
func (e *evidence) checkPartitions(ctx context.Context) (found []Finding, _ error) {
	offline, missing, waiting := map[string]partitions{}, map[int32]partitions{}, map[int32]partitions{}
	for _, p := range e.Partitions {
		if _, deleting := e.Deleting[p.Topic]; deleting {
			continue
		}
		if !e.live(p.Leader) {
			holders := fmt.Sprint(slices.Sorted(slices.Values(p.ISR)))
			if len(p.ISR) == 0 {
				holders += brokerNames(p.Replicas)
			}
			offline[holders] = append(offline[holders], p)
			continue
		}
		for _, id := range cluster.Without(p.Replicas, p.ISR) {
			if !slices.Contains(p.Adding, id) {
				missing[id] = append(missing[id], p)
			}
			if len(p.Adding)+len(p.Removing) > 0 && !slices.Contains(p.Removing, id) {
				waiting[id] = append(waiting[id], p)
			}
		}
	}
	for _, holders := range slices.Sorted(maps.Keys(offline)) {
		found = append(found, e.offline(holders, offline[holders]))
	}
	for _, id := range slices.Sorted(maps.Keys(missing)) {
		found = append(found, e.underReplicated(ctx, id, missing[id]))
	}
	for _, id := range slices.Sorted(maps.Keys(waiting)) {
		found = append(found, e.stuckReassignment(id, waiting[id]))
	}
	for _, topic := range slices.Sorted(maps.Keys(e.Deleting)) {
		found = append(found, e.stuckDeletion(topic))
	}
	return found, nil
}

func (e *evidence) offline(holders string, ps partitions) Finding {
	p := ps[0]
	f := Finding{Kind: "offline-partition", subject: holders, Problem: fmt.Sprintf("%s cannot be read or written: %v", show.Count(len(ps), "partition"), ps)}
	if p.Leader < 0 { // a znode that still names a leader is older than the fault
		f.since = ps.since()
	}
	switch down := e.down(p.Replicas); {
	case len(p.ISR) > 0 && len(e.down(p.ISR)) == len(p.ISR):
		f.Cause = "No in-sync replica is left: " + areDown(p.ISR) + "."
		f.Cure = "Start " + brokerNames(p.ISR) + "."
	case len(p.ISR) == 0 && len(down) > 0:
		f.Cause = "No replica is known to be complete, and a leader is chosen only once all are there: " + areDown(down) + "."
		f.Cure = "Start " + brokerNames(down) + "."
	case len(p.ISR) == 0 && len(e.down(e.lastRewind.Expected)) > 0:
		down = e.down(e.lastRewind.Expected)
		f.Cause = "ZooKeeper went back in time, and these logs may have been moved to any broker: " + areDown(down) + "."
		f.Cure = "Start " + brokerNames(down) + "."
	default:
		up := cluster.Without(p.Replicas, down)
		if len(p.ISR) > 0 {
			up = cluster.Without(p.ISR, down)
		}
		f.Cause = fmt.Sprintf("The controller has not elected %s, though registered: the replica's log dir is offline, or the controller is stuck.", brokerNames(up))
		f.Cure = "Repair any offline log dir. Otherwise have a new controller reload everything: " + e.reelect()
		return f
	}
	if i := slices.IndexFunc(ps, func(p coordinator.PartitionTopology) bool { return slices.ContainsFunc(p.Replicas, e.live) }); i >= 0 {
		f.Cure += fmt.Sprintf(" If that is impossible, a stale replica can lead, which LOSES acknowledged records: %s --election-type unclean --topic %s --partition %d",
			e.tool("kafka-leader-election"), ps[i].Topic, ps[i].Index)
	}
	return f
}

// behind is how many bytes a broker's replicas lack.
func (e *evidence) behind(broker int32, ps partitions) (bytes int64) {
	for _, p := range ps {
		bytes += max(0, e.disks[p.Leader].Sizes[idOf(p)]-e.disks[broker].Sizes[idOf(p)])
	}
	return bytes
}

func (e *evidence) underReplicated(ctx context.Context, broker int32, ps partitions) Finding {
	registered, live := e.Brokers[broker]
	f := Finding{
		Kind: "under-replicated", subject: fmt.Sprint(broker, live), since: ps.since(),
		Problem: fmt.Sprintf("broker %d is out of sync in %s: %v", broker, show.Count(len(ps), "partition"), ps),
	}
	if registered.After(f.since) { // the grace period starts when the broker came back
		f.since = registered
	}
	if refusing := e.underMinimum(ctx, ps); refusing > 0 {
		f.Problem += fmt.Sprintf("; in %d of them acks=all writes fail because the ISR is below min.insync.replicas", refusing)
	}
	switch {
	case !live:
		f.Cause = fmt.Sprintf("Broker %d is down, or cut off from ZooKeeper or the other brokers.", broker)
		f.Cure = fmt.Sprintf("Start it. If it does not start, 'klamm preflight' on its machine says why, such as a refused login. If it is gone for good: klamm decommission %d", broker)
	case slices.Contains(e.tooOld, broker):
		f.Cause, f.Cure = fmt.Sprintf("Broker %d is too old for the cluster's protocol.", broker), "Replace it, as said above."
	case slices.ContainsFunc(e.disks[broker].Dirs, func(d cluster.Dir) bool { return d.Stalled }):
		f.Cause, f.Cure = fmt.Sprintf("A log dir of broker %d does not answer.", broker), "It catches up by itself once the disk does."
	case slices.ContainsFunc(e.disks[broker].Dirs, func(d cluster.Dir) bool { return d.Offline }):
		f.Cause = fmt.Sprintf("A log dir of broker %d is offline.", broker)
		f.Cure = "Repair or replace the disk, then restart the broker."
	default:
		f.Cause = fmt.Sprintf("Broker %d runs but is %v behind: it is catching up, throttled, short of disk or cut off from the leaders.", broker, show.Size(e.behind(broker, ps)))
		f.Cure = fmt.Sprintf("If that figure falls, wait. If not, read its log, and check its disk and its link to broker %d.", ps[0].Leader)
	}
	return f
}

func (e *evidence) underMinimum(ctx context.Context, ps partitions) (count int) {
	if len(e.views) == 0 {
		return 0
	}
	var topics []string
	for _, p := range ps {
		topics = append(topics, p.Topic)
	}
	minimum := cluster.MinISRs(ctx, e.Client, slices.Compact(topics)...)
	for _, p := range ps {
		health := status.Health{Replicas: len(p.Replicas), Adding: len(p.Adding), ISR: len(p.ISR)}
		if health.WithMinISR(minimum[p.Topic]).UnderMinISR() {
			count++
		}
	}
	return count
}

func (e *evidence) stuckReassignment(broker int32, ps partitions) Finding {
	f := Finding{
		Kind: stuckReassignment, subject: fmt.Sprint(broker, e.live(broker)),
		Problem: fmt.Sprintf("the move of %s to broker %d gets no further: %v", show.Count(len(ps), "partition"), broker, ps),
	}
	if !e.live(broker) {
		f.Cause = fmt.Sprintf("Broker %d is down, and a move ends only when every new replica is in sync.", broker)
		f.Cure = fmt.Sprintf("Start it, send the replicas elsewhere with 'klamm decommission %d', or give up with 'klamm rebalance --cancel'.", broker)
		return f
	}
	f.backlog = e.behind(broker, ps)
	f.Cause = fmt.Sprintf("Broker %d is %v behind and not gaining: the throttle is below the rate of writes, or it cannot fetch from the leaders.", broker, show.Size(f.backlog))
	f.Cure = "Run the command that began the move again, with a higher --throttle, or give up with 'klamm rebalance --cancel'."
	return f
}

func (e *evidence) stuckDeletion(topic string) Finding {
	f := Finding{Kind: "stuck-deletion", subject: topic, since: e.Deleting[topic], Problem: "topic " + topic + " is still being deleted, so its name cannot be used"}
	var down []int32
	moving := false
	for _, p := range e.Partitions {
		if p.Topic == topic {
			down, moving = append(down, cluster.Without(e.down(p.Replicas), down)...), moving || len(p.Adding)+len(p.Removing) > 0
		}
	}
	switch {
	case len(down) > 0:
		f.Cause = "Every replica must confirm, and " + areDown(down) + "."
		f.Cure = "Start " + brokerNames(down) + ". A new broker with the same broker.id and an empty disk will do."
	case moving:
		f.Cause, f.Cure = "A Java controller waits for the topic's reassignment to end.", "Let it end, or: klamm rebalance --cancel"
	default:
		f.Cause = "Every replica's broker is up, so one has an offline log dir, or the controller is stuck or refused by ZooKeeper."
		f.Cure = "Repair any offline log dir, and fix any refusal in the controller's log. Otherwise have a new controller reload everything: " + e.reelect()
	}
	return f
}
