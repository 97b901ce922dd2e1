// Command quotabench is make bench-quota. It gives each of several clients a byte
// quota, lets them all go as fast as they may, and fails unless each ends within a
// tenth of its quota. The table goes to standard output, in Markdown.
package main

import (
	"errors"
	"flag"
	"fmt"
	"math"
	"os"
	"regexp"
	"strconv"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"

	"github.com/klamm/klamm/integration/internal/harness"
)

const (
	recordBytes = 1000
	tolerance   = 0.1
	mebibyte    = 1 << 20
	// Producers write to one topic, and consumers read another that is full from the start.
	written, stocked = "written", "stocked"
)

type bench struct {
	t       harness.T
	cluster *harness.Cluster
	records int
}

// A contender moves the bench's records under a client id, and returns its bytes per second.
type contender struct {
	name string
	run  func(b bench, clientID string) (float64, error)
}

var contenders = []contender{
	{"Java producer", bench.produceWithJava},
	{"Java consumer", bench.consumeWithJava},
	{"franz-go producer", inParallel(1, bench.produce)},
	{"franz-go consumer", inParallel(1, bench.consume)},
	{"4 franz-go producers sharing a quota", inParallel(4, bench.produce)},
	{"4 franz-go consumers sharing a quota", inParallel(4, bench.consume)},
}

func main() {
	rate := flag.Float64("rate", 2*mebibyte, "each quota, in bytes per second")
	length := flag.Duration("length", 30*time.Second, "how long each client's records should take")
	flag.Parse()
	if *rate < recordBytes || *length < time.Second {
		fmt.Fprintln(os.Stderr, "quotabench: -rate must be at least 1000, and -length at least 1s")
		os.Exit(2)
	}
	if !harness.Drive("quotabench", func(t harness.T) { measure(t, math.Round(*rate), *length) }) {
		os.Exit(1)
	}
}

func measure(t harness.T, rate float64, length time.Duration) {
	b := bench{t, harness.Start(t, harness.Options{Brokers: harness.Brokers(1, harness.Klamm)}), int(rate * length.Seconds() / recordBytes)}
	b.cluster.CreateTopic(written, 1, 1)
	b.cluster.CreateTopic(stocked, 1, 1)
	harness.Check(t, b.produce(b.client("stocking", kgo.DefaultProduceTopic(stocked)), b.records))
	altered, err := b.cluster.Admin().AlterClientQuotas(t.Context(), []kadm.AlterClientQuotaEntry{{
		Entity: kadm.ClientQuotaEntity{{Type: "client-id"}},
		Ops:    []kadm.AlterClientQuotaOp{{Key: "producer_byte_rate", Value: rate}, {Key: "consumer_byte_rate", Value: rate}},
	}})
	harness.Check(t, err)
	harness.Check(t, altered[0].Err)

	rates := make([]float64, len(contenders))
	var running sync.WaitGroup
	for i, c := range contenders {
		running.Go(func() {
			var err error
			if rates[i], err = c.run(b, fmt.Sprint("client-", i)); err != nil {
				t.Errorf("%s: %v", c.name, err)
			}
		})
	}
	running.Wait()
	fmt.Printf("Quota %.2f MiB/s, %d records of %d bytes each.\n\n| Client | MiB/s | Off by |\n|---|---|---|\n", rate/mebibyte, b.records, recordBytes)
	for i, c := range contenders {
		off := rates[i]/rate - 1
		fmt.Printf("| %s | %.2f | %+.1f%% |\n", c.name, rates[i]/mebibyte, 100*off)
		if math.Abs(off) > tolerance {
			t.Errorf("%s is not within %.0f%% of its quota", c.name, 100*tolerance)
		}
	}
}

func (b bench) client(id string, options ...kgo.Opt) *kgo.Client {
	return b.cluster.Client(append([]kgo.Opt{
		kgo.ClientID(id), kgo.DefaultProduceTopic(written), kgo.ProducerBatchCompression(kgo.NoCompression()), kgo.ProducerBatchMaxBytes(128 << 10),
	}, options...)...)
}

func inParallel(clients int, move func(bench, *kgo.Client, int) error) func(bench, string) (float64, error) {
	return func(b bench, clientID string) (float64, error) {
		var group errgroup.Group
		began, share := time.Now(), b.records/clients
		for range clients {
			group.Go(func() error { return move(b, b.client(clientID), share) })
		}
		err := group.Wait()
		return float64(clients*share*recordBytes) / time.Since(began).Seconds(), err
	}
}

func (b bench) produce(client *kgo.Client, records int) error {
	outcome, value := kgo.AbortingFirstErrPromise(client), make([]byte, recordBytes)
	for range records {
		client.Produce(b.t.Context(), kgo.SliceRecord(value), outcome.Promise())
	}
	return outcome.Err()
}

func (b bench) consume(client *kgo.Client, records int) error {
	defer client.Close()
	client.AddConsumePartitions(map[string]map[int32]kgo.Offset{stocked: {0: kgo.NewOffset().AtStart()}})
	for records > 0 {
		fetches := client.PollFetches(b.t.Context())
		if err := fetches.Err(); err != nil {
			return err
		}
		records -= fetches.NumRecords()
	}
	return nil
}

var (
	producerSummary = regexp.MustCompile(`(\d+) records sent, [\d.]+ records/sec \(([\d.]+) MB/sec\).*99\.9th`)
	// The columns are start, end, MiB, MiB/s, records, records/s, ms to join the group, ms to fetch, MiB/s of fetching.
	consumerSummary = regexp.MustCompile(`(?m)^(?:[\d:. -]+, ){4}(\d+), (?:[\d.-]+, ){3}([\d.]+), `)
)

func (b bench) produceWithJava(clientID string) (float64, error) {
	return b.reported(producerSummary, "kafka-producer-perf-test", "--topic", written, "--num-records", strconv.Itoa(b.records),
		"--record-size", strconv.Itoa(recordBytes), "--throughput", "-1", "--producer-props", "bootstrap.servers="+b.cluster.Bootstrap(), "client.id="+clientID)
}

// consumeWithJava runs under the tool's own client id, which no other contender has.
func (b bench) consumeWithJava(string) (float64, error) {
	return b.reported(consumerSummary, "kafka-consumer-perf-test", "--topic", stocked, "--messages", strconv.Itoa(b.records),
		"--timeout", "60000", "--bootstrap-server", b.cluster.Bootstrap())
}

func (b bench) reported(summary *regexp.Regexp, tool string, args ...string) (float64, error) {
	output, err := harness.Kafka39.Command(b.t, tool, args...).CombinedOutput()
	match := summary.FindStringSubmatch(string(output))
	if err != nil || match == nil || match[1] != strconv.Itoa(b.records) {
		return 0, errors.Join(err, fmt.Errorf("%s did not move every record:\n%s", tool, output))
	}
	rate, err := strconv.ParseFloat(match[2], 64)
	return rate * mebibyte, err
}
