package observe

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/integration/internal/harness"
)

// sums adds up each series over the running brokers, as a dashboard does.
func sums(t *testing.T, c *harness.Cluster) map[string]float64 {
	t.Helper()
	all := map[string]float64{}
	for _, b := range c.Running() {
		seen := map[string]bool{}
		for line := range strings.Lines(scrape(t, b)) {
			if strings.HasPrefix(line, "#") {
				continue
			}
			at := strings.LastIndexByte(line, ' ')
			value, err := strconv.ParseFloat(strings.TrimSpace(line[at:]), 64)
			if harness.Check(t, err); seen[line[:at]] {
				t.Fatalf("%s reports %s twice", b, line[:at])
			}
			seen[line[:at]] = true
			all[line[:at]] += value
		}
	}
	return all
}

func awaitSums(t *testing.T, c *harness.Cluster, want map[string]float64) {
	t.Helper()
	harness.Eventually(t, "the metrics add up", func() (err error) {
		got := sums(t, c)
		for series, value := range want {
			if found, ok := got[series]; !ok || found != value {
				err = errors.Join(err, fmt.Errorf("%s is %v (present: %v), want %v", series, found, ok, value))
			}
		}
		return err
	})
}

func awaitAbove(t *testing.T, c *harness.Cluster, least float64, series ...string) {
	t.Helper()
	harness.Eventually(t, "the metrics have risen", func() (err error) {
		got := sums(t, c)
		for _, name := range series {
			if got[name] <= least {
				err = errors.Join(err, fmt.Errorf("%s is %v, and should be above %v", name, got[name], least))
			}
		}
		return err
	})
}

func commit(t *testing.T, c *harness.Cluster, group, topic string, at ...int64) {
	t.Helper()
	var offsets kadm.Offsets
	for partition, offset := range at {
		offsets.AddOffset(topic, int32(partition), offset, -1)
	}
	harness.Check(t, c.Admin().CommitAllOffsets(harness.Context(t), group, offsets))
}

func logBytes(t *testing.T, b *harness.Broker, topic string, partition int32) float64 {
	info, err := os.Stat(filepath.Join(b.PartitionDir(topic, partition), "00000000000000000000.log"))
	harness.Check(t, err)
	return float64(info.Size())
}

func TestMetricsAndHealthFollowTheCluster(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Options{Settings: map[string]string{"offsets.topic.replication.factor": "3"}})
	startBrokers(t, c, 3)
	one, two, three := c.Broker(1), c.Broker(2), c.Broker(3)
	c.CreateTopicOn("orders", [][]int32{{1, 2, 3}, {2, 3, 1}, {3, 1, 2}}, "min.insync.replicas=2")
	for partition, count := range []int{10, 20, 30} {
		c.Produce("orders", int32(partition), harness.Numbered("order", count)...)
	}
	stored := logBytes(t, one, "orders", 0) + logBytes(t, two, "orders", 1) + logBytes(t, three, "orders", 2)
	reader := c.Client(kgo.ConsumeTopics("orders"))
	for read, ctx := 0, harness.Context(t); read < 60 && ctx.Err() == nil; {
		read += reader.PollFetches(ctx).NumRecords()
	}
	// Wherever these groups' coordinators are, they must ask two other leaders.
	commit(t, c, "billing", "orders", 4, 20, 5)
	commit(t, c, "a\"b\\c\nd", "orders", 9)
	commit(t, c, "latin\xe9", "orders", 8)

	t.Run("a healthy cluster", func(t *testing.T) {
		const traffic = "kafka_server_brokertopicmetrics_"
		awaitSums(t, c, map[string]float64{
			traffic + `messagesin_total{topic="orders"}`:            60,
			traffic + `bytesin_total{topic="orders"}`:               stored,
			traffic + `bytesout_total{topic="orders"}`:              stored,
			traffic + `replicationbytesin_total{topic="orders"}`:    2 * stored,
			traffic + `failedproducerequests_total{topic="orders"}`: 0,

			`kafka_log_log_size{topic="orders",partition="0"}`:                               3 * logBytes(t, one, "orders", 0),
			`kafka_topic_partitions{topic="orders"}`:                                         3,
			`kafka_topic_partition_current_offset{topic="orders",partition="2"}`:             30,
			`kafka_topic_partition_leader{topic="orders",partition="1"}`:                     2,
			`kafka_topic_partition_in_sync_replica{topic="orders",partition="1"}`:            3,
			`kafka_topic_partition_leader_is_preferred{topic="orders",partition="2"}`:        1,
			`kafka_consumergroup_lag{consumergroup="billing",topic="orders",partition="0"}`:  6,
			`kafka_consumergroup_lag{consumergroup="billing",topic="orders",partition="1"}`:  0,
			`kafka_consumergroup_lag_sum{consumergroup="billing",topic="orders"}`:            31,
			`kafka_consumergroup_current_offset_sum{consumergroup="billing",topic="orders"}`: 29,
			`kafka_consumergroup_lag_sum{consumergroup="a\"b\\c\nd",topic="orders"}`:         1,
			`kafka_consumergroup_lag_sum{consumergroup="\"latin\\xe9\"",topic="orders"}`:     2,

			"kafka_brokers": 3,
			"kafka_controller_kafkacontroller_activecontrollercount":              1,
			"kafka_server_replicamanager_leadercount":                             6,
			"kafka_server_replicamanager_partitioncount":                          18,
			"kafka_server_replicamanager_underreplicatedpartitions":               0,
			"klamm_zookeeper_connected":                                           3,
			"klamm_group_metrics_complete":                                        3,
			`kafka_network_requestmetrics_requests_total{request="DeleteTopics"}`: 0,
			`klamm_request_duration_seconds_count{request="CreateTopics"}`:        1,
		})
		got := sums(t, c)
		for _, series := range []string{`kafka_server_socket_server_metrics_connection_count{listener="PLAINTEXT"}`, `klamm_request_duration_seconds_count{request="Produce"}`} {
			if got[series] < 3 {
				t.Errorf("%s is %v", series, got[series])
			}
		}
		for _, b := range c.Brokers {
			awaitAnswer(t, b, "/readyz", http.StatusOK)
			awaitAnswer(t, b, "/safe-to-stop", http.StatusOK)
		}
		awaitAnswer(t, one, "/debug/pprof/heap", http.StatusNotFound, "klamm.http.pprof.enable")
	})

	t.Run("promtool and the manual agree with the names", func(t *testing.T) {
		for _, b := range c.Brokers {
			checkNames(t, scrape(t, b))
		}
	})

	c.CreateTopicOn("single", [][]int32{{3}})
	c.CreateTopicOn("pair", [][]int32{{2, 3}}, "min.insync.replicas=2")
	t.Run("partitions that need all their replicas", func(t *testing.T) {
		awaitAnswer(t, three, "/safe-to-stop", http.StatusServiceUnavailable, "single-0 needs 1 in sync and would have 0", "pair-0 needs 2", "?allow=unavoidable")
		awaitAnswer(t, three, "/safe-to-stop?allow=unavoidable", http.StatusOK)
		awaitAnswer(t, three, "/safe-to-stop?allow=all", http.StatusBadRequest)
		awaitAnswer(t, one, "/safe-to-stop", http.StatusOK)
	})

	const isrChanges = "kafka_server_replicamanager_isr"
	three.Kill()
	t.Run("a broker is down", func(t *testing.T) {
		awaitAnswer(t, one, "/safe-to-stop?allow=unavoidable", http.StatusServiceUnavailable, "orders-0 needs 2 in sync and would have 1", "orders-2")
		awaitAnswer(t, two, "/safe-to-stop?allow=unavoidable", http.StatusServiceUnavailable, "pair-0 needs 2 in sync and would have 0")
		awaitAnswer(t, one, "/readyz", http.StatusOK)
		_, err := two.Request(harness.Context(t), &kmsg.ProduceRequest{Acks: -1, Topics: []kmsg.ProduceRequestTopic{
			{Topic: "pair", Partitions: []kmsg.ProduceRequestTopicPartition{{Records: []byte("not a batch")}}},
		}})
		harness.Check(t, err)
		awaitSums(t, c, map[string]float64{
			"kafka_brokers": 2,
			"kafka_controller_kafkacontroller_offlinepartitionscount":                   1,
			"kafka_server_replicamanager_underreplicatedpartitions":                     7,
			"kafka_server_replicamanager_underminisrpartitioncount":                     1,
			"kafka_server_replicamanager_atminisrpartitioncount":                        3,
			`kafka_topic_partition_leader{topic="single",partition="0"}`:                -1,
			`kafka_cluster_partition_underminisr{topic="single",partition="0"}`:         1,
			`kafka_topic_partition_leader_is_preferred{topic="orders",partition="2"}`:   0,
			`kafka_server_brokertopicmetrics_failedproducerequests_total{topic="pair"}`: 1,
			`kafka_consumergroup_lag_sum{consumergroup="billing",topic="orders"}`:       31,
		})
		got := sums(t, c)
		if shrinks, elections := got[isrChanges+"shrinks_total"], got["kafka_controller_controllerstats_leaderelectionrateandtimems_count"]; shrinks < 5 || elections < 2 {
			t.Errorf("%v shrinks and %v elections, where broker 3 followed five partitions and led two that have other replicas", shrinks, elections)
		}
		if lag, given := got[`klamm_replica_lag_offsets{follower="3"}`]; given {
			t.Errorf("the lag of a follower that has not fetched from its leader is given as %v", lag)
		}
	})

	const elections = "kafka_controller_controllerstats_uncleanleaderelections_total"
	awaitSums(t, c, map[string]float64{elections: 0})
	_, err := c.Admin().AlterTopicConfigs(harness.Context(t), []kadm.AlterConfig{{Name: "unclean.leader.election.enable", Value: new("true")}}, "pair")
	harness.Check(t, err)
	two.Kill()
	three.Start()
	awaitSums(t, c, map[string]float64{elections: 1, `kafka_topic_partition_leader{topic="pair",partition="0"}`: 3})
	awaitAbove(t, c, 0, isrChanges+"expands_total")
}

// documented accepts a name in full, or as the prefix that starts a row and an ending in that row.
func documented(manual, name string) bool {
	for _, row := range regexp.MustCompile("(?m)^\\| `(\\w+_)` .*$").FindAllStringSubmatch(manual, -1) {
		if ending, ok := strings.CutPrefix(name, row[1]); ok && strings.Contains(row[0], "`"+ending+"`") {
			return true
		}
	}
	return strings.Contains(manual, "`"+name+"`")
}

// checkNames looks a page's names up in the manual, and has promtool judge them.
func checkNames(t *testing.T, page string) {
	t.Helper()
	manual, err := os.ReadFile(filepath.Join(harness.Root(t), "docs", "monitoring.md"))
	harness.Check(t, err)
	for _, match := range regexp.MustCompile(`(?m)^# TYPE ((?:kafka|klamm)_\w+)`).FindAllStringSubmatch(page, -1) {
		if !documented(string(manual), match[1]) {
			t.Errorf("docs/monitoring.md lacks %s", match[1])
		}
	}
	cmd := exec.Command(prometheusProgram(t, "promtool"), "check", "metrics")
	cmd.Stdin = strings.NewReader(page)
	const kafkasOwn = "kafka_log_logcleanermanager_time_since_last_run_ms metric names should not contain abbreviated units\n"
	if out, err := cmd.CombinedOutput(); err != nil && string(out) != kafkasOwn {
		t.Errorf("promtool: %v\n%s", err, out)
	}
}

func TestLagLeavesOutDeletedRecords(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Options{Settings: map[string]string{"offsets.topic.replication.factor": "1"}})
	startBrokers(t, c, 2)
	// Wherever the coordinator is, it leads one partition and must ask the other broker for the other.
	c.CreateTopicOn("orders", [][]int32{{1}, {2}})
	var trim kadm.Offsets
	for partition := range int32(2) {
		c.Produce("orders", partition, harness.Numbered("order", 10)...)
		trim.AddOffset("orders", partition, 7, -1)
	}
	commit(t, c, "billing", "orders", 2, 4)
	trimmed, err := c.Admin().DeleteRecords(harness.Context(t), trim)
	harness.Check(t, errors.Join(err, trimmed.Error()))

	awaitSums(t, c, map[string]float64{
		`kafka_consumergroup_lag{consumergroup="billing",topic="orders",partition="0"}`: 3,
		`kafka_consumergroup_lag{consumergroup="billing",topic="orders",partition="1"}`: 3,
	})
	awaitAnswer(t, c.Broker(1), "/api/group?id=billing", http.StatusOK, `"committed":2,"end":10,"lag":3,`, `"committed":4,"end":10,"lag":3,`)

	t.Run("a list of groups that lacks a coordinator says so", func(t *testing.T) {
		c.Broker(2).Stop()
		awaitAnswer(t, c.Broker(1), "/api/groups", http.StatusOK, `"id":"billing"`, `"partial":true`, `"complete":false`, "some have no coordinator")
		klamm(t, c, 1, "group list", "some groups have no coordinator")
	})
}
