// Package coordinatortest is the simulator's ZooKeeper: znodes, sessions and watches in memory, under the
// real coordinator.Client. It is not a public API, and no test of klamm's use of ZooKeeper may rest on it alone.
//
// A session's requests are applied in order, and its replies and watch events arrive in order.
// Everything here runs on the simulator's one thread.
package coordinatortest

import (
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/klamm/klamm/coordinator/internal/znode"
)

// Clock is the simulator's time.
type Clock interface {
	Now() time.Duration
	After(time.Duration, func())
}

// Ensemble is one ZooKeeper.
type Ensemble struct {
	Observer
	clock          Clock
	sessionTimeout time.Duration
	nodes          tree
	zxid           int64
	// sessions are those that have not expired, oldest first.
	sessions    []*session
	lastSession int64
}

type session struct {
	id            int64
	opened, heard time.Duration
	expired       bool
	conn          *conn
	watches       map[watch]bool
}

type watch struct {
	path     string
	children bool
}

// NewEnsemble returns one that holds Kafka's base znodes.
func NewEnsemble(clock Clock, sessionTimeout time.Duration, observer Observer) *Ensemble {
	e := &Ensemble{Observer: observer, clock: clock, sessionTimeout: sessionTimeout, nodes: tree{"/": &node{}}}
	for _, path := range znode.BasePaths() {
		e.create(path, nil)
	}
	return e
}

func (e *Ensemble) open(c *conn) *session {
	e.lastSession++
	s := &session{id: e.lastSession, opened: e.clock.Now(), heard: e.clock.Now(), conn: c, watches: map[watch]bool{}}
	e.sessions = append(e.sessions, s)
	var check func()
	check = func() {
		if left := s.heard + e.sessionTimeout - e.clock.Now(); left > 0 && !s.expired {
			e.clock.After(left, check)
		} else {
			e.expire(s)
		}
	}
	check()
	return s
}

func (e *Ensemble) expire(s *session) {
	if s.expired {
		return
	}
	s.expired = true
	e.sessions = slices.DeleteFunc(e.sessions, func(other *session) bool { return other == s })
	e.removeEphemerals(s.id)
}

func (e *Ensemble) removeEphemerals(owner int64) {
	var ops []any
	for _, path := range e.nodes.ephemerals() {
		if e.nodes[path].stat.EphemeralOwner == owner {
			ops = append(ops, &zk.DeleteRequest{Path: path, Version: -1})
		}
	}
	_, _ = e.multi(0, ops...) // they all exist
}

// multi applies all of ops or none, and then tells the watchers and the Observer.
func (e *Ensemble) multi(owner int64, ops ...any) ([]zk.MultiResponse, error) {
	t := transaction{tree: e.nodes, zxid: e.zxid + 1, owner: owner, before: tree{}}
	replies := make([]zk.MultiResponse, len(ops))
	for i, op := range ops {
		if replies[i] = t.apply(op); replies[i].Error != nil {
			t.undo()
			return replies, replies[i].Error
		}
	}
	e.zxid++
	for _, event := range t.events {
		for _, s := range e.sessions {
			s.fire(event)
		}
		e.observe(event, t.before[event.Path])
	}
	return replies, nil
}

func (s *session) fire(event zk.Event) {
	data, children := watch{event.Path, false}, watch{event.Path, true}
	hitsData := event.Type != zk.EventNodeChildrenChanged && s.watches[data]
	hitsChildren := (event.Type == zk.EventNodeChildrenChanged || event.Type == zk.EventNodeDeleted) && s.watches[children]
	if hitsData {
		delete(s.watches, data)
	}
	if hitsChildren {
		delete(s.watches, children)
	}
	if hitsData || hitsChildren {
		s.conn.notify(event)
	}
}

// Copy is an ensemble's data at one moment.
type Copy struct {
	Znodes
	zxid  int64
	taken time.Duration
}

// Copy takes one.
func (e *Ensemble) Copy() Copy { return Copy{Znodes{maps.Clone(e.nodes)}, e.zxid, e.clock.Now()} }

// Restore goes back to a copy. With keepSessions it is as if the last commits were forgotten in an election, and
// otherwise as if an old data folder were put back. Ephemeral znodes of sessions that are over go after a delay.
func (e *Ensemble) Restore(c Copy, keepSessions bool, delay time.Duration) {
	e.nodes = maps.Clone(c.nodes)
	if !keepSessions {
		e.zxid = c.zxid
	}
	live := map[int64]bool{}
	e.sessions = slices.DeleteFunc(e.sessions, func(s *session) bool {
		s.conn.reset()
		s.expired = !keepSessions || s.opened > c.taken
		live[s.id] = !s.expired
		return s.expired
	})
	for _, s := range e.sessions {
		for _, w := range slices.SortedFunc(maps.Keys(s.watches), func(a, b watch) int { return strings.Compare(a.path, b.path) }) {
			s.fire(zk.Event{Type: zk.EventNodeDeleted, Path: w.path}) // to the client, any event means that it must read again
		}
	}
	for _, path := range e.nodes.ephemerals() {
		if owner := e.nodes[path].stat.EphemeralOwner; !live[owner] {
			e.clock.After(delay, func() { e.removeEphemerals(owner) })
		}
	}
}
