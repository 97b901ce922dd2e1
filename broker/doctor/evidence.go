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

	"github.com/klamm/klamm/broker/cluster"
	"github.com/klamm/klamm/broker/show"
	"github.com/klamm/klamm/coordinator"
	"github.com/klamm/klamm/coordinator/rewind"

	"github.com/klamm/klamm/broker/status"
)

// longAgo is the start time of a fault that is reported at once, without a grace period.
var longAgo = time.Unix(0, 0)

// evidence is what one scan gathered. The brokers' metadata is compared with Topology.
type evidence struct {
	*Doctor
	coordinator.Topology
	topologyErr error
	// bootstrap is the metadata from any one broker. It has the addresses that clients on this machine
	// are given.
	bootstrap    cluster.Snapshot
	bootstrapErr error
	views        map[int32]cluster.Snapshot
	metadataErrs map[int32]error
	disks        cluster.Disks
	diskErrs     map[int32]error
	groups       []status.Group
	advice       []string
	// tooOld are the Java brokers that cannot speak the cluster's protocol.
	tooOld     []int32
	lastRewind rewind.Record
}

// checks are in the order of the report: causes before their effects.
var checks = []struct {
	name string
	run  func(*evidence, context.Context) ([]Finding, error)
}{
	{"the logins", (*evidence).checkLogins},
	{"ZooKeeper", (*evidence).checkZooKeeper},
	{"ZooKeeper's servers", (*evidence).checkServers},
	{"the Java brokers' protocol", (*evidence).checkProtocol},
	{"the brokers", (*evidence).checkBrokers},
	{"the disks", (*evidence).checkDisks},
	{"the certificates", (*evidence).checkCertificates},
	{"the records", (*evidence).checkRecords},
	{"the partitions", (*evidence).checkPartitions},
	{"the groups", (*evidence).checkGroups},
	{"the transactions", (*evidence).checkTransactions},
	{"the features", (*evidence).checkFeatures},
}

func (d *Doctor) scan(ctx context.Context) (*evidence, []Finding, error) {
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
	bounded(e.readBootstrap)
	bounded(func(ctx context.Context) {
		e.views, e.metadataErrs = cluster.AskEach(d.Client, e.bootstrap.BrokerIDs(), func(_ int32, broker kmsg.Requestor) (cluster.Snapshot, error) {
			return cluster.Read(ctx, broker)
		})
	})
	if d.ZooKeeper != nil {
		e.Topology, e.topologyErr = d.ZooKeeper.Topology(ctx)
	}
	switch {
	case e.topologyErr != nil && e.bootstrapErr != nil:
		return nil, fmt.Errorf("neither a broker nor ZooKeeper answers: %w; %w", e.bootstrapErr, e.topologyErr)
	case e.topologyErr != nil:
		bounded(e.topologyFromBrokers)
	case e.ClusterID == "":
		return nil, fmt.Errorf("ZooKeeper holds no cluster at %s; is the chroot right?", d.Connect)
	case e.bootstrapErr == nil && e.ClusterID != e.bootstrap.ClusterID:
		return nil, fmt.Errorf("the brokers are cluster %s, but ZooKeeper at %s holds cluster %s", e.bootstrap.ClusterID, d.Connect, e.ClusterID)
	}
	bounded(func(ctx context.Context) {
		e.disks, e.diskErrs = cluster.ReadDisks(ctx, d.Client, e.answered())
	})
	return e, nil
}

// readBootstrap tries the seed brokers first, since every advertised address may be wrong.
func (e *evidence) readBootstrap(ctx context.Context) {
	for _, seed := range e.Client.SeedBrokers() {
		// A broker that has only just started lists nobody.
		if e.bootstrap, e.bootstrapErr = cluster.Read(ctx, seed); e.bootstrapErr == nil && len(e.bootstrap.Brokers) > 0 {
			return
		}
	}
	if len(e.Client.DiscoveredBrokers()) > 0 {
		e.bootstrap, e.bootstrapErr = cluster.Read(ctx, e.Client)
	}
}

// topologyFromBrokers fills in Topology from the brokers' metadata, when ZooKeeper cannot be read.
func (e *evidence) topologyFromBrokers(ctx context.Context) {
	e.Topology = coordinator.Topology{ClusterID: e.bootstrap.ClusterID, Controller: e.bootstrap.Controller, Brokers: map[int32]time.Time{}}
	for _, id := range e.bootstrap.BrokerIDs() {
		e.Brokers[id] = time.Time{}
	}
	moves, _ := cluster.ReadMoves(ctx, e.Client) // without them a new replica counts as missing
	for _, p := range e.bootstrap.Partitions() {
		reported := coordinator.PartitionTopology{Topic: p.Topic, Index: p.Index, Started: true, Leader: p.Leader, Replicas: p.Replicas, ISR: p.ISR}
		if move, moving := moves[p.ID]; moving {
			reported.Adding, reported.Removing = cluster.Without(move.To, move.From), cluster.Without(move.From, move.To)
		}
		e.Partitions = append(e.Partitions, reported)
	}
}

func (e *evidence) live(broker int32) bool {
	_, registered := e.Brokers[broker]
	return registered
}

func (e *evidence) down(brokers []int32) []int32 {
	return slices.DeleteFunc(slices.Clone(brokers), e.live)
}

// withReachableLeader drops the partitions whose leader did not answer, since requests to it would
// only time out.
func (e *evidence) withReachableLeader(partitions []cluster.Partition) []cluster.Partition {
	return cluster.LedBy(e.answered(), partitions)
}

func (e *evidence) answered() []int32 { return slices.Sorted(maps.Keys(e.views)) }

// tool returns the start of a command line for one of Kafka's scripts.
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
