package observe

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm/klamm/broker/status"
	"github.com/klamm/klamm/integration/internal/harness"
)

const (
	statusText   = `document.querySelector('#status .pill')?.textContent`
	troubleTexts = `[...document.querySelectorAll('.troubles li')].map(li => li.lastChild.data)`
	isStale      = `document.querySelector('main').classList.contains('stale')`
)

type clusterStatus struct {
	Healthy   bool
	Problems  []string
	Unhealthy []struct{ Problem string } `json:"unhealthy_partitions"`
	Groups    []status.Group
}

func (s *stage) status() (got clusterStatus, _ error) {
	out, _ := s.Klamm("status", "--json", "--timeout", "1s", "-b", s.Broker(1).Addr())
	if err := json.NewDecoder(strings.NewReader(out)).Decode(&got); err != nil {
		return got, fmt.Errorf("%w in %s", err, out)
	}
	return got, nil
}

// agree waits until klamm status, the metrics and the console all show these troubles, the worst
// first, and these lags. A lag is a number, "at least" a number, or "unknown".
func (s *stage) agree(t *testing.T, troubles []string, lags map[string]string) {
	t.Helper()
	harness.Eventually(t, "the command and the metrics show it", func() error {
		got, err := s.status()
		if err != nil {
			return err
		}
		if err := got.shows(troubles, lags); err != nil {
			return err
		}
		return got.matches(sums(t, s.Cluster), len(s.Running()), lags)
	})
	s.open("health")
	s.page.awaitValue(troubleTexts, strings.Join(troubles, ","))
	s.page.awaitValue(statusText, append(slices.Clone(troubles), "healthy")[0])
	for _, name := range slices.Sorted(maps.Keys(lags)) {
		s.open("groups?filter=" + name)
		s.page.awaitValue(column("groups", "Lag"), lags[name])
	}
}

func (c clusterStatus) shows(troubles []string, lags map[string]string) error {
	if !slices.Equal(slices.Sorted(slices.Values(c.Problems)), slices.Sorted(slices.Values(troubles))) || c.Healthy != (len(troubles) == 0) {
		return fmt.Errorf("klamm status finds %q", c.Problems)
	}
	for name, want := range lags {
		got := "unknown"
		if i := slices.IndexFunc(c.Groups, func(g status.Group) bool { return g.Name == name }); i >= 0 && !c.Groups[i].LagPartial {
			got = fmt.Sprint(c.Groups[i].Lag)
		} else if i >= 0 && c.Groups[i].Lag > 0 {
			got = fmt.Sprint("at least ", c.Groups[i].Lag)
		}
		if got != want {
			return fmt.Errorf("klamm status gives %s the lag %s", name, got)
		}
	}
	return nil
}

func (c clusterStatus) matches(metrics map[string]float64, scraped int, lags map[string]string) (err error) {
	const underReplicated = "kafka_server_replicamanager_underreplicatedpartitions"
	const offline = "kafka_controller_kafkacontroller_offlinepartitionscount"
	want := map[string]int{underReplicated: 0, offline: 0, "klamm_zookeeper_connected": scraped - strings.Count(fmt.Sprint(c.Problems), "cannot reach ZooKeeper")}
	for _, p := range c.Unhealthy {
		want[cmp.Or(map[string]string{"offline": offline}[p.Problem], underReplicated)]++
	}
	for series, value := range want {
		if got, found := metrics[series]; !found || got != float64(value) {
			err = errors.Join(err, fmt.Errorf("%s is %v, and %d by klamm status", series, got, value))
		}
	}
	for name, want := range lags {
		got, sum := "unknown", 0.0
		for series, value := range metrics {
			if strings.HasPrefix(series, fmt.Sprintf("kafka_consumergroup_lag{consumergroup=%q,", name)) {
				sum += value
				got = fmt.Sprint(sum)
			}
		}
		if got != strings.TrimPrefix(want, "at least ") {
			err = errors.Join(err, fmt.Errorf("the metrics give %s the lag %s", name, got))
		}
	}
	return err
}

func (s *stage) deletedRecords(t *testing.T) {
	s.CreateTopicOn("trimmed", [][]int32{{2, 1}})
	s.Produce("trimmed", 0, harness.Numbered("old", 50)...)
	commit(t, s.Cluster, "idle", "trimmed", 0)
	var trim kadm.Offsets
	trim.AddOffset("trimmed", 0, 50, -1)
	trimmed, err := s.Admin().DeleteRecords(harness.Context(t), trim)
	harness.Check(t, errors.Join(err, trimmed.Error()))
	s.agree(t, nil, map[string]string{"idle": "0"})
}

func (s *stage) uncommitted(t *testing.T) {
	s.Produce("single", 0, harness.Numbered("lone", 3)...)
	commit(t, s.Cluster, "halfway", "orders", 21)
	for _, group := range []string{"halfway", "newcomer"} {
		member := s.Client(kgo.ConsumerGroup(group), kgo.ConsumeTopics("orders", "single"), kgo.DisableAutoCommit())
		defer member.Close()
		harness.Check(t, member.PollFetches(harness.Context(t)).Err())
	}
	s.agree(t, nil, map[string]string{"halfway": "at least 4", "newcomer": "unknown"})
	klamm(t, s.Cluster, 0, "group list", "halfway Stable 1 4+", "newcomer Stable 1 -")
	klamm(t, s.Cluster, 0, "group describe halfway", "lag at least 4")
	s.open("overview")
	s.page.await("Group lag at least 40")
	s.open("groups/newcomer")
	s.page.await("Lag unknown Behind by unknown", "nothing 25")
	s.page.awaitValue(`document.querySelectorAll('polyline').length`, "0")
}

func (s *stage) moving(t *testing.T) {
	ctx, admin := harness.Context(t), s.Admin()
	// Broker 1 does not lead it, so only the controller can tell the console of the move.
	s.CreateTopicOn("bulk", [][]int32{{2}}, "compression.type=uncompressed", "leader.replication.throttled.replicas=*", "follower.replication.throttled.replicas=*")
	for range 3 {
		s.Produce("bulk", 0, strings.Repeat("x", 900_000))
	}
	_, err := admin.AlterBrokerConfigs(ctx, []kadm.AlterConfig{
		{Name: "leader.replication.throttled.rate", Value: new("1")}, {Name: "follower.replication.throttled.rate", Value: new("1")},
	}, 2, 3)
	harness.Check(t, err)
	reassign := func(to []int32) {
		answers, err := admin.AlterPartitionAssignments(ctx, kadm.AlterPartitionAssignmentsReq{"bulk": {0: to}})
		harness.Check(t, errors.Join(err, answers.Error()))
	}
	reassign([]int32{3})
	klamm(t, s.Cluster, 0, "maintenance on 1")
	s.open("overview")
	s.page.await("maintenance this console")
	s.open("topics/bulk")
	s.page.awaitValue(column("partitions", "State"), "moving")
	s.page.awaitValue(`document.querySelector('td .adding')?.title`, "broker 3: being added")
	s.agree(t, nil, nil)
	klamm(t, s.Cluster, 0, "status", "1 being moved")
	reassign(nil)
	klamm(t, s.Cluster, 0, "maintenance off 1")
}

func (s *stage) frozen(t *testing.T) {
	// Its coordinator is broker 2, and the leader of its partition broker 1.
	var group string
	for i := 0; group == ""; i++ {
		if name := fmt.Sprint("watched", i); s.Admin().FindGroupCoordinators(harness.Context(t), name)[name].NodeID == 2 {
			group = name
		}
	}
	commit(t, s.Cluster, group, "orders", 20)
	s.agree(t, nil, map[string]string{group: "5"})

	thaw := sync.OnceFunc(func() {
		s.Broker(2).Thaw()
		s.ZooKeeper.Signal(0, syscall.SIGCONT)
	})
	defer thaw()
	s.ZooKeeper.Signal(0, syscall.SIGSTOP)
	cutOff := func(id int) string { return fmt.Sprintf("broker %d cannot reach ZooKeeper", id) }
	s.agree(t, []string{cutOff(1), cutOff(2), cutOff(3)}, map[string]string{group: "5"})
	awaitSums(t, s.Cluster, map[string]float64{"klamm_group_metrics_complete": 0})
	s.open("groups/absent")
	s.page.await("whether this group exists is unknown")

	// Without ZooKeeper nobody takes over from it.
	s.Broker(2).Freeze()
	s.open("groups/" + group)
	harness.Eventually(t, "the command has no lag", func() error {
		got, err := s.status()
		// Without ZooKeeper a fetch of offsets waits for the frozen follower, so other groups may be unreadable too.
		got.Problems = slices.DeleteFunc(got.Problems, func(text string) bool { return strings.HasSuffix(text, "cannot be read") })
		return cmp.Or(err, got.shows([]string{cutOff(1), cutOff(3), "broker 2 is unreachable"}, map[string]string{group: "unknown"}))
	})
	s.page.await("its coordinator does not answer", "Lag unknown Behind by unknown Members –")
	// The line ends, and does not fall to the floor at 150.
	s.page.awaitValue(`(ys => ys.length > 0 && ys.every(y => y < 150))([...document.querySelectorAll('polyline')].flatMap(l => [...l.points]).map(p => p.y))`, "true")
	s.page.screenshot("frozen")
	s.open("overview")
	s.page.await("broker 2 is unreachable", "1 unreachable", "On disk at least")
	s.page.awaitValue(`/Group lag (at least|unknown)/.test(`+pageText+`)`, "true")

	thaw()
	s.agree(t, nil, map[string]string{group: "5"})
}

func (s *stage) offline(t *testing.T) {
	var names []string
	for i := range 150 {
		names = append(names, fmt.Sprint("a-", i))
	}
	created, err := s.Admin().CreateTopics(harness.Context(t), 1, 3, nil, names...)
	harness.Check(t, errors.Join(err, created.Error()))
	commit(t, s.Cluster, "halfway", "single", 1)
	s.WaitHealthy()
	s.Broker(3).Kill()
	s.agree(t, []string{"1 partition offline", "broker 3 is down", "156 partitions under-replicated"}, map[string]string{"halfway": "at least 4"})

	s.open("overview")
	s.page.await("1 offline, 156 under-replicated", "Broker 3, down")
	s.page.awaitValue(column("map", "Topic")+"[0]", "single")
	s.page.screenshot("trouble")
	s.page.eval(`document.querySelector('#status').click()`)
	s.page.awaitValue(column("partitions", "Partition")+".slice(0, 2)", "single-0,a-0-0")
	s.page.await("offline-partition 1 partition cannot be read or written: single-0", "Cure: Start broker 3.")
	s.page.screenshot("health")

	s.open("partitions")
	s.page.awaitValue(column("map", "Topic")+"[0]", "single")
	s.page.filter("offline")
	s.page.awaitValue(`[...document.querySelectorAll('.map .chip')].map(c => c.title)`, "single-0: no leader")
	s.open("topics?filter=single")
	s.page.awaitValue(column("topics", "Size"), "unknown")
	s.open("clients")
	s.page.await("The clients of broker 3 are unknown: it is down", "on only 2 of 3 brokers", "≥")
}

func (s *stage) abandoned(t *testing.T) {
	s.open("overview")
	s.page.awaitValue(isStale, "false")
	s.Broker(1).Freeze()
	// It is the quick probe that notices, not the end of the page's patience with the figures.
	s.page.await("The broker does not answer (no answer within 3 s). The last answer came at")
	s.page.awaitValue(statusText, "no answer")
	s.page.awaitValue(`getComputedStyle(document.querySelector('main')).opacity < 1`, "true")
	s.page.screenshot("stale")
	s.Broker(1).Thaw()
	s.page.awaitValue(isStale, "false")
	s.Broker(1).Kill()
	s.page.await("The broker does not answer (no connection). The last answer came at")
	s.page.awaitValue(isStale, "true")
}
