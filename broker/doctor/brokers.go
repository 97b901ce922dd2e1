package doctor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"syscall"

	"github.com/klamm/klamm/broker/cluster"
	"github.com/klamm/klamm/broker/show"
)

func (e *evidence) checkBrokers(context.Context) (found []Finding, _ error) {
	if e.bootstrapErr != nil {
		return nil, fmt.Errorf("no broker answers at %s: %w", e.Bootstrap, e.bootstrapErr)
	}
	for _, b := range e.bootstrap.Brokers {
		if !e.live(b.ID) || slices.Contains(e.tooOld, b.ID) {
			continue // it is not registered, so this metadata is stale, or it has been named already
		}
		if cause, cure := e.unreachable(b); cause != "" {
			found = append(found, Finding{
				Kind: "unreachable-address", subject: fmt.Sprint(b.ID, e.Brokers[b.ID]), Cause: cause, Cure: cure,
				Problem: fmt.Sprintf("broker %d advertises %s, where clients on this machine do not reach it", b.ID, b.Address),
			})
		} else if difference := e.disagreement(b.ID); difference != "" && e.topologyErr == nil {
			found = append(found, Finding{
				Kind: "stale-metadata", subject: fmt.Sprint(b.ID, e.Brokers[b.ID]),
				Problem: fmt.Sprintf("broker %d disagrees with ZooKeeper: %s", b.ID, difference),
				Cause:   fmt.Sprintf("The controller, broker %d, cannot reach it or is stuck, or a znode was edited behind the controller's back.", e.Controller),
				Cure:    "Check that brokers reach, and can log in to, each other's inter-broker listener. Then have a new controller reload everything: " + e.reelect(),
			})
		}
	}
	return found, nil
}

func (e *evidence) unreachable(b cluster.Broker) (cause, cure string) {
	cure = fmt.Sprintf("Set advertised.listeners on broker %d to an address of its own that clients can reach, and restart it.", b.ID)
	duplicate := slices.IndexFunc(e.bootstrap.Brokers, func(other cluster.Broker) bool {
		return other.ID != b.ID && other.Address == b.Address && e.live(other.ID)
	})
	err := e.metadataErrs[b.ID]
	lookup, _ := errors.AsType[*net.DNSError](err)
	operation, _ := errors.AsType[*net.OpError](err)
	switch {
	case duplicate >= 0:
		return fmt.Sprintf("Broker %d advertises the same address.", e.bootstrap.Brokers[duplicate].ID), cure
	case err == nil && e.views[b.ID].ClusterID != e.ClusterID:
		return fmt.Sprintf("A broker of another cluster, %s, answers there.", e.views[b.ID].ClusterID), cure
	case err == nil:
		return "", ""
	case lookup != nil:
		return fmt.Sprintf("The name %s does not resolve here.", lookup.Name), cure + " Or add the name to DNS."
	case errors.Is(err, syscall.ECONNREFUSED):
		return "It is registered in ZooKeeper, but nothing listens at that address: the host or port is wrong, or a container's port is not published.", cure
	case operation != nil && operation.Op == "dial":
		return fmt.Sprintf("No connection can be made (%v): the address is private to another network, or a firewall drops it.", operation.Err), cure + " Or open the port."
	}
	return fmt.Sprintf("A connection opens, but no answer comes (%v): the broker is frozen or overloaded, or something else listens there.", err),
		fmt.Sprintf("Look at the log and the load of broker %d, and check what has that port.", b.ID)
}

// disagreement describes the first difference between a broker's metadata and ZooKeeper, or is empty.
func (e *evidence) disagreement(broker int32) string {
	view := e.views[broker]
	if live := slices.Sorted(maps.Keys(e.Brokers)); !slices.Equal(view.BrokerIDs(), live) {
		return fmt.Sprintf("it lists the brokers %v, not %v", view.BrokerIDs(), live)
	}
	if view.Controller != e.Controller && e.Controller >= 0 {
		return fmt.Sprintf("it takes broker %d for the controller, not %d", view.Controller, e.Controller)
	}
	for _, p := range e.Partitions {
		if _, deleting := e.Deleting[p.Topic]; deleting || !p.Started || !e.live(p.Leader) {
			continue
		}
		switch reported, known := view.Partition(idOf(p)); {
		case !known && e.isListed(p.Topic):
			return fmt.Sprintf("it does not know %s", idOf(p))
		case !known: // ACLs may hide it from this user
		case reported.Leader != p.Leader:
			return fmt.Sprintf("it takes broker %d for the leader of %s, not %d", reported.Leader, idOf(p), p.Leader)
		case !sameSet(reported.ISR, p.ISR):
			return fmt.Sprintf("it has %v as the ISR of %s, not %v", reported.ISR, idOf(p), p.ISR)
		case !sameSet(reported.Replicas, p.Replicas):
			return fmt.Sprintf("it has %v as the replicas of %s, not %v", reported.Replicas, idOf(p), p.Replicas)
		}
	}
	return ""
}

func (e *evidence) isListed(topic string) bool {
	for _, view := range e.views {
		if _, listed := view.Topic(topic); listed {
			return true
		}
	}
	return false
}

func sameSet(a, b []int32) bool { return len(a) == len(b) && len(cluster.Without(a, b)) == 0 }

func (e *evidence) checkDisks(context.Context) (found []Finding, err error) {
	for _, id := range e.answered() {
		if e.diskErrs[id] != nil {
			err = fmt.Errorf("broker %d does not describe its log dirs: %w", id, e.diskErrs[id])
		}
		for _, dir := range e.disks[id].Dirs {
			subject := fmt.Sprint(id, dir.Path)
			if dir.Stalled {
				found = append(found, Finding{
					Kind: "stalled-log-dir", subject: subject, since: longAgo,
					Problem: fmt.Sprintf("log dir %s of broker %d does not answer", dir.Path, id),
					Cause:   "A read or write there has taken longer than klamm.disk.stall.timeout.ms, so its replicas are offline.",
					Cure:    "Look at the disk, its controller or its network storage. The replicas come back by themselves when it answers.",
				})
			} else if dir.Offline {
				found = append(found, Finding{
					Kind: "offline-log-dir", subject: subject, since: longAgo,
					Problem: fmt.Sprintf("log dir %s of broker %d is offline", dir.Path, id),
					Cause:   "The broker met an I/O error there, which its log names.",
					Cure:    fmt.Sprintf("Repair or replace the disk, then restart broker %d.", id),
				})
			} else if dir.UsedPercent() >= e.DiskLimit {
				found = append(found, Finding{
					Kind: "disk-nearly-full", subject: subject, since: longAgo,
					Problem: fmt.Sprintf("the disk under %s of broker %d is %d%% full, with %v free", dir.Path, id, dir.UsedPercent(), show.Size(dir.Free)),
					Cause:   describeUsage(e.disks[id], dir),
					Cure:    "Lower retention.ms or retention.bytes of the largest topics, free or add space, or add a broker and run 'klamm rebalance'.",
				})
			}
		}
	}
	return found, err
}

func describeUsage(disk cluster.Disk, dir cluster.Dir) string {
	sizes, total := map[string]int64{}, int64(0)
	for id, size := range disk.Sizes {
		sizes[id.Topic], total = sizes[id.Topic]+size, total+size
	}
	if used := dir.Total - dir.Free; total < used/2 {
		return fmt.Sprintf("Most of it is not Kafka data: the broker's replicas take %v of the %v in use.", show.Size(total), show.Size(used))
	}
	var largest []string
	for _, topic := range slices.SortedFunc(maps.Keys(sizes), func(a, b string) int { return cmp.Compare(sizes[b], sizes[a]) }) {
		largest = append(largest, fmt.Sprintf("%s (%v)", topic, show.Size(sizes[topic])))
	}
	return "The broker's largest topics are " + show.Some(largest) + "."
}
