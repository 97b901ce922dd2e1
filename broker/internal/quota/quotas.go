// Package quota holds the quotas of users and clients, meters what they use, and says
// how long each has to wait. It also lists and changes quotas, those of addresses too.
//
// Use is charged after the fact and paid off by waiting, so over time a client gets
// its rate whatever the size of its requests. Quotas is safe for concurrent use, and
// while no quota is set asking for a Meter costs one atomic load.
package quota

import (
	"context"
	"hash/maphash"
	"strings"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"github.com/klamm/klamm/coordinator"
)

// Kind is a type of quota.
type Kind int8

// The kinds, each with the unit that a Meter is charged in.
const (
	Produce   Kind = iota // bytes
	Fetch                 // bytes
	Time                  // seconds
	Mutations             // partitions created or deleted
	kinds
)

// ZooKeeper holds the quotas.
type ZooKeeper interface {
	WatchQuotas(context.Context, func([]coordinator.EntityConfig)) (coordinator.CatchUp, error)
	UpdateConfig(ctx context.Context, kind, name string, edit func(map[string]string) (map[string]string, error)) error
}

// Windows is Kafka's way to say how long unused quota is kept.
type Windows struct {
	Count int
	Size  time.Duration
}

// Options configure Quotas.
type Options struct {
	ZooKeeper ZooKeeper
	// Windows are for bytes and time.
	Windows, MutationWindows Windows
	Logger                   zerolog.Logger
}

// Quotas holds the quotas in force and what has been used of them.
type Quotas struct {
	options Options
	catchUp coordinator.CatchUp
	table   atomic.Pointer[table]
	terms   [kinds]terms
	seed    maphash.Seed
	now     func() time.Duration
	shards  [shardCount]shard
}

// Open reads every quota and follows changes until ZooKeeper's client is closed.
func Open(ctx context.Context, options Options) (q *Quotas, err error) {
	began := time.Now()
	q = &Quotas{options: options, seed: maphash.MakeSeed(), now: func() time.Duration { return time.Since(began) }}
	window := options.Windows.Size.Seconds()
	saved := window * float64(max(options.Windows.Count-1, 1))
	burst := options.MutationWindows.Size.Seconds() * float64(options.MutationWindows.Count)
	bytes := terms{first: window, most: saved, longestWait: longestWait}
	q.terms = [kinds]terms{
		Produce: bytes, Fetch: bytes,
		// A pause of the whole broker is charged as time too, and must not silence a client for long.
		Time:      {first: window, most: saved, mostOwed: saved, longestWait: options.Windows.Size},
		Mutations: {first: burst, most: burst, longestWait: longestWait},
	}
	q.table.Store(&table{})
	q.catchUp, err = options.ZooKeeper.WatchQuotas(ctx, func(changes []coordinator.EntityConfig) {
		q.table.Store(q.table.Load().with(changes, options.Logger))
	})
	return q, err
}

// Any reports whether some user or client has a quota.
func (q *Quotas) Any() bool { return q.table.Load().limitsClients }

// Meter returns the meter of the most specific quota that covers a client. It is the zero Meter if none does.
func (q *Quotas) Meter(kind Kind, principal, clientID string) Meter {
	t := q.table.Load()
	_, user, _ := strings.Cut(principal, ":")
	for _, shape := range t.shapes[kind] {
		rate, set := t.rates[kind][entity{user: shape.user.naming(user), client: shape.client.naming(clientID)}]
		if !set {
			continue
		}
		// Clients share a meter if the quota does not tell them apart. A default gives each its own.
		type owner struct {
			kind             Kind
			byUser, byClient bool
			user, client     string
		}
		o := owner{kind: kind, byUser: shape.user != absent, byClient: shape.client != absent}
		if o.byUser {
			o.user = user
		}
		if o.byClient {
			o.client = clientID
		}
		return Meter{q, &q.terms[kind], rate, maphash.Comparable(q.seed, o)}
	}
	return Meter{}
}
