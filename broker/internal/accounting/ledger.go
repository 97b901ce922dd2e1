// Package accounting counts what each client does, for 'klamm clients', the console and the metrics, and
// writes the request log.
//
// A request touches only its connection's Meter, so connections share no lock and no map, and in a steady
// state nothing is allocated. A Ledger collects from the meters every few seconds, before each report, and
// when a connection ends. All that it keeps is bounded, whatever names clients invent. Everything is safe
// for concurrent use.
package accounting

import (
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"github.com/klamm/klamm/broker/clients"
)

// CollectInterval is how often Collect must be called.
const CollectInterval = 2 * time.Second

// Options configure a Ledger.
type Options struct {
	// Timed has every request timed, which only the metrics need.
	Timed bool
	// TopicName returns "" for an unknown id. It must not block.
	TopicName func(id [16]byte) string
	Logger    zerolog.Logger
}

// Ledger holds the accounts of one broker.
type Ledger struct {
	options    Options
	began      time.Time
	requestLog atomic.Pointer[requestLog]

	mu       sync.Mutex
	meters   map[*Meter]struct{}
	table    table
	requests map[Kind]*Requests
}

// New returns a Ledger without clients.
func New(options Options) *Ledger {
	now := time.Now()
	return &Ledger{options: options, began: now, meters: map[*Meter]struct{}{}, table: newTable(now), requests: map[Kind]*Requests{}}
}

// Open returns the meter of a new connection from an IP address. A nil Ledger returns a nil Meter, which counts nothing.
func (l *Ledger) Open(address string) *Meter {
	if l == nil {
		return nil
	}
	m := &Meter{ledger: l, address: address}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.meters[m] = struct{}{}
	return m
}

// Close hands over what the connection has left, after its last response.
func (m *Meter) Close() {
	if m == nil {
		return
	}
	l := m.ledger
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.meters, m)
	m.drain(time.Now(), true)
}

// Collect moves the meters' counts into the ledger.
func (l *Ledger) Collect() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.collect(time.Now())
}

func (l *Ledger) collect(now time.Time) {
	for _, r := range l.table.rows {
		r.connections = 0
	}
	for m := range l.meters {
		m.drain(now, false)
	}
	l.table.advance(now)
}

// Report returns the clients as they are now.
func (l *Ledger) Report() clients.Report {
	l.mu.Lock()
	defer l.mu.Unlock()
	now := time.Now()
	l.collect(now)
	return clients.Report{Clients: l.table.clients(now), RequestLog: l.requestLog.Load().state()}
}

// Requests is the count of one kind of request since the broker started.
type Requests struct {
	Kind    Kind
	Count   int64
	Latency Histogram
	// Throttled is the seconds that quotas made the senders wait.
	Throttled float64
	// Errors counts each error code in the responses, so once for each partition that had it.
	Errors []ErrorCount
}

// ErrorCount is how often a code came up.
type ErrorCount struct {
	Code  int16
	Count int64
}

func (r *Requests) addErrors(code int16, count int64) {
	for i := range r.Errors {
		if r.Errors[i].Code == code {
			r.Errors[i].Count += count
			return
		}
	}
	r.Errors = append(r.Errors, ErrorCount{code, count})
}

// Add adds the counts of other.
func (r *Requests) Add(other *Requests) {
	r.Count += other.Count
	r.Throttled += other.Throttled
	r.Latency.add(&other.Latency)
	for _, e := range other.Errors {
		r.addErrors(e.Code, e.Count)
	}
}

// Requests returns the counts of every kind that has been received.
func (l *Ledger) Requests() map[Kind]*Requests {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.collect(time.Now())
	copies := maps.Clone(l.requests)
	for kind, r := range copies {
		own := *r
		own.Errors = slices.Clone(r.Errors)
		copies[kind] = &own
	}
	return copies
}
