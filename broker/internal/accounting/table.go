package accounting

import (
	"cmp"
	"slices"
	"time"

	"github.com/klamm/klamm/broker/clients"
)

const (
	// A table that reaches maxRows is cut down to keptRows.
	maxRows, keptRows = 4096, 3072
	// keptIDs is how many ids of one principal and address are spared the first cut.
	keptIDs = 16
	// period is how often the counts behind the rates begin anew. A rate covers this period and the last.
	period = 10 * time.Second
	// forgetAfter is how long a client stays listed without a connection, and a topic without use.
	forgetAfter = 10 * time.Minute
)

// table holds a bounded number of clients.
//
// When it is full, the lightest ids of any principal and address that has many are summed into one row. So a
// client that invents ids pushes out only its own, and shows with its whole load. If that is not enough,
// the lightest rows of all are summed into one. Nothing that was counted is lost that way.
type table struct {
	rows map[clients.Identity]*row
	// lastBegan and currentBegan are the starts of the two periods.
	lastBegan, currentBegan time.Time
}

type row struct {
	id                   clients.Identity
	software             string
	connections          int
	total, last, current clients.Usage
	firstSeen, lastSeen  time.Time
	errorKind            Kind
	errorCode            int16
	errorAt              time.Time
	topics               []topicRow
}

type topicRow struct {
	name string
	// produced and fetched are for the last and the current period.
	produced, fetched [2]float64
	lastUsed          time.Time
}

func (t *topicRow) bytes() float64 {
	return t.produced[0] + t.produced[1] + t.fetched[0] + t.fetched[1]
}

var everyoneElse = clients.Identity{Other: true}

func otherIDs(id clients.Identity) clients.Identity {
	return clients.Identity{Principal: id.Principal, Address: id.Address, Other: true}
}

func newTable(now time.Time) table {
	return table{rows: map[clients.Identity]*row{}, lastBegan: now, currentBegan: now}
}

func (t *table) row(id clients.Identity, now time.Time) *row {
	r := t.rows[id]
	if r == nil {
		r = &row{id: id, firstSeen: now, lastSeen: now}
		t.rows[id] = r
	}
	return r
}

func (t *table) add(a *account, software string, open bool, now time.Time, topicName func([16]byte) string) {
	id := a.id
	if a.usage == (clients.Usage{}) && len(t.rows) >= keptRows && t.rows[id] == nil {
		// An idle connection gets no row back from a full table, or each collection would cut it down again.
		id, software = otherIDs(id), ""
		if t.rows[id] == nil {
			id = everyoneElse
		}
	}
	r := t.row(id, now)
	r.software = cmp.Or(software, r.software)
	if open {
		r.connections++
	}
	if a.usage != (clients.Usage{}) {
		r.lastSeen = now
		r.total.Add(a.usage, 1)
		r.current.Add(a.usage, 1)
	}
	if a.errorCode != 0 {
		r.errorKind, r.errorCode, r.errorAt = a.errorKind, a.errorCode, now
	}
	for _, used := range a.topics.counts {
		name := used.name
		if name == "" {
			name = topicName(used.id)
		}
		if name != "" {
			r.addTopic(topicRow{clean(name), [2]float64{1: float64(used.produced)}, [2]float64{1: float64(used.fetched)}, now})
		}
	}
	if len(t.rows) >= maxRows {
		t.shrink(now)
	}
}

func (r *row) addTopic(used topicRow) {
	lightest := 0
	for i := range r.topics {
		t := &r.topics[i]
		if t.name == used.name {
			for p := range t.produced {
				t.produced[p] += used.produced[p]
				t.fetched[p] += used.fetched[p]
			}
			t.lastUsed = later(t.lastUsed, used.lastUsed)
			return
		}
		if t.bytes() < r.topics[lightest].bytes() {
			lightest = i
		}
	}
	if len(r.topics) < clients.MaxTopics {
		r.topics = append(r.topics, used)
	} else if used.bytes() > r.topics[lightest].bytes() {
		r.topics[lightest] = used
	}
}

func later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}

// lightestFirst orders by recent load, and then by the load of all time.
func (t *table) lightestFirst() []weighed {
	rows := make([]weighed, 0, len(t.rows))
	for _, r := range t.rows {
		rows = append(rows, weighed{r, r.last.Load() + r.current.Load(), r.total.Load()})
	}
	slices.SortFunc(rows, func(a, b weighed) int { return cmp.Or(cmp.Compare(a.recent, b.recent), cmp.Compare(a.ever, b.ever)) })
	return rows
}

type weighed struct {
	*row
	recent, ever float64
}

func (t *table) shrink(now time.Time) {
	ids := map[clients.Identity]int{}
	for _, r := range t.rows {
		ids[otherIDs(r.id)]++
	}
	for _, r := range t.lightestFirst() {
		if sum := otherIDs(r.id); len(t.rows) > keptRows && ids[sum] > keptIDs && !r.id.Other {
			ids[sum]--
			t.fold(r.row, t.row(sum, now))
		}
	}
	if len(t.rows) <= keptRows {
		return
	}
	rest := t.row(everyoneElse, now)
	for _, r := range t.lightestFirst() {
		if len(t.rows) > keptRows && r.row != rest {
			t.fold(r.row, rest)
		}
	}
}

func (t *table) fold(r, into *row) {
	delete(t.rows, r.id)
	into.connections += r.connections
	into.total.Add(r.total, 1)
	into.last.Add(r.last, 1)
	into.current.Add(r.current, 1)
	into.lastSeen = later(into.lastSeen, r.lastSeen)
	if r.firstSeen.Before(into.firstSeen) {
		into.firstSeen = r.firstSeen
	}
	if into.id.Address != "" {
		into.software = cmp.Or(r.software, into.software)
	}
	if r.errorAt.After(into.errorAt) {
		into.errorKind, into.errorCode, into.errorAt = r.errorKind, r.errorCode, r.errorAt
	}
	for _, used := range r.topics {
		into.addTopic(used)
	}
}

// advance begins a new period if one is due. It follows a collection, so that the counts of connections are right.
func (t *table) advance(now time.Time) {
	if now.Sub(t.currentBegan) < period {
		return
	}
	t.lastBegan, t.currentBegan = t.currentBegan, now
	for id, r := range t.rows {
		if r.connections == 0 && now.Sub(r.lastSeen) > forgetAfter {
			delete(t.rows, id)
		}
		r.last, r.current = r.current, clients.Usage{}
		r.topics = slices.DeleteFunc(r.topics, func(used topicRow) bool { return now.Sub(used.lastUsed) > forgetAfter })
		for i := range r.topics {
			used := &r.topics[i]
			used.produced, used.fetched = [2]float64{used.produced[1]}, [2]float64{used.fetched[1]}
		}
	}
}

func (t *table) clients(now time.Time) []clients.Client {
	perSecond := 1 / max(now.Sub(t.lastBegan).Seconds(), 1)
	all := make([]clients.Client, 0, len(t.rows))
	for _, r := range t.rows {
		c := clients.Client{Identity: r.id, Software: r.software, Connections: r.connections, Total: r.total, FirstSeen: r.firstSeen, LastSeen: r.lastSeen}
		c.Rate.Add(r.last, perSecond)
		c.Rate.Add(r.current, perSecond)
		if r.errorCode != 0 {
			c.LastError, c.LastErrorAt = r.errorKind.String()+": "+ErrorName(r.errorCode), r.errorAt
		}
		for _, used := range r.topics {
			c.Topics = append(c.Topics, clients.Topic{
				Name: used.name, Produced: perSecond * (used.produced[0] + used.produced[1]), Fetched: perSecond * (used.fetched[0] + used.fetched[1]),
			})
		}
		all = append(all, c)
	}
	return all
}
