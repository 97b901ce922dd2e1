// Package proxytest puts a loopback TCP proxy between a client and a test's own
// ZooKeeper, to cut the connection, lose a reply or refuse a request. A Proxy is safe for concurrent use.
package proxytest

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"io"
	"net"
	"slices"
	"sync"
	"testing"

	"github.com/klamm/klamm/coordinator/loopback"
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
	// throttled is the opcode of the requests to refuse, or 0.
	throttled uint32
}

// Start listens on a free port.
func Start(t testing.TB, target string) *Proxy {
	t.Helper()
	listener, err := net.Listen("tcp", loopback.Addr(zktest.FreePort(t)))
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

// ThrottleSetWatches answers every SetWatches with THROTTLEDOP, as an overloaded server does, and does not deliver it.
func (p *Proxy) ThrottleSetWatches() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.throttled = 101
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
	dropReply := false
	go p.forward(client, server, func(packet []byte) ([]byte, bool) {
		p.sent += len(packet)
		if p.trigger != nil && bytes.Contains(packet, p.trigger) {
			p.trigger, dropReply = nil, true
		}
		if p.throttled != 0 && len(packet) >= 12 && binary.BigEndian.Uint32(packet[8:]) == p.throttled {
			const throttledOp = 0xffffff81 // -127
			// Length, xid, zxid, error.
			_, err := client.Write(binary.BigEndian.AppendUint32(slices.Concat([]byte{0, 0, 0, 16}, packet[4:8], make([]byte, 8)), throttledOp))
			return nil, err == nil
		}
		return packet, true
	})
	go p.forward(server, client, func(packet []byte) ([]byte, bool) { return packet, !dropReply })
}

// forward copies packets through the filter pass, which it calls with the mutex held. It closes both
// ends if pass returns false.
func (p *Proxy) forward(from, to net.Conn, pass func([]byte) ([]byte, bool)) {
	for in := bufio.NewReader(from); ; {
		packet, err := readPacket(in)
		p.mu.Lock()
		frozen, ok := p.frozen, err == nil
		if ok && !frozen {
			packet, ok = pass(packet)
		}
		p.mu.Unlock()
		if ok && !frozen {
			_, err = to.Write(packet)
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

// readPacket returns a packet with its length.
func readPacket(in *bufio.Reader) ([]byte, error) {
	length, err := in.Peek(4)
	if err != nil {
		return nil, err
	}
	packet := make([]byte, 4+binary.BigEndian.Uint32(length))
	_, err = io.ReadFull(in, packet)
	return packet, err
}
