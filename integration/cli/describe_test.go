package cli

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/integration/internal/harness"
)

// describeAll returns a line for each setting of the topic, the broker and the
// cluster's defaults, with all that DescribeConfigs says of it but its help.
func describeAll(t *testing.T, b *harness.Broker, topic string) map[string]string {
	t.Helper()
	request := kmsg.NewPtrDescribeConfigsRequest()
	request.IncludeSynonyms = true
	request.Resources = []kmsg.DescribeConfigsRequestResource{
		{ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: topic},
		{ResourceType: kmsg.ConfigResourceTypeBroker, ResourceName: fmt.Sprint(b.ID)},
		{ResourceType: kmsg.ConfigResourceTypeBroker},
	}
	response, err := b.Request(harness.Context(t), request)
	harness.Check(t, err)
	show := func(value *string) string {
		if value == nil {
			return "null"
		}
		return fmt.Sprintf("%q", *value)
	}
	lines := map[string]string{}
	for _, resource := range response.(*kmsg.DescribeConfigsResponse).Resources {
		if resource.ErrorCode != 0 {
			t.Fatalf("%s, describing %q: error %d", b, resource.ResourceName, resource.ErrorCode)
		}
		for _, c := range resource.Configs {
			line := fmt.Sprintf("%s %s %s read-only=%t sensitive=%t", show(c.Value), c.Source, c.ConfigType, c.ReadOnly, c.IsSensitive)
			for _, y := range c.ConfigSynonyms {
				line += fmt.Sprintf(" [%s=%s %s]", y.Name, show(y.Value), y.Source)
			}
			if !strings.HasPrefix(c.Name, "klamm.") { // Kafka hides what it does not know
				lines[fmt.Sprintf("%s %q %s", resource.ResourceType, resource.ResourceName, c.Name)] = line
			}
		}
	}
	return lines
}

func setDynamic(t *testing.T, b *harness.Broker, name string, settings map[string]string) {
	t.Helper()
	resource := kmsg.AlterConfigsRequestResource{ResourceType: kmsg.ConfigResourceTypeBroker, ResourceName: name}
	for key, value := range settings {
		resource.Configs = append(resource.Configs, kmsg.AlterConfigsRequestResourceConfig{Name: key, Value: &value})
	}
	request := kmsg.NewPtrAlterConfigsRequest()
	request.Resources = append(request.Resources, resource)
	response, err := b.Request(harness.Context(t), request)
	harness.Check(t, err)
	if code := response.(*kmsg.AlterConfigsResponse).Resources[0].ErrorCode; code != 0 {
		t.Fatalf("altering %q: error %d", name, code)
	}
}

// klamm takes over a Java broker's file and znodes, and must describe them as Java did.
func TestDescribeConfigsMatchesKafka(t *testing.T) {
	c := harness.Start(t, harness.Options{Brokers: harness.Brokers(1, harness.Java), Settings: map[string]string{
		"log.retention.hours": "24", "log.retention.minutes": "90", "log.roll.hours": "2", "log.segment.bytes": "+2000000",
		"log.cleanup.policy": "compact , delete", "auto.create.topics.enable": "FALSE", "log.cleaner.min.cleanable.ratio": ".25",
		"log.flush.scheduler.interval.ms": "5000", "log.message.timestamp.difference.max.ms": "777777777",
		"log.initial.task.delay.ms": "5", "inter.broker.protocol.version": "3.9", "made.up": "1",
		"ssl.key.password": "x", "listener.name.plaintext.ssl.keystore.password": "y", "listener.name.plaintext.ssl.protocol": "TLSv1.2",
	}})
	b := c.Broker(1)
	c.CreateTopic("orders", 1, 1, "segment.ms=+60000", "min.cleanable.dirty.ratio=0.00001", "preallocate=FALSE",
		"max.message.bytes=5000", "leader.replication.throttled.replicas=0:1", "message.format.version=2.8")
	setDynamic(t, b, "", map[string]string{"log.retention.ms": "5000000", "message.max.bytes": "70000", "also.made.up": "1"})
	setDynamic(t, b, "1", map[string]string{"message.max.bytes": "60000", "leader.replication.throttled.rate": "5000", "log.roll.jitter.ms": "5"})
	var want map[string]string
	harness.Eventually(t, "Kafka to apply the last change", func() error {
		want = describeAll(t, b, "orders")
		if line := want[`TOPIC "orders" segment.jitter.ms`]; !strings.HasPrefix(line, `"5"`) {
			return fmt.Errorf("segment.jitter.ms is %s", line)
		}
		return nil
	})

	b.Swap(harness.Klamm)
	c.WaitHealthy("orders")
	got := describeAll(t, b, "orders")
	for _, name := range []string{`BROKER "1" default.replication.factor`, `BROKER "1" min.insync.replicas`, `TOPIC "orders" min.insync.replicas`} {
		safer := map[bool]string{true: `"3"`, false: `"2"`}[strings.HasSuffix(name, "factor")]
		want[name] = strings.Replace(want[name], `"1" DEFAULT_CONFIG`, safer+" DEFAULT_CONFIG", 1)
	}
	want[`BROKER "1" log.dir`] = "null DEFAULT_CONFIG STRING read-only=true sensitive=false"
	all := maps.Clone(want)
	maps.Copy(all, got)
	for _, name := range slices.Sorted(maps.Keys(all)) {
		if got[name] != want[name] {
			t.Errorf("%s\n  Kafka: %s\n  klamm: %s", name, want[name], got[name])
		}
	}
}
