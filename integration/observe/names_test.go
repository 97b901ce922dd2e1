package observe

import (
	"fmt"
	"os"
	"regexp"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm/klamm/integration/internal/harness"
)

func requestsHaveKafkasNames(t *testing.T, c *harness.Cluster) {
	const requests = "kafka_network_requestmetrics_requests_total"
	for _, name := range []string{"FetchConsumer", "FetchFollower", "LeaderAndIsr", "InitProducerId", "SaslAuthenticate"} {
		if got := sums(t, c); got[fmt.Sprintf("%s{request=%q}", requests, name)] == 0 || got[fmt.Sprintf("klamm_request_duration_seconds_count{request=%q}", name)] == 0 {
			t.Fatalf("no %s is counted", name)
		}
	}
	got := sums(t, c)
	for old, names := range map[string][]string{"Fetch": {"FetchConsumer", "FetchFollower"}, "LeaderAndISR": {"LeaderAndIsr"}, "InitProducerID": {"InitProducerId"}} {
		rest := got[fmt.Sprintf(`%s{request=%q,alias="true"}`, requests, old)]
		for _, name := range names {
			rest -= got[fmt.Sprintf("%s{request=%q}", requests, name)]
		}
		if rest != 0 {
			t.Errorf("%s differs from %v by %v", old, names, rest)
		}
	}
	if got[`kafka_network_requestmetrics_errors_total{request="Metadata",error="TOPIC_AUTHORIZATION_FAILED"}`] == 0 {
		t.Error("bob's denial is not counted")
	}

	// Kafka's tool prints the name of each API that the brokers serve.
	served := regexp.MustCompile(`(?m)^\s(\w+)\(\d+\): \d`).FindAllStringSubmatch(c.Tool(harness.Kafka39, "kafka-broker-api-versions"), -1)
	if len(served) < 100 {
		t.Fatalf("the tool lists %d APIs on two brokers", len(served))
	}
	for _, api := range served {
		// Kafka 4 has renamed the last.
		if _, found := got[fmt.Sprintf("%s{request=%q}", requests, api[1])]; !found && api[1] != "Fetch" && api[1] != "ListClientMetricsResources" {
			t.Errorf("no series has Kafka's name %s", api[1])
		}
	}
}

func cleanerIsCounted(t *testing.T, c *harness.Cluster) {
	c.CreateTopic("prices", 1, 1, "cleanup.policy=compact", "segment.bytes=100", "min.cleanable.dirty.ratio=0.01")
	producer := c.Client()
	for range 4 {
		harness.Check(t, producer.ProduceSync(harness.Context(t), &kgo.Record{Topic: "prices", Key: []byte("tea"), Value: []byte("3")}).FirstErr())
	}
	awaitAbove(t, c, 0, "klamm_log_cleaner_passes_total", "klamm_log_cleaner_removed_bytes_total")
}

func certificateRunsOut(t *testing.T, c *harness.Cluster) {
	if out, _ := c.Klamm("doctor", "--grace", "0"); holds(out, "certificate") == nil {
		t.Errorf("with a month left:\n%s", out)
	}
	c.Authority.Lifetime = 48 * time.Hour
	harness.Check(t, os.Rename(c.Authority.Issue("shortlived"), c.Broker(2).Settings["ssl.keystore.location"]))
	klamm(t, c, 3, "doctor --grace 0", "certificate-expiring: the certificate of CN=shortlived expires in 2 days, for listener SASL_SSL of broker 2")
	if out, _ := c.Klamm("doctor", "--grace", "0", "--certificate-days", "1"); holds(out, "certificate") == nil {
		t.Errorf("with a limit of one day:\n%s", out)
	}
	page := scrape(t, c.Broker(2))
	expiry := regexp.MustCompile(`(?m)^klamm_certificate_expiry_timestamp_seconds\{use="listener SASL_SSL",subject="CN=shortlived",.*\} (\d+)$`).FindStringSubmatch(page)
	if expiry == nil || time.Until(time.Unix(decode[int64](t, expiry[1]), 0)).Round(time.Hour) != 48*time.Hour {
		t.Errorf("the metric is %q", expiry)
	}
	harness.Check(t, holds(page, `subject="CN=test authority"`))
	checkNames(t, page)
}
