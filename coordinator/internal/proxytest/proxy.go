// Package proxytest puts a loopback TCP proxy between a client and a test's own
// ZooKeeper, to cut the connection or lose a reply. A Proxy is safe for concurrent use.
package proxytest

import (
	"bytes"
	"net"
	"strconv"
	"sync"
	"testing"

	"github.com/klamm/klamm/coordinator/zkserver/zktest"
)

// Proxy forwards connections until the test ends.
type Proxy struct {
	listener net.Listener
	target   string

	mu      sync.Mutex
	conns   []net.Conn
	cut     bool
	frozen  bool
	trigger []byte
	sent    int
}

// Start listens on a free port.
func Start(t testing.TB, target string) *Proxy {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:"+strconv.Itoa(zktest.FreePort(t)))
	if err != nil {
		t.Fatal(err)
	}
	p := &Proxy{listener: listener, target: target}
	t.Cleanup(func() {
		listener.Close()
		p.Cut()
	})
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			p.connect(client)
		}
	}()
	return p
}

// Addr is what clients dial.
func (p *Proxy) Addr() string { return p.listener.Addr().String() }

// Cut closes every connection, and new ones at once, until Heal.
func (p *Proxy) Cut() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.cut = true
	p.closeAll()
}

// Freeze swallows all bytes in both directions until Heal.
func (p *Proxy) Freeze() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.frozen = true
}

// Stall keeps all bytes waiting, and loses none, while during runs. It must not call the proxy.
func (p *Proxy) Stall(during func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	during()
}

// Heal lets new connections through again.
func (p *Proxy) Heal() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.closeAll()
	p.cut, p.frozen = false, false
}

// LoseReplyTo delivers the next request that contains text, and closes the connection in place of its reply.
func (p *Proxy) LoseReplyTo(text string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.trigger = []byte(text)
}

// Armed reports whether LoseReplyTo is still waiting for its request.
func (p *Proxy) Armed() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.trigger != nil
}

// Sent is how many bytes clients have sent.
func (p *Proxy) Sent() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.sent
}

func (p *Proxy) closeAll() {
	for _, conn := range p.conns {
		conn.Close()
	}
	p.conns = nil
}

func (p *Proxy) connect(client net.Conn) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.cut {
		client.Close()
		return
	}
	server, err := net.Dial("tcp", p.target)
	if err != nil {
		client.Close()
		return
	}
	p.conns = append(p.conns, client, server)
	doomed := false
	go p.pump(client, server, func(chunk []byte) bool {
		p.sent += len(chunk)
		if p.trigger != nil && bytes.Contains(chunk, p.trigger) {
			p.trigger, doomed = nil, true
		}
		return true
	})
	go p.pump(server, client, func([]byte) bool { return !doomed })
}

// pump calls pass with the mutex held, and closes both ends if it says no.
func (p *Proxy) pump(from, to net.Conn, pass func([]byte) bool) {
	buffer := make([]byte, 64<<10)
	for {
		n, err := from.Read(buffer)
		p.mu.Lock()
		frozen := p.frozen
		ok := err == nil && (frozen || pass(buffer[:n]))
		p.mu.Unlock()
		if ok && !frozen {
			_, err = to.Write(buffer[:n])
		}
		if !ok || err != nil {
			from.Close()
			if !frozen {
				to.Close()
			}
			return
		}
	}
}
