package netfault

import (
	"bufio"
	"context"
	"encoding/binary"
	"io"
	"net"
	"regexp"
	"strconv"
	"sync"
	"sync/atomic"
)

const bufferBytes = 64 << 10

// Proxy forwards the connections made to one address.
type Proxy struct {
	network      *Network
	addr, target string
	caller       int32 // only for ZooKeeper: a broker's proxy has many callers
	callee       int32
	withhold     atomic.Pointer[func(frame []byte) bool]

	mu       sync.Mutex
	listener net.Listener
	open     map[*connection]struct{}
	wg       sync.WaitGroup
}

type connection struct {
	link   link // from the caller; zero until that is known
	cancel context.CancelFunc
}

// BrokerProxy prepares a proxy at addr for the broker that listens at target.
func (n *Network) BrokerProxy(broker int32, addr, target string) *Proxy {
	return n.add(&Proxy{addr: addr, target: target, callee: broker})
}

// ZooKeeperProxy prepares a proxy at addr through which one broker reaches the server at target.
func (n *Network) ZooKeeperProxy(broker int32, addr, target string) *Proxy {
	return n.add(&Proxy{addr: addr, target: target, caller: broker, callee: ZooKeeper})
}

func (n *Network) add(p *Proxy) *Proxy {
	p.network, p.open = n, map[*connection]struct{}{}
	n.mu.Lock()
	defer n.mu.Unlock()
	n.proxies = append(n.proxies, p)
	return p
}

// Listen makes the proxy accept connections, if it does not already.
func (p *Proxy) Listen() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.listener != nil {
		return nil
	}
	listener, err := net.Listen("tcp", p.addr)
	if err != nil {
		return err
	}
	p.listener = listener
	p.wg.Go(func() { p.accept(listener) })
	return nil
}

// Refuse closes the proxy's port and connections until the next Listen. To
// everyone else that looks as if the process behind it had died.
func (p *Proxy) Refuse() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.listener != nil {
		p.listener.Close()
		p.listener = nil
	}
	for c := range p.open {
		c.cancel()
	}
}

func (p *Proxy) close() {
	p.Refuse()
	p.wg.Wait()
}

func (p *Proxy) reset(l link) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for c := range p.open {
		if c.link == l {
			c.cancel()
		}
	}
}

func (p *Proxy) accept(listener net.Listener) {
	for {
		caller, err := listener.Accept()
		if err != nil {
			return
		}
		ctx, cancel := context.WithCancel(context.Background())
		context.AfterFunc(ctx, func() { caller.Close() })
		c := &connection{cancel: cancel}
		p.mu.Lock()
		p.open[c] = struct{}{}
		if p.listener != listener {
			cancel()
		}
		p.mu.Unlock()
		p.wg.Go(func() {
			p.serve(ctx, c, caller)
			cancel()
			p.mu.Lock()
			delete(p.open, c)
			p.mu.Unlock()
		})
	}
}

func (p *Proxy) serve(ctx context.Context, c *connection, caller net.Conn) {
	requests := bufio.NewReader(caller)
	out := link{p.caller, p.callee}
	if p.callee != ZooKeeper {
		var err error
		if out.from, err = kafkaCaller(requests); err != nil {
			return
		}
	}
	p.mu.Lock()
	c.link = out
	p.mu.Unlock()

	// The callee must not see a connection attempt that the cut would have dropped.
	if !p.network.pass(out, ctx.Done()) {
		return
	}
	callee, err := (&net.Dialer{}).DialContext(ctx, "tcp", p.target)
	if err != nil {
		return
	}
	context.AfterFunc(ctx, func() { callee.Close() })
	var passed io.Reader = requests
	if withhold := p.withhold.Load(); withhold != nil {
		passed = &interceptor{from: requests, withhold: *withhold}
	}
	p.wg.Go(func() {
		defer c.cancel()
		p.forward(ctx, out, callee, passed)
	})
	replies := bufio.NewReader(callee)
	if p.callee == ZooKeeper {
		p.network.noteSession(p.caller, p.target, replies)
	}
	p.forward(ctx, link{out.to, out.from}, caller, replies)
}

// forward copies until either side fails. The end of the stream waits for the link too.
func (p *Proxy) forward(ctx context.Context, l link, to io.Writer, from io.Reader) {
	buffer := make([]byte, bufferBytes)
	for {
		n, err := from.Read(buffer)
		if !p.network.pass(l, ctx.Done()) {
			return
		}
		if _, writeErr := to.Write(buffer[:n]); err != nil || writeErr != nil {
			return
		}
	}
}

// Apache Kafka's brokers call themselves "2" or "broker-2-fetcher-0", and klamm's "broker-2...".
var brokerClientID = regexp.MustCompile(`^(?:broker-)?(\d+)(?:-|$)`)

// kafkaCaller tells from the client id of the first request who is calling.
func kafkaCaller(requests *bufio.Reader) (int32, error) {
	const clientIDAt = 14 // after size, API key, version, correlation id and its own length
	header, err := requests.Peek(clientIDAt)
	if err != nil {
		return 0, err
	}
	length := int(int16(binary.BigEndian.Uint16(header[clientIDAt-2:])))
	if header, err = requests.Peek(clientIDAt + min(max(length, 0), 64)); err != nil {
		return 0, err
	}
	if match := brokerClientID.FindSubmatch(header[clientIDAt:]); match != nil {
		id, err := strconv.ParseInt(string(match[1]), 10, 32)
		return int32(id), err
	}
	return Clients, nil
}
