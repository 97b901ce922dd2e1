package feature

import (
	"sync"
	"sync/atomic"
)

// Gate tells the parts of one broker which features are on. The zero Gate and a nil one have all off.
//
// A broker's Gate is set before it serves, and keeps its state while ZooKeeper is away. Each broker
// hears of a change by itself, so they differ for a moment. Clients hear of it only as they connect,
// so they may go on using a feature long after it has gone off.
type Gate struct {
	state  atomic.Pointer[State]
	lacked atomic.Pointer[Levels]

	// mu orders the calls of listeners.
	mu        sync.Mutex
	listeners []func(Feature, bool)
}

// NewGate returns a Gate with those features on.
func NewGate(on ...Feature) *Gate {
	g := new(Gate)
	g.Set(State{Finalized: LevelsOf(on...)})
	return g
}

// On reports whether a feature is on. It takes no lock.
func (g *Gate) On(f Feature) bool { return g.State().Finalized.Has(f) }

// State returns the features in force, with their epoch. It takes no lock.
func (g *Gate) State() State {
	if g != nil {
		if state := g.state.Load(); state != nil {
			return *state
		}
	}
	return State{}
}

// Lacked reports whether a running broker lacks a feature, or a stopped one is what keeps it off. A feature
// that is only switched off is not lacked, so clients that go on using it are still understood. It takes no lock.
func (g *Gate) Lacked(f Feature) bool {
	if g == nil {
		return false
	}
	lacked := g.lacked.Load()
	return lacked != nil && lacked.Has(f)
}

// SetLacked replaces the features that are Lacked.
func (g *Gate) SetLacked(features ...Feature) { g.lacked.Store(new(LevelsOf(features...))) }

// OnChange has changed called after each later change of f, when On already gives the new value.
// Calls come one at a time. They must not block, or call OnChange or Set.
func (g *Gate) OnChange(f Feature, changed func(on bool)) {
	if g == nil {
		return
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.listeners = append(g.listeners, func(which Feature, on bool) {
		if which == f {
			changed(on)
		}
	})
}

// Set replaces the state, and returns when the listeners have heard of it.
func (g *Gate) Set(state State) {
	g.mu.Lock()
	defer g.mu.Unlock()
	before := g.State()
	g.state.Store(&state)
	for _, f := range All {
		if on := state.Finalized.Has(f); on != before.Finalized.Has(f) {
			for _, listener := range g.listeners {
				listener(f, on)
			}
		}
	}
}
