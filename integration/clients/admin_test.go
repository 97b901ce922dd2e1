package clients

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/integration/internal/harness"
)

func TestTopicLifeWithKafkaTools(t *testing.T) {
	for _, release := range releases {
		t.Run(string(release), func(t *testing.T) {
			c := threeBrokers(t)
			c.CreateTopic(topic, 2, 3, "retention.ms=3600000")
			c.Produce(topic, 1, "kept")

			c.Tool(release, "kafka-topics", "--alter", "--topic", topic, "--partitions", "5")
			c.WaitForPartitions(topic, 5)
			c.WaitHealthy(topic)
			c.Produce(topic, 4, "new")
			if got := c.ReadAll(topic); len(got[1]) != 1 || len(got[4]) != 1 {
				t.Errorf("after growing, the topic holds %v", got)
			}
			described := c.Tool(release, "kafka-topics", "--describe", "--topic", topic)
			wantContains(t, described, "PartitionCount: 5", "ReplicationFactor: 3", "retention.ms=3600000")
			if rows := regexp.MustCompile(`Leader: \d\s+Replicas: \d,\d,\d\s+Isr: \d,\d,\d`).FindAllString(described, -1); len(rows) != 5 {
				t.Errorf("want five healthy partitions:\n%s", described)
			}
			wantContains(t, c.Tool(release, "kafka-configs", "--describe", "--all", "--topic", topic),
				"retention.ms=3600000 sensitive=false synonyms={DYNAMIC_TOPIC_CONFIG:retention.ms=3600000", "cleanup.policy=delete")

			var cluster struct{ ID string }
			harness.Check(t, c.ZooKeeper.GetJSON("/cluster/id", &cluster))
			wantContains(t, harness.Run(t, release.Command(t, "kafka-cluster", "cluster-id", "--bootstrap-server", c.Bootstrap())),
				"Cluster ID: "+cluster.ID+"\n")

			c.Tool(release, "kafka-topics", "--delete", "--topic", topic)
			waitUntilDeleted(t, c, topic)
			c.CreateTopic(topic, 2, 3)
			if got := c.ReadAll(topic); len(got) != 0 {
				t.Errorf("created again, the topic holds %v", got)
			}
		})
	}
}

func waitUntilDeleted(t *testing.T, c *harness.Cluster, topic string) {
	t.Helper()
	harness.Eventually(t, "no trace of the topic is left", func() error {
		for _, parent := range []string{"/brokers/topics/", "/config/topics/", "/admin/delete_topics/"} {
			if _, err := c.ZooKeeper.Get(parent + topic); !errors.Is(err, harness.ErrNoNode) {
				return errors.Join(errors.New(parent+topic+" is left"), err)
			}
		}
		for _, b := range c.Brokers {
			if _, err := os.Stat(b.PartitionDir(topic, 1)); err == nil {
				return errors.New(b.PartitionDir(topic, 1) + " is left")
			}
		}
		return nil
	})
	c.WaitForPartitions(topic, 0)
}

func TestProducingCreatesATopicWithTheBrokersDefaults(t *testing.T) {
	c := harness.Start(t, harness.Options{Brokers: harness.Brokers(3, harness.Klamm),
		Settings: map[string]string{"num.partitions": "4", "default.replication.factor": "2"}})
	producer := c.Command(harness.Kafka4, "kafka-console-producer", "--topic", "fresh")
	producer.Stdin = strings.NewReader("first\n")
	harness.Run(t, producer)
	c.WaitHealthy("fresh")

	metadata, err := c.Broker(2).Metadata("fresh")
	harness.Check(t, err)
	if got := metadata.Topics[0].Partitions; len(got) != 4 || len(got[0].Replicas) != 2 {
		t.Errorf("want 4 partitions of 2 replicas, got %+v", got)
	}
	if got := harness.Run(t, c.Kcat("-C", "-e", "-q", "-t", "fresh")); got != "first\n" {
		t.Errorf("the topic holds %q", got)
	}
}

func TestAutomaticCreationCanBeSwitchedOff(t *testing.T) {
	c := harness.Start(t, harness.Options{Brokers: harness.Brokers(1, harness.Klamm),
		Settings: map[string]string{"auto.create.topics.enable": "false"}})
	listed := harness.Run(t, c.Kcat("-L", "-t", "absent", "-X", "allow.auto.create.topics=true"))
	wantContains(t, listed, "Unknown topic or partition")
	if topics, err := c.ZooKeeper.Children("/brokers/topics"); err != nil || len(topics) > 0 {
		t.Errorf("ZooKeeper has the topics %v (%v)", topics, err)
	}
}

func TestDescribeClusterAndBroker(t *testing.T) {
	c := threeBrokers(t)
	response, err := c.Broker(2).Request(harness.Context(t), kmsg.NewPtrDescribeClusterRequest())
	harness.Check(t, err)
	if described := response.(*kmsg.DescribeClusterResponse); described.ControllerID != c.Controller().ID {
		t.Errorf("the controller is %s, not %d", c.Controller(), described.ControllerID)
	}
	endpoints := strings.Join(strings.Fields(harness.Run(t,
		harness.Kafka4.Command(t, "kafka-cluster", "list-endpoints", "--bootstrap-server", c.Bootstrap()))), " ")
	for _, b := range c.Brokers {
		wantContains(t, endpoints, fmt.Sprintf("%d %s", b.ID, strings.Replace(b.Addr(), ":", " ", 1)))
	}
	wantContains(t, c.Tool(harness.Kafka39, "kafka-configs", "--describe", "--all", "--broker", "2"),
		" broker.id=2 ", " log.retention.hours=168 ", " log.dirs="+c.Broker(2).DataDir+" ")
}

func TestReplicasAreSpreadOverRacks(t *testing.T) {
	c := harness.Start(t, harness.Options{})
	racks := map[int32]string{1: "east", 2: "east", 3: "west"}
	for range racks {
		b := c.Add(harness.Klamm)
		b.Settings["broker.rack"] = racks[b.ID]
		b.Start()
	}
	c.WaitForBrokers()
	c.CreateTopic(topic, 12, 2)
	metadata, err := c.Broker(1).Metadata(topic)
	harness.Check(t, err)
	for _, p := range metadata.Topics[0].Partitions {
		if racks[p.Replicas[0]] == racks[p.Replicas[1]] {
			t.Errorf("partition %d has both replicas in one rack: %v", p.Partition, p.Replicas)
		}
	}
}

func TestBadTopicsAreRefusedWithKafkasErrors(t *testing.T) {
	c := harness.Start(t, harness.Options{Brokers: harness.Brokers(1, harness.Klamm)})
	c.CreateTopic(topic, 2, 1)
	admin, ctx := c.Admin(), harness.Context(t)
	create := func(name string, partitions int32, replicas int16, config map[string]*string) error {
		_, err := admin.CreateTopic(ctx, partitions, replicas, config, name)
		return err
	}
	shrunk, err := admin.UpdatePartitions(ctx, 1, topic)
	harness.Check(t, err)
	_, absent := admin.DeleteTopic(ctx, "absent")
	for _, test := range []struct {
		name      string
		got, want error
	}{
		{"exists", create(topic, 1, 1, nil), kerr.TopicAlreadyExists},
		{"bad name", create("a/b", 1, 1, nil), kerr.InvalidTopicException},
		{"no partitions", create("a", 0, 1, nil), kerr.InvalidPartitions},
		{"more replicas than brokers", create("a", 1, 2, nil), kerr.InvalidReplicationFactor},
		{"unknown setting", create("a", 1, 1, map[string]*string{"retention": kadm.StringPtr("1")}), kerr.InvalidConfig},
		{"bad value", create("a", 1, 1, map[string]*string{"retention.ms": kadm.StringPtr("soon")}), kerr.InvalidConfig},
		{"fewer partitions", shrunk[topic].Err, kerr.InvalidPartitions},
		{"deleting an unknown topic", absent, kerr.UnknownTopicOrPartition},
	} {
		if !errors.Is(test.got, test.want) {
			t.Errorf("%s: got %v, want %v", test.name, test.got, test.want)
		}
	}
	if topics, err := c.ZooKeeper.Children("/brokers/topics"); err != nil || !slices.Equal(topics, []string{topic}) {
		t.Errorf("ZooKeeper has the topics %v (%v)", topics, err)
	}
}
