package doctor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/cmd/klamm/internal/cluster"
	"github.com/klamm/klamm/cmd/klamm/internal/show"
	"github.com/klamm/klamm/coordinator"
	"github.com/klamm/klamm/coordinator/rewind"

	"github.com/klamm/klamm/broker/status"
)

// longAgo is the start of a fault that needs no watching.
var longAgo = time.Unix(0, 0)

// evidence is what one look gathered. The Topology is the truth that brokers are held to.
type evidence struct {
	*Doctor
	coordinator.Topology
	topologyErr error
	// directory is some broker's answer. Its addresses are those that clients here are given.
	directory    cluster.Snapshot
	directoryErr error
	views        map[int32]cluster.Snapshot
	silent       map[int32]error
	disks        cluster.Disks
	diskErrs     map[int32]error
	groups       []status.Group
	advice       []string
	lastRewind   rewind.Record
}

// checks are in the order of the report: causes before their effects.
var checks = []struct {
	name string
	run  func(*evidence, context.Context) ([]Finding, error)
}{
	{"ZooKeeper", (*evidence).checkZooKeeper},
	{"ZooKeeper's servers", (*evidence).checkServers},
	{"the brokers", (*evidence).checkBrokers},
	{"the disks", (*evidence).checkDisks},
	{"the records", (*evidence).checkRecords},
	{"the partitions", (*evidence).checkPartitions},
	{"the groups", (*evidence).checkGroups},
	{"the transactions", (*evidence).checkTransactions},
}

func (d *Doctor) look(ctx context.Context) (*evidence, []Finding, error) {
	e, err := d.gather(ctx)
	if err != nil {
		return nil, nil, err
	}
	var all []Finding
	for _, check := range checks {
		bounded, cancel := context.WithTimeout(ctx, d.Timeout)
		found, err := check.run(e, bounded)
		cancel()
		if err != nil {
			f := Finding{Kind: unchecked, subject: check.name, Problem: "not all of " + check.name + " could be checked", Cause: err.Error()}
			if isDenial(err) {
				f.since, f.Cure = longAgo, "Run this as a user who may describe the cluster and every topic, group and transactional id, and read "+cluster.OffsetsTopic+"."
			} else if errors.Is(err, d.NoZooKeeper) {
				f.since, f.Problem = longAgo, "the brokers were not compared with ZooKeeper"
				f.Cure = "Give --zookeeper an address that works from here. If ZooKeeper is down, start it: until then no leader is elected and no topic changed."
			}
			found = append(found, f)
		}
		for _, f := range found {
			f.check = check.name
			all = append(all, f)
		}
	}
	return e, all, ctx.Err()
}

func isDenial(err error) bool {
	code, answered := errors.AsType[*kerr.Error](err)
	return answered && strings.HasSuffix(code.Message, "AUTHORIZATION_FAILED")
}

func (d *Doctor) gather(ctx context.Context) (*evidence, error) {
	e := &evidence{Doctor: d, topologyErr: d.NoZooKeeper}
	bounded := func(work func(context.Context)) {
		ctx, cancel := context.WithTimeout(ctx, d.Timeout)
		defer cancel()
		work(ctx)
	}
	bounded(e.readDirectory)
	bounded(func(ctx context.Context) {
		e.views, e.silent = cluster.AskEach(d.Client, e.directory.BrokerIDs(), func(_ int32, broker kmsg.Requestor) (cluster.Snapshot, error) {
			return cluster.Read(ctx, broker)
		})
	})
	if d.ZooKeeper != nil {
		e.Topology, e.topologyErr = d.ZooKeeper.Topology(ctx)
	}
	switch {
	case e.topologyErr != nil && e.directoryErr != nil:
		return nil, fmt.Errorf("neither a broker nor ZooKeeper answers: %w; %w", e.directoryErr, e.topologyErr)
	case e.topologyErr != nil:
		bounded(e.believeBrokers)
	case e.ClusterID == "":
		return nil, fmt.Errorf("ZooKeeper holds no cluster at %s; is the chroot right?", d.Connect)
	case e.directoryErr == nil && e.ClusterID != e.directory.ClusterID:
		return nil, fmt.Errorf("the brokers are cluster %s, but ZooKeeper at %s holds cluster %s", e.directory.ClusterID, d.Connect, e.ClusterID)
	}
	bounded(func(ctx context.Context) {
		e.disks, e.diskErrs = cluster.ReadDisks(ctx, d.Client, e.answered())
	})
	return e, nil
}

// readDirectory tries the seeds first, since every advertised address may be wrong.
func (e *evidence) readDirectory(ctx context.Context) {
	for _, seed := range e.Client.SeedBrokers() {
		// A broker that has only just started lists nobody.
		if e.directory, e.directoryErr = cluster.Read(ctx, seed); e.directoryErr == nil && len(e.directory.Brokers) > 0 {
			return
		}
	}
	if len(e.Client.DiscoveredBrokers()) > 0 {
		e.directory, e.directoryErr = cluster.Read(ctx, e.Client)
	}
}

// believeBrokers stands in for ZooKeeper with what a broker says.
func (e *evidence) believeBrokers(ctx context.Context) {
	e.Topology = coordinator.Topology{ClusterID: e.directory.ClusterID, Controller: e.directory.Controller, Brokers: map[int32]time.Time{}}
	for _, id := range e.directory.BrokerIDs() {
		e.Brokers[id] = time.Time{}
	}
	moves, _ := cluster.ReadMoves(ctx, e.Client) // without them a new replica counts as missing
	for _, p := range e.directory.Partitions() {
		believed := coordinator.PartitionTopology{Topic: p.Topic, Index: p.Index, Started: true, Leader: p.Leader, Replicas: p.Replicas, ISR: p.ISR}
		if move, moving := moves[p.ID]; moving {
			believed.Adding, believed.Removing = cluster.Without(move.To, move.From), cluster.Without(move.From, move.To)
		}
		e.Partitions = append(e.Partitions, believed)
	}
}

func (e *evidence) live(broker int32) bool {
	_, registered := e.Brokers[broker]
	return registered
}

func (e *evidence) down(brokers []int32) []int32 {
	return slices.DeleteFunc(slices.Clone(brokers), e.live)
}

// answering leaves out the partitions whose leader would only make the doctor wait.
func (e *evidence) answering(partitions []cluster.Partition) []cluster.Partition {
	return cluster.LedBy(e.answered(), partitions)
}

func (e *evidence) answered() []int32 { return slices.Sorted(maps.Keys(e.views)) }

// tool is the start of a command line of Kafka's.
func (e *evidence) tool(name string) string {
	return name + ".sh --bootstrap-server " + show.Word(e.Bootstrap)
}

func (e *evidence) reelect() string {
	return "zookeeper-shell.sh " + show.Word(cmp.Or(e.Connect, "ZOOKEEPER")) + " delete /controller"
}

func idOf(p coordinator.PartitionTopology) status.ID {
	return status.ID{Topic: p.Topic, Index: p.Index}
}

func brokerNames(ids []int32) string {
	if len(ids) == 1 {
		return fmt.Sprint("broker ", ids[0])
	}
	return "brokers " + show.IDs(slices.Sorted(slices.Values(ids)))
}

func areDown(ids []int32) string {
	if len(ids) == 1 {
		return brokerNames(ids) + " is down"
	}
	return brokerNames(ids) + " are down"
}
