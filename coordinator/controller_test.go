package coordinator_test

import (
	"fmt"
	"path"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/coordinator"
	"github.com/klamm/klamm/coordinator/internal/session"
	"github.com/klamm/klamm/coordinator/internal/znode"
	"github.com/klamm/klamm/coordinator/rewind"
)

func TestController(t *testing.T) {
	scenarios(t, map[string]func(*testing.T, *cluster){
		"writes Kafka's znodes":                     kafkasZnodes,
		"creates many partitions in one write":      manyPartitions,
		"is silent while idle":                      idleController,
		"hands over leadership before a shutdown":   controlledShutdown,
		"returns leadership to the preferred":       automaticRebalance,
		"finishes a deletion once a replica is up":  postponedDeletion,
		"takes a failed disk's replicas offline":    failedLogDir,
		"never repeats a producer id":               producerIDs,
		"reloads after a write whose reply is lost": lostWriteReply,
		"changes nothing once deposed":              deposedController,
		"obeys outside writers":                     outsideWriters,
		"keeps a dropped topic id through a reload": droppedTopicID,
		"survives malformed znodes":                 malformedZnodes,
		"resumes a reassignment after failover":     resumedReassignment,
		"deletes what its predecessor dropped":      inheritedDrops,
		"keeps its records when topics get ids":     recordsOfTopicsWithoutIDs,
	})
}

func kafkasZnodes(t *testing.T, c *cluster) {
	one, two := c.start(1), c.start(2)
	id := c.createTopic("t", []int32{2, 1})
	c.awaitLeadership("t", "leader 2 isr [1 2]", one, two)
	for path, want := range map[string]string{
		"/controller_epoch":                    `1`,
		"/feature":                             `{"features":{},"status":1,"version":2}`,
		"/config/topics/t":                     `{"config":{},"version":1}`,
		"/brokers/topics/t/partitions/0/state": `{"controller_epoch":1,"leader":2,"version":1,"leader_epoch":0,"isr":[2,1]}`,
		"/brokers/topics/t": `{"version":3,"topic_id":"` + znode.FormatID(id) +
			`","partitions":{"0":[2,1]},"adding_replicas":{},"removing_replicas":{}}`,
	} {
		expect(t, path, string(c.node(path).Data), want)
	}
	expect(t, "broker epoch", two.BrokerEpoch(), c.node("/brokers/ids/2").Stat.Czxid)
	expect(t, "IsNew", two.view().replicas["t-0"].IsNew, true)
	expect(t, "a mere member's answer", two.proposeISR(two, "t", two).ErrorCode, kerr.NotController.Code)
}

func manyPartitions(t *testing.T, c *cluster) {
	one := c.start(1)
	before := one.view().requests
	c.createTopic("t", slices.Repeat([][]int32{{1}}, 500)...)
	c.await("all are announced", func() bool { return len(one.view().metadata) == 500 })
	expect(t, "requests", one.view().requests-before, 2)
	expect(t, "transaction of the last state", c.node(znode.StatePath("t", 499)).Stat.Czxid, c.node(znode.StatePath("t", 0)).Stat.Czxid)

	c.must(c.admin.AddPartitions(t.Context(), "t", 500, [][]int32{{1}}))
	c.eventually("leader 1 isr [1]", func() string { return one.metadataOf("t-500") })
}

func idleController(_ *testing.T, c *cluster) {
	one, two := c.start(1), c.start(2)
	c.createTopic("t", []int32{1, 2})
	activity := func() int { return one.zooKeeper.Sent() + two.zooKeeper.Sent() + two.view().requests }
	last, since := activity(), time.Now()
	c.await("nothing is sent for a second", func() bool {
		if now := activity(); now != last {
			last, since = now, time.Now()
		}
		return time.Since(since) > time.Second
	})
}

func controlledShutdown(t *testing.T, c *cluster) {
	one, two := c.start(1), c.start(2)
	c.createTopic("t", []int32{1, 2})
	response := one.ControlledShutdown(c.request(), &kmsg.ControlledShutdownRequest{Version: 3, BrokerID: 1, BrokerEpoch: one.BrokerEpoch()})
	expect(t, "response", *response, kmsg.ControlledShutdownResponse{Version: 3})
	c.awaitLeadership("t", "leader 2 isr [2]", one, two)
	one.Leave()
	expect(t, "registration after Leave", c.node(znode.BrokerPath(1)).Exists, false)
	expect(t, "IsController after Leave", one.IsController(), false)
	c.controller(two)
	expect(t, "live brokers", two.view().brokers, []int32{2})
}

func automaticRebalance(_ *testing.T, c *cluster) {
	c.configure = func(o *coordinator.MembershipOptions) {
		o.AutoLeaderRebalance, o.LeaderImbalanceCheckInterval, o.LeaderImbalancePercent = true, 50*time.Millisecond, 10
	}
	one := c.start(1)
	c.createTopic("t", []int32{2, 1})
	two := c.start(2)
	c.awaitLeadership("t", "leader 1 isr [1]", two)
	one.proposeISR(one, "t", one, two)
	c.awaitLeadership("t", "leader 2 isr [1 2]", one, two)
}

func postponedDeletion(t *testing.T, c *cluster) {
	one, two, three := c.start(1), c.start(2), c.start(3)
	old := c.createTopic("t", []int32{1, 2, 3})
	three.kill()
	c.must(c.admin.DeleteTopic(t.Context(), "t"))
	c.await("live replicas are deleted", func() bool { return len(one.view().deleted) > 0 && len(two.view().deleted) > 0 })
	expect(t, "metadata", two.metadataOf("t-0"), "unknown")
	one.Leave()
	c.controller(two)
	one = c.start(1)
	c.await("the new controller asks too", func() bool { return len(one.view().deleted) > 0 })
	_, err := c.admin.CreateTopic(t.Context(), "t", [][]int32{{2}}, nil)
	expectError(t, err, coordinator.ErrTopicDeleting)

	three = c.start(3)
	c.awaitGone(znode.DeletionPath("t"))
	expect(t, "deleted on return", three.view().deleted, []string{"t-0"})
	expect(t, "znodes left", c.node(znode.TopicPath("t")).Exists || c.node("/config/topics/t").Exists, false)
	expect(t, "same id again", c.createTopic("t", []int32{3}) == old, false)
	c.awaitLeadership("t", "leader 3 isr [3]", one, two, three)
}

func failedLogDir(t *testing.T, c *cluster) {
	one, two := c.start(1), c.start(2)
	c.createTopic("t", []int32{2, 1})
	c.awaitLeadership("t", "leader 2 isr [1 2]", two)
	two.with(func() { two.failedDisk = true })
	c.must(two.ReportLogDirFailure(t.Context()))
	c.awaitLeadership("t", "leader 1 isr [1]", one, two)
	expect(t, "offline replicas", one.view().metadata["t-0"].OfflineReplicas, []int32{2})
	expect(t, "rejoining", one.proposeISR(one, "t", one, two).Topics[0].Partitions[0].ErrorCode, kerr.IneligibleReplica.Code)
	expect(t, "notices left", c.node(znode.LogDirEventsPath).Stat.NumChildren, 0)
}

func producerIDs(t *testing.T, c *cluster) {
	one, two := c.start(1), c.start(2)
	allocate := func(controller *fakeBroker, epoch int64) string {
		r := controller.AllocateProducerIDs(c.request(), &kmsg.AllocateProducerIDsRequest{BrokerID: 2, BrokerEpoch: epoch})
		return fmt.Sprintf("error %d, %d+%d", r.ErrorCode, r.ProducerIDStart, r.ProducerIDLen)
	}
	// Ids follow the clock, unless ZooKeeper's are ahead of it.
	clock := rewind.FirstProducerID(time.Now())
	if first := one.AllocateProducerIDs(c.request(), &kmsg.AllocateProducerIDsRequest{BrokerID: 2, BrokerEpoch: two.BrokerEpoch()}); first.ProducerIDStart < clock {
		t.Errorf("the first block starts at %d, when the clock has reached %d", first.ProducerIDStart, clock)
	}
	c.write(session.Set(znode.ProducerIDBlockPath, []byte(`{"block_end":"8999999999999999999"}`), session.AnyVersion))
	expect(t, "ahead of the clock", allocate(one, two.BrokerEpoch()), "error 0, 9000000000000000000+1000")
	expect(t, "stale epoch", allocate(one, two.BrokerEpoch()-1), "error 77, 0+0")
	expect(t, "not the controller", allocate(two, two.BrokerEpoch()), "error 41, 0+0")
	one.Leave()
	expect(t, "second", allocate(c.controller(two), two.BrokerEpoch()), "error 0, 9000000000000001000+1000")
	expect(t, "znode", string(c.node(znode.ProducerIDBlockPath).Data), `{"block_end":"9000000000000001999","block_start":"9000000000000001000","broker":2,"version":1}`)
}

func lostWriteReply(t *testing.T, c *cluster) {
	one, two := c.start(1), c.start(2)
	c.createTopic("t", []int32{2, 1})
	one.zooKeeper.LoseReplyTo(`"isr":[2]`)
	expect(t, "answer", two.proposeISR(one, "t", two).ErrorCode, kerr.NotController.Code)
	c.awaitLeadership("t", "leader 2 isr [2]", one, two)
	expect(t, "writes", c.state("t", 0).PartitionEpoch, 1)
	expect(t, "next proposal", two.proposeISR(one, "t", two, one).Topics[0].Partitions[0].PartitionEpoch, 2)
	expect(t, "controller epoch", string(c.node(znode.ControllerEpochPath).Data), "1")
}

// The epoch moves on without /controller changing, so that no watch warns the controller.
func deposedController(t *testing.T, c *cluster) {
	one := c.start(1)
	two := c.start(2)
	c.createTopic("t", []int32{2, 1})
	c.awaitLeadership("t", "leader 2 isr [1 2]", one, two)
	epoch := c.node(znode.ControllerEpochPath).Stat.Version
	c.write(session.Set(znode.ControllerEpochPath, []byte("7"), epoch))
	expect(t, "answer", two.proposeISR(one, "t", two).ErrorCode, kerr.NotController.Code)
	expect(t, "writes", c.state("t", 0).PartitionEpoch, 0)
	c.eventually("8", func() string { return string(c.node(znode.ControllerEpochPath).Data) })
}

func outsideWriters(t *testing.T, c *cluster) {
	one, two := c.start(1), c.start(2)
	path := znode.TopicPath("t")
	c.write(session.Create(path, []byte(`{"version":1,"partitions":{"0":[1]}}`)))
	c.awaitLeadership("t", "leader 1 isr [1]", two)
	created, err := c.admin.Topic(t.Context(), "t")
	c.must(err)
	expect(t, "id missing", created.ID == [16]byte{}, false)

	c.write(session.Set(path, []byte(`{"version":1,"partitions":{"0":[1],"1":[2]}}`), session.AnyVersion))
	c.eventually("leader 2 isr [2]", func() string { return one.metadataOf("t-1") })
	grown, err := c.admin.Topic(t.Context(), "t")
	c.must(err)
	expect(t, "id after growing", grown.ID, created.ID)

	c.write(session.Create(znode.ReassignmentPath, []byte(`{"version":1,"partitions":[{"topic":"t","partition":0,"replicas":[2,1]},{"topic":"none","partition":0,"replicas":[1]}]}`)))
	c.await("the new replica is told", func() bool { return two.view().replicas["t-0"].IsNew })
	expect(t, "pruned request", string(c.node(znode.ReassignmentPath).Data), `{"partitions":[{"topic":"t","partition":0,"replicas":[2,1]}],"version":1}`)
	one.proposeISR(one, "t", one, two)
	c.awaitGone(znode.ReassignmentPath)

	c.write(session.Create(znode.PreferredElectionPath, []byte(`{"version":1,"partitions":[{"topic":"t","partition":0}]}`)))
	c.awaitLeadership("t", "leader 2 isr [1 2]", one, two)
	c.awaitGone(znode.PreferredElectionPath)

	c.write(session.Create(znode.DeletionPath("t"), nil), session.Create(znode.DeletionPath("none"), nil))
	c.awaitGone(path)
	c.awaitGone(znode.DeletionPath("none"))
}

func malformedZnodes(t *testing.T, c *cluster) {
	bad := []string{
		znode.TopicPath("garbled"), znode.BrokerPath(9), znode.BrokersPath + "/nine", znode.ReassignmentPath,
		znode.PreferredElectionPath, znode.LogDirEventsPath + "/x", znode.ProducerIDBlockPath, znode.StatePath("half", 0),
	}
	c.write(session.Create(znode.TopicPath("half"), []byte(`{"version":1,"partitions":{"0":[1],"1":[1]}}`)))
	c.must(c.session().EnsurePaths(t.Context(), bad...))
	for _, path := range bad {
		c.write(session.Set(path, []byte(`{"version":`), session.AnyVersion))
	}
	one := c.start(1)
	c.createTopic("t", []int32{1})
	c.awaitLeadership("t", "leader 1 isr [1]", one)
	expect(t, "sound partition", one.metadataOf("half-1"), "leader 1 isr [1]")
	expect(t, "unreadable state", string(c.node(znode.StatePath("half", 0)).Data), `{"version":`)
	allocation := one.AllocateProducerIDs(c.request(), &kmsg.AllocateProducerIDsRequest{BrokerID: 1, BrokerEpoch: one.BrokerEpoch()})
	expect(t, "producer ids", allocation.ErrorCode, kerr.UnknownServerError.Code)
	for _, path := range bad {
		c.awaitLog(`"path":"` + path + `"`)
	}
}

func resumedReassignment(t *testing.T, c *cluster) {
	one, two, three := c.start(1), c.start(2), c.start(3)
	c.createTopic("t", []int32{2})
	response := one.AlterPartitionAssignments(c.request(), &kmsg.AlterPartitionAssignmentsRequest{
		Topics: []kmsg.AlterPartitionAssignmentsRequestTopic{{Topic: "t", Partitions: []kmsg.AlterPartitionAssignmentsRequestTopicPartition{{Replicas: []int32{3}}}}},
	})
	expect(t, "error", response.Topics[0].Partitions[0].ErrorCode, 0)
	one.kill()
	controller := c.controller(two, three)
	move := controller.ListPartitionReassignments(c.request(), &kmsg.ListPartitionReassignmentsRequest{}).Topics[0].Partitions[0]
	expect(t, "replicas, adding, removing", fmt.Sprint(move.Replicas, move.AddingReplicas, move.RemovingReplicas), "[3 2] [3] [2]")

	two.proposeISR(controller, "t", two, three)
	c.awaitLeadership("t", "leader 3 isr [3]", two, three)
	c.await("the old replica is deleted", func() bool { return len(two.view().deleted) == 1 })
	topic, err := c.admin.Topic(t.Context(), "t")
	c.must(err)
	expect(t, "topic", topic, coordinator.Topic{ID: topic.ID, Assignment: [][]int32{{3}}})
}

// The old replica hears nothing from the controller that ends the move.
func inheritedDrops(t *testing.T, c *cluster) {
	one, two, three := c.start(1), c.start(2), c.start(3)
	topics := []string{"moved", "replaced", "deleted"}
	for _, topic := range topics {
		c.createTopic(topic, []int32{2, 3})
	}
	three.kill()
	for _, topic := range topics {
		c.awaitLeadership(topic, "leader 2 isr [2]", two)
		one.AlterPartitionAssignments(c.request(), &kmsg.AlterPartitionAssignmentsRequest{
			Topics: []kmsg.AlterPartitionAssignmentsRequestTopic{{Topic: topic, Partitions: []kmsg.AlterPartitionAssignmentsRequestTopicPartition{{Replicas: []int32{2}}}}},
		})
		moved, err := c.admin.Topic(t.Context(), topic)
		c.must(err)
		expect(t, "znode", string(c.node(znode.DroppedPath(topic)).Data), `{"brokers":{"3":{"0":2}},"topic_id":"`+znode.FormatID(moved.ID)+`","version":1}`)
	}
	c.must(c.admin.DeleteTopic(t.Context(), "deleted"))
	c.awaitGone(znode.DroppedPath("deleted"))
	foreign := znode.Dropped{TopicID: znode.FormatID([16]byte{1}), Brokers: znode.Drops{3: {0: 2}}}
	c.write(session.Set(znode.DroppedPath("replaced"), foreign.Encode(), session.AnyVersion), session.Create(znode.DroppedPath("garbled"), []byte("{")))
	one.kill()
	c.controller(two)

	three = c.start(3)
	c.await("no record is left", func() bool { return c.node(znode.DroppedRoot).Stat.NumChildren == 0 })
	expect(t, "deleted on return", three.view().deleted, []string{"moved-0"})
}

// Under a new id every replica would set its log aside. The notice makes the controller reload before it reads the topic.
func droppedTopicID(t *testing.T, c *cluster) {
	one := c.start(1)
	id := c.createTopic("t", []int32{1})
	c.awaitLeadership("t", "leader 1 isr [1]", one)
	one.zooKeeper.LoseReplyTo("/isr_change_0") // the controller reads notices before topics
	c.write(
		session.CreateSequential(znode.ISRChangesPath+"/isr_change_", nil),
		session.Set(znode.TopicPath("t"), []byte(`{"version":1,"partitions":{"0":[1],"1":[1]}}`), session.AnyVersion))
	c.awaitLog("reloading its state")
	c.await("the new partition has a leader", func() bool { return c.node(znode.StatePath("t", 1)).Exists })
	topic, err := c.admin.Topic(c.request(), "t")
	c.must(err)
	expect(t, "topic id", topic.ID, id)
}

// The first controller finds the znodes as the end of a migration from Kafka 2.4 leaves them.
func recordsOfTopicsWithoutIDs(t *testing.T, c *cluster) {
	c.must(c.session().EnsurePaths(t.Context(), path.Dir(znode.StatePath("t", 0)), znode.DroppedRoot))
	c.write(
		session.Set(znode.TopicPath("t"), znode.Topic{Partitions: []znode.Assignment{{Replicas: []int32{2, 3, 4}}}}.Encode(), session.AnyVersion),
		session.Create(znode.StatePath("t", 0), znode.State{Leader: znode.NoLeader, ISR: []int32{2}}.Encode()),
		session.Create(znode.LastISRPath("t", 0), []byte(`{"brokers":[3],"leader_epoch":0,"version":1}`)),
		session.Create(znode.DroppedPath("t"), znode.Dropped{TopicID: znode.FormatID([16]byte{}), Brokers: znode.Drops{5: {0: 1}}}.Encode()))
	c.start(1)
	c.awaitLog("has no topic_id")
	expect(t, "the last ISR members are on record", c.node(znode.LastISRPath("t", 0)).Exists, true)
	expect(t, "the dropped replica is on record", c.node(znode.DroppedPath("t")).Exists, true)
}
