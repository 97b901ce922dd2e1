package repair

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm/klamm/integration/internal/harness"
	"github.com/klamm/klamm/integration/internal/logfile"
	"github.com/klamm/klamm/integration/internal/wire"
)

// smallSegments hold about ten batches of fill.
const smallSegments = "segment.bytes=2500"

// stage is a cluster whose broker 1 takes the damage.
type stage struct {
	*harness.Cluster
	t      *testing.T
	victim *harness.Broker
}

func newStage(t *testing.T, kinds []harness.Kind, settings ...string) *stage {
	t.Helper()
	t.Parallel()
	options := harness.Options{Brokers: kinds, Settings: map[string]string{
		"replica.fetch.wait.max.ms": "100", "replica.fetch.backoff.ms": "100", "auto.leader.rebalance.enable": "false",
		"log.cleaner.backoff.ms": "100", "log.retention.check.interval.ms": "200", "min.insync.replicas": "2",
	}}
	for _, setting := range settings {
		key, value, _ := strings.Cut(setting, "=")
		options.Settings[key] = value
	}
	c := harness.Start(t, options)
	return &stage{c, t, c.Broker(1)}
}

func klamms(n int) []harness.Kind { return harness.Brokers(n, harness.Klamm) }

func (s *stage) in(t *testing.T) *stage { return &stage{s.Cluster, t, s.victim} }

// place creates a topic of one partition on every broker, which the victim leads.
func (s *stage) place(topic string, settings ...string) {
	s.CreateTopicOn(topic, [][]int32{harness.IDs(s.Brokers)}, append(settings, smallSegments)...)
}

// fill writes batches of ten records to a partition's leader, and returns the values.
func (s *stage) fill(topic string, batches int) (values []string) {
	s.t.Helper()
	client := s.Client(kgo.DefaultProduceTopic(topic), kgo.ManualFlushing(), kgo.ProducerBatchCompression(kgo.NoCompression()))
	defer client.Close()
	for next := s.EndOffsets(topic)[0]; batches > 0; batches-- {
		written := kgo.AbortingFirstErrPromise(client)
		for range 10 {
			values = append(values, fmt.Sprintf("value-%05d", next))
			client.Produce(harness.Context(s.t), kgo.StringRecord(values[len(values)-1]), written.Promise())
			next++
		}
		harness.Check(s.t, client.Flush(harness.Context(s.t)))
		harness.Check(s.t, written.Err())
	}
	return values
}

// files returns those of a replica of partition 0 that end in a suffix.
func (s *stage) files(b *harness.Broker, topic, suffix string) []string {
	s.t.Helper()
	paths, err := logfile.Files(b.PartitionDir(topic, 0), suffix)
	harness.Check(s.t, err)
	return paths
}

// flipInBatch damages the last byte of a segment's nth batch.
func (s *stage) flipInBatch(path string, n int) {
	s.t.Helper()
	content, err := os.ReadFile(path)
	harness.Check(s.t, err)
	harness.FlipBit(s.t, path, len(slices.Concat(logfile.Split(content)[:n+1]...))-1)
}

// electPreferred returns once every partition is in sync and led by its first replica.
func (s *stage) electPreferred() {
	s.t.Helper()
	s.WaitHealthy()
	admin := s.Admin()
	harness.Eventually(s.t, "the preferred replicas lead", func() error {
		if _, err := admin.ElectLeaders(harness.Context(s.t), kadm.ElectPreferredReplica, nil); err != nil {
			return err
		}
		metadata, err := s.victim.Metadata()
		if err != nil {
			return err
		}
		for _, topic := range metadata.Topics {
			for _, p := range topic.Partitions {
				if p.Leader != p.Replicas[0] {
					return fmt.Errorf("broker %d leads %s-%d", p.Leader, *topic.Topic, p.Partition)
				}
			}
		}
		return nil
	})
}

// readReplica returns what one replica serves a read_committed consumer, from one offset to another.
func readReplica(conn *wire.Conn, topic string, partition int32, offset, end int64) (records []*kgo.Record, _ error) {
	for offset < end {
		request := wire.Fetch(topic, partition, wire.AnyEpoch, offset, 0)
		request.IsolationLevel = 1
		response, err := conn.Do(request)
		if err != nil {
			return nil, err
		}
		fetched := wire.Fetched(response)
		if err := kerr.ErrorForCode(fetched.ErrorCode); err != nil {
			return nil, fmt.Errorf("at offset %d: %w", offset, err)
		}
		fetched.RecordBatches = slices.Clone(fetched.RecordBatches) // the connection reuses its buffer
		read, next := kgo.ProcessFetchPartition(kgo.ProcessFetchPartitionOpts{Offset: offset, IsolationLevel: kgo.ReadCommitted()}, &fetched, kgo.DefaultDecompressor(), nil)
		if read.Err != nil || next == offset {
			return nil, fmt.Errorf("no progress at offset %d of %d: %w", offset, end, read.Err)
		}
		records, offset = append(records, read.Records...), next
	}
	return records, nil
}

// served returns the first answer without an error of a replica, so that a wrong one cannot pass for a delay.
func (s *stage) served(b *harness.Broker, topic string, partition int32, start, end int64) (records []*kgo.Record) {
	s.t.Helper()
	conn := wire.New(b.Addr(), harness.Patience)
	defer conn.Close()
	harness.Eventually(s.t, fmt.Sprintf("%s serves %s-%d", b, topic, partition), func() (err error) {
		records, err = readReplica(conn, topic, partition, start, end)
		return err
	})
	return records
}

// wantEverywhere wants each replica to serve exactly these values, from an offset to the end.
func (s *stage) wantEverywhere(topic string, start int64, want []string) {
	s.t.Helper()
	if got := s.StartOffsets(topic)[0]; got != start {
		s.t.Fatalf("%s starts at %d, not %d", topic, got, start)
	}
	end := s.EndOffsets(topic)[0]
	for _, b := range s.Running() {
		if got := harness.Values(s.served(b, topic, 0, start, end)); !slices.Equal(got, want) {
			s.t.Errorf("%s serves %d values of %s, not these %d: %q", b, len(got), topic, len(want), got)
		}
	}
}

// damage is what klamm damage prints.
type damage struct {
	Incidents []struct {
		Broker       int32
		Kind, Topic  string
		From, To     int64
		Detail       string
		FetchedBytes int64 `json:"fetched_bytes"`
	}
}

func (s *stage) damage() (d damage) {
	s.t.Helper()
	output, _ := s.Klamm("damage", "--json")
	harness.Check(s.t, json.NewDecoder(strings.NewReader(output)).Decode(&d))
	return d
}

// waitForIncidents waits until the incidents are exactly these, each as "kind topic broker", however often.
func (s *stage) waitForIncidents(want ...string) {
	s.t.Helper()
	slices.Sort(want)
	harness.Eventually(s.t, fmt.Sprintf("the incidents are %q", want), func() error {
		d, found := s.damage(), map[string]bool{}
		for _, i := range d.Incidents {
			found[fmt.Sprint(i.Kind, " ", i.Topic, " ", i.Broker)] = true
		}
		if !slices.Equal(slices.Sorted(maps.Keys(found)), want) {
			return fmt.Errorf("they are %+v", d.Incidents)
		}
		return nil
	})
}

// wantOutput runs a command, and wants its exit status and these phrases.
func (s *stage) wantOutput(command string, status int, phrases ...string) {
	s.t.Helper()
	output, got := s.Klamm(strings.Fields(command)...)
	if got != status || slices.ContainsFunc(phrases, func(phrase string) bool { return !strings.Contains(output, phrase) }) {
		s.t.Errorf("klamm %s exits with %d, and should with %d and %q:\n%s", command, got, status, phrases, output)
	}
}
