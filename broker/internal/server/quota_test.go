package server

import (
	"net"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

func newAdmission() *connectionCounter {
	return &connectionCounter{listeners: map[string]*usage{"CLIENTS": {}, "BROKERS": {}}, hosts: map[netip.Addr]*usage{}}
}

var (
	clients, brokers = &Listener{Name: "CLIENTS"}, &Listener{Name: "BROKERS", Protected: true}
	here, there      = netip.MustParseAddr("192.0.2.1"), netip.MustParseAddr("192.0.2.2")
)

func TestEachQuotaOnOpenConnections(t *testing.T) {
	one, now := Quota{1, Unlimited}, time.Now()
	for _, c := range []struct {
		quotas   Quotas
		refusal  string
		listener *Listener // where there is still room
		host     netip.Addr
	}{
		{quotasOf(one, unlimited, unlimited), "the broker has", brokers, here},
		{quotasOf(unlimited, one, unlimited), "the listener has", brokers, here},
		{quotasOf(unlimited, unlimited, one), "the address has", clients, there},
	} {
		a := newAdmission()
		for round := range 2 {
			if _, err := a.add(now, clients, here, c.quotas); err != nil {
				t.Fatalf("round %d: %v", round, err)
			}
			if _, err := a.add(now, clients, here, c.quotas); err == nil || !strings.Contains(err.Error(), c.refusal) {
				t.Errorf("want %q, got %v", c.refusal, err)
			}
			if _, err := a.add(now, c.listener, c.host, c.quotas); err != nil {
				t.Errorf("%s: %v", c.refusal, err)
			}
			a.remove(clients.Name, here)
			a.remove(c.listener.Name, c.host)
		}
		if len(a.hosts) > 0 {
			t.Errorf("%d addresses are remembered", len(a.hosts))
		}
	}
}

func TestRatesHoldOverTime(t *testing.T) {
	const rate, seconds = 20, 100
	limited := Quota{Unlimited, rate}
	for name, quotas := range map[string]Quotas{
		"broker": quotasOf(limited, unlimited, unlimited), "listener": quotasOf(unlimited, limited, unlimited), "address": quotasOf(unlimited, unlimited, limited),
	} {
		a, began, admitted := newAdmission(), time.Now(), 0
		for now := began; now.Sub(began) < seconds*time.Second; {
			delay, err := a.add(now, clients, here, quotas)
			if err == nil {
				admitted++
				a.remove(clients.Name, here)
			}
			now = now.Add(max(delay, time.Millisecond))
		}
		if want := rate * (seconds + burstSeconds); admitted < want-2 || admitted > want+2 {
			t.Errorf("%s: admitted %d, want %d", name, admitted, want)
		}
	}
}

func TestTheOldestHalfSentRequestsMakeRoom(t *testing.T) {
	r := start(t, nil, route(kmsg.Metadata, echo))
	stalled := []net.Conn{r.dial()}
	r.send(stalled[0], new(kmsg.MetadataRequest))
	r.receive(stalled[0], 0)
	for i := range minPartialFrames + 1 {
		stalled = append(stalled, r.dial())
		_, _ = stalled[i].Write([]byte{0, 0, 0, 14, 0, 3})
		for i < minPartialFrames && r.server.memory.partialFrames.Load() <= int64(i) {
			time.Sleep(100 * time.Microsecond)
		}
	}
	_ = stalled[1].SetDeadline(time.Now().Add(stallTimeout / 2))
	r.wantClosed(stalled[1])
	for _, spared := range []net.Conn{stalled[0], stalled[minPartialFrames]} {
		_, _ = spared.Write(make([]byte, 12))
		r.receive(spared, 0)
	}
}
