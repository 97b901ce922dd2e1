package commands

import (
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/klamm/klamm/integration/internal/harness"
	"github.com/klamm/klamm/integration/internal/ledger"
)

type plan struct {
	Moves []struct {
		From, To []int32
		Started  bool
	}
}

func (p plan) copies() (n int) {
	for _, move := range p.Moves {
		n += len(slices.DeleteFunc(slices.Clone(move.To), func(id int32) bool { return slices.Contains(move.From, id) }))
	}
	return n
}

// shares counts each broker's replicas and leaders of a topic, by ZooKeeper.
func (o operator) shares(topic string) (replicas, leaders map[int32]int) {
	var assignment struct{ Partitions map[int32][]int32 }
	harness.Check(o.t, o.ZooKeeper.GetJSON("/brokers/topics/"+topic, &assignment))
	replicas, leaders = map[int32]int{}, map[int32]int{}
	for partition, ids := range assignment.Partitions {
		for _, id := range ids {
			replicas[id]++
		}
		leaders[o.Leader(topic, partition).ID]++
	}
	return replicas, leaders
}

func (o operator) throttled() bool {
	return strings.Contains(o.run("zk", "/config/brokers")+o.run("zk", "/config/topics"), "throttled")
}

// fill writes more than a throttle lets through in its first fetches.
func (o operator) fill(topic string, partition int) {
	o.write(topic, partition, 6)
}

// startSlowMove runs a command under a throttle too low to finish, and interrupts it.
func (o operator) startSlowMove(signal syscall.Signal, args ...string) *harness.Process {
	p := o.spawn(append(args, "--yes", "--throttle", "1kB")...)
	awaitOutput(o.t, p, " moves ")
	harness.Check(o.t, p.Signal(signal))
	if p.Exit() == nil {
		o.t.Fatalf("the throttle did not hold the move:\n%s", p.Stderr())
	}
	return p
}

func TestMoves(t *testing.T) {
	t.Parallel()
	each(t, map[string]func(*testing.T, clusters){
		"a fourth broker is filled and emptied under load": fourthBroker,
		"racks are kept apart and a dead broker replaced":  racksAndDeadBroker,
	}, newClusters(t))
}

func fourthBroker(t *testing.T, shared clusters) {
	o := shared.start(t, klamms(3))
	o.CreateTopic("orders", 4, 3, "min.insync.replicas=2")
	o.CreateTopic("bulk", 4, 3)
	for partition := range 4 {
		o.fill("bulk", partition)
	}
	fourth := o.Add(harness.Klamm)
	fourth.Start()
	o.WaitForBrokers()
	load := ledger.Start(t, o.Cluster, "orders")

	equal(t, "replicas to copy", decode[plan](t, o.run("rebalance", "--sample", "0", "--dry-run", "--json")).copies(), 6)
	o.refuses("add --yes", "rebalance", "--sample", "0")
	equal(t, "throttled before a yes", o.throttled(), false)

	says(t, o.startSlowMove(syscall.SIGINT, "rebalance", "--sample", "0").Stderr(), "Run the same command again")
	equal(t, "throttled after Ctrl-C", o.throttled(), true)
	says(t, o.run("status"), "being moved", "Healthy.")
	load.WaitForProgress()
	says(t, o.run("rebalance", "--sample", "0", "--yes"), "Already under way")
	equal(t, "throttled at the end", o.throttled(), false)
	for _, topic := range []string{"orders", "bulk"} {
		replicas, _ := o.shares(topic)
		equal(t, "replicas of "+topic, replicas, map[int32]int{1: 3, 2: 3, 3: 3, 4: 3})
	}
	_, leaders := o.shares("orders")
	_, more := o.shares("bulk")
	for id := range int32(4) {
		equal(t, "leaders", leaders[id+1]+more[id+1], 2)
	}
	says(t, o.run("rebalance", "--sample", "0"), "Nothing to move.")
	load.WaitForProgress()

	o.startSlowMove(syscall.SIGKILL, "decommission", "4")
	says(t, o.exits(0, "", "decommission", "4", "--yes"), "100%", "Broker 4 holds no replica")
	equal(t, "throttled at the end", o.throttled(), false)
	for _, topic := range []string{"orders", "bulk"} {
		replicas, _ := o.shares(topic)
		equal(t, "replicas of "+topic, replicas, map[int32]int{1: 4, 2: 4, 3: 4})
	}
	fourth.Stop()
	load.Verify()
	equal(t, "bulk records", o.run("consume", "bulk", "-e", "-f", "%V "), strings.Repeat("100000 ", 240))
	ledger.CompareReplicas(t, o.Cluster, "bulk")
	o.refuses("only 2 of the brokers would be left", "decommission", "3", "--yes")
	o.refuses("there is no broker 7", "decommission", "7", "--yes")
}

func racksAndDeadBroker(t *testing.T, shared clusters) {
	o := shared.start(t, harness.Options{})
	for _, rack := range []string{"a", "a", "b", "b"} {
		b := o.Add(harness.Klamm)
		b.Settings["broker.rack"] = rack
		b.Start()
	}
	o.WaitForBrokers()
	o.CreateTopicOn("orders", slices.Repeat([][]int32{{1, 2}}, 4), "follower.replication.throttled.replicas=*")
	o.pipe(numbered(100), "produce", "orders")
	o.run("rebalance", "--sample", "0", "--yes")
	replicas, leaders := o.shares("orders")
	equal(t, "replicas", replicas, map[int32]int{1: 2, 2: 2, 3: 2, 4: 2})
	equal(t, "leaders", leaders, map[int32]int{1: 1, 2: 1, 3: 1, 4: 1})
	says(t, o.run("zk", "/config/topics/orders"), "orders follower.replication.throttled.replicas=*\n")

	o.Broker(4).Stop()
	o.WaitForBrokers()
	o.refuses("broker 4 is down", "rebalance", "--sample", "0", "--yes")
	o.run("decommission", "4", "--yes", "--throttle", "0")
	replicas, _ = o.shares("orders")
	equal(t, "replicas", replicas, map[int32]int{1: 2, 2: 2, 3: 4})
	equal(t, "records", sortedLines(o.run("consume", "orders", "-e")), sortedLines(numbered(100)))
}

func movesOnJava(t *testing.T, o operator) {
	o.CreateTopicOn("lopsided", [][]int32{{1}, {1}})
	o.fill("lopsided", 0)
	o.fill("lopsided", 1)
	o.startSlowMove(syscall.SIGINT, "rebalance", "--sample", "0", "--topic", "lopsided")
	says(t, o.run("rebalance", "--cancel"), "Cancelled 1 move.")
	equal(t, "throttled after a cancel", o.throttled(), false)
	says(t, o.run("rebalance", "--sample", "100ms", "--topic", "lopsided", "--yes"), "Move 1 partition")
	replicas, _ := o.shares("lopsided")
	equal(t, "replicas", replicas, map[int32]int{1: 1, 2: 1})
	equal(t, "throttled at the end", o.throttled(), false)
	equal(t, "records", o.run("consume", "lopsided", "-e", "-f", "%V "), strings.Repeat("100000 ", 120))
}
