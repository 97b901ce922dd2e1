package coordinator_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/go-zookeeper/zk"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/coordinator/internal/session"
	"github.com/klamm/klamm/coordinator/internal/znode"
)

func TestTheControllerIsNeitherDeafNorLooping(t *testing.T) {
	scenarios(t, map[string]func(*testing.T, *cluster){
		"after its watches are refused":    watchesRefused,
		"after a move too large to record": hugeReassignment,
		"after ACLs lock some znodes":      lockedZnodes,
	})
}

func watchesRefused(t *testing.T, c *cluster) {
	c.configure = withoutFastFailover
	one := c.start(1)
	two := c.start(2)
	c.createTopic("t", []int32{2, 1})
	var configs latest
	c.must(one.client.WatchConfigs(t.Context(), []string{"topics"}, func(_, name string, config map[string]string) { configs.put(name, config) }))

	one.zooKeeper.ThrottleSetWatches()
	one.zooKeeper.Heal() // drops the connection
	c.awaitLog("lost the connection")
	// The controller serves a request only once it has read again all that the reconnect made stale.
	c.await("the controller is back", func() bool {
		return one.ListPartitionReassignments(c.request(), &kmsg.ListPartitionReassignmentsRequest{}).ErrorCode == 0
	})
	two.Leave()
	c.awaitLeadership("t", "leader 1 isr [1]")
	c.must(c.setConfig("topics", "t", "k", "v"))
	c.eventually("[t:[k:v]]", configs.String)
}

func moveAll(topic string, partitions int32, target ...int32) *kmsg.AlterPartitionAssignmentsRequest {
	moves := kmsg.AlterPartitionAssignmentsRequestTopic{Topic: topic}
	for index := range partitions {
		moves.Partitions = append(moves.Partitions, kmsg.AlterPartitionAssignmentsRequestTopicPartition{Partition: index, Replicas: target})
	}
	return &kmsg.AlterPartitionAssignmentsRequest{Topics: []kmsg.AlterPartitionAssignmentsRequestTopic{moves}}
}

func hugeReassignment(t *testing.T, c *cluster) {
	const partitions = 12_000
	var brokers []*fakeBroker
	for id := range int32(6) {
		brokers = append(brokers, c.start(1001+id))
	}
	c.createTopic("wide", slices.Repeat([][]int32{{1001, 1002, 1003}}, partitions)...)
	response := c.controller(brokers...).AlterPartitionAssignments(c.request(), moveAll("wide", partitions, 1004, 1005, 1006))
	expect(t, "the request's error", response.ErrorCode, 0)
	begun := 0
	for _, p := range response.Topics[0].Partitions {
		if p.ErrorCode == 0 {
			begun++
		} else if p.ErrorCode != kerr.PolicyViolation.Code || !strings.Contains(*p.ErrorMessage, "/brokers/topics/wide would pass") {
			t.Fatalf("partition %d: error %d", p.Partition, p.ErrorCode)
		}
	}
	topic, err := znode.DecodeTopic(c.node(znode.TopicPath("wide")).Data)
	c.must(err)
	recorded := len(slices.DeleteFunc(topic.Partitions, func(a znode.Assignment) bool { return !a.Reassigning() }))
	if begun != recorded || begun < partitions/2 || begun == partitions {
		t.Errorf("%d moves have begun, and %d are recorded", begun, recorded)
	}
	c.createTopic("unrelated", []int32{1001})
	expect(t, "the leader epoch", c.state("wide", 0).LeaderEpoch, 1)
}

type silentLogger struct{}

func (silentLogger) Printf(string, ...any) {}

func (c *cluster) permit(permissions int32, paths ...string) {
	conn, _, err := zk.Connect([]string{c.server}, patience, zk.WithLogger(silentLogger{}))
	c.must(err)
	defer conn.Close()
	for _, path := range paths {
		_, err = conn.SetACL(c.chroot+path, zk.WorldACL(permissions), -1)
		c.must(err)
	}
}

func lockedZnodes(t *testing.T, c *cluster) {
	one, two := c.start(1), c.start(2)
	c.controller(one, two)
	for _, name := range []string{"state", "assignment", "doomed", "free"} {
		c.createTopic(name, []int32{2, 1}, []int32{2, 1})
	}
	c.write(session.Create(znode.TopicPath("hidden"), []byte("{")))
	c.permit(zk.PermAdmin, znode.TopicPath("hidden"))
	locked := []string{znode.StatePath("state", 0), znode.TopicPath("assignment"), znode.PartitionsPath("doomed"), znode.ProducerIDBlockPath}
	c.permit(zk.PermRead|zk.PermAdmin, locked...)

	c.must(c.admin.DeleteTopic(t.Context(), "doomed"))
	c.awaitLog("delete a znode")
	c.eventually("ZooKeeper refuses", func() string {
		response := one.AlterPartitionAssignments(c.request(), moveAll("assignment", 1, 1, 2))
		if len(response.Topics) == 0 || response.Topics[0].Partitions[0].ErrorMessage == nil {
			return fmt.Sprint(response)
		}
		return (*response.Topics[0].Partitions[0].ErrorMessage)[:len("ZooKeeper refuses")]
	})
	ids := one.AllocateProducerIDs(c.request(), &kmsg.AllocateProducerIDsRequest{BrokerID: 1, BrokerEpoch: one.BrokerEpoch()})
	expect(t, "producer ids", ids.ErrorCode, kerr.UnknownServerError.Code)

	two.kill()
	for _, name := range []string{"free", "assignment"} {
		c.awaitLeadership(name, "leader 1 isr [1]", one)
	}
	expect(t, "the leader beside a locked partition", c.state("state", 1).Leader, 1)
	c.createTopic("new", []int32{1})
	expect(t, "reloads", strings.Count(c.logs.String(), "reloading its state"), 2)

	c.permit(zk.PermAll, locked...)
	c.awaitLeadership("state", "leader 1 isr [1]", one)
}
