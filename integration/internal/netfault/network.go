// Package netfault puts loopback TCP proxies between the processes of a test
// cluster, so that a test can cut and slow single links without privileges.
//
// A cut holds bytes back, as a network that drops packets does: no connection
// closes, and after healing every byte arrives in order. A proxy only ever dials
// the address it was given. Everything here is safe for concurrent use.
package netfault

import (
	"sync"
	"time"
)

// A node is a broker's id or one of these.
const (
	Clients   int32 = -1 // whoever is not a broker
	ZooKeeper int32 = -2 // the whole ensemble
)

// link is one direction between two nodes, whichever of them dialled.
type link struct{ from, to int32 }

type condition struct {
	cut   bool
	delay time.Duration
}

// Network holds the proxies and the condition of every link.
type Network struct {
	mu       sync.Mutex
	links    map[link]condition
	changed  chan struct{} // closed and replaced whenever links changes
	proxies  []*Proxy
	sessions map[int32]map[identity]string // each broker's with ZooKeeper, and their servers
}

// New returns a network without proxies or faults.
func New() *Network {
	return &Network{links: map[link]condition{}, changed: make(chan struct{}), sessions: map[int32]map[identity]string{}}
}

// Cut stops all traffic between a node and each of the others.
func (n *Network) Cut(node int32, others ...int32) {
	for _, other := range others {
		n.CutOneWay(node, other)
		n.CutOneWay(other, node)
	}
}

// CutOneWay stops the bytes that travel from one node to another.
func (n *Network) CutOneWay(from, to int32) {
	n.update(func() { n.links[link{from, to}] = condition{cut: true} })
}

// Delay holds each read between a node and each of the others for a while, both ways.
func (n *Network) Delay(delay time.Duration, node int32, others ...int32) {
	n.set(condition{delay: delay}, node, others)
}

// Heal ends the faults between a node and each of the others.
func (n *Network) Heal(node int32, others ...int32) { n.set(condition{}, node, others) }

// HealAll ends every cut and delay.
func (n *Network) HealAll() { n.update(func() { clear(n.links) }) }

// Reset closes the connections between a node and each of the others, and drops
// the bytes that a cut was holding back.
func (n *Network) Reset(node int32, others ...int32) {
	for _, p := range n.allProxies() {
		for _, other := range others {
			p.reset(link{node, other})
			p.reset(link{other, node})
		}
	}
}

// Close ends every proxy and connection.
func (n *Network) Close() {
	for _, p := range n.allProxies() {
		p.close()
	}
}

func (n *Network) set(c condition, node int32, others []int32) {
	n.update(func() {
		for _, other := range others {
			n.links[link{node, other}], n.links[link{other, node}] = c, c
		}
	})
}

func (n *Network) update(change func()) {
	n.mu.Lock()
	defer n.mu.Unlock()
	change()
	close(n.changed)
	n.changed = make(chan struct{})
}

func (n *Network) allProxies() []*Proxy {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.proxies
}

// pass blocks until bytes may cross the link, and reports false if done closed first.
func (n *Network) pass(l link, done <-chan struct{}) bool {
	for {
		n.mu.Lock()
		c, changed := n.links[l], n.changed
		n.mu.Unlock()
		var elapsed <-chan time.Time
		switch {
		case c.cut:
		case c.delay > 0:
			elapsed = time.After(c.delay)
		default:
			return true
		}
		select {
		case <-elapsed:
			return true
		case <-changed:
		case <-done:
			return false
		}
	}
}
