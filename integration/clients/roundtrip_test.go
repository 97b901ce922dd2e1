package clients

import (
	"context"
	"encoding/json"
	"fmt"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm/klamm/integration/internal/harness"
)

const (
	topic      = "text"
	group      = "readers"
	partitions = 6
	textLines  = 100_000
)

var releases = []harness.Release{harness.Kafka39, harness.Kafka4}

func threeBrokers(t *testing.T) *harness.Cluster {
	t.Helper()
	return harness.Start(t, harness.Options{Brokers: harness.Brokers(3, harness.Klamm)})
}

func TestTextFileThroughKafkaTools(t *testing.T) {
	for _, release := range releases {
		t.Run(string(release), func(t *testing.T) {
			c := threeBrokers(t)
			lines := realText(t, textLines)
			wantContains(t, c.Tool(release, "kafka-topics", "--create", "--topic", topic,
				"--partitions", strconv.Itoa(partitions), "--replication-factor", "3"), "Created topic "+topic)
			c.WaitHealthy(topic)

			clientFlag := map[harness.Release]string{harness.Kafka39: "--consumer-property", harness.Kafka4: "--command-property"}[release]
			consumer := func() *exec.Cmd {
				return c.Command(release, "kafka-console-consumer", "--topic", topic, "--group", group, "--from-beginning",
					clientFlag, "heartbeat.interval.ms=200", clientFlag, "auto.commit.interval.ms=200")
			}
			producer := c.Command(release, "kafka-console-producer", "--topic", topic)
			producer.Env = append(producer.Environ(), "KAFKA_OPTS=-Dfile.encoding=UTF-8")
			roundTrip(t, c, lines, producer, consumer)

			wantNoLag(t, c, release)
			if release == harness.Kafka39 { // Kafka 4 has no such shell
				wantStateInZooKeeperShell(t, c)
			}
		})
	}
}

func TestTextFileThroughKcat(t *testing.T) {
	c := threeBrokers(t)
	c.CreateTopic(topic, partitions, 3)
	// kcat sends nothing for an empty line.
	lines := slices.DeleteFunc(realText(t, textLines*5/4), func(line string) bool { return line == "" })
	producer := c.Kcat("-P", "-t", topic, "-X", "sticky.partitioning.linger.ms=0", "-X", "queue.buffering.max.messages=1000000")
	roundTrip(t, c, lines, producer, func() *exec.Cmd {
		return c.Kcat("-u", "-q", "-X", "auto.offset.reset=earliest", "-X", "heartbeat.interval.ms=200",
			"-X", "auto.commit.interval.ms=200", "-G", group, topic)
	})
	wantNoLag(t, c, harness.Kafka39)
}

// roundTrip starts two consumers in one group, feeds lines to the producer, and
// wants the consumers to share the work and print every line once.
func roundTrip(t *testing.T, c *harness.Cluster, lines []string, producer *exec.Cmd, consumer func() *exec.Cmd) {
	t.Helper()
	first, second := harness.Spawn(t, consumer()), harness.Spawn(t, consumer())
	waitForTwoMembers(t, c)
	producer.Stdin = asFile(t, lines)
	harness.Run(t, producer)
	waitForCommits(t, c, len(lines))
	var printed []string
	for _, p := range []*harness.Process{first, second} {
		harness.Check(t, p.Stop(harness.Patience))
		if p.Stdout() == "" {
			t.Error("one of the consumers printed nothing")
		}
		printed = append(printed, splitLines(p.Stdout())...)
	}
	wantSameLines(t, printed, lines)
}

func TestTextFileThroughFranzGo(t *testing.T) {
	c := harness.Start(t, harness.Options{Brokers: harness.Brokers(3, harness.Klamm), Race: true})
	c.CreateTopic(topic, partitions, 3)
	lines := realText(t, textLines)

	ctx, stop := context.WithCancel(t.Context())
	var consumers sync.WaitGroup
	defer consumers.Wait()
	defer stop()
	var read [2][]string
	for i := range read {
		client := c.Client(kgo.ConsumerGroup(group), kgo.ConsumeTopics(topic), kgo.DisableAutoCommit(), kgo.HeartbeatInterval(200*time.Millisecond))
		consumers.Go(func() {
			for ctx.Err() == nil {
				fetches := client.PollFetches(ctx)
				read[i] = append(read[i], harness.Values(fetches.Records())...)
				for _, err := range []error{fetches.Err(), client.CommitUncommittedOffsets(ctx)} {
					if err != nil && ctx.Err() == nil {
						t.Error(err)
					}
				}
			}
		})
	}
	waitForTwoMembers(t, c)

	records := make([]*kgo.Record, len(lines))
	for i, line := range lines {
		records[i] = &kgo.Record{Topic: topic, Key: []byte(strconv.Itoa(i)), Value: []byte(line)}
	}
	harness.Check(t, c.Client().ProduceSync(harness.Context(t), records...).FirstErr())
	waitForCommits(t, c, len(lines))
	stop()
	consumers.Wait()
	if len(read[0]) == 0 || len(read[1]) == 0 {
		t.Errorf("the consumers read %d and %d lines", len(read[0]), len(read[1]))
	}
	wantSameLines(t, slices.Concat(read[0], read[1]), lines)
	wantNoLag(t, c, harness.Kafka4)
}

func waitForTwoMembers(t *testing.T, c *harness.Cluster) {
	t.Helper()
	admin := c.Admin()
	harness.Eventually(t, "two members share the partitions", func() error {
		groups, err := admin.DescribeGroups(harness.Context(t), group)
		if err != nil {
			return err
		}
		var shares []int
		for _, member := range groups[group].Members {
			if assigned, ok := member.Assigned.AsConsumer(); ok && len(assigned.Topics) == 1 {
				shares = append(shares, len(assigned.Topics[0].Partitions))
			}
		}
		if groups[group].State != "Stable" || !slices.Equal(shares, []int{partitions / 2, partitions / 2}) {
			return fmt.Errorf("the group is %q with shares %v (%v)", groups[group].State, shares, groups[group].Err) //nolint:errorlint // may be nil
		}
		return nil
	})
}

func waitForCommits(t *testing.T, c *harness.Cluster, want int) {
	t.Helper()
	admin := c.Admin()
	harness.Eventually(t, fmt.Sprintf("the group has committed %d records", want), func() error {
		offsets, err := admin.FetchOffsets(harness.Context(t), group)
		total := 0
		for _, offset := range offsets[topic] {
			total += int(max(0, offset.At))
		}
		if err == nil && total < want {
			return fmt.Errorf("it has committed %d", total)
		}
		return err
	})
}

func wantNoLag(t *testing.T, c *harness.Cluster, release harness.Release) {
	t.Helper()
	described := c.Tool(release, "kafka-consumer-groups", "--describe", "--group", group)
	rows := map[string]bool{}
	for _, line := range splitLines(described) {
		// GROUP TOPIC PARTITION CURRENT-OFFSET LOG-END-OFFSET LAG ...
		if row := strings.Fields(line); len(row) > 5 && row[0] == group && row[1] == topic && row[3] == row[4] && row[5] == "0" {
			rows[row[2]] = true
		}
	}
	if len(rows) != partitions {
		t.Errorf("want lag 0 on %d partitions:\n%s", partitions, described)
	}
}

// wantStateInZooKeeperShell compares what the shell shows with what clients are told.
func wantStateInZooKeeperShell(t *testing.T, c *harness.Cluster) {
	t.Helper()
	commands := []string{"ls /brokers/ids", "get /controller"}
	for p := range partitions {
		commands = append(commands,
			fmt.Sprintf("get /brokers/topics/%s/partitions/%d/state", topic, p),
			fmt.Sprintf("get /consumers/%s/offsets/%s/%d", group, topic, p))
	}
	shell := harness.Kafka39.Command(t, "zookeeper-shell", c.ZooKeeper.Connect())
	shell.Stdin = asFile(t, commands)
	printed := harness.Run(t, shell)
	answers := slices.DeleteFunc(splitLines(printed), func(line string) bool { return strings.IndexAny(line, "[{0123456789") != 0 })
	if len(answers) != len(commands) {
		t.Fatalf("want an answer to each of %q:\n%s", commands, printed)
	}

	metadata, err := c.Broker(1).Metadata(topic)
	harness.Check(t, err)
	if answers[0] != "[1, 2, 3]" {
		t.Errorf("the brokers are %s", answers[0])
	}
	wantContains(t, answers[1], fmt.Sprintf(`"brokerid":%d`, metadata.ControllerID))
	ends := c.EndOffsets(topic)
	for _, p := range metadata.Topics[0].Partitions {
		stateText, offset := answers[2+2*p.Partition], answers[3+2*p.Partition]
		var state harness.PartitionState
		harness.Check(t, json.Unmarshal([]byte(stateText), &state))
		if slices.Sort(state.ISR); state.Leader != p.Leader || !slices.Equal(state.ISR, []int32{1, 2, 3}) {
			t.Errorf("partition %d is led by %d, and its znode says %s", p.Partition, p.Leader, stateText)
		}
		if offset != strconv.FormatInt(ends[p.Partition], 10) {
			t.Errorf("partition %d was read to %d, and the group's znode says %q", p.Partition, ends[p.Partition], offset)
		}
	}
}
