package compat

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/go-zookeeper/zk"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm/klamm/integration/internal/harness"
)

// put creates or overwrites a znode. A path that ends in "_" is numbered, and the result has the number.
func put(t *testing.T, c *harness.Cluster, path, data string) string {
	t.Helper()
	var flags int32
	if strings.HasSuffix(path, "_") {
		flags = zk.FlagSequence
	}
	harness.Check(t, c.ZooKeeper.Do(func(conn *zk.Conn) error {
		created, err := conn.Create(path, []byte(data), flags, zk.WorldACL(zk.PermAll))
		if errors.Is(err, zk.ErrNodeExists) {
			_, err = conn.Set(path, []byte(data), -1)
			return err
		}
		path = created
		return err
	}))
	return path
}

func awaitLeader(t *testing.T, c *harness.Cluster, topic string, want int32) {
	t.Helper()
	harness.Eventually(t, fmt.Sprintf("broker %d leads %s-0", want, topic), func() error {
		if leader := c.Leader(topic, 0); leader.ID != want {
			return fmt.Errorf("%s does", leader)
		}
		return nil
	})
}

// The znodes are in the oldest formats, as the tools of Kafka 0.10 write them.
func TestOldToolsAdministerThroughZooKeeper(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Options{Brokers: harness.Brokers(3, harness.Klamm), Settings: map[string]string{"auto.leader.rebalance.enable": "false"}})
	put(t, c, "/config/topics/old", `{"version":1,"config":{"max.message.bytes":"1000"}}`)
	put(t, c, "/brokers/topics/old", `{"version":1,"partitions":{"0":[1,2]}}`)
	c.WaitHealthy("old")
	c.Produce("old", 0, "first")
	awaitVerdict(t, c, "old", 2000, kerr.MessageTooLarge)

	put(t, c, "/brokers/topics/old", `{"version":1,"partitions":{"0":[1,2],"1":[3,1]}}`)
	c.WaitForISR("old", 1, c.Broker(1), c.Broker(3))
	c.WaitForPartitions("old", 2)
	c.Produce("old", 1, "grown")

	put(t, c, "/admin/reassign_partitions", `{"version":1,"partitions":[{"topic":"old","partition":0,"replicas":[3,1]}]}`)
	awaitAssignment(t, c, "old", 3, 1)
	awaitNoZnode(t, c, "/admin/reassign_partitions")
	awaitLeader(t, c, "old", 1)

	put(t, c, "/admin/preferred_replica_election", `{"version":1,"partitions":[{"topic":"old","partition":0}]}`)
	awaitLeader(t, c, "old", 3)
	awaitNoZnode(t, c, "/admin/preferred_replica_election")
	if got := c.ReadAll("old"); !slices.Equal(harness.Values(slices.Concat(got[0], got[1])), []string{"first", "grown"}) {
		t.Errorf("the topic holds %v", got)
	}

	put(t, c, "/config/topics/old", `{"version":1,"config":{}}`)
	put(t, c, "/config/changes/config_change_", `{"version":1,"entity_type":"topics","entity_name":"old"}`)
	awaitVerdict(t, c, "old", 2000, nil)
	put(t, c, "/config/brokers/<default>", `{"version":1,"config":{"message.max.bytes":"1500"}}`)
	put(t, c, "/config/changes/config_change_", `{"version":2,"entity_path":"brokers/<default>"}`)
	awaitVerdict(t, c, "old", 2000, kerr.MessageTooLarge)

	put(t, c, "/admin/delete_topics/old", "")
	for _, path := range []string{"/admin/delete_topics/old", "/brokers/topics/old", "/config/topics/old"} {
		awaitNoZnode(t, c, path)
	}
	if _, err := os.Stat(c.Broker(3).PartitionDir("old", 0)); !os.IsNotExist(err) {
		t.Errorf("the deleted topic's folder: %v", err)
	}
}

func TestAMalformedZnodeIsNamedAndHarmsNothingElse(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Options{Brokers: harness.Brokers(3, harness.Klamm)})
	c.CreateTopicOn("sound", [][]int32{{1, 2, 3}})
	c.CreateTopicOn("spoilt", [][]int32{{1, 2, 3}}, "max.message.bytes=1000")
	c.Produce("sound", 0, "before")
	c.Produce("spoilt", 0, "kept")

	for _, znode := range [][2]string{
		{"/brokers/topics/not-json", `{"version":1,"parti`},
		{"/brokers/topics/empty", ``},
		{"/brokers/topics/wrong-type", `{"version":1,"partitions":{"0":"1"}}`},
		{"/brokers/topics/negative", `{"version":1,"partitions":{"-1":[1]}}`},
		{"/brokers/topics/bad name", `{"version":1,"partitions":{"0":[1]}}`},
		{"/brokers/topics/spoilt", `[]`},
		{"/brokers/ids/9", `{"version":5}`},
		{"/brokers/ids/nine", `{}`},
		{"/admin/reassign_partitions", `{"partitions":7}`},
		{"/admin/preferred_replica_election", `nonsense`},
		{"/config/topics/spoilt", `{"config":`},
		{"/config/topics/sound", `{"version":1,"config":{"max.message.bytes":"many"}}`},
		{"/config/brokers/<default>", `7`},
		{"/config/changes/config_change_", `nonsense`},
		{"/isr_change_notification/isr_change_", `nonsense`},
		{"/log_dir_event_notification/log_dir_event_", `nonsense`},
	} {
		path := put(t, c, znode[0], znode[1])
		if path == znode[0] { // what a numbered notice holds is never read
			c.Controller().WaitForLog(`"` + path + `"`)
		}
	}
	put(t, c, "/admin/delete_topics/never-was", "")
	awaitNoZnode(t, c, "/admin/delete_topics/never-was")
	awaitVerdict(t, c, "spoilt", 2000, kerr.MessageTooLarge)

	// A new controller and a restarted broker read all of it afresh.
	c.Controller().Restart()
	c.WaitHealthy("sound")
	c.CreateTopic("later", 1, 3)
	put(t, c, "/admin/reassign_partitions", `{"version":1,"partitions":[{"topic":"sound","partition":0,"replicas":[2,3]}]}`)
	awaitAssignment(t, c, "sound", 2, 3)
	c.Produce("sound", 0, "after")
	if got := harness.Values(c.ReadAll("sound")[0]); !slices.Equal(got, []string{"before", "after"}) {
		t.Errorf("the sound topic holds %q", got)
	}

	put(t, c, "/brokers/topics/not-json", `{"version":1,"partitions":{"0":[1]}}`)
	c.WaitHealthy("not-json")
}
