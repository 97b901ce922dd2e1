package broker

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/rs/zerolog"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/internal/wire"
	"github.com/klamm/klamm/coordinator"
	"github.com/klamm/klamm/coordinator/zkserver/zktest"
)

func (c cluster) freeAddress() string { return fmt.Sprint("127.0.0.1:", zktest.FreePort(c)) }

// store replaces the dynamic config of broker 1 without any check.
func (c cluster) store(config map[string]string) {
	client, err := coordinator.Connect(c.Context(), coordinator.Options{Connect: c.zooKeeper, SessionTimeout: time.Minute, ConnectionTimeout: time.Minute})
	c.must(err)
	defer client.Close()
	c.must(client.UpdateConfig(c.Context(), "brokers", "1", func(map[string]string) (map[string]string, error) { return config, nil }))
}

// awaitAdvertised waits until a client of one address is told that broker 1 is at another.
func (c cluster) awaitAdvertised(at, want string) {
	c.Helper()
	client := wire.NewClient(at, "test", time.Minute)
	defer client.Close()
	c.eventually(func() error {
		response, err := client.Request(c.Context(), &kmsg.MetadataRequest{Version: 9})
		if err != nil {
			return err
		}
		for _, b := range response.(*kmsg.MetadataResponse).Brokers {
			if b.NodeID == 1 && fmt.Sprint(b.Host, ":", b.Port) == want {
				return nil
			}
		}
		return fmt.Errorf("%s does not name %s", at, want)
	})
}

func (c cluster) wantClosed(address string) {
	c.Helper()
	if _, err := net.Dial("tcp", address); !errors.Is(err, syscall.ECONNREFUSED) {
		c.Errorf("dialling %s gave %v", address, err)
	}
}

func (c cluster) wantError(err error, text string) {
	c.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		c.Errorf("got %v, want an error with %q", err, text)
	}
}

func TestDynamicListeners(t *testing.T) {
	c := startCluster(t, 2)
	const protocols = "PLAINTEXT:PLAINTEXT,A:PLAINTEXT,B:PLAINTEXT,TLS:SSL"
	own, a := "PLAINTEXT://"+c.addresses[0], c.freeAddress()
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	c.must(err)
	defer taken.Close()

	c.must(c.alter("listener.security.protocol.map="+protocols, "listeners="+own+",A://"+a))
	c.awaitAdvertised(a, a)
	c.wantError(c.alter("listeners="+own+",B://"+taken.Addr().String()), "address already in use")
	c.wantError(c.alter("listeners="+own+",TLS://"+c.freeAddress()), "listener TLS")
	c.wantError(c.alter("advertised.listeners="+own+",A://"+c.addresses[1]), "broker 2 already advertises")

	// B takes the port of A, by a request that A has yet to answer.
	c.must(c.via(a).alter("listeners=" + own + ",B://" + a))
	c.awaitAdvertised(a, a)
	c.must(c.alter("listeners=" + own))
	c.wantClosed(a)

	// What is written straight to ZooKeeper holds as far as it can, and blocks no later change.
	c.store(map[string]string{"listener.security.protocol.map": protocols, "listeners": own + ",B://" + taken.Addr().String() + ",A://" + a})
	c.awaitAdvertised(a, a)
	c.must(c.alter("leader.replication.throttled.rate=5"))
	c.must(taken.Close())
	c.must(c.alter("leader.replication.throttled.rate=6"))
	c.awaitAdvertised(taken.Addr().String(), taken.Addr().String())
	for _, unusable := range []map[string]string{
		{"listeners": "nonsense"},
		{"listeners": own + ",A://" + a + ",UNMAPPED://" + c.freeAddress()},
		{"listeners": own + ",A://" + a, "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,A:SSL"},
	} {
		c.store(unusable)
		c.must(c.alter("leader.replication.throttled.rate=7"))
		c.awaitAdvertised(a, a)
	}

	// Replication follows the listener on which brokers meet to its new port.
	c.createTopic("t", 1)
	moved := c.freeAddress()
	c.must(c.alter("listeners=PLAINTEXT://" + moved))
	c.wantClosed(c.addresses[0])
	c.awaitAdvertised(c.addresses[1], moved)
	c.must(kerr.ErrorForCode(c.via(moved).request(produceRequest("t", 0, 1)).(*kmsg.ProduceResponse).Topics[0].Partitions[0].ErrorCode))
}

func TestADynamicListenerThatCannotOpenStopsTheStart(t *testing.T) {
	c := startCluster(t, 0)
	own := "PLAINTEXT://" + c.freeAddress()
	c.store(map[string]string{"listeners": own + ",SSL://" + c.freeAddress()})
	settings := []string{"broker.id=1", "zookeeper.connect=" + c.zooKeeper, "listeners=" + own, "log.dirs=" + t.TempDir()}
	report, err := Preflight(t.Context(), "", nil, settings)
	c.must(err)
	c.wantError(report.Err(), "listener SSL")

	c.store(map[string]string{"listeners": own + ",UNMAPPED://" + c.freeAddress()})
	report, err = Preflight(t.Context(), "", nil, settings)
	c.must(errors.Join(err, report.Err()))
	if notes := fmt.Sprint(report.Notes); !strings.Contains(notes, "UNMAPPED, which has no protocol") {
		t.Errorf("the notes do not say why the dynamic listeners would not count: %s", notes)
	}

	taken, err := net.Listen("tcp", "127.0.0.1:0")
	c.must(err)
	defer taken.Close()
	c.store(map[string]string{"listeners": "PLAINTEXT://" + taken.Addr().String()})
	config, err := LoadConfig("", nil, settings)
	c.must(err)
	b, err := Start(t.Context(), config, zerolog.Nop())
	if err == nil {
		c.must(b.Shutdown(context.Background()))
	}
	c.wantError(err, "/config/brokers/1")
}
