// Package brokertest gives a Go test a klamm cluster in its own process, on a real ZooKeeper:
//
//	cluster := brokertest.Start(t)
//	client, err := kgo.NewClient(kgo.SeedBrokers(cluster.Addrs...))
//
// Everything listens on free loopback ports, and stops when the test ends.
// Tests may start clusters in parallel, also from several processes.
package brokertest

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/rs/zerolog"

	"github.com/klamm/klamm/broker"
	"github.com/klamm/klamm/coordinator/zkserver"
	"github.com/klamm/klamm/coordinator/zkserver/zktest"
)

// Cluster is a running cluster.
type Cluster struct {
	// Addrs holds each broker's host:port, and Brokers the brokers. Their ids count from 1.
	Addrs   []string
	Brokers []*broker.Broker
	// ZooKeeper is the value of zookeeper.connect.
	ZooKeeper string
}

// Bootstrap returns the value for a client's bootstrap.servers.
func (c *Cluster) Bootstrap() string { return strings.Join(c.Addrs, ",") }

// Start runs one broker. Each of settings is a key=value, as in server.properties.
// Without a ZooKeeper to run, it fails the test with the command that installs one.
func Start(t testing.TB, settings ...string) *Cluster {
	t.Helper()
	return StartN(t, 1, settings...)
}

// StartN is Start for several brokers. Their warnings and errors go to the test's log.
func StartN(t testing.TB, brokers int, settings ...string) *Cluster {
	t.Helper()
	if brokers < 1 {
		t.Fatalf("brokertest: a cluster needs at least one broker, not %d", brokers)
	}
	if _, err := zkserver.Find(); err != nil {
		t.Fatal(err)
	}
	c := &Cluster{ZooKeeper: zktest.Start(t).Addr()}
	for id := 1; id <= brokers; id++ {
		addr := fmt.Sprint("127.0.0.1:", zktest.FreePort(t))
		config, err := broker.LoadConfig("", nil, append([]string{
			fmt.Sprint("broker.id=", id), "zookeeper.connect=" + c.ZooKeeper, "listeners=PLAINTEXT://" + addr, "log.dirs=" + t.TempDir(),
			fmt.Sprint("offsets.topic.replication.factor=", min(brokers, 3)),
			fmt.Sprint("transaction.state.log.replication.factor=", min(brokers, 3)),
			fmt.Sprint("transaction.state.log.min.isr=", (min(brokers, 3)+1)/2),
			"offsets.topic.num.partitions=3", "transaction.state.log.num.partitions=3",
			"group.initial.rebalance.delay.ms=0", "controlled.shutdown.retry.backoff.ms=100",
		}, settings...))
		if err != nil {
			t.Fatal(err)
		}
		b, err := broker.Start(t.Context(), config, zerolog.New(zerolog.NewTestWriter(t)).Level(zerolog.WarnLevel))
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() {
			// An ended context skips the handover, which would gain nothing here.
			ended, end := context.WithCancel(context.Background())
			end()
			if err := b.Shutdown(ended); err != nil {
				t.Error(err)
			}
		})
		c.Addrs, c.Brokers = append(c.Addrs, addr), append(c.Brokers, b)
	}
	return c
}
