package compat

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/integration/internal/harness"
	"github.com/klamm/klamm/integration/internal/wire"
)

// desk is an operator's: one release's tools, pointed at three brokers.
type desk struct {
	*harness.Cluster
	t       *testing.T
	release harness.Release
}

func TestKafkasToolsDoTheirJobs(t *testing.T) {
	t.Parallel()
	for _, release := range []harness.Release{harness.Kafka39, harness.Kafka4} {
		t.Run(string(release), func(t *testing.T) {
			t.Parallel()
			release.Launcher(t, "kafka-topics")
			c := harness.Start(t, harness.Options{Brokers: harness.Brokers(3, harness.Klamm), Settings: map[string]string{
				"auto.leader.rebalance.enable": "false", "replica.fetch.max.bytes": "65536",
			}})
			for _, job := range []struct {
				name string
				do   func(desk)
			}{
				{"topics", desk.topics}, {"configs", desk.configs}, {"reassign-partitions", desk.reassignPartitions}, {"log-dirs", desk.logDirs},
				{"delete-records and get-offsets", desk.offsets}, {"cluster, features and broker-api-versions", desk.describeCluster},
				{"replica-verification", desk.verifyReplicas}, {"verifiable-producer and -consumer", desk.verifiableClients},
				{"perf tests and e2e-latency", desk.measure}, {"acls and delegation-tokens", desk.security}, {"leader-election", desk.electLeaders},
			} {
				// That of 4.x sends a Fetch newer than any broker on ZooKeeper knows.
				if job.name != "replica-verification" || release == harness.Kafka39 {
					t.Run(job.name, func(t *testing.T) { job.do(desk{c, t, release}) })
				}
			}
		})
	}
}

// command splits a line at spaces, and puts the brokers' addresses in place of BROKERS.
func (d desk) command(line string) *exec.Cmd {
	words := strings.Fields(strings.ReplaceAll(line, "BROKERS", d.Bootstrap()))
	if !strings.Contains(line, "BROKERS") {
		words = append(words, "--bootstrap-server", d.Bootstrap())
	}
	return d.release.Command(d.t, words[0], words[1:]...)
}

// run runs a tool, whose output must match every pattern.
func (d desk) run(line string, patterns ...string) string {
	d.t.Helper()
	output := harness.Run(d.t, d.command(line))
	d.wantMatches(line, output, patterns...)
	return output
}

// fail runs a tool that must fail and say why.
func (d desk) fail(line, pattern string) {
	d.t.Helper()
	p := harness.Spawn(d.t, d.command(line))
	if p.Exit() == nil {
		d.t.Errorf("%s succeeded", line)
	}
	d.wantMatches(line, p.Stdout()+p.Stderr(), pattern)
}

func (d desk) wantMatches(line, output string, patterns ...string) {
	d.t.Helper()
	for _, pattern := range patterns {
		if !regexp.MustCompile(pattern).MatchString(output) {
			d.t.Errorf("%s printed no %q:\n%.2000s", line, pattern, output)
		}
	}
}

func writeFile(t *testing.T, content string) string {
	path := filepath.Join(harness.Dir(t), "file")
	harness.Check(t, os.WriteFile(path, []byte(content), 0o644))
	return path
}

// askOnce sends one request, at the version set on it, to one broker.
func askOnce(t *testing.T, b *harness.Broker, request kmsg.Request) kmsg.Response {
	t.Helper()
	conn := wire.New(b.Addr(), harness.Patience)
	defer conn.Close()
	response, err := conn.Do(request)
	harness.Check(t, err)
	return response
}

// awaitVerdict writes a record of that size to partition 0 until its leader answers as wanted.
func awaitVerdict(t *testing.T, c *harness.Cluster, topic string, size int, want error) {
	t.Helper()
	harness.Eventually(t, fmt.Sprintf("a record of %d bytes to %s gets %v", size, topic, want), func() error {
		reply := wire.Produced(askOnce(t, c.Leader(topic, 0), produce(topic, 0, wire.Batch(wire.NoProducer, -1, make([]byte, size)))))
		if got := kerr.ErrorForCode(reply.ErrorCode); !errors.Is(got, want) {
			return fmt.Errorf("it gets %w", got)
		}
		return nil
	})
}

func (d desk) topics() {
	d.run("kafka-topics --create --topic made --partitions 2 --replication-factor 3 --config retention.ms=3600000", "Created topic made")
	d.run("kafka-topics --alter --topic made --partitions 3")
	d.WaitHealthy("made")
	d.Produce("made", 2, "kept")
	d.run("kafka-topics --describe", `PartitionCount: 3\s+ReplicationFactor: 3\s+Configs: \S*retention.ms=3600000`, `Partition: 2\s+Leader: \d\s+Replicas: \d,\d,\d\s+Isr: \d,\d,\d`)
	d.run("kafka-topics --delete --topic made")
	awaitNoZnode(d.t, d.Cluster, "/brokers/topics/made")
}

func (d desk) configs() {
	d.CreateTopicOn("limited", [][]int32{{2, 1}})
	d.run("kafka-configs --alter --entity-type brokers --entity-default --add-config message.max.bytes=500000")
	awaitVerdict(d.t, d.Cluster, "limited", 600_000, kerr.MessageTooLarge)
	d.run("kafka-configs --alter --entity-type brokers --entity-name 2 --add-config message.max.bytes=700000")
	awaitVerdict(d.t, d.Cluster, "limited", 600_000, nil)
	d.run("kafka-configs --alter --topic limited --add-config max.message.bytes=1000")
	awaitVerdict(d.t, d.Cluster, "limited", 2000, kerr.MessageTooLarge)
	d.run("kafka-configs --describe --entity-type brokers",
		`synonyms=\{DYNAMIC_BROKER_CONFIG:message.max.bytes=700000, DYNAMIC_DEFAULT_BROKER_CONFIG:message.max.bytes=500000, DEFAULT_CONFIG:`)
	d.run("kafka-configs --alter --topic limited --delete-config max.message.bytes")
	awaitVerdict(d.t, d.Cluster, "limited", 2000, nil)

	d.run("kafka-configs --alter --broker-logger 3 --add-config root=DEBUG")
	d.run("kafka-configs --describe --broker-logger 3", "root=DEBUG")
	d.CreateTopicOn("logged", [][]int32{{3, 2}})
	d.Broker(3).WaitForLog(`"level":"debug"`)
	if strings.Contains(d.Broker(2).Log(), `"level":"debug"`) {
		d.t.Error("the level of broker 3 reached broker 2")
	}
	d.run("kafka-configs --describe --entity-type users", `^$`)
}

// stock puts about 2 MB in partition 0, in batches of 50 kB.
func stock(t *testing.T, c *harness.Cluster, topic string) (bytes int) {
	t.Helper()
	leader := c.Leader(topic, 0)
	for range 40 {
		batch := wire.Batch(wire.NoProducer, -1, make([]byte, 50_000))
		harness.Check(t, kerr.ErrorForCode(wire.Produced(askOnce(t, leader, produce(topic, 0, batch))).ErrorCode))
		bytes += len(batch)
	}
	return bytes
}

// awaitAssignment waits until partition 0 rests on these replicas.
func awaitAssignment(t *testing.T, c *harness.Cluster, topic string, replicas ...int32) {
	t.Helper()
	harness.Eventually(t, fmt.Sprintf("%s-0 rests on %v", topic, replicas), func() error {
		for _, b := range c.Running() {
			metadata, err := b.Metadata(topic)
			if err != nil {
				return err
			}
			if p := metadata.Topics[0].Partitions; len(p) == 0 || !slices.Equal(p[0].Replicas, replicas) || len(p[0].ISR) != len(replicas) {
				return fmt.Errorf("%s has %+v", b, p)
			}
		}
		return nil
	})
}

func (d desk) reassignPartitions() {
	d.CreateTopicOn("moved", onFirst)
	stock(d.t, d.Cluster, "moved")
	d.run("kafka-reassign-partitions --generate --broker-list 2 --topics-to-move-json-file "+writeFile(d.t, `{"version":1,"topics":[{"topic":"moved"}]}`),
		`Proposed.*\n.*"topic":"moved","partition":0,"replicas":\[2\]`)

	plan := " --reassignment-json-file " + writeFile(d.t, `{"version":1,"partitions":[{"topic":"moved","partition":0,"replicas":[3,2]}]}`)
	d.run("kafka-reassign-partitions --execute --throttle 1000"+plan, "Successfully started partition reassignment for moved-0")
	d.run("kafka-reassign-partitions --list", `moved-0: replicas: 3,2,1\. adding: [23],[23]\. removing: 1\.`)
	d.run("kafka-reassign-partitions --cancel"+plan, "Successfully cancelled partition reassignment for: moved-0")
	awaitAssignment(d.t, d.Cluster, "moved", 1)

	d.run("kafka-reassign-partitions --execute --throttle 50000000" + plan)
	awaitAssignment(d.t, d.Cluster, "moved", 3, 2)
	d.run("kafka-reassign-partitions --verify"+plan, "moved-0 is completed", "Clearing topic-level throttles on topic moved")
	if config, err := d.ZooKeeper.Get("/config/topics/moved"); err != nil || strings.Contains(config, "throttled") {
		d.t.Errorf("the topic is left with %s, %v", config, err)
	}
	if got := len(d.ReadAll("moved")[0]); got != 40 {
		d.t.Errorf("%d of 40 records arrived", got)
	}
}

func (d desk) logDirs() {
	d.CreateTopicOn("sized", [][]int32{{2}})
	size := stock(d.t, d.Cluster, "sized")
	d.run("kafka-log-dirs --describe --topic-list sized --broker-list 2", regexp.QuoteMeta(d.Broker(2).DataDir), `"partition":"sized-0"`, fmt.Sprintf(`"size":%d\b`, size))
}

func (d desk) offsets() {
	d.CreateTopic("trimmed", 2, 3)
	d.Produce("trimmed", 1, harness.Numbered("v", 10)...)
	d.run("kafka-delete-records --offset-json-file "+writeFile(d.t, `{"version":1,"partitions":[{"topic":"trimmed","partition":1,"offset":4}]}`), `trimmed-1\s+low_watermark: 4`)
	d.run("kafka-get-offsets --topic trimmed --time earliest", "^trimmed:0:0\ntrimmed:1:4\n$")
	d.run("kafka-get-offsets --topic trimmed", "^trimmed:0:0\ntrimmed:1:10\n$")
}

func (d desk) describeCluster() {
	var cluster struct{ ID string }
	harness.Check(d.t, d.ZooKeeper.GetJSON("/cluster/id", &cluster))
	d.run("kafka-cluster cluster-id", "Cluster ID: "+cluster.ID)
	if d.release == harness.Kafka4 {
		d.run("kafka-cluster list-endpoints", `3\s+`+strings.Replace(d.Broker(3).Addr(), ":", `\s+`, 1))
	}
	d.run("kafka-features --bootstrap-server BROKERS describe",
		`Feature: group.version\s+SupportedMinVersion: 0\s+SupportedMaxVersion: 1\s+FinalizedVersionLevel: 1\s`,
		`Feature: transaction.version\s+SupportedMinVersion: 0\s+SupportedMaxVersion: 2\s+FinalizedVersionLevel: 2\s`)
	d.fail("kafka-features --bootstrap-server BROKERS upgrade --feature some.feature=1", "klamm has only the features")
	d.run("kafka-broker-api-versions", `\(id: 1 `, `\(id: 2 `, `\(id: 3 `, `Fetch\(1\): 0 to 17 \[usable: 17\]`)
}

func (d desk) verifyReplicas() {
	d.CreateTopic("verified", 1, 3)
	d.Produce("verified", 0, harness.Numbered("v", 10)...)
	p := harness.Spawn(d.t, d.command("kafka-replica-verification --broker-list BROKERS --topics-include verified --time -2 --report-interval-ms 100"))
	harness.Eventually(d.t, "the replicas are verified to their end", func() error {
		if !strings.Contains(p.Stdout(), "max lag is 0 for partition verified-0 at offset 10 among 1 partitions") {
			return fmt.Errorf("the tool printed %.2000s", p.Stdout())
		}
		return nil
	})
	if strings.Contains(p.Stdout(), "doesn't match") {
		d.t.Errorf("the replicas differ: %.2000s", p.Stdout())
	}
}

func (d desk) verifiableClients() {
	d.CreateTopic("counted", 3, 3)
	d.run("kafka-verifiable-producer --topic counted --max-messages 500 --acks -1", `"sent":500,"acked":500`)
	output := d.run("kafka-verifiable-consumer --topic counted --group-id counting --max-messages 500 --verbose --reset-policy earliest", `"name":"offsets_committed".*"success":true`)
	values := regexp.MustCompile(`"value":"\d+"`).FindAllString(output, -1)
	if slices.Sort(values); len(values) != 500 || len(slices.Compact(values)) != 500 {
		d.t.Errorf("read %d values, want 500 different ones", len(values))
	}
}

func (d desk) measure() {
	d.CreateTopic("measured", 3, 3)
	producer, count, latency := "--producer-props bootstrap.servers=BROKERS", "--messages", "BROKERS timed 50 all 100"
	if d.release == harness.Kafka4 {
		producer, count, latency = "", "--num-records", "--topic timed --num-records 50 --producer-acks all --record-size 100"
	}
	d.run("kafka-producer-perf-test --topic measured --num-records 5000 --record-size 100 --throughput -1 "+producer, `(?m)^5000 records sent`)
	d.run("kafka-consumer-perf-test --topic measured --timeout 100000 "+count+" 5000", `, 5000, `)
	d.run("kafka-e2e-latency "+latency, `Avg latency: \d`)
	if got := d.EndOffsets("timed")[0]; got != 50 {
		d.t.Errorf("e2e-latency wrote %d of 50 records", got)
	}
}

func (d desk) security() {
	d.fail("kafka-acls --list", "no authorizer")
	d.fail("kafka-delegation-tokens --describe --command-config "+writeFile(d.t, ""), "not allowed on PLAINTEXT")
}

func (d desk) electLeaders() {
	first, second := d.Broker(1), d.Broker(2)
	d.CreateTopicOn("elected", [][]int32{{1, 2}})
	first.Restart()
	d.WaitHealthy("elected")
	d.run("kafka-leader-election --election-type preferred --topic elected --partition 0", `Successfully completed leader election \(PREFERRED\) for partitions elected-0`)
	if leader := d.Leader("elected", 0); leader != first {
		d.t.Errorf("%s leads after a preferred election", leader)
	}

	second.Stop()
	d.WaitForISR("elected", 0, first)
	first.Stop()
	second.Start()
	d.WaitForBrokers()
	d.run("kafka-leader-election --election-type unclean --topic elected --partition 0", `Successfully completed leader election \(UNCLEAN\) for partitions elected-0`)
	awaitVerdict(d.t, d.Cluster, "elected", 1, nil)
}
