package swap

import (
	"flag"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/klamm/klamm/integration/internal/harness"
)

var full = flag.Bool("full", false, "make the journey from five releases, and in four ways from the last")

// width is the number of brokers, and of each thing that is spread over them.
const width = 3

// journey says how a cluster gets to klamm and back.
type journey struct {
	from harness.Release
	// killed picks, by their number from 0 to 5, the swaps that begin with SIGKILL.
	killed func(swap int) bool
	// With the controller last, each kind controls the other for a while.
	controllerFirst bool
	// stay is how many records each stage must carry.
	stay int64
	// java4 runs the clients of Kafka 4, which use its features while every broker is klamm.
	java4 bool
}

func TestThereAndBack(t *testing.T) {
	t.Parallel()
	twoKilled := func(swap int) bool { return swap == 1 || swap == 4 }
	journeys := map[string]journey{"2.8": {from: harness.Kafka28, killed: twoKilled, stay: 50}}
	if *full {
		journeys = map[string]journey{
			"2.4":                        {from: harness.Kafka24, killed: twoKilled, stay: 500},
			"2.8":                        {from: harness.Kafka28, killed: twoKilled, stay: 500},
			"3.3":                        {from: harness.Kafka33, killed: twoKilled, stay: 500},
			"3.6":                        {from: harness.Kafka36, killed: twoKilled, stay: 500},
			"3.9 clean stops":            {from: harness.Kafka39, killed: func(int) bool { return false }, stay: 1500},
			"3.9 kills":                  {from: harness.Kafka39, killed: func(int) bool { return true }, stay: 1500},
			"3.9 both, controller first": {from: harness.Kafka39, killed: func(swap int) bool { return swap%2 == 0 }, controllerFirst: true, stay: 1500},
			"3.9 with the features":      {from: harness.Kafka39, killed: twoKilled, stay: 500, java4: true},
		}
	}
	for _, name := range slices.Sorted(maps.Keys(journeys)) {
		t.Run(name, journeys[name].travel)
	}
	if *full {
		t.Run("3.9 Kerberos", travelWithKerberos)
	}
}

var swapSettings = map[string]string{
	"min.insync.replicas":                      "2",
	"auto.create.topics.enable":                "false",
	"zookeeper.session.timeout.ms":             "6000",
	"replica.fetch.backoff.ms":                 "100",
	"leader.imbalance.check.interval.seconds":  "1",
	"group.consumer.session.timeout.ms":        "10000",
	"group.consumer.min.session.timeout.ms":    "10000",
	"group.consumer.heartbeat.interval.ms":     "500",
	"group.consumer.min.heartbeat.interval.ms": "500",
	// Both journals are compacted along the way, by both kinds.
	"offsets.topic.segment.bytes":         "16384",
	"transaction.state.log.segment.bytes": "16384",
	"log.cleaner.backoff.ms":              "1000",
	"log.index.size.max.bytes":            "16384",
}

func (j journey) travel(t *testing.T) {
	c := startSecured(t, harness.Options{Brokers: harness.Brokers(width, harness.Java), JavaRelease: j.from, KafkasZooKeeper: j.from != harness.Kafka39}, swapSettings)
	o := newOperator(t, c)
	clients := harness.Kafka39
	if j.java4 {
		clients = harness.Kafka4
	}
	apps, idle, seen := startClients(t, c, clients), newIdleGroups(t, c), roles{}
	crossing := newCrossing(t, c)
	idle.commit()
	apps.waitForProgress(j.stay)
	o.do(backUp, c.Broker(1))

	swaps, began := 0, time.Now()
	for _, kind := range []harness.Kind{harness.Klamm, harness.Java} {
		if kind == harness.Java {
			c.WaitFeatures(j.from == harness.Kafka39) // an older migration has not ended
			if j.java4 {
				o.useFeatures(apps, j.stay)
				o.swap(c.Controller(), harness.Klamm, true)
				apps.waitForProgress(j.stay)
				o.leaveFeatures(apps)
			}
			wantText(t, o.do(featuresOff, c.Broker(1)), "switched off by an operator")
			idle.editByHand()
			wantText(t, o.do(readOffsets, c.Broker(1)), idleGroup(0), idleGroup(1), idleGroup(2))
			idle.createByHand()
			wantText(t, o.do(commitOffsets, c.Broker(1), "GROUP="+handMade), "NEW-OFFSET", handMade)
		}
		for left := slices.Clone(c.Brokers); len(left) > 0; swaps++ {
			b := j.next(left, c.Controller())
			left = slices.DeleteFunc(left, func(other *harness.Broker) bool { return other == b })
			o.swap(b, kind, j.killed(swaps))
			held := currentRoles(t, c)
			idle.check()
			idle.commit()
			apps.waitForProgress(j.stay)
			if len(left) > 0 {
				crossing.run()
				seen.addLasting(held, currentRoles(t, c))
			}
			t.Logf("%3.0f s: %s, killed before: %t; the controller is %s", time.Since(began).Seconds(), b, j.killed(swaps), c.Controller())
		}
	}
	apps.verify()
	idle.checkHandMade()
	for _, role := range []string{"controller", "leader", "follower", "group coordinator", "transaction coordinator"} {
		for _, kind := range []harness.Kind{harness.Klamm, harness.Java} {
			// Who wins the elections is up to chance when the controller goes first.
			if !seen[tenure{role, kind}] && (role != "controller" || !j.controllerFirst) {
				t.Errorf("%s was never %s in a mixed cluster", kind, role)
			}
		}
	}
}

func (j journey) next(left []*harness.Broker, controller *harness.Broker) *harness.Broker {
	return left[max(0, slices.IndexFunc(left, func(b *harness.Broker) bool { return (b == controller) == j.controllerFirst }))]
}

func (o *operator) swap(b *harness.Broker, kind harness.Kind, killed bool) {
	o.t.Helper()
	if b.Kind == harness.Java && kind == harness.Klamm {
		if verdict := o.do(preflight, b); !strings.Contains(verdict, "can be swapped") || strings.Contains(verdict, "did not tell") {
			o.t.Fatalf("preflight says:\n%s", verdict)
		}
	}
	if killed {
		b.Kill()
	} else {
		o.do(stopBroker, b, fmt.Sprint("PID=", b.Pid()))
		b.WaitStopped()
	}
	o.launch(b, kind)
	b.WaitStarted()
	o.do(awaitHealth, b)
	admin := o.Admin()
	defer admin.Close()
	harness.Eventually(o.t, "the preferred replicas lead", func() error {
		topics, err := admin.ListTopicsWithInternal(harness.Context(o.t))
		topics.EachPartition(func(p kadm.PartitionDetail) {
			if len(p.ISR) != len(p.Replicas) || p.Leader != p.Replicas[0] {
				err = fmt.Errorf("%+v", p)
			}
		})
		return err
	})
}

type tenure struct {
	role string
	kind harness.Kind
}

// roles is which kinds have been seen in which.
type roles map[tenure]bool

func (r roles) addLasting(before, after roles) {
	for held := range before {
		r[held] = r[held] || after[held]
	}
}

// currentRoles counts only what the applications use.
func currentRoles(t *testing.T, c *harness.Cluster) roles {
	r := roles{{"controller", c.Controller().Kind}: true}
	admin := c.Admin()
	defer admin.Close()
	for i := range int32(width) {
		leader := c.Leader("orders", i)
		r[tenure{"leader", leader.Kind}] = true
		for _, follower := range c.Others(leader) {
			r[tenure{"follower", follower.Kind}] = true
		}
		for role, found := range map[string]kadm.FindCoordinatorResponses{
			"group coordinator":       admin.FindGroupCoordinators(harness.Context(t), fmt.Sprint("readers-", i)),
			"transaction coordinator": admin.FindTxnCoordinators(harness.Context(t), fmt.Sprint("copier-", i)),
		} {
			harness.Check(t, found.Error())
			r[tenure{role, c.Broker(found.Sorted()[0].NodeID).Kind}] = true
		}
	}
	return r
}
