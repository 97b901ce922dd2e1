package session

import (
	"context"
	"errors"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/klamm/klamm/coordinator/sched"
)

// noTickets is a client whose KDC is away, except for one server's ticket.
type noTickets struct {
	has      string
	expected chan string
}

func (k noTickets) Begin(_ context.Context, _, address string) (Exchange, []byte, error) {
	if address != k.has {
		return nil, nil, errors.New("the KDC is away")
	}
	return nil, []byte("token"), nil
}

func (k noTickets) Expect(_, address string) {
	select {
	case k.expected <- address:
	default:
	}
}

func TestKerberosPreparesForEveryServer(t *testing.T) {
	silent, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer silent.Close()
	server := silent.Addr().String()
	s := &Session{rotation: &rotation{hosts: []string{server, "[::1]:2181"}}, life: t.Context(), sched: sched.Of(t.Context())}
	k := noTickets{"127.0.0.1", make(chan string, 2)}
	for _, has := range []string{"", k.has} {
		socket, err := net.Dial("tcp", server)
		if err != nil {
			t.Fatal(err)
		}
		defer socket.Close()
		s.security.Kerberos = noTickets{has, k.expected}
		if _, err := s.secure(socket, server, time.Now().Add(time.Minute)); (err == nil) != (has != "") || err != nil && !strings.Contains(err.Error(), "KDC") {
			t.Fatalf("with a ticket for %q: %v", has, err)
		}
	}
	if first, second := <-k.expected, <-k.expected; first != "127.0.0.1" || second != "::1" {
		t.Errorf("it prepares for %s and %s", first, second)
	}
}
