package ledger

import (
	"fmt"
	"strings"

	"github.com/klamm/klamm/integration/internal/harness"
	"github.com/klamm/klamm/integration/internal/logfile"
)

// Verify ends the load, once every fault is healed and every broker runs. It fails
// the test unless the cluster recovers by itself, the history passes Check, and the
// replicas agree byte for byte.
func (l *Load) Verify() {
	l.t.Helper()
	l.cluster.WaitHealthy(l.topic)
	l.WaitForProgress()
	l.halt()

	final := l.cluster.ReadAll(l.topic)
	acknowledged, consumed := map[Value]bool{}, 0
	for _, p := range l.partitions {
		for _, r := range final[p.id] {
			p.history.Final = append(p.history.Final, Record{r.Offset, decode(r.Value), r.LeaderEpoch})
		}
		for anomaly, instances := range Check(p.history) {
			l.t.Errorf("%s-%d: %s, %d times: %s", l.topic, p.id, anomaly, len(instances),
				strings.Join(instances[:min(5, len(instances))], "; "))
		}
		for _, w := range p.history.Writes {
			if w.Outcome == Acknowledged {
				acknowledged[w.Value] = true
			}
		}
		consumed += len(p.history.Consumed)
	}
	CompareReplicas(l.t, l.cluster, l.topic)
	l.t.Logf("%s: checked %d acknowledged and %d consumed records", l.topic, len(acknowledged), consumed)
}

// CompareReplicas waits until every replica of the topic has reached the high
// watermark, and fails the test unless their files hold the same bytes below it.
func CompareReplicas(t harness.T, cluster *harness.Cluster, topic string) {
	t.Helper()
	var assignment struct{ Partitions map[int32][]int32 }
	harness.Eventually(t, "ZooKeeper names the replicas of "+topic, func() error {
		return cluster.ZooKeeper.GetJSON("/brokers/topics/"+topic, &assignment)
	})
	starts := cluster.StartOffsets(topic)
	for partition, end := range cluster.EndOffsets(topic) {
		replicas := assignment.Partitions[partition]
		logs := make([][]logfile.Batch, len(replicas))
		for i, id := range replicas {
			dir := cluster.Broker(id).PartitionDir(topic, partition)
			harness.Eventually(t, fmt.Sprintf("%s reaches offset %d", dir, end), func() (err error) {
				if logs[i], err = logfile.Read(dir); err == nil && starts[partition] < end && logfile.End(logs[i]) < end {
					return fmt.Errorf("it ends at %d", logfile.End(logs[i]))
				}
				return err
			})
			if err := logfile.Compare(logs[0], logs[i], starts[partition], end); err != nil {
				t.Errorf("%s-%d on brokers %d and %d: %v", topic, partition, replicas[0], id, err)
			}
		}
	}
}
