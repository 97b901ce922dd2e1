package compat

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/klamm/klamm/integration/internal/harness"
)

// runWorker starts a Connect program on a settings file. It is told where to look
// for plug-ins, which saves a scan of every jar.
func runWorker(t *testing.T, tool, settings string) *harness.Process {
	return harness.Spawn(t, harness.Kafka39.Command(t, tool, writeFile(t, settings+"\nplugin.discovery=service_load\n")))
}

// whileRunning is Eventually that gives up when the worker has ended.
func whileRunning(t *testing.T, worker *harness.Process, what string, check func() error) {
	t.Helper()
	harness.Eventually(t, what, func() error {
		select {
		case <-worker.Done():
			t.Fatalf("the worker ended before %s:\n%s", what, worker.Stdout())
		default:
		}
		return check()
	})
}

func TestConnectCopiesAFile(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Options{Brokers: harness.Brokers(3, harness.Klamm)})
	rest := fmt.Sprint("http://127.0.0.1:", harness.FreePort(t))
	worker := runWorker(t, "connect-distributed", fmt.Sprintf(`
		bootstrap.servers=%s
		listeners=%s
		group.id=connect
		key.converter=org.apache.kafka.connect.storage.StringConverter
		value.converter=org.apache.kafka.connect.storage.StringConverter
		config.storage.topic=connect-configs
		offset.storage.topic=connect-offsets
		status.storage.topic=connect-status
		offset.flush.interval.ms=200`, c.Bootstrap(), rest))

	text := strings.Join(harness.Numbered("line", 2000), "\n") + "\n"
	source, sink := writeFile(t, text), writeFile(t, "")
	c.CreateTopic("lines", 1, 3)
	for name, config := range map[string]string{
		"source": fmt.Sprintf(`{"connector.class":"FileStreamSource","topic":"lines","file":%q}`, source),
		"sink":   fmt.Sprintf(`{"connector.class":"FileStreamSink","topics":"lines","file":%q}`, sink),
	} {
		whileRunning(t, worker, "the "+name+" is configured", func() error {
			_, err := call(t, http.MethodPut, rest+"/connectors/"+name+"/config", config)
			return err
		})
	}
	whileRunning(t, worker, "the file is copied", func() error {
		if copied, err := os.ReadFile(sink); err != nil || string(copied) != text {
			return fmt.Errorf("the copy has %d of %d bytes: %w", len(copied), len(text), err)
		}
		return nil
	})
	for name, want := range map[string]string{"source": fmt.Sprint(`"position":`, len(text)), "sink": `"kafka_offset":2000`} {
		whileRunning(t, worker, "the "+name+" has committed", func() error {
			offsets, err := call(t, http.MethodGet, rest+"/connectors/"+name+"/offsets", "")
			if err == nil && !strings.Contains(offsets, want) {
				return fmt.Errorf("its offsets are %s", offsets)
			}
			return err
		})
	}
}

func call(t *testing.T, method, url, body string) (string, error) {
	request, err := http.NewRequestWithContext(harness.Context(t), method, url, strings.NewReader(body))
	harness.Check(t, err)
	request.Header.Set("Content-Type", "application/json")
	response, err := new(http.Transport{DisableKeepAlives: true}).RoundTrip(request) // past any proxy
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	reply, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode >= http.StatusMultipleChoices {
		err = fmt.Errorf("%s: %s", response.Status, reply)
	}
	return string(reply), err
}

func TestMirrorMakerMirrorsATopicFromKafka(t *testing.T) {
	t.Parallel()
	zooKeeper := harness.Start(t, harness.Options{}).ZooKeeper
	kafka := harness.Start(t, harness.Options{ZooKeeper: zooKeeper.Under("/kafka"), Brokers: harness.Brokers(1, harness.Java)})
	klamm := harness.Start(t, harness.Options{ZooKeeper: zooKeeper.Under("/klamm"), Brokers: harness.Brokers(3, harness.Klamm)})
	kafka.CreateTopic("orders", 2, 1, "retention.ms=86400000")
	want := [][]string{harness.Numbered("early", 500), harness.Numbered("late", 500)}
	kafka.Produce("orders", 0, want[0]...)

	// Without heartbeats no worker starts for the other direction.
	worker := runWorker(t, "connect-mirror-maker", fmt.Sprintf(`
		clusters=old,new
		old.bootstrap.servers=%s
		new.bootstrap.servers=%s
		old->new.enabled=true
		old->new.topics=orders
		new->old.emit.heartbeats.enabled=false
		replication.factor=3
		offset-syncs.topic.location=target`, kafka.Bootstrap(), klamm.Bootstrap()))
	arrived := func(partition int32) {
		whileRunning(t, worker, "the mirror exists", func() error {
			_, err := klamm.ZooKeeper.PartitionState("old.orders", 1)
			return err
		})
		klamm.WaitHealthy("old.orders")
		whileRunning(t, worker, "the records have arrived", func() error {
			if got := harness.Values(klamm.ReadAll("old.orders")[partition]); !slices.Equal(got, want[partition]) {
				return fmt.Errorf("partition %d has %d records", partition, len(got))
			}
			return nil
		})
	}
	arrived(0)
	kafka.Produce("orders", 1, want[1]...)
	arrived(1)
	if config, err := klamm.ZooKeeper.Get("/config/topics/old.orders"); err != nil || !strings.Contains(config, `"retention.ms":"86400000"`) {
		t.Errorf("the mirror's settings are %s, %v", config, err)
	}
}
