package observe

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/klamm/klamm/integration/internal/harness"
)

// BenchmarkScrape reads /metrics, gzipped as Prometheus asks for it, from one broker that leads 10,000 partitions.
func BenchmarkScrape(b *testing.B) {
	const topics, partitions = 100, 100
	c := harness.Start(b, harness.Options{})
	broker := addBroker(b, c)
	broker.Start()
	var offsets kadm.Offsets
	for i := range topics {
		topic := fmt.Sprintf("topic-%03d", i)
		c.CreateTopic(topic, partitions, 1)
		for partition := range int32(partitions) {
			offsets.AddOffset(topic, partition, 0, -1)
		}
	}
	measure := func(family string) func(*testing.B) {
		return func(b *testing.B) {
			for b.Loop() {
				_, page, err := get(http.DefaultClient, urlOf(broker)+"/metrics")
				if harness.Check(b, err); strings.Count(page, "\n"+family+"{") < topics*partitions {
					b.Fatalf("some of %s are missing", family)
				}
				b.ReportMetric(float64(strings.Count(page, "\n")), "lines")
			}
		}
	}
	b.Run("partitions", measure("kafka_topic_partition_current_offset"))
	admin := c.Admin()
	for topic := range offsets {
		harness.Check(b, admin.CommitAllOffsets(b.Context(), "readers-of-"+topic, kadm.Offsets{topic: offsets[topic]}))
	}
	b.Run("and their lag", measure("kafka_consumergroup_lag"))
}
