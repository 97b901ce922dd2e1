package netfault

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/coordinator/zkserver/zktest"
)

// echoBroker stands as broker 1 behind a proxy, and returns whatever it is sent.
func echoBroker(t *testing.T) (*Network, *Proxy) {
	server, err := net.Listen("tcp", fmt.Sprintf("127.0.0.1:%d", zktest.FreePort(t)))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { server.Close() })
	go func() {
		for conn, err := server.Accept(); err == nil; conn, err = server.Accept() {
			go func(conn net.Conn) {
				defer conn.Close()
				_, _ = io.Copy(conn, conn)
			}(conn)
		}
	}()
	n := New()
	t.Cleanup(n.Close)
	p := n.BrokerProxy(1, fmt.Sprintf("127.0.0.1:%d", zktest.FreePort(t)), server.Addr().String())
	if err := p.Listen(); err != nil {
		t.Fatal(err)
	}
	return n, p
}

// call sends a request under a client id, and returns a function that awaits its echo.
func call(t *testing.T, p *Proxy, clientID string) func(wait time.Duration) error {
	conn, err := net.Dial("tcp", p.addr)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	sent := kmsg.NewRequestFormatter(kmsg.FormatterClientID(clientID)).AppendRequest(nil, &kmsg.ApiVersionsRequest{}, 0)
	if _, err := conn.Write(sent); err != nil {
		t.Fatal(err)
	}
	return func(wait time.Duration) error {
		got := make([]byte, len(sent))
		_ = conn.SetReadDeadline(time.Now().Add(wait))
		if _, err := io.ReadFull(conn, got); err != nil || bytes.Equal(got, sent) {
			return err
		}
		return fmt.Errorf("the echo is %q", got)
	}
}

func TestCutHoldsBackOnlyItsOwnLinkUntilHealed(t *testing.T) {
	n, p := echoBroker(t)
	n.CutOneWay(2, 1)
	n.CutOneWay(1, 3)
	held := map[string]func(time.Duration) error{}
	for _, id := range []string{"2", "broker-2-fetcher-0", "broker-3"} {
		held[id] = call(t, p, id)
	}
	for _, id := range []string{"broker-4", "broker-22", "producer-2", ""} {
		if err := call(t, p, id)(time.Minute); err != nil {
			t.Errorf("%q is not cut off, yet: %v", id, err)
		}
	}
	for id, echo := range held {
		if err := echo(50 * time.Millisecond); !errors.Is(err, os.ErrDeadlineExceeded) {
			t.Errorf("%q is cut off, yet got %v", id, err)
		}
	}
	n.HealAll()
	for id, echo := range held {
		if err := echo(time.Minute); err != nil {
			t.Errorf("%q after healing: %v", id, err)
		}
	}
}

func TestRefusingProxyLooksLikeADeadProcess(t *testing.T) {
	_, p := echoBroker(t)
	echo := call(t, p, "client")
	if err := echo(time.Minute); err != nil {
		t.Fatal(err)
	}
	p.Refuse()
	if err := echo(time.Minute); !errors.Is(err, io.EOF) {
		t.Errorf("an open connection got %v", err)
	}
	if _, err := net.Dial("tcp", p.addr); !errors.Is(err, syscall.ECONNREFUSED) {
		t.Errorf("a new connection got %v", err)
	}
}
