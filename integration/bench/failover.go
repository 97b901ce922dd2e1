package main

import (
	"fmt"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/klamm/klamm/integration/internal/harness"
	"github.com/klamm/klamm/integration/internal/netfault"
	"github.com/klamm/klamm/integration/internal/wire"
)

// failoverPatience is the figure of a client that has not resumed.
const failoverPatience = 45 * time.Second

// A failure strikes a broker that has a replica of each of the topics, and returns what ends it.
type failure struct {
	name   string
	strike func(c *harness.Cluster, b *harness.Broker, topics []string) (heal func())
}

var frozen = failure{"frozen", func(_ *harness.Cluster, b *harness.Broker, _ []string) func() {
	b.Freeze()
	return b.Thaw
}}

var failures = []failure{
	{"killed", func(_ *harness.Cluster, b *harness.Broker, _ []string) func() {
		b.Kill()
		return b.Start
	}},
	frozen,
	{"packets dropped", func(c *harness.Cluster, b *harness.Broker, _ []string) func() {
		c.Network.Cut(b.ID, append(harness.IDs(c.Others(b)), netfault.ZooKeeper, netfault.Clients)...)
		return c.Network.HealAll
	}},
	{"disk stalled", func(_ *harness.Cluster, b *harness.Broker, topics []string) func() {
		var files []string
		for _, topic := range topics {
			files = append(files, filepath.Join(b.PartitionDir(topic, 0), "00000000000000000000.log"))
		}
		return b.StallDisk(files...)
	}},
}

func measureFailover(t harness.T, o options, results *report) {
	rounds := [2]int{o.rounds, o.kafkaRounds}
	for i, who := range o.contestants {
		c := harness.Start(t, harness.Options{Brokers: harness.Brokers(3, who.kind), Stock: true, Proxied: true})
		serial := 0
		measure := func(name string, f failure, asController bool, producers []producer) {
			victim := c.Controller()
			if !asController {
				victim = c.Others(victim)[0]
			}
			serial++
			figures := failOver(t, c, fmt.Sprint("round-", serial), victim, f, producers)
			t.Logf("%-30s %-9s %v", name, who.name, figures)
			results.add(name, i, figures...)
		}
		for range rounds[i] {
			for _, f := range failures {
				measure("broker "+f.name, f, false, producers[:1])
				measure("controller "+f.name, f, true, producers[:1])
			}
		}
		measure("broker frozen", frozen, false, producers[1:])
		for _, b := range c.Brokers {
			b.Kill()
		}
	}
	results.note("Seconds from the fault until a write sent after it is committed; %.0f means not within that time. Default settings, 3 replicas, "+
		"acks=all, every link through a proxy. With franz-go, klamm had %d rounds and Kafka %d; with the other clients, one.", failoverPatience.Seconds(), rounds[0], rounds[1])
}

// failOver gives each producer a new topic that the victim leads and one that it follows, and times both.
func failOver(t harness.T, c *harness.Cluster, prefix string, victim *harness.Broker, f failure, producers []producer) (figures []figure) {
	others := c.Others(victim)
	var topics []string
	var writers []writer
	for _, p := range producers {
		for _, role := range []string{"led", "followed"} {
			topic, replicas := fmt.Sprint(prefix, "-", len(topics)), append([]int32{victim.ID}, harness.IDs(others)...)
			if role == "followed" {
				slices.Reverse(replicas)
			}
			c.CreateTopicOn(topic, [][]int32{replicas})
			topics, writers = append(topics, topic), append(writers, p.start(t, c, topic))
			figures = append(figures, figure{name: fmt.Sprintf("where it %s, %s", role, p.name)})
		}
	}
	for i, w := range writers {
		w.write()
		harness.Eventually(t, "the first write to "+topics[i], func() error {
			if end := c.EndOffsets(topics[i])[0]; end != 1 {
				return fmt.Errorf("it ends at %d", end)
			}
			return nil
		})
	}

	heal, struck := f.strike(c, victim, topics), time.Now()
	var watchers sync.WaitGroup
	for i, w := range writers {
		w.write()
		watchers.Go(func() { figures[i].value = awaitCommit(others, topics[i], struck).Seconds() })
	}
	watchers.Wait()
	heal()
	for _, w := range writers {
		w.stop()
	}
	c.WaitForBrokers()
	c.WaitHealthy()
	return figures
}

// awaitCommit asks the healthy brokers, so that it needs nothing of the client.
func awaitCommit(healthy []*harness.Broker, topic string, since time.Time) time.Duration {
	var conns []*wire.Conn
	for _, b := range healthy {
		conns = append(conns, wire.New(b.Addr(), time.Second))
		defer conns[len(conns)-1].Close()
	}
	for range time.Tick(20 * time.Millisecond) {
		for _, conn := range conns {
			if response, err := conn.Do(wire.LatestOffset(topic, 0, wire.AnyEpoch)); err == nil && wire.Listed(response).Offset > 1 {
				return time.Since(since)
			}
		}
		if time.Since(since) > failoverPatience {
			break
		}
	}
	return failoverPatience
}
