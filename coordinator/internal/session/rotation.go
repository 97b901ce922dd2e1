package session

import (
	"context"
	"math/rand/v2"
	"net"
	"slices"
	"time"

	"github.com/klamm/klamm/coordinator/sched"
)

const (
	firstBackoff = 10 * time.Millisecond
	lastBackoff  = 250 * time.Millisecond
)

// rotation chooses the server for each connection. It hands the library host names
// unresolved, so that each dial looks them up again, and replaces its one-second
// pause with a short backoff. Only the library's connection loop calls it.
type rotation struct {
	life     context.Context
	hosts    []string
	next     int
	failures int
	// turns says which of a host's addresses to try next.
	turns map[string]int
}

func (r *rotation) Init(hosts []string) error {
	r.hosts, r.turns = hosts, map[string]int{}
	for _, host := range hosts {
		r.turns[host] = rand.IntN(1 << 16) // spreads clients over a name's servers
	}
	return nil
}

func (r *rotation) Len() int   { return len(r.hosts) }
func (r *rotation) Connected() { r.failures = 0 }

// Next reports retryStart only once the session has ended, because that is the
// one branch on which the library notices Close.
func (r *rotation) Next() (host string, retryStart bool) {
	if rounds := r.failures / len(r.hosts); rounds > 0 && r.failures%len(r.hosts) == 0 {
		sched.Sleep(r.life, min(firstBackoff<<min(rounds-1, 8), lastBackoff))
	}
	r.failures++
	r.next = (r.next + 1) % len(r.hosts)
	return r.hosts[r.next], r.life.Err() != nil
}

// dial takes a host's addresses in turn. A net.Dialer always takes the first that
// accepts, and a server without a quorum accepts too.
func (r *rotation) dial(host string, patience time.Duration) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(r.life, patience)
	defer cancel()
	addresses, err := resolve(ctx, host)
	if err != nil {
		return nil, err
	}
	for left := len(addresses); ; left-- {
		r.turns[host]++
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", addresses[r.turns[host]%len(addresses)])
		if err == nil || left == 1 || ctx.Err() != nil {
			return conn, err
		}
	}
}

// resolve turns name:port into address:port, in an order that does not depend on the DNS server's.
func resolve(ctx context.Context, host string) ([]string, error) {
	name, port, err := net.SplitHostPort(host)
	if err != nil {
		return nil, err
	}
	addresses, err := net.DefaultResolver.LookupHost(ctx, name)
	for i, address := range addresses {
		addresses[i] = net.JoinHostPort(address, port)
	}
	slices.Sort(addresses)
	return addresses, err
}
