package repair

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm/klamm/integration/internal/harness"
	"github.com/klamm/klamm/integration/internal/logfile"
)

const recordBytes = 1000

// produce writes so many records with acks=all, and returns how long that took.
func produce(b *testing.B, c *harness.Cluster, topic string, records int) time.Duration {
	client := c.Client(kgo.DefaultProduceTopic(topic), kgo.ProducerBatchCompression(kgo.NoCompression()))
	defer client.Close()
	value, written, began := bytes.Repeat([]byte("x"), recordBytes), kgo.AbortingFirstErrPromise(client), time.Now()
	for range records {
		client.Produce(b.Context(), kgo.SliceRecord(value), written.Promise())
	}
	harness.Check(b, written.Err())
	return time.Since(began)
}

// consume reads so many records from the start, and returns how long that took and the longest wait after the first.
func consume(b *testing.B, c *harness.Cluster, topic string, records int) (took, longest time.Duration) {
	client := c.Client(kgo.ConsumeTopics(topic))
	defer client.Close()
	began := time.Now()
	for read, last := 0, began; read < records; last = time.Now() {
		fetches := client.PollFetches(harness.Context(b))
		if harness.Check(b, fetches.Err()); read > 0 {
			longest = max(longest, time.Since(last))
		}
		read += fetches.NumRecords()
	}
	return time.Since(began), longest
}

// BenchmarkDamagedBatch has a consumer with default settings meet a flipped bit in a full segment of the leader.
func BenchmarkDamagedBatch(b *testing.B) {
	for _, megabytes := range []int{64, 1024} {
		b.Run(fmt.Sprint(megabytes, "MiB"), func(b *testing.B) {
			c := harness.Start(b, harness.Options{Brokers: klamms(3), Stock: true})
			c.CreateTopicOn("t", [][]int32{{1, 2, 3}}, fmt.Sprint("segment.bytes=", megabytes<<20))
			records, victim := megabytes<<20/recordBytes*21/20, c.Broker(1)
			produce(b, c, "t", records)
			victim.Stop()
			segments, err := logfile.Files(victim.PartitionDir("t", 0), ".log")
			harness.Check(b, err)
			harness.FlipBit(b, segments[0], megabytes<<19)
			victim.Start()
			c.WaitHealthy()
			harness.Eventually(b, "the damaged replica leads", func() error {
				_, err := c.Admin().ElectLeaders(b.Context(), kadm.ElectPreferredReplica, nil)
				if leader := c.Leader("t", 0); leader != victim {
					return fmt.Errorf("%s leads: %w", leader, err)
				}
				return nil
			})
			_, longest := consume(b, c, "t", records)
			var d damage
			harness.Eventually(b, "it is repaired", func() error {
				output, status := c.Klamm("damage", "--json")
				if err := json.NewDecoder(strings.NewReader(output)).Decode(&d); err != nil || status != 0 || len(d.Incidents) == 0 {
					return fmt.Errorf("%s: %w", output, err)
				}
				return nil
			})
			b.ReportMetric(longest.Seconds(), "s-paused")
			b.ReportMetric(float64(d.Incidents[0].FetchedBytes)/(1<<20), "MiB-fetched")
		})
	}
}

// BenchmarkScrub compares one broker that never scrubs with one whose scrub runs without a break, at its default rate.
func BenchmarkScrub(b *testing.B) {
	const rounds, records = 15, 500_000
	c := harness.Start(b, harness.Options{Brokers: klamms(1), Stock: true})
	c.CreateTopic("cold", 1, 1, fmt.Sprint("segment.bytes=", 8<<20))
	address := fmt.Sprint("127.0.0.1:", harness.FreePort(b))
	c.Broker(1).Settings["klamm.http.address"] = address
	produce(b, c, "cold", records)
	seconds := map[string][]float64{}
	for round := range 2 * rounds {
		interval := []string{"0", "1000", "1000", "0"}[round%4]
		c.Broker(1).Settings["klamm.scrub.interval.ms"] = interval
		c.Broker(1).Restart()
		topic := fmt.Sprint("hot-", round)
		c.CreateTopic(topic, 1, 1, "file.delete.delay.ms=0")
		produced := produce(b, c, topic, records)
		consumed, _ := consume(b, c, topic, records)
		if idle := strings.Contains(get(b, address, "/metrics"), "\nklamm_scrubbed_bytes_total 0\n"); idle != (interval == "0") {
			b.Fatalf("with an interval of %s, the scrub being idle is %t", interval, idle)
		}
		seconds["produce"+interval] = append(seconds["produce"+interval], produced.Seconds())
		seconds["consume"+interval] = append(seconds["consume"+interval], consumed.Seconds())
		_, err := c.Admin().DeleteTopic(b.Context(), topic)
		harness.Check(b, err)
		harness.Eventually(b, "the topic's files are gone", func() error {
			entries, err := os.ReadDir(c.Broker(1).DataDir)
			if slices.ContainsFunc(entries, func(e os.DirEntry) bool { return strings.HasPrefix(e.Name(), topic) }) {
				return fmt.Errorf("there are %v", entries)
			}
			return err
		})
	}
	for _, work := range []string{"produce", "consume"} {
		without, with := slices.Sorted(slices.Values(seconds[work+"0"])), slices.Sorted(slices.Values(seconds[work+"1000"]))
		b.Logf("%s, seconds without the scrub: %.2f; with it: %.2f", work, without, with)
		b.ReportMetric(100*(with[rounds/2]/without[rounds/2]-1), "%-slower-"+work)
	}
}
