package consumers

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"sync"

	"github.com/klamm/klamm/coordinator"
	"github.com/klamm/klamm/coordinator/internal/session"
)

const (
	// groupSessionsPath has an ephemeral child for each session that holds ids and owners.
	groupSessionsPath = "/klamm/group_sessions"
	// maxGroupSessions is about half of the 60 connections that a stock server takes from one address.
	maxGroupSessions = 32
	// maxRegistryHeap bounds what one broker's ids and owners take of a server's heap, which is 512 MiB as shipped.
	maxRegistryHeap = 96 << 20
	// znodeHeap is what a server needs for a znode, besides its path and data.
	znodeHeap = 300
)

// ErrRegistryFull means that some of a group's members or owners are left out of ZooKeeper.
var ErrRegistryFull = errors.New("no room for more ids and owners in ZooKeeper")

// usage is what some ephemeral znodes cost.
type usage struct{ pathBytes, heap int }

func usageOf(s *session.Session, path string, data []byte) usage {
	pathBytes := s.EphemeralBytes(path)
	return usage{pathBytes, znodeHeap + pathBytes + len(data)}
}

func (u usage) plus(other usage) usage {
	return usage{u.pathBytes + other.pathBytes, u.heap + other.heap}
}

func (u usage) minus(other usage) usage {
	return usage{u.pathBytes - other.pathBytes, u.heap - other.heap}
}

// sessionPool spreads ephemeral znodes over enough sessions to keep each under
// session.MaxEphemeralBytes, because ZooKeeper can fail when a larger session ends (ZOOKEEPER-4306).
// Room is reserved before a write and released only when the znodes are known to be gone, so the
// counts are never too low.
type sessionPool struct {
	client coordinator.Handle
	// lost is called for each group that had znodes in a session that has ended.
	lost func(group string)
	// openMu serialises reserve, so that only one session is opened at a time.
	openMu sync.Mutex

	mu       sync.Mutex
	sessions []*pooledSession
}

type pooledSession struct {
	*session.Session
	retire context.CancelFunc
	// The pool's mutex guards these.
	groups map[string]usage
	total  usage
}

func (s *pooledSession) set(group string, u usage) {
	s.total = s.total.minus(s.groups[group]).plus(u)
	s.groups[group] = u
	if u == (usage{}) {
		delete(s.groups, group)
	}
}

// reserve returns a session that has room for more of a group's znodes.
func (p *sessionPool) reserve(ctx context.Context, group string, need usage) (*pooledSession, error) {
	p.openMu.Lock()
	defer p.openMu.Unlock()
	if s, err := p.reserveInOpen(group, need); s != nil || err != nil {
		return s, err
	}
	opened, err := p.client.Keeper.OpenExtra(ctx)
	if err != nil {
		return nil, err
	}
	if err = opened.EnsurePaths(ctx, groupSessionsPath); err == nil {
		_, err = opened.Multi(ctx, session.CreateEphemeral(groupSessionsPath+"/"+sessionName(opened.ID()), nil))
	}
	if err != nil {
		opened.Close()
		return nil, err
	}
	life, retire := opened.Bind(p.client.Life)
	s := &pooledSession{Session: opened, retire: retire, groups: map[string]usage{group: need}, total: need}
	p.mu.Lock()
	p.sessions = append(p.sessions, s)
	p.mu.Unlock()
	p.client.Go(func() {
		<-life.Done()
		s.Close()
		for _, group := range p.remove(s) {
			p.lost(group)
		}
	})
	return s, nil
}

func sessionName(id int64) string { return "0x" + strconv.FormatUint(uint64(id), 16) }

// reserveInOpen prefers a session that the group uses already. It returns neither result if a new one may be opened.
func (p *sessionPool) reserveInOpen(group string, need usage) (*pooledSession, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	var chosen *pooledSession
	heap := need.heap
	for _, s := range p.sessions {
		heap += s.total.heap
		if _, holdsGroup := s.groups[group]; s.total.pathBytes+need.pathBytes <= session.MaxEphemeralBytes && (chosen == nil || holdsGroup) {
			chosen = s
		}
	}
	switch {
	case heap > maxRegistryHeap:
		return nil, fmt.Errorf("%w: this broker's would take over %d MiB of its heap", ErrRegistryFull, maxRegistryHeap>>20)
	case chosen != nil:
		chosen.set(group, chosen.groups[group].plus(need))
	case len(p.sessions) >= maxGroupSessions:
		return nil, fmt.Errorf("%w: this broker's fill %d sessions", ErrRegistryFull, maxGroupSessions)
	}
	return chosen, nil
}

func (p *sessionPool) remove(ended *pooledSession) (groups []string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.sessions = slices.DeleteFunc(p.sessions, func(s *pooledSession) bool { return s == ended })
	return slices.Collect(maps.Keys(ended.groups))
}

// sessionsOf lists the sessions in which a group has room reserved.
func (p *sessionPool) sessionsOf(group string) (sessions []*pooledSession) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, s := range p.sessions {
		if _, holds := s.groups[group]; holds {
			sessions = append(sessions, s)
		}
	}
	return sessions
}

// recount replaces a group's usage, given by session id. No write for the group may be under way. It
// closes sessions that become empty, except the last.
func (p *sessionPool) recount(group string, held map[int64]usage) {
	p.mu.Lock()
	defer p.mu.Unlock()
	left := len(p.sessions)
	p.sessions = slices.DeleteFunc(p.sessions, func(s *pooledSession) bool {
		s.set(group, held[s.ID()])
		if len(s.groups) > 0 || left == 1 {
			return false
		}
		left--
		s.retire()
		return true
	})
}
