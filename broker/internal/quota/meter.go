package quota

import (
	"maps"
	"math"
	"sync"
	"time"
)

const (
	// Clients choose their ids, so accounts are bounded, and known by a hash.
	shardCount       = 32
	accountsPerShard = 2048
	// longestWait bounds one wait. What is still owed after it makes the next.
	longestWait = 10 * time.Minute
)

// terms are those of every account of one kind. Amounts are in seconds of its rate.
type terms struct {
	// first is the credit of a new account, and most what it can save up.
	first, most float64
	// mostOwed, if set, bounds the debt.
	mostOwed    float64
	longestWait time.Duration
}

type account struct {
	credit float64
	// at is when credit was worked out, and paidOff when it is no longer negative.
	at, paidOff time.Duration
}

type shard struct {
	mu       sync.Mutex
	accounts map[uint64]account
}

// Meter is a client's account under one quota. The zero Meter never makes anyone wait.
type Meter struct {
	quotas *Quotas
	terms  *terms
	rate   float64
	key    uint64
}

// Limited reports whether there is a quota.
func (m Meter) Limited() bool { return m.quotas != nil }

// Window is what the quota allows in one window.
func (m Meter) Window() float64 { return m.rate * m.terms.first }

// Charge records use, and returns how long the client must wait to be within its quota again.
func (m Meter) Charge(amount float64) time.Duration {
	wait, _ := m.update(amount, true)
	return wait
}

// Owed returns how long the client has yet to wait.
func (m Meter) Owed() time.Duration { return m.Charge(0) }

// ChargeIfWithin charges a client that is within its quota, and returns 0. Otherwise it charges nothing
// and returns how long to wait.
func (m Meter) ChargeIfWithin(amount float64) time.Duration {
	if wait, charged := m.update(amount, false); !charged {
		return wait
	}
	return 0
}

func (m Meter) update(amount float64, evenInDebt bool) (wait time.Duration, charged bool) {
	if !m.Limited() {
		return 0, true
	}
	s := &m.quotas.shards[m.key%shardCount]
	s.mu.Lock()
	defer s.mu.Unlock()
	now := m.quotas.now()
	key := s.place(m.key, now)
	a, known := s.accounts[key]
	if !known {
		a = account{credit: m.rate * m.terms.first, at: now}
	}
	a.credit = min(a.credit+m.rate*(now-a.at).Seconds(), m.rate*m.terms.most)
	charged = evenInDebt || a.credit >= 0
	if charged {
		a.credit -= amount
	}
	if m.terms.mostOwed > 0 && m.rate > 0 {
		a.credit = max(a.credit, -m.rate*m.terms.mostOwed)
	}
	if a.credit < 0 {
		// The protocol counts in milliseconds, and a client that waits as told must owe nothing.
		wait = time.Duration(math.Ceil(min(-a.credit/m.rate, m.terms.longestWait.Seconds())*1000)) * time.Millisecond
	}
	a.at, a.paidOff = now, now+wait
	s.accounts[key] = a
	return wait, charged
}

// place makes room for an account by dropping those that owe nothing. If all do,
// newcomers share one, so that no debt is ever forgotten.
func (s *shard) place(key uint64, now time.Duration) uint64 {
	if s.accounts == nil {
		s.accounts = map[uint64]account{}
	}
	if len(s.accounts) < accountsPerShard {
		return key
	}
	if _, known := s.accounts[key]; known {
		return key
	}
	maps.DeleteFunc(s.accounts, func(_ uint64, a account) bool { return a.paidOff <= now })
	if len(s.accounts) < accountsPerShard {
		return key
	}
	return 0
}
