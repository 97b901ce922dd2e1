package swap

import (
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/go-zookeeper/zk"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm/klamm/coordinator/rewind"
	"github.com/klamm/klamm/integration/internal/harness"
	"github.com/klamm/klamm/integration/internal/ledger"
)

// disaster is a cluster that loses its ZooKeeper, with what it must not lose.
type disaster struct {
	*operator
	// desk is where the backup and the inventories are gathered.
	desk    *harness.Broker
	written map[string]map[int32][]string
	// producerID is the highest that was handed out.
	producerID int64
}

func TestZooKeeperIsLostAndRestored(t *testing.T) {
	t.Parallel()
	c := startSecured(t, harness.Options{Brokers: harness.Brokers(width, harness.Klamm)}, map[string]string{
		"auto.create.topics.enable": "false", "auto.leader.rebalance.enable": "false", "replica.fetch.backoff.ms": "100",
		"log.retention.check.interval.ms": "50", "controlled.shutdown.enable": "false",
	})
	d := &disaster{operator: newOperator(t, c), desk: c.Broker(1), written: map[string]map[int32][]string{}}
	first, second, third := c.Broker(1), c.Broker(2), c.Broker(3)
	c.CreateTopicOn("orders", [][]int32{{1, 2, 3}, {2, 3, 1}, {3, 1, 2}}, "max.message.bytes=12345", "unclean.leader.election.enable=true")
	c.CreateTopicOn("moved", [][]int32{{1}})
	c.CreateTopicOn("grown", [][]int32{{2, 3}})
	allow(t, c, "carol", literal().Topics("orders"), kadm.OpRead)
	login := setPassword(t, c, "carol", "before the backup")
	d.write("orders", "moved", "grown")
	idle, edited := newIdleGroups(t, c), newIdleGroups(t, c)
	edited.first = width
	idle.commit()
	edited.commit()
	d.do(backUp, d.desk)
	d.ageBackup(time.Hour)

	// The hour passes. In the end the backup's leader of orders-0 lacks its last records.
	for _, b := range c.Brokers {
		b.Restart()
		c.WaitHealthy()
		d.write("orders")
	}
	move(t, c, "moved", 3)
	grown, err := c.Admin().UpdatePartitions(harness.Context(t), 2, "grown")
	harness.Check(t, errors.Join(err, grown.Error()))
	c.WaitForPartitions("grown", 2)
	c.CreateTopicOn("newer", [][]int32{{2, 3}})
	c.WaitHealthy()
	d.write("moved", "grown", "newer")
	edited.editByHand()
	edited.check()
	first.Stop()
	d.write("orders")
	idle.commit()
	second.Kill()
	third.Kill()
	c.ZooKeeper.Wipe()

	// A broker that its supervisor restarts must leave the tree empty.
	first.Launch()
	if first.WaitExit() == nil || !strings.Contains(first.Log(), "klamm zk restore") {
		t.Fatalf("against an empty ZooKeeper the broker logs:\n%s", first.Log())
	}
	d.gatherInventories()
	wantText(t, d.do(restore, d.desk), "newer is newer than the backup", "moved has had 1 of its partitions moved", "grown has grown from 1 to 2", "1h")
	again := harness.Spawn(t, d.command(restore, d.desk))
	if again.Exit() == nil {
		t.Fatalf("a second restore printed %s", again.Stdout())
	}
	wantText(t, again.Stderr(), "not empty")

	// A Java broker can be among those whose logs are compared.
	d.launch(first, harness.Klamm)
	first.WaitStarted()
	d.launch(second, harness.Java)
	d.launch(third, harness.Klamm)
	second.WaitStarted()
	third.WaitStarted()
	d.do(awaitHealth, d.desk)
	d.verify("orders", "moved", "grown", "newer")
	idle.check()
	edited.check()
	waitForAccess(t, c, login, "orders", nil)
	waitForAccess(t, c, login, "moved", kerr.TopicAuthorizationFailed)
	if config, _ := c.ZooKeeper.Get("/config/topics/orders"); !strings.Contains(config, "12345") {
		t.Errorf("the config of orders is %s", config)
	}

	// A file that is an hour younger serves next, with no inventory. What it does not know comes back from the logs.
	d.ageBackup(0)
	idle.commit()
	for _, b := range c.Brokers {
		b.Kill()
	}
	c.ZooKeeper.Wipe()
	cmd := d.command(restore, d.desk)
	cmd.Args[2] = strings.TrimSuffix(cmd.Args[2], " broker-*.json")
	harness.Run(t, cmd)
	wantText(t, d.do(preflight, third), "kept but not served", "moved-0", "newer-0")
	d.startAsKlamm()
	d.WaitForPartitions("newer", 1)
	d.verify("orders", "moved", "grown", "newer")
	idle.check()
	d.do(backUp, d.desk)

	// A scheduled backup meets a ZooKeeper in which another cluster was founded.
	harness.Check(t, c.ZooKeeper.Do(func(conn *zk.Conn) error {
		_, err := conn.Set("/cluster/id", []byte(`{"version":"1","id":"another"}`), -1)
		return err
	}))
	scheduled := harness.Spawn(t, d.command(backUp, d.desk))
	if scheduled.Exit() == nil {
		t.Error("the backup of another cluster replaced ours")
	}
	wantText(t, scheduled.Stderr(), "left as it is", `"another"`)
}

func (d *disaster) gatherInventories() {
	for _, b := range d.Brokers {
		d.do(takeInventory, b, fmt.Sprint("ID=", b.ID))
		name := fmt.Sprintf("broker-%d.json", b.ID)
		harness.Check(d.t, os.Rename(filepath.Join(home(b), name), filepath.Join(home(d.desk), name)))
	}
}

func (d *disaster) startAsKlamm() {
	for _, b := range d.Brokers {
		d.launch(b, harness.Klamm)
		b.WaitStarted()
	}
	d.do(awaitHealth, d.desk)
}

// write adds to every partition, and returns the records.
func (d *disaster) write(topics ...string) (records []*kgo.Record) {
	for _, topic := range topics {
		if d.written[topic] == nil {
			d.written[topic] = map[int32][]string{}
		}
		for partition := range d.EndOffsets(topic) {
			values := harness.Numbered(fmt.Sprint("after-", len(d.written[topic][partition])), 5)
			records = append(records, d.Produce(topic, partition, values...)...)
			d.written[topic][partition] = append(d.written[topic][partition], values...)
		}
	}
	for _, r := range records {
		d.producerID = max(d.producerID, r.ProducerID)
	}
	return records
}

// verify also writes, since a reused producer id or epoch shows only then.
func (d *disaster) verify(topics ...string) {
	d.t.Helper()
	d.WaitHealthy()
	used := d.producerID
	for _, r := range d.write(topics...) {
		if r.ProducerID <= used {
			d.t.Fatalf("producer id %d is handed out, though ids up to %d were before", r.ProducerID, used)
		}
	}
	for _, topic := range topics {
		read := d.ReadAll(topic)
		for partition, want := range d.written[topic] {
			if got := harness.Values(read[partition]); !slices.Equal(got, want) {
				d.t.Fatalf("%s-%d holds %q, not %q", topic, partition, got, want)
			}
			records := read[partition]
			if before, after := records[len(records)-6].LeaderEpoch, records[len(records)-5].LeaderEpoch; after <= before {
				d.t.Errorf("the leader epoch of %s-%d went from %d to %d", topic, partition, before, after)
			}
		}
		ledger.CompareReplicas(d.t, d.Cluster, topic)
	}
}

// ageBackup has the backup say that it was taken so long ago.
func (d *disaster) ageBackup(by time.Duration) {
	path := filepath.Join(home(d.desk), "cluster.json.gz")
	in, err := os.Open(path)
	harness.Check(d.t, err)
	defer in.Close()
	unzipper, err := gzip.NewReader(in)
	harness.Check(d.t, err)
	var backup map[string]any
	harness.Check(d.t, json.NewDecoder(unzipper).Decode(&backup))
	taken := time.Now().Add(-by)
	backup["taken"] = taken
	for _, node := range backup["znodes"].([]any) {
		// Producer ids follow the clock.
		if node := node.(map[string]any); node["path"] == "/latest_producer_id_block" {
			node["text"] = fmt.Sprintf(`{"version":1,"broker":1,"block_start":"%d","block_end":"%d"}`, rewind.FirstProducerID(taken)-999, rewind.FirstProducerID(taken))
		}
	}
	out, err := os.Create(path)
	harness.Check(d.t, err)
	zipper := gzip.NewWriter(out)
	harness.Check(d.t, errors.Join(json.NewEncoder(zipper).Encode(backup), zipper.Close(), out.Close()))
}
