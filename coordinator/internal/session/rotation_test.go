package session

import (
	"context"
	"fmt"
	"net"
	"slices"
	"testing"
	"time"

	"github.com/klamm/klamm/coordinator/zkserver/zktest"
)

// resolveEveryNameTo stands a DNS server on loopback in for the machine's.
func resolveEveryNameTo(t *testing.T, addresses ...net.IP) {
	server, err := net.ListenPacket("udp", "127.0.0.1:0")
	must(t, err)
	resolver := net.DefaultResolver
	t.Cleanup(func() { net.DefaultResolver = resolver; server.Close() })
	net.DefaultResolver = &net.Resolver{PreferGo: true, Dial: func(context.Context, string, string) (net.Conn, error) {
		return net.Dial("udp", server.LocalAddr().String())
	}}
	go func() {
		for query := make([]byte, 512); ; {
			_, from, err := server.ReadFrom(query)
			if err != nil {
				return
			}
			question := query[12 : 12+slices.Index(query[12:], 0)+5]
			reply := slices.Concat(query[:2], []byte{0x84, 0x80, 0, 1, 0, 0, 0, 0, 0, 0}, question)
			for _, address := range addresses {
				if kind := question[len(question)-3]; kind == 1 {
					reply[7]++
					reply = slices.Concat(reply, []byte{0xc0, 12, 0, 1, 0, 1, 0, 0, 0, 0, 0, 4}, address.To4())
				}
			}
			_, _ = server.WriteTo(reply, from)
		}
	}()
}

func TestEveryAddressOfANameIsTried(t *testing.T) {
	healthy, alone := zktest.NewConfig(t), zktest.NewConfig(t)
	// One of three has no quorum: it accepts connections, and gives no session.
	for range 3 {
		alone.Ensemble = append(alone.Ensemble, fmt.Sprintf("127.0.0.1:%d:%d", zktest.FreePort(t), zktest.FreePort(t)))
	}
	alone.ID, alone.Settings = 1, []string{"clientPortAddress=127.0.0.2", fmt.Sprint("clientPort=", healthy.Port)}
	zktest.StartWith(t, alone)
	zktest.StartWith(t, healthy)
	for deadline := time.Now().Add(patience); ; time.Sleep(10 * time.Millisecond) {
		conn, err := net.Dial("tcp", fmt.Sprint("127.0.0.2:", healthy.Port))
		if err == nil {
			conn.Close()
			break
		} else if time.Now().After(deadline) {
			t.Fatal(err)
		}
	}
	resolveEveryNameTo(t, net.IPv4(127, 0, 0, 2), net.IPv4(127, 0, 0, 1))
	for range 8 { // whichever address each begins with
		k, s := open(t, fmt.Sprint("ensemble.test.:", healthy.Port), patience)
		must(t, s.Sync(t.Context()))
		k.Close()
	}
}
