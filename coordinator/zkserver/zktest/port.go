package zktest

import (
	"fmt"
	"math/rand/v2"
	"net"
	"testing"

	"github.com/klamm/klamm/coordinator/loopback"
)

// Linux gives outgoing connections ports from 32768 up, and macOS from 49152.
// Staying below keeps a client from taking the port of a restarting server.
const firstPort, portCount = 12000, 20000

// FreePort reserves a loopback TCP port until the test ends. No other caller, in
// this process or another, gets it meanwhile, even while nothing listens on it.
func FreePort(t testing.TB) int {
	t.Helper()
	port, release, err := ReservePort()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(release)
	return port
}

// FreePorts is FreePort for count ports in a row. It returns the first.
func FreePorts(t testing.TB, count int) int {
	t.Helper()
	for {
		first, got := FreePort(t), 1
		for ; got < count; got++ {
			release, err := reserve(first + got)
			if err != nil {
				break
			}
			t.Cleanup(release)
		}
		if got >= count {
			return first
		}
	}
}

// ReservePort is FreePort for programs that are not tests. The reservation lasts
// until release is called or the process ends; keep release reachable until then.
func ReservePort() (port int, release func(), err error) {
	start := rand.IntN(portCount)
	for i := range portCount {
		port = firstPort + (start+i)%portCount
		if release, err = reserve(port); err == nil {
			return port, release, nil
		}
	}
	return 0, nil, fmt.Errorf("no free port from %d to %d: %w", firstPort, firstPort+portCount-1, err)
}

// reserve holds the UDP port of the same number as a lock: it is machine-wide,
// leaves TCP free for the server, and the kernel drops it if the test crashes.
func reserve(port int) (release func(), err error) {
	lock, err := net.ListenPacket("udp", loopback.Addr(port))
	if err != nil {
		return nil, err
	}
	release = func() { _ = lock.Close() }
	if err := loopback.CheckFree(port); err != nil {
		release()
		return nil, err
	}
	return release, nil
}
