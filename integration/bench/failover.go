package main

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm/klamm/integration/internal/harness"
)

// The Java producer's retry.backoff.ms.
const clientBackoff = 100 * time.Millisecond

func measureFailover(t harness.T, o options, results *report) {
	zookeeper := harness.Start(t, harness.Options{Stock: true}).ZooKeeper
	rounds := [2]int{o.rounds, o.kafkaRounds}
	for i, kind := range kinds {
		c := harness.Start(t, harness.Options{Brokers: harness.Brokers(3, kind), ZooKeeper: zookeeper.Under("/" + string(kind)), Stock: true})
		for round := range rounds[i] {
			for j, name := range []string{"leader killed", "leader and controller killed"} {
				victim := c.Controller()
				if j == 0 {
					victim = c.Others(victim)[0]
				}
				stall := failOver(t, c, fmt.Sprintf("round-%d-%d", round, j), victim).Seconds()
				t.Logf("%-28s %-5s round %d: %s s", name, kind, round+1, number(stall))
				results.add(name, i, figure{"seconds until writes resume", stall})
			}
		}
		for _, b := range c.Brokers {
			b.Kill()
		}
	}
	results.note("Default settings, 3 replicas, acks=all. The time runs from SIGKILL to the acknowledgement of the next write, "+
		"from franz-go retrying every %s. klamm had %d rounds and Kafka %d.", clientBackoff, rounds[0], rounds[1])
}

// failOver kills the leader of a new topic, and returns how long writes stalled.
func failOver(t harness.T, c *harness.Cluster, topic string, victim *harness.Broker) time.Duration {
	c.CreateTopicOn(topic, [][]int32{append([]int32{victim.ID}, harness.IDs(c.Others(victim))...)})
	client := c.Client(kgo.DefaultProduceTopic(topic), kgo.ProducerLinger(0), kgo.MetadataMinAge(clientBackoff),
		kgo.RetryBackoffFn(func(int) time.Duration { return clientBackoff }))
	defer client.Close()
	ctx := harness.Context(t)
	defer context.AfterFunc(ctx, client.Close)()
	values := harness.Numbered("record", 201)
	write := func(values []string) {
		for _, value := range values {
			harness.Check(t, client.ProduceSync(ctx, kgo.StringRecord(value)).FirstErr())
		}
	}

	write(values[:100])
	killed := time.Now()
	victim.Kill()
	write(values[100:101])
	stall := time.Since(killed)
	write(values[101:])

	if got := harness.Values(c.ReadAll(topic)[0]); !slices.Equal(got, values) {
		t.Fatalf("after killing %s, %s holds %q", victim, topic, got)
	}
	victim.Start()
	c.WaitForBrokers()
	c.WaitHealthy()
	return stall
}
