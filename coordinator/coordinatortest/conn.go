package coordinatortest

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/go-zookeeper/zk"

	zksession "github.com/klamm/klamm/coordinator/internal/session"
	"github.com/klamm/klamm/coordinator/sched"
)

// Host is the process that holds a session, and its network.
type Host interface {
	// Run does something in the process, later if that is frozen, and not at all if it is dead.
	Run(func())
	Reachable() bool
	Latency() time.Duration
	// Drops reports whether a message is lost, and with it the connection.
	Drops() bool
	// Quick reports whether a read is to be answered at once, which saves the simulator two events.
	Quick() bool
	// HeartbeatInterval is the time until the process next talks to ZooKeeper unprompted.
	HeartbeatInterval() time.Duration
}

// conn is one session as the client library shows it.
type conn struct {
	ensemble *Ensemble
	host     Host
	ctx      context.Context
	onEvent  func(zk.Event)
	session  *session

	// connected is the client's view. broken says that the connection is dead, which the client has yet to notice.
	connected, broken, closed bool
	// connection counts them, so that a request cannot outlive the next.
	connection int
	// sendAt and receiveAt are when the last message arrives in each direction.
	sendAt, receiveAt time.Duration
	calls             []*call
	inbox             []message
}

type call struct {
	done chan struct{}
	lost bool
}

// message is the reply to a call, or else a watch event.
type message struct {
	reply *call
	event zk.Event
	due   time.Duration
}

// Dialer returns the value of coordinator.Options.Dialer for a process, whose scheduler ctx carries.
func (e *Ensemble) Dialer(ctx context.Context, host Host) zksession.Dialer {
	return func(onEvent func(zk.Event)) zksession.Conn {
		c := &conn{ensemble: e, host: host, ctx: ctx, onEvent: onEvent}
		e.clock.After(host.Latency(), func() { host.Run(c.heartbeat) })
		return c
	}
}

func (c *conn) heartbeat() {
	if c.closed {
		return
	}
	reachable := c.host.Reachable()
	if c.session == nil && reachable {
		c.session = c.ensemble.open(c)
	}
	if c.connected && (c.broken || !reachable || c.session.expired) {
		c.disconnect()
	}
	if reachable && c.session.expired {
		c.onEvent(zk.Event{Type: zk.EventSession, State: zk.StateExpired})
		return
	}
	if reachable {
		c.session.heard = c.ensemble.clock.Now()
		if !c.connected {
			c.reset()
			c.connected, c.broken, c.sendAt, c.receiveAt = true, false, 0, 0
			c.onEvent(zk.Event{Type: zk.EventSession, State: zk.StateHasSession})
			c.receive()
		}
	}
	c.ensemble.clock.After(c.host.HeartbeatInterval(), func() { c.host.Run(c.heartbeat) })
}

// reset ends the connection on the server's side.
func (c *conn) reset() {
	c.broken = true
	c.connection++
}

// disconnect fails the calls in flight. The events wait for the next connection, on which the server would fire them again.
func (c *conn) disconnect() {
	c.connected = false
	c.onEvent(zk.Event{Type: zk.EventSession, State: zk.StateDisconnected})
	for _, call := range c.calls {
		call.lost = true
		close(call.done)
	}
	c.calls = nil
	c.inbox = slices.DeleteFunc(c.inbox, func(m message) bool { return m.reply != nil })
	for i := range c.inbox {
		c.inbox[i].due = 0
	}
}

func (c *conn) notify(event zk.Event) { c.send(message{event: event}) }

func (c *conn) send(m message) {
	clock := c.ensemble.clock
	if c.connected {
		c.receiveAt = max(c.receiveAt, clock.Now()+c.host.Latency())
		m.due = c.receiveAt
		clock.After(m.due-clock.Now(), func() { c.host.Run(c.receive) })
	}
	c.inbox = append(c.inbox, m)
}

func (c *conn) receive() {
	c.broken = c.broken || !c.host.Reachable()
	for c.connected && !c.broken && len(c.inbox) > 0 && c.inbox[0].due <= c.ensemble.clock.Now() {
		m := c.inbox[0]
		c.inbox = c.inbox[1:]
		if m.reply == nil {
			c.onEvent(m.event)
		} else {
			c.calls = slices.DeleteFunc(c.calls, func(other *call) bool { return other == m.reply })
			close(m.reply.done)
		}
	}
}

// roundTrip has the server run apply. After an error that may have happened, or may happen until the next connection.
func (c *conn) roundTrip(isWrite bool, apply func()) error {
	if !c.connected {
		return zk.ErrConnectionClosed
	}
	c.broken = c.broken || !c.host.Reachable() || c.session.expired || isWrite && c.host.Drops()
	if !isWrite && !c.broken && len(c.calls)+len(c.inbox) == 0 && c.host.Quick() {
		apply()
		return nil
	}
	clock, connection, sent := c.ensemble.clock, c.connection, &call{done: make(chan struct{})}
	c.calls = append(c.calls, sent)
	if !c.broken {
		c.sendAt = max(c.sendAt, clock.Now()+c.host.Latency())
		clock.After(c.sendAt-clock.Now(), func() {
			if c.session.expired || c.connection != connection {
				return
			}
			apply()
			if isWrite && c.host.Drops() {
				c.broken = true
			} else if !sent.lost {
				c.send(message{reply: sent})
			}
		})
	}
	sched.Await(c.ctx, sent.done)
	if sent.lost {
		return zk.ErrConnectionClosed
	}
	return nil
}

// read sets a watch if there is one to set. Only Exists watches a znode that is missing.
func (c *conn) read(path string, w *watch, evenIfMissing bool) (*node, error) {
	var found *node
	err := c.roundTrip(false, func() {
		if found = c.ensemble.nodes[path]; w != nil && (found != nil || evenIfMissing) {
			c.session.watches[*w] = true
		}
	})
	switch {
	case err != nil:
		return &node{}, err
	case found == nil:
		return &node{}, zk.ErrNoNode
	}
	return found, nil
}

func (c *conn) SessionID() int64 { return c.session.id }

func (c *conn) Get(path string) ([]byte, *zk.Stat, error) {
	n, err := c.read(path, nil, false)
	return n.data, &n.stat, err
}

func (c *conn) GetW(path string) ([]byte, *zk.Stat, <-chan zk.Event, error) {
	n, err := c.read(path, &watch{path, false}, false)
	return n.data, &n.stat, nil, err
}

func (c *conn) Exists(path string) (bool, *zk.Stat, error) { return exists(c.read(path, nil, false)) }

func (c *conn) ExistsW(path string) (bool, *zk.Stat, <-chan zk.Event, error) {
	found, stat, err := exists(c.read(path, &watch{path, false}, true))
	return found, stat, nil, err
}

func exists(n *node, err error) (bool, *zk.Stat, error) {
	if errors.Is(err, zk.ErrNoNode) {
		return false, &n.stat, nil
	}
	return err == nil, &n.stat, err
}

func (c *conn) Children(path string) ([]string, *zk.Stat, error) {
	n, err := c.read(path, nil, false)
	return slices.Clone(n.children), &n.stat, err
}

func (c *conn) ChildrenW(path string) ([]string, *zk.Stat, <-chan zk.Event, error) {
	n, err := c.read(path, &watch{path, true}, false)
	return slices.Clone(n.children), &n.stat, nil, err
}

func (c *conn) GetACL(path string) ([]zk.ACL, *zk.Stat, error) {
	n, err := c.read(path, nil, false)
	return zk.WorldACL(zk.PermAll), &n.stat, err
}

func (c *conn) Sync(path string) (string, error) { return path, c.roundTrip(false, func() {}) }

func (c *conn) Create(path string, data []byte, flags int32, _ []zk.ACL) (string, error) {
	_, err := c.Multi(&zk.CreateRequest{Path: path, Data: data, Flags: flags})
	return path, err
}

func (c *conn) Multi(ops ...any) ([]zk.MultiResponse, error) {
	var replies []zk.MultiResponse
	var refusal error
	if err := c.roundTrip(true, func() { replies, refusal = c.ensemble.multi(c.session.id, ops...) }); err != nil {
		return nil, err
	}
	return replies, refusal
}

func (c *conn) Close() {
	if c.connected && !c.broken && c.host.Reachable() {
		c.ensemble.expire(c.session)
	}
	if c.connected {
		c.disconnect()
	}
	c.closed = true
}
