package accounting

import (
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/clients"
	"github.com/klamm/klamm/broker/internal/errcode"
)

const (
	// maxAccounts bounds the ids that one connection is told apart under between two collections.
	maxAccounts = 4
	// idleRelease is how long an idle connection keeps the memory for its counts.
	idleRelease = 30 * time.Second
)

// Meter counts the requests of one connection. Its lock is taken only by that connection and by a collection.
type Meter struct {
	ledger  *Ledger
	address string

	mu       sync.Mutex
	software string
	// accounts has the one last used at its end.
	accounts []*account
	requests []Requests
	// active is set if anything was counted since the last collection, and lastActive is the last that found it so.
	active     bool
	lastActive time.Time
	collected  bool
}

// account is what one client has done on a connection since the last collection.
type account struct {
	// principal and clientID are as the request has them, and id as they are shown.
	principal, clientID string
	id                  clients.Identity
	usage               clients.Usage
	topics              topicCounter
	// unanswered counts the tickets that point here.
	unanswered int
	errorKind  Kind
	errorCode  int16
}

// Request is a request as it arrives.
type Request struct {
	// Principal is empty until a login that is required has succeeded.
	Principal, ClientID string
	Body                kmsg.Request
	CorrelationID       int32
	Bytes               int
	FromBroker          bool
}

// Ticket is a request that is being served. Either Answered or Unanswered ends it. The zero Ticket counts nothing.
type Ticket struct {
	// Throttle is set by the caller, to how long a quota makes the connection wait.
	Throttle time.Duration

	meter   *Meter
	account *account
	kind    Kind
	// arrived is time since the ledger began, or 0 if the request is not timed.
	arrived time.Duration
	line    *logLine
}

// Received counts a request. It must be called before the request is served, which may change it.
func (m *Meter) Received(r Request) Ticket {
	if m == nil {
		return Ticket{}
	}
	t := Ticket{meter: m, kind: Kind(r.Body.Key())}
	if t.kind == FetchConsumer && r.FromBroker {
		t.kind = FetchFollower
	}
	m.mu.Lock()
	a := m.account(r.Principal, r.ClientID)
	m.active, t.account = true, a
	m.requestsOf(t.kind).Count++
	a.unanswered++
	a.usage.Requests++
	a.usage.BytesIn += float64(r.Bytes)
	switch body := r.Body.(type) {
	case *kmsg.ProduceRequest:
		a.usage.Produced += float64(r.Bytes)
		a.topics.produced(body)
	case *kmsg.ApiVersionsRequest:
		if body.ClientSoftwareName != "" {
			m.software = clean(body.ClientSoftwareName + " " + body.ClientSoftwareVersion)
		}
	}
	if log := m.ledger.requestLog.Load(); log != nil && log.filter.Selects(a.id) {
		t.line = &logLine{log: log, id: a.id}
	}
	m.mu.Unlock()
	if t.line != nil {
		t.line = t.line.begin(r)
	}
	if m.ledger.options.Timed || t.line != nil {
		t.arrived = max(time.Since(m.ledger.began), 1)
	}
	return t
}

// account returns the account of that client, and moves it to the end.
func (m *Meter) account(principal, clientID string) *account {
	last := len(m.accounts) - 1
	if last >= 0 {
		if a := m.accounts[last]; a.clientID == clientID && a.principal == principal && !a.id.Other {
			return a
		}
	}
	at := slices.IndexFunc(m.accounts, func(a *account) bool {
		// The requests before a login belong to whoever then logs in.
		return a.id.Other || a.clientID == clientID && (a.principal == principal || a.principal == "")
	})
	var a *account
	if at >= 0 {
		a = m.accounts[at]
		m.accounts = slices.Delete(m.accounts, at, at+1)
	} else {
		a = &account{clientID: clientID, id: clients.Identity{ClientID: clean(clientID), Address: m.address}}
		if len(m.accounts) >= maxAccounts {
			a.clientID, a.id.ClientID, a.id.Other = "", "", true
		}
	}
	a.principal, a.id.Principal = principal, clean(principal)
	m.accounts = append(m.accounts, a)
	return a
}

func (m *Meter) requestsOf(kind Kind) *Requests {
	for i := range m.requests {
		if m.requests[i].Kind == kind {
			return &m.requests[i]
		}
	}
	m.requests = append(m.requests, Requests{Kind: kind})
	return &m.requests[len(m.requests)-1]
}

// Answered counts a response of that many bytes. For a Fetch, recordBytes holds the size of each partition's records.
func (t *Ticket) Answered(response kmsg.Response, bytes int, recordBytes []int) {
	t.end(response, bytes, recordBytes, 0)
}

// Unanswered ends a request that has no response, such as a write with acks=0. failure may be nil.
func (t *Ticket) Unanswered(failure error) { t.end(nil, 0, nil, errcode.Of(failure)) }

func (t *Ticket) end(response kmsg.Response, bytes int, recordBytes []int, code int16) {
	m, a := t.meter, t.account
	if m == nil {
		return
	}
	var took time.Duration
	if t.arrived > 0 {
		took = time.Since(m.ledger.began) - t.arrived
	}
	m.mu.Lock()
	m.active = true
	requests := m.requestsOf(t.kind)
	if t.arrived > 0 {
		requests.Latency.Observe(took)
	}
	if t.Throttle > 0 {
		requests.Throttled += t.Throttle.Seconds()
		a.usage.Throttled += t.Throttle.Seconds()
	}
	codes := errorCounter{into: requests}
	codes.count(code)
	if response != nil {
		codes.countAll(response)
	}
	if codes.first != 0 {
		a.usage.Errors++
		a.errorKind, a.errorCode = t.kind, codes.first
	}
	a.unanswered--
	a.usage.BytesOut += float64(bytes)
	if fetch, ok := response.(*kmsg.FetchResponse); ok {
		a.usage.Fetched += float64(bytes)
		a.topics.fetched(fetch, recordBytes)
	}
	m.mu.Unlock()
	if t.line != nil {
		t.line.write(t, response, bytes, codes.first, took)
	}
}

// drain moves the counts into the ledger, whose lock the caller holds.
func (m *Meter) drain(now time.Time, closed bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	l := m.ledger
	if m.active {
		m.active, m.lastActive = false, now
		for i := range m.requests {
			r := &m.requests[i]
			if l.requests[r.Kind] == nil {
				l.requests[r.Kind] = &Requests{Kind: r.Kind}
			}
			l.requests[r.Kind].Add(r)
			*r = Requests{Kind: r.Kind, Errors: r.Errors[:0]}
		}
	}
	if len(m.accounts) == 0 {
		return
	}
	current := m.accounts[len(m.accounts)-1]
	if current.principal == "" && !closed {
		return // it may yet log in
	}
	if !m.collected {
		m.collected = true
		current.usage.Connects++
	}
	for _, a := range m.accounts {
		if open := a == current && !closed; open || a.usage != (clients.Usage{}) {
			l.table.add(a, m.software, open, now, l.options.TopicName)
		}
		a.usage, a.errorCode = clients.Usage{}, 0
		a.topics.reset()
	}
	m.accounts = slices.DeleteFunc(m.accounts, func(a *account) bool { return a.unanswered == 0 && (a != current || a.id.Other) })
	if now.Sub(m.lastActive) > idleRelease {
		m.requests, current.topics = nil, topicCounter{}
	}
}
