package sim

import "time"

// outside is the address of clients, which no cut affects.
const outside int32 = -1

// network loses, delays and so reorders messages. A request can arrive long
// after its sender gave up or died, and at a later process than it was meant for.
type network struct {
	w          *world
	loss, late float64
	// cutUntil and stalledUntil are by sender and receiver. A stalled link delivers everything afterwards.
	cutUntil, stalledUntil map[link]time.Duration
}

type link struct{ from, to int32 }

func newNetwork(w *world) network {
	return network{
		w: w, loss: pick(w, 0, 0.005, 0.03), late: pick(w, 0, 0.005, 0.03),
		cutUntil: map[link]time.Duration{}, stalledUntil: map[link]time.Duration{},
	}
}

func (n *network) heal() {
	n.loss, n.late = 0, 0
	clear(n.cutUntil)
	clear(n.stalledUntil)
}

func (n *network) latency() time.Duration {
	if n.w.chance(n.late) {
		return n.w.between(50*time.Millisecond, 2*time.Second)
	}
	return n.w.between(200*time.Microsecond, 8*time.Millisecond)
}

// open reports whether two brokers reach each other without delay.
func (n *network) open(a, b int32) bool {
	return max(n.cutUntil[link{a, b}], n.cutUntil[link{b, a}], n.stalledUntil[link{a, b}], n.stalledUntil[link{b, a}]) <= n.w.now
}

func (n *network) transmit(l link, arrive func()) {
	w := n.w
	if n.cutUntil[l] > w.now || w.chance(n.loss) {
		w.report["messages lost"]++
		return
	}
	w.after(max(0, n.stalledUntil[l]-w.now)+n.latency(), arrive)
}

// caller is a process or a client.
type caller interface {
	address() int32
	// Run does something unless the caller is dead, and later if it is frozen.
	Run(func())
}

// call sends a request to whichever process runs as broker to. That calls
// serve, which may reply once, then or later. Exactly one of the reply and
// timedOut runs at the caller.
func (n *network) call(from caller, to int32, serve func(at *process, reply func(func())), timedOut func()) {
	w, finished := n.w, false
	finish := func(do func()) {
		if finished {
			return
		}
		from.Run(func() {
			if !finished {
				finished = true
				do()
			}
		})
	}
	w.after(requestTimeout, func() { finish(timedOut) })
	n.transmit(link{from.address(), to}, func() {
		at := w.machines[to].process
		if at == nil || !at.serving() {
			w.after(10*time.Millisecond, func() { finish(timedOut) }) // refused
			return
		}
		at.Run(func() {
			serve(at, func(handle func()) {
				n.transmit(link{to, from.address()}, func() { finish(handle) })
			})
		})
	})
}
