package server

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"net/netip"
	"sync"
	"time"
)

const (
	// burstSeconds is how many seconds' worth of connections may come at once, as under Kafka's default windows.
	burstSeconds = 10
	// maxAcceptDelay is the longest that one connection is held back for a rate.
	maxAcceptDelay = time.Second
	// maxRatedHosts bounds the addresses whose rate is remembered.
	maxRatedHosts = 1 << 14
)

// Unlimited is a quota's value when there is none.
const Unlimited = math.MaxInt32

// Quota limits connections: how many may be open (KIP-402), and how many may be created per second (KIP-612).
type Quota struct{ Open, Rate int }

// Quotas returns the limits on a new connection to that listener from that address.
type Quotas func(listener string, host netip.Addr) (broker, ofListener, ofHost Quota)

// usage is how much of a Quota is taken.
type usage struct {
	open int
	// spent counts recent connections, and drains at the quota's rate.
	spent   float64
	spentAt time.Time
}

// delay drains spent for the time that has passed, and returns how long one more connection would have to wait.
func (u *usage) delay(now time.Time, rate int) time.Duration {
	if rate >= Unlimited {
		u.spent = 0
		return 0
	}
	u.spent, u.spentAt = max(u.spent-now.Sub(u.spentAt).Seconds()*float64(rate), 0), now
	over := u.spent + 1 - float64(rate)*burstSeconds
	if over <= 0 {
		return 0
	}
	return time.Duration(min(over/float64(rate), maxAcceptDelay.Seconds()) * float64(time.Second))
}

// connectionCounter counts connections against their quotas.
type connectionCounter struct {
	mu        sync.Mutex
	broker    usage
	listeners map[string]*usage
	// removed holds the listeners that are counted only until their last connection ends.
	removed map[string]bool
	hosts   map[netip.Addr]*usage
}

func (a *connectionCounter) addListener(name string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	delete(a.removed, name)
	if a.listeners[name] == nil {
		a.listeners[name] = new(usage)
	}
}

func (a *connectionCounter) removeListener(name string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.removed[name] = true
	a.forgetIfRemoved(name)
}

func (a *connectionCounter) forgetIfRemoved(name string) {
	if a.removed[name] && a.listeners[name].open == 0 {
		delete(a.listeners, name)
		delete(a.removed, name)
	}
}

// add counts a new connection, or returns the quota that it exceeds. The listener should then accept no
// other for the returned delay, which leaves clients waiting in the kernel's queue.
func (a *connectionCounter) add(now time.Time, l *Listener, host netip.Addr, quotas Quotas) (delay time.Duration, err error) {
	ofBroker, ofListener, ofHost := quotas(l.Name, host)
	a.mu.Lock()
	defer a.mu.Unlock()
	listener, from := a.listeners[l.Name], a.hosts[host]
	if from == nil {
		from = new(usage)
	}
	protected := l.Protected && len(a.listeners)-len(a.removed) > 1
	switch {
	case listener == nil:
		return 0, errors.New("the listener has been removed")
	case a.broker.open >= ofBroker.Open && !protected:
		return 0, fmt.Errorf("the broker has its limit of %d connections (max.connections)", ofBroker.Open)
	case listener.open >= ofListener.Open:
		return 0, fmt.Errorf("the listener has its limit of %d connections (max.connections)", ofListener.Open)
	case from.open >= ofHost.Open:
		return 0, fmt.Errorf("the address has its limit of %d connections (max.connections.per.ip)", ofHost.Open)
	case !protected && from.delay(now, ofHost.Rate) > 0:
		return 0, fmt.Errorf("the address makes more than %d connections a second (connection_creation_rate)", ofHost.Rate)
	}
	delay = listener.delay(now, ofListener.Rate)
	listener.spent++
	if !protected {
		delay = max(delay, a.broker.delay(now, ofBroker.Rate))
		a.broker.spent++
		if ofHost.Rate < Unlimited {
			from.spent++
		}
	}
	a.hosts[host] = from
	a.broker.open++
	listener.open++
	from.open++
	return delay, nil
}

func (a *connectionCounter) remove(listener string, host netip.Addr) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.broker.open--
	a.listeners[listener].open--
	a.forgetIfRemoved(listener)
	from := a.hosts[host]
	from.open--
	if from.open == 0 && from.spent == 0 {
		delete(a.hosts, host)
	}
	if len(a.hosts) > a.broker.open+maxRatedHosts {
		maps.DeleteFunc(a.hosts, func(_ netip.Addr, u *usage) bool { return u.open == 0 })
	}
}
