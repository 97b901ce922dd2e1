package main

import (
	"fmt"
	"os/exec"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm/klamm/integration/internal/harness"
)

// A producer is a client with its settings, for the failover benchmark.
type producer struct {
	name  string
	start func(t harness.T, c *harness.Cluster, topic string) writer
}

// A writer sends one record with each call of write, and does not wait.
type writer struct{ write, stop func() }

var producers = []producer{
	{"franz-go, short timeouts", startFranzGo},
	// The console producer has defaults of its own, so the client's are named.
	{"Java, defaults", javaWith("request.timeout.ms=30000")},
	{"Java, short timeouts", javaWith("request.timeout.ms=1000", "socket.connection.setup.timeout.ms=500", "socket.connection.setup.timeout.max.ms=1000", "retry.backoff.max.ms=200")},
	{"librdkafka, defaults", kcatWith()},
	{"librdkafka, short timeouts", kcatWith("request.timeout.ms=1000", "socket.timeout.ms=1000", "socket.connection.setup.timeout.ms=1000", "topic.metadata.refresh.interval.ms=1000")},
}

func startFranzGo(t harness.T, c *harness.Cluster, topic string) writer {
	const backoff, timeout = 100 * time.Millisecond, 500 * time.Millisecond
	client := c.Client(kgo.DefaultProduceTopic(topic), kgo.ProducerLinger(0), kgo.MetadataMinAge(backoff), kgo.RetryBackoffFn(func(int) time.Duration { return backoff }),
		kgo.ProduceRequestTimeout(timeout), kgo.RequestTimeoutOverhead(timeout), kgo.DialTimeout(timeout))
	return writer{func() { client.Produce(t.Context(), kgo.StringRecord("record"), nil) }, client.Close}
}

func javaWith(settings ...string) func(harness.T, *harness.Cluster, string) writer {
	return func(t harness.T, c *harness.Cluster, topic string) writer {
		args := []string{"--topic", topic}
		for _, setting := range append([]string{"acks=all", "linger.ms=0", "retries=2147483647"}, settings...) {
			args = append(args, "--producer-property", setting)
		}
		return pipeTo(t, c.Command(harness.Kafka39, "kafka-console-producer", args...))
	}
}

func kcatWith(settings ...string) func(harness.T, *harness.Cluster, string) writer {
	return func(t harness.T, c *harness.Cluster, topic string) writer {
		args := []string{"-P", "-E", "-t", topic}
		for _, setting := range settings {
			args = append(args, "-X", setting)
		}
		return pipeTo(t, c.Kcat(args...))
	}
}

func pipeTo(t harness.T, cmd *exec.Cmd) writer {
	input, err := cmd.StdinPipe()
	harness.Check(t, err)
	process := harness.Spawn(t, cmd)
	return writer{
		write: func() {
			_, err := fmt.Fprintln(input, strings.Repeat("x", 1023)) // kcat reads whole kilobytes
			harness.Check(t, err)
		},
		stop: func() { harness.Check(t, process.Kill()) },
	}
}
